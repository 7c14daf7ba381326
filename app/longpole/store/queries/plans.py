"""Queries on plans as wholes."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from longpole.core.model import Plan
from longpole.store import prepared
from longpole.store.connection import Connection
from longpole.store.database import as_json, rows, value

_BULK_TABLES = ("holdings", "attempts", "edges", "specs", "tasks", "events", "rounds")


class PlanSpec(Struct):
    """What a plan says in words, which rounds do not read."""

    title: str = ""
    description: str = ""
    defaults: dict[str, Any] = {}


class Offer(Struct):
    key: int
    id: str
    priority: int
    running: int
    ready: int


async def now(conn: Connection) -> datetime:
    found: datetime = await value(conn, "SELECT at FROM longpole.now")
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
    found: int | None = await value(conn, "SELECT key FROM longpole.plans WHERE id = %(id)s", {"id": plan_id})
    return found


async def id_of(conn: Connection, key: int) -> str | None:
    found: str | None = await value(conn, "SELECT id FROM longpole.plans WHERE key = %(key)s", {"key": key})
    return found


async def spec(conn: Connection, key: int) -> PlanSpec:
    query = "SELECT title, description, defaults FROM longpole.plan_specs WHERE plan = %(key)s"
    [row] = await rows(conn, query, {"key": key})
    return PlanSpec(row["title"], row["description"], msgspec.json.decode(row["defaults"]))


async def set_spec(conn: Connection, key: int, new: PlanSpec) -> None:
    await conn.execute(
        """INSERT INTO longpole.plan_specs (plan, title, description, defaults) VALUES (%s, %s, %s, %s)
        ON CONFLICT (plan) DO UPDATE
        SET title = excluded.title, description = excluded.description, defaults = excluded.defaults""",
        [key, new.title, new.description, as_json(new.defaults)],
    )


async def source(conn: Connection, key: int) -> str | None:
    query = "SELECT source FROM longpole.plan_specs WHERE plan = %(key)s"
    found: str | None = await value(conn, query, {"key": key})
    return found


async def set_source(conn: Connection, key: int, text: str) -> None:
    await conn.execute("UPDATE longpole.plan_specs SET source = %s WHERE plan = %s", [text, key])


async def page(
    conn: Connection, after: int, most: int, state: str | None, workspace: str | None
) -> tuple[list[tuple[Plan, str]], int]:
    """Plans with their titles, oldest first, and how many match in all."""
    where = "state = coalesce(%(state)s, state) AND workspace = coalesce(%(workspace)s, workspace)"
    params = {"after": after, "most": most, "state": state, "workspace": workspace}
    query = f"""
        SELECT to_json(p)::text AS plan, (SELECT title FROM longpole.plan_specs WHERE plan = p.key) AS title
        FROM longpole.plans p WHERE key > %(after)s AND {where} ORDER BY key LIMIT %(most)s"""
    found = [(msgspec.json.decode(r["plan"], type=Plan), r["title"]) for r in await rows(conn, query, params)]
    return found, await value(conn, f"SELECT count(*) FROM longpole.plans WHERE {where}", params)


async def delete(conn: Connection, key: int) -> None:
    for table in _BULK_TABLES:
        await conn.execute(f"DELETE FROM longpole.{table} WHERE plan = %s", [key])
    await conn.execute("DELETE FROM longpole.plans WHERE key = %s", [key])


async def offers(conn: Connection, workspace: str | None, tried: Collection[str], most: int) -> list[Offer]:
    """The best plans to ask for work, read without a lock. One with an overdue lease may have some too."""
    where = """
        workspace = coalesce(%(workspace)s, workspace)
        AND id NOT IN (SELECT json_array_elements_text(%(tried)s::json))"""
    query = f"""
        SELECT json_agg(o ORDER BY priority DESC, running, key)::text FROM (
            SELECT key, id, priority, running, coalesce((ledger->'counts'->>'ready')::int, 0) AS ready FROM (
                (SELECT * FROM longpole.plans WHERE offering AND {where}
                 ORDER BY priority DESC, running, key LIMIT %(most)s::int)
                UNION ALL
                (SELECT * FROM longpole.plans WHERE due_at <= (SELECT at FROM longpole.now)
                    AND NOT offering AND state = 'active' AND {where} LIMIT %(most)s::int)) p) o"""
    params = {"workspace": workspace, "tried": as_json(list(tried)), "most": most}
    return msgspec.json.decode(await prepared.text(conn, query, params) or "[]", type=list[Offer])


async def open_plans(conn: Connection, workspace: str | None, most: int) -> list[Plan]:
    """Unfinished plans, those with running tasks first."""
    query = """
        SELECT json_agg(p)::text FROM (
            SELECT * FROM longpole.plans WHERE state NOT IN ('succeeded', 'cancelled')
                AND workspace = coalesce(%(workspace)s, workspace)
            ORDER BY running = 0, key LIMIT %(most)s::int) p"""
    text = await value(conn, query, {"workspace": workspace, "most": most})
    return msgspec.json.decode(text or "[]", type=list[Plan])


async def deadlines(conn: Connection, most: int) -> list[tuple[str, float]]:
    """The plans that are due first, each with the seconds until then."""
    query = """
        SELECT id, extract(epoch FROM due_at - (SELECT at FROM longpole.now))::float8 AS seconds
        FROM longpole.plans WHERE due_at IS NOT NULL ORDER BY due_at LIMIT %(most)s::int"""
    return [(row["id"], row["seconds"]) for row in await rows(conn, query, {"most": most})]


async def finished(conn: Connection, days: float) -> dict[str, int]:
    """The versions of finished plans whose last event is at least this old."""
    query = """
        SELECT id, version FROM longpole.plans p WHERE state IN ('succeeded', 'cancelled')
            AND (SELECT at FROM longpole.events WHERE plan = p.key ORDER BY seq DESC LIMIT 1)
                <= (SELECT at FROM longpole.now) - %(days)s * interval '24 hours'
        ORDER BY key"""
    return {row["id"]: row["version"] for row in await rows(conn, query, {"days": days})}
