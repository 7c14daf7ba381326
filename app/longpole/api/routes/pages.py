"""What a browser loads: the dashboard, its sign-in and the API reference. None may run scripts of other origins."""

from importlib.resources import files
from pathlib import Path

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from pydantic import Field

from longpole.api import access
from longpole.api.routing import ANY_PLAN, ThisReplica, needs, router
from longpole.core.problems import Problem
from longpole.schemas.fields import Body
from longpole.service import temporary_tokens

_WEB = Path(__file__).parents[2] / "web"
_SWAGGER = files("fastapi_offline") / "static"
_FILES = {
    **{path.relative_to(_WEB).as_posix(): path for path in _WEB.rglob("*")},
    **{f"reference/{name}": _SWAGGER / name for name in ("swagger-ui-bundle.js", "swagger-ui.css")},
}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# Trusted Types with no policy: the browser refuses to turn any string into markup.
_DASHBOARD = f"{_POLICY}; img-src 'self'; require-trusted-types-for 'script'; trusted-types 'none'"
# Swagger UI renders the descriptions as markup, and keeps its icons in its style sheet.
_SWAGGER_POLICY = f"{_POLICY}; img-src 'self' data:"
routes = router("Dashboard")

_SIGN_IN_FILES = ("base.css", "sign-in.js", "icon.svg")
_COOKIE_SECONDS = int(temporary_tokens.SESSION_LIFE.total_seconds())


def _file(name: str, policy: str = _DASHBOARD) -> Response:
    media_type = _TYPES.get(Path(name).suffix)
    if name not in _FILES or not media_type:
        raise Problem("not_found", "The dashboard has no such file. It is at /.")
    headers = {"Content-Security-Policy": policy, "Referrer-Policy": "same-origin", "Cache-Control": "no-cache"}
    return Response(_FILES[name].read_bytes(), media_type=media_type, headers=headers)


class SignIn(Body):
    token: str = Field(max_length=2_000)


def _with_cookie(reply: Response, request: Request, token: str) -> Response:
    name = access.cookie_name(dict(request.scope["headers"]))
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    reply.set_cookie(name, token, max_age=_COOKIE_SECONDS, httponly=True, samesite="strict", secure=secure)
    return reply


@routes.get(access.SIGN_IN, include_in_schema=False)
async def sign_in_page(replica: ThisReplica, request: Request, code: str = "") -> Response:
    """A link's `code` is spent by this request, so it is worthless in a browser's history or a proxy's log."""
    if code and (session := await temporary_tokens.redeem_link(replica, code)):
        return _with_cookie(RedirectResponse("/", 303), request, session)
    page = _file("sign-in.html")
    page.status_code = 401 if code else 200
    return page


@routes.get(access.SIGN_IN + "/{name}", include_in_schema=False)
async def sign_in_asset(name: str) -> Response:
    return _file(name if name in _SIGN_IN_FILES else "")


@routes.post(access.SIGN_IN, include_in_schema=False, openapi_extra=needs("viewer"))
async def sign_in(replica: ThisReplica, request: Request, body: SignIn) -> Response:
    if not await replica.token_cache.holder(body.token):
        raise Problem("unauthorized", "This token is unknown or revoked.")
    return _with_cookie(Response(status_code=204), request, body.token)


@routes.delete(access.SIGN_IN, include_in_schema=False, openapi_extra=needs("viewer"))
async def sign_out(replica: ThisReplica, request: Request) -> Response:
    headers, reply = dict(request.scope["headers"]), Response(status_code=204)
    await temporary_tokens.end_session(replica, access.token(headers))
    reply.delete_cookie(access.cookie_name(headers))
    return reply


@routes.get("/", include_in_schema=False, openapi_extra=ANY_PLAN)
async def page() -> Response:
    return _file("index.html")


@routes.get("/assets/{name}", include_in_schema=False, openapi_extra=ANY_PLAN)
async def asset(name: str) -> Response:
    return _file(name)


@routes.get("/assets/{folder}/{name}", include_in_schema=False, openapi_extra=ANY_PLAN)
async def asset_in_folder(folder: str, name: str) -> Response:
    return _file(f"{folder}/{name}")


# FastAPI's own page would run whatever a CDN serves, on the origin that holds the sign-in cookie.
@routes.get("/docs", include_in_schema=False, openapi_extra=ANY_PLAN)
async def reference() -> Response:
    return _file("reference/index.html", _SWAGGER_POLICY)
