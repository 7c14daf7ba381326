"""Signing a browser in and out."""

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from pydantic import Field

from longpole.api import access, static
from longpole.api.routing import ThisReplica, needs, router
from longpole.core.problems import Problem
from longpole.schemas.fields import Body
from longpole.service import temporary_tokens

routes = router("Dashboard")

_SIGN_IN_FILES = ("base.css", "sign-in.js", "icon.svg")
_COOKIE_SECONDS = int(temporary_tokens.SESSION_LIFE.total_seconds())


class SignIn(Body):
    token: str = Field(max_length=2_000)


def _with_cookie(reply: Response, request: Request, token: str) -> Response:
    name = access.cookie_names(dict(request.scope["headers"]))[0]
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    reply.set_cookie(name, token, max_age=_COOKIE_SECONDS, httponly=True, samesite="strict", secure=secure)
    return reply


@routes.get(access.SIGN_IN, include_in_schema=False)
async def sign_in_page(replica: ThisReplica, request: Request, code: str = "") -> Response:
    """A link's `code` is spent by this request, so it is worthless in a browser's history or a proxy's log."""
    if code and (session := await temporary_tokens.redeem_link(replica, code)):
        return _with_cookie(RedirectResponse("/", 303), request, session)
    page = static.file("sign-in.html")
    page.status_code = 401 if code else 200
    return page


@routes.get(access.SIGN_IN + "/{name}", include_in_schema=False)
async def sign_in_asset(name: str) -> Response:
    return static.file(name if name in _SIGN_IN_FILES else "")


@routes.post(access.SIGN_IN, include_in_schema=False, openapi_extra=needs("viewer"))
async def sign_in(replica: ThisReplica, request: Request, body: SignIn) -> Response:
    if not await replica.token_cache.holder(body.token):
        raise Problem("unauthorized", "This token is unknown or revoked.")
    return _with_cookie(Response(status_code=204), request, body.token)


@routes.delete(access.SIGN_IN, include_in_schema=False, openapi_extra=needs("viewer"))
async def sign_out(replica: ThisReplica, request: Request) -> Response:
    headers, reply = dict(request.scope["headers"]), Response(status_code=204)
    await temporary_tokens.end_session(replica, access.token(headers))
    for name in access.cookie_names(headers):
        reply.delete_cookie(name)
    return reply
