"""The line of dispatches that wait for work. Whatever comes free goes to one of them in the same batch."""

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from longpole.core.dispatch import rounds
from longpole.core.state.holdings import AGENT
from longpole.core.state.world import EVERYTHING, World
from longpole.service.session import Wait

T = TypeVar("T")


class Waiting(Generic[T]):
    def __init__(self) -> None:
        self._waits: dict[T, Wait] = {}
        self._groups: dict[Hashable, dict[T, Wait]] = {}  # each in order of arrival
        self._missed: T | None = None

    def __len__(self) -> int:
        return len(self._waits)

    def __iter__(self) -> Iterator[T]:
        return iter(self._waits)

    def add(self, call: T, wait: Wait) -> None:
        self._waits[call] = self._groups.setdefault(wait.group, {})[call] = wait

    def remove(self, call: T) -> bool:
        if wait := self._waits.pop(call, None):
            del self._groups[wait.group][call]
            if not self._groups[wait.group]:
                del self._groups[wait.group]
        return wait is not None

    def missed(self, call: T) -> None:
        """Say that the call that `worth_a_try` gave last got nothing."""
        self._missed = call

    def worth_a_try(self, world: World) -> Iterator[T]:
        """Those that what has changed may concern, in the order of their plans. It goes on while any gets work."""
        served: set[T] = set()
        while world.stirred or world.freed:
            stirred, freed, world.stirred, world.freed, before = world.stirred, world.freed, set(), set(), len(served)
            for group in self._concerned(world, stirred, freed) if self._groups else ():
                assignees: set[str | None] | None = None  # once one of the group has got nothing
                for call, wait in list(group.items()):
                    if call in served or not (assignees is None or any(a.name in assignees for a in wait.ask.agents)):
                        continue
                    board = world.boards.get(wait.plan or 0)
                    if not board or wait.plan in stirred or rounds.may_start(board, wait.ask):
                        self._missed = None
                        yield call
                        if self._missed is None:
                            served.add(call)
                            continue
                    if assignees is None and EVERYTHING not in freed:
                        assignees = {lane.assignee for lane in (board.lanes if board else world.queue.lanes)} - {None}
                        if not assignees:
                            break
            if len(served) == before:
                world.stirred, world.freed = set(), set()

    def _concerned(self, world: World, stirred: set[int], freed: set[str]) -> list[dict[T, Wait]]:
        named, others = [], []
        for group in self._groups.values():
            plan, ask, _ = next(iter(group.values()))
            if (board := world.boards.get(plan or 0)) is None:
                others.append(group)
            elif (
                plan in stirred
                or EVERYTHING in freed
                or not freed.isdisjoint(board.plan.resources)
                or any(f"{AGENT}{agent.name}" in freed for agent in ask.agents if agent.max_running)
            ):
                named.append((world.queue.order(board.plan, next(iter(board.plan.pools), "")), group))
        return [group for _, group in sorted(named, key=lambda each: each[0])] + others
