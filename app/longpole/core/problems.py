"""Refusals: every error that a caller can get, by its stable code."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, Literal

Code = Literal[
    "unauthorized", "forbidden", "cross_origin",
    "not_found", "plan_not_found", "task_not_found", "edge_not_found", "pool_not_found", "agent_not_found",
    "round_not_found", "method_not_allowed",
    "plan_exists", "task_exists", "wrong_state", "already_started", "stale_lease", "outcome_conflict",
    "revision_conflict", "pool_in_use", "cannot_delegate", "cycle", "task_changed",
    "too_slow", "too_large",
    "invalid", "invalid_file", "unknown_field", "unknown_task", "unknown_pool", "unknown_agent",
    "duplicate_id", "idempotency_mismatch",
    "internal", "database_unavailable", "overloaded",
]  # fmt: skip

_STATUSES: dict[int, tuple[Code, ...]] = {
    401: ("unauthorized",),
    403: ("forbidden", "cross_origin"),
    404: (
        "not_found", "plan_not_found", "task_not_found", "edge_not_found", "pool_not_found",
        "agent_not_found", "round_not_found",
    ),
    405: ("method_not_allowed",),
    408: ("too_slow",),
    409: (
        "plan_exists", "task_exists", "wrong_state", "already_started", "stale_lease", "outcome_conflict",
        "revision_conflict", "pool_in_use", "cannot_delegate", "cycle", "task_changed",
    ),
    413: ("too_large",),
    500: ("internal",),
    503: ("database_unavailable", "overloaded"),
}  # fmt: skip
STATUS = {code: status for status, codes in _STATUSES.items() for code in codes}


class Problem(Exception):
    """A refusal. `detail` names the cause and the way out; `extra` adds members to the reply.

    A way out that is an HTTP call goes in `advice`, since the command line and MCP have their own.
    """

    def __init__(self, code: Code, detail: str, *, advice: str = "", status: int | None = None, **extra: Any) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.advice = advice
        self.status = status or STATUS.get(code, 422)
        self.extra = extra


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    near = get_close_matches(wrong[:200], known, n=1)
    return f" Did you mean {near[0]!r}?" if near else ""
