"""A plan as its file states it: what each reader fills in, and `tasks.assemble` makes tasks of."""

import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from longpole.core import limits
from longpole.core.problems import Problem, suggestion
from longpole.formats.assembly.notes import Notes
from longpole.formats.assembly.statuses import Finish, State, leading_status
from longpole.schemas.plans import TaskFields, TaskIn

# More shared prerequisites than this go through a milestone, which keeps edges linear in tasks.
_JOIN_ABOVE = 20
_PRIORITIES = {"critical": 2, "urgent": 2, "high": 1, "medium": 0, "normal": 0, "low": -1}
_PRIORITIES |= {"blocker": 2, "highest": 2, "major": 0, "no priority": 0, "minor": -1, "lowest": -2, "trivial": -2}
_PRIORITIES |= {"高": 1, "中": 0, "低": -1} | {f"p{level}": 2 - level for level in range(5)}
APPROVAL = r"(?:needs?|requires?)[ _-]?(?:human[ _-]?)?ap+roval|approval[ _-]?(?:required|needed)"
NO_GATE = re.compile(r"[*_` ]*+(?:no|false|none|n/a|-|—|not (?:needed|required)|否)[*_`. ]*+", re.I)
# A field with such a name may hold work back, so one that is not read gets a note.
SOUNDS_BINDING = re.compile(
    r"(?<!in)depend|block(?:s|ed|er)|prereq|approv|sign.?off|^(?:deps|after|before|needs|waits?.(?:for|on)|gate[ds]?|manual|human"
    r"|uses|reads|writes|locks?|pools?|timeout)$",
    re.I,
)

# Replace the characters from the first offset up to the second.
Edit = tuple[int, int, str]
# Gives the edits that record some statuses in a file, and the ids that those cover.
Marker = Callable[[Mapping[str, Finish]], tuple[list[Edit], list[str]]]


class Basis(IntEnum):
    """Where an edge comes from. In a cycle, one from a task's position in the file gives way."""

    POSITION = 0
    STATED = 1


Needs = dict[str, Basis]


@dataclass(slots=True, eq=False)
class Entry:
    id: str
    where: str
    title: str = ""
    description: str = ""
    state: State = "open"
    needs: Needs = field(default_factory=dict)
    stated: bool = False  # the file gives its dependencies, so its position implies none
    vague: bool = False  # some of its dependencies could not be read
    optional: bool = False  # what follows it in the file does not wait for it
    required: Sequence[str] = ()  # of a parent with optional tasks: the others, which what follows waits for instead
    parent: str | None = None
    inherits: bool = True  # its parent's prerequisites
    own_work: bool = False  # a parent that is a task after its children, not a milestone
    group: str | None = None  # for display alone, unlike `parent`
    milestone: bool = False
    added: bool = False  # a milestone that is no task of the file
    needs_approval: bool = False
    bypass: bool = True  # if it is cancelled, its dependents go on without it
    priority: int | None = None
    complexity: float | None = None
    estimate_seconds: float | None = None
    writes: Sequence[str] = ()
    terms: TaskFields = field(default_factory=TaskFields)  # other fields, as the API takes them
    metadata: dict[str, Any] = field(default_factory=dict)
    section: str = ""  # the heading above it, where that is no task or phase
    given: TaskIn | None = None  # a task in Longpole's own format, which is taken as it is

    @property
    def finished(self) -> bool:
        return self.state in ("done", "cancelled")


def invalid(where: str, detail: str, **extra: Any) -> Problem:
    return Problem("invalid_file", f"At {where}: {detail}", **extra)


def slug(title: str) -> str:
    return (
        "-".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", title[:200]).lower()))[:48].rstrip("-") or "task"
    )


def shown(value: object) -> str:
    """A user's value, short enough for a message."""
    return repr(str(value)[:80])


@dataclass(slots=True)
class Outline:
    title: str | None = None
    description: str | None = None
    tag: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    in_order: bool = True  # false for a tracker, whose rows are in no order of work
    entries: dict[str, Entry] = field(default_factory=dict)
    notes: Notes = field(default_factory=Notes)
    _spent: int = 0
    _repeats: dict[str, int] = field(default_factory=dict)

    def add(self, entry: Entry) -> Entry:
        if first := self.entries.get(entry.id):
            raise invalid(entry.where, f"the id {shown(entry.id)} is also at {first.where}. Rename one.")
        check_count(len(self.entries) + 1, entry.where)
        self.entries[entry.id] = entry
        return entry

    def unused(self, id: str) -> str:
        """The id, with a suffix if it is taken."""
        free = id
        while free in self.entries:
            self._repeats[id] = self._repeats.get(id, 1) + 1
            free = f"{id}~{self._repeats[id]}"
        return free

    def distinct(self, id: str) -> str:
        """As `unused`, for an id that the file gives. A repeat is noted."""
        if (free := self.unused(id)) != id:
            self.notes.add("id_repeated", free)
        return free

    def made_id(self, id: str) -> str:
        """As `unused`, for an id that comes from a title."""
        self.notes.add("id_made", free := self.unused(id))
        return free

    def require(self, ids: Iterable[str], where: str) -> None:
        """Refuse the file if it has no task with one of these ids."""
        for id in ids:
            if id not in self.entries:
                near = suggestion(id, list(self.entries)[:1000])
                raise invalid(where, f"no task has the id {shown(id)}. Correct or remove it.{near}")

    def spend(self, edges: int, where: str) -> None:
        """Count edges as they are worked out, so that a file that multiplies them is refused early."""
        self._spent += edges
        # An edge is counted when it is named, when it is linked, and again if it is passed on.
        if self._spent > 3 * limits.EDGES:
            raise too_many_edges(where)

    def link(self, entry: Entry, ids: Sequence[str], basis: Basis = Basis.STATED) -> None:
        self.spend(len(ids), entry.where)
        for id in ids:
            if entry.needs.get(id, -1) < basis:
                entry.needs[id] = basis

    def joined(self, needs: Needs, waiters: int, first: Entry) -> Needs:
        """What each of several waiters should wait for: these, or one milestone that stands for them."""
        if waiters < 2 or len(needs) <= _JOIN_ABOVE:
            return needs
        self.spend(len(needs), first.where)
        id = self.unused(f"before-{first.id[:180]}")
        self.add(Entry(id, first.where, f"Before {first.id}", needs=dict(needs), milestone=True, added=True))
        return {id: max(needs.values())}

    def link_all(self, waiters: Sequence[Entry], ids: Iterable[str], basis: Basis = Basis.STATED) -> None:
        if waiters:
            shared = list(self.joined(dict.fromkeys(ids, basis), len(waiters), waiters[0]))
            for entry in waiters:
                self.link(entry, shared, basis)

    def sequence(self, steps: Iterable[Sequence[Entry]], basis: Basis = Basis.POSITION) -> None:
        """Make each step wait for those before it, apart from entries that state their dependencies."""
        last: list[str] = []
        # A finished task holds nothing back, so open work before it is waited for directly.
        loose: list[str] = []
        optional: list[str] = []
        for step in steps:
            followers = [entry for entry in step if not entry.stated]
            finished = all(entry.finished for entry in followers)
            self.link_all(followers, last if finished else loose + last, basis)
            self.link_all([entry for entry in followers if entry.optional], optional, basis)
            for entry in followers if last and basis is Basis.POSITION else ():
                self.notes.add("order_implied", entry.id)
            if any(not entry.finished and not entry.optional for entry in followers):
                loose = []
            optional = [entry.id for entry in step if entry.optional]
            if required := [entry for entry in step if not entry.optional]:
                last = [id for entry in required for id in entry.required or [entry.id]]
                loose += (id for entry in required if not entry.finished for id in entry.required or [entry.id])

    def state(self, entry: Entry, status: object) -> State:
        state = leading_status("" if status is None else str(status))[0]
        if state is None:
            self.notes.add("unknown_status", entry.id, str(status))
        return state or "parked"

    def keep(self, entry: Entry, fields: Mapping[str, Any], read: Container[str] = ()) -> None:
        """Keep as metadata the fields that were not `read`. One that asks for approval is obeyed in any format."""
        entry.metadata = {name: value for name, value in fields.items() if name not in read}
        for name, value in entry.metadata.items():
            if value and re.fullmatch(APPROVAL, name, re.I):
                entry.needs_approval |= not NO_GATE.fullmatch(str(value))
            elif value and SOUNDS_BINDING.search(name):
                self.notes.add("field_unread", entry.id, name)

    def rate(self, entry: Entry, fields: Mapping[str, object]) -> None:
        """Take the priority and the complexity. One that is off the scale is kept as metadata."""
        priority, complexity = fields.get("priority"), fields.get("complexity")
        if priority is not None:
            entry.priority = _PRIORITIES.get(str(priority).strip().lower())
        with suppress(ValueError):
            number = float(str(complexity).replace(",", "."))
            entry.complexity = number if 1 <= number <= 10 else None
        for name, taken in (("priority", entry.priority), ("complexity", entry.complexity)):
            if taken is None and fields.get(name) not in (None, "", "-"):
                entry.metadata[name] = fields[name]
                self.notes.add("value_ignored", entry.id, f"{name} {fields[name]}")

    def estimate(self, entry: Entry, amount: object, unit: int = 1) -> None:
        """Take an estimate that is given in units of so many seconds."""
        if re.fullmatch(r"[0-9]{1,9}(?:\.[0-9]+)?", text := str(amount)) and float(text) * unit <= limits.YEAR_SECONDS:
            entry.estimate_seconds = float(text) * unit or None
        elif amount is not None:
            entry.metadata["estimate"] = amount
            self.notes.add("value_ignored", entry.id, f"estimate {amount}")


def check_count(tasks: int, where: str) -> None:
    if tasks > limits.TASKS:
        raise Problem("too_large", f"At {where}: over {limits.TASKS:,} tasks. Split the file.")


def too_many_edges(where: str) -> Problem:
    return Problem(
        "too_large",
        f"At {where}: the plan passes {limits.EDGES:,} edges. Wait for a parent or a phase, not its tasks.",
    )
