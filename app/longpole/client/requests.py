"""Calls by method and path, which the typed calls are made of."""

import copy
import json
from collections.abc import Callable, Iterator
from functools import partial
from threading import Event
from typing import Any, Self

from longpole.client import replies
from longpole.client.connection import Connection
from longpole.client.errors import Refused
from longpole.client.retrying import Outage, insist
from longpole.core import limits


class Requests:
    def __init__(self, url: str | None = None, token: str | None = None, *, timeout: float = 120) -> None:
        """`url` defaults to LONGPOLE_URL, then to the local service. `token` is found as the command line finds it."""
        self._connection = Connection(url, token, timeout)
        self._until: Event | None = None
        self._outage = Outage()
        self.url = self._connection.url

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def patient(self, until: Event | None = None, say: Callable[[str], None] | None = None) -> Self:
        """A client on the same connections whose calls are tried again until they are answered, or `until` is set.

        `say` is told when the service goes away and when it is back. It defaults to this client's.
        """
        patient = copy.copy(self)
        patient._until = until or Event()
        patient._outage = Outage(say) if say else self._outage
        return patient

    def send(self, method: str, path: str, *, repeatable: bool = False, **request: Any) -> bytes:
        """The reply's bytes. `request` is passed on to httpx2, without the `params` that are None.

        `repeatable` says that a POST or DELETE does no harm if it arrives twice.
        """
        if len(request.get("content") or b"") > limits.BODY_BYTES:  # the service would hang up before it was all sent
            detail = f"A request may have at most {limits.BODY_BYTES >> 20} MiB."
            raise Refused(413, {"code": "too_large", "detail": detail})
        once = partial(self._connection.send, method, path, **request)
        if self._until is None:
            return once()
        return insist(once, self._until, self._outage, repeatable=repeatable or method in ("GET", "PUT", "PATCH"))

    def call(self, method: str, path: str, body: Any = None, **params: Any) -> Any:
        """Any call of the HTTP API, with its reply as plain JSON."""
        return json.loads(self._send_json(method, path, body, params=params) or "null")

    def pages(self, path: str, **params: Any) -> Iterator[Any]:
        """The pages of a list as plain JSON, each fetched when it is needed."""
        return self._pages(json.loads, path, params)

    def _send_json(self, method: str, path: str, body: Any, key: str | None = None, **request: Any) -> bytes:
        if body is not None:
            request["content"] = json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
            request["headers"] = {"Content-Type": "application/json"}
        if key:
            request["headers"]["Idempotency-Key"] = key
            request["repeatable"] = True
        return self.send(method, path, **request)

    def _typed(self, method: str, path: str, body: Any = None, **request: Any) -> Any:
        return replies.parse(self._send_json(method, path, body, **request))

    def _items(self, field: str, path: str, **params: Any) -> Iterator[Any]:
        for page in self._pages(replies.parse, path, params):
            yield from page[field]

    def _pages(self, parse: Callable[[bytes], Any], path: str, params: dict[str, Any]) -> Iterator[Any]:
        params = {"page_size": limits.PAGE} | params
        while True:
            yield (page := parse(self.send("GET", path, params=params)))
            if not page["next_cursor"]:
                return
            params["cursor"] = page["next_cursor"]
