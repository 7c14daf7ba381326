"""Pools and agents. Each function is a step for `Replica.on_world`."""

from heapq import nsmallest

from msgspec.structs import replace

from longpole.core import limits, wording
from longpole.core.model import Agent, Pool
from longpole.core.problems import Problem
from longpole.core.state.holdings import AGENT, POOL
from longpole.core.state.world import World
from longpole.schemas.pools_agents import AgentIn, Agents, AgentView, HeldTask, PoolIn, Pools, PoolView
from longpole.service.paging import Paging


def pool(world: World, name: str) -> PoolView:
    found = _pool(world, name)
    return PoolView(
        name=name,
        capacity=found.capacity,
        in_use=world.held.in_use(found),
        per_seconds=found.per_seconds,
        paused_until=found.paused_until,
    )


def _pool(world: World, name: str) -> Pool:
    if (found := world.pool(name)) is None:
        raise Problem("pool_not_found", f"There is no pool {name!r}.", advice="GET /pools lists them.")
    return found


def _no_agent(name: str) -> Problem:
    return Problem("agent_not_found", f"No agent {name!r} is registered.", advice="GET /agents lists them.")


def put_pool(world: World, name: str, body: PoolIn) -> PoolView:
    world.set_pool(name, Pool(name, body.capacity, body.per_seconds))
    return pool(world, name)


def resume_pool(world: World, name: str) -> PoolView:
    world.set_pool(name, replace(_pool(world, name), paused_until=None))
    return pool(world, name)


def pools(world: World, paging: Paging) -> Pools:
    later = (each.name for each in world.held.pools.values() if each.name > (paging.cursor or ""))
    items, cursor = paging.cut([(pool(world, name), name) for name in nsmallest(paging.size + 1, later)])
    return Pools(pools=items, total=len(world.held.pools), next_cursor=cursor)


def delete_pool(world: World, name: str) -> None:
    _pool(world, name)
    users = [holder.plan for holder in world.held.holders.get(POOL + name, {}).values()]
    for board in (board for board in world.labelled("unfinished") if name in board.plan.pools):
        if users or any(name in task.terms.uses and not task.finished for task in board.tasks):
            detail = f"Unfinished tasks of plan {next(iter(users), board.plan.id)!r} use the pool {name!r}."
            raise Problem("pool_in_use", f"{detail} Finish or change them first.")
    world.set_pool(name, None)


def agent(world: World, name: str, most: int = limits.PAGE) -> AgentView:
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


def put_agent(world: World, name: str, body: AgentIn) -> AgentView:
    world.set_agent(name, Agent(name, tuple(body.capabilities), body.description, body.max_running))
    return agent(world, name)


def agents(world: World, paging: Paging) -> Agents:
    names = nsmallest(paging.size + 1, (name for name in world.agents if name > (paging.cursor or "")))
    views = [agent(world, name, limits.IDS_SHOWN) for name in names]
    for view in views:
        view["description"] = wording.clip(view["description"])
    items, cursor = paging.cut([(view, view["name"]) for view in views])
    return Agents(agents=items, total=len(world.agents), next_cursor=cursor)


def delete_agent(world: World, name: str) -> None:
    if name not in world.agents:
        raise _no_agent(name)
    world.set_agent(name, None)
