"""Fills a board: whatever is wanted, in one statement with one JSON reply."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from datetime import datetime
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from app.core import limits
from app.core.board import Board, Ends, Want
from app.core.claims import AGENT, POOL, Holder, subject
from app.core.model import Agent, Attempt, Plan, Rank, Spec, Task
from app.core.problems import Problem
from app.store import prepared
from app.store.database import Conflict, Connection, as_json

_SLICE = 2_000  # tasks a statement when reading a whole plan, so that no decoding stalls the event loop
_LONG_REPLY = 500_000


def _each(name: str) -> str:
    return f"json_array_elements_text(%({name})s::json) AS w (v)"


def _one(table: str, where: str) -> str:
    # The LIMIT keeps this a lookup for each outer row, whatever the planner believes.
    return f"LATERAL (SELECT * FROM longpole.{table} WHERE {where} LIMIT 1)"


def _task(n: str) -> str:
    return _one("tasks", f"plan = p.key AND n = {n}")


def _edges(name: str, near: str, far: str, index: str = "") -> str:
    return f"""
        SELECT json_build_array(json_agg(e.near), json_agg(t)) FROM {_each(name)},
        LATERAL (SELECT {near} AS near, {far} AS far FROM longpole.effective_edges
                 WHERE plan{index} = p.key AND {near}{index} = v::int OFFSET 0) e, {_task("e.far")} t"""


def _holders(source: str) -> str:
    return f"""
        SELECT json_agg(json_build_array(v, h.units, h.total, (
            SELECT json_agg(json_build_object(
                'plan', (SELECT id FROM longpole.plans WHERE key = o.plan),
                'task', (SELECT id FROM longpole.tasks WHERE plan = o.plan AND n = o.task)))
            FROM unnest(h.plans[:{limits.IDS_SHOWN}], h.tasks[:{limits.IDS_SHOWN}]) AS o (plan, task))))
        FROM {source} AND (plan <> p.key OR task::bigint << 32 | serial <> ALL (%(ended)s::bigint[]))) h
        WHERE h.total > 0"""


_SUMS = "count(*) AS total, array_agg(plan) AS plans, array_agg(task) AS tasks"
_PARTS = {
    "plan": "to_json(p)",
    "now": "SELECT at FROM longpole.now",
    "version": "json_build_array(p.key, p.version)",
    "ids": f"""
        SELECT json_agg(t) FROM {_each("ids")}, {_one("specs", "plan + 0 = p.key AND id = v")} s, {_task("s.n")} t""",
    "down": _edges("down", "depends_on", "task", " + 0"),
    "up": _edges("up", "task", "depends_on"),
    "specs": f"SELECT json_agg(s) FROM {_each('specs')}, {_one('specs', 'plan = p.key AND n = v::int')} s",
    "tasks": f"SELECT json_agg(t) FROM {_each('tasks')}, {_task('v::int')} t",
    "attempts": """
        SELECT json_agg(a) FROM json_array_elements(%(attempts)s::json) AS w (v), LATERAL (
            SELECT task, serial, number, started_at, seen_at, expires_at, lease_seconds, why, agent, actor,
                parent, delegated, ended_at, ending, report, tokens,
                left(evidence, 500) AS evidence, right(error, 500) AS error
            FROM longpole.attempts WHERE plan = p.key AND task = (v->>0)::int AND serial >= (v->>1)::int
            OFFSET 0) a""",
    "lanes": """
        SELECT json_object_agg(l.key, (SELECT json_agg(t) FROM (
            SELECT * FROM longpole.tasks
            WHERE plan + 1 = p.key + 1 AND status = 'ready' AND lane = l.key
                AND rank >= translate(l.value->>1, '[]', '{}')::float8[]
            ORDER BY rank LIMIT %(page)s::int) t))
        FROM json_each(coalesce(%(lanes)s::json, p.lanes)) l""",
    "statuses": """
        SELECT json_agg(t) FROM json_array_elements(%(statuses)s::json) AS w (v), LATERAL (
            SELECT * FROM longpole.tasks WHERE plan + 0 = p.key AND status = v->>0 AND n + 0 >= (v->>1)::int
            ORDER BY n + 0 LIMIT (v->>2)::int) t""",
    "due": "SELECT json_agg(t) FROM longpole.tasks t WHERE plan + 2 = p.key + 2 AND due_at <= %(now)s::timestamptz",
    "next_due": """
        SELECT due_at FROM longpole.tasks WHERE plan + 2 = p.key + 2 AND due_at > %(now)s::timestamptz
        ORDER BY due_at LIMIT 1""",
    "agents": f"""
        SELECT json_agg(a) FROM {_each("agents")},
        LATERAL (SELECT * FROM longpole.agents WHERE name = v LIMIT 1) a""",
    "roster": "SELECT json_agg(a) FROM longpole.agents a",
    "capacity": f"""
        SELECT json_object_agg(name, capacity) FROM {_each("capacity")},
        LATERAL (SELECT * FROM longpole.pools WHERE name = v LIMIT 1) c""",
    "held": _holders(
        f"{_each('held')}, LATERAL (SELECT sum(units) AS units, {_SUMS} FROM longpole.holdings WHERE name || '' = v"
    ),
    "busy": _holders(
        f"{_each('busy')}, LATERAL (SELECT count(*) AS units, {_SUMS} FROM longpole.attempts "
        "WHERE agent = v AND ending IS NULL AND parent IS NULL"
    ),
    "slice": """
        SELECT json_agg(t) FROM longpole.tasks t
        WHERE plan = p.key AND n BETWEEN %(first)s::int AND %(last)s::int""",
    "milestones": """
        SELECT json_agg(n) FROM longpole.tasks
        WHERE plan = p.key AND n BETWEEN %(first)s::int AND %(last)s::int AND terms->'milestone' IS NOT NULL""",
    "pairs": """
        SELECT json_build_array(json_agg(task), json_agg(depends_on)) FROM longpole.effective_edges
        WHERE plan = p.key AND task BETWEEN %(first)s::int AND %(last)s::int""",
}

_Tasks = list[Task] | None
_Edges = tuple[list[int] | None, _Tasks]
_Holders = list[tuple[str, int, int, list[Holder]]] | None


class _Rows(Struct):
    plan: Plan | None = None
    now: datetime | None = None
    version: tuple[int, int] | None = None
    ids: _Tasks = None
    down: _Edges = (None, None)
    up: _Edges = (None, None)
    specs: list[Spec] | None = None
    tasks: _Tasks = None
    attempts: list[Attempt] | None = None
    lanes: dict[str, _Tasks] | None = None
    statuses: _Tasks = None
    due: _Tasks = None
    next_due: datetime | None = None
    agents: list[Agent] | None = None
    roster: list[Agent] | None = None
    capacity: dict[str, int] | None = None
    held: _Holders = None
    busy: _Holders = None
    slice: _Tasks = None
    milestones: list[int] | None = None
    pairs: tuple[list[int] | None, list[int] | None] = (None, None)


_decode = msgspec.json.Decoder(_Rows).decode


@cache
def statement(parts: tuple[str, ...]) -> str:
    fields = ", ".join(f"'{part}', ({_PARTS[part]})" for part in parts)
    return " ".join(f"SELECT json_build_object({fields})::text FROM longpole.plans p WHERE id = %(id)s".split())


def _request(want: Want, board: Board | None) -> tuple[list[str], dict[str, Any]]:
    lists: dict[str, Iterable[Any]] = {
        "ids": want.ids,
        "down": want.down,
        "up": want.up,
        "specs": want.specs,
        "attempts": want.attempts,
        "tasks": [*want.tasks, *(n for n, _ in want.attempts)],
        "statuses": want.statuses,
        "agents": want.agents,
    }
    if want.held:
        lists["held"] = [name for name in want.held if not name.startswith(AGENT)]
        lists["busy"] = [subject(name) for name in want.held if name.startswith(AGENT)]
        lists["capacity"] = [subject(name) for name in want.held if name.startswith(POOL)]
    params: dict[str, Any] = {part: msgspec.json.encode(list(items)) for part, items in lists.items() if items}
    parts = list(params)
    if want.page:
        parts.append("lanes")
        params["page"] = want.page
        params["lanes"] = want.lanes and as_json({lane: (0, rank) for lane, rank in want.lanes.items()})
    if want.roster:
        parts.append("roster")
    if board and want.due:
        parts += ["due", "next_due"]
        params["now"] = board.now
    if board and want.held:
        parts.append("now")
        # The database does not know yet that these attempts have ended.
        params["ended"] = f"{{{','.join(str(n << 32 | serial) for n, serial in board.ended)}}}"
    return parts, params


async def _fetch(conn: Connection, plan_id: str, parts: list[str], params: dict[str, Any]) -> _Rows | None:
    text = await prepared.text(conn, statement(tuple(parts)), params | {"id": plan_id})
    if text is None:
        return None
    return await asyncio.to_thread(_decode, text) if len(text) > _LONG_REPLY else _decode(text)


def no_plan(plan_id: str) -> Problem:
    return Problem("plan_not_found", f"There is no plan {plan_id!r}. GET /plans lists them.")


async def open_board(conn: Connection, plan_id: str, want: Want) -> Board:
    parts, params = _request(want, None)
    found = await _fetch(conn, plan_id, ["plan", "now", *parts], params)
    if found is None or found.plan is None or found.now is None:
        raise no_plan(plan_id)
    board = Board(found.plan, found.now)
    _place(board, want, found)
    return board


async def _more(conn: Connection, board: Board, parts: list[str], params: dict[str, Any]) -> _Rows:
    found = await _fetch(conn, board.plan.id, ["version", *parts], params)
    if found is None or found.version != (board.plan.key, board.plan.version):
        raise Conflict
    return found


async def fill(conn: Connection, board: Board, want: Want) -> None:
    """Raises Conflict if the plan has changed since the board was opened."""
    if want.whole:
        await _fill_whole(conn, board)
    elif len(want.specs) > _SLICE:
        numbers = list(want.specs)
        for first in range(0, len(numbers), _SLICE):
            await fill(conn, board, replace(want, specs=numbers[first : first + _SLICE]))
    elif (request := _request(want, board))[0]:
        _place(board, want, await _more(conn, board, *request))


async def _slices(conn: Connection, board: Board, part: str) -> AsyncIterator[tuple[_Rows, Iterable[tuple[int, int]]]]:
    """A part of every task, and every edge, a slice at a time."""
    for first in range(0, board.stored, _SLICE):
        found = await _more(conn, board, [part, "pairs"], {"first": first, "last": first + _SLICE - 1})
        yield found, zip(found.pairs[0] or (), found.pairs[1] or (), strict=True)


async def _fill_whole(conn: Connection, board: Board) -> None:
    # Lists that were read before may have been edited since, so they stay as they are.
    down, up = defaultdict[int, Ends](dict), defaultdict[int, Ends](dict)
    async for found, pairs in _slices(conn, board, "slice"):
        for n, above in pairs:
            up[n][above] = down[above][n] = None
        for task in found.slice or ():
            board.add(task)
            board.down.setdefault(task.n, down[task.n])
            board.up.setdefault(task.n, up[task.n])
    board.whole, board.horizons = True, {}


async def topology(conn: Connection, board: Board) -> tuple[list[list[int]], list[int]]:
    """Each stored task's dependents, and its size in a chain: 0 for a milestone, else 1."""
    down: list[list[int]] = [[] for _ in range(board.stored)]
    sizes = [1] * board.stored
    async for found, pairs in _slices(conn, board, "milestones"):
        for n, above in pairs:
            down[above].append(n)
        for n in found.milestones or ():
            sizes[n] = 0
    return down, sizes


def _place(board: Board, want: Want, found: _Rows) -> None:
    for tasks in (found.ids, found.tasks, found.statuses, found.due):
        for task in tasks or ():
            board.add(task)
    for lists, asked, (near, far) in ((board.down, want.down, found.down), (board.up, want.up, found.up)):
        fresh: dict[int, Ends] = {n: {} for n in asked if n not in lists}
        for n, task in zip(near or (), far or (), strict=True):
            board.add(task)
            if n in fresh:
                fresh[n][task.n] = None
        lists.update(fresh)
    for spec in found.specs or ():
        board.specs.setdefault(spec.n, spec)
    for attempt in found.attempts or ():
        board.attempts.setdefault(attempt.task, {}).setdefault(attempt.serial, attempt)
    for lane, head in (found.lanes or {}).items():
        _place_lane(board, want, lane, head or [])
    for agent in found.agents or found.roster or ():
        board.agents[agent.name or ""] = agent
    board.has_roster |= want.roster
    if want.due:
        board.next_due = found.next_due
    if want.held:
        _place_held(board, want, found)


def _place_lane(board: Board, want: Want, lane: str, head: list[Task]) -> None:
    for task in head:
        board.add(task)
    horizon: Rank | None = board.horizons.get(lane)
    if horizon is not None and (want.lanes is None or want.lanes[lane] == horizon):
        if len(head) < want.page:
            del board.horizons[lane]
        else:
            board.horizons[lane] = head[-1].rank


def _place_held(board: Board, want: Want, found: _Rows) -> None:
    held = board.held
    # What starts on the strength of this read must not be dated before another plan gave it back.
    board.now = max(board.now, found.now or board.now)
    held.capacity.update((POOL + pool, capacity) for pool, capacity in (found.capacity or {}).items())
    for prefix, entries in (("", found.held), (AGENT, found.busy)):
        for name, units, total, holders in entries or ():
            if (name := prefix + name) not in held.known:
                held.units[name] = held.units.get(name, 0) + units
                held.holders[name] = holders + held.holders.get(name, [])
                held.unnamed[name] = total - len(holders)
    held.known.update(want.held)
