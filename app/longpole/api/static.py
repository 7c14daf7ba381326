"""The files of the dashboard, and the headers that keep scripts of other origins out of it."""

from pathlib import Path

from fastapi import Response

from longpole.core.problems import Problem

_FILES = {path.name: path for path in (Path(__file__).parents[1] / "web").iterdir()}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # Trusted Types with no policy: the browser refuses to turn any string into markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def file(name: str) -> Response:
    if name not in _FILES or _FILES[name].suffix not in _TYPES:
        raise Problem("not_found", "The dashboard has no such file. It is at /.")
    return Response(_FILES[name].read_bytes(), media_type=_TYPES[_FILES[name].suffix], headers=_HEADERS)
