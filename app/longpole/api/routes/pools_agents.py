"""Pools and agents."""

from fastapi import Response

from longpole.api.routing import ANY_PLAN, Caller, Page, ThisReplica, needs, router
from longpole.core.permissions import ROLE_FOR
from longpole.schemas.pools_agents import AgentIn, Agents, AgentView, PoolIn, Pools, PoolView
from longpole.service import pools_agents

routes = router("Pools and agents")


@routes.get("/pools", openapi_extra=ANY_PLAN)
async def list_pools(replica: ThisReplica, page: Page) -> Pools:
    return await replica.on_world(None, lambda world: pools_agents.pools(world, page))


@routes.get("/pools/{name}", openapi_extra=ANY_PLAN)
async def get_pool(replica: ThisReplica, name: str) -> PoolView:
    return await replica.on_world(None, lambda world: pools_agents.pool(world, name))


@routes.put("/pools/{name}", openapi_extra=needs(ROLE_FOR["set_pool"]))
async def put_pool(replica: ThisReplica, name: str, body: PoolIn) -> PoolView:
    """Shrinking a pool interrupts nothing."""
    return await replica.on_world(None, lambda world: pools_agents.put_pool(world, name, body), writes=True)


@routes.post("/pools/{name}/resume", openapi_extra=needs(ROLE_FOR["set_pool"]))
async def resume_pool(replica: ThisReplica, name: str) -> PoolView:
    """End the pause that a release with `pause_pools` began."""
    return await replica.on_world(None, lambda world: pools_agents.resume_pool(world, name), writes=True)


@routes.delete("/pools/{name}", status_code=204, response_class=Response, openapi_extra=needs(ROLE_FOR["set_pool"]))
async def delete_pool(replica: ThisReplica, name: str) -> None:
    """Refused while an unfinished task uses the pool."""
    await replica.on_world(None, lambda world: pools_agents.delete_pool(world, name), writes=True)


@routes.get("/agents")
async def list_agents(replica: ThisReplica, caller: Caller, page: Page) -> Agents:
    return await replica.on_world(caller, lambda world: pools_agents.agents(world, page))


@routes.get("/agents/{name}")
async def get_agent(replica: ThisReplica, caller: Caller, name: str) -> AgentView:
    """With the tasks that it holds. An unregistered name is found while it holds any."""
    return await replica.on_world(caller, lambda world: pools_agents.agent(world, name))


@routes.put("/agents/{name}", openapi_extra=needs(ROLE_FOR["set_agent"]))
async def put_agent(replica: ThisReplica, name: str, body: AgentIn = AgentIn()) -> AgentView:
    return await replica.on_world(None, lambda world: pools_agents.put_agent(world, name, body), writes=True)


@routes.delete("/agents/{name}", status_code=204, response_class=Response, openapi_extra=needs(ROLE_FOR["set_agent"]))
async def delete_agent(replica: ThisReplica, name: str) -> None:
    """Its running tasks go on."""
    await replica.on_world(None, lambda world: pools_agents.delete_agent(world, name), writes=True)
