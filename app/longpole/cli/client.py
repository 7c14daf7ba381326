"""How commands talk to the service."""

import os
from typing import Annotated, Any
from urllib.parse import quote

import typer

from longpole.cli import refusals

DEFAULT_URL = "http://127.0.0.1:8000"
Url = Annotated[str, typer.Option(envvar="LONGPOLE_URL", help="The service's address. LONGPOLE_TOKEN is its token.")]


class Refused(Exception):
    """The service answered with an error."""

    def __init__(self, status: int, problem: dict[str, Any]) -> None:
        super().__init__(refusals.message(problem))
        self.status, self.code, self.problem = status, problem["code"], problem


class Unreachable(Exception):
    """No answer came, or the service said to try later. The request may have been applied."""


def path(*parts: str) -> str:
    return "".join(f"/{quote(part, safe='')}" for part in parts)


class Client:
    def __init__(self, url: str) -> None:
        import httpx2

        self.url = url.rstrip("/") if "://" in url else f"http://{url}"
        token = os.environ.get("LONGPOLE_TOKEN", "").strip()
        local = httpx2.URL(self.url).host in ("127.0.0.1", "localhost", "::1")
        self.http = httpx2.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx2.Timeout(120, connect=5),
            trust_env=not local,  # a proxy cannot reach this machine's loopback
        )

    def send(self, method: str, path: str, **request: Any) -> bytes:
        """`request` is passed on to httpx2. Parameters that are None are left out."""
        import httpx2

        request["params"] = {name: value for name, value in request.get("params", {}).items() if value is not None}
        try:
            reply = self.http.request(method, path, **request)
        except httpx2.TransportError as error:
            cause = str(error) or type(error).__name__
            raise Unreachable(
                f"No answer from {self.url} ({cause}). Start the service with `longpole serve`, "
                "or give its address with --url or LONGPOLE_URL."
            ) from None
        if reply.is_success:
            return reply.content
        if reply.headers.get("content-type") != "application/problem+json":
            raise Unreachable(f"{self.url} answered {reply.status_code}, and not as Longpole does. Check the address.")
        if reply.status_code == 503:
            raise Unreachable(reply.json()["detail"])
        raise Refused(reply.status_code, reply.json())

    def call(self, method: str, path: str, body: Any = None, **params: Any) -> Any:
        import json

        return json.loads(self.send(method, path, json=body, params=params) or "null")
