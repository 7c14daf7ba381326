"""The dashboard: its files, its sign-in, and the views that only it needs."""

from pathlib import Path
from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import Field

from longpole.api import access
from longpole.api.routing import Caller, PlanId, ThisReplica, needs, router
from longpole.core.problems import Problem
from longpole.schemas.dashboard import Attention, Drawing, Matches, Running, Timeline
from longpole.schemas.fields import NO_CONTROL, Body, Id
from longpole.service.views import attention, drawing, timeline

routes = router("Dashboard")

_FILES = {path.name: path for path in (Path(__file__).parents[2] / "web").iterdir()}
_SIGN_IN_FILES = ("base.css", "sign-in.js", "icon.svg")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # Trusted Types with no policy: the browser refuses to turn any string into markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
_COOKIE_SECONDS = 30 * 24 * 3600


class SignIn(Body):
    token: str = Field(max_length=2_000)


def _file(name: str) -> Response:
    if name not in _FILES or _FILES[name].suffix not in _TYPES:
        raise Problem("not_found", "The dashboard has no such file. It is at /.")
    return Response(_FILES[name].read_bytes(), media_type=_TYPES[_FILES[name].suffix], headers=_HEADERS)


def _cookie(request: Request, token: str) -> Response:
    reply = Response(status_code=204)
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    age = _COOKIE_SECONDS if token else 0
    reply.set_cookie(access.COOKIE, token, max_age=age, httponly=True, samesite="strict", secure=secure)
    return reply


@routes.get("/", include_in_schema=False)
async def page() -> Response:
    return _file("index.html")


@routes.get("/assets/{name}", include_in_schema=False)
async def asset(name: str) -> Response:
    return _file(name)


@routes.get(access.SIGN_IN, include_in_schema=False)
async def sign_in_page() -> Response:
    return _file("sign-in.html")


@routes.get(access.SIGN_IN + "/{name}", include_in_schema=False)
async def sign_in_asset(name: str) -> Response:
    return _file(name if name in _SIGN_IN_FILES else "")


@routes.post(access.SIGN_IN, include_in_schema=False, openapi_extra=needs("viewer"))
async def sign_in(replica: ThisReplica, request: Request, body: SignIn) -> Response:
    if not await replica.token_cache.holder(body.token):
        raise Problem("unauthorized", "This token is unknown or revoked.")
    return _cookie(request, body.token)


@routes.delete(access.SIGN_IN, include_in_schema=False, openapi_extra=needs("viewer"))
async def sign_out(request: Request) -> Response:
    return _cookie(request, "")


@routes.get("/plans/{id}/drawing")
async def draw_plan(
    replica: ThisReplica, caller: Caller, plan: PlanId, around: Id | None = None, chains: bool = False
) -> Drawing:
    """The graph, laid out, without the edges that others imply.

    Past 300 tasks or 1,500 edges, only what lies `around` a task (default: a busy one).
    There, tasks on a longest chain are marked only with `chains`, which reads the graph once after each edit.
    """
    return await drawing.draw(replica, caller, plan, around, chains=chains)


@routes.get("/plans/{id}/search")
async def search_tasks(
    replica: ThisReplica,
    caller: Caller,
    plan: PlanId,
    q: Annotated[str, Query(min_length=1, max_length=200, pattern=NO_CONTROL)],
) -> Matches:
    """The task with this id, then the first whose id or title holds the text: 20 in all."""
    return await drawing.search(replica, caller, plan, q)


@routes.get("/plans/{id}/timeline")
async def get_timeline(replica: ThisReplica, caller: Caller, plan: PlanId) -> Timeline:
    """Running attempts and the latest others: 500 in all, and 20 of any one task."""
    return await timeline.read(replica, caller, plan)


@routes.get("/running")
async def list_running(replica: ThisReplica, plan: Id | None = None) -> Running:
    """Up to 500 live attempts, of one plan or of all, by the agent's name, whether or not it is registered."""
    return await timeline.running(replica, plan)


@routes.get("/plans/{id}/attention")
async def get_attention(replica: ThisReplica, caller: Caller, plan: PlanId) -> Attention:
    """What holds work back now and will not pass with time: up to 20 reasons, each with its remedy."""
    return await attention.read(replica, caller, plan)
