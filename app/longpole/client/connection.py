"""One try of one request, with the address and token that it needs."""

import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from longpole.client import credentials

if TYPE_CHECKING:  # it loads slowly, and `longpole --help` does not need it
    import httpx2

DEFAULT_URL = "http://127.0.0.1:8000"
_CONNECT_SECONDS = 5
_SILENCE_SECONDS = 30  # the service pings an idle event stream more often than this


class Refused(Exception):
    """The service answered with an error. `code` is stable, and `problem` is the whole reply."""

    def __init__(self, status: int, problem: dict[str, Any]) -> None:
        super().__init__(status, problem)
        self.status, self.problem = status, problem
        self.code: str = problem["code"]

    def __str__(self) -> str:
        return str(self.problem["detail"])


class Unreachable(Exception):
    """No answer came, or the service said to try later. If `sent`, the request may have been applied."""

    def __init__(self, message: str, sent: bool = True) -> None:
        super().__init__(message)
        self.sent = sent


def path(*parts: str) -> str:
    """A URL path, with each part escaped: `path("plans", plan, "tasks")`."""
    # A segment of dots would be resolved away, and the request would go to the plan or list above.
    return "".join(f"/{'%2E' * len(part) if part in ('.', '..') else quote(part, safe='')}" for part in parts)


class Connection:
    """Threads may share it. It hangs up when it is closed or dropped."""

    def __init__(self, url: str | None, token: str | None, timeout: float) -> None:
        import ssl

        import httpx2

        url = (url or os.environ.get("LONGPOLE_URL", "")).strip() or credentials.background_url() or DEFAULT_URL
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        try:
            address = httpx2.URL(self.url)
        except httpx2.InvalidURL:
            address = httpx2.URL()
        if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65_535:
            raise Unreachable(f"{url!r} is not an address like {DEFAULT_URL}.", sent=False)
        self._token, self._timeout = token and token.strip(), timeout
        self._had_token = False

        @cache
        def trust(trust_env: bool) -> ssl.SSLContext:
            """Loading the certificates takes longer than most calls. So it is done once, and for plain HTTP never."""
            if address.scheme == "http":
                return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            return httpx2.create_ssl_context(trust_env=trust_env)

        self._trust = trust
        clients = ExitStack()
        self.close = weakref.finalize(self, clients.close)
        limits = httpx2.Limits(max_connections=None)  # a heartbeat must not queue behind other calls
        self._direct = self._proxied = clients.enter_context(
            httpx2.Client(limits=limits, trust_env=False, verify=trust(False))
        )
        if address.host not in ("127.0.0.1", "localhost", "::1"):  # a proxy cannot reach this machine's loopback
            self._proxied = clients.enter_context(httpx2.Client(limits=limits, verify=trust(True)))

    def send(self, method: str, path: str, **request: Any) -> bytes:
        """The body of a successful reply. `request` is passed on to httpx2."""
        reply = self._request(method, path, request)
        # The owner's token is on offer only while its service is up, which may have started just now.
        if _lacked_token(reply) and self._token is None and credentials.find_token(self.url):
            reply = self._request(method, path, request)
        return self._body(reply)

    async def send_async(self, method: str, path: str, **request: Any) -> bytes:
        """On a connection of its own, since one cannot outlive its event loop."""
        import httpx2

        route, headers = self._route()
        async with httpx2.AsyncClient(trust_env=route.trust_env, verify=self._trust(route.trust_env)) as http:
            with self._unreachable():
                return self._body(await http.request(method, self.url + path, **self._options(request, headers)))

    def _body(self, reply: "httpx2.Response") -> bytes:
        if _lacked_token(reply) and self._had_token:
            raise Unreachable(f"The service at {self.url} is starting or stopping, or is another one.", sent=False)
        if reply.is_success and not reply.headers.get("content-type", "").startswith("text/html"):
            return reply.content
        if reply.headers.get("content-type") != "application/problem+json" or "code" not in reply.json():
            raise Unreachable(f"{self.url} answered {reply.status_code}, and not as Longpole does. Check the address.")
        if reply.status_code in (408, 503):
            raise Unreachable(reply.json()["detail"])
        raise Refused(reply.status_code, reply.json())

    def stream(self, path: str, **params: Any) -> Iterator[str]:
        """The data of server-sent events. It ends in silence on any error; a plain request will name the cause."""
        import httpx2

        http, headers = self._route()
        options: dict[str, Any] = {"params": params, "headers": headers, "timeout": _SILENCE_SECONDS}
        with suppress(httpx2.RequestError, httpx2.SSEError), http.sse(self.url + path, **options) as events:
            yield from (event.data for event in events if event.data)

    def _route(self) -> tuple["httpx2.Client", dict[str, str]]:
        """The client and headers for one request. The owner's token never goes through a proxy."""
        token = credentials.find_token(self.url) if self._token is None else self._token
        if not token:
            return self._proxied, {}
        if not (token.isascii() and token.isprintable()):  # httpx2's own error would quote the token
            detail = "The token has a character that no token has. Copy it again."
            raise Refused(401, {"code": "unauthorized", "detail": detail})
        self._had_token = True
        stated = self._token or os.environ.get(credentials.TOKEN, "").strip()
        here = not stated or credentials.owner_token(self.url)
        return self._direct if here else self._proxied, {"Authorization": f"Bearer {token}"}

    def _request(self, method: str, path: str, request: dict[str, Any]) -> "httpx2.Response":
        http, headers = self._route()
        with self._unreachable():
            return http.request(method, self.url + path, **self._options(request, headers))

    def _options(self, request: dict[str, Any], headers: dict[str, str]) -> dict[str, Any]:
        import httpx2

        seconds = request.get("timeout") or self._timeout
        return request | {
            "params": {name: value for name, value in request.get("params", {}).items() if value is not None},
            "headers": headers | request.get("headers", {}),
            "timeout": httpx2.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS)),
        }

    @contextmanager
    def _unreachable(self) -> Iterator[None]:
        import httpx2

        try:
            yield
        except httpx2.RequestError as error:
            raise Unreachable(
                f"No answer from {self.url} ({str(error) or type(error).__name__}). "
                "Start the service with `longpole serve`, or give its address with --url or LONGPOLE_URL.",
                sent=not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout),
            ) from None


def _lacked_token(reply: "httpx2.Response") -> bool:
    return reply.status_code == 401 and "Authorization" not in reply.request.headers
