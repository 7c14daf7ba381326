"""Queries on plans as wholes."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

import msgspec
import sqlmodel
from msgspec import Struct
from sqlalchemy import ClauseElement, DateTime, Float, cast
from sqlalchemy.dialects import postgresql
from sqlmodel import col, func, literal_column, not_, select, update

from longpole.core.model import Plan
from longpole.core.scheduling.across_plans import HIGHEST_FIRST, ORDER, Offer
from longpole.store import prepared, tables
from longpole.store.connection import Connection
from longpole.store.database import as_json, rows, value
from longpole.store.tables import Events, Plans, PlanSpecs

NOW = literal_column("(SELECT at FROM longpole.now)", DateTime(timezone=True))
# With the states as constants, so that the index `plans_open` applies.
UNFINISHED = col(Plans.state).not_in([literal_column("'succeeded'"), literal_column("'cancelled'")])
_BULK_TABLES = tables.Holdings, tables.Attempts, tables.Edges, tables.Specs, tables.Tasks, Events, tables.Rounds


class PlanSpec(Struct):
    """What a plan says in words. It is kept apart from the row that every transaction rewrites."""

    title: str = ""
    description: str = ""
    defaults: dict[str, Any] = {}


async def _one(conn: Connection, query: ClauseElement) -> Any:
    """The only column of the only row, or None."""
    return next((cell for row in await rows(conn, query) for cell in row.values()), None)


async def now(conn: Connection) -> datetime:
    found: datetime = await _one(conn, select(NOW))
    return found


async def insert(conn: Connection, plan: Plan) -> bool:
    """Give the plan its row and its key. False if its id is taken."""
    columns = ", ".join(Plan.__struct_fields__[1:])
    query = f"""
        INSERT INTO longpole.plans ({columns})
        SELECT {columns} FROM json_populate_record(NULL::longpole.plans, %(plan)s::json)
        ON CONFLICT (id) DO NOTHING RETURNING key"""
    plan.key = await value(conn, query, {"plan": as_json(plan)}) or 0
    return bool(plan.key)


async def key_of(conn: Connection, plan_id: str) -> int | None:
    found: int | None = await _one(conn, select(Plans.key).where(Plans.id == plan_id))
    return found


async def id_of(conn: Connection, key: int) -> str | None:
    found: str | None = await _one(conn, select(Plans.id).where(Plans.key == key))
    return found


async def spec(conn: Connection, key: int) -> PlanSpec:
    query = select(PlanSpecs.title, PlanSpecs.description, PlanSpecs.defaults).where(PlanSpecs.plan == key)
    [row] = await rows(conn, query)
    return PlanSpec(row["title"], row["description"], msgspec.json.decode(row["defaults"]))


async def text_bytes(conn: Connection, key: int) -> int:
    """A lower bound on the size of the text in a plan's tasks and attempts, found without reading that text."""
    query = """
        SELECT (SELECT coalesce(sum(octet_length(title) + octet_length(description) + coalesce(octet_length(meta), 0)
                    + pg_column_size(given) + pg_column_size(notes)), 0)
                FROM longpole.specs WHERE plan = %(key)s)
            + (SELECT coalesce(sum(coalesce(octet_length(output), 0) + coalesce(octet_length(evidence), 0)
                    + coalesce(octet_length(error), 0)), 0)
                FROM longpole.attempts WHERE plan = %(key)s)"""
    return int(await value(conn, query, {"key": key}))


async def set_spec(conn: Connection, key: int, new: PlanSpec) -> None:
    fields = {"title": new.title, "description": new.description, "defaults": as_json(new.defaults)}
    query = postgresql.insert(PlanSpecs).values(plan=key, **fields)
    await rows(conn, query.on_conflict_do_update(index_elements=["plan"], set_=fields))


async def source(conn: Connection, key: int) -> str | None:
    found: str | None = await _one(conn, select(PlanSpecs.source).where(PlanSpecs.plan == key))
    return found


async def set_source(conn: Connection, key: int, text: str) -> None:
    await rows(conn, update(PlanSpecs).where(col(PlanSpecs.plan) == key).values(source=text))


async def page(
    conn: Connection, after: int, most: int, state: str | None, workspace: str | None
) -> tuple[list[tuple[Plan, str]], int]:
    """Plans with their titles, oldest first, and how many match in all."""
    filters = {name: wanted for name, wanted in {"state": state, "workspace": workspace}.items() if wanted is not None}
    title = select(PlanSpecs.title).where(PlanSpecs.plan == Plans.key).scalar_subquery().label("title")
    query = select(Plans, title).filter_by(**filters).where(Plans.key > after).order_by(col(Plans.key)).limit(most)
    found = [(msgspec.convert(row, Plan), row["title"]) for row in await rows(conn, query)]
    return found, await _one(conn, select(func.count()).select_from(Plans).filter_by(**filters))


async def delete(conn: Connection, key: int) -> None:
    for table in _BULK_TABLES:
        await rows(conn, sqlmodel.delete(table).filter_by(plan=key))
    await rows(conn, sqlmodel.delete(Plans).filter_by(key=key))


# Every dispatch that names no plan runs the next two, so they are prepared.
_IN_WORKSPACE = "workspace = coalesce(%(workspace)s, workspace)"
_WANTED = f"{_IN_WORKSPACE} AND id NOT IN (SELECT json_array_elements_text(%(excluded)s::json))"
_BEST_FIRST = ", ".join(f"{name} {'DESC' if way == HIGHEST_FIRST else 'ASC'}" for name, way in ORDER.items())
OFFERS = f"""
    SELECT json_agg(o)::text FROM (
        SELECT key, id, priority, running, coalesce((ledger->'counts'->>'ready')::int, 0) AS ready FROM (
            (SELECT * FROM longpole.plans WHERE offering AND {_WANTED} ORDER BY {_BEST_FIRST} LIMIT %(most)s::int)
            UNION ALL
            (SELECT * FROM longpole.plans WHERE due_at <= (SELECT at FROM longpole.now)
                AND NOT offering AND state = 'active' AND {_WANTED} LIMIT %(most)s::int)) p) o"""
_OPEN = f"""
    SELECT json_agg(p)::text FROM (
        SELECT * FROM longpole.plans WHERE state NOT IN ('succeeded', 'cancelled') AND {_IN_WORKSPACE}
        ORDER BY running = 0, key LIMIT %(most)s::int) p"""


async def offers(conn: Connection, workspace: str | None, excluded: Collection[str], most: int) -> list[Offer]:
    """The best `most` plans that offer work, and those with an overdue lease, in no order and without a lock."""
    params = {"workspace": workspace, "excluded": as_json(list(excluded)), "most": most}
    return msgspec.json.decode(await prepared.text(conn, OFFERS, params) or "[]", type=list[Offer])


async def open_plans(conn: Connection, workspace: str | None, most: int) -> list[Plan]:
    """Unfinished plans, those with running tasks first."""
    text = await prepared.text(conn, _OPEN, {"workspace": workspace, "most": most})
    return msgspec.json.decode(text or "[]", type=list[Plan])


async def deadlines(conn: Connection, most: int) -> list[tuple[str, float]]:
    """The plans that are due first, each with the seconds until then."""
    due_at = col(Plans.due_at)
    seconds = cast(func.extract("epoch", due_at - NOW), Float).label("seconds")
    query = select(Plans.id, seconds).where(due_at.is_not(None)).order_by(due_at).limit(most)
    return [(row["id"], row["seconds"]) for row in await rows(conn, query)]


async def finished(conn: Connection, days: float) -> dict[str, int]:
    """The versions of finished plans whose last event is at least this old."""
    last = select(Events.at).where(Events.plan == Plans.key).order_by(col(Events.seq).desc()).limit(1).scalar_subquery()
    query = select(Plans.id, Plans.version).where(not_(UNFINISHED), last <= NOW - timedelta(days=days))
    return {row["id"]: row["version"] for row in await rows(conn, query.order_by(col(Plans.key)))}
