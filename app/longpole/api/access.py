"""Who is calling. Agents execute task descriptions, so whoever can add a task can run code."""

from collections.abc import Mapping
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.requests import cookie_parser
from starlette.types import Scope

from longpole.core.model import Actor
from longpole.core.problems import Problem
from longpole.service.tokens import LOCAL, TokenCache

COOKIE = "longpole_token"
PROBES = ("/health", "/ready")  # these answer anyone
SIGN_IN = "/sign-in"  # this, and what lies under it, needs no token
_READING = ("GET", "HEAD", "OPTIONS")
_PROXY_HEADERS = (b"forwarded", b"x-forwarded-", b"x-real-ip", b"via")

Headers = Mapping[bytes, bytes]


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower().rstrip(".") == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@lru_cache(maxsize=256)
def _names_loopback(host_header: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header.decode()}").hostname or "")
    except ValueError:
        return False


def refuse_cross_origin(scope: Scope, headers: Headers) -> None:
    if scope["method"] in _READING:
        return
    site, origin = headers.get(b"sec-fetch-site"), headers.get(b"origin")
    # A browser's own word comes first, since a proxy may have changed the Host.
    if site in (b"same-origin", b"none") or (site is None and origin is None):
        return
    if site is None and origin and origin.partition(b"://")[2].lower() == headers.get(b"host", b"").lower():
        return
    raise Problem("cross_origin", "A page of another origin may not change anything here.")


def _token(headers: Headers) -> str:
    scheme, _, token = headers.get(b"authorization", b"").decode(errors="replace").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    return cookie_parser(headers.get(b"cookie", b"").decode(errors="replace")).get(COOKIE, "")


async def identify(scope: Scope, headers: Headers, token_cache: TokenCache) -> Actor | None:
    """None only for the sign-in."""
    host = headers.get(b"host", b"")
    if await token_cache.closed():
        if f"{scope['path']}/".startswith(f"{SIGN_IN}/"):
            return None
        token = _token(headers)
        if not (holder := token and await token_cache.holder(token)):
            cause = "This token is unknown or revoked." if token else "This service needs a token."
            raise Problem("unauthorized", cause, advice="Send `Authorization: Bearer <token>`.")
        scheme = "https" if headers.get(b"x-forwarded-proto") == b"https" else scope["scheme"]
        return Actor(*holder, f"{scheme}://{host.decode(errors='replace')}", bearer=True)
    proxied = any(name.startswith(_PROXY_HEADERS) for name in headers)
    if proxied or not (scope["client"] and is_loopback(scope["client"][0]) and _names_loopback(host)):
        detail = "With no token configured, only direct callers on this machine are served. Set LONGPOLE_TOKEN."
        raise Problem("not_local", detail)
    return Actor(LOCAL, "admin", f"http://{host.decode()}")
