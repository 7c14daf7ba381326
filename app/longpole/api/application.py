"""Puts the routes together."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter
from starlette.types import ASGIApp

from longpole.api import access, errors
from longpole.api.bodies import LargeReplies
from longpole.api.fast_path import FastPath
from longpole.api.mcp import route as mcp
from longpole.api.middleware import Middleware
from longpole.api.routes import (
    dashboard,
    edges,
    explain,
    forecast,
    pages,
    plans,
    pools_agents,
    probes,
    tasks,
    tokens,
    views,
    work,
)
from longpole.core import problems
from longpole.core.explain import reasons
from longpole.schemas.access import ProblemView
from longpole.service.replica import Replica

ROUTES = work, plans, tasks, edges, explain, forecast, views, pools_agents, probes, dashboard, pages, tokens, mcp
_ABOUT = """A plan is a graph of tasks. `POST /dispatch` gives the work that can start, longest chain first,
never twice and never colliding. `GET /plans/{id}/explain` says why each task was or was not chosen."""
_PROBLEMS = {
    "401": "No token, or an unknown one",
    "403": "Not allowed for this role, plan or origin",
    "404": "The path names something unknown",
    "409": "Not in this state",
    "413": "Past a limit",
    "422": "A bad body or parameter",
    "503": "The database is away, or the service is overloaded",
}


def _describe_codes(schema: dict[str, Any], meanings: Mapping[Any, str]) -> None:
    lines = (f"- `{'`, `'.join(codes)}`: {meaning}" for codes, meaning in meanings.items())
    schema["properties"]["code"]["description"] = "\n".join(lines)


def _document_errors_and_access(spec: dict[str, Any]) -> None:
    schemas = spec["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    schemas["Problem"] = TypeAdapter(ProblemView).json_schema()
    _describe_codes(schemas["Problem"], {codes: meaning for _, codes, meaning in problems.ERRORS})
    _describe_codes(schemas["Reason"], reasons.MEANINGS)
    content = {errors.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    spec["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in spec["paths"].items():
        for operation in operations.values():
            operation["responses"] |= {
                code: {"description": why, "content": content} for code, why in _PROBLEMS.items()
            }
            if path not in access.PROBES:
                operation["security"] = [{"token": []}]


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        spec = super().openapi()
        if "Problem" not in spec["components"]["schemas"]:
            _document_errors_and_access(spec)
        return spec


def rest(replica: Replica) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with replica.running():
            yield

    app = _Application(
        title="Longpole",
        version=version("longpole"),
        description=_ABOUT,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    for module in ROUTES:
        app.include_router(module.routes)
    errors.install(app)
    return app


def build(replica: Replica) -> ASGIApp:
    return Middleware(LargeReplies(FastPath(rest(replica))), replica)
