"""Commands that change a plan, a task or a pool."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from longpole.cli import output
from longpole.cli.calls import connect
from longpole.cli.client import DEFAULT_URL, Url, path
from longpole.cli.output import Json, PlanId
from longpole.core.wording import listing

TaskId = Annotated[str, typer.Argument(metavar="TASK", help="The task's id.")]
Prerequisite = Annotated[str, typer.Argument(help="The task that TASK waits for.")]
Reason = Annotated[str | None, typer.Option(help="Kept in the plan's history.")]


def _tell(reply: Any, json: bool, text: str) -> None:
    if json:
        output.as_json(reply)
    else:
        output.say(text)


def _status(task: dict[str, Any]) -> str:
    if task["stopping"]:
        return f"{task['id']} is running, and is asked to stop."
    status = "has succeeded" if task["status"] == "succeeded" else f"is {task['status']}"
    others = output.now_ready(task) if task["now_ready"] != [task["id"]] else ""
    return f"{task['id']} {status}{', and needs approval' * task['awaiting_approval']}.{others}"


def _act(url: str, json: bool, plan: str, task: str, verb: str, **body: Any) -> None:
    reply = connect(url).call("POST", path("plans", plan, "tasks", task, verb), body)
    _tell(reply, json, _status(reply))


def add(
    plan: PlanId,
    title: Annotated[str, typer.Argument(help="What is to be done.")],
    id: Annotated[str | None, typer.Option(help="Default: a new one.")] = None,
    description: Annotated[str | None, typer.Option(help="All that an agent needs to do it.")] = None,
    depends_on: Annotated[list[str] | None, typer.Option(help="A task that it waits for. Repeatable.")] = None,
    needed_by: Annotated[list[str] | None, typer.Option(help="A task that waits for it. Repeatable.")] = None,
    writes: Annotated[list[str] | None, typer.Option(help="A path that it changes. Repeatable.")] = None,
    priority: Annotated[int | None, typer.Option(help="Higher goes first.")] = None,
    needs_approval: Annotated[bool, typer.Option("--needs-approval", help="Hold it until approved.")] = False,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Add a task to a plan."""
    body = {
        "id": id,
        "title": title,
        "description": description,
        "depends_on": depends_on,
        "needed_by": needed_by,
        "writes": writes or None,
        "priority": priority,
        "needs_approval": needs_approval or None,
    }
    reply = connect(url).call("POST", path("plans", plan, "tasks"), body)
    _tell(reply, json, f"Added. {_status(reply)}")


def add_edge(
    plan: PlanId,
    task: TaskId,
    depends_on: Prerequisite,
    reason: Reason = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Make TASK wait for DEPENDS_ON."""
    body = {"task": task, "depends_on": depends_on, "reason": reason}
    reply = connect(url).call("POST", path("plans", plan, "edges"), body)
    _tell(reply, json, f"{reply['message']}.")


def revoke_edge(
    plan: PlanId,
    task: TaskId,
    depends_on: Prerequisite,
    reason: Reason = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Let TASK stop waiting for DEPENDS_ON."""
    reply = connect(url).call("DELETE", path("plans", plan, "edges", task, depends_on), reason=reason)
    _tell(reply, json, f"{reply['message']}.{output.now_ready(reply)}")


def on_task(verb: str) -> Callable[..., None]:
    def act(plan: PlanId, task: TaskId, reason: Reason = None, url: Url = DEFAULT_URL, json: Json = False) -> None:
        _act(url, json, plan, task, verb, reason=reason)

    return act


def on_plan(verb: str) -> Callable[..., None]:
    def act(plan: PlanId, reason: Reason = None, url: Url = DEFAULT_URL, json: Json = False) -> None:
        reply = connect(url).call("POST", path("plans", plan, verb), {"reason": reason})
        _tell(reply, json, output.standing(reply))

    return act


def retry(
    plan: PlanId,
    task: Annotated[str | None, typer.Argument(help="Default: all that failed.")] = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Let a failed or skipped task run again."""
    if task is not None:
        return _act(url, json, plan, task, "retry")
    reply = connect(url).call("POST", path("plans", plan, "retry"))
    retried = listing(reply["retried"], reply["retried_total"])
    return _tell(reply, json, f"Retried {retried}." if retried else "No task has failed.")


def skip(
    plan: PlanId,
    task: TaskId,
    bypass: Annotated[bool, typer.Option("--bypass", help="Its dependents go on without it.")] = False,
    reason: Reason = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Skip a task. What waits for it is stranded, unless --bypass."""
    _act(url, json, plan, task, "skip", bypass=bypass, reason=reason)


def reopen(
    plan: PlanId,
    task: TaskId,
    cascade: Annotated[bool, typer.Option("--cascade", help="Also the successes built on it.")] = False,
    reason: Reason = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Undo a wrong success."""
    _act(url, json, plan, task, "reopen", cascade=cascade, reason=reason)


def done(
    plan: PlanId,
    task: TaskId,
    evidence: Annotated[str, typer.Argument(help="Such as a commit or a link.")],
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Record that a task was done elsewhere."""
    body = {"status": "done_elsewhere", "evidence": evidence}
    reply = connect(url).call("POST", path("plans", plan, "tasks", task, "outcome"), body)
    _tell(reply, json, f"{task} has succeeded.{output.now_ready(reply)}")


def delete(
    plan: PlanId, yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False, url: Url = DEFAULT_URL
) -> None:
    """Delete a plan and its history."""
    client = connect(url)
    if not yes:
        output.say(output.standing(client.call("GET", path("plans", plan))))
        typer.confirm("Delete it, with its history?", abort=True)
    client.call("DELETE", path("plans", plan))
    output.say(f"Deleted {plan}.")


def pool(
    name: Annotated[str, typer.Argument(help="Tasks name it in `uses`.")],
    capacity: Annotated[int, typer.Argument(help="Units that may be held at once.")],
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Create a pool, or set its capacity."""
    reply = connect(url).call("PUT", path("pools", name), {"capacity": capacity})
    _tell(reply, json, f"Pool {name} has {reply['in_use']:,} of {reply['capacity']:,} in use.")
