"""Edges."""

from typing import Annotated

from fastapi import Body, Response

from longpole.api.routing import Caller, Page, PlanId, TaskId, ThisReplica, needs, router
from longpole.core.permissions import ROLE_FOR
from longpole.schemas.fields import Id, Title
from longpole.schemas.plans import EdgeChanged, EdgeIn, EdgeRevoked, Edges
from longpole.service.plans import editing
from longpole.service.views import history

routes = router("Edges")
_EXAMPLE = {"task": "D", "depends_on": "B", "reason": "D calls B's new endpoint"}


@routes.get("/plans/{id}/edges")
async def list_edges(
    replica: ThisReplica,
    caller: Caller,
    plan: PlanId,
    page: Page,
    task: Id | None = None,
    include_revoked: bool = False,
) -> Edges:
    """`task` keeps only the edges on which that task waits."""
    return await history.edges(replica, caller, plan, page, task, revoked=include_revoked)


@routes.post(
    "/plans/{id}/edges",
    status_code=201,
    openapi_extra=needs(ROLE_FOR["add_edge"]),
    responses={200: {"model": EdgeChanged}},
)
async def add_edge(
    replica: ThisReplica,
    caller: Caller,
    plan: PlanId,
    body: Annotated[EdgeIn, Body(examples=[_EXAMPLE])],
    reply: Response,
) -> EdgeChanged:
    """200 if the edge is in force already."""
    result, new = await editing.add_edge(replica, caller, plan, body)
    reply.status_code = 201 if new else 200
    return result


@routes.delete("/plans/{id}/edges/{task}/{depends_on}", openapi_extra=needs(ROLE_FOR["revoke_edge"]))
async def revoke_edge(
    replica: ThisReplica,
    caller: Caller,
    plan: PlanId,
    task: TaskId,
    depends_on: str,
    reason: Title | None = None,
    dry_run: bool = False,
) -> EdgeRevoked:
    """The edge is kept as history, and can be added again."""
    edge = EdgeIn(task=task, depends_on=depends_on, reason=reason)
    return await editing.revoke_edge(replica, caller, plan, edge, dry_run=dry_run)
