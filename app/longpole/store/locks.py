"""The lock order: the plan, then its pools and paths by name, then agents by name.

A statement here takes the first of them, and sql/write.sql any that are left.
Only starting an attempt needs more than the plan: giving something back cannot break a rule.
"""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

import msgspec

from longpole.core.scheduling.holdings import AGENT, POOL, WORKSPACE
from longpole.store import prepared
from longpole.store.connection import Connection, Statement
from longpole.store.database import as_json

_PLAN = "SELECT {} FROM longpole.plans WHERE id = %(id)s FOR NO KEY UPDATE"
# Locking a resource raises its version, which tells every board that has read it that it may have changed.
_RESOURCES = """
    WITH locked AS (
        INSERT INTO longpole.resources AS old SELECT name COLLATE "C", 1 FROM {} ORDER BY starts_with(name, 'agent'), 1
        ON CONFLICT (name) DO UPDATE SET version = old.version + 1 RETURNING name)
    SELECT json_agg(name) FROM locked"""
_OF_PLAN = f"""
    ({_PLAN.format("workspace, pools, has_paths")}) p, LATERAL (
        SELECT '{POOL}' || unnest(pools || ARRAY(SELECT json_array_elements_text(%(pools)s::json))) AS name
        UNION SELECT '{WORKSPACE}' || workspace WHERE has_paths OR %(paths)s
        UNION SELECT '{AGENT}' || name FROM longpole.agents
            WHERE name = ANY (ARRAY(SELECT json_array_elements_text(%(agents)s::json)))) r"""


@asynccontextmanager
async def holding(conn: Connection, lock: Statement) -> AsyncIterator[set[str]]:
    """A transaction that begins with taking this lock. Gives the resources that are locked."""
    async with conn.transaction():
        yield msgspec.json.decode(await prepared.text(conn, *lock) or b"[]", type=set[str])


def plan(plan_id: str) -> Statement:
    return _PLAN.format("NULL"), {"id": plan_id}


def everything(plan_id: str, agents: Collection[str], pools: Collection[str] = (), *, paths: bool = False) -> Statement:
    """Lock the plan and all that its tasks can hold. `pools` and `paths` add to that."""
    params = {"id": plan_id, "agents": as_json(list(agents)), "pools": as_json(list(pools)), "paths": paths}
    return _RESOURCES.format(_OF_PLAN), params


async def resource(conn: Connection, name: str) -> None:
    """Call in the transaction that changes a pool or an agent, before the change."""
    await prepared.text(conn, _RESOURCES.format("(SELECT %(name)s::text AS name) r"), {"name": name})


async def new_agent(conn: Connection) -> None:
    """Call before an agent's first registration. Waits for the writes that took it to be unregistered.

    They raise no version for it, so a board that counted its tasks before they commit would stay wrong.
    """
    await conn.execute("LOCK TABLE longpole.agents IN EXCLUSIVE MODE")
