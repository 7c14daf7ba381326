"""Reads of a plan's whole past. They come in pages, so that decoding one never holds up other requests for long."""

import asyncio
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from longpole.core.account.history import Hold, PastAttempt
from longpole.core.explain.past_rounds import Round
from longpole.core.model import Event, Plan, Terms
from longpole.core.state.holdings import Holder, claims_of
from longpole.store.database import Connection, value

_ROWS = 500  # of events or rounds, each the run of one transaction
_TASKS = 5_000

_EVENTS = f"""
    SELECT json_agg(r)::text FROM (
        SELECT seq AS place, at, events FROM longpole.events
        WHERE plan = %(key)s AND seq > %(after)s ORDER BY seq LIMIT {_ROWS}) r"""
_ROUNDS = f"""
    SELECT json_agg(r)::text FROM (
        SELECT number AS place, at, records FROM longpole.rounds
        WHERE plan = %(key)s AND number > %(after)s AND records::text ~ '"(passed|stops|cut)"'
        ORDER BY number LIMIT {_ROWS}) r"""
_ATTEMPTS = f"""
    SELECT json_agg(r)::text FROM (
        SELECT task, number, parent, agent, started_at, ended_at, ending, tokens, cost FROM longpole.attempts
        WHERE plan = %(key)s AND task >= %(first)s AND task < %(first)s + {_TASKS} ORDER BY task, serial) r"""
# The plans that share a pool or a workspace with this one, and were at work during its life.
_NEIGHBOURS = """
    SELECT key, id, workspace FROM longpole.plans p
    WHERE key = %(key)s OR (pools && %(pools)s::text[] OR (has_paths AND workspace = %(workspace)s)) AND (
        running > 0 OR (SELECT at FROM longpole.events WHERE plan = p.key ORDER BY seq DESC LIMIT 1) > %(start)s)"""
_HOLDS = f"""
    SELECT json_agg(r)::text FROM (
        SELECT p.id AS plan, p.workspace, t.id AS task, t.terms, a.delegated, a.started_at, a.ended_at
        FROM ({_NEIGHBOURS}) p,
        LATERAL (
            SELECT * FROM longpole.attempts WHERE plan = p.key AND (plan <> %(key)s OR parent IS NOT NULL)
                AND started_at < %(end)s AND coalesce(ended_at, 'infinity') > greatest(%(start)s, started_at)
            OFFSET 0) a,
        LATERAL (SELECT id, terms FROM longpole.tasks WHERE plan = a.plan AND n = a.task LIMIT 1) t) r"""


class _Run(Struct):
    place: int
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


async def _runs(conn: Connection, query: str, key: int) -> AsyncIterator[_Run]:
    after = 0
    while text := await value(conn, query, {"key": key, "after": after}):
        for run in msgspec.json.decode(text, type=list[_Run]):
            after = run.place
            yield run


async def events(conn: Connection, plan: Plan) -> list[tuple[datetime, Event]]:
    return [(run.at, event) async for run in _runs(conn, _EVENTS, plan.key) for event in run.events]


async def refusing_rounds(conn: Connection, plan: Plan) -> list[tuple[datetime, Round]]:
    """Those that held back a task, and some that did not."""
    return [(run.at, record) async for run in _runs(conn, _ROUNDS, plan.key) for record in run.records]


async def attempts(conn: Connection, plan: Plan) -> list[PastAttempt]:
    found = []
    for first in range(0, plan.ledger.size, _TASKS):
        text = await value(conn, _ATTEMPTS, {"key": plan.key, "first": first})
        found += msgspec.json.decode(text or "[]", type=list[PastAttempt])
    return found


async def holds(conn: Connection, plan: Plan, end: datetime) -> list[Hold]:
    """What other plans' attempts, and delegated ones, held from the plan's creation to `end`."""
    if not (plan.pools or plan.has_paths):
        return []
    scope = {"pools": list(plan.pools), "workspace": plan.workspace if plan.has_paths else None}
    text = await value(conn, _HOLDS, {"key": plan.key, "start": plan.created_at, "end": end, **scope})
    return await asyncio.to_thread(_holds, text or "[]")


def _holds(text: str) -> list[Hold]:
    found = []
    for row in msgspec.json.decode(text, type=list[_Held]):
        own = row.delegated is None
        takes = claims_of(row.terms, row.workspace).takes if own else (row.delegated or {}).get("takes", {}).items()
        found.append(Hold(Holder(row.plan, row.task), tuple(takes), row.started_at, row.ended_at))
    return found
