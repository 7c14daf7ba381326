"""Writes a world's journal. What dispatches and outcomes change takes one statement, sql/commit.sql."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Struct

from longpole.core.model import Attempt, Event, Measures, Pool, Spend, Status, Tally, Task, TaskNote, Terms
from longpole.core.state.board import AttemptKey, Board, Delta
from longpole.core.state.world import AgentChange, Deletion, Entry, PoolChange, TurnChange, World
from longpole.store import commits
from longpole.store.commits import Head, task_number
from longpole.store.database import LOCKS, Connection, array, as_json, prepared, statement

RUN = 200  # the most events, or rounds, in one row
_ROWS_A_STATEMENT = 2_000
_CLOCK_LAG = timedelta(seconds=0.5)  # how far the database's clock may be ahead of the time that a batch assumed
COMMIT = statement("commit").replace("{rows}", statement("rows")).replace("{LOCKS}", str(LOCKS))
_ROWS = f"WITH commit AS (SELECT NULL::bigint AS version), {statement('rows')} SELECT"
_INSERT = """
    INSERT INTO longpole.{0} OVERRIDING SYSTEM VALUE
    SELECT * FROM json_populate_recordset(NULL::longpole.{0}, %(rows)s::json)"""
_DELETE = "DELETE FROM longpole.{} WHERE {} = ANY (ARRAY(SELECT json_array_elements_text(%(rows)s::json){}))"
_SET_SPECS = """
    UPDATE longpole.specs old
    SET title = r.title, description = r.description, meta = r.meta, given = r.given, notes = r.notes
    FROM json_populate_recordset(NULL::longpole.specs, %(rows)s::json) r
    WHERE old.ctid = (SELECT ctid FROM longpole.specs WHERE plan = r.plan AND n = r.n)"""
_SET_PLAN_SPEC = f"""{_INSERT.format("plan_specs")} ON CONFLICT (plan)
    DO UPDATE SET title = excluded.title, description = excluded.description, defaults = excluded.defaults"""
_REVOKE = """
    UPDATE longpole.edges old SET revoked_in = r.revoked_in, revoked_at = r.revoked_at, revoke_reason = r.revoke_reason
    FROM json_populate_recordset(NULL::longpole.edges, %(rows)s::json) r
    WHERE old.ctid = (SELECT ctid FROM longpole.edges
        WHERE plan = r.plan AND task = r.task AND depends_on = r.depends_on AND revoked_in IS NULL)"""
_SPEND = """
    INSERT INTO longpole.spends (version, pool, at, units, workspace)
    SELECT (SELECT max(version) FROM longpole.commits), pool, at, units, workspace
    FROM json_populate_recordset(NULL::longpole.spends, %(rows)s::json)"""
_FORGET = """
    DELETE FROM longpole.spends s USING json_populate_recordset(NULL::longpole.spends, %(rows)s::json) r
    WHERE s.pool = r.pool AND (s.at >= r.at) IS NOT TRUE"""
_OF_A_PLAN = ("attempts", "edges", "specs", "tasks", "events", "rounds")
# Statements that write a plan's id or a pool's name, which another request may be writing too, or that depend on one.
_CONTESTED = (_INSERT.format("plans"), _SET_PLAN_SPEC, _DELETE.format("pools", "name", ""), _INSERT.format("pools"))

Later = Callable[[Connection], Awaitable[object]]


class _TaskRow(Struct, gc=False, omit_defaults=True):
    plan: int
    n: int
    status: Status
    tally: Tally
    due_at: datetime | None = None
    terms: Terms | None = None
    measures: Measures | None = None
    id: str | None = None


class Edge(Struct, gc=False, omit_defaults=True):
    plan: int
    task: int
    depends_on: int
    added_in: int | None = None
    added_at: datetime | None = None
    reason: str | None = None
    revoked_in: int | None = None
    revoked_at: datetime | None = None
    revoke_reason: str | None = None


class _Events(Struct, gc=False):
    plan: int
    seq: int
    at: datetime
    tasks: set[str]
    events: list[Event]


class _Rounds(Struct, gc=False):
    plan: int
    number: int
    at: datetime
    records: list[Any]


class Texts:
    """What a commit reads for the tasks that go out. Each value is a list of one item, which the commit fills in."""

    def __init__(self) -> None:
        self.specs: dict[int, list[Any]] = {}  # title, description, metadata and notes, by `task_number`
        self.plan_specs: dict[int, list[Any]] = {}  # title and description, by key
        self.outputs: dict[int, list[Any]] = {}
        self.errors: dict[int, list[Any]] = {}


class Receipt(Struct, array_like=True):
    """Nothing was written unless it is `accepted`."""

    now: datetime
    newest: bool  # nobody else had committed
    timely: bool  # the time that the batch assumed was near enough
    used: list[str]  # the idempotency keys that have a stored reply
    locked: list[int]  # see `commits.lock_plan`
    specs: list[tuple[str, str, str | None, list[TaskNote]] | None]
    plan_specs: list[tuple[str, str] | None]
    outputs: list[str | None]
    errors: list[str | None]

    @property
    def accepted(self) -> bool:
        return self.newest and self.timely and not self.used and not self.locked


_decode = msgspec.json.Decoder(Receipt).decode


def _runs(items: list[Any], before: int) -> Iterator[tuple[int, list[Any]]]:
    """Cut `items` into runs, one for each row, with the number of each run's last item."""
    for at in range(0, len(items), RUN):
        yield before + min(at + RUN, len(items)), items[at : at + RUN]


class Rows:
    """A journal as rows. sql/rows.sql takes the `usual` ones, and `further` pairs a statement with its rows."""

    def __init__(self, world: World, replies: Sequence[Any] = (), later: Sequence[Later] = ()) -> None:
        names = ("plan_rows", "task_rows", "begun", "attempts", "events", "rounds", "turns")
        self.usual: dict[str, list[Any]] = {name: [] for name in names} | {"replies": list(replies)}
        self.further: list[tuple[str, list[Any]]] = []
        self.later = later
        self.noted: dict[str, list[int]] = {"plans": [], "tasks": [], "edges": [], "whole": []}  # a row of commits
        self.shared = False
        self.writes = bool(world.journal or replies or later)
        by_board: dict[Board, list[Delta]] = {}
        self.spends: list[Spend] = []
        turns = set()
        for entry in world.journal:
            if isinstance(entry, Delta):
                by_board.setdefault(entry.board, []).append(entry)
                if entry.specs or entry.plan_spec or entry.linked or entry.unlinked:
                    self._add_edit(entry)
            elif isinstance(entry, TurnChange):
                turns.add((entry.before.workspace, entry.before.pool))
            elif isinstance(entry, Spend):
                self.spends.append(entry)
            else:
                self._add_other(world, entry)
        for board, steps in by_board.items():
            self._add_board(board, steps)
        self.usual["turns"] = [world.queue.turns[key] for key in turns]
        self._add(_SPEND, self.spends)

    def _add(self, sql: str, rows: list[Any]) -> None:
        self.further += [(sql, rows[at : at + _ROWS_A_STATEMENT]) for at in range(0, len(rows), _ROWS_A_STATEMENT)]

    def _add_board(self, board: Board, steps: list[Delta]) -> None:
        key, usual = board.plan.key, self.usual
        usual["plan_rows"].append(board.plan)
        self.noted["plans"].append(key)
        tasks: dict[int, Task] = {}
        attempts: dict[AttemptKey, Attempt | None] = {}
        for step in reversed(steps):  # so that the earliest value stays
            tasks |= step.tasks
            attempts |= step.attempts
        for n, old in tasks.items():
            task = board.tasks[n]
            terms, measures = (
                None if task.terms is old.terms else task.terms,
                None if task.measures is old.measures else task.measures,
            )
            usual["task_rows"].append(_TaskRow(key, n, task.status, task.tally, task.due_at, terms, measures))
        for at, before in attempts.items():
            usual["attempts" if before else "begun"].append(board.attempt(*at))
        if not steps[0].creates:
            self.noted["tasks"] += [key << 20 | n for n in {*tasks, *(n for n, _ in attempts)}]
        for now, group in groupby(steps, key=lambda step: step.at):
            ledger = (together := list(group))[0].plan.ledger
            for seq, run in _runs([each for step in together for each in step.events], ledger.events):
                usual["events"].append(_Events(key, seq, now, {event.task for event in run if event.task}, run))
            for number, run in _runs([each for step in together for each in step.rounds], ledger.rounds):
                usual["rounds"].append(_Rounds(key, number, now, run))

    def _add_edit(self, step: Delta) -> None:
        board, key, stored = step.board, step.board.plan.key, step.plan.ledger.size
        if step.creates:
            self._add(_INSERT.format("plans"), [board.plan])
            self.noted["whole"].append(key)
        else:
            self.noted["tasks"] += [task_number(key, n) for n in range(stored, step.size)]
            self.noted["edges"] += {task_number(key, n) for n, _ in (*step.linked, *step.unlinked)}
        if spec := step.plan_spec and board.plan_spec:
            self._add(
                _SET_PLAN_SPEC, [msgspec.structs.asdict(spec) | {"plan": key, "defaults": as_json(spec.defaults)}]
            )
        new = board.tasks[stored : step.size]
        self._add(
            _INSERT.format("tasks"),
            [_TaskRow(key, t.n, t.status, t.tally, t.due_at, t.terms, t.measures, t.id) for t in new],
        )
        specs = [msgspec.structs.asdict(board.specs[n]) | {"plan": key} for n in step.specs]
        self._add(_INSERT.format("specs"), [each for each in specs if each["n"] >= stored])
        self._add(_SET_SPECS, [each for each in specs if each["n"] < stored])
        self._add(
            _REVOKE,
            [Edge(key, *pair, None, None, None, step.revision, step.at, why) for pair, why in step.unlinked.items()],
        )
        self._add(
            _INSERT.format("edges"),
            [Edge(key, *pair, step.revision, step.at, why) for pair, why in step.linked.items()],
        )

    def _add_other(self, world: World, entry: Entry) -> None:
        self.shared = True
        if isinstance(entry, Deletion):
            self.noted["plans"].append(key := entry.board.plan.key)
            for table in _OF_A_PLAN:
                self._add(_DELETE.format(table, "plan", "::bigint"), [key])
            self._add(_DELETE.format("plans", "key", "::bigint"), [key])
        elif isinstance(entry, PoolChange | AgentChange):
            table, row = (
                ("pools", world.pool(entry.name))
                if isinstance(entry, PoolChange)
                else ("agents", world.agents.get(entry.name))
            )
            self._add(_DELETE.format(table, "name", ""), [entry.name])
            self._add(_INSERT.format(table), [msgspec.structs.asdict(row)] if row else [])
            if isinstance(entry, PoolChange):
                self._forget_spends(entry, world.pool(entry.name))

    def _forget_spends(self, change: PoolChange, pool: Pool | None) -> None:
        """Units that had come back, or whose rate was removed, must not count again under a new window."""
        if pool and pool.per_seconds and pool.per_seconds != (change.before and change.before.per_seconds):
            since = change.spent[0].at if change.spent else None
            self._add(_FORGET, [{"pool": pool.name, "at": since}])
            self.spends = [each for each in self.spends if each.pool != pool.name or (since and each.at >= since)]


async def _send(conn: Connection, further: Sequence[tuple[str, list[Any]]], later: Sequence[Later] = ()) -> None:
    for sql, rows in further:
        await prepared(conn, sql, {"rows": as_json(rows)})
    for each in later:
        await each(conn)


async def commit(
    conn: Connection, rows: Rows, head: Head, assumed: datetime | None, keys: Sequence[str], texts: Texts
) -> tuple[Receipt, Head]:
    """Write the rows, unless the head has moved, the time is no longer near `assumed`, or a key has been used.

    With further statements, it must run in a transaction. They come last, when the row in `commits` has given the lock.
    """
    after = Head(head.version + 1, commits.new_stamp())
    params: dict[str, Any] = {name: as_json(items) if items else None for name, items in rows.usual.items()}
    params |= {name: array(list(items)) if items else "{}" for name, items in (rows.noted | vars(texts)).items()}
    params |= {"version": head.version, "stamp": head.stamp, "new_stamp": after.stamp, "keys": array(keys)}
    params |= {"shared": rows.shared, "writes": rows.writes}
    params["now"], params["latest"] = (assumed, assumed + _CLOCK_LAG) if assumed else ("-infinity", "infinity")
    answer = _decode(await prepared(conn, COMMIT, params) or "")
    if answer.accepted:
        await _send(conn, rows.further, rows.later)
        for name, cells in vars(texts).items():
            for cell, value in zip(cells.values(), getattr(answer, name), strict=True):
                cell[0] = value
    return answer, after if answer.accepted and rows.writes else head


async def add_edges(conn: Connection, edges: Sequence[Edge]) -> None:
    """For edges that bring their own history."""
    for at in range(0, len(edges), _ROWS_A_STATEMENT):
        await prepared(conn, _INSERT.format("edges"), {"rows": as_json(edges[at : at + _ROWS_A_STATEMENT])})


async def commit_large(conn: Connection, rows: Rows) -> None:
    """For a transaction that has locked its plan. Others go on committing until its last statements."""
    for name, items in rows.usual.items():
        step = _ROWS_A_STATEMENT // RUN if name in ("events", "rounds") else _ROWS_A_STATEMENT
        for at in range(0, len(items), step):
            await prepared(conn, _ROWS, dict.fromkeys(rows.usual) | {name: as_json(items[at : at + step])})
    await _send(conn, [each for each in rows.further if each[0] not in _CONTESTED])
    version = await commits.add(conn, rows.noted["plans"], shared=rows.shared)
    # After `commits.add` has the lock. Before it, another writer could take the lock and then wait for these rows.
    await _send(conn, [each for each in rows.further if each[0] in _CONTESTED], rows.later)
    for first in rows.usual["events"][:1]:
        query = "UPDATE longpole.events SET version = %s WHERE plan = %s AND seq >= %s"
        await conn.execute(query, (version, first.plan, first.seq))
