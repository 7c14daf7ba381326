"""Tasks, and what people do to one."""

from collections.abc import Callable
from functools import partial

from longpole.api.routing import Caller, Page, PlanId, TaskId, ThisReplica, needs, router
from longpole.core.board import Loading
from longpole.core.editing import actions
from longpole.core.model import Role, Status
from longpole.schemas.plans import Because, NewTask, Reopen, Skip, TaskFields
from longpole.schemas.tasks import Acted, Tasks, TaskView
from longpole.service.plans import editing, tasks

routes = router("Tasks")
PLANNER = needs("planner")
TASK = "/plans/{id}/tasks/{task}"


@routes.get("/plans/{id}/tasks")
async def list_tasks(
    replica: ThisReplica, caller: Caller, plan: PlanId, page: Page, status: Status | None = None
) -> Tasks:
    """In plan order."""
    return await tasks.listing(replica, caller, plan, page, status)


@routes.post("/plans/{id}/tasks", status_code=201, openapi_extra=needs("worker"))
async def add_task(replica: ThisReplica, caller: Caller, plan: PlanId, body: NewTask) -> Acted:
    return await editing.add_task(replica, caller, plan, body)


@routes.get(TASK)
async def get_task(replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId) -> TaskView:
    return await tasks.get(replica, caller, plan, task)


@routes.patch(TASK, openapi_extra=PLANNER)
async def update_task(replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId, body: TaskFields) -> Acted:
    """Only the fields that are given change. A null returns one to its default."""
    return await editing.patch_task(replica, caller, plan, task, body)


@routes.post(f"{TASK}/skip", openapi_extra=PLANNER)
async def skip_task(replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId, body: Skip = Skip()) -> Acted:
    """Strands its dependents, unless `bypass`. A running task is asked to stop."""
    return await editing.skip(replica, caller, plan, task, body)


@routes.post(f"{TASK}/reopen", openapi_extra=PLANNER)
async def reopen_task(
    replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId, body: Reopen = Reopen()
) -> Acted:
    """Undo a wrong success."""
    return await editing.act_on(replica, caller, plan, task, partial(actions.reopen, **vars(body)))


def _action(action: Callable[..., Loading[None]], role: Role, about: str) -> None:
    verb = action.__name__

    @routes.post(f"{TASK}/{verb}", name=f"{verb}_task", description=about, openapi_extra=needs(role))
    async def act(replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId, body: Because = Because()) -> Acted:
        return await editing.act_on(replica, caller, plan, task, partial(action, reason=body.reason))


_action(actions.retry, "planner", "Let a failed or skipped task run again.")
_action(actions.reclaim, "worker", "End the lease of a dead worker. A worker may end only its own token's.")
_action(actions.approve, "admin", "Let a task that needs approval be dispatched.")
_action(actions.reject, "admin", "Skip a task that needs approval. Other branches go on.")
