"""Writes what a board has changed. An ordinary round is one statement, and so one commit."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy.dialects.postgresql.psycopg import dialect

from app.core.board import Board
from app.core.model import Attempt, Plan, Spec, Task
from app.store import briefs, prepared, tables
from app.store.database import Conflict, Connection, as_json
from app.store.replies import Reply

RUN = 200  # the most events, or rounds, in one row
_ROWS_A_STATEMENT = 5_000


class Edge(Struct, omit_defaults=True, gc=False):
    task: int
    depends_on: int
    reason: str | None = None


def _records(name: str, table: type[tables.Table], fields: Sequence[str]) -> str:
    columns = table.__table__.columns  # type: ignore[attr-defined]
    types = (columns[field].type.compile(dialect()).partition(" COLLATE")[0] for field in fields)  # type: ignore[no-untyped-call]
    typed = ", ".join(f"{field} {kind}" for field, kind in zip(fields, types, strict=True))
    return f"json_to_recordset(%({name})s::json) AS r ({typed})"


def _insert(name: str, table: type[tables.Table], fields: Sequence[str], **constants: str) -> str:
    return f"""
        INSERT INTO longpole.{table.__tablename__} AS old (plan, {", ".join([*fields, *constants])})
        SELECT p.key, {", ".join(["r.*", *constants.values()])} FROM p, {_records(name, table, fields)}"""


def _or_update(key: str, fields: Sequence[str], write_once: Sequence[str] = ()) -> str:
    # An upsert goes by the primary key, where an UPDATE with a join would be at the planner's mercy.
    sets = [f"{field} = excluded.{field}" for field in fields]
    sets += [f"{field} = coalesce(old.{field}, excluded.{field})" for field in write_once]
    return f" ON CONFLICT (plan, {key}) DO UPDATE SET {', '.join(sets)}"


_TASK, _SPEC, _ATTEMPT = Task.__struct_fields__, Spec.__struct_fields__, Attempt.__struct_fields__
_PLAN = [field for field in Plan.__struct_fields__ if field not in ("key", "id", "created_at", "secret")]
_NOW, _REVISION = "%(now)s::timestamptz", "%(revision)s::bigint"

_SWAP = f"""
    UPDATE longpole.plans SET ({", ".join(_PLAN)}) = (
        SELECT {", ".join(_PLAN)} FROM json_populate_record(NULL::longpole.plans, %(plan)s::json))
    WHERE key = %(key)s::bigint AND version = %(version)s::bigint RETURNING key"""
_SWAPPED = "SELECT %(key)s::bigint AS key"
_PARTS = {
    "new_tasks": _insert("new_tasks", tables.Tasks, _TASK),
    "tasks": _insert("tasks", tables.Tasks, _TASK) + _or_update("n", _TASK[2:]),
    "new_specs": _insert("new_specs", tables.Specs, _SPEC),
    "specs": _insert("specs", tables.Specs, _SPEC) + _or_update("n", _SPEC[3:]),
    "unlinked": f"""
        UPDATE longpole.edges SET revoked_in = {_REVISION}, revoked_at = {_NOW}, revoke_reason = r.reason
        FROM p, {_records("unlinked", tables.Edges, Edge.__struct_fields__)}
        WHERE edges.ctid = (SELECT ctid FROM longpole.edges e WHERE e.plan = p.key AND e.task = r.task
                            AND e.depends_on = r.depends_on AND revoked_in IS NULL)""",
    "linked": _insert("linked", tables.Edges, Edge.__struct_fields__, added_in=_REVISION, added_at=_NOW),
    "attempts": _insert("attempts", tables.Attempts, _ATTEMPT)
    + _or_update(
        "task, serial",
        ["seen_at", "expires_at", "lease_seconds", "ended_at", "ending", "report", "tokens"],
        ["output", "evidence", "error", "topic"],
    ),
    "ended": """
        DELETE FROM longpole.holdings WHERE ctid = ANY (ARRAY(
            SELECT h.ctid FROM p, json_array_elements(%(ended)s::json) AS w (v), LATERAL (
                SELECT ctid FROM longpole.holdings
                WHERE plan = p.key AND task = (v->>0)::int AND serial = (v->>1)::int OFFSET 0) h))""",
    "taken": _insert("taken", tables.Holdings, ["name", "units", "task", "serial"]),
    "events": _insert("events", tables.Events, ["seq", "tasks", "events"], at=_NOW),
    "rounds": _insert("rounds", tables.Rounds, ["number", "records"], at=_NOW),
    "replies": f"""
        INSERT INTO longpole.replies ({", ".join(Reply.__struct_fields__)}, at)
        SELECT r.*, {_NOW} FROM p, {_records("replies", tables.Replies, Reply.__struct_fields__)}""",
}


@cache
def statement(first: bool, parts: tuple[str, ...], brief: bool) -> str:
    """Every part draws on `p`, so none happens unless the plan's row was swapped."""
    steps = "".join(f", {part}_ AS ({_PARTS[part]})" for part in parts)
    result = briefs.QUERY if brief else "''"
    return " ".join(f"WITH p AS ({_SWAP if first else _SWAPPED}){steps} SELECT {result} FROM p".split())


def _runs(items: list[Any], total: int) -> Iterator[tuple[int, list[Any]]]:
    """The newest of `total` numbered items, in runs, each with the number of its last."""
    for at in range(0, len(items), RUN):
        run = items[at : at + RUN]
        yield total - len(items) + at + len(run), run


def _rows(board: Board, replies: Sequence[Reply]) -> dict[str, Sequence[Any]]:
    plan, stored = board.plan, board.stored
    return {
        "new_tasks": [board.tasks[n] for n in range(stored, plan.ledger.size)],
        "tasks": [task for n, task in board.changed.items() if n < stored],
        "new_specs": [board.specs[n] for n in range(stored, plan.ledger.size)],
        "specs": [spec for n, spec in board.changed_specs.items() if n < stored],
        "unlinked": [Edge(*pair, reason) for pair, reason in board.unlinked.items()],
        "linked": [Edge(*pair, reason) for pair, reason in board.linked.items()],
        "attempts": list(board.changed_attempts.values()),
        "ended": board.ended if plan.pools or plan.has_paths else (),
        "taken": [{"name": name, "units": units, "task": n, "serial": at} for name, units, n, at in board.taken],
        "events": [
            {"seq": last, "tasks": list({event.task for event in run if event.task}), "events": run}
            for last, run in _runs(board.events, plan.ledger.events)
        ],
        "rounds": [{"number": last, "records": run} for last, run in _runs(board.rounds, plan.ledger.rounds)],
        "replies": replies,
    }


def _statements(found: dict[str, Sequence[Any]]) -> Iterator[dict[str, Sequence[Any]]]:
    for part, items in found.items():
        step = _ROWS_A_STATEMENT // RUN if part == "events" else _ROWS_A_STATEMENT
        for at in range(0, len(items), step):
            yield {part: items[at : at + step]}


async def save(conn: Connection, board: Board, replies: Sequence[Reply] = (), brief: Sequence[Task] = ()) -> bytes:
    """Raises Conflict, having written nothing, if the plan has changed since it was read.

    To spare a round trip, it also returns the result of `briefs.QUERY` for the tasks in `brief`.
    """
    plan = board.plan
    found = {part: items for part, items in _rows(board, replies).items() if items}
    common = {
        "key": plan.key,
        "now": board.now,
        "revision": plan.revision,
        "version": plan.version,
        "brief": briefs.subjects(brief),
    }
    plan.version += 1
    common["plan"] = msgspec.json.encode(plan)

    async def send(first: bool, parts: dict[str, Sequence[Any]]) -> bytes:
        params = common | {part: msgspec.json.encode(items) for part, items in parts.items()}
        result = await prepared.text(conn, statement(first, tuple(parts), first and bool(brief)), params)
        if result is None:
            raise Conflict
        return result

    # The parts of one statement run in no set order, and an edge must be revoked before it is added again.
    if "unlinked" not in found and sum(map(len, found.values())) <= _ROWS_A_STATEMENT:
        return await send(True, found)
    async with conn.transaction():
        result = await send(True, {})
        for parts in _statements(found):
            await send(False, parts)
    return result


async def restore_edges(conn: Connection, key: int, edges: Sequence[dict[str, Any]]) -> None:
    """Write edges that bring their own history."""
    fields = [name for name in tables.Edges.model_fields if name != "plan"]
    query = f"WITH p AS ({_SWAPPED}) {_insert('edges', tables.Edges, fields)}"
    for parts in _statements({"edges": edges}):
        await conn.execute(query, {"key": key, "edges": as_json(parts["edges"])})
