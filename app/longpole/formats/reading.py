"""A plan file's bytes in, a plan and notes out."""

from dataclasses import dataclass

from longpole.formats.assembly.notes import Note
from longpole.formats.assembly.tasks import assemble, fitted
from longpole.formats.recognition import FORMATS, Format, open_source
from longpole.schemas.plans import TaskIn

__all__ = ["FORMATS", "Format", "Note", "Reading", "read"]


@dataclass(frozen=True, slots=True)
class Reading:
    format: Format
    title: str | None
    description: str | None
    tasks: list[TaskIn]
    notes: list[Note]
    tag: str | None  # of a Task Master file


def read(
    data: bytes,
    format: Format | None = None,
    *,
    tag: str | None = None,
    only: str | None = None,
    usual_tag: str | None = None,
) -> Reading:
    """Raises a Problem, `invalid_file` or `too_large`, and nothing else. A cycle of open tasks is left in."""
    source = open_source(data, format, tag, usual_tag)
    outline = source.outline
    tasks = assemble(outline, only)
    title, description = fitted(outline, "line 1", "line 1", outline.title or "", outline.description or "")
    return Reading(source.format, title or None, description or None, tasks, outline.notes.listed(), outline.tag)
