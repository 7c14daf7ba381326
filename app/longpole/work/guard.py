"""Stops process groups. Run as a script, it does so for a `work` that was killed.

The script reads `+group tag` and `-group ` lines. Its input ends when `work` does, however that happens.
"""

import os
import signal
import sys
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

GRACE_SECONDS = 3
TAG = "LONGPOLE_COMMAND"  # a variable that is unique to one command, and that all it starts inherits


def _signal(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _alive(groups: Collection[int]) -> bool:
    """Zombies do not count: in a container, nothing may ever reap them."""
    import psutil  # late, since it would be most of the script's start, and most runs are not killed

    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) in groups and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return True
    return False


def _tagged(tags: Collection[str]) -> set[int]:
    """The groups of the processes that have one of these tags."""
    import psutil

    groups = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if psutil.Process(pid).environ().get(TAG) in tags:
                groups.add(os.getpgid(pid))
    return groups


def stop(commands: Mapping[int, str], first: int = signal.SIGTERM) -> None:
    """Takes each command's group and tag, if it has one. Returns when they and all that they started have gone."""
    _stop(commands, first)
    if tags := set(commands.values()) - {""}:
        _stop(_tagged(tags), signal.SIGTERM)


def _stop(groups: Collection[int], first: int) -> None:
    for number in (first, signal.SIGKILL):
        groups = [group for group in groups if _signal(group, number)]
        deadline = time.monotonic() + GRACE_SECONDS
        while groups and time.monotonic() < deadline and _alive(groups):
            time.sleep(0.02)


if __name__ == "__main__":
    running: dict[int, str] = {}
    for line in sys.stdin:
        group, _, tag = line[1:].strip().partition(" ")
        if line[0] == "+":
            running[int(group)] = tag
        else:
            del running[int(group)]
    stop(running)
