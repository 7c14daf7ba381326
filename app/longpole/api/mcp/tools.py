"""The MCP tools: for each, its role, its arguments and the use case that it calls."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from inspect import getdoc
from typing import Any, Literal, NamedTuple, get_type_hints

from pydantic import Field
from pydantic_core import to_json

from longpole.api.routing import parse_body
from longpole.core import limits, permissions
from longpole.core.editing import actions
from longpole.core.model import Role, State, Status
from longpole.core.permissions import ROLE_FOR
from longpole.core.problems import Problem
from longpole.schemas.fields import Body, Id, LeaseSeconds, Name, Names, NoteText
from longpole.schemas.forecast import WhatIf
from longpole.schemas.plans import Because, Cancel, Changes, PlanIn, TaskAction, TaskUpdate, body_of
from longpole.schemas.work import Dispatch, Heartbeat, Outcome
from longpole.service.dispatch import handler, reports
from longpole.service.paging import Paging
from longpole.service.plans import creation, editing, imports, manage, tasks
from longpole.service.replica import Replica
from longpole.service.runtime import processes
from longpole.service.tokens import Bearer
from longpole.service.views import advice, forecast, inbox, results
from longpole.service.views import explain as explaining
from longpole.service.views import report as account

_PAGE = 20
_LONGEST_WAIT_SECONDS = 45  # clients give up on a call after 60


class ToolCall(NamedTuple):
    replica: Replica
    actor: Bearer
    left: Callable[[], Awaitable[None]]  # returns when the client has stopped listening


Run = Callable[[ToolCall, Any], Awaitable[Mapping[str, Any]]]


@dataclass(frozen=True, slots=True)
class Tool:
    role: Role
    about: str
    arguments: type[Body]
    run: Run
    destructive: bool  # it can undo or end work. Clients ask a person before they call such a tool


TOOLS: dict[str, Tool] = {}


def _tool(role: Role, *, destructive: bool = False) -> Callable[[Run], Run]:
    def add(run: Run) -> Run:
        about = " ".join((getdoc(run) or "").split())
        TOOLS[run.__name__] = Tool(role, about, get_type_hints(run)["asked"], run, destructive)
        return run

    return add


def _only(reply: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: reply[name] for name in names if name in reply}


def _brief(plan: Mapping[str, Any], *more: str) -> dict[str, Any]:
    counts = {status: number for status, number in plan["counts"].items() if number}
    return _only(plan, "id", "title", "state", "workspace", "revision", "cycle", *more) | {"counts": counts}


def _tasks(default: Any, about: str) -> Any:
    """A list of tasks whose fields are not listed once more, which would cost every session its tokens."""
    shown: Any = {"items": {"type": "object"}}
    return Field(default, max_length=limits.TASKS, fail_fast=True, description=about, json_schema_extra=shown)


class OneTask(Body):
    plan: Id
    task: Id


class Listing(Body, Paging):
    page_size: int | None = Field(_PAGE, ge=1, le=limits.PAGE)


class PlanListing(Listing):
    state: State | None = None
    workspace: Name | None = None


@_tool("viewer")
async def list_plans(caller: ToolCall, asked: PlanListing) -> Mapping[str, Any]:
    """List plans, with their state and counts."""
    found = await manage.listing(caller.replica, caller.actor, asked, asked.state, asked.workspace)
    return {**found, "plans": [_brief(plan) for plan in found["plans"]]}


class Explaining(Listing):
    plan: Id | None = None
    task: Id | None = None
    about: Literal["forecast", "advice", "report", "result", "inputs"] | None = None
    status: Status | None = None
    slots: int = Field(explaining.SLOTS, ge=0, le=limits.DISPATCH, description="Free workers to assume.")
    agent: Id | None = None
    capabilities: Names | None = None


@_tool("viewer")
async def explain(caller: ToolCall, asked: Explaining) -> Mapping[str, Any]:
    """List a plan's tasks, the next to run first, each with why it is chosen or held back. With `task`, one task and
    its root blockers. With no `plan`, the inbox: all that waits for a person. `about` gives instead the time left,
    the steps that would save most, where the time went, the final outputs, or all of a task's inputs."""
    if asked.plan is None:
        if asked.task is not None or asked.about:
            raise Problem("invalid", f"`{'about' if asked.about else 'task'}` needs its `plan`.")
        return await inbox.read(caller.replica, caller.actor, None, asked)
    if asked.about and (asked.task is None) == (asked.about == "inputs"):
        raise Problem("invalid", "Give `task` for `inputs`. The rest of `about` is for a whole plan.")
    if asked.about == "result":
        return await results.of_plan(caller.replica, caller.actor, asked.plan, _small(asked))
    if asked.about == "inputs":
        return await results.of_task(caller.replica, caller.actor, asked.plan, asked.task or "", _small(asked))
    if asked.about:
        return await processes.unless_left(caller.left, _about_time(caller, asked.plan, asked))
    asker = Dispatch(limit=asked.slots, agent=asked.agent, capabilities=asked.capabilities)
    if asked.task is not None:
        return await explaining.task(caller.replica, caller.actor, asked.plan, asked.task, asker)
    found = await explaining.plan(caller.replica, caller.actor, asked.plan, asker, asked, asked.status)
    chains = {**found["longest_chains"], "shown": found["longest_chains"]["shown"][:1]}
    return {**found, **_brief(found), "longest_chains": chains}


def _small(asked: Explaining) -> Paging:
    """Leave out the default page size: only a page of no stated size is cut to what a model can read."""
    return asked if "page_size" in asked.model_fields_set else Paging(cursor=asked.cursor)


async def _about_time(caller: ToolCall, plan: str, asked: Explaining) -> Mapping[str, Any]:
    slots = (asked.slots or None) if "slots" in asked.model_fields_set else None
    if asked.about == "forecast":
        return await forecast.get(caller.replica, caller.actor, plan, WhatIf(slots=slots))
    if asked.about == "advice":
        return await advice.get(caller.replica, caller.actor, plan, slots)
    return await account.get(caller.replica, caller.actor, plan)


@_tool("viewer")
async def get_task(caller: ToolCall, asked: OneTask) -> Mapping[str, Any]:
    """Read one task in full, with its notes, attempts and output."""
    return await tasks.get(caller.replica, caller.actor, asked.plan, asked.task)


class NewPlan(PlanIn):
    dry_run: bool = False


@_tool(ROLE_FOR["create_plan"])
async def create_plan(caller: ToolCall, asked: NewPlan) -> Mapping[str, Any]:
    """Create a plan: tasks that wait for the ids in their `depends_on`. Describe each one fully.
    Tasks whose `writes` paths overlap never run together. A higher `priority` goes first."""
    created = await creation.create(caller.replica, caller.actor, asked, dry_run=asked.dry_run)
    return _brief(created) | ({"dry_run": True} if asked.dry_run else {})


class PlanFile(Body, imports.Parameters):
    text: str = Field(description="The file's content.")


@_tool(ROLE_FOR["import_plan"])
async def import_plan(caller: ToolCall, asked: PlanFile) -> Mapping[str, Any]:
    """Create a plan from a plan file in any format, or merge a changed file into its plan. The `notes` say what was
    inferred or dropped."""
    imported = await imports.run(caller.replica, caller.actor, asked.text.encode(), asked)
    return _brief(imported, "format", "created", "changed", "notes") | ({"dry_run": True} if asked.dry_run else {})


class PlanChanges(Changes):
    plan: Id
    update_tasks: list[TaskUpdate] = _tasks([], "Each has its `id`, and fields as in add_tasks.")


@_tool(ROLE_FOR["add_task"])
async def edit_plan(caller: ToolCall, asked: PlanChanges) -> Mapping[str, Any]:
    """Change a plan, also while it runs, all or nothing. In an edge, `task` waits for `depends_on`. A new task's
    `needed_by` makes existing tasks wait for it. A worker may only add tasks and edges."""
    changed = await editing.change(caller.replica, caller.actor, asked.plan, asked)
    return {**changed, **_brief(changed)}


class Wanted(Body):
    plan: Id | None = Field(None, description="Default: any plan.")
    workspace: Name | None = None
    agent: Id | None = Field(None, description="Your name.")
    capabilities: Names | None = None
    limit: int = Field(1, ge=1, le=limits.DISPATCH)
    wait_seconds: float = Field(0, ge=0, le=limits.WAIT_SECONDS)
    lease_seconds: LeaseSeconds | None = None
    idempotency_key: Name | None = Field(
        None, description="New for each call. If no reply comes, repeat the call with it."
    )


@_tool("worker")
async def take_work(caller: ToolCall, asked: Wanted) -> Mapping[str, Any]:
    """Take the next task that can start. Read its `notes`, do it, then call `report` with its `lease`. With no task,
    `idle.state` is `waiting` (call again with `wait_seconds` 30), `needs_person` (stop and pass on the message) or
    `finished`."""
    gone = False

    async def left() -> None:
        nonlocal gone
        await caller.left()
        gone = True

    if asked.idempotency_key and not asked.agent:  # two models can think of the same key
        raise Problem("invalid", "`idempotency_key` needs `agent`, a name that no other worker uses.")
    fields: dict[str, Any] = vars(asked) | {"wait_seconds": min(asked.wait_seconds, _LONGEST_WAIT_SECONDS)}
    key = fields.pop("idempotency_key")
    found = await handler.dispatch(caller.replica, caller.actor, Dispatch(**fields), key, left)
    if gone:  # any tasks have been given back
        return {"tasks": [], "idle": {"state": "waiting", "message": "The wait was cancelled. Ask again."}}
    return _only(found, "tasks", "idle")


class TaskOutcome(Outcome, OneTask):
    add_tasks: list[Any] | None = _tasks(None, "With `succeeded`: tasks as in edit_plan.")


@_tool("worker")
async def report(caller: ToolCall, asked: TaskOutcome) -> Mapping[str, Any]:
    """End a task that you took: `succeeded` with an `output`, `failed` with an `error`, or `released` to give it
    back or ask a `question`. `done_elsewhere` needs a planner. Safe to repeat."""
    return await reports.outcome(caller.replica, caller.actor, asked.plan, asked.task, asked)


class TaskHeartbeat(Heartbeat, OneTask):
    pass


@_tool("worker")
async def heartbeat(caller: ToolCall, asked: TaskHeartbeat) -> Mapping[str, Any]:
    """Extend a lease before its `lease_expires_at`. If `stop` is true, stop working and report `released`."""
    return await reports.heartbeat(caller.replica, caller.actor, asked.plan, asked.task, asked)


class Steering(TaskAction):
    plan: Id
    action: Literal[
        "answer", "accept", "approve", "reject", "retry", "skip", "reopen", "reclaim",
        "freeze", "pause", "resume", "cancel",
    ]  # fmt: skip
    task: Id | None = None
    text: NoteText | None = Field(None, description="With `answer`.")
    bypass: bool = Field(False, description="With `skip`: its dependents go on without it.")
    cascade: bool = Field(False, description="With `reopen`: also the successes built on it.")
    interrupt: bool = Field(False, description="With `cancel`: running tasks stop.")


@_tool(ROLE_FOR["reclaim"], destructive=True)
async def steer(caller: ToolCall, asked: Steering) -> Mapping[str, Any]:
    """With `task`: answer, accept, approve or reject (only as a person said), retry, skip, reopen a wrong success,
    or reclaim from a dead worker. Without: retry all that failed, freeze, pause, resume or cancel."""
    replica, actor, action = caller.replica, caller.actor, asked.action
    permissions.require(actor, ROLE_FOR[action], f"The action `{action}`")
    fields = asked.model_dump(exclude={"plan", "action", "task"}, exclude_defaults=True)
    if asked.task is None and action != "retry" and action not in actions.CONTROLS:
        raise Problem("invalid", f"`{action}` needs a `task`.")
    if asked.task is not None and action in actions.CONTROLS:
        raise Problem("invalid", f"`{action}` acts on the whole plan. Leave `task` out, or use `skip`.")
    body = body_of(action) if asked.task else Cancel if action == "cancel" else Because
    if extra := sorted(fields.keys() - body.model_fields.keys()):
        raise Problem("invalid", f"`{extra[0]}` does not go with the action `{action}`.")
    if asked.task is not None:
        given = await parse_body(body, to_json(fields))
        acted = await editing.perform(replica, actor, asked.plan, asked.task, action, given)
        return _only(acted, "id", "status", "stopping", "now_ready", "now_ready_total")
    if action == "retry":
        return _brief(await manage.retry(replica, actor, asked.plan, asked.reason), "retried", "retried_total")
    return _brief(await manage.control(replica, actor, asked.plan, action, asked.reason, interrupt=asked.interrupt))
