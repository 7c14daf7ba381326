"""Reads plans into memory, and keeps them up to date with what others commit."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from longpole.core.model import Agent, Attempt, Plan, PlanSpec, Pool, Spec, Spend, Task, Turn
from longpole.core.state.board import Board, Unread
from longpole.core.state.world import World
from longpole.store.commits import Head
from longpole.store.database import Conflict, Connection, array, as_json, prepared, statement

T = TypeVar("T")
_SLICE = 2_000  # tasks a statement, so that no decoding stalls the event loop
TASKS = f"""
    WITH wanted AS (
        SELECT *, true AS edges FROM json_to_recordset(%(runs)s::json) AS w (plan bigint, first int, last int))
    {statement("tasks")}"""
NEWS = statement("news").replace("{tasks}", statement("tasks"))
_PLANS = "SELECT to_json(ARRAY(SELECT p FROM longpole.plans p WHERE {} ORDER BY key))"
_SHARED = """
    SELECT json_build_array(
        ARRAY(SELECT p FROM longpole.pools p), ARRAY(SELECT a FROM longpole.agents a),
        ARRAY(SELECT s FROM longpole.spends s WHERE %(spent)s::bool ORDER BY at),
        ARRAY(SELECT t FROM longpole.turns t))"""
_SPECS = """
    SELECT to_json(ARRAY(SELECT s FROM longpole.specs s WHERE plan = %(key)s::bigint AND n = ANY (%(tasks)s::int[])))"""
_PLAN_SPEC = """
    SELECT json_build_object('title', title, 'description', description, 'defaults', defaults::json)
    FROM longpole.plan_specs WHERE plan = %(key)s::bigint"""
# Evidence is read in part, and only for `done_elsewhere`: any other attempt could write the part back over the whole.
_ENDED = """
    SELECT to_json(ARRAY(
        SELECT a FROM unnest(%(tasks)s::int[], %(serials)s::int[]) AS w (n, wanted), LATERAL (
            SELECT plan, task, serial, number, started_at, seen_at, expires_at, lease_seconds, why, agent, actor,
                parent, delegated, ended_at, ending, report, tokens, tokens_so_far, cost, progress, progress_at,
                CASE WHEN ending = 'done_elsewhere' THEN left(evidence, 500) END AS evidence, right(error, 500) AS error
            FROM longpole.attempts WHERE plan = %(key)s::bigint AND task = n AND serial = wanted OFFSET 0) a))"""


class _Shared(NamedTuple):
    pools: list[Pool]
    agents: list[Agent]
    spends: list[Spend]
    turns: list[Turn]


class _Wanted(Struct):
    plan: int
    first: int
    last: int


class _TaskRun(Struct, array_like=True):
    plan: int
    tasks: list[Task]
    prerequisites: dict[int, list[int]] | None
    live: list[Attempt]


class News(Struct, array_like=True):
    """The database's time and head, and the rows that have changed since some earlier head."""

    now: datetime
    head: Head
    follows: bool  # False if the earlier head is not in its history; then no rows are given
    shared: bool
    keys: set[int]  # of the plans that changed; one that has no row was deleted
    whole: set[int]
    plans: list[Plan]
    turns: list[Turn]
    spends: list[Spend]
    runs: list[_TaskRun]

    def suffices_for(self, world: World) -> bool:
        """Whether `catch_up` needs no further statement."""
        return self.follows and not self.shared and not self.whole and self.keys <= world.boards.keys()


async def _read(conn: Connection, sql: str, kind: type[T], **params: Any) -> T:
    return msgspec.json.decode(await prepared(conn, sql, params) or "null", type=kind)


async def news(conn: Connection, known: Head) -> News:
    return await _read(conn, NEWS, News, **known._asdict())


async def plan_row(conn: Connection, name: str | int) -> Plan | None:
    """By id or key."""
    where = "id = %(name)s" if isinstance(name, str) else "key = %(name)s::bigint"
    return next(iter(await _read(conn, _PLANS.format(where), list[Plan], name=name)), None)


async def shared(conn: Connection, world: World, *, spent: bool = True) -> None:
    """Read what belongs to no plan. What is `spent` of rates can be a row for each task of the last day."""
    pools, agents, spends, turns = await _read(conn, _SHARED, _Shared, spent=spent)
    for turn in turns:
        world.queue.set_turn(turn)
    world.agents = {agent.name or "": agent for agent in agents}
    for name in {pool.name for pool in world.held.pools.values()} - {pool.name for pool in pools}:
        world.held.set_pool(name, None)
    for pool in pools:
        if pool.per_seconds or pool != world.pool(pool.name):
            world.held.set_pool(pool.name, pool, (spend for spend in spends if spend.pool == pool.name))
    world.free_everything()


async def everything(conn: Connection, now: datetime) -> World:
    """All unfinished plans. Like the rest here, it needs a connection on which no other commit shows meanwhile."""
    world = World(now)
    await shared(conn, world)
    plans = await _read(conn, _PLANS.format("state NOT IN ('succeeded', 'cancelled')"), list[Plan])
    for board in await boards(conn, plans, world):
        world.put(board)
    return world


def _slices(plans: Sequence[Plan]) -> Iterator[list[_Wanted]]:
    found, size = [], 0
    for plan in plans:
        for first in range(0, plan.ledger.size, _SLICE):
            found.append(_Wanted(plan.key, first, first + _SLICE - 1))
            if (size := size + min(plan.ledger.size - first, _SLICE)) >= _SLICE:
                yield found
                found, size = [], 0
    yield found


async def boards(conn: Connection, plans: Sequence[Plan], world: World) -> list[Board]:
    """Whole plans, for a world that nothing else is using."""
    found = {plan.key: Board(world, plan) for plan in plans}
    edges: list[tuple[Board, dict[int, list[int]]]] = []

    def add_tasks(text: bytes) -> None:
        for run in msgspec.json.decode(text, type=list[_TaskRun]):
            for earlier, task in zip(run.tasks, run.tasks[1:], strict=False):
                if task.terms == earlier.terms:  # most are alike, and one copy will do
                    task.terms = earlier.terms
            found[run.plan].load(run.tasks, run.live)
            edges.append((found[run.plan], run.prerequisites or {}))

    def add_edges() -> None:
        for board, prerequisites in edges:
            for n, above in prerequisites.items():
                board.load_edges(n, above)
        for board in found.values():
            board.lanes  # noqa: B018 - sorts the ready tasks now, off the event loop

    async def fetch(wanted: list[_Wanted]) -> bytes:
        return await prepared(conn, TASKS, {"runs": as_json(wanted)}) or b"[]"

    first, *rest = _slices(plans)
    text = await fetch(first)
    for wanted in rest:  # Postgres reads the next slice while this one is taken in
        _, text = await asyncio.gather(asyncio.to_thread(add_tasks, text), fetch(wanted))
    add_tasks(text)
    if rest:
        await asyncio.to_thread(add_edges)
    else:
        add_edges()
    return list(found.values())


async def catch_up(conn: Connection, world: World, news: News, spare: dict[int, Board]) -> None:
    """Apply others' commits to memory. `spare` has plans that are loaded already, and each is used if it is current."""
    if news.shared:
        await shared(conn, world)
    else:
        for spend in news.spends:
            world.held.spend(spend)
        for turn in news.turns:
            world.queue.set_turn(turn)
    for key in news.keys - {plan.key for plan in news.plans}:
        if key in world.boards:
            world.drop(world.boards[key])

    runs: defaultdict[int, list[_TaskRun]] = defaultdict(list)
    for run in news.runs:
        runs[run.plan].append(run)
    afresh = []
    for plan in news.plans:
        board = world.boards.get(plan.key)
        if plan.key in spare and spare[plan.key].plan == plan:
            world.put(spare.pop(plan.key))
        elif board and plan.key not in news.whole:
            _patch(board, plan, runs[plan.key])
        elif not plan.finished:
            afresh.append(plan)
        elif board:
            world.drop(board)
    for board in await boards(conn, afresh, World(world.now)) if afresh else ():
        world.put(board)


def _patch(board: Board, plan: Plan, runs: list[_TaskRun]) -> None:
    """Bring a plan in memory up to date. Each of `runs` holds one task that has changed."""
    board.world.freed.update(board.plan.resources if board.plan.ledger.kept else ())
    board.set_plan(plan)
    for run in sorted(runs, key=lambda run: run.tasks[0].n):
        board.load(run.tasks, run.live)
    for run in runs:
        if run.prerequisites is not None:
            board.load_edges(run.tasks[0].n, run.prerequisites.get(run.tasks[0].n, ()))
    board.world.stir(board)


async def fill(conn: Connection, unread: Unread) -> None:
    """Read what the core asked for. Raises Conflict if the plan has gone."""
    board, key, numbers = unread.board, unread.board.plan.key, list(unread.specs)
    if unread.attempts:
        tasks, serials = (array(list(column)) for column in zip(*unread.attempts, strict=True))
        found = await _read(conn, _ENDED, list[Attempt], key=key, tasks=tasks, serials=serials)
        board.ended |= dict.fromkeys(unread.attempts) | {(each.task, each.serial): each for each in found}
    elif numbers:
        for first in range(0, len(numbers), _SLICE):
            specs = await _read(conn, _SPECS, list[Spec], key=key, tasks=array(numbers[first : first + _SLICE]))
            if not specs:
                raise Conflict
            board.specs |= {spec.n: spec for spec in specs}
    elif text := await prepared(conn, _PLAN_SPEC, {"key": key}):
        board.plan_spec = msgspec.json.decode(text, type=PlanSpec)
    else:
        raise Conflict
