"""The environment of a run's commands: a token of their own instead of the run's, and no token in what they print."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Event, Thread

from longpole.client import Client, Refused, Unreachable, credentials, path
from longpole.work.options import Halt

_AGENT_TOKEN = "LONGPOLE_AGENT_TOKEN"
_SHORTEST = 8  # anything shorter would be found in ordinary text
_RETRY_SECONDS = 0.25
_HEARTBEAT_SECONDS = 10

_hidden: set[str] = set()  # every token that this process has used or handed out


def hide(text: str) -> str:
    for token in _hidden:
        text = text.replace(token, "[token]")
    return text


@contextmanager
def for_commands(client: Client, plan: str) -> Iterator[dict[str, str]]:
    """What every command inherits, git included.

    Its token is LONGPOLE_AGENT_TOKEN, or else a run token that ends with the block.
    """
    own = _long_enough(credentials.find_token(client.url), credentials.owner_token(client.url))
    secrets = own | _long_enough(_variable("LONGPOLE_DATABASE_URL"), _variable("LONGPOLE_LISTEN_URL"))
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("LONGPOLE_") and not any(secret in value for secret in secrets)
    }
    with ExitStack() as stack:
        if token := _variable(_AGENT_TOKEN):
            _refuse_admin(client.url, token)
        else:
            token = stack.enter_context(_run_token(client.url, plan))
        _hidden.update(own, _long_enough(token))
        yield inherited | {"LONGPOLE_URL": client.url, credentials.TOKEN: token, credentials.RUN: "1"}


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _long_enough(*values: str | None) -> set[str]:
    return {value for value in values if value and len(value) >= _SHORTEST}


@contextmanager
def _run_token(url: str, plan: str) -> Iterator[str]:
    """The service ends the token when a heartbeat hangs up, so it ends even if this process is killed."""
    client, ended = Client(url, timeout=2 * _HEARTBEAT_SECONDS), Event()
    try:
        made = client.call("POST", path("plans", plan, "run-tokens"))
    except Refused as refusal:
        raise Halt(f"No token could be made for the commands. {refusal}") from None
    address = path("plans", plan, "run-tokens", made["name"])

    def keep() -> None:
        while not ended.is_set():
            try:
                client.call("POST", f"{address}/heartbeat", {"wait_seconds": _HEARTBEAT_SECONDS})
            except (Refused, Unreachable):  # the run's own calls meet the same trouble, and report it
                ended.wait(_RETRY_SECONDS)

    Thread(target=keep, name="run-token", daemon=True).start()
    try:
        yield made["token"]
    finally:
        ended.set()
        with suppress(Refused, Unreachable):  # it then expires by itself
            client.send("DELETE", address, timeout=2)


def _refuse_admin(url: str, token: str) -> None:
    advice = "Unset it, or make one with `longpole token create NAME --role worker`."
    try:
        with Client(url, token) as client:
            holder = client.call("GET", "/whoami")
    except Refused as refusal:
        cause = "It is unknown or revoked." if refusal.code == "unauthorized" else refusal
        raise Halt(f"{_AGENT_TOKEN} was refused. {cause} {advice}") from None
    if holder["role"] == "admin":
        raise Halt(f"{_AGENT_TOKEN} has an admin's rights, so an agent could approve its own work. {advice}")
