"""Beads' issues.jsonl, and the array that `bd list --json` prints."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from longpole.formats.assembly.cycles import postorder
from longpole.formats.assembly.outline import Entry, Outline, invalid
from longpole.formats.assembly.statuses import Finish, State, says_dropped
from longpole.formats.readers.records import keep_parents_as_work
from longpole.formats.values.json_values import as_id, as_list, as_object, as_text, full_text, load

_LONG_FIELDS = {"design": "Design", "acceptance_criteria": "Acceptance criteria", "notes": "Notes"}
_TAKEN = {"id", "title", "description", "status", "priority", "estimated_minutes", *_LONG_FIELDS}
_NOT_WORK = {"message", "gate", "molecule", "merge-request", "agent", "role", "rig", "event", "convoy"}
_NOT_WORK_FLAGS = ("ephemeral", "wisp", "pinned", "is_template")
_BLOCKING = {"blocks", "conditional-blocks"}
_SOUNDS_BLOCKING = ("block", "depend", "requir", "need", "after", "before", "until", "wait", "prereq")
_IDS_A_COMMAND = 100


@dataclass(frozen=True, slots=True)
class _Issue:
    entry: Entry
    row: dict[str, Any]

    @property
    def status(self) -> str:
        return as_text(self.row.get("status")).lower()

    @property
    def type(self) -> str:
        return as_text(self.row.get("issue_type")).lower()

    @property
    def is_work(self) -> bool:
        flagged = any(map(self.row.get, _NOT_WORK_FLAGS))
        return not flagged and self.type not in _NOT_WORK and self.status not in ("pinned", "tombstone")

    @property
    def holds(self) -> bool:
        return self.status not in ("closed", "pinned", "tombstone")


def recognises(root: Any) -> bool:
    """For a file that is one JSON value: a list of issues, or a lone one."""
    first = root[0] if isinstance(root, list) and root else root
    if not isinstance(first, dict) or not {"id", "title"} <= first.keys():
        return False
    return "issue_type" in first or (first is root and "status" in first)


def read(outline: Outline, text: str, user: str | None) -> None:
    """Issues that are assigned to anyone but `user` are held."""
    outline.in_order = False
    issues = _issues(outline, text)
    links = _links(outline, issues)
    parents: dict[str, list[str]] = {id: [] for id in issues}
    for id, target, type in links:
        if type == "parent-child" and target in issues and target not in parents[id][:1]:
            parents[id].append(target)
    for id, found in parents.items():
        stem, _, number = id.rpartition(".")
        if not found and number.isdecimal() and stem in issues:
            found.append(stem)
            outline.notes.add("parent_implied", id)

    _add_entries(outline, issues, links, parents)
    entries = outline.entries
    for id, entry in entries.items():
        # `owner` is only who filed it.
        assignee = as_text(issues[id].row.get("assignee")).casefold()
        if entry.state == "open" and assignee not in ("", (user or "").casefold()):
            entry.state = "started"
    children: dict[str, list[str]] = {}
    for id, entry in entries.items():
        parents[id] = [parent for parent in parents[id] if parent in entries]
        entry.parent = next(iter(parents[id]), None)
        for parent in parents[id]:
            children.setdefault(parent, []).append(id)
    for id, target, type in links:
        if id in entries:
            _link(outline, entries[id], target, type, children)
    blockers = {id: list(entries[id].needs) for id in children}
    for id in list(parents):
        # A task has one group, but its other parents still wait for it and hold it back.
        for parent in parents[id][1:] if id in entries else ():
            outline.notes.add("parent_dropped", id, parent)
            outline.spend(len(blockers[parent]), entries[id].where)
            outline.link(entries[id], [need for need in blockers[parent] if parent not in parents.get(need, ())])
            outline.link(entries[parent], [id])
            entries[parent].milestone = True
    keep_parents_as_work(outline, {id: issue.type for id, issue in issues.items()})
    newest = max(issues.values(), key=lambda issue: as_text(issue.row.get("updated_at")), default=None)
    if newest and not all(entry.finished for entry in entries.values()):
        outline.notes.add("export_age", newest.entry.id, as_text(newest.row.get("updated_at")) or "no date")


def close_commands(outline: Outline, statuses: Mapping[str, Finish]) -> list[list[str]]:
    """`bd close` refuses an issue that is still blocked, so prerequisites and children go first."""
    graph = {id: [need for need in outline.entries[id].needs if need in statuses] for id in statuses}
    for id in statuses:
        if (parent := outline.entries[id].parent) in graph:
            graph[parent].append(id)
    runs: list[list[str]] = []
    for id in postorder(graph, graph):
        if not runs or statuses[runs[-1][0]] != statuses[id] or len(runs[-1]) == _IDS_A_COMMAND:
            runs.append([])
        runs[-1].append(id)
    commands = []
    for ids in runs:
        reason = ["--reason", "Skipped"] if statuses[ids[0]] == "skipped" else []
        fence = ["--"] if any(id.startswith("-") for id in ids) else []
        commands.append(["bd", "close", *reason, *fence, *ids])
    return commands


def _rows(text: str) -> Iterator[tuple[str, Any]]:
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    if lines and (lines[0][1].lstrip().startswith("[") or lines[0][1].strip() == "{"):
        root = load(text)
        yield from ((f"$[{n}]", row) for n, row in enumerate(root if isinstance(root, list) else [root]))
    else:
        yield from ((f"line {n}", load(line, n)) for n, line in lines)


def _issues(outline: Outline, text: str) -> dict[str, _Issue]:
    issues: dict[str, _Issue] = {}
    for where, value in _rows(text):
        row = as_object(value, where)
        if row.get("_type", "issue") != "issue" or ("_schema" in row and "id" not in row):
            outline.notes.add("not_work", where)
            continue
        id = as_id(row.get("id"), f"{where}, id")
        if earlier := issues.get(id):
            outline.notes.add("row_repeated", id)
            if as_text(earlier.row.get("updated_at")) > as_text(row.get("updated_at")):
                continue
        issues[id] = _Issue(Entry(id, where, as_text(row.get("title")), full_text(row, _LONG_FIELDS)), row)
    return issues


def _links(outline: Outline, issues: Mapping[str, _Issue]) -> list[tuple[str, str, str]]:
    """Each link once, as who waits, for what, and how."""
    links: dict[tuple[str, str, str], None] = {}
    for id, issue in issues.items():
        at = f"{issue.entry.where}, dependencies"
        for n, value in enumerate(as_list(issue.row.get("dependencies"), at)):
            link = as_object(value, f"{at}[{n}]")
            waiter = as_id(link.get("issue_id") or id, f"{at}[{n}].issue_id")
            target = as_id(link.get("depends_on_id") or link.get("id"), f"{at}[{n}].depends_on_id")
            type = as_text(link.get("type") or link.get("dependency_type") or "blocks").lower()
            if waiter not in issues or (type == "parent-child" and target not in issues):
                outline.notes.add("missing_dependency", id, target if waiter in issues else waiter)
                continue
            if "any-children" in as_text(link.get("metadata")):
                outline.notes.add("condition_ignored", waiter)
            links[waiter, target, type] = None
        if (parent := as_text(issue.row.get("parent"))) in issues:
            links[id, parent, "parent-child"] = None
    return list(links)


def _add_entries(
    outline: Outline,
    issues: Mapping[str, _Issue],
    links: list[tuple[str, str, str]],
    parents: Mapping[str, list[str]],
) -> None:
    """Add the work, and the other rows that stand in the way of open work."""
    blockers: dict[str, list[str]] = {id: [] for id in issues}
    for id, target, type in links:
        if type in _BLOCKING and target in issues and issues[target].holds:
            blockers[id].append(target)
    holders = {id: blockers[id] + [up for up in parents[id] if issues[up].holds] for id in issues}
    needed = set(postorder(holders, [id for id, issue in issues.items() if issue.is_work and issue.holds]))
    gates = {target for id in needed for target in blockers[id]}
    for id, issue in issues.items():
        if not issue.is_work and id not in needed:
            outline.notes.add("not_work", id)
            continue
        entry = outline.add(issue.entry)
        entry.metadata = {name: value for name, value in issue.row.items() if name not in _TAKEN}
        entry.state = _state(outline, issue)
        outline.estimate(entry, issue.row.get("estimated_minutes"), unit=60)
        level = str(issue.row.get("priority") or 0).lower().removeprefix("p")
        outline.rate(entry, {"priority": f"p{level}" if level.isdecimal() else level})
        entry.milestone = not issue.is_work
        if entry.milestone and id in gates:
            entry.needs_approval = True
            outline.notes.add("gate", id)
    if issues and not outline.entries:
        raise invalid("line 1", "every row is deleted or is not work. Export again once there is an issue.")


def _state(outline: Outline, issue: _Issue) -> State:
    row, state = issue.row, outline.state(issue.entry, issue.row.get("status"))
    if state == "done":
        return "cancelled" if says_dropped(as_text(row.get("close_reason"))) else state
    if row.get("defer_until") and (state == "open" or issue.status == "deferred"):
        state = "parked"
        with suppress(ValueError, OverflowError):
            if datetime.fromisoformat(as_text(row["defer_until"])).astimezone(UTC) <= datetime.now(UTC):
                state = "open"
    if state == "open" and row.get("dependency_count") and "dependencies" not in row:
        outline.notes.add("dependencies_unlisted", issue.entry.id)
        return "parked"
    return state


def _link(outline: Outline, entry: Entry, target: str, type: str, children: Mapping[str, list[str]]) -> None:
    if type in _BLOCKING:
        outline.link(entry, [target])
        if type == "conditional-blocks" and not entry.finished:
            entry.state = "parked"
            outline.notes.add("only_on_failure", entry.id, target)
    elif type == "waits-for":
        if target not in outline.entries:
            outline.notes.add("missing_dependency", entry.id, target)
        outline.link(entry, [child for child in children.get(target, ()) if child != entry.id])
    elif any(word in type for word in _SOUNDS_BLOCKING):
        outline.notes.add("not_blocking", entry.id, f"{type} {target}")
