"""LONGPOLE_SLOT: a small number that no other running attempt of this user has, in any run on this machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def take(folder: Path) -> Iterator[int]:
    """The lowest free number, from 1. A process that dies gives its numbers back."""
    for number in count(1):
        try:
            held = FileLock(folder / str(number), blocking=False).acquire()
        except Timeout:
            continue
        with held:
            yield number
        return
