"""The service names the way out of a refusal in HTTP's terms. This names it in commands."""

from longpole.client import Refused

_ADVICE = {
    "unauthorized": "Set LONGPOLE_TOKEN to a valid one.",
    "plan_not_found": "`longpole plans` lists them.",
    "task_not_found": "`longpole tasks PLAN` lists them.",
    "edge_not_found": "`longpole tasks PLAN` shows what each task waits for.",
    "pool_not_found": "`longpole pools` lists them.",
    "agent_not_found": "`longpole agents` lists them.",
    "unknown_pool": "Create it with `longpole pool NAME CAPACITY`.",
}


def message(error: Exception) -> str:
    """Any other error keeps its own words."""
    if isinstance(error, Refused) and "cause" in error.problem and error.code in _ADVICE:
        return f"{error.problem['cause']} {_ADVICE[error.code]}"
    return str(error)
