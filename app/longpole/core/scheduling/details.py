"""All that a reason says besides its code. What a front end may want to word itself is a field, not a sentence."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NotRequired

from typing_extensions import TypedDict

from longpole.core import wording
from longpole.core.permissions import Verb


class Action(TypedDict):
    """The call that would help. It names a plan, a plan and task, a pool or an agent. `fields` are its body."""

    verb: Verb
    plan: NotRequired[str]
    task: NotRequired[str]
    pool: NotRequired[str]
    agent: NotRequired[str]
    fields: NotRequired[dict[str, Any]]


class Ahead(TypedDict, total=False):
    """Whose turn comes first: a plan of the same workspace, or another workspace. Empty if that is not the caller's."""

    plan: str
    workspace: str


class Details(TypedDict):
    message: str
    tasks: list[str]
    tasks_total: int
    plans: NotRequired[list[str]]
    ahead: NotRequired[Ahead]
    action: NotRequired[Action]
    review: NotRequired[bool]
    when_chosen: NotRequired[str]
    until: NotRequired[datetime]
    last_seen_at: NotRequired[datetime]


def details(message: str, tasks: Sequence[str] = (), total: int = 0, action: Action | None = None) -> Details:
    """`total` counts the responsible tasks, where `tasks` holds only the first of them."""
    found = Details(message=message, tasks=wording.shown(tasks), tasks_total=max(total, len(tasks)))
    if action:
        found["action"] = action
    return found


def resize_pool(pool: str, capacity: int, per_seconds: float | None) -> Action:
    """Setting a pool replaces all of it, so a rate has to be given again."""
    rate = {"per_seconds": per_seconds} if per_seconds else {}
    return Action(verb="set_pool", pool=pool, fields={"capacity": capacity, **rate})
