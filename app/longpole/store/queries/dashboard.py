"""The dashboard's reads. Each takes a bounded slice of a plan, however many edges its tasks have."""

from collections.abc import Collection
from typing import Any

import msgspec
from sqlmodel import and_, case, col, func, or_, select

from longpole.core.model import Plan, State
from longpole.store.connection import Connection
from longpole.store.database import rows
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


async def waiting(conn: Connection, most: int) -> tuple[dict[str, int], bool]:
    """How many ready tasks of active plans use each pool, and whether some plan has more than the `most` read of it."""
    query = """
        SELECT pool, count(*) AS tasks, bool_or((ledger->'counts'->>'ready')::int > %(most)s) AS partial
        FROM longpole.plans p,
            LATERAL (SELECT terms FROM longpole.tasks WHERE plan + 0 = p.key AND status = 'ready' LIMIT %(most)s) t,
            json_object_keys(terms->'uses') AS pool
        WHERE state = 'active' AND pools <> '{}' GROUP BY pool"""
    found = await rows(conn, query, {"most": most})
    return {row["pool"]: row["tasks"] for row in found}, any(row["partial"] for row in found)


async def neighbours(conn: Connection, key: int, tasks: Collection[int], most: int) -> list[tuple[int, int]]:
    """Edges as (prerequisite, task): the first few that lead to each of these tasks, and from it."""
    query = """
        SELECT e.* FROM unnest(%(tasks)s::int[]) AS w (n), LATERAL (
            (SELECT depends_on, task FROM longpole.effective_edges
             WHERE plan = %(key)s AND task = w.n ORDER BY depends_on LIMIT %(most)s::int)
            UNION ALL
            (SELECT depends_on, task FROM longpole.effective_edges
             WHERE plan + 0 = %(key)s AND depends_on + 0 = w.n ORDER BY task + 0 LIMIT %(most)s::int)) e"""
    found = await rows(conn, query, {"key": key, "tasks": list(tasks), "most": most})
    return [(row["depends_on"], row["task"]) for row in found]


async def titles(conn: Connection, key: int, tasks: Collection[int]) -> dict[int, str]:
    query = f"""
        SELECT w.n, title FROM unnest(%(tasks)s::int[]) AS w (n),
        LATERAL (SELECT {_TITLE} FROM longpole.specs WHERE plan = %(key)s AND n = w.n LIMIT 1) s"""
    return {row["n"]: row["title"] for row in await rows(conn, query, {"key": key, "tasks": list(tasks)})}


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


async def live_attempts(conn: Connection, plan_id: str | None, most: int) -> list[Row]:
    """In the order of the index `attempts_live`, so that no ended attempt is read."""
    query = """
        SELECT (SELECT id FROM longpole.plans WHERE key = a.plan) AS plan,
            (SELECT id FROM longpole.tasks WHERE plan = a.plan AND n = a.task) AS task,
            (SELECT left(title, 480) FROM longpole.specs WHERE plan = a.plan AND n = a.task) AS title,
            parent IS NOT NULL AS delegated, agent,
            (SELECT true FROM longpole.agents WHERE name = a.agent) IS NOT NULL AS registered,
            extract(epoch FROM (SELECT at FROM longpole.now) - started_at)::float AS elapsed_seconds,
            extract(epoch FROM (SELECT at FROM longpole.now) - seen_at)::float AS silent_seconds,
            extract(epoch FROM (SELECT at FROM longpole.now) - progress_at)::float AS progress_age_seconds,
            progress, tokens
        FROM longpole.attempts a
        WHERE ending IS NULL
            AND (%(plan)s::text IS NULL OR a.plan + 0 = (SELECT key FROM longpole.plans WHERE id = %(plan)s))
        ORDER BY agent LIMIT %(most)s::int"""
    return await rows(conn, query, {"plan": plan_id, "most": most})
