"""Stops process groups. Run as a script, it does so for a `work` that was killed.

The script reads `+group` and `-group` lines. Its input ends when `work` does, however that happens.
"""

import os
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

GRACE_SECONDS = 3


def _signal(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _alive(groups: Collection[int]) -> bool:
    """Zombies do not count: in a container, nothing may ever reap them."""
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) in groups and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return True
    return False


def stop(groups: Collection[int], first: int = signal.SIGTERM) -> None:
    """Send `first`, and SIGKILL to whatever outlasts the grace period. Returns when the groups have gone."""
    for number in (first, signal.SIGKILL):
        groups = [group for group in groups if _signal(group, number)]
        deadline = time.monotonic() + GRACE_SECONDS
        while groups and time.monotonic() < deadline and _alive(groups):
            time.sleep(0.02)


if __name__ == "__main__":
    running: set[int] = set()
    for line in sys.stdin:
        (running.add if line[0] == "+" else running.discard)(int(line[1:]))
    stop(running)
