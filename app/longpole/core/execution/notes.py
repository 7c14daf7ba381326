"""A task's notes: its questions, their answers, and what people said when they let it run."""

from collections.abc import Sequence

from msgspec.structs import replace

from longpole.core import limits, wording
from longpole.core.board import Board, Loading
from longpole.core.model import Note, NoteKind, Task

_QUOTED_CHARACTERS = 200


def _newest(notes: Sequence[Note]) -> tuple[Note, ...]:
    """As many as a task keeps."""
    kept, room = 0, limits.TEXT_BYTES
    for note in reversed(notes[-limits.NOTES :]):
        if (room := room - len(note.text.encode())) < 0:
            break
        kept += 1
    return tuple(notes[len(notes) - kept :])


def add(board: Board, task: Task, kind: NoteKind, text: str, by: str | None = None) -> Loading[None]:
    yield from board.read_specs([task])
    author = by or (board.actor.name if board.actor else None)
    extend(board, task, [Note(kind, text, author, board.now)])


def extend(board: Board, task: Task, notes: Sequence[Note]) -> None:
    spec = board.specs[task.n]
    board.set_spec(replace(spec, notes=_newest([*spec.notes, *notes])))
    board.record(task, accepted=notes[-1].kind == "accepted")


def await_answer(board: Board, task: Task) -> None:
    """Make the task wait for an answer to the last question among its notes, if there is one."""
    if note := _last_question(board, task):
        board.set_question(task, wording.clip(note.text, _QUOTED_CHARACTERS), review=note.kind == "review")


def open_question(board: Board, task: Task) -> str | None:
    """The whole text of the question that the task waits with. Its spec must be on the board."""
    note = _last_question(board, task) if task.tally.question else None
    return note.text if note else task.tally.question


def _last_question(board: Board, task: Task) -> Note | None:
    return next((note for note in reversed(board.specs[task.n].notes) if note.kind in ("question", "review")), None)
