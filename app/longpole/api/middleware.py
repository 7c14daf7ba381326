"""What every request passes first: an id, the access rules, a log line and a timing."""

import logging
import re
import secrets
import time
from contextvars import ContextVar
from functools import cache
from itertools import count

from prometheus_client import Histogram
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from longpole.api import access, errors
from longpole.core.problems import Problem
from longpole.service.replica import Replica
from longpole.service.runtime.metrics import REQUESTS

log = logging.getLogger("longpole.requests")
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_GIVEN_ID = re.compile(rb"[\w.-]{1,64}")
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"}
# Successes that would drown the log.
_ROUTINE = ("/dispatch", "/outcome", "/heartbeat", "/mcp")


@cache
def _timer(method: str, route: str, status: int) -> Histogram:
    return REQUESTS.labels(method, route, str(status))


class Middleware:
    def __init__(self, app: ASGIApp, replica: Replica) -> None:
        self._app, self._replica = app, replica
        self._prefix, self._numbers = secrets.token_hex(4).encode(), count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, headers, status = time.perf_counter(), dict(scope["headers"]), 0
        name = headers.get(b"x-request-id")
        if not (name and _GIVEN_ID.fullmatch(name)):
            name = b"%s-%d" % (self._prefix, next(self._numbers))
        request_id.set(name.decode())

        async def stamp(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                stamps = (b"x-request-id", name), (b"x-content-type-options", b"nosniff")
                message["headers"] = [*message["headers"], *stamps]
            await send(message)

        try:
            scope["replica"] = self._replica
            if scope["path"] not in access.PROBES:
                access.refuse_cross_origin(scope, headers)
                scope["actor"] = await access.identify(scope, headers, self._replica.token_cache)
            await self._app(scope, receive, stamp)
        except ClientDisconnect:
            pass
        except Exception as error:
            if not isinstance(error, Problem):
                log.exception("A request failed")
                error = errors.internal()
            if not status:
                await errors.response(error)(scope, receive, stamp)
        _record(scope, status, time.perf_counter() - started)
        return None


def _record(scope: Scope, status: int, seconds: float) -> None:
    method = scope["method"] if scope["method"] in _METHODS else "other"
    route = getattr(scope.get("route"), "path", "other")
    _timer(method, route, status).observe(seconds)
    routine = status < 400 and (method == "GET" or route.endswith(_ROUTINE))
    if log.isEnabledFor(level := logging.DEBUG if routine else logging.INFO):
        # A path that matched no route could hold anything, and a query is never logged.
        path = scope["path"][:500] if status != 404 and route != "other" else route
        actor = getattr(scope.get("actor"), "name", None)
        fields = {"method": method, "path": path, "status": status, "ms": round(seconds * 1000, 1), "actor": actor}
        log.log(level, "request", extra={"fields": fields})
