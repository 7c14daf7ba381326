"""POST /plans/import: its reply."""

from typing import NotRequired

from typing_extensions import TypedDict

from longpole.core.explain.batches import Summary
from longpole.schemas.plans import PlanView


class Note(TypedDict):
    """Something that an import inferred, dropped or changed."""

    kind: str
    message: str
    ids: list[str]
    total: int


class Imported(PlanView):
    """`changed` is false when an update found nothing new.

    `tag` is the one taken from a Task Master file. `summary` measures the unfinished work, unless it has a cycle.
    """

    format: str
    notes: list[Note]
    created: bool
    changed: bool
    tag: NotRequired[str]
    summary: NotRequired[Summary]
