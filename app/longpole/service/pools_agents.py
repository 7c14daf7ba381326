"""Pools and agents."""

from heapq import nsmallest

from msgspec.structs import replace

from longpole.core import limits, wording
from longpole.core.model import Actor, Agent, Pool
from longpole.core.problems import Problem
from longpole.core.state.holdings import AGENT, POOL
from longpole.core.state.world import World
from longpole.schemas.pools_agents import AgentIn, Agents, AgentView, HeldTask, PoolIn, Pools, PoolView
from longpole.service.paging import Paging
from longpole.service.replica import Replica
from longpole.service.session import Session


def pool_view(world: World, pool: Pool) -> PoolView:
    return PoolView(
        name=pool.name,
        capacity=pool.capacity,
        in_use=world.held.in_use(pool),
        per_seconds=pool.per_seconds,
        paused_until=pool.paused_until,
    )


def _pool(world: World, name: str) -> Pool:
    if (found := world.pool(name)) is None:
        raise Problem("pool_not_found", f"There is no pool {name!r}.", advice="GET /pools lists them.")
    return found


def _no_agent(name: str) -> Problem:
    return Problem("agent_not_found", f"No agent {name!r} is registered.", advice="GET /agents lists them.")


async def put_pool(replica: Replica, name: str, body: PoolIn) -> PoolView:
    async def act(session: Session) -> PoolView:
        session.world.set_pool(name, new := Pool(name, body.capacity, body.per_seconds))
        return pool_view(session.world, new)

    return await replica.call(None, act)


async def resume_pool(replica: Replica, name: str) -> PoolView:
    async def act(session: Session) -> PoolView:
        session.world.set_pool(name, new := replace(_pool(session.world, name), paused_until=None))
        return pool_view(session.world, new)

    return await replica.call(None, act)


async def pool(replica: Replica, name: str) -> PoolView:
    async def act(session: Session) -> PoolView:
        return pool_view(session.world, _pool(session.world, name))

    return await replica.call(None, act, writes=False)


async def pools(replica: Replica, paging: Paging) -> Pools:
    async def act(session: Session) -> Pools:
        world = session.world
        later = (each.name for each in world.held.pools.values() if each.name > (paging.cursor or ""))
        items, cursor = paging.cut(
            [(pool_view(world, _pool(world, name)), name) for name in nsmallest(paging.size + 1, later)]
        )
        return Pools(pools=items, total=len(world.held.pools), next_cursor=cursor)

    return await replica.call(None, act, writes=False)


async def delete_pool(replica: Replica, name: str) -> None:
    async def act(session: Session) -> None:
        world = session.world
        _pool(world, name)
        users = [holder.plan for holder in world.held.holders.get(POOL + name, {}).values()]
        for board in (board for board in world.labelled("unfinished") if name in board.plan.pools):
            if users or any(name in task.terms.uses and not task.finished for task in board.tasks):
                detail = f"Unfinished tasks of plan {next(iter(users), board.plan.id)!r} use the pool {name!r}."
                raise Problem("pool_in_use", f"{detail} Finish or change them first.")
        world.set_pool(name, None)

    await replica.call(None, act)


def _agent(world: World, name: str, most: int) -> AgentView:
    """Also answers for a name that is not registered, while it holds tasks."""
    agent, held = world.agents.get(name), []
    for (key, n, serial), holder in world.held.holders.get(AGENT + name, {}).items():
        if world.boards[key].in_sight and (attempt := world.boards[key].attempt(n, serial)):
            held.append(
                HeldTask(
                    plan=holder.plan,
                    id=holder.task,
                    attempt=attempt.number,
                    delegated=attempt.parent is not None,
                    started_at=attempt.started_at,
                    lease_expires_at=attempt.expires_at,
                )
            )
    if not (agent or held):
        raise _no_agent(name)
    return AgentView(
        name=name,
        registered=agent is not None,
        capabilities=list(agent.capabilities) if agent else [],
        description=agent.description if agent else "",
        max_running=agent.max_running if agent else None,
        running=sum(not each["delegated"] for each in held),
        tasks=nsmallest(most, held, key=lambda each: each["started_at"]),
    )


async def put_agent(replica: Replica, name: str, body: AgentIn) -> AgentView:
    async def act(session: Session) -> AgentView:
        session.world.set_agent(name, Agent(name, tuple(body.capabilities), body.description, body.max_running))
        return _agent(session.world, name, limits.PAGE)

    return await replica.call(None, act)


async def agent(replica: Replica, actor: Actor, name: str) -> AgentView:
    async def act(session: Session) -> AgentView:
        return _agent(session.world, name, limits.PAGE)

    return await replica.call(actor, act, writes=False)


async def agents(replica: Replica, actor: Actor, paging: Paging) -> Agents:
    async def act(session: Session) -> Agents:
        world = session.world
        names = nsmallest(paging.size + 1, (name for name in world.agents if name > (paging.cursor or "")))
        views = [_agent(world, name, limits.IDS_SHOWN) for name in names]
        for view in views:
            view["description"] = wording.clip(view["description"])
        items, cursor = paging.cut([(view, view["name"]) for view in views])
        return Agents(agents=items, total=len(world.agents), next_cursor=cursor)

    return await replica.call(actor, act, writes=False)


async def delete_agent(replica: Replica, name: str) -> None:
    async def act(session: Session) -> None:
        if name not in session.world.agents:
            raise _no_agent(name)
        session.world.set_agent(name, None)

    await replica.call(None, act)
