"""The service names the way out of a refusal in HTTP's terms. This names it in commands."""

from longpole.client import Refused, credentials

_ADVICE = {
    "unauthorized": "Set LONGPOLE_TOKEN to a valid one. On the service's machine, `longpole token show` prints one.",
    "plan_not_found": "`longpole plans` lists them.",
    "task_not_found": "`longpole tasks PLAN` lists them.",
    "edge_not_found": "`longpole tasks PLAN` shows what each task waits for.",
    "pool_not_found": "`longpole pools` lists them.",
    "agent_not_found": "`longpole agents` lists them.",
    "unknown_pool": "Create it with `longpole pool NAME CAPACITY`.",
}
_INSIDE_RUN = "Commands that `longpole work` starts need the run's LONGPOLE_TOKEN. This one lacks it, or the run ended."


def message(error: Exception) -> str:
    """Any other error keeps its own words."""
    if isinstance(error, Refused) and "cause" in error.problem and error.code in _ADVICE:
        advice = _INSIDE_RUN if error.code == "unauthorized" and credentials.inside_run() else _ADVICE[error.code]
        return f"{error.problem['cause']} {advice}"
    return str(error)
