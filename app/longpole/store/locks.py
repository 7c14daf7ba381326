"""The lock order: the plan, then its workspace, its pools by name, and agents by name.

Each is taken in one statement at the start of a transaction, so none is ever taken out of order.
Only starting an attempt needs more than the plan: giving something back cannot break a rule.
"""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from longpole.store import prepared
from longpole.store.connection import Connection, Statement
from longpole.store.database import as_json

_PLAN = "SELECT {} FROM longpole.plans WHERE id = %(id)s FOR NO KEY UPDATE"
# Each step counts the one before it, which fixes the order in which they run.
_ALL = f"""
    WITH p AS MATERIALIZED ({_PLAN.format("workspace, pools, has_paths")}),
    workspace AS MATERIALIZED (
        SELECT pg_advisory_xact_lock(1819307884, hashtext(workspace)) FROM p WHERE has_paths OR %(paths)s),
    pools AS MATERIALIZED (
        SELECT FROM longpole.pools WHERE (SELECT count(*) FROM workspace) >= 0 AND name = ANY (
            (SELECT pools FROM p) || ARRAY(SELECT json_array_elements_text(%(pools)s::json)))
        ORDER BY name FOR NO KEY UPDATE),
    agents AS MATERIALIZED (
        SELECT FROM longpole.agents WHERE (SELECT count(*) FROM pools) >= 0
            AND name = ANY (ARRAY(SELECT json_array_elements_text(%(agents)s::json)))
        ORDER BY name FOR NO KEY UPDATE)
    SELECT (SELECT count(*) FROM workspace), (SELECT count(*) FROM pools), (SELECT count(*) FROM agents)"""


@asynccontextmanager
async def holding(conn: Connection, lock: Statement) -> AsyncIterator[None]:
    """A transaction that begins with taking this lock."""
    async with conn.transaction():
        await prepared.text(conn, *lock)
        yield


def plan(plan_id: str) -> Statement:
    return _PLAN.format("key"), {"id": plan_id}


def everything(plan_id: str, agents: Collection[str], pools: Collection[str] = (), *, paths: bool = False) -> Statement:
    """Lock the plan and all that its tasks can hold. `pools` and `paths` add to that."""
    return _ALL, {"id": plan_id, "agents": as_json(list(agents)), "pools": as_json(list(pools)), "paths": paths}
