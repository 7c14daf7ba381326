"""Puts one question to an agent, outside any plan."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

from longpole.client import credentials
from longpole.core.wording import clip
from longpole.work import agents, processes
from longpole.work.agents import handover
from longpole.work.agents.adapter import Adapter
from longpole.work.options import Halt

_SILENCE_SECONDS = 1_800


def ask(command: Sequence[str], prompt: str, cwd: Path, show: Callable[[str], None] = lambda _: None) -> str:
    """The agent's final message, or all that another command printed. `show` is told each step. Raises Halt.

    Claude Code and Codex may only read. Any other command runs as it is given.
    """
    handover.vet(command)
    env = {name: value for name, value in os.environ.items() if not name.startswith("LONGPOLE_")}
    env |= {"PWD": str(cwd), credentials.RUN: "1"}  # so that a `longpole` that it runs does not act as the owner
    adapter, printed, shown = (agents.find(command) or Adapter)(env), [], ""

    def read(line: str) -> str:
        nonlocal shown
        printed.append(line)
        text = adapter.read(line)
        if adapter.step != shown:
            show(clip(shown := adapter.step, 200))
        return text

    with TemporaryDirectory(prefix="longpole-") as name, processes.guarding(()) as to_guard:
        argv, stdin = handover.fill(adapter.command(command, None), {}, Path(name), prompt)
        run = processes.Command(argv, cwd, env, stdin, Path(name, "log"), None, _SILENCE_SECONDS)
        done = processes.run(run, to_guard, Event(), lambda _: None, read)
    if adapter.error or done.code != 0:
        raise Halt(f"{adapter.name} failed: {adapter.error}" if adapter.error else done.error(adapter.name))
    return adapter.message if adapter.session else "".join(printed)
