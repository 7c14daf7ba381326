"""Importing a plan file, and refining its order."""

from typing import Annotated, Any, NotRequired

from pydantic import Field, with_config
from typing_extensions import TypedDict

from longpole.core.editing.refinement import MOST_TASKS
from longpole.core.explain.batches import Summary
from longpole.schemas.fields import STRICT, Body, Id, Ids, Paths, Tokens, example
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


@with_config(STRICT)
class RefinedTask(TypedDict):
    """`depends_on` replaces the prerequisites that came from the file's order. The others add to the file's fields."""

    id: Id
    depends_on: Ids
    writes: Paths
    needs_approval: NotRequired[bool]
    complexity: NotRequired[Annotated[float, Field(ge=1, le=10)]]


class Refine(Body):
    """Replaces any earlier refinement. With no `tasks`, the file's order is restored."""

    model_config = example({"tasks": [{"id": "C", "depends_on": ["A"], "writes": ["src/c.py"]}], "dry_run": True})
    tasks: list[RefinedTask] = Field(max_length=MOST_TASKS)
    dry_run: bool = False
    if_revision: Tokens | None = Field(None, description="Refuse if the plan's revision is another.")


class Refined(Imported):
    """`changes` is what it does to the plan, as the body of a forecast."""

    changes: dict[str, Any]
