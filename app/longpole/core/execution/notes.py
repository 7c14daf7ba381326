"""A task's notes: its questions, their answers, and what people said when they let it run."""

from collections.abc import Sequence

from msgspec.structs import replace

from longpole.core import limits, wording
from longpole.core.model import Note, NoteKind, Task
from longpole.core.state.board import Board

_QUOTED_CHARACTERS = 200


def _newest(notes: Sequence[Note]) -> tuple[Note, ...]:
    """As many as a task keeps."""
    kept, room = 0, limits.TEXT_BYTES
    for note in reversed(notes[-limits.NOTES :]):
        if (room := room - len(note.text.encode())) < 0:
            break
        kept += 1
    return tuple(notes[len(notes) - kept :])


def add(board: Board, task: Task, kind: NoteKind, text: str, by: str | None = None) -> None:
    author = by or (board.actor.name if board.actor else None)
    extend(board, task, [Note(kind, text, author, board.now)])


def extend(board: Board, task: Task, notes: Sequence[Note]) -> None:
    spec = board.spec(task)
    board.set_spec(replace(spec, notes=_newest([*spec.notes, *notes])))
    board.record(task, accepted=notes[-1].kind == "accepted")


def await_answer(board: Board, task: Task) -> None:
    """Make the task wait for an answer to the last question among its notes, if there is one."""
    if note := board.spec(task).last_question:
        board.set_question(task, wording.clip(note.text, _QUOTED_CHARACTERS), review=note.kind == "review")
