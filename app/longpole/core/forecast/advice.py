"""A step as users get it: a sentence, and the change or the action that takes it."""

from collections.abc import Collection, Mapping
from itertools import count
from shlex import quote
from typing import Any, NamedTuple, NotRequired

import msgspec
from typing_extensions import TypedDict

from longpole.core import wording
from longpole.core.forecast import candidates
from longpole.core.forecast.candidates import Kind, Step
from longpole.core.forecast.savings import Saving
from longpole.core.forecast.simulate import Model
from longpole.core.model import Task
from longpole.core.scheduling.details import Action, resize_pool
from longpole.core.state import paths
from longpole.core.state.board import Board

_CLOSE = 0.15  # of a saving; a wider margin is put in its sentence
_STARTED = ("running", "succeeded")  # such a task can get no new prerequisite


class Advised(TypedDict):
    """One step, and the mean of the seconds that it saves alone. Savings do not add up.

    `margin_seconds` is how far that mean may be off because few futures were simulated: two standard errors.
    `changes` is a body for `POST /plans/{id}/changes`, and for a forecast of the result. Other steps have a `command`,
    and most of those an `action` as in a reason. `name` is the pool or path, and `slots` the count after the step.
    `inferred` marks an edge that an import took from the order of the file alone.
    """

    kind: Kind
    saves_seconds: float
    margin_seconds: float
    message: str
    task: NotRequired[str]
    depends_on: NotRequired[str]
    inferred: NotRequired[bool]
    name: NotRequired[str]
    slots: NotRequired[int]
    changes: NotRequired[dict[str, Any]]
    action: NotRequired[Action]
    command: NotRequired[str]


class Setting(NamedTuple):
    board: Board
    model: Model
    pools: Mapping[str, int]
    workers: int | None
    implied: Mapping[str, Collection[str]]  # by task, the prerequisites that an import took from file order
    timed: bool = True  # false where durations are only assumed, so that a figure would mislead


def describe(step: Step, saving: Saving, setting: Setting) -> Advised:
    seconds, margin = saving.seconds, saving.margin
    advised = Advised(kind=step.kind, saves_seconds=round(seconds, 3), margin_seconds=round(margin, 3), message="")
    if step.task >= 0:
        advised["task"] = setting.model.sources[step.task].id
    if step.name:
        advised["name"] = step.name
    say = {
        "add_agent": _add_agent,
        "grow_pool": _grow_pool,
        "revoke_edge": _revoke_edge,
        "narrow_path": _narrow_path,
        "split_task": _split_task,
    }.get(step.kind, _act)
    what, note = say(step, setting, advised)
    roughly = f", give or take {wording.duration(margin)}" * (margin > _CLOSE * seconds)
    gain = f"save about {wording.duration(seconds)}{roughly}" if setting.timed else "finish sooner"
    advised["message"] = f"{what} to {gain}. {note}".strip()
    if "changes" in advised:
        advised["changes"]["if_revision"] = setting.board.plan.revision
    return advised


def _short(task: Task) -> str:
    return wording.clip(task.id, 60)


def _act(step: Step, setting: Setting, advised: Advised) -> tuple[str, str]:
    task, plan = setting.model.sources[step.task], setting.board.plan.id
    if step.kind != "answer":
        advised["action"] = Action(verb="approve" if step.kind == "approve" else "retry", plan=plan, task=task.id)
    elif task.tally.review:
        advised["action"] = Action(verb="accept", plan=plan, task=task.id)
    else:
        advised["action"] = Action(verb="answer", plan=plan, task=task.id, fields={"text": "YOUR ANSWER"})
    verb = "Review" if task.tally.review else step.kind.capitalize()
    return f"{verb} {_short(task)} now", "That is compared with leaving it until no other work is left."


def _add_agent(_: Step, setting: Setting, advised: Advised) -> tuple[str, str]:
    plan, slots = setting.board.plan, (setting.model.slots or 0) + 1
    advised["slots"] = slots
    if plan.max_running is None or plan.max_running >= slots:
        advised["command"] = f"longpole work {quote(plan.id)} -j {slots} -- YOUR-AGENT"
        return f"Run {slots:,} agents, one more,", ""
    advised["action"] = Action(verb="set_max_running", plan=plan.id, fields={"max_running": slots})
    short = setting.workers is not None and setting.workers < slots
    return f"Raise max_running to {slots:,}{' and run one more agent' * short}", ""


def _grow_pool(step: Step, setting: Setting, advised: Advised) -> tuple[str, str]:
    capacity, per_seconds = candidates.grown(setting.model, setting.pools, step.name), setting.model.rate_of(step.name)
    advised["action"] = resize_pool(step.name, capacity, per_seconds)
    pool = setting.board.world.pool(step.name)
    note = "Setting a pool also ends its pause." if pool and pool.paused_until else ""
    if per_seconds:
        return f"Raise the rate of the pool {step.name} to {capacity:,} in {wording.duration(per_seconds)}", note
    return f"Give the pool {step.name} one more unit, {capacity:,} in all,", note


def _revoke_edge(step: Step, setting: Setting, advised: Advised) -> tuple[str, str]:
    task, above = setting.model.sources[step.task], setting.model.sources[step.above]
    advised["depends_on"], advised["inferred"] = above.id, above.id in setting.implied.get(task.id, ())
    advised["changes"] = {"revoke_edges": [{"task": task.id, "depends_on": above.id}]}
    names = [each.id for each in setting.model.sources]
    if kept := candidates.kept_waits(setting.model, step):
        advised["changes"]["add_edges"] = [{"task": names[n], "depends_on": names[up]} for n, up in kept]
    inferred = "The import only inferred this edge from the order of the file. " * advised["inferred"]
    return (
        f"Let {_short(task)} stop waiting for {_short(above)}",
        f"{inferred}Only a person knows whether it is needed.{' Every other wait stays.' * bool(kept)}",
    )


def _narrow_path(step: Step, setting: Setting, advised: Advised) -> tuple[str, str]:
    updates = []
    for n, terms in candidates.narrowed(setting.model, step.name).items():
        task = setting.model.sources[n]
        given = {name: getattr(terms, name) for name in ("reads", "writes")}
        updates.append({"id": task.id} | {name: new for name, new in given.items() if new != getattr(task.terms, name)})
    advised["task"], advised["changes"] = str(updates[0]["id"]), {"update_tasks": updates}
    folder = "the whole repository" if step.name == paths.ROOT else wording.clip(step.name, 60)
    what = f"Narrow the lock of {wording.listing([str(each['id']) for each in updates])} on {folder}"
    return what, "That holds if no file is shared. Name the files that each one needs."


def _split_task(step: Step, setting: Setting, advised: Advised) -> tuple[str, str]:
    board, task = setting.board, setting.model.sources[step.task]
    half = msgspec.to_builtins(candidates.halved(task.terms))
    name = next(name for part in count(2) if (name := f"{task.id[:190]}-{part}") not in board.ids)
    second = {
        "id": name,
        "title": f"The second half of {task.id}",
        "depends_on": board.names(board.up[task.n]),
        "needed_by": board.names(n for n in board.down[task.n] if board.tasks[n].status not in _STARTED),
    }
    size = "estimate_seconds" if "estimate_seconds" in half else "complexity"
    advised["changes"] = {"update_tasks": [{"id": task.id, size: half[size]}], "add_tasks": [second | half]}
    note = "Say in their descriptions what each does, and give both its pools and capabilities."
    return f"Split {_short(task)} into two halves that run side by side", note
