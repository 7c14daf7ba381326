"""`/mcp`: the route in front of the MCP server."""

import asyncio
from importlib import import_module

import msgspec
from fastapi import Request, Response

from longpole.api.bodies import read_body
from longpole.api.routing import ANY_PLAN, needs, router
from longpole.core.problems import Problem
from longpole.schemas import parsing
from longpole.service.runtime import large_requests

routes = router("MCP")
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def _split(body: bytes) -> tuple[bytes, bytes]:
    """Take the arguments out of a large tool call and return both, or the SDK would parse them on the event loop."""
    parsing.check_size(body)
    try:
        message = _fields(body)
        params = _fields(message["params"])
        arguments = params.pop("arguments")
        rest = msgspec.json.encode(message | {"params": params})
        if len(rest) <= large_requests.LARGE_BYTES:
            return rest, bytes(arguments)
    except (ValueError, RecursionError) as error:
        raise Problem("invalid", f"The body is not a JSON-RPC message: {error}.") from None
    except KeyError:
        pass
    raise Problem("too_large", "Apart from a tool's arguments, an MCP message holds at most 1 MB.")


@routes.post("/mcp", include_in_schema=False, openapi_extra=needs("viewer") | ANY_PLAN)
async def mcp(request: Request) -> Response:
    """Each tool checks its own role too."""
    body = await read_body(request)
    if len(body) > large_requests.LARGE_BYTES:
        body, request.scope["tool_arguments"] = await asyncio.to_thread(_split, body)
    # The SDK costs 35 MB and most of a second, so only a replica that is asked loads it.
    server = await asyncio.to_thread(import_module, "longpole.api.mcp.server")
    response: Response = server.SdkResponse(body)
    return response
