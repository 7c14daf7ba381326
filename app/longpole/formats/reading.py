"""A plan file's bytes in, a plan and notes out."""

from dataclasses import dataclass
from typing import Any

from longpole.formats.assembly.outline import Basis
from longpole.formats.assembly.tasks import assemble, fitted
from longpole.formats.recognition import Hints, open_source
from longpole.schemas.file_formats import Format
from longpole.schemas.imports import Note
from longpole.schemas.plans import TaskIn


@dataclass(frozen=True, slots=True)
class Reading:
    format: Format
    title: str | None
    description: str | None
    tasks: list[TaskIn]
    notes: list[Note]
    tag: str | None  # of a Task Master file
    settings: dict[str, Any]  # the plan's other fields, which only Longpole's own format has
    implied: dict[str, list[str]]  # by task, the prerequisites that only the order of the file gives

    @property
    def is_doubtful(self) -> bool:
        """Whether a person must look at the order before any work starts."""
        return any(note["kind"] == "order_contradicted" for note in self.notes)


def read(data: bytes, format: Format | None = None, *, only: str | None = None, **hints: Any) -> Reading:
    """`hints` are the fields of `Hints`. A cycle of open tasks is left in.

    Raises a Problem, `invalid_file` or `too_large`, and nothing else.
    """
    source = open_source(data, Hints(format, **hints))
    outline = source.outline
    tasks = assemble(outline, only)
    title, description = fitted(outline, "line 1", "line 1", outline.title or "", outline.description or "")
    notes = outline.notes.listed()
    implied = {
        id: found
        for id, entry in outline.entries.items()
        if (found := [need for need, basis in entry.needs.items() if basis is Basis.POSITION])
    }
    return Reading(
        source.format, title or None, description or None, tasks, notes, outline.tag, outline.settings, implied
    )
