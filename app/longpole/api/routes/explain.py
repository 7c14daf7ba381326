"""Why each task was or was not chosen."""

from typing import Annotated, Any, Literal

from fastapi import Query
from fastapi.responses import PlainTextResponse
from pydantic import AwareDatetime, BaseModel, Field

from longpole.api.routing import Caller, Curl, Page, PlanId, TaskId, ThisReplica, router
from longpole.console import explanations
from longpole.core import limits
from longpole.core.model import Assignment, Status
from longpole.core.problems import Problem
from longpole.schemas.explain import Explanation, Inbox, PastExplanation, TaskExplanation
from longpole.schemas.fields import Id, Names
from longpole.schemas.history import Rounds
from longpole.schemas.work import Dispatch
from longpole.service.views import explain, history, inbox

routes = router("Explain")
_TEXT: dict[int | str, dict[str, Any]] = {200: {"content": {"text/plain": {}}}}
Form = Literal["json", "text"]


class Asker(BaseModel):
    """The dispatch whose decision is explained."""

    slots: int = Field(explain.SLOTS, ge=0, le=limits.DISPATCH)
    agent: Id | None = None
    capabilities: Names = []
    agents: list[Id] = Field([], max_length=limits.DISPATCH)
    assignment: Assignment = "dependency_first"

    def dispatch(self) -> Dispatch:
        return Dispatch(limit=self.slots, **self.model_dump(exclude={"slots"}, exclude_defaults=True))


@routes.get("/plans/{id}/explain", response_model=Explanation, responses=_TEXT)
async def explain_plan(
    replica: ThisReplica,
    caller: Caller,
    plan: PlanId,
    asker: Annotated[Asker, Query()],
    page: Page,
    curl: Curl,
    status: Status | None = None,
    format: Form = "json",
) -> Any:
    """The decision that a dispatch with `limit` = `slots` would make now. Changes nothing."""
    found = await explain.plan(replica, caller, plan, asker.dispatch(), page, status, curl)
    return PlainTextResponse(explanations.explanation(found, curl)) if format == "text" else found


@routes.get("/plans/{id}/tasks/{task}/explain", response_model=TaskExplanation | PastExplanation, responses=_TEXT)
async def explain_task(
    replica: ThisReplica,
    caller: Caller,
    plan: PlanId,
    task: TaskId,
    asker: Annotated[Asker, Query()],
    curl: Curl,
    round: int | None = None,
    format: Form = "json",
) -> Any:
    """One task with the root blockers behind it, or with `round`, as it stood in that past round."""
    found: TaskExplanation | PastExplanation
    if round is None:
        found = await explain.task(replica, caller, plan, task, asker.dispatch(), curl)
    else:
        found = await history.explain(replica, caller, plan, task, round)
    return PlainTextResponse(explanations.task_explanation(found, curl)) if format == "text" else found


@routes.get("/inbox")
async def get_inbox(replica: ThisReplica, caller: Caller, page: Page, curl: Curl, plan: Id | None = None) -> Inbox:
    """All that waits for a person, in one plan or in all: first what holds up the most, each with its `action`."""
    return await inbox.read(replica, caller, plan, page, curl)


@routes.get("/plans/{id}/rounds")
async def list_rounds(
    replica: ThisReplica, caller: Caller, plan: PlanId, page: Page, at: AwareDatetime | None = None
) -> Rounds:
    """Newest first. With `at`, from the last round at or before that time."""
    if at and not 1970 < at.year < 9000:
        raise Problem("invalid", "at: The year is out of range.")
    return await history.rounds(replica, caller, plan, page, at)
