"""The dashboard's reads. Each takes a bounded slice of a plan, however many edges its tasks have."""

from collections.abc import Collection
from typing import Any

import msgspec
from sqlmodel import and_, case, col, func, or_, select

from longpole.core.model import Plan, State
from longpole.store.database import Connection, rows
from longpole.store.tables import Plans, PlanSpecs

Row = dict[str, Any]
_TITLE = "left(title, 480) AS title"


async def plans(
    conn: Connection, text: str, states: Collection[State], most: int
) -> tuple[list[tuple[Plan, str]], int]:
    """The plans whose id or title holds the text, the most pressing first, with their titles, and how many match."""
    state, title = col(Plans.state), func.left(PlanSpecs.title, 480)
    ledger = col(Plans.ledger)
    needs_person = and_(state == "active", or_(ledger["needs"].as_integer() > 0, ledger["halts"].is_not(None)))
    urgency = case(
        (state == "stuck", 0),
        (state.in_(["succeeded", "cancelled"]), 4),
        (needs_person, 1),
        (col(Plans.running) > 0, 2),
        else_=3,
    )
    holds_text = (func.strpos(func.lower(each), func.lower(text)) > 0 for each in (Plans.id, PlanSpecs.title))
    query = (
        select(Plans, title.label("title"), func.count().over().label("total"))
        .join_from(Plans, PlanSpecs)
        .where(or_(*holds_text), state.in_(states))
        .order_by(urgency, col(Plans.key).desc())
        .limit(most)
    )
    found = await rows(conn, query)
    listed = [(msgspec.convert(row, Plan), row["title"]) for row in found]
    return listed, found[0]["total"] if found else 0


async def states(conn: Connection) -> dict[State, int]:
    found = await rows(conn, select(Plans.state, func.count().label("plans")).group_by(Plans.state))
    return {row["state"]: row["plans"] for row in found}


async def titles_across(conn: Connection, tasks: Collection[tuple[int, int]]) -> dict[tuple[int, int], str]:
    """By a plan's key and a task's `n`."""
    query = f"""
        SELECT w.*, title FROM unnest(%(keys)s::bigint[], %(tasks)s::int[]) AS w (key, n),
        LATERAL (SELECT {_TITLE} FROM longpole.specs WHERE plan = w.key AND n = w.n LIMIT 1) s"""
    found = await rows(conn, query, {"keys": [key for key, _ in tasks], "tasks": [n for _, n in tasks]})
    return {(row["key"], row["n"]): row["title"] for row in found}


async def titles(conn: Connection, key: int, tasks: Collection[int]) -> dict[int, str]:
    return {n: title for (_, n), title in (await titles_across(conn, [(key, n) for n in tasks])).items()}


async def matching(conn: Connection, key: int, text: str, most: int) -> list[int]:
    """The first tasks whose id or title holds the text. This may scan the plan's titles."""
    query = """
        SELECT n FROM longpole.specs
        WHERE plan = %(key)s AND (strpos(lower(id COLLATE "default"), lower(%(text)s)) > 0
            OR strpos(lower(title), lower(%(text)s)) > 0)
        ORDER BY n LIMIT %(most)s::int"""
    return [row["n"] for row in await rows(conn, query, {"key": key, "text": text, "most": most})]


async def latest_attempts(conn: Connection, key: int, tasks: Collection[int], each: int, most: int) -> list[Row]:
    """The last few attempts of each of these tasks: live ones first, then the newest."""
    query = """
        SELECT a.* FROM unnest(%(tasks)s::int[]) AS w (n), LATERAL (
            SELECT task, serial, number, parent, agent, ending, started_at, ended_at FROM longpole.attempts
            WHERE plan = %(key)s AND task = w.n ORDER BY serial DESC LIMIT %(each)s::int) a
        ORDER BY ended_at IS NULL DESC, started_at DESC, task DESC, serial DESC LIMIT %(most)s::int"""
    return await rows(conn, query, {"key": key, "tasks": list(tasks), "each": each, "most": most})
