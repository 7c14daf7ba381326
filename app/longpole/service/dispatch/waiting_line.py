"""The writes that wait for one plan, in order of arrival."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from longpole.core.board import Board
from longpole.service.dispatch.calls import Call
from longpole.store.connection import Connection
from longpole.store.database import OUTAGES

Edit = Callable[[Connection], Awaitable[Any]]
_MOST_WEIGHT = 500  # of a transaction, by `Call.weight`; the write of a much larger one overlaps with nothing
_HINT_SECONDS = 2


class Entry(NamedTuple):
    work: Call | Edit
    result: asyncio.Future[Any]

    def succeed(self, result: Any) -> None:
        if not self.result.done():
            self.result.set_result(result)


def fail(entries: Iterable[Entry], error: Exception) -> None:
    for entry in entries:
        if not entry.result.done():
            entry.result.set_exception(error)


@dataclass(slots=True)
class Hint:
    """That a plan will need again what it has just needed. A wrong one only costs time."""

    until: float = 0

    def __bool__(self) -> bool:
        return time.monotonic() < self.until

    def give(self) -> None:
        self.until = time.monotonic() + _HINT_SECONDS


class Line:
    def __init__(self, plan_id: str, committed: Callable[[Board], None], contended: Hint, text_first: Hint) -> None:
        self.plan_id, self.committed = plan_id, committed
        self.contended = contended  # another replica writes to the plan, or another plan to its resources
        self.text_first = text_first  # the write alone could not read the text of its tasks
        self.board: Board | None = None  # as the last transaction left it, if it is carried
        self.now = datetime.min.replace(tzinfo=UTC)  # the database's time at the last write
        self.entries: deque[Entry] = deque()
        self.stirred = asyncio.Event()  # set when there may be something to do

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.stirred.set()

    def put_back(self, entries: Iterable[Entry]) -> None:
        self.entries.extendleft(reversed(list(entries)))

    def take_calls(self, weight: int = 0) -> tuple[list[Entry], list[Call]]:
        """The next calls, up to an edit, that fit in a transaction which has this weight so far."""
        taken, found = list[Entry](), list[Call]()
        while self.entries and isinstance(call := self.entries[0].work, Call):
            if weight and weight + call.weight > _MOST_WEIGHT:
                break
            if not (entry := self.entries.popleft()).result.done():  # or its request has been cancelled
                taken.append(entry)
                found.append(call)
                weight += call.weight
        return taken, found

    @contextmanager
    def failing(self, entries: list[Entry]) -> Iterator[None]:
        """An error goes to these entries. An outage is raised, since it fails the whole line with them."""
        try:
            yield
        except OUTAGES:
            self.put_back(entries)
            raise
        except Exception as error:
            fail(entries, error)

    async def wait(self) -> None:
        self.stirred.clear()
        await self.stirred.wait()
