"""The old home of `longpole.client`, until its last users have moved."""

from typing import Any

from longpole import client
from longpole.cli.output import Url
from longpole.client import DEFAULT_URL, Refused, Unreachable, path

__all__ = ["DEFAULT_URL", "Client", "Refused", "Unreachable", "Url", "path"]


class Client(client.Client):
    @property
    def http(self) -> Any:
        return self._connection._direct
