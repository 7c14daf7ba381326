"""`/mcp`: the route in front of the MCP server."""

import asyncio
from importlib import import_module

from fastapi import Request, Response

from longpole.api.bodies import read_body
from longpole.api.routing import ANY_PLAN, needs, router
from longpole.schemas import parsing
from longpole.service.runtime import large_requests

routes = router("MCP")


@routes.post("/mcp", include_in_schema=False, openapi_extra=needs("viewer") | ANY_PLAN)
async def mcp(request: Request) -> Response:
    """Each tool checks its own role too."""
    body = await read_body(request)
    if len(body) > large_requests.LARGE_BYTES:  # the SDK parses it whole, which can take 30 times its size
        await asyncio.to_thread(parsing.check_size, body)
    # The SDK costs 35 MB and most of a second, so only a replica that is asked loads it.
    server = await asyncio.to_thread(import_module, "longpole.api.mcp.server")
    response: Response = server.SdkResponse(body)
    return response
