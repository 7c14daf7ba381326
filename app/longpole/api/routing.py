"""What all routes share: the role check, bodies read as JSON whatever their type, and strict queries."""

import asyncio
import json
import re
import shlex
from collections.abc import Awaitable, Callable, Coroutine
from functools import cached_property, partial
from typing import Annotated, Any, get_args, get_origin, get_type_hints
from urllib.parse import parse_qsl, quote, urlencode

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response, params
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.types import Scope

from longpole.api import access
from longpole.api.bodies import read_body
from longpole.core import permissions
from longpole.core.explain.reasons import Remedy
from longpole.core.model import Role
from longpole.core.problems import Problem
from longpole.core.scheduling.details import Action
from longpole.schemas import parsing
from longpole.schemas.fields import ID_PATTERN
from longpole.service.paging import Paging
from longpole.service.replica import Replica
from longpole.service.runtime import large_requests
from longpole.service.tokens import Bearer

KEY_LENGTH = 500
WORKERS_CALLS = ("dispatch", "outcome", "heartbeat")  # the routes that workers call all day
# The `openapi_extra` of a route that a token limited to one plan may call, though the request names no plan.
# Such a route must show and change nothing of other plans.
ANY_PLAN: dict[str, Any] = {"x-any-plan": True}
_ID = re.compile(ID_PATTERN)
_NOT_IN_QUERY = params.Depends, params.Header, params.Path
_JSON = Headers({"content-type": "application/json"})


def needs(role: Role) -> dict[str, Any]:
    """The `openapi_extra` of a route that changes something. Without it, only an admin may call it."""
    return {"x-role": role}


async def parse_body(body_type: Any, data: bytes) -> Any:
    if len(data) > large_requests.SMALL_BYTES:  # parsing it on the event loop would stall other callers
        return await asyncio.to_thread(parsing.parse, body_type, data)
    return parsing.parse(body_type, data)


class _Parsed(Request):
    """Hands FastAPI a body that `parsing` has validated, so that it is not parsed again."""

    parsed: Any

    @property
    def headers(self) -> Headers:
        return Headers(raw=[*_JSON.raw, *self.scope["headers"]])

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> Any:
        return self.parsed


class Route(APIRoute):
    @cached_property
    def role(self) -> Role:
        declared: Role | None = (self.openapi_extra or {}).get("x-role")
        return declared or ("viewer" if self.methods == {"GET"} else "admin")

    @cached_property
    def body_type(self) -> Any:
        """The type of its JSON body, which an endpoint takes as `body`."""
        return get_type_hints(self.endpoint).get("body")

    @cached_property
    def query_names(self) -> list[str]:
        names: list[str] = []
        for name, hint in get_type_hints(self.endpoint, include_extras=True).items():
            kind, *marks = get_args(hint) if get_origin(hint) is Annotated else [hint]
            elsewhere = kind in (Request, Response) or any(isinstance(mark, _NOT_IN_QUERY) for mark in marks)
            if not (elsewhere or name in ("body", "return") or f"{{{name}}}" in self.path):
                names += getattr(kind, "model_fields", [name])
        return names

    @cached_property
    def _plan_named_in(self) -> str | None:
        if self.path.startswith("/plans/{id}"):
            return "path"
        if "plan" in self.query_names:
            return "query"
        return "body" if "plan" in getattr(self.body_type, "model_fields", ()) else None

    @cached_property
    def _any_plan(self) -> bool:
        return ANY_PLAN.items() <= (self.openapi_extra or {}).items()

    @cached_property
    def _changes_shared(self) -> bool:
        """Whether it may change what lies outside every plan, as a pool does."""
        return not (self.methods == {"GET"} or self._plan_named_in or self._any_plan or self.path.startswith("/plans"))

    def admit(self, scope: Scope) -> None:
        caller = scope.get("actor")
        access.require(caller, self.role, self.name, f"{scope['method']} {self.path}")
        if caller and caller.plan is not None:
            self._confine(scope, caller)
        if self._changes_shared:
            permissions.require_unlimited(caller, f"{scope['method']} {self.path}")
        for name, value in scope["path_params"].items():
            if len(value) > 200 or not _ID.fullmatch(value):
                detail = f"The {name} in the path is not an id: 1 to 200 characters, with no control character."
                raise Problem("invalid" if scope["method"] == "PUT" else "not_found", detail)

    def _confine(self, scope: Scope, caller: Bearer) -> None:
        """Refuse a token that is limited to one plan, unless the request can be kept to that plan."""
        match self._plan_named_in:
            case "path":
                allowed = scope["path_params"]["id"] == caller.plan
            case "query":
                query = parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True)
                allowed = all(value == caller.plan for name, value in query if name == "plan")
                scope["query_string"] = urlencode([*query, ("plan", caller.plan)]).encode()
            case "body":
                allowed = True  # `body` checks it
            case _:
                allowed = self._any_plan
        if not allowed:
            raise access.outside_plan(caller)

    async def body(self, request: Request) -> Any:
        """The validated body of a request that has been admitted."""
        body = await parse_body(self.body_type, await read_body(request, worker=self.name in WORKERS_CALLS))
        if getattr(body, "wait_seconds", 0) and not large_requests.before_long_poll():
            body.wait_seconds = 0
        if self._plan_named_in == "body":
            access.confine(request.scope["actor"], body)
        access.hold_for_approval(request.scope.get("actor"), self.name, body)
        return body

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            self.admit(request.scope)
            for name in request.query_params:
                if name not in self.query_names:
                    raise parsing.unknown_name(name, self.query_names, "query parameter")
            if self.body_type:
                request = _Parsed(request.scope, request.receive)
                request.parsed = await self.body(request)
            return await (large_requests.read(partial(handle, request)) if request.method == "GET" else handle(request))

        return guarded


def router(tag: str) -> APIRouter:
    return APIRouter(route_class=Route, tags=[tag])


def hang_up(request: Request) -> Callable[[], Awaitable[None]]:
    """Waits for the client to leave. The body must have been read."""

    async def left() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    return left


async def _left(request: Request) -> Any:
    return hang_up(request)


async def _replica(request: Request) -> Any:
    return request.scope["replica"]


async def _actor(request: Request) -> Any:
    return request.scope["actor"]


ThisReplica = Annotated[Replica, Depends(_replica)]
Caller = Annotated[Bearer, Depends(_actor)]
Leaves = Annotated[Callable[[], Awaitable[None]], Depends(_left)]
PlanId = Annotated[str, Path(alias="id", examples=["upload"])]
TaskId = Annotated[str, Path(examples=["B"])]
Page = Annotated[Paging, Query()]
IdempotencyKey = Annotated[
    str | None, Header(max_length=KEY_LENGTH, description="A repeat within 24 hours gets the first reply.")
]


def _call_for(action: Action) -> tuple[str, list[str]]:
    """Its method and the parts of its path."""
    if "pool" in action:
        return "PUT", ["pools", action["pool"]]
    if "agent" in action:
        return "PUT", ["agents", action["agent"]]
    if "task" in action:
        return "POST", ["plans", action["plan"], "tasks", action["task"], action["verb"]]
    if "fields" in action:
        return "PATCH", ["plans", action["plan"]]
    return "POST", ["plans", action["plan"], action["verb"]]


def _curl(origin: str, action: Action) -> str:
    """A reason's action as a command to paste."""
    method, path = _call_for(action)
    url = "/".join([origin, *(quote(part, safe="") for part in path)])
    body = ["-d", json.dumps(action["fields"])] if "fields" in action else []
    return shlex.join(["curl", "-X", method, url, *body]) + ' -H "Authorization: Bearer $LONGPOLE_TOKEN"'


async def _curl_for_caller(request: Request) -> Remedy:
    scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else request.scope["scheme"]
    return partial(_curl, f"{scheme}://{request.headers.get('host', '')}")


Curl = Annotated[Remedy, Depends(_curl_for_caller)]
