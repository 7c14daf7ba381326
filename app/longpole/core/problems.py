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

# Each status, with codes that have it and what they mean.
ERRORS: tuple[tuple[int, tuple[Code, ...], str], ...] = (
    (401, ("unauthorized",), "No token, or an unknown or revoked one"),
    (403, ("forbidden",), "The token's role, plan or workspaces do not allow it"),
    (403, ("cross_origin",), "A page of another origin tried a change"),
    (
        404,
        (
            "not_found", "plan_not_found", "task_not_found", "edge_not_found", "pool_not_found",
            "agent_not_found", "round_not_found",
        ),
        "The path or query names something unknown",
    ),
    (405, ("method_not_allowed",), "The path takes another method"),
    (408, ("too_slow",), "The request stalled"),
    (409, ("plan_exists", "task_exists"), "The id is taken"),
    (409, ("cycle",), "The member `cycle` lists it"),
    (409, ("already_started",), "A running or succeeded task cannot be made to wait"),
    (409, ("stale_lease",), "The attempt is over, or unknown"),
    (409, ("outcome_conflict",), "It was reported differently before"),
    (409, ("task_changed", "revision_conflict"), "The task or plan has changed since you saw it"),
    (409, ("wrong_state", "pool_in_use", "cannot_delegate"), "It cannot be done now"),
    (413, ("too_large",), "Past a limit"),
    (422, ("invalid", "invalid_file", "unknown_field", "duplicate_id"), "A bad body or parameter"),
    (422, ("unknown_task", "unknown_pool", "unknown_agent"), "The body names something unknown"),
    (422, ("idempotency_mismatch",), "The key was used with another body"),
    (500, ("internal",), "The log has more, under the reply's `X-Request-Id`"),
    (503, ("database_unavailable", "overloaded"), "Repeat it after `Retry-After`. A write may have been applied"),
)  # fmt: skip
STATUS = {code: status for status, codes, _ in ERRORS for code in codes}


class Problem(Exception):
    """A refusal. `detail` names the cause and the way out; `extra` adds members to the reply.

    A way out that is an HTTP call goes in `advice`, since the command line and MCP have their own.
    """

    def __init__(self, code: Code, detail: str, *, advice: str = "", status: int | None = None, **extra: Any) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.advice = advice
        self.status = status or STATUS[code]
        self.extra = extra


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    near = get_close_matches(wrong[:200], known, n=1)
    return f" Did you mean {near[0]!r}?" if near else ""
