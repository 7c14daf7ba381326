"""Reads the text that goes out with dispatched tasks: their own, their groups', and their prerequisites' outputs.

Postgres reads task after task and stops once the text is past a given number of bytes. So no reply is larger
than that plus one task, and a column that is added to `TaskText` counts with no further change.
"""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

from longpole.core import limits
from longpole.core.model import Task
from longpole.schemas.tasks import NoteView
from longpole.store import prepared
from longpole.store.board.columns import array
from longpole.store.connection import Connection
from longpole.store.database import Conflict

# A task's first outputs come along with its list of prerequisites. This only saves a call of `outputs`.
_OUTPUT_BYTES_READ_AHEAD = 32 * 1024
_PREREQUISITE_BYTES_A_READ = 256 * 1024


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
    last_error: str | None
    plan: tuple[str, str]  # title and description
    groups: list[tuple[str, str]]  # the same, the innermost first
    prerequisites: list[Prerequisite]  # one more than the limit, where there are more


_KEY = "%(key)s::bigint"
# `complete` says that there is nothing more to read: no milestone to look through, no output or prerequisite left out.
_PREREQUISITES = f"""
    SELECT coalesce(json_agg(json_build_array(
            depends_on, id, milestone, serial, size, CASE WHEN ahead THEN output END)), '[]') AS prerequisites,
        count(*) <= {limits.PREREQUISITES} AND bool_or(milestone OR NOT ahead) IS NOT TRUE AS complete
    FROM (
        SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) <= {_OUTPUT_BYTES_READ_AHEAD} AS ahead
        FROM (SELECT depends_on FROM longpole.effective_edges WHERE plan = {_KEY} AND task = w.n
              ORDER BY depends_on LIMIT {limits.PREREQUISITES + 1}) e
        CROSS JOIN LATERAL (
            SELECT id, terms->'milestone' IS NOT NULL AS milestone, (tally->>'current')::int AS serial
            FROM longpole.tasks WHERE plan = {_KEY} AND n = depends_on OFFSET 0) t
        LEFT JOIN LATERAL (
            SELECT output, octet_length(output) AS size FROM longpole.attempts
            WHERE plan = {_KEY} AND task = depends_on AND serial = t.serial OFFSET 0) a ON true) each"""
_SECTION = "json_build_array(title, description)"
_PLAN = f"(SELECT {_SECTION} FROM longpole.plan_specs WHERE plan = {_KEY})"
_GROUPS = f"""ARRAY(
    WITH RECURSIVE g (depth, n) AS (
        SELECT 0, w.n
        UNION ALL
        SELECT depth + 1, above.n FROM g, LATERAL (
            SELECT n FROM longpole.specs WHERE plan + 0 = {_KEY}
                AND id = (SELECT terms->>'group' FROM longpole.tasks WHERE plan = {_KEY} AND n = g.n) OFFSET 0) above
        WHERE depth < {limits.GROUP_DEPTH})
    SELECT (SELECT {_SECTION} FROM longpole.specs WHERE plan = {_KEY} AND n = g.n) FROM g WHERE depth > 0)"""
_LAST_ERROR = f"""(
    SELECT error FROM longpole.attempts WHERE plan = {_KEY} AND task = w.n AND parent IS NULL AND error IS NOT NULL
    ORDER BY serial DESC LIMIT 1)"""
_OUTPUTS = f"""
    SELECT to_json(ARRAY(
        SELECT (SELECT output FROM longpole.attempts WHERE plan = {_KEY} AND task = w.n AND serial = w.serial)
        FROM unnest(%(tasks)s::int[], %(serials)s::int[]) AS w (n, serial)))"""


def _until_full(item: str) -> str:
    """A query with one row. Its `list` is a JSON array of `item` for each of `tasks`, up to the first past `room`."""
    return f"""
        WITH RECURSIVE so_far (done, bytes, complete, item) AS (
            SELECT 0, 0::bigint, true, NULL::text
            UNION ALL
            SELECT done + 1, bytes + octet_length(one.item), one.complete, one.item FROM so_far, LATERAL (
                SELECT ({item})::text AS item, complete
                FROM (SELECT (%(tasks)s::int[])[done + 1] AS n) w, LATERAL ({_PREREQUISITES}) p OFFSET 0) one
            WHERE done < cardinality(%(tasks)s::int[]) AND bytes <= %(room)s::bigint)
        SELECT concat('[', string_agg(item, ','), ']') AS list,
            bool_and(complete) AND max(bytes) <= %(room)s::bigint AS complete
        FROM so_far"""


@cache
def _texts(grouped: bool, retried: bool) -> str:
    # Postgres sets up every subquery each time, so those that no task needs are left out.
    error, groups = _LAST_ERROR if retried else "NULL", _GROUPS if grouped else "'[]'::json"
    return _until_full(f"""
        SELECT json_build_array(title, description, meta, notes, {error}, {_PLAN}, {groups}, prerequisites)
        FROM longpole.specs WHERE plan = {_KEY} AND n = w.n""")


def query(tasks: Sequence[Task], room: int) -> tuple[str, dict[str, Any]]:
    """The query for these tasks' text, with its parameters but for the plan's `key`."""
    sql = _texts(any(task.terms.group for task in tasks), any(task.tally.attempts > 1 for task in tasks))
    return sql, {"tasks": array([task.n for task in tasks]), "room": max(room, 0)}


decode = msgspec.json.Decoder(list[TaskText]).decode


async def _list(conn: Connection, sql: str, params: dict[str, Any]) -> bytes:
    return await prepared.text(conn, sql, params) or b"[]"


async def read(conn: Connection, key: int, tasks: Sequence[Task], room: int) -> list[TaskText]:
    """The text of the first tasks, up to and including the one that passes `room` bytes."""
    sql, params = query(tasks, room)
    if not (found := decode(await _list(conn, sql, params | {"key": key}))):
        raise Conflict  # the plan has been deleted
    return found


async def prerequisites(conn: Connection, key: int, tasks: Sequence[int]) -> list[list[Prerequisite]]:
    """Those of the first tasks, at least one of them."""
    params = {"key": key, "tasks": array(tasks), "room": _PREREQUISITE_BYTES_A_READ}
    return msgspec.json.decode(await _list(conn, _until_full("prerequisites"), params), type=list[list[Prerequisite]])


async def outputs(conn: Connection, key: int, wanted: Collection[Prerequisite]) -> list[str | None]:
    tasks, serials = array([each.n for each in wanted]), array([each.serial for each in wanted])
    text = await _list(conn, _OUTPUTS, {"key": key, "tasks": tasks, "serials": serials})
    return msgspec.json.decode(text, type=list[str | None])
