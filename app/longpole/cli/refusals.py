"""The service names the way out of a refusal in HTTP's terms. This names it in commands."""

from typing import Any

_ADVICE = {
    "unauthorized": "Set LONGPOLE_TOKEN to a valid one.",
    "plan_not_found": "`longpole plans` lists them.",
    "task_not_found": "`longpole tasks PLAN` lists them.",
    "edge_not_found": "`longpole tasks PLAN` shows what each task waits for.",
    "pool_not_found": "`longpole pools` lists them.",
    "agent_not_found": "`longpole agents` lists them.",
    "unknown_pool": "Create it with `longpole pool NAME CAPACITY`.",
}


def message(problem: dict[str, Any]) -> str:
    if "cause" in problem and problem["code"] in _ADVICE:
        return f"{problem['cause']} {_ADVICE[problem['code']]}"
    return str(problem["detail"])
