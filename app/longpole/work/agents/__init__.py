"""The agents whose flags and output `work` knows. To add one, write its adapter and list it here."""

from collections.abc import Sequence
from pathlib import Path

from longpole.work.agents.adapter import Adapter
from longpole.work.agents.claude import Claude
from longpole.work.agents.codex import Codex

_BY_PROGRAM: dict[str, type[Adapter]] = {"claude": Claude, "codex": Codex}


def find(command: Sequence[str]) -> type[Adapter] | None:
    return _BY_PROGRAM.get(Path(command[0]).name)


def settings(command: Sequence[str]) -> Sequence[str]:
    """The files of a project that say what this agent may do, as globs."""
    return (find(command) or Adapter).settings
