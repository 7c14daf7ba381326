"""Commands that change a plan, a task, a pool or an agent."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

from longpole.cli import output
from longpole.cli.commands import attempts
from longpole.cli.output import Attempt, Estimate, Json, PlanId, TaskId, Url
from longpole.client import DEFAULT_URL, Client
from longpole.client.calls import Control
from longpole.core import wording
from longpole.core.wording import listing

Prerequisite = Annotated[str, typer.Argument(help="The task that TASK waits for.")]
Reason = Annotated[str | None, typer.Option(help="Kept in the plan's history.")]
Advice = Annotated[str | None, typer.Option("--reason", help="A note for the next attempt, and the plan's history.")]


def status_of(task: Mapping[str, Any]) -> str:
    if task["stopping"]:
        return f"{task['id']} is running, and is asked to stop."
    status = {"succeeded": "has succeeded", "asks": "asks a question"}.get(name := wording.status(task), f"is {name}")
    others = output.now_ready(task) if task["now_ready"] != [task["id"]] else ""
    need = output.awaited(task)
    return f"{task['id']} {status}{need and f', and needs {need}'}.{others}"


def _act(url: str, json: bool, plan: str, task: str, verb: str, **body: Any) -> None:
    reply = Client(url).act(plan, task, verb, **body)
    output.result(reply, json, status_of(reply))
    if verb in ("skip", "reject"):
        attempts.follow(url, plan)


def add(
    plan: PlanId,
    title: Annotated[str, typer.Argument(help="What is to be done.")],
    id: Annotated[str | None, typer.Option(help="Default: a new one.")] = None,
    description: Annotated[str | None, typer.Option(help="All that an agent needs to do it.")] = None,
    depends_on: Annotated[list[str] | None, typer.Option(help="A task that it waits for. Repeatable.")] = None,
    needed_by: Annotated[list[str] | None, typer.Option(help="A task that waits for it. Repeatable.")] = None,
    writes: Annotated[list[str] | None, typer.Option(help="A path that it changes. Repeatable.")] = None,
    reads: Annotated[list[str] | None, typer.Option(help="A path that it reads. Repeatable.")] = None,
    priority: Annotated[int | None, typer.Option(help="Higher goes first.")] = None,
    estimate_seconds: Estimate = None,
    needs_approval: Annotated[bool, typer.Option("--needs-approval", help="Hold it until approved.")] = False,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Add a task to a plan."""
    reply = Client(url).add_task(
        plan,
        id=id,
        title=title,
        description=description,
        depends_on=depends_on,
        needed_by=needed_by,
        writes=writes or None,
        reads=reads or None,
        priority=priority,
        estimate_seconds=estimate_seconds,
        needs_approval=needs_approval or None,
    )
    output.result(reply, json, f"Added. {status_of(reply)}")


def add_edge(
    plan: PlanId,
    task: TaskId,
    depends_on: Prerequisite,
    reason: Reason = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Make TASK wait for DEPENDS_ON."""
    reply = Client(url).add_edge(plan, task, depends_on, reason=reason)
    output.result(reply, json, f"{reply['message']}.")


def revoke_edge(
    plan: PlanId,
    task: TaskId,
    depends_on: Prerequisite,
    reason: Reason = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Let TASK stop waiting for DEPENDS_ON."""
    reply = Client(url).revoke_edge(plan, task, depends_on, reason=reason)
    output.result(reply, json, f"{reply['message']}.{output.now_ready(reply)}")


def on_task(verb: str) -> Callable[..., None]:
    def act(
        plan: PlanId,
        task: TaskId,
        reason: Reason = None,
        attempt: Attempt = None,
        url: Url = DEFAULT_URL,
        json: Json = False,
    ) -> None:
        _act(url, json, plan, task, verb, reason=reason, attempt=attempt)

    return approve if verb == "approve" else act


def approve(
    plan: PlanId,
    task: TaskId,
    reason: Reason = None,
    attempt: Attempt = None,
    digest: Annotated[
        str | None, typer.Option(help="Refuse if the task has been edited since `show` or `inbox` gave this.")
    ] = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    _act(url, json, plan, task, "approve", reason=reason, attempt=attempt, digest=digest)


def cancel(
    plan: PlanId,
    interrupt: Annotated[bool, typer.Option("--interrupt", help="Tell running tasks to stop.")] = False,
    reason: Reason = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Let running tasks end, then skip the rest."""
    view = Client(url).control_plan(plan, "cancel", reason=reason, interrupt=interrupt)
    output.result(view, json, output.standing(view))


def on_plan(verb: Control) -> Callable[..., None]:
    def act(plan: PlanId, reason: Reason = None, url: Url = DEFAULT_URL, json: Json = False) -> None:
        reply = Client(url).control_plan(plan, verb, reason=reason)
        output.result(reply, json, output.standing(reply))

    return act


def retry(
    plan: PlanId,
    task: Annotated[str | None, typer.Argument(help="Default: all that failed.")] = None,
    reason: Advice = None,
    attempt: Attempt = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Let a failed or skipped task run again."""
    if task is not None:
        return _act(url, json, plan, task, "retry", reason=reason, attempt=attempt)
    if attempt is not None:
        raise typer.BadParameter("--attempt needs a TASK.")
    reply = Client(url).retry_plan(plan, reason=reason)
    retried = listing(reply["retried"], reply["retried_total"])
    return output.result(reply, json, f"Retried {retried}." if retried else "No task has failed.")


def skip(
    plan: PlanId,
    task: TaskId,
    bypass: Annotated[bool, typer.Option("--bypass", help="Its dependents go on without it.")] = False,
    reason: Reason = None,
    attempt: Attempt = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Skip a task. What waits for it is stranded, unless --bypass."""
    _act(url, json, plan, task, "skip", bypass=bypass, reason=reason, attempt=attempt)


def reopen(
    plan: PlanId,
    task: TaskId,
    cascade: Annotated[bool, typer.Option("--cascade", help="Also the successes built on it.")] = False,
    reason: Advice = None,
    attempt: Attempt = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Undo a wrong success."""
    _act(url, json, plan, task, "reopen", cascade=cascade, reason=reason, attempt=attempt)


def done(
    plan: PlanId,
    task: TaskId,
    evidence: Annotated[str, typer.Argument(help="Such as a commit or a link.")],
    attempt: Attempt = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Record that a task was done elsewhere."""
    reply = Client(url).done_elsewhere(plan, task, evidence, attempt=attempt)
    output.result(reply, json, f"{task} has succeeded.{output.now_ready(reply)}")
    attempts.follow(url, plan)


def delete(
    plan: PlanId, yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False, url: Url = DEFAULT_URL
) -> None:
    """Delete a plan and its history."""
    client = Client(url)
    if not yes:
        output.say(output.standing(client.plan(plan)))
        typer.confirm("Delete it, with its history?", abort=True)
    client.delete_plan(plan)
    output.say(f"Deleted {plan}.")


def pool(
    name: Annotated[str, typer.Argument(help="Tasks name it in `uses`.")],
    capacity: Annotated[int | None, typer.Argument(help="Units that may be held at once, or taken per period.")] = None,
    per_seconds: Annotated[
        float | None, typer.Option(min=0, help="Make it a rate: units come back after this long. 0 removes the rate.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="End its pause.")] = False,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Create a pool, change what is given of one, or end its pause."""
    client = Client(url)
    if capacity is not None:
        if per_seconds is None:
            per_seconds = next((each["per_seconds"] for each in client.pools() if each["name"] == name), None)
        reply = client.set_pool(name, capacity, per_seconds=per_seconds or None)
    elif resume and per_seconds is None:
        reply = client.resume_pool(name)
    else:
        raise typer.BadParameter("Give a CAPACITY, or only --resume.")
    output.result(reply, json, f"Pool {name} has {reply['in_use']:,} of {output.capacity(reply)} in use.")


def agent(
    name: Annotated[str, typer.Argument(help="Tasks name it as their `assignee`.")],
    capability: Annotated[list[str] | None, typer.Option(help="Matched to tasks' `requires`. Repeatable.")] = None,
    max_running: Annotated[int | None, typer.Option(help="Most tasks at once. For a new agent, 1.")] = None,
    description: str | None = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Register an agent, or change what is given of one."""
    client = Client(url)
    given = {"capabilities": capability, "max_running": max_running, "description": description}
    known = next((dict(each) for each in client.agents() if each["name"] == name), {})
    fields = {field: known.get(field) if value is None else value for field, value in given.items()}
    reply = client.set_agent(name, **{field: value for field, value in fields.items() if value is not None})
    can = ", ".join(reply["capabilities"]) or "none"
    output.result(reply, json, f"Agent {name} runs up to {reply['max_running']:,} at once. Capabilities: {can}.")
