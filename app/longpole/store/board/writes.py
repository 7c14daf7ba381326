"""Writes what a board has changed. An ordinary transaction is one statement, and so one commit."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from longpole.core.board import Board
from longpole.core.model import Attempt, Event, Holding, Plan, Spec, Task
from longpole.store import prepared, tables
from longpole.store.board.columns import Columns
from longpole.store.connection import Connection, Statement
from longpole.store.database import Conflict
from longpole.store.queries.stored_replies import Reply

RUN = 200  # the most events, or rounds, in one row
_ROWS_A_STATEMENT = 5_000
_INCOMPLETE = b"incomplete"

_Rows = dict[str, Sequence[Any]]  # by part


class TextIncomplete(Exception):
    """The text of the tasks was too large, or needs further reads. Nothing was written."""


class Edge(Struct, gc=False):
    task: int
    depends_on: int
    reason: str | None


class PastEdge(Struct, gc=False):
    """An edge that brings its own history."""

    task: int
    depends_on: int
    added_in: int
    added_at: datetime
    reason: str | None = None
    revoked_in: int | None = None
    revoked_at: datetime | None = None
    revoke_reason: str | None = None


class _Events(Struct, gc=False):
    seq: int
    tasks: str
    events: list[Event]


class _Rounds(Struct, gc=False):
    number: int
    records: list[Any]


class _Part(NamedTuple):
    rows: Columns
    sql: str


def _insert(rows: Columns, **constants: str) -> _Part:
    sql = f"""
        INSERT INTO {rows.table} ({", ".join([*rows.fields, *constants])})
        SELECT {", ".join(["r.*", *constants.values()])} FROM p, {rows.sql}"""
    return _Part(rows, sql)


def _found(rows: Columns, keys: int, also: str = "true") -> str:
    """The stored row that matches on the first `keys` columns. As a join, the planner might scan the table for it."""
    match = " AND ".join(f"{key} = r.{key}" for key in rows.fields[:keys])
    return f"SELECT ctid FROM {rows.table} WHERE plan = p.key AND {match} AND {also}"


def _update(rows: Columns, keys: int, **instead: str) -> _Part:
    """`instead` gives the SQL for columns that do not simply take the new value."""
    sets = ", ".join(f"{field} = {instead.get(field, f'r.{field}')}" for field in rows.fields[keys:])
    return _Part(rows, f"UPDATE {rows.table} old SET {sets} FROM p, {rows.sql} WHERE old.ctid = ({_found(rows, keys)})")


_PLAN = [field for field in Plan.__struct_fields__ if field not in ("key", "id", "created_at", "secret")]
_RERANKED = ("terms", "place", "rank")
_MOVED = [field for field in Task.__struct_fields__ if field not in ("id", *_RERANKED)]
_RENEWED = ("task", "serial", "seen_at", "expires_at", "lease_seconds", "ended_at", "ending", "report")
_LATEST = ("tokens", "tokens_so_far", "cost", "progress", "progress_at")
# A board does not read these back whole, so what is stored stays, unless there is new evidence.
_RESULT = {name: f"coalesce(old.{name}, r.{name})" for name in ("output", "error", "topic")}
_RESULT["evidence"] = "coalesce(r.evidence, old.evidence)"
_NOW, _REVISION = "%(now)s::timestamptz", "%(revision)s::bigint"
_UNLINKED = Columns("unlinked", tables.Edges, Edge.__struct_fields__)
_ENDED = Columns("ended", tables.Holdings, ["task", "serial"])

_UPDATE_PLAN = f"""
    UPDATE longpole.plans SET ({", ".join(_PLAN)}) = (
        SELECT {", ".join(_PLAN)} FROM json_populate_record(NULL::longpole.plans, %(plan)s::json))
    WHERE key = %(key)s::bigint AND version = %(version)s::bigint"""
_ALREADY_UPDATED = "SELECT %(key)s::bigint AS key"
_PARTS = {
    "new_tasks": _insert(Columns("new_tasks", tables.Tasks, Task.__struct_fields__), plan="p.key"),
    "moved": _update(Columns("moved", tables.Tasks, _MOVED), 1),
    "reranked": _update(Columns("reranked", tables.Tasks, [*_MOVED, *_RERANKED]), 1),
    "new_specs": _insert(Columns("new_specs", tables.Specs, Spec.__struct_fields__), plan="p.key"),
    "specs": _update(Columns("specs", tables.Specs, ["n", "title", "description", "meta", "given", "notes"]), 1),
    "unlinked": _Part(
        _UNLINKED,
        f"""UPDATE longpole.edges old SET revoked_in = {_REVISION}, revoked_at = {_NOW}, revoke_reason = r.reason
        FROM p, {_UNLINKED.sql} WHERE old.ctid = ({_found(_UNLINKED, 2, "revoked_in IS NULL")})""",
    ),
    "linked": _insert(
        Columns("linked", tables.Edges, Edge.__struct_fields__), plan="p.key", added_in=_REVISION, added_at=_NOW
    ),
    "past_edges": _insert(Columns("past_edges", tables.Edges, PastEdge.__struct_fields__), plan="p.key"),
    "begun": _insert(Columns("begun", tables.Attempts, Attempt.__struct_fields__), plan="p.key"),
    "attempts": _update(Columns("attempts", tables.Attempts, [*_RENEWED, *_LATEST, *_RESULT]), 2, **_RESULT),
    "ended": _Part(
        _ENDED,
        f"""DELETE FROM longpole.holdings WHERE ctid = ANY (ARRAY(
            SELECT h.ctid FROM p, {_ENDED.sql}, LATERAL ({_found(_ENDED, 2)} OFFSET 0) h))""",
    ),
    "taken": _insert(Columns("taken", tables.Holdings, Holding.__struct_fields__), plan="p.key"),
    "events": _insert(Columns("events", tables.Events, _Events.__struct_fields__), plan="p.key", at=_NOW),
    "rounds": _insert(Columns("rounds", tables.Rounds, _Rounds.__struct_fields__), plan="p.key", at=_NOW),
    "replies": _insert(Columns("replies", tables.Replies, Reply.__struct_fields__), at=_NOW),
}


@cache
def statement(first: bool, parts: tuple[str, ...], text: str = "") -> str:
    """Every part selects from `p`, the plan's updated row, so none happens unless that update does.

    `first` is false for the further statements of a large write. `text` is a `task_context.query`.
    """
    steps = "".join(f", {part}_ AS ({_PARTS[part].sql})" for part in parts)
    if text:
        sql = f"""
            WITH text AS MATERIALIZED ({text}),
            p AS ({_UPDATE_PLAN} AND (SELECT complete FROM text) RETURNING key){steps}
            SELECT CASE WHEN complete THEN (SELECT list FROM p) ELSE '{_INCOMPLETE.decode()}' END FROM text"""
    else:
        sql = f"WITH p AS ({f'{_UPDATE_PLAN} RETURNING key' if first else _ALREADY_UPDATED}){steps} SELECT '' FROM p"
    return " ".join(sql.split())


def _runs(items: list[Any], total: int) -> Iterator[tuple[int, list[Any]]]:
    """Cut `items` into runs, one for each row, with the number of each run's last item. `total` numbers the newest."""
    for at in range(0, len(items), RUN):
        run = items[at : at + RUN]
        yield total - len(items) + at + len(run), run


def _rows(board: Board, replies: Sequence[Reply]) -> _Rows:
    plan, stored, reranked = board.plan, board.stored, board.reranked
    return {
        "new_tasks": [board.tasks[n] for n in range(stored, plan.ledger.size)],
        "moved": [task for n, task in board.changed.items() if n < stored and n not in reranked],
        "reranked": [board.tasks[n] for n in reranked if n < stored],
        "new_specs": [board.specs[n] for n in range(stored, plan.ledger.size)],
        "specs": [spec for n, spec in board.changed_specs.items() if n < stored],
        "unlinked": [Edge(*pair, reason) for pair, reason in board.unlinked.items()],
        "linked": [Edge(*pair, reason) for pair, reason in board.linked.items()],
        "begun": [board.changed_attempts[at] for at in board.begun],
        "attempts": [attempt for at, attempt in board.changed_attempts.items() if at not in board.begun],
        "ended": board.ended if plan.pools or plan.has_paths else (),
        "taken": board.taken,
        "events": [
            _Events(last, "\n".join({event.task for event in run if event.task}), run)
            for last, run in _runs(board.events, plan.ledger.events)
        ],
        "rounds": [_Rounds(*run) for run in _runs(board.rounds, plan.ledger.rounds)],
        "replies": replies,
    }


async def save(
    conn: Connection,
    board: Board,
    replies: Sequence[Reply] = (),
    text: Statement | None = None,
    *,
    commit: bool = False,
) -> bytes:
    """Raises Conflict, having written nothing, if the plan has changed since it was read.

    To spare round trips, it also runs `text`, a `task_context.query`, and returns its list or raises TextIncomplete.
    And with `commit`, a write of one statement ends the open transaction, which must have written nothing else.
    """
    plan = board.plan
    found = {part: items for part, items in _rows(board, replies).items() if items}
    text_sql, text_params = text or ("", {})
    common = {
        "key": plan.key,
        "now": board.now,
        "revision": plan.revision,
        "version": plan.version,
        **text_params,
    }
    plan.version += 1
    common["plan"] = msgspec.json.encode(plan)

    # The parts of one statement run in no set order, and an edge must be revoked before it is added again.
    if "unlinked" not in found and sum(map(len, found.values())) <= _ROWS_A_STATEMENT:
        return await _send(conn, statement(True, tuple(found), text_sql), common, found, commit)
    async with conn.transaction():
        result = await _send(conn, statement(True, (), text_sql), common, {})
        await _send_apart(conn, common, found)
    return result


async def _send(conn: Connection, sql: str, common: dict[str, Any], parts: _Rows, commit: bool = False) -> bytes:
    params = common.copy()
    for part, rows in parts.items():
        params |= _PARTS[part].rows.params(rows)
    if (result := await prepared.text(conn, sql, params, commit=commit)) is None:
        raise Conflict
    if result == _INCOMPLETE:
        raise TextIncomplete
    return result


async def _send_apart(conn: Connection, common: dict[str, Any], parts: _Rows) -> None:
    for part, rows in parts.items():
        step = _ROWS_A_STATEMENT // RUN if part == "events" else _ROWS_A_STATEMENT
        for at in range(0, len(rows), step):
            await _send(conn, statement(False, (part,)), common, {part: rows[at : at + step]})


async def restore_edges(conn: Connection, key: int, edges: Sequence[PastEdge]) -> None:
    await _send_apart(conn, {"key": key}, {"past_edges": edges})
