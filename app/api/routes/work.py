"""Taking work and reporting on it."""

from fastapi import Request

from app.api.routing import Caller, Here, IdempotencyKey, PlanId, TaskId, hang_up, needs, router
from app.schemas.replies import Delegated, Dispatched, Renewed, Reported
from app.schemas.work import Delegate, Dispatch, Heartbeat, Outcome
from app.service import dispatch as dispatching
from app.service import reports

routes = router("Work")
WORKER = needs("worker")
TASK = "/plans/{id}/tasks/{task}"


@routes.post("/dispatch", openapi_extra=WORKER)
async def dispatch(
    here: Here, caller: Caller, request: Request, body: Dispatch = Dispatch(), idempotency_key: IdempotencyKey = None
) -> Dispatched:
    """Apply any `outcomes`, then take the work that can start, in rank order."""
    return await dispatching.dispatch(here, caller, body, idempotency_key, hang_up(request))


@routes.post(f"{TASK}/outcome", openapi_extra=WORKER)
async def outcome(here: Here, caller: Caller, plan: PlanId, task: TaskId, body: Outcome) -> Reported:
    """The same report twice counts once. `done_elsewhere` needs the role planner."""
    return await reports.outcome(here, caller, plan, task, body)


@routes.post(f"{TASK}/heartbeat", openapi_extra=WORKER)
async def heartbeat(here: Here, caller: Caller, plan: PlanId, task: TaskId, body: Heartbeat) -> Renewed:
    return await reports.heartbeat(here, caller, plan, task, body)


@routes.post(f"{TASK}/delegate", status_code=201, openapi_extra=WORKER)
async def delegate(here: Here, caller: Caller, plan: PlanId, task: TaskId, body: Delegate) -> Delegated:
    """Start a child attempt that borrows this one's slot, pool units and paths."""
    return await reports.delegate(here, caller, plan, task, body)
