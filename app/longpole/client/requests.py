"""Calls by method and path, which the typed calls are made of: JSON, pages, and riding out a restart."""

import copy
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from threading import Event
from typing import Any, Self

from longpole.client.connection import Connection, Refused, Unreachable
from longpole.core import limits

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
# Their keys are the user's, so nothing inside them is a time of ours.
_FREE_FORM = {"output", "evidence", "metadata", "uses", "defaults", "data", "request", "fields"}
_FREE_FORM |= {"inputs", "failed_inputs", "outputs", "failed"}


class Requests:
    def __init__(self, url: str | None = None, token: str | None = None, *, timeout: float = 120) -> None:
        """`url` defaults to LONGPOLE_URL, then to the local service. `token` is found as the command line finds it."""
        self._connection = Connection(url, token, timeout)
        self._until: Event | None = None
        self._outage = _Outage()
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
        patient._outage = _Outage(say) if say else self._outage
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
        return _insist(once, self._until, self._outage, repeatable=repeatable or method in ("GET", "PUT", "PATCH"))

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
        return parse(self._send_json(method, path, body, **request))

    def _items(self, field: str, path: str, **params: Any) -> Iterator[Any]:
        for page in self._pages(parse, path, params):
            yield from page[field]

    def _pages(self, read: Callable[[bytes], Any], path: str, params: dict[str, Any]) -> Iterator[Any]:
        params = {"page_size": limits.PAGE} | params
        while True:
            yield (page := read(self.send("GET", path, params=params)))
            if not page["next_cursor"]:
                return
            params["cursor"] = page["next_cursor"]


def is_time(field: str) -> bool:
    return field in ("at", "until") or field.endswith(("_at", "_until"))


def parse(reply: bytes | str) -> Any:
    """A reply as `longpole.schemas` types it: JSON, with its times made datetimes."""
    value = json.loads(reply or "null")
    _convert_times(value)
    return value


def _convert_times(value: Any) -> None:
    if isinstance(value, list):
        for item in value:
            _convert_times(item)
    elif isinstance(value, dict):
        for field, item in value.items():
            if isinstance(item, str):
                if is_time(field):
                    value[field] = datetime.fromisoformat(item)
            elif item and field not in _FREE_FORM:
                _convert_times(item)


@dataclass(slots=True)
class _Outage:
    """Says once that the service is away and once that it is back, however many threads notice."""

    say: Callable[[str], None] = lambda _: None
    away: bool = False

    def begin(self, error: Exception) -> None:
        if not self.away:
            self.away = True
            self.say(f"The service is not answering. Trying again until it does.\n  {error}")

    def end(self) -> None:
        if self.away:
            self.away = False
            self.say("The service is back.")


def _insist(send: Callable[[], bytes], until: Event, outage: _Outage, *, repeatable: bool) -> bytes:
    """Call `send` until there is an answer. Raises Unreachable if a try fails once `until` is set.

    A request that is not `repeatable` could take effect twice, so it is tried again only if it was never sent.
    """
    pause = _FIRST_PAUSE
    while True:
        try:
            reply = send()
        except Refused as refusal:
            if refusal.status < 500:
                outage.end()
                raise
            error = Unreachable(str(refusal))
        except Unreachable as unreachable:
            error = unreachable
        else:
            outage.end()
            return reply
        if until.is_set() or (error.sent and not repeatable):
            raise error
        outage.begin(error)
        if until.wait(pause):
            raise error
        pause = min(2 * pause, _LONGEST_PAUSE)
