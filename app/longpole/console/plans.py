"""A plan's state in a line."""

from collections.abc import Mapping
from typing import Any


def counts(plan: Mapping[str, Any]) -> str:
    stages = plan.get("stages", {})
    found = plan["counts"] | {"ready": plan["counts"]["ready"] - sum(stages.values())} | stages
    return ", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in found.items() if number) or "no tasks"


def standing(plan: Mapping[str, Any]) -> str:
    state = {"succeeded": "has succeeded", "draft": "is a draft"}.get(plan["state"], f"is {plan['state']}")
    return f"{plan['id']} {state}: {counts(plan)}."
