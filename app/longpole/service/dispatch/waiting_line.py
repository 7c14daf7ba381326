"""The writes that wait for one plan, in order of arrival."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

from longpole.service.dispatch.calls import Call
from longpole.store.connection import Connection

Edit = Callable[[Connection], Awaitable[Any]]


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


class Line:
    def __init__(self) -> None:
        self.entries: deque[Entry] = deque()
        self.stirred = asyncio.Event()  # set when there may be something to do

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.stirred.set()

    def put_back(self, entries: Iterable[Entry]) -> None:
        self.entries.extendleft(reversed(list(entries)))

    def take_calls(self, room: int) -> tuple[list[Entry], list[Call]]:
        """The next calls, up to an edit, while their weight fits in `room`."""
        taken, found = list[Entry](), list[Call]()
        while self.entries and isinstance(call := self.entries[0].work, Call):
            if (room := room - call.weight) < 0:
                break
            if not (entry := self.entries.popleft()).result.done():  # or its request has been cancelled
                taken.append(entry)
                found.append(call)
        return taken, found

    async def wait(self) -> None:
        self.stirred.clear()
        await self.stirred.wait()
