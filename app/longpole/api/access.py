"""Who is calling, and which plan they may touch. Agents execute task text, so whoever can add a task can run code."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from starlette.types import Scope

from longpole.core import permissions
from longpole.core.execution import leases
from longpole.core.model import Role
from longpole.core.problems import Problem
from longpole.schemas.plans import Changes
from longpole.service.tokens import Bearer, TokenCache

PROBES = ("/health", "/ready")  # these answer anyone
SIGN_IN = "/sign-in"
_PAGES, _ASSETS = ("/", "/docs", SIGN_IN), "/assets/"  # the same for everyone: a page asks for its data with a token
_READING = ("GET", "HEAD", "OPTIONS")
_ADDING_TASKS = ("add_task", "change_plan", "edit_plan")  # two routes and an MCP tool
_RUN_TOKEN = (
    "A run token may only read its plan and add tasks to it, with no `status`, `needed_by` or `priority`. "
    "LONGPOLE_AGENT_TOKEN can give an agent more."
)
_HOW_TO_SEND = (
    'Send "Authorization: Bearer $LONGPOLE_TOKEN". On the service\'s machine, its owner sets that with '
    "`export LONGPOLE_TOKEN=$(longpole token show)`, and makes tokens for others with `longpole token create`."
)

Headers = Mapping[bytes, bytes]


def refuse_cross_origin(scope: Scope, headers: Headers) -> None:
    if scope["method"] in _READING:
        return
    site, origin = headers.get(b"sec-fetch-site"), headers.get(b"origin")
    # Sec-Fetch-Site is trusted before Origin, since a proxy may have changed the Host that Origin is compared with.
    if site in (b"same-origin", b"none") or (site is None and origin is None):
        return
    if site is None and origin and origin.partition(b"://")[2].lower() == headers.get(b"host", b"").lower():
        return
    raise Problem("cross_origin", "A page of another origin may not change anything here.")


def token(headers: Headers) -> str:
    """The bearer token. Never a cookie, which a browser sends to every port of a host, and so to an agent's server."""
    scheme, _, given = headers.get(b"authorization", b"").decode(errors="replace").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


async def identify(scope: Scope, headers: Headers, token_cache: TokenCache) -> Bearer | None:
    """Who holds the request's token. None for the sign-in and the pages' files, which need none."""
    if scope["path"] in _PAGES or scope["path"].startswith(_ASSETS):
        return None
    given = token(headers)
    if not (holder := given and await token_cache.holder(given)):
        cause = "This token is unknown, revoked or expired." if given else "This service needs a token."
        raise Problem("unauthorized", cause, advice=_HOW_TO_SEND)
    return holder


def require(caller: Bearer | None, role: Role, name: str, action: str) -> None:
    """Refuse a caller who may not use the route or MCP tool of this name, which needs `role`."""
    permissions.require(caller, role, action)
    if caller and caller.of_run and role != "viewer" and name not in _ADDING_TASKS:
        raise Problem("forbidden", _RUN_TOKEN)


def hold_for_approval(caller: Bearer | None, name: str, body: Any) -> None:
    """Make the tasks that a run token adds need approval, and refuse its other edits."""
    if not (caller and caller.of_run and name in _ADDING_TASKS):
        return
    several = isinstance(body, Changes)
    for task in body.add_tasks if several else [body]:
        task["needs_approval"] = True
        # `needed_by` would hold other tasks back before any approval, and they would inherit a `priority`.
        if task.get("status") or task.get("needed_by") or task.get("priority"):
            raise Problem("forbidden", _RUN_TOKEN)
    if several and body.add_edges:  # the other edits need a planner
        raise Problem("forbidden", _RUN_TOKEN)


def outside_plan(caller: Bearer) -> Problem:
    return Problem("forbidden", f"This token is limited to the plan {caller.plan!r}, and this call is not.")


def confine(caller: Bearer, asked: BaseModel) -> None:
    """Keep a dispatch or an MCP call to the token's plan, if it has one. A call with no `plan` field is refused."""
    if caller.plan is None:
        return
    if getattr(asked, "plan", "") not in (None, caller.plan):
        raise outside_plan(caller)
    for outcome in getattr(asked, "outcomes", None) or ():
        if (lease := leases.address(outcome.lease or "")) and lease.plan != caller.plan_key:
            raise outside_plan(caller)
    asked.plan = caller.plan  # type: ignore[attr-defined]


def link(code: str) -> str:
    """The path of a sign-in link."""
    return f"{SIGN_IN}?code={code}"
