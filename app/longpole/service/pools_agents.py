"""Pools and agents."""

from typing import Any

from longpole.core import limits, wording
from longpole.core.problems import Problem
from longpole.schemas.pools_agents import AgentIn, Agents, AgentView, HeldTask, PoolIn, Pools, PoolView
from longpole.service.paging import Paging
from longpole.service.replica import Replica
from longpole.service.runtime.notifications import Change
from longpole.store import tables
from longpole.store.connection import Connection
from longpole.store.queries import pools_agents


def _pool(row: dict[str, Any]) -> PoolView:
    return PoolView(name=row["name"], capacity=row["capacity"], in_use=row["in_use"])


def _no_pool(name: str) -> Problem:
    return Problem("pool_not_found", f"There is no pool {name!r}.", advice="GET /pools lists them.")


def _no_agent(name: str) -> Problem:
    return Problem("agent_not_found", f"No agent {name!r} is registered.", advice="GET /agents lists them.")


async def put_pool(replica: Replica, name: str, body: PoolIn) -> PoolView:
    async with replica.db.connection() as conn, conn.transaction():
        await pools_agents.put(conn, tables.Pools, name, vars(body))
        found = await _read_pool(conn, name)
    replica.notifications.send(Change(shared=True))
    return found


async def _read_pool(conn: Connection, name: str) -> PoolView:
    for row in await pools_agents.page(conn, tables.Pools, "", 1, name):
        return _pool(row)
    raise _no_pool(name)


async def pool(replica: Replica, name: str) -> PoolView:
    async with replica.db.connection() as conn:
        return await _read_pool(conn, name)


async def pools(replica: Replica, paging: Paging) -> Pools:
    async with replica.db.connection() as conn:
        rows = await pools_agents.page(conn, tables.Pools, paging.cursor or "", paging.size + 1)
        items, cursor = paging.cut([(_pool(row), row["name"]) for row in rows])
        return Pools(pools=items, total=await pools_agents.total(conn, tables.Pools), next_cursor=cursor)


async def delete_pool(replica: Replica, name: str) -> None:
    async with replica.db.connection() as conn, conn.transaction():
        # Delete first: that waits for the edits that have locked the pool, so the check sees their tasks.
        if not await pools_agents.remove(conn, tables.Pools, name):
            raise _no_pool(name)
        if plan_id := await pools_agents.plan_needing(conn, name):
            detail = f"Unfinished tasks of plan {plan_id!r} use the pool {name!r}. Finish or change them first."
            raise Problem("pool_in_use", detail)


async def _agent(conn: Connection, name: str, row: dict[str, Any] | None, most: int) -> AgentView:
    held = [HeldTask(**each) for each in await pools_agents.held_by(conn, name, most)]  # type: ignore[typeddict-item]
    return AgentView(
        name=name,
        registered=row is not None,
        capabilities=row["capabilities"] if row else [],
        description=row["description"] if row else "",
        max_running=row["max_running"] if row else None,
        running=row["running"] if row else sum(not each["delegated"] for each in held),
        tasks=held,
    )


async def put_agent(replica: Replica, name: str, body: AgentIn) -> AgentView:
    async with replica.db.connection() as conn, conn.transaction():
        await pools_agents.put(conn, tables.Agents, name, vars(body))
        found = await _read_agent(conn, name)
    replica.notifications.send(Change(shared=True))
    return found


async def _read_agent(conn: Connection, name: str) -> AgentView:
    rows = await pools_agents.page(conn, tables.Agents, "", 1, name)
    found = await _agent(conn, name, rows[0] if rows else None, limits.PAGE)
    if not rows and not found["tasks"]:
        raise _no_agent(name)
    return found


async def agent(replica: Replica, name: str) -> AgentView:
    """Also answers for a name that is not registered, while it holds tasks."""
    async with replica.db.connection() as conn:
        return await _read_agent(conn, name)


async def agents(replica: Replica, paging: Paging) -> Agents:
    async with replica.db.connection() as conn:
        entries = []
        for row in await pools_agents.page(conn, tables.Agents, paging.cursor or "", paging.size + 1):
            row["description"] = wording.clip(row["description"])
            entries.append((await _agent(conn, row["name"], row, limits.IDS_SHOWN), row["name"]))
        items, cursor = paging.cut(entries)
        return Agents(agents=items, total=await pools_agents.total(conn, tables.Agents), next_cursor=cursor)


async def delete_agent(replica: Replica, name: str) -> None:
    async with replica.db.connection() as conn, conn.transaction():
        if not await pools_agents.remove(conn, tables.Agents, name):
            raise _no_agent(name)
    replica.notifications.send(Change(shared=True))
