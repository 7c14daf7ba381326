"""Pools and agents."""

from fastapi import Response

from longpole.api.routing import ANY_PLAN, Caller, Page, ThisReplica, needs, router
from longpole.core.permissions import ROLE_FOR
from longpole.schemas.pools_agents import AgentIn, Agents, AgentView, PoolIn, Pools, PoolView
from longpole.service import pools_agents

routes = router("Pools and agents")


@routes.get("/pools", openapi_extra=ANY_PLAN)
async def list_pools(replica: ThisReplica, page: Page) -> Pools:
    return await pools_agents.pools(replica, page)


@routes.get("/pools/{name}", openapi_extra=ANY_PLAN)
async def get_pool(replica: ThisReplica, name: str) -> PoolView:
    return await pools_agents.pool(replica, name)


@routes.put("/pools/{name}", openapi_extra=needs(ROLE_FOR["set_pool"]))
async def put_pool(replica: ThisReplica, name: str, body: PoolIn) -> PoolView:
    """Shrinking a pool interrupts nothing."""
    return await pools_agents.put_pool(replica, name, body)


@routes.post("/pools/{name}/resume", openapi_extra=needs(ROLE_FOR["set_pool"]))
async def resume_pool(replica: ThisReplica, name: str) -> PoolView:
    """End the pause that a release with `pause_pools` began."""
    return await pools_agents.resume_pool(replica, name)


@routes.delete("/pools/{name}", status_code=204, response_class=Response, openapi_extra=needs(ROLE_FOR["set_pool"]))
async def delete_pool(replica: ThisReplica, name: str) -> None:
    """Refused while an unfinished task uses the pool."""
    await pools_agents.delete_pool(replica, name)


@routes.get("/agents")
async def list_agents(replica: ThisReplica, caller: Caller, page: Page) -> Agents:
    return await pools_agents.agents(replica, caller, page)


@routes.get("/agents/{name}")
async def get_agent(replica: ThisReplica, caller: Caller, name: str) -> AgentView:
    """With the tasks that it holds. An unregistered name is found while it holds any."""
    return await pools_agents.agent(replica, caller, name)


@routes.put("/agents/{name}", openapi_extra=needs(ROLE_FOR["set_agent"]))
async def put_agent(replica: ThisReplica, name: str, body: AgentIn = AgentIn()) -> AgentView:
    return await pools_agents.put_agent(replica, name, body)


@routes.delete("/agents/{name}", status_code=204, response_class=Response, openapi_extra=needs(ROLE_FOR["set_agent"]))
async def delete_agent(replica: ThisReplica, name: str) -> None:
    """Its running tasks go on."""
    await pools_agents.delete_agent(replica, name)
