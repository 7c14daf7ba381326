"""Pools and agents."""

from fastapi import Response

from app.api.routing import Here, Page, needs, router
from app.schemas.replies import Agents, AgentView, Pools, PoolView
from app.schemas.work import AgentIn, PoolIn
from app.service import registry

routes = router("Pools and agents")


@routes.get("/pools")
async def list_pools(here: Here, page: Page) -> Pools:
    return await registry.pools(here, page)


@routes.get("/pools/{name}")
async def get_pool(here: Here, name: str) -> PoolView:
    return await registry.pool(here, name)


@routes.put("/pools/{name}", openapi_extra=needs("admin"))
async def put_pool(here: Here, name: str, body: PoolIn) -> PoolView:
    """Shrinking a pool interrupts nothing."""
    return await registry.put_pool(here, name, body)


@routes.delete("/pools/{name}", status_code=204, response_class=Response, openapi_extra=needs("admin"))
async def delete_pool(here: Here, name: str) -> None:
    """Refused while an unfinished task uses the pool."""
    await registry.delete_pool(here, name)


@routes.get("/agents")
async def list_agents(here: Here, page: Page) -> Agents:
    return await registry.agents(here, page)


@routes.get("/agents/{name}")
async def get_agent(here: Here, name: str) -> AgentView:
    """With the tasks that it holds. An unregistered name is found while it holds any."""
    return await registry.agent(here, name)


@routes.put("/agents/{name}", openapi_extra=needs("planner"))
async def put_agent(here: Here, name: str, body: AgentIn = AgentIn()) -> AgentView:
    return await registry.put_agent(here, name, body)


@routes.delete("/agents/{name}", status_code=204, response_class=Response, openapi_extra=needs("planner"))
async def delete_agent(here: Here, name: str) -> None:
    """Its running tasks go on."""
    await registry.delete_agent(here, name)
