"""The service names the way out in HTTP. This names it in commands."""

from typing import Any

_CALL = " GET /"
# By code: where the service's advice starts, and ours.
_ADVICE = {
    "unauthorized": (" Send `", "Set LONGPOLE_TOKEN to a valid one."),
    "plan_not_found": (_CALL, "`longpole plans` lists them."),
    "task_not_found": (_CALL, "`longpole tasks PLAN` lists them."),
    "edge_not_found": (_CALL, "`longpole tasks PLAN` shows what each task waits for."),
    "pool_not_found": (_CALL, "`longpole pools` lists them."),
    "agent_not_found": (_CALL, "`longpole agents` lists them."),
    "unknown_pool": (" Create it with PUT /", "Create it with `longpole pool NAME CAPACITY`."),
}


def message(problem: dict[str, Any]) -> str:
    detail: str = problem["detail"]
    if problem["code"] not in _ADVICE:
        return detail
    theirs, ours = _ADVICE[problem["code"]]
    return f"{detail.rpartition(theirs)[0] or detail} {ours}"
