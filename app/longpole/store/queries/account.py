"""Reads of a plan's whole past, and of what other plans did meanwhile."""

from collections.abc import AsyncIterator, Mapping
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct

from longpole.core import limits
from longpole.core.account.rewind import Holding, PastAttempt, PoolPause
from longpole.core.explain.past_rounds import Round
from longpole.core.model import Agent, Event, Plan, Terms
from longpole.core.state.holdings import Holder, claims_of
from longpole.store.database import Connection, structs

_ROWS = 500  # of events or rounds, each the run of one transaction
_TASKS = 5_000

_EVENTS = f"""
    SELECT seq AS cursor, at, events FROM longpole.events
    WHERE plan = %(key)s AND seq > %(after)s ORDER BY seq LIMIT {_ROWS}"""
_ROUNDS = f"""
    SELECT number AS cursor, at, records FROM longpole.rounds
    WHERE plan = %(key)s AND number > %(after)s AND records::text ~ '"(passed|stops|cut)"'
    ORDER BY number LIMIT {_ROWS}"""
_ATTEMPTS = f"""
    SELECT task, number, parent, agent, started_at, ended_at, ending, tokens, cost FROM longpole.attempts
    WHERE plan = %(key)s AND task >= %(first)s AND task < %(first)s + {_TASKS} ORDER BY task, serial"""
# The plans that share a pool or a workspace with this one, and were at work during its life.
_NEIGHBOURS = """
    SELECT key, id, workspace FROM longpole.plans p
    WHERE key = %(key)s OR (pools && %(pools)s::text[] OR (has_paths AND workspace = %(workspace)s)) AND (
        running > 0 OR (SELECT at FROM longpole.events WHERE plan = p.key ORDER BY seq DESC LIMIT 1) >= %(start)s)"""
_HOLDS = f"""
    SELECT p.id AS plan, p.workspace, t.id AS task, t.terms, a.delegated, a.started_at, a.ended_at
    FROM ({_NEIGHBOURS}) p,
    LATERAL (
        SELECT * FROM longpole.attempts WHERE plan = p.key AND (plan <> %(key)s OR parent IS NOT NULL)
            AND started_at < %(end)s AND coalesce(ended_at, 'infinity') >= %(start)s
            AND ending IS DISTINCT FROM 'done_elsewhere'
        OFFSET 0) a,
    LATERAL (SELECT id, terms FROM longpole.tasks WHERE plan = a.plan AND n = a.task LIMIT 1) t"""
_PAUSES = f"""
    SELECT p.id AS plan, e.at, e.events FROM ({_NEIGHBOURS}) p, LATERAL (
        SELECT at, events FROM longpole.events
        WHERE plan = p.key AND at BETWEEN %(start)s AND %(end)s AND events::text LIKE '%%"pool.paused"%%') e"""
# The attempts of other plans by workers that named no plan. A plan's latest rounds tell which workers those were.
# Postgres refuses to look into JSON that has a NUL anywhere, as the question in a reason may.
_RIVALS = r"""
    SELECT p.id AS plan, t.id AS task, a.agent, w.capabilities, a.started_at, a.ended_at
    FROM longpole.plans p,
    LATERAL (
        SELECT DISTINCT ON (1) pick->>2 AS agent, record->'request'->'capabilities' AS capabilities
        FROM (
            SELECT records FROM longpole.rounds WHERE plan = p.key AND at BETWEEN %(start)s AND %(end)s
            ORDER BY number DESC LIMIT 200) latest,
            json_array_elements(replace(records::text, '\u0000', '\u0001')::json) record,
            json_array_elements(record->'picks') pick
        WHERE record->'request'->>'across' = 'workspaces'
            OR (record->'request'->>'across' = 'plans' AND p.workspace = %(workspace)s)) w,
    LATERAL (
        SELECT * FROM longpole.attempts WHERE plan = p.key AND parent IS NULL
            AND agent IS NOT DISTINCT FROM w.agent AND started_at BETWEEN %(start)s AND %(end)s OFFSET 0) a,
    LATERAL (SELECT id FROM longpole.tasks WHERE plan = a.plan AND n = a.task LIMIT 1) t
    WHERE p.key <> %(key)s AND p.created_at <= %(end)s AND (p.ledger->>'asked_at')::timestamptz >= %(start)s
    LIMIT 200000"""


class _PastRun(Struct):
    cursor: int
    at: datetime
    events: list[Event] = []
    records: list[Round] = []


class _Held(Struct):
    plan: str
    workspace: str
    task: str
    terms: Terms
    delegated: dict[str, Any] | None
    started_at: datetime
    ended_at: datetime | None


class _Paused(Struct):
    plan: str
    at: datetime
    events: list[Event]


class _Rival(Struct):
    plan: str
    task: str
    agent: str | None
    capabilities: tuple[str, ...] | None
    started_at: datetime
    ended_at: datetime | None


async def _runs(conn: Connection, query: str, key: int) -> AsyncIterator[_PastRun]:
    after = 0
    while runs := await structs(conn, _PastRun, query, {"key": key, "after": after}):
        for run in runs:
            after = run.cursor
            yield run


async def events(conn: Connection, plan: Plan) -> list[tuple[datetime, Event]]:
    return [(run.at, event) async for run in _runs(conn, _EVENTS, plan.key) for event in run.events]


async def refusing_rounds(conn: Connection, plan: Plan) -> list[tuple[datetime, Round]]:
    """The rounds that held back a task, with any others that are stored in the same row."""
    return [(run.at, record) async for run in _runs(conn, _ROUNDS, plan.key) for record in run.records]


async def attempts(conn: Connection, plan: Plan) -> list[PastAttempt]:
    found = []
    for first in range(0, plan.ledger.size, _TASKS):
        found += await structs(conn, PastAttempt, _ATTEMPTS, {"key": plan.key, "first": first})
    return found


def _scope(plan: Plan, earlier: float, end: datetime) -> dict[str, Any]:
    """The parameters that select what other plans did, from `earlier` seconds before this one's creation to `end`."""
    start, workspace = plan.created_at - timedelta(seconds=earlier), plan.workspace if plan.has_paths else None
    return {"key": plan.key, "start": start, "end": end, "pools": list(plan.pools), "workspace": workspace}


async def holds(conn: Connection, plan: Plan, end: datetime, window: float) -> list[Holding]:
    """The pools and paths that other plans' attempts, and delegated ones, had. `window` is the longest of its rates."""
    found = []
    for row in await structs(conn, _Held, _HOLDS, _scope(plan, window, end)) if plan.pools or plan.has_paths else ():
        own = row.delegated is None
        takes = claims_of(row.terms, row.workspace).takes if own else (row.delegated or {}).get("takes", {}).items()
        found.append(Holding(Holder(row.plan, row.task), tuple(takes), row.started_at, row.ended_at))
    return found


async def pauses(conn: Connection, plan: Plan, end: datetime) -> list[PoolPause]:
    found = await structs(conn, _Paused, _PAUSES, _scope(plan, limits.PAUSE_SECONDS, end)) if plan.pools else []
    return [
        PoolPause(event.data["pool"], Holder(row.plan, event.task), row.at, datetime.fromisoformat(event.data["until"]))
        for row in found
        for event in row.events
        if event.type == "pool.paused" and event.task and event.data
    ]


async def rivals(conn: Connection, plan: Plan, end: datetime, registered: Mapping[str, Agent]) -> list[Holding]:
    """The attempts of other plans that had a worker which this plan could have had."""
    found = []
    for row in await structs(conn, _Rival, _RIVALS, _scope(plan, 0, end) | {"workspace": plan.workspace}):
        known = registered.get(row.agent or "", Agent(None)).capabilities
        worker = Agent(row.agent, known + (row.capabilities or ()))
        found.append(Holding(Holder(row.plan, row.task), (), row.started_at, row.ended_at, worker))
    return found
