"""The tools on the official SDK. It is stateless, so any replica can serve any call."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import msgspec
import pydantic_core
from fastapi import Response
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import BaseModel
from starlette.types import Message, Receive, Scope, Send

from longpole.api import access
from longpole.api.mcp.tools import TOOLS, ToolCall
from longpole.api.middleware import request_id
from longpole.api.routing import hang_up, parse_body
from longpole.core import limits
from longpole.core.problems import Code, Problem, suggestion
from longpole.service.runtime import large_requests

log = logging.getLogger(__name__)

_INSTRUCTIONS = (
    "Longpole schedules a graph of tasks among agents. To work: take_work, do the task, report, and repeat. "
    "To plan: create_plan or import_plan, then edit_plan. When nothing moves, explain says why."
)
_ASK_AGAIN = "Wait a few seconds, then call again."
# Given in place of a refusal's `advice`, which names REST calls.
_NEXT: dict[Code, str] = {
    "plan_not_found": "Call list_plans for the ids.",
    "task_not_found": "Call explain with the plan for its tasks.",
    "edge_not_found": "Call get_task for a task's prerequisites.",
    "unknown_pool": "No tool makes a pool: ask a person, or leave `uses` out.",
    "idempotency_mismatch": "Call again with a new idempotency_key.",
    "stale_lease": "Stop working on this task and call take_work.",
    "task_changed": "Call get_task to see it as it is now.",
    "database_unavailable": _ASK_AGAIN,
    "overloaded": _ASK_AGAIN,
}
# Schemas and replies are kept short, since a model pays for every token of them.
_UNDESCRIBED = {"description": None}
_SCHEMA_WORDS = ("type", "enum", "required", "description")
_USERS_OWN = ("output", "evidence", "metadata", "inputs", "outputs", "changes")
_EVEN_IF_EMPTY = ("tasks", "plans", "items", "advice", "stop", "changed")


def _brief_schema(arguments: type[BaseModel]) -> dict[str, Any]:
    """Names, types and choices. Validation still holds the limits, and its refusals state them."""
    root = arguments.model_json_schema()

    def slim(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:  # a task's fields are listed several times, so only arguments are described
            nested = root["$defs"][node["$ref"].rpartition("/")[2]]
            fields = {name: each | _UNDESCRIBED for name, each in nested.get("properties", {}).items()}
            return slim(nested | _UNDESCRIBED | ({"properties": fields} if fields else {}))
        found = {word: node[word] for word in _SCHEMA_WORDS if node.get(word)}
        if choices := [slim(each) for each in node.get("anyOf", ()) if each.get("type") != "null"]:
            words = [word for each in choices for word in each.get("enum", ())]
            fullest = max(choices, key=len)
            found = fullest | ({"enum": words} if words else {}) | found
        if "const" in node:
            found["enum"] = [node["const"]]
        if "items" in node:
            found["items"] = slim(node["items"])
        if "properties" in node:
            found["properties"] = {name: slim(each) for name, each in node["properties"].items()}
        # Strict clients drop a tool that has a field with no type, or with several. Any JSON is still accepted.
        return {"type": "string"} | found

    return slim(root | _UNDESCRIBED)


def _brief_reply(value: Any, top: bool = True) -> Any:
    """Leaves out what is null, false or empty, and the total beside a list that is complete."""
    if isinstance(value, list):
        return [_brief_reply(item, top=False) for item in value]
    if not isinstance(value, Mapping):
        return value
    kept = {}
    for name, item in value.items():
        if name in _USERS_OWN:
            if item is not None and (item or name in ("output", "evidence")):
                kept[name] = item
        elif name.endswith("_total") and item == len(value.get(name.removesuffix("_total"), ())):
            continue
        elif item or type(item) in (int, float) or (top and name in _EVEN_IF_EMPTY):
            kept[name] = _brief_reply(item, top=False)
    return kept


_LISTED = [
    types.Tool(
        name=name,
        description=tool.about,
        input_schema=_brief_schema(tool.arguments),
        annotations=types.ToolAnnotations(
            read_only_hint=tool.role == "viewer", destructive_hint=tool.destructive, open_world_hint=False
        ),
    )
    for name, tool in TOOLS.items()
]
# Calls that are waiting for work, with their token's name and their request id.
_waits: dict[asyncio.Future[None], tuple[str, object]] = {}


async def _list_tools(context: ServerRequestContext[Any], _: object) -> types.ListToolsResult:
    return types.ListToolsResult(tools=_LISTED)


async def _run(context: ServerRequestContext[Any], call: types.CallToolRequestParams) -> Any:
    request: Any = context.request
    actor = request.scope["actor"]
    if (tool := TOOLS.get(call.name)) is None:
        hint = suggestion(call.name, TOOLS) or f" The tools are: {', '.join(TOOLS)}."
        raise Problem("not_found", f"There is no tool {call.name[:200]!r}.{hint}")
    access.require(actor, tool.role, call.name, f"The tool {call.name}")

    async def left() -> None:
        wait = asyncio.ensure_future(hang_up(request)())
        _waits[wait] = actor.name, context.request_id
        try:
            await asyncio.wait([wait])
        finally:
            wait.cancel()
            del _waits[wait]

    # Through the same parser as a REST body, for the same limits and refusals.
    arguments = request.scope.pop("tool_arguments", None) or pydantic_core.to_json(call.arguments or {})
    asked = await parse_body(tool.arguments, arguments)
    access.confine(actor, asked)
    access.hold_for_approval(actor, call.name, asked)
    run = partial(tool.run, ToolCall(request.scope["replica"], actor, left), asked)
    return await (large_requests.read(run) if tool.role == "viewer" else run())


async def _call_tool(context: ServerRequestContext[Any], call: types.CallToolRequestParams) -> types.CallToolResult:
    try:
        text = msgspec.json.encode(_brief_reply(await _run(context, call))).decode()
        return types.CallToolResult(content=[types.TextContent(text=text)])
    except Problem as problem:
        text = f"{problem.code}: {problem.detail} {_NEXT.get(problem.code, '')}".rstrip()
    except Exception:
        log.exception("A tool failed")
        text = f"internal: Longpole failed. Its log has more, under {request_id.get()}."
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


_SERVER: Server[Any] = Server(
    "longpole",
    version=version("longpole"),
    instructions=_INSTRUCTIONS,
    on_list_tools=_list_tools,
    on_call_tool=_call_tool,
)


def _hear_cancellation(sender: str, body: bytes) -> None:
    """Older clients give up on a call with a notification, and keep its connection open.

    Two clients of one token may use the same request id. Both waits then end, and the other client asks again.
    """
    if len(body) < 10_000 and b"cancelled" in body:
        with suppress(ValueError):
            call = sender, types.CancelledNotification.model_validate_json(body).params.request_id
            for wait, waiter in _waits.items():
                if waiter == call:
                    wait.cancel()


class SdkResponse(Response):
    """Lets the SDK answer a request whose body has been read."""

    def __init__(self, request_body: bytes) -> None:
        super().__init__()
        self._request_body = request_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        _hear_cancellation(scope["actor"].name, self._request_body)
        unread: list[Message] = [{"type": "http.request", "body": self._request_body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        # The SDK's own Host check stays off: the access rules have run already.
        manager = StreamableHTTPSessionManager(
            _SERVER, stateless=True, json_response=True, max_request_body_size=limits.BODY_BYTES
        )
        async with manager.run():
            await manager.handle_request(scope, replay, send)
