"""A plan as its file states it: what each reader fills in, and `assembly` turns into tasks."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from longpole.core import limits
from longpole.core.problems import Problem
from longpole.formats.assembly.notes import Notes
from longpole.formats.assembly.statuses import State, leading_status

# More shared prerequisites than this go through a milestone, which keeps edges linear in tasks.
_JOIN_ABOVE = 20
_PRIORITIES = {"critical": 2, "urgent": 2, "high": 1, "medium": 0, "normal": 0, "low": -1}
_PRIORITIES |= {"高": 1, "中": 0, "低": -1} | {f"p{level}": 2 - level for level in range(5)}
_SOUNDS_LIKE_ORDER = re.compile(r"depend|^deps$|block(?:s|ed|er)|prereq|^after$|^needs$", re.I)

# Replace the characters from the first offset up to the second.
Edit = tuple[int, int, str]


class Basis(IntEnum):
    """How sure an edge is. In a cycle, the least sure gives way."""

    POSITION = 0
    PROSE = 1
    STATED = 2


Needs = dict[str, Basis]


@dataclass(slots=True, eq=False)
class Entry:
    id: str
    place: str
    title: str = ""
    description: str = ""
    state: State = "open"
    needs: Needs = field(default_factory=dict)
    stated: bool = False  # the file gives its dependencies, so its position implies none
    parent: str | None = None
    inherits: bool = True
    group: str | None = None  # for display alone, unlike `parent`
    milestone: bool = False
    added: bool = False  # a milestone that is no task of the file
    needs_approval: bool = False
    bypass: bool = True
    priority: int | None = None
    complexity: float | None = None
    writes: Sequence[str] = ()
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return self.state in ("done", "cancelled")


def invalid(place: str, detail: str) -> Problem:
    return Problem("invalid_file", f"At {place}: {detail}")


def shown(value: object) -> str:
    """A user's value, short enough for a message."""
    return repr(str(value)[:80])


@dataclass(slots=True)
class Outline:
    title: str | None = None
    description: str | None = None
    tag: str | None = None
    entries: dict[str, Entry] = field(default_factory=dict)
    notes: Notes = field(default_factory=Notes)
    _spent: int = 0
    _repeats: dict[str, int] = field(default_factory=dict)

    def add(self, entry: Entry) -> Entry:
        if first := self.entries.get(entry.id):
            raise invalid(entry.place, f"the id {shown(entry.id)} is also at {first.place}. Rename one.")
        if len(self.entries) >= limits.TASKS:
            raise Problem("too_large", f"At {entry.place}: over {limits.TASKS:,} tasks. Split the file.")
        self.entries[entry.id] = entry
        return entry

    def unused(self, id: str) -> str:
        """The id, with a suffix if it is taken."""
        free = id
        while free in self.entries:
            self._repeats[id] = self._repeats.get(id, 1) + 1
            free = f"{id}~{self._repeats[id]}"
        return free

    def spend(self, edges: int, place: str) -> None:
        """Count edges as they are worked out, so that a file that multiplies them is refused early."""
        self._spent += edges
        # An edge is counted when it is named, when it is linked, and again if it is passed on.
        if self._spent > 3 * limits.EDGES:
            raise too_many_edges(place)

    def link(self, entry: Entry, ids: Sequence[str], basis: Basis = Basis.STATED) -> None:
        self.spend(len(ids), entry.place)
        for id in ids:
            if entry.needs.get(id, -1) < basis:
                entry.needs[id] = basis

    def joined(self, needs: Needs, waiters: int, first: Entry) -> Needs:
        """What each of several waiters should wait for: these, or one milestone that stands for them."""
        if waiters < 2 or len(needs) <= _JOIN_ABOVE:
            return needs
        self.spend(len(needs), first.place)
        id = self.unused(f"before-{first.id[:180]}")
        self.add(Entry(id, first.place, f"Before {first.id}", needs=dict(needs), milestone=True, added=True))
        return {id: max(needs.values())}

    def link_all(self, waiters: Sequence[Entry], ids: Iterable[str], basis: Basis) -> None:
        if waiters:
            shared = list(self.joined(dict.fromkeys(ids, basis), len(waiters), waiters[0]))
            for entry in waiters:
                self.link(entry, shared, basis)

    def sequence(self, steps: Iterable[Sequence[Entry]]) -> None:
        """Make each step wait for those before it, apart from entries that state their dependencies."""
        last: list[str] = []
        # A finished task holds nothing back, so open work before it is waited for directly.
        loose: list[str] = []
        for step in steps:
            if last and (followers := [entry for entry in step if not entry.stated]):
                if all(entry.finished for entry in followers):
                    self.link_all(followers, last, Basis.POSITION)
                else:
                    self.link_all(followers, loose + last, Basis.POSITION)
                    loose = []
                for entry in followers:
                    self.notes.add("order_implied", entry.id)
            last = [entry.id for entry in step]
            loose += (entry.id for entry in step if not entry.finished)

    def state(self, entry: Entry, status: object) -> State:
        state = leading_status("" if status is None else str(status))[0]
        if state is None:
            self.notes.add("unknown_status", entry.id, str(status))
        return state or "parked"

    def keep(self, entry: Entry, fields: dict[str, Any]) -> None:
        """Keep the fields that the format does not define."""
        entry.metadata = fields
        for name, value in fields.items():
            if value and _SOUNDS_LIKE_ORDER.search(name):
                self.notes.add("field_unread", entry.id, name)

    def rate(self, entry: Entry, fields: Mapping[str, object]) -> None:
        """Take the priority and the complexity. One that is off the scale is kept as metadata."""
        priority, complexity = fields.get("priority"), fields.get("complexity")
        if priority is not None:
            entry.priority = _PRIORITIES.get(str(priority).strip().lower())
        if complexity is not None and len(text := str(complexity).strip()) < 20:
            number = float(text) if text.replace(".", "", 1).isdecimal() else 0
            entry.complexity = number if 1 <= number <= 10 else None
        for name, taken in (("priority", entry.priority), ("complexity", entry.complexity)):
            if taken is None and fields.get(name) not in (None, "", "-"):
                entry.metadata[name] = fields[name]
                self.notes.add("value_ignored", entry.id, f"{name} {fields[name]}")


def too_many_edges(place: str) -> Problem:
    return Problem(
        "too_large",
        f"At {place}: the plan passes {limits.EDGES:,} edges. Wait for a parent or a phase, not its tasks.",
    )
