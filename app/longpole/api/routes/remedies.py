"""A reason's action as a curl command, for whoever is asking."""

import json
import shlex
from functools import partial
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Request

from longpole.core.explain.reasons import Remedy
from longpole.core.scheduling.details import Action


def _call(action: Action) -> tuple[str, list[str]]:
    """Its method and the parts of its path."""
    if "pool" in action:
        return "PUT", ["pools", action["pool"]]
    if "agent" in action:
        return "PUT", ["agents", action["agent"]]
    if "task" in action:
        return "POST", ["plans", action["plan"], "tasks", action["task"], action["verb"]]
    if "fields" in action:
        return "PATCH", ["plans", action["plan"]]
    return "POST", ["plans", action["plan"], action["verb"]]


def _curl(origin: str, action: Action) -> str:
    method, path = _call(action)
    url = "/".join([origin, *(quote(part, safe="") for part in path)])
    body = ["-d", json.dumps(action["fields"])] if "fields" in action else []
    return shlex.join(["curl", "-X", method, url, *body]) + ' -H "Authorization: Bearer $LONGPOLE_TOKEN"'


async def _for_caller(request: Request) -> Remedy:
    scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else request.scope["scheme"]
    return partial(_curl, f"{scheme}://{request.headers.get('host', '')}")


Curl = Annotated[Remedy, Depends(_for_caller)]
