"""Tasks, and what people do to one."""

from typing import Any

from longpole.api.routing import Caller, Page, PlanId, TaskId, ThisReplica, needs, router
from longpole.core.editing import actions
from longpole.core.model import Status
from longpole.core.permissions import ROLE_FOR, Verb
from longpole.schemas.plans import NewTask, TaskFields, body_of
from longpole.schemas.tasks import Acted, Tasks, TaskView
from longpole.service.plans import editing, tasks

routes = router("Tasks")
TASK = "/plans/{id}/tasks/{task}"


@routes.get("/plans/{id}/tasks")
async def list_tasks(
    replica: ThisReplica, caller: Caller, plan: PlanId, page: Page, status: Status | None = None
) -> Tasks:
    """In plan order."""
    return await tasks.listing(replica, caller, plan, page, status)


@routes.post("/plans/{id}/tasks", status_code=201, openapi_extra=needs(ROLE_FOR["add_task"]))
async def add_task(replica: ThisReplica, caller: Caller, plan: PlanId, body: NewTask) -> Acted:
    return await editing.add_task(replica, caller, plan, body)


@routes.get(TASK)
async def get_task(replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId) -> TaskView:
    return await tasks.get(replica, caller, plan, task)


@routes.patch(TASK, openapi_extra=needs(ROLE_FOR["update_task"]))
async def update_task(replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId, body: TaskFields) -> Acted:
    """Only the fields that are given change. A null returns one to its default."""
    return await editing.patch_task(replica, caller, plan, task, body)


def _action(verb: Verb) -> None:
    body_type: Any = body_of(verb)
    empty = ... if body_type.model_json_schema().get("required") else body_type()  # `...` makes it required

    async def act(replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId, body: body_type = empty) -> Acted:
        return await editing.perform(replica, caller, plan, task, verb, body)

    about = actions.ON_TASK[verb].__doc__
    routes.post(f"{TASK}/{verb}", name=f"{verb}_task", description=about, openapi_extra=needs(ROLE_FOR[verb]))(act)


for _verb in actions.ON_TASK:
    _action(_verb)
