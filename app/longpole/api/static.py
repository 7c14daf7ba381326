"""The files of the dashboard, and the headers that keep scripts of other origins out of it."""

from importlib.resources import files
from pathlib import Path

from fastapi import Response

from longpole.core.problems import Problem

_WEB = Path(__file__).parents[1] / "web"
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
SWAGGER_UI = f"{_POLICY}; img-src 'self' data:"


def file(name: str, policy: str = _DASHBOARD) -> Response:
    media_type = _TYPES.get(Path(name).suffix)
    if name not in _FILES or not media_type:
        raise Problem("not_found", "The dashboard has no such file. It is at /.")
    headers = {"Content-Security-Policy": policy, "Referrer-Policy": "same-origin", "Cache-Control": "no-cache"}
    return Response(_FILES[name].read_bytes(), media_type=media_type, headers=headers)
