"""A plan's state in a line, and what it has spent in a few."""

from collections.abc import Iterator, Mapping
from typing import Any

from longpole.core.wording import count, duration


def counts(plan: Mapping[str, Any]) -> str:
    stages = plan.get("stages", {})
    found = plan["counts"] | {"ready": plan["counts"]["ready"] - sum(stages.values())} | stages
    return ", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in found.items() if number) or "no tasks"


def standing(plan: Mapping[str, Any]) -> str:
    state = {"succeeded": "has succeeded", "draft": "is a draft"}.get(plan["state"], f"is {plan['state']}")
    return f"{plan['id']} {state}: {counts(plan)}."


def account(report: Mapping[str, Any]) -> Iterator[str]:
    yield report["summary"]
    if not report["attempts"]:
        return
    failed, at_once = report["failed"], report["parallelism"]
    spent = [f"{duration(report['work_seconds'])} of work"]
    spent += [count(report["tokens"], "token")] if report["tokens"] else []
    spent += [dollars(report["cost"])] if report["cost"] else []
    yield (
        f"{count(report['attempts'], 'attempt')}: {', '.join(spent)}; "
        f"{at_once['mean']:.1f} at once, at most {at_once['peak']:,}."
    )
    if failed["attempts"]:
        shares = [f"{report['failed_share']:.0%} of the work"]
        shares += [f"{failed[name] / report[name]:.0%} of the {name}" for name in ("tokens", "cost") if report[name]]
        yield f"{failed['attempts']:,} failed: {', '.join(shares)}."


def dollars(cost: float) -> str:
    return f"${cost:,.2f}" if cost >= 0.01 or not cost else f"${cost:.4f}"
