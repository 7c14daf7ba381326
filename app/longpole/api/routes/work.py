"""Taking work and reporting on it. Only planners read diffs and logs, which hold code and all that an agent printed."""

from typing import Annotated

from fastapi import Query, Request, Response

from longpole.api.routing import Caller, IdempotencyKey, PlanId, TaskId, ThisReplica, hang_up, needs, router
from longpole.core import limits
from longpole.schemas.uploads import Diff, DiffIn, Log, LogIn
from longpole.schemas.work import Delegate, Delegated, Dispatch, Dispatched, Heartbeat, Outcome, Renewed, Reported
from longpole.service import uploads
from longpole.service.dispatch import handler as dispatching
from longpole.service.dispatch import reports

routes = router("Work")
WORKER = needs("worker")
TASK = "/plans/{id}/tasks/{task}"
Attempt = Annotated[int | None, Query(ge=1, le=1_000_000_000, description="Default: the latest that has one.")]


@routes.post("/dispatch", openapi_extra=WORKER)
async def dispatch(
    replica: ThisReplica,
    caller: Caller,
    request: Request,
    body: Dispatch = Dispatch(),
    idempotency_key: IdempotencyKey = None,
) -> Dispatched:
    """Apply any `outcomes`, then take the work that can start, in rank order."""
    return await dispatching.dispatch(replica, caller, body, idempotency_key, hang_up(request))


@routes.post(f"{TASK}/outcome", openapi_extra=WORKER)
async def outcome(replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId, body: Outcome) -> Reported:
    """The same report twice counts once. `done_elsewhere` needs the role planner."""
    return await reports.outcome(replica, caller, plan, task, body)


@routes.post(f"{TASK}/heartbeat", openapi_extra=WORKER)
async def heartbeat(replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId, body: Heartbeat) -> Renewed:
    return await reports.heartbeat(replica, caller, plan, task, body)


@routes.post(f"{TASK}/delegate", status_code=201, openapi_extra=WORKER)
async def delegate(replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId, body: Delegate) -> Delegated:
    """Start a child attempt that borrows this one's slot, pool units and paths."""
    return await reports.delegate(replica, caller, plan, task, body)


@routes.put(f"{TASK}/diff", status_code=204, response_class=Response, openapi_extra=WORKER)
async def store_diff(replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId, body: DiffIn) -> None:
    """Store or replace the diff of the lease's attempt, before its outcome."""
    await uploads.store_diff(replica.db, await replica.plan(plan, caller), task, body)


@routes.get(f"{TASK}/diff", openapi_extra=needs("planner"))
async def get_diff(
    replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId, attempt: Attempt = None, text: bool = True
) -> Diff:
    """With `text=false`, the files' `text` and the check's `output` are empty."""
    return await uploads.read_diff(replica.db, await replica.plan(plan, caller), task, attempt, text=text)


@routes.post(f"{TASK}/log", status_code=204, response_class=Response, openapi_extra=WORKER)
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
