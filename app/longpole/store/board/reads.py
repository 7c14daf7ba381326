"""Fills a board: whatever is wanted, in one run of sql/read.sql with one JSON reply."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from longpole.core.board import Board, Ends, Want
from longpole.core.model import Agent, Attempt, Plan, Rank, Spec, Task
from longpole.core.problems import Problem
from longpole.core.scheduling.holdings import AGENT, POOL, Holder, Rival, resource, subject
from longpole.store import prepared
from longpole.store.connection import Connection
from longpole.store.database import Conflict, as_json
from longpole.store.prepared import array

_SLICE = 2_000  # tasks a statement when reading a whole plan, so that no decoding stalls the event loop
_LONG_REPLY = 500_000
_FEW = 16  # only a task with fewer dependents has them read ahead

_Holders = list[tuple[str, int, int, list[Holder], list[tuple[int, int, int]]]]  # the arguments of `Held.learn`


class Rows(Struct):
    version: tuple[int, int]  # with the plan's key
    now: datetime
    plan: Plan | None = None
    tasks: list[Task] = []
    ids: list[Task] = []
    down: list[list[Task]] = []
    down_ahead: list[list[Task | None]] = []
    up: list[list[Task]] = []
    specs: list[Spec] = []
    attempts: list[Attempt] = []
    lanes: list[tuple[str, list[Task], bool]] = []
    statuses: list[list[Task]] = []
    due: list[Task] = []
    next_due: datetime | None = None
    agents: list[Agent] = []
    roster: list[Agent] = []
    capacity: dict[str, int] = {}
    versions: dict[str, int] = {}
    held: _Holders = []
    rivals: list[Rival] | None = None
    busy: _Holders = []
    taken: list[str] = []
    slice: list[Task] = []
    milestones: list[int] = []
    pairs: tuple[list[int] | None, list[int] | None] = (None, None)
    size: int = 0  # in bytes


_decode = msgspec.json.Decoder(Rows).decode


def _request(want: Want, board: Board | None) -> tuple[list[str], dict[str, Any]]:
    lists: dict[str, Iterable[Any]] = {"ids": want.ids, "statuses": want.statuses, "agents": want.agents}
    if want.held:
        lists["held"] = [name for name in want.held if not name.startswith(AGENT)]
        lists["busy"] = [subject(name) for name in want.held if name.startswith(AGENT)]
        lists["capacity"] = [subject(name) for name in want.held if name.startswith(POOL)]
    if want.held or want.agents:
        lists["versions"] = {*map(resource, want.held), *(AGENT + name for name in want.agents)}
    params: dict[str, Any] = {part: as_json(list(items)) for part, items in lists.items() if items}
    tried = [n for n, _ in want.attempts]
    numbers = {"down": want.down, "up": want.up, "specs": want.specs, "attempts": tried, "tasks": [*want.tasks, *tried]}
    numbers["down_ahead"] = want.down_ahead
    params |= {part: array(list(items)) for part, items in numbers.items() if items}
    parts = list(params)
    if "held" in parts:
        parts.append("rivals")
    params["few"] = _FEW
    if tried:
        params["serials"] = array([serial for _, serial in want.attempts])
    if want.page:
        parts.append("lanes")
        params["page"] = want.page
        params["lanes"] = want.lanes and as_json({lane: (0, rank) for lane, rank in want.lanes.items()})
    if want.roster:
        parts.append("roster")
    if board and want.due:
        parts.append("due")
        params["now"] = board.now
    if board and want.held:
        params["ended"] = array([each.task << 32 | each.serial for each in board.ended])
    return parts, params


def must_follow_writes(want: Want) -> bool:
    """Whether it counts rows, or takes the first of some. Such a read cannot run beside the board's last write."""
    return bool(want.statuses or want.held)


async def _fetch(conn: Connection, plan_id: str, parts: list[str], params: dict[str, Any]) -> Rows | None:
    text = await prepared.text(conn, prepared.statement("read", tuple(parts)), params | {"id": plan_id})
    if text is None:
        return None
    found = await asyncio.to_thread(_decode, text) if len(text) > _LONG_REPLY else _decode(text)
    found.size = len(text)
    return found


def no_plan(plan_id: str) -> Problem:
    return Problem("plan_not_found", f"There is no plan {plan_id!r}.", advice="GET /plans lists them.")


async def open_board(conn: Connection, plan_id: str, want: Want) -> Board:
    parts, params = _request(want, None)
    found = await _fetch(conn, plan_id, ["plan", *parts], params)
    if found is None or found.plan is None:
        raise no_plan(plan_id)
    board = Board(found.plan, found.now)
    _place(board, want, found)
    return board


async def _more(conn: Connection, board: Board, parts: list[str], params: dict[str, Any]) -> Rows:
    found = await _fetch(conn, board.plan.id, parts, params)
    # The version before shows only while the board's last changes are being written, and it has all of those tasks.
    key, version = board.plan.key, board.plan.version
    if found is None or found.version not in ((key, version), (key, version - 1)):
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
    elif len(want.held) > _SLICE:
        await fill(conn, board, replace(want, held=()))
        await _fill_many_held(conn, board, want.held)
    elif (request := _request(want, board))[0]:
        _place(board, want, await _more(conn, board, *request))


async def _fill_many_held(conn: Connection, board: Board, names: Collection[str]) -> None:
    """Tasks with many paths ask about far more names than are held. Then only those that are held are looked up."""
    resources = as_json(await asyncio.to_thread(lambda: {*map(resource, names)}))
    found = await _more(conn, board, ["versions", "taken", "rivals"], {"most": len(names), "versions": resources})
    board.held.versions = found.versions | board.held.versions
    wanted = await asyncio.to_thread(_worth_reading, names, found.taken)
    for first in range(0, len(wanted), _SLICE):
        await fill(conn, board, Want(held=wanted[first : first + _SLICE]))
    _place_held(board, Want(held=names), found)


def _worth_reading(names: Collection[str], taken: list[str]) -> list[str]:
    if len(taken) == len(names):  # the list was cut short
        return list(names)
    held = set(taken)
    return [name for name in names if name in held or name.startswith((POOL, AGENT))]


async def _slices(conn: Connection, board: Board, part: str) -> AsyncIterator[tuple[Rows, Iterable[tuple[int, int]]]]:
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
        for task in found.slice:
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
        for n in found.milestones:
            sizes[n] = 0
    return down, sizes


def _place(board: Board, want: Want, found: Rows) -> None:
    board.bytes_seen += found.size
    for tasks in (found.ids, found.tasks, *found.statuses, found.due):
        for task in tasks:
            board.add(task)
    for lists, asked, ends in ((board.down, want.down, found.down), (board.up, want.up, found.up)):
        for n, tasks in zip(asked, ends, strict=True):
            _place_ends(board, lists, n, tasks)
    for n, first in zip(want.down_ahead, found.down_ahead, strict=True):
        if len(tasks := list(filter(None, first))) == len(first) < _FEW:
            _place_ends(board, board.down, n, tasks)
    for spec in found.specs:
        board.specs.setdefault(spec.n, spec)
    for attempt in found.attempts:
        board.attempts.setdefault(attempt.task, {}).setdefault(attempt.serial, attempt)
    for lane, head, more in found.lanes:
        _place_lane(board, want, lane, head, more)
    for name in list(board.agents) if want.roster else want.agents:
        board.agents.pop(name, None)
    for agent in found.roster or found.agents:
        board.agents[agent.name or ""] = agent
    for name, version in found.versions.items():
        board.held.versions.setdefault(name, version)
    board.has_roster |= want.roster
    if want.due:
        board.next_due = found.next_due
    if want.held:
        _place_held(board, want, found)


def _place_ends(board: Board, lists: dict[int, Ends], n: int, tasks: list[Task]) -> None:
    for task in tasks:
        board.add(task)
    lists.setdefault(n, {task.n: None for task in tasks})


def _place_lane(board: Board, want: Want, lane: str, head: list[Task], more: bool) -> None:
    for task in head:
        board.add(task)
    horizon: Rank | None = board.horizons.get(lane)
    if horizon is not None and (want.lanes is None or want.lanes[lane] == horizon):
        if more:
            board.horizons[lane] = head[-1].rank
        else:
            del board.horizons[lane]


def _place_held(board: Board, want: Want, found: Rows) -> None:
    held = board.held
    # What starts on the strength of this read must not be dated before another plan gave it back.
    board.now = max(board.now, found.now)
    held.capacity.update((POOL + pool, capacity) for pool, capacity in found.capacity.items())
    if found.rivals is not None:
        held.rivals = found.rivals
    for prefix, entries in (("", found.held), (AGENT, found.busy)):
        for name, units, total, first, own in entries:
            held.learn(prefix + name, units, total, first, own)
    held.known.update(want.held)
