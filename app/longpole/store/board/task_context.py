"""Reads the text that goes out with dispatched tasks: their own, their groups', and their prerequisites' outputs.

Postgres reads task after task and stops once the text is past a given number of bytes. So no reply is larger
than that plus one task, and a column that is added to `TaskText` counts with no further change.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from longpole.core.model import Task
from longpole.schemas.tasks import NoteView
from longpole.store import prepared
from longpole.store.connection import Connection
from longpole.store.database import Conflict
from longpole.store.prepared import array

_PREREQUISITE_BYTES_A_READ = 256 * 1024
_OUTPUTS = """
    SELECT to_json(ARRAY(
        SELECT (SELECT output FROM longpole.attempts WHERE plan = %(key)s::bigint AND task = w.n AND serial = w.serial)
        FROM unnest(%(tasks)s::int[], %(serials)s::int[]) AS w (n, serial)))"""


class Prerequisite(Struct, array_like=True, gc=False):
    n: int
    id: str
    milestone: bool
    serial: int | None  # of its last attempt
    size: int | None  # of that attempt's output, if it has one
    output: str | None  # None also where it has not been read


class TaskText(Struct, array_like=True, gc=False):
    title: str
    description: str
    meta: str | None
    notes: list[NoteView]
    plan: tuple[str, str]  # title and description
    prerequisites: list[Prerequisite]  # one more than the limit, where there are more
    groups: tuple[tuple[str, str], ...] = ()  # titles and descriptions, the innermost first
    last_error: str | None = None


class Query(NamedTuple):
    """The parts of sql/task_text.sql, and its parameters but for the plan's `key`."""

    parts: tuple[str, ...]
    params: dict[str, Any]


def query(tasks: Sequence[Task], room: int) -> Query:
    more = any(task.terms.group or task.tally.attempts > 1 for task in tasks)
    params = {"tasks": array([task.n for task in tasks]), "room": max(room, 0)}
    return Query(("text", "groups_and_error") if more else ("text",), params)


async def _list(conn: Connection, key: int, asked: Query) -> bytes:
    return await prepared.text(conn, prepared.statement("task_text", asked.parts), asked.params | {"key": key}) or b"[]"


async def read(conn: Connection, key: int, tasks: Sequence[Task], room: int) -> list[TaskText]:
    """The text of the first tasks, up to and including the one that passes `room` bytes."""
    if not (found := msgspec.json.decode(await _list(conn, key, query(tasks, room)), type=list[TaskText])):
        raise Conflict  # the plan has been deleted
    return found


async def prerequisites(conn: Connection, key: int, tasks: Sequence[int]) -> list[list[Prerequisite]]:
    """Those of the first tasks, at least one of them."""
    asked = Query(("prerequisites_only",), {"tasks": array(tasks), "room": _PREREQUISITE_BYTES_A_READ})
    return msgspec.json.decode(await _list(conn, key, asked), type=list[list[Prerequisite]])


async def outputs(conn: Connection, key: int, wanted: Collection[Prerequisite]) -> list[str | None]:
    tasks, serials = array([each.n for each in wanted]), array([each.serial for each in wanted])
    text = await prepared.text(conn, _OUTPUTS, {"key": key, "tasks": tasks, "serials": serials})
    return msgspec.json.decode(text or b"[]", type=list[str | None])
