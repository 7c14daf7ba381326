"""What a browser loads: the dashboard, its sign-in and the API reference. None may run scripts of other origins."""

import re
from importlib.resources import files
from pathlib import Path

from fastapi import Request, Response
from pydantic import Field

from longpole.api import access
from longpole.api.routing import ThisReplica, needs, router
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


def _file(name: str, policy: str = _DASHBOARD) -> Response:
    media_type = _TYPES.get(Path(name).suffix)
    if name not in _FILES or not media_type:
        raise Problem("not_found", "The dashboard has no such file. It is at /.")
    headers = {"Content-Security-Policy": policy, "Referrer-Policy": "same-origin", "Cache-Control": "no-cache"}
    return Response(_FILES[name].read_bytes(), media_type=media_type, headers=headers)


class SignIn(Body):
    token: str = Field(max_length=2_000)  # or the code of a link


@routes.get(access.SIGN_IN, include_in_schema=False)
async def sign_in_page(request: Request, code: str = "") -> Response:
    """The page spends a link's `code` at once, so it is worthless in a browser's history or a proxy's log."""
    reply = _file("sign-in.html")
    for name in request.cookies:
        if re.fullmatch(r"longpole_token(_[0-9]+)?", name):  # releases before 0.3.0 left a live token in these
            reply.delete_cookie(name)
    return reply


@routes.post(access.SIGN_IN, include_in_schema=False, openapi_extra=needs("viewer"))
async def sign_in(replica: ThisReplica, body: SignIn) -> dict[str, str]:
    return {"session": await temporary_tokens.create_session(replica, body.token)}


@routes.delete(access.SIGN_IN, include_in_schema=False, openapi_extra=needs("viewer"))
async def sign_out(replica: ThisReplica, request: Request) -> Response:
    await temporary_tokens.end_session(replica, access.token(dict(request.scope["headers"])))
    return Response(status_code=204)


@routes.get("/", include_in_schema=False)
async def page() -> Response:
    return _file("index.html")


@routes.get("/assets/{name}", include_in_schema=False)
async def asset(name: str) -> Response:
    return _file(name)


@routes.get("/assets/{folder}/{name}", include_in_schema=False)
async def asset_in_folder(folder: str, name: str) -> Response:
    return _file(f"{folder}/{name}")


# FastAPI's own page would run whatever a CDN serves, on the origin that holds the session's token.
@routes.get("/docs", include_in_schema=False)
async def reference() -> Response:
    return _file("reference/index.html", _SWAGGER_POLICY)
