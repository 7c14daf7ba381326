"""Taking work and reporting on it."""

from fastapi import Request

from longpole.api.routing import Caller, IdempotencyKey, PlanId, TaskId, ThisReplica, hang_up, needs, router
from longpole.schemas.work import Delegate, Delegated, Dispatch, Dispatched, Heartbeat, Outcome, Renewed, Reported
from longpole.service.dispatch import handler as dispatching
from longpole.service.dispatch import reports

routes = router("Work")
WORKER = needs("worker")
TASK = "/plans/{id}/tasks/{task}"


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
