"""Attempts' diffs and logs. They hold code and whatever an agent printed, so reading them needs a planner."""

from typing import Annotated

from fastapi import Query, Response

from longpole.api.routing import Caller, PlanId, TaskId, ThisReplica, needs, router
from longpole.core import limits
from longpole.schemas.uploads import Diff, DiffIn, Log, LogIn
from longpole.service import uploads

routes = router("Diffs and logs")
TASK = "/plans/{id}/tasks/{task}"
Attempt = Annotated[int | None, Query(ge=1, le=1_000_000_000, description="Default: the latest that has one.")]


@routes.put(f"{TASK}/diff", status_code=204, response_class=Response, openapi_extra=needs("worker"))
async def store_diff(replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId, body: DiffIn) -> None:
    """Store or replace the diff of the lease's attempt, before its outcome."""
    await uploads.store_diff(replica.db, await replica.plan(plan, caller), task, body)


@routes.get(f"{TASK}/diff", openapi_extra=needs("planner"))
async def get_diff(
    replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId, attempt: Attempt = None, text: bool = True
) -> Diff:
    """With `text=false`, the files' `text` and the check's `output` are empty."""
    return await uploads.read_diff(replica.db, await replica.plan(plan, caller), task, attempt, text=text)


@routes.post(f"{TASK}/log", status_code=204, response_class=Response, openapi_extra=needs("worker"))
async def append_log(replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId, body: LogIn) -> None:
    """Add to the log of the lease's attempt, before its outcome. What is sent twice counts once."""
    await uploads.append_log(replica.db, await replica.plan(plan, caller), task, body)


@routes.get(f"{TASK}/log", openapi_extra=needs("planner"))
async def get_log(
    replica: ThisReplica,
    caller: Caller,
    plan: PlanId,
    task: TaskId,
    attempt: Attempt = None,
    after: Annotated[int, Query(ge=0, le=limits.EXACT)] = 0,
) -> Log:
    """To follow a log, ask again with its `attempt`, and its `end` as `after`, while it is `running`."""
    return await uploads.read_log(replica.db, await replica.plan(plan, caller), task, attempt, after)
