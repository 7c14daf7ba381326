"""The dashboard: its page, and the views that only it needs."""

from typing import Annotated

from fastapi import Query, Response

from longpole.api import static
from longpole.api.routing import Caller, PlanId, ThisReplica, router
from longpole.schemas.dashboard import Attention, Drawing, Matches, Running, Timeline
from longpole.schemas.fields import NO_CONTROL, Id
from longpole.service.views import attention, drawing, timeline

routes = router("Dashboard")


@routes.get("/", include_in_schema=False)
async def page() -> Response:
    return static.file("index.html")


@routes.get("/assets/{name}", include_in_schema=False)
async def asset(name: str) -> Response:
    return static.file(name)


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
