"""Signing a browser in and out."""

from fastapi import Request, Response
from pydantic import Field

from longpole.api import access, static
from longpole.api.routing import ThisReplica, needs, router
from longpole.core.problems import Problem
from longpole.schemas.fields import Body

routes = router("Dashboard")

_SIGN_IN_FILES = ("base.css", "sign-in.js", "icon.svg")
_COOKIE_SECONDS = 30 * 24 * 3600


class SignIn(Body):
    token: str = Field(max_length=2_000)


def _cookie(request: Request, token: str) -> Response:
    reply = Response(status_code=204)
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    age = _COOKIE_SECONDS if token else 0
    reply.set_cookie(access.COOKIE, token, max_age=age, httponly=True, samesite="strict", secure=secure)
    return reply


@routes.get(access.SIGN_IN, include_in_schema=False)
async def sign_in_page() -> Response:
    return static.file("sign-in.html")


@routes.get(access.SIGN_IN + "/{name}", include_in_schema=False)
async def sign_in_asset(name: str) -> Response:
    return static.file(name if name in _SIGN_IN_FILES else "")


@routes.post(access.SIGN_IN, include_in_schema=False, openapi_extra=needs("viewer"))
async def sign_in(replica: ThisReplica, request: Request, body: SignIn) -> Response:
    if not await replica.token_cache.holder(body.token):
        raise Problem("unauthorized", "This token is unknown or revoked.")
    return _cookie(request, body.token)


@routes.delete(access.SIGN_IN, include_in_schema=False, openapi_extra=needs("viewer"))
async def sign_out(request: Request) -> Response:
    return _cookie(request, "")
