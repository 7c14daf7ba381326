"""Queries on plans as wholes."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

import msgspec
from sqlalchemy import ARRAY, ClauseElement, ColumnElement, DateTime, String, any_, literal
from sqlmodel import col, func, literal_column, not_, select, true, update

from longpole.core.model import Plan
from longpole.store.database import Connection, rows, value
from longpole.store.tables import EventsTable, PlanSpecsTable, PlansTable

NOW = literal_column("(SELECT at FROM longpole.now)", DateTime(timezone=True))
# With the states as constants, so that the index `plans_unfinished` applies.
UNFINISHED = col(PlansTable.state).not_in([literal_column("'succeeded'"), literal_column("'cancelled'")])


def within(workspaces: Collection[str] | None) -> ColumnElement[bool]:
    return true() if workspaces is None else col(PlansTable.workspace) == any_(literal(list(workspaces), ARRAY(String)))


async def _one(conn: Connection, query: ClauseElement) -> Any:
    """The only column of the only row, or None."""
    return next((cell for row in await rows(conn, query) for cell in row.values()), None)


async def now(conn: Connection) -> datetime:
    found: datetime = await value(conn, "SELECT at FROM longpole.now")
    return found


async def require_writable(conn: Connection) -> None:
    """Fails as a write would on a server that has become read-only."""
    await conn.execute("DELETE FROM longpole.clock WHERE false")


async def new_key(conn: Connection) -> int:
    return int(await value(conn, "SELECT nextval(pg_get_serial_sequence('longpole.plans', 'key'))"))


async def key_of(conn: Connection, plan_id: str) -> int | None:
    found: int | None = await _one(conn, select(PlansTable.key).where(PlansTable.id == plan_id))
    return found


async def ids_within(conn: Connection, workspaces: Collection[str]) -> set[str]:
    return {row["id"] for row in await rows(conn, select(PlansTable.id).where(within(workspaces)))}


async def id_of(conn: Connection, key: int) -> str | None:
    found: str | None = await _one(conn, select(PlansTable.id).where(PlansTable.key == key))
    return found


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


async def source(conn: Connection, key: int) -> str | None:
    found: str | None = await _one(conn, select(PlanSpecsTable.source).where(PlanSpecsTable.plan == key))
    return found


async def set_source(conn: Connection, key: int, text: str) -> None:
    await rows(conn, update(PlanSpecsTable).where(col(PlanSpecsTable.plan) == key).values(source=text))


async def page(
    conn: Connection,
    after: int,
    most: int,
    state: str | None,
    workspaces: Collection[str] | None,
    key: int | None = None,
) -> tuple[list[tuple[Plan, str]], int]:
    """Plans with their titles, oldest first, and how many match in all."""
    filters = [within(workspaces)]
    filters += [col(PlansTable.state) == state] if state else []
    filters += [col(PlansTable.key) == key] if key else []
    title = select(PlanSpecsTable.title).where(PlanSpecsTable.plan == PlansTable.key).scalar_subquery().label("title")
    query = select(PlansTable, title).where(*filters, PlansTable.key > after).order_by(col(PlansTable.key)).limit(most)
    found = [(msgspec.convert(row, Plan), row["title"]) for row in await rows(conn, query)]
    return found, await _one(conn, select(func.count()).select_from(PlansTable).where(*filters))


async def finished(conn: Connection, days: float, *, stuck: bool = False) -> dict[str, int]:
    """The versions of finished plans, and if asked of stuck ones, whose last event is at least this old."""
    last = (
        select(EventsTable.at)
        .where(EventsTable.plan == PlansTable.key)
        .order_by(col(EventsTable.seq).desc())
        .limit(1)
        .scalar_subquery()
    )
    ended = not_(UNFINISHED) | (col(PlansTable.state) == "stuck") if stuck else not_(UNFINISHED)
    query = select(PlansTable.id, PlansTable.version).where(ended, last <= NOW - timedelta(days=days))
    return {row["id"]: row["version"] for row in await rows(conn, query.order_by(col(PlansTable.key)))}
