"""Calls the endpoints of dispatch, outcome and heartbeat directly, after the same checks as any route.

FastAPI's middleware, routing and dependencies would cost more than all the rest of such a call.
A request with a query or an overlong key goes through FastAPI, which refuses it.
"""

from inspect import signature

import msgspec
from fastapi import Request
from starlette.routing import Match
from starlette.types import ASGIApp, Receive, Scope, Send

from longpole.api import routing
from longpole.api.routes import work
from longpole.api.routing import Route

_KEY = b"idempotency-key"
_ROUTES = [
    (route, tuple(signature(route.endpoint).parameters))
    for route in work.routes.routes
    if isinstance(route, Route) and route.name in routing.WORKERS_CALLS
]


class FastPath:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["method"] == "POST" and not scope["query_string"]:
            key = dict(scope["headers"]).get(_KEY, b"").decode("latin-1")
            for route, names in _ROUTES if len(key) <= routing.KEY_LENGTH else ():
                match, found = route.matches(scope)
                if match is Match.FULL:
                    scope["route"], scope["path_params"] = route, (path := found["path_params"])
                    request = Request(scope, receive)
                    route.admit(scope)
                    given = {
                        "replica": scope["replica"],
                        "caller": scope["actor"],
                        "request": request,
                        "plan": path.get("id"),
                        "task": path.get("task"),
                        "idempotency_key": key,
                        "body": await route.body(request),
                    }
                    body = msgspec.json.encode(await route.endpoint(*[given[name] for name in names]))
                    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
                    await send({"type": "http.response.start", "status": 200, "headers": headers})
                    return await send({"type": "http.response.body", "body": body})
        return await self._app(scope, receive, send)
