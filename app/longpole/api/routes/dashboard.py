"""The views that only the dashboard needs."""

import asyncio
from typing import Annotated

from fastapi import Query
from pydantic import AwareDatetime

from longpole.api.routing import ANY_PLAN, Caller, Leaves, PlanId, TaskId, ThisReplica, needs, router
from longpole.core import permissions
from longpole.core.account.report import ChainLink
from longpole.schemas.dashboard import (
    Allowed,
    Drawing,
    DrawingOptions,
    Element,
    Labels,
    Markdown,
    Overview,
    PlanFilter,
    Running,
    Timeline,
)
from longpole.schemas.fields import NO_CONTROL, Id
from longpole.service.plans import tasks
from longpole.service.runtime.processes import unless_left
from longpole.service.views import drawing, overview, prose, report, timeline

routes = router("Dashboard")


@routes.get("/actions", openapi_extra=ANY_PLAN)
async def list_actions(caller: Caller) -> Allowed:
    """The actions that the caller's role allows, by the verbs that reasons use."""
    return Allowed(verbs=permissions.verbs(caller))


@routes.post("/markdown", openapi_extra=ANY_PLAN | needs("viewer"))
async def read_markdown(body: Markdown) -> list[Element | str]:
    """A text as elements and strings, with no HTML or images, and links only to the web."""
    return await asyncio.to_thread(prose.tree, body.text)


@routes.get("/overview")
async def get_overview(replica: ThisReplica, caller: Caller, wanted: Annotated[PlanFilter, Query()]) -> Overview:
    """A page of the plans, and how many tasks each pool holds back."""
    return await overview.read(replica, caller, wanted)


@routes.get("/plans/{id}/drawing")
async def draw_plan(
    replica: ThisReplica, caller: Caller, plan: PlanId, options: Annotated[DrawingOptions, Query()]
) -> Drawing:
    """The graph, laid out, without the edges that others imply.

    Past 300 boxes or 1,500 edges between them, only the neighbourhood of one task.
    Groups fold in a plan of up to 2,000 tasks and 20,000 edges.
    """
    return await drawing.draw(replica, caller, plan, options)


@routes.get("/plans/{id}/search")
async def search_tasks(
    replica: ThisReplica,
    caller: Caller,
    plan: PlanId,
    q: Annotated[str, Query(min_length=1, max_length=200, pattern=NO_CONTROL)],
) -> Labels:
    """The task with this id, then the first whose id or title holds each word: 20 in all."""
    return await tasks.search(replica, caller, plan, q)


@routes.get("/plans/{id}/labels")
async def get_labels(
    replica: ThisReplica, caller: Caller, plan: PlanId, task: Annotated[list[Id], Query(max_length=200)]
) -> Labels:
    """The title and status of each of these tasks that exists."""
    return await tasks.labels(replica, caller, plan, task)


@routes.get("/plans/{id}/timeline")
async def get_timeline(replica: ThisReplica, caller: Caller, plan: PlanId) -> Timeline:
    """Running attempts and the latest others: 500 in all, and 20 of any one task."""
    return await timeline.read(replica, caller, plan)


@routes.get("/plans/{id}/tasks/{task}/past")
async def get_past(
    replica: ThisReplica, caller: Caller, left: Leaves, plan: PlanId, task: TaskId, at: AwareDatetime | None = None
) -> ChainLink | None:
    """What the task did or waited for at a time, by default now, as the report counts it. Null before it was added."""
    return await unless_left(left, report.past(replica, caller, plan, task, at))


@routes.get("/running")
async def list_running(replica: ThisReplica, caller: Caller, plan: Id | None = None) -> Running:
    """Up to 500 live attempts, of one plan or of all, by the agent's name, whether or not it is registered."""
    return await timeline.running(replica, caller, plan)
