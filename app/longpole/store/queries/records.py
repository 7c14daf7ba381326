"""Reads of what has happened in a plan: events, rounds, attempts and edges."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from sqlmodel import col, or_, select

from longpole.core.model import Event
from longpole.core.scheduling.dispatch import Record
from longpole.store.board.writes import RUN
from longpole.store.connection import Connection
from longpole.store.database import rows, value
from longpole.store.tables import Attempts

Row = dict[str, Any]


class _Run(Struct):
    seq: int
    at: datetime
    events: list[Event]


class PastRound(Struct):
    number: int
    at: datetime
    record: Record


async def _runs(conn: Connection, where: str, params: Row) -> list[tuple[int, datetime, Event]]:
    query = f"""
        SELECT json_agg(e)::text FROM (
            SELECT seq, at, events FROM longpole.events WHERE plan = %(key)s AND {where} ORDER BY seq) e"""
    runs = msgspec.json.decode(await value(conn, query, params) or "[]", type=list[_Run])
    return [(seq, run.at, event) for run in runs for seq, event in enumerate(run.events, run.seq - len(run.events) + 1)]


async def events(conn: Connection, key: int, after: int, most: int) -> list[tuple[int, datetime, Event]]:
    params = {"key": key, "after": after, "end": after + most + RUN}
    found = await _runs(conn, "seq > %(after)s AND seq < %(end)s", params)
    return [entry for entry in found if after < entry[0] <= after + most]


async def events_of(conn: Connection, key: int, tasks: Collection[str], until: int) -> list[Event]:
    """The events of these tasks up to a `seq`. This scans the plan's history."""
    params = {"key": key, "tasks": list(tasks), "end": until + RUN}
    where = (
        "seq < %(end)s AND EXISTS (SELECT FROM unnest(tasks) t WHERE (t IN (SELECT unnest(%(tasks)s::text[]))) IS TRUE)"
    )
    return [event for seq, _, event in await _runs(conn, where, params) if seq <= until and event.task in tasks]


async def rounds(conn: Connection, key: int, last: int, most: int, until: datetime | None = None) -> list[PastRound]:
    """Newest first, from round `last` or the time `until` back."""
    query = f"""
        SELECT json_agg(r ORDER BY number DESC)::text FROM (
            SELECT r.* FROM (
                SELECT * FROM longpole.rounds WHERE plan = %(key)s AND number < %(last)s::bigint + {RUN}
                    AND at <= coalesce(%(until)s::timestamptz, 'infinity')
                ORDER BY number DESC LIMIT %(most)s::int + {RUN}) run,
            LATERAL (
                SELECT run.number - json_array_length(records) + place AS number, at, record
                FROM json_array_elements(records) WITH ORDINALITY AS each (record, place) ORDER BY place DESC) r
            WHERE r.number <= %(last)s LIMIT %(most)s::int) r"""
    text = await value(conn, query, {"key": key, "last": last, "most": most, "until": until})
    return msgspec.json.decode(text or "[]", type=list[PastRound])


async def attempts(conn: Connection, key: int, task: int, since: int, also: int) -> list[Row]:
    """A task's attempts in full, from a serial on, and one more."""
    query = select(Attempts).where(Attempts.plan == key, Attempts.task == task)
    wanted = or_(col(Attempts.serial) >= since, col(Attempts.serial) == also)
    return await rows(conn, query.where(wanted).order_by(col(Attempts.serial)))


async def attempts_between(conn: Connection, key: int, first: int, last: int) -> list[Row]:
    query = select(Attempts).where(Attempts.plan == key, col(Attempts.task).between(first, last))
    return await rows(conn, query.order_by(col(Attempts.task), col(Attempts.serial)))


async def prerequisites_at(conn: Connection, key: int, task: int, revision: int) -> list[str]:
    query = """
        SELECT (SELECT id FROM longpole.tasks WHERE plan = e.plan AND n = e.depends_on) FROM longpole.edges e
        WHERE plan = %(key)s AND task = %(task)s AND added_in <= %(revision)s
            AND (revoked_in IS NULL OR revoked_in > %(revision)s)
        ORDER BY depends_on"""
    return [row["id"] for row in await rows(conn, query, {"key": key, "task": task, "revision": revision})]


def _edges_of(task: int | None, revoked: bool) -> str:
    where = "plan = %(key)s" + ("" if task is None else " AND task = %(task)s")
    return f"longpole.edges e WHERE {where}" + ("" if revoked else " AND revoked_in IS NULL")


async def edges(
    conn: Connection, key: int, after: tuple[int, ...], most: int, task: int | None, *, revoked: bool
) -> list[Row]:
    """Edges by task, after the `place` of an earlier one."""
    query = f"""
        SELECT (SELECT id FROM longpole.tasks WHERE plan = e.plan AND n = e.task) AS task,
            (SELECT id FROM longpole.tasks WHERE plan = e.plan AND n = e.depends_on) AS depends_on,
            reason, added_at, revoked_at, revoke_reason, ARRAY[e.task, e.depends_on, added_in] AS place
        FROM {_edges_of(task, revoked)} AND (e.task, e.depends_on, added_in) > (%(a)s, %(b)s, %(c)s)
        ORDER BY e.task, e.depends_on, added_in LIMIT %(most)s::int"""
    return await rows(conn, query, {"key": key, "task": task, "most": most, **dict(zip("abc", after, strict=True))})


async def edge_count(conn: Connection, key: int, task: int | None, *, revoked: bool) -> int:
    return int(await value(conn, f"SELECT count(*) FROM {_edges_of(task, revoked)}", {"key": key, "task": task}))


async def edges_between(conn: Connection, key: int, first: int, last: int) -> list[Row]:
    """Every edge that these tasks have had."""
    query = """
        SELECT task, depends_on, added_at, reason, revoked_at, revoke_reason FROM longpole.edges
        WHERE plan = %(key)s AND task BETWEEN %(first)s AND %(last)s ORDER BY task, depends_on, added_in"""
    return await rows(conn, query, {"key": key, "first": first, "last": last})
