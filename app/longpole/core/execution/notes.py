"""A task's notes: its questions, their answers, and what people said when they let it run."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import zip_longest

from msgspec.structs import replace

from longpole.core import limits, wording
from longpole.core.model import NoteKind, Stage, Task, TaskNote
from longpole.core.state.board import Board

_QUOTED_CHARACTERS = 200
_STAGES: dict[tuple[NoteKind, NoteKind | None], Stage] = {  # by a note, and the one that follows it
    ("question", None): "asks",
    ("question", "answer"): "answered",
    ("review", None): "in_review",
    ("review", "answer"): "sent_back",
    ("review", "accepted"): "accepted",
}


def _newest(notes: Sequence[TaskNote]) -> tuple[TaskNote, ...]:
    """As many as a task keeps."""
    kept, room = 0, limits.TEXT_BYTES
    for note in reversed(notes[-limits.NOTES :]):
        if (room := room - len(note.text.encode())) < 0:
            break
        kept += 1
    return tuple(notes[len(notes) - kept :])


def add(board: Board, task: Task, kind: NoteKind, text: str, by: str | None = None) -> None:
    author = by or (board.actor.name if board.actor else None)
    extend(board, task, [TaskNote(kind, text, author, board.now)])


def extend(board: Board, task: Task, notes: Sequence[TaskNote]) -> None:
    spec = board.spec(task)
    board.set_spec(replace(spec, notes=_newest([*spec.notes, *notes])))
    accepted = notes[-1].kind == "accepted"
    board.record(task, accepted=accepted, merge_due=accepted)


def await_answer(board: Board, task: Task) -> None:
    """Make the task wait for an answer to the last question among its notes, if there is one."""
    if note := board.spec(task).last_question:
        board.set_question(task, wording.clip(note.text, _QUOTED_CHARACTERS), review=note.kind == "review")


def stages(notes: Sequence[TaskNote], releases: Mapping[int, datetime]) -> dict[int, Stage]:
    """What became of the attempts that ended with a question. `releases` are the ends of released ones, by number."""
    found: dict[int, Stage] = {}
    for note, reply in zip_longest(notes, notes[1:]):
        asker = next((number for number, at in releases.items() if at == note.at and number not in found), None)
        if asker is not None and note.kind in ("question", "review"):
            found[asker] = _STAGES.get((note.kind, reply.kind if reply else None)) or _STAGES[note.kind, None]
    return found
