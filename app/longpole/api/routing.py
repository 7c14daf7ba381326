"""What all routes share: the role check, bodies read as JSON whatever their type, and strict queries."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Coroutine
from functools import cached_property, partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from longpole.core import limits, permissions
from longpole.core.model import Actor, Role
from longpole.core.problems import Problem
from longpole.schemas import parsing
from longpole.schemas.fields import ID_PATTERN
from longpole.service.paging import Paging
from longpole.service.replica import Replica
from longpole.service.runtime import large_requests

KEY_LENGTH = 500
_ID = re.compile(ID_PATTERN)
_LARGE_BODY = 100_000  # parsed off the event loop
_JSON = Headers({"content-type": "application/json"})


def needs(role: Role) -> dict[str, Any]:
    """The `openapi_extra` of a route that changes something. Without it, only an admin may call it."""
    return {"x-role": role}


async def read_body(request: Request) -> bytes:
    declared = int(dict(request.scope["headers"]).get(b"content-length", 0))
    size, chunks = 0, []
    while max(size, declared) <= limits.BODY_BYTES:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message["body"])
        size += len(message["body"])
        if not message["more_body"] and size <= limits.BODY_BYTES:
            return b"".join(chunks)
    raise Problem("too_large", "A body holds at most 64 MiB. Create the plan, then add the rest with `changes`.")


async def parse_body(body_type: Any, data: bytes) -> Any:
    if len(data) > _LARGE_BODY:
        return await asyncio.to_thread(parsing.parse, body_type, data)
    return parsing.parse(body_type, data)


class _Parsed(Request):
    """Hands FastAPI a body that is validated already."""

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
        """The type of its JSON body, if it takes one."""
        return self.body_field and self.body_field.field_info.annotation

    def admit(self, scope: Scope) -> None:
        permissions.require(scope.get("actor"), self.role, f"{scope['method']} {self.path}")
        for name, value in scope["path_params"].items():
            if len(value) > 200 or not _ID.fullmatch(value):
                detail = f"The {name} in the path is not an id: 1 to 200 characters, with no control character."
                raise Problem("invalid" if scope["method"] == "PUT" else "not_found", detail)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        known = [
            name
            for field in self.dependant.query_params
            for name in getattr(field.field_info.annotation, "model_fields", [field.alias])
        ]

        async def guarded(request: Request) -> Response:
            self.admit(request.scope)
            for name in request.query_params:
                if name not in known:
                    raise parsing.unknown_name(name, known, "query parameter")
            if self.body_type:
                data = await read_body(request)
                await large_requests.for_body(data)
                request = _Parsed(request.scope, request.receive)
                request.parsed = await parse_body(self.body_type, data)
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


async def _replica(request: Request) -> Any:
    return request.scope["replica"]


async def _actor(request: Request) -> Any:
    return request.scope["actor"]


ThisReplica = Annotated[Replica, Depends(_replica)]
Caller = Annotated[Actor, Depends(_actor)]
PlanId = Annotated[str, Path(alias="id", examples=["upload"])]
TaskId = Annotated[str, Path(examples=["B"])]
Page = Annotated[Paging, Query()]
IdempotencyKey = Annotated[
    str | None, Header(max_length=KEY_LENGTH, description="A repeat within 24 hours gets the first reply.")
]
