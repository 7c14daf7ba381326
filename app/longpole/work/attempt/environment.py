"""Keeps the run's own credentials from the commands that it starts, and tokens out of what they print."""

import json
import os

from longpole.cli.client import Client, Refused
from longpole.work.options import Halt

OWN, AGENTS = "LONGPOLE_TOKEN", "LONGPOLE_AGENT_TOKEN"
_SHORTEST = 8  # anything shorter would be found in ordinary text


def _value(name: str) -> str:
    return os.environ.get(name, "").strip()


def hide(text: str) -> str:
    for token in (_value(OWN), _value(AGENTS)):
        if len(token) >= _SHORTEST:
            text = text.replace(token, "[token]")
    return text


def environment(client: Client) -> dict[str, str]:
    """What every command inherits, git included."""
    secrets = [value for value in map(_value, (OWN, "LONGPOLE_DATABASE_URL")) if len(value) >= _SHORTEST]
    passed = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("LONGPOLE_") and not any(secret in value for secret in secrets)
    }
    if token := _value(AGENTS):
        _refuse_admin(client, token)
        passed[OWN] = token
    return passed | {"LONGPOLE_URL": client.url}


def _refuse_admin(client: Client, token: str) -> None:
    remedy = "Make one with `longpole token create NAME --role worker`."
    if not (token.isascii() and token.isprintable()):
        raise Halt(f"{AGENTS} does not hold a token. {remedy}")
    try:
        holder = json.loads(client.send("GET", "/whoami", headers={"Authorization": f"Bearer {token}"}))
    except Refused as refusal:
        cause = f"It is unknown or revoked. {remedy}" if refusal.code == "unauthorized" else refusal
        raise Halt(f"{AGENTS} was refused. {cause}") from None
    if holder["role"] == "admin":
        raise Halt(f"{AGENTS} has an admin's rights, so an agent could approve its own work. {remedy}")
