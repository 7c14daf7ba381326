"""Liveness, readiness, metrics, and who is asking."""

from types import SimpleNamespace

from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from longpole.api.routing import ANY_PLAN, Caller, ThisReplica, router
from longpole.schemas.access import Identity
from longpole.service.views import gauges

routes = router("Operations")


@routes.get("/health")
async def health() -> dict[str, str]:
    """The process is alive. Needs no token."""
    return {"status": "ok"}


@routes.get("/ready")
async def ready(replica: ThisReplica) -> dict[str, str]:
    """The database answers. Needs no token."""
    await replica.ping()
    return {"status": "ready"}


@routes.get("/metrics", response_class=PlainTextResponse)
async def metrics(replica: ThisReplica, caller: Caller) -> PlainTextResponse:
    """For Prometheus."""
    found = await gauges.read(replica, caller)
    of_process = generate_latest() if caller.workspaces is None else b""  # it counts the work of all workspaces
    text = of_process + generate_latest(SimpleNamespace(collect=lambda: found))
    return PlainTextResponse(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@routes.get("/whoami", openapi_extra=ANY_PLAN)
async def whoami(caller: Caller) -> Identity:
    """The name and role of the caller's token, and its limits, if any."""
    found = Identity(name=caller.name, role=caller.role, plan=caller.plan)
    if caller.workspaces is not None:
        found["workspaces"] = list(caller.workspaces)
    if caller.max_priority is not None:
        found["max_priority"] = caller.max_priority
    return found
