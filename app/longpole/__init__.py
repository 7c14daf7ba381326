"""Longpole: a scheduling service for teams of AI agents. These names are its client library."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from longpole.client import Client, Refused, Stopped, Unreachable
    from longpole.client.task import Failure, Question, Release, Task
    from longpole.client.worker import Worker

__all__ = ["Client", "Failure", "Question", "Refused", "Release", "Stopped", "Task", "Unreachable", "Worker"]

# The service and the command line import this package too, so each name is loaded on first use.
_MODULES = {
    **dict.fromkeys(("Client", "Refused", "Stopped", "Unreachable"), "longpole.client"),
    **dict.fromkeys(("Failure", "Question", "Release", "Task"), "longpole.client.task"),
    "Worker": "longpole.client.worker",
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'longpole' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
