"""Puts the routes together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter
from starlette.types import ASGIApp

from app.api import access, errors, mcp
from app.api.express import Express
from app.api.front import Front
from app.api.routes import dashboard, edges, explain, plans, probes, reference, registry, tasks, timing, views, work
from app.schemas.replies import ProblemView
from app.service.replica import Replica

_ABOUT = """A plan is a graph of tasks. `POST /dispatch` gives the work that can start, longest chain first,
never twice and never colliding. `GET /plans/{id}/explain` says why each task was or was not chosen."""
_PROBLEMS = {
    "401": "No token, or an unknown one",
    "403": "Not allowed for this role, origin or address",
    "404": "The path names something unknown",
    "409": "Not in this state",
    "413": "Past a limit",
    "422": "A bad body or parameter",
    "503": "The database is away, or the service is overloaded",
}


def _document_errors_and_access(spec: dict[str, Any]) -> None:
    schemas = spec["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    schemas["Problem"] = TypeAdapter(ProblemView).json_schema()
    content = {errors.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    spec["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in spec["paths"].items():
        for operation in operations.values():
            operation["responses"] |= {
                code: {"description": why, "content": content} for code, why in _PROBLEMS.items()
            }
            if path not in access.PROBES:
                operation["security"] = [{"token": []}, {}]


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
    for module in (work, plans, tasks, edges, explain, timing, views, registry, probes, dashboard, reference, mcp):
        app.include_router(module.routes)
    errors.install(app)
    return app


def build(replica: Replica) -> ASGIApp:
    return Front(Express(rest(replica)), replica)
