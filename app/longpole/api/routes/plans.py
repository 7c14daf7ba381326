"""Plans."""

import asyncio
from typing import Annotated

from fastapi import Query, Request, Response

from longpole.api.bodies import read_body
from longpole.api.routing import ANY_PLAN, Caller, IdempotencyKey, Page, PlanId, ThisReplica, needs, router
from longpole.core.model import State
from longpole.core.permissions import ROLE_FOR, Verb
from longpole.schemas.fields import Name
from longpole.schemas.imports import Imported, Refine, Refined
from longpole.schemas.plans import Because, Cancel, Changed, Changes, PlanIn, PlanPatch, Plans, PlanView, Retried
from longpole.service import idempotency
from longpole.service.plans import creation, editing, imports, manage

routes = router("Plans")
_FILE = {"required": True, "content": {"application/octet-stream": {"schema": {"type": "string"}}}}


@routes.post(
    "/plans", status_code=201, openapi_extra=needs(ROLE_FOR["create_plan"]), responses={200: {"model": PlanView}}
)
async def create_plan(
    replica: ThisReplica,
    caller: Caller,
    body: PlanIn,
    reply: Response,
    idempotency_key: IdempotencyKey = None,
    dry_run: bool = False,
) -> PlanView:
    """With `dry_run`, the plan is checked and shown (200), and nothing is stored."""
    key = await asyncio.to_thread(idempotency.key_of, idempotency_key, caller, None, "plan", body)
    reply.status_code = 200 if dry_run else 201
    return await creation.create(replica, caller, body, key, dry_run=dry_run)


@routes.post(
    "/plans/import",
    status_code=201,
    openapi_extra=needs(ROLE_FOR["import_plan"]) | {"requestBody": _FILE},
    responses={200: {"model": Imported}},
)
async def import_plan(
    replica: ThisReplica,
    caller: Caller,
    request: Request,
    reply: Response,
    options: Annotated[imports.Parameters, Query()],
) -> Imported:
    """The body is a plan file or a snapshot. A merge or a dry run answers 200."""
    result = await imports.run(replica, caller, await read_body(request), options)
    reply.status_code = 201 if result["created"] and not options.dry_run else 200
    return result


@routes.post("/plans/{id}/refine", openapi_extra=needs(ROLE_FOR["import_plan"]))
async def refine_plan(replica: ThisReplica, caller: Caller, plan: PlanId, body: Refine) -> Refined:
    """Replace the edges that came from the order of the plan's file. Later merges of the file keep the result."""
    return await imports.refine(replica, caller, plan, body)


@routes.get("/plans", openapi_extra=ANY_PLAN)
async def list_plans(
    replica: ThisReplica, caller: Caller, page: Page, state: State | None = None, workspace: Name | None = None
) -> Plans:
    return await manage.listing(replica, caller, page, state, workspace)


@routes.get("/plans/{id}")
async def get_plan(replica: ThisReplica, caller: Caller, plan: PlanId) -> PlanView:
    return await manage.get(replica, caller, plan)


@routes.patch("/plans/{id}", openapi_extra=needs(ROLE_FOR["update_plan"]))
async def update_plan(replica: ThisReplica, caller: Caller, plan: PlanId, body: PlanPatch) -> PlanView:
    """Only the fields that are given change. `defaults` is replaced whole."""
    return await manage.patch(replica, caller, plan, body)


@routes.delete("/plans/{id}", status_code=204, response_class=Response, openapi_extra=needs(ROLE_FOR["delete_plan"]))
async def delete_plan(replica: ThisReplica, caller: Caller, plan: PlanId) -> None:
    await manage.delete(replica, caller, plan)


@routes.post("/plans/{id}/changes", openapi_extra=needs(ROLE_FOR["add_task"]))
async def change_plan(
    replica: ThisReplica,
    caller: Caller,
    plan: PlanId,
    body: Changes,
    idempotency_key: IdempotencyKey = None,
    dry_run: bool = False,
) -> Changed:
    """Several edits in one step. A worker may only add tasks and edges."""
    body.dry_run |= dry_run
    key = await asyncio.to_thread(idempotency.key_of, idempotency_key, caller, None, plan, body)
    return await editing.change(replica, caller, plan, body, key)


@routes.post("/plans/{id}/retry", openapi_extra=needs(ROLE_FOR["retry"]))
async def retry_plan(replica: ThisReplica, caller: Caller, plan: PlanId, body: Because = Because()) -> Retried:
    """Let every failed task run again."""
    return await manage.retry(replica, caller, plan, body.reason)


def _control(verb: Verb, about: str) -> None:
    @routes.post(f"/plans/{{id}}/{verb}", name=f"{verb}_plan", description=about, openapi_extra=needs(ROLE_FOR[verb]))
    async def control(replica: ThisReplica, caller: Caller, plan: PlanId, body: Because = Because()) -> PlanView:
        return await manage.control(replica, caller, plan, verb, body.reason)


_control("freeze", "Make a draft active. A cycle is refused.")
_control("pause", "Dispatch nothing more. Running tasks may still report.")
_control("resume", "Undo a pause.")


@routes.post("/plans/{id}/cancel", openapi_extra=needs(ROLE_FOR["cancel"]))
async def cancel_plan(replica: ThisReplica, caller: Caller, plan: PlanId, body: Cancel = Cancel()) -> PlanView:
    """Dispatch nothing more, let running tasks report or expire, then skip the rest."""
    return await manage.control(replica, caller, plan, "cancel", body.reason, interrupt=body.interrupt)
