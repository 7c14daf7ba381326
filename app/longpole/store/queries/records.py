"""Reads of what has happened in a plan: events, rounds, attempts and edges."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import BigInteger, ColumnElement, ScalarSelect
from sqlalchemy.dialects.postgresql import array
from sqlmodel import col, func, literal, or_, select, true, tuple_

from longpole.core.explain.past_rounds import Round
from longpole.core.model import Event
from longpole.store.database import Connection, rows, structs, value
from longpole.store.tables import AttemptsTable, EdgesTable, TasksTable
from longpole.store.writing import RUN

Row = dict[str, Any]
_EDGE_HISTORY = (
    col(EdgesTable.added_at),
    col(EdgesTable.reason),
    col(EdgesTable.revoked_at),
    col(EdgesTable.revoke_reason),
)


class _EventRun(Struct):
    seq: int
    at: datetime
    events: list[Event]


# Where an event stands among those of all plans: the version of its commit, its plan's key, and its `seq`.
Position = tuple[int, int, int]


class _PlanRun(_EventRun):
    version: int
    key: int
    plan: str


class PastRound(Struct):
    number: int
    at: datetime
    record: Round


async def _runs(conn: Connection, where: str, params: Row) -> list[tuple[int, datetime, Event]]:
    query = f"""
        SELECT seq, at, events FROM longpole.events WHERE plan = %(key)s AND {where} ORDER BY seq"""
    runs = await structs(conn, _EventRun, query, params)
    return [(seq, run.at, event) for run in runs for seq, event in enumerate(run.events, run.seq - len(run.events) + 1)]


async def events(conn: Connection, key: int, after: int, most: int) -> list[tuple[int, datetime, Event]]:
    params = {"key": key, "after": after, "end": after + most + RUN}
    found = await _runs(conn, "seq > %(after)s AND seq < %(end)s", params)
    return [entry for entry in found if after < entry[0] <= after + most]


async def latest_version(conn: Connection) -> int:
    return int(await value(conn, "SELECT coalesce(max(version), 0) FROM longpole.commits"))


async def events_across(
    conn: Connection, key: int | None, workspaces: Collection[str] | None, after: Position, version: int, most: int
) -> list[tuple[Position, str, datetime, Event]]:
    """In the order of commits, up to `version`, each with its plan's id. A filter that is None lets all through."""
    query = f"""
        SELECT e.version, key, id AS plan, seq, at, events FROM longpole.events e JOIN longpole.plans ON key = plan
        WHERE e.version BETWEEN %(first)s AND %(last)s AND (e.version, key, seq) > (%(first)s, %(at)s, %(seq)s)
            AND {"true" if key is None else "key = %(key)s"}
            AND {"true" if workspaces is None else "workspace = ANY (%(workspaces)s::text[])"}
        ORDER BY e.version, key, seq LIMIT %(rows)s"""
    found: list[tuple[Position, str, datetime, Event]] = []
    params: Row = {"key": key, "workspaces": list(workspaces or ()), "last": version, "rows": 16}
    while len(found) < most:  # a row has from 1 to RUN events, so it starts with few
        params["first"], params["at"], params["seq"] = after
        runs = await structs(conn, _PlanRun, query, params)
        for run in runs:
            for seq, event in enumerate(run.events, run.seq - len(run.events) + 1):
                if (position := (run.version, run.key, seq)) > after:
                    found.append((position, run.plan, run.at, event))
        if len(runs) < params["rows"]:
            break
        after, params["rows"] = found[-1][0], min(4 * params["rows"], most)
    return found[:most]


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
        SELECT r.* FROM (
            SELECT * FROM longpole.rounds WHERE plan = %(key)s AND number < %(last)s::bigint + {RUN}
                AND at <= coalesce(%(until)s::timestamptz, 'infinity')
            ORDER BY number DESC LIMIT %(most)s::int + {RUN}) run,
        LATERAL (
            SELECT run.number - json_array_length(records) + ordinal AS number, at, record
            FROM json_array_elements(records) WITH ORDINALITY AS each (record, ordinal) ORDER BY ordinal DESC) r
        WHERE r.number <= %(last)s LIMIT %(most)s::int"""
    found = await structs(conn, PastRound, query, {"key": key, "last": last, "most": most, "until": until})
    return sorted(found, key=lambda each: -each.number)


async def attempts(conn: Connection, key: int, task: int, since: int, also: int) -> list[Row]:
    """A task's attempts in full: those from the serial `since` on, and the one with the serial `also`."""
    query = select(AttemptsTable).where(AttemptsTable.plan == key, AttemptsTable.task == task)
    wanted = or_(col(AttemptsTable.serial) >= since, col(AttemptsTable.serial) == also)
    return await rows(conn, query.where(wanted).order_by(col(AttemptsTable.serial)))


async def handed_on(conn: Connection, key: int, wanted: Sequence[tuple[int, int, bool]]) -> list[str | None]:
    """For each task, serial and whether it failed: that attempt's output, or the last error up to it."""
    query = """
        SELECT ARRAY(SELECT (
            SELECT CASE WHEN failed THEN error ELSE output END FROM longpole.attempts
            WHERE plan = %(key)s AND task = n AND serial <= last AND parent IS NULL
                AND (error IS NOT NULL OR NOT failed)
            ORDER BY serial DESC LIMIT 1)
        FROM unnest(%(tasks)s::int[], %(serials)s::int[], %(failed)s::bool[]) AS w (n, last, failed))"""
    tasks, serials, failed = map(list, zip(*wanted, strict=True))
    return list(await value(conn, query, {"key": key, "tasks": tasks, "serials": serials, "failed": failed}))


async def attempts_between(conn: Connection, key: int, first: int, last: int) -> list[Row]:
    query = select(AttemptsTable).where(AttemptsTable.plan == key, col(AttemptsTable.task).between(first, last))
    return await rows(conn, query.order_by(col(AttemptsTable.task), col(AttemptsTable.serial)))


def _id_of(n: int) -> ScalarSelect[str]:
    """The id of the task at one end of an edge. `n` is that end's column."""
    return select(TasksTable.id).where(TasksTable.plan == EdgesTable.plan, TasksTable.n == n).scalar_subquery()


async def prerequisites_at(conn: Connection, key: int, task: int, revision: int) -> list[str]:
    in_force = (
        EdgesTable.added_in <= revision,
        or_(col(EdgesTable.revoked_in).is_(None), col(EdgesTable.revoked_in) > revision),
    )
    query = select(_id_of(EdgesTable.depends_on).label("id")).where(
        EdgesTable.plan == key, EdgesTable.task == task, *in_force
    )
    return [row["id"] for row in await rows(conn, query.order_by(col(EdgesTable.depends_on)))]


def _edges_of(key: int, task: int | None, revoked: bool) -> list[ColumnElement[bool]]:
    """The conditions for the edges that lead to a task, or with None to any."""
    where = [col(EdgesTable.plan) == key, true() if task is None else col(EdgesTable.task) == task]
    return where if revoked else [*where, col(EdgesTable.revoked_in).is_(None)]


async def edges(
    conn: Connection, key: int, after: tuple[int, ...], most: int, task: int | None, *, revoked: bool
) -> list[Row]:
    """Edges by task, after the `cursor` of an earlier one."""
    cursor = col(EdgesTable.task), col(EdgesTable.depends_on), col(EdgesTable.added_in)
    query = select(
        _id_of(EdgesTable.task).label("task"), _id_of(EdgesTable.depends_on).label("depends_on")
    ).add_columns(*_EDGE_HISTORY, array(cursor).label("cursor"))
    later = tuple_(*cursor) > tuple_(*(literal(each, BigInteger) for each in after))
    return await rows(conn, query.where(*_edges_of(key, task, revoked), later).order_by(*cursor).limit(most))


async def edge_count(conn: Connection, key: int, task: int | None, *, revoked: bool) -> int:
    [row] = await rows(conn, select(func.count().label("total")).where(*_edges_of(key, task, revoked)))
    return int(row["total"])


async def edges_between(conn: Connection, key: int, first: int, last: int) -> list[Row]:
    """Every edge that these tasks have had."""
    query = select(EdgesTable.task, EdgesTable.depends_on).add_columns(*_EDGE_HISTORY)
    query = query.where(col(EdgesTable.plan) == key, col(EdgesTable.task).between(first, last))
    return await rows(conn, query.order_by(col(EdgesTable.task), col(EdgesTable.depends_on), col(EdgesTable.added_in)))
