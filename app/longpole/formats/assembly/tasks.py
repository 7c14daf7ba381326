"""The rules that all formats share: from a file's entries to the tasks of a plan."""

import json
import re
from typing import cast

from longpole.core import limits
from longpole.core.problems import Problem, suggestion
from longpole.formats.assembly import deferred_checks
from longpole.formats.assembly.cycles import components, is_acyclic, postorder, weak_links
from longpole.formats.assembly.outline import Basis, Entry, Needs, Outline, invalid, shown, too_many_edges
from longpole.schemas.fields import ID_PATTERN, json_text
from longpole.schemas.plans import TaskIn

_ID = re.compile(ID_PATTERN)
_ID_CHARACTERS = 200
_TITLE_CHARACTERS = 2_000
_STATUSES = {"done": "succeeded", "cancelled": "skipped"}


def assemble(outline: Outline, only: str | None) -> list[TaskIn]:
    for entry in outline.entries.values():
        if len(entry.id) > _ID_CHARACTERS or not _ID.fullmatch(entry.id):
            raise invalid(
                entry.where,
                f"{shown(entry.id)} cannot be an id. Use 1 to 200 characters, "
                "with no '/' or control character, and not '.' or '..'.",
            )
    if not any(entry.given for entry in outline.entries.values()):
        _apply_hierarchy(outline)
        _bypass_cancelled(outline)
        _break_cycles(outline)
        deferred_checks.mark(outline)
    if only is not None:
        _keep_only(outline, only)
    edges = 0
    for entry in outline.entries.values():
        if (edges := edges + len(entry.needs)) > limits.EDGES:
            raise too_many_edges(entry.where)
    return [_task(outline, entry) for entry in outline.entries.values()]


def fitted(outline: Outline, id: str, where: str, title: str, description: str) -> tuple[str, str]:
    """A title and a description within their limits."""
    if len(title) > _TITLE_CHARACTERS:
        outline.notes.add("title_shortened", id)
        title, description = title[: _TITLE_CHARACTERS - 1] + "…", f"{title}\n\n{description}".strip()
    if len(description.encode()) > limits.TEXT_BYTES:
        raise Problem("too_large", f"At {where}: the text is over 256 KiB. Move it to a file and link to it.")
    return title, description


def _children(outline: Outline) -> dict[str, list[str]]:
    entries = outline.entries
    parents = {id: [entry.parent] if entry.parent else [] for id, entry in entries.items()}
    rank = {id: n for n, id in enumerate(postorder(parents, parents))}
    children: dict[str, list[str]] = {id: [] for id in entries}
    for id, entry in entries.items():
        if entry.parent and rank[entry.parent] >= rank[id]:
            outline.notes.add("parent_dropped", id)
            entry.parent = None
        elif entry.parent:
            children[entry.parent].append(id)
    return children


def _apply_hierarchy(outline: Outline) -> None:
    entries = outline.entries
    children = _children(outline)
    order = postorder(children, [id for id, entry in entries.items() if not entry.parent])
    # In postorder an entry's descendants come right before it, so ancestry is a test of two numbers.
    last = {id: n for n, id in enumerate(order)}
    first: dict[str, int] = {}
    for id in order:
        first[id] = first[children[id][0]] if children[id] else last[id]

    def within(id: str, ancestor: str) -> bool:
        return id in last and first[ancestor] <= last[id] <= last[ancestor]

    for id, entry in entries.items():
        for need in [need for need in entry.needs if need not in entries or within(id, need)]:
            outline.notes.add("own_dependency" if need in entries else "missing_dependency", id, need)
            del entry.needs[need]

    held: set[str] = set()
    for id in reversed(order):
        if not children[id]:
            continue
        parent = entries[id]
        outside = {need: basis for need, basis in parent.needs.items() if not within(need, id)}
        passed = outline.joined(outside, len(children[id]), parent)
        for child in map(entries.__getitem__, children[id]):
            if child.inherits:
                outline.spend(len(passed), child.where)
                _merge(child.needs, passed)
            if child.priority is None:
                child.priority = parent.priority
            if id in held or parent.state not in ("open", "started"):
                held.add(child.id)
        parent.milestone = parent.milestone or not parent.own_work
        parent.needs |= dict.fromkeys(children[id], Basis.STATED)

    for id, entry in entries.items():
        if entry.added or children.get(id):
            kind = "parent_is_milestone" if entry.milestone else "parent_is_work"
            outline.notes.add("milestone_added" if entry.added else kind, id)
        if entry.state == "parked" or (entry.state == "started" and not entry.milestone):
            entry.needs_approval = True
            outline.notes.add("held", id)
        elif id in held and not entry.finished and not entry.milestone:
            entry.needs_approval = True
            outline.notes.add("held_by_parent", id)


def _merge(needs: Needs, more: Needs) -> None:
    for need, basis in more.items():
        needs[need] = max(basis, needs.get(need, basis))


def _bypass_cancelled(outline: Outline) -> None:
    cancelled = {id: e for id, e in outline.entries.items() if e.state == "cancelled" and e.bypass}
    instead: dict[str, Needs] = {}

    def resolved(entry: Entry) -> Needs:
        needs: Needs = {}
        for need, basis in entry.needs.items():
            through = instead.get(need, {}) if need in cancelled else {need: basis}
            outline.spend(len(through), entry.where)
            _merge(needs, {id: min(basis, other) for id, other in through.items()})
        return needs

    for members in components({id: [n for n in e.needs if n in cancelled] for id, e in cancelled.items()}):
        shared: Needs = {}
        for id in members:
            outline.notes.add("cancelled_bypassed", id)
            _merge(shared, resolved(cancelled[id]))
        instead |= dict.fromkeys(members, shared)
    for id, entry in outline.entries.items():
        if id not in cancelled and any(need in cancelled for need in entry.needs):
            entry.needs = resolved(entry)
            entry.needs.pop(id, None)


def _break_cycles(outline: Outline) -> None:
    graph = {id: entry.needs for id, entry in outline.entries.items()}
    position = {id: n for n, id in enumerate(graph)}
    # First the edges of finished tasks give way, and then those from position too.
    for below in Basis:
        if is_acyclic(graph):
            return
        for members in components(graph):
            if len(members) > 1:
                _untangle(outline, graph, sorted(members, key=position.__getitem__), below)


def _untangle(outline: Outline, graph: dict[str, Needs], members: list[str], below: Basis) -> None:
    entries = outline.entries
    inside = set(members)
    earlier = [need for id in members for need in graph[id] if need not in inside and graph[id][need] is Basis.POSITION]
    for id, need in weak_links(graph, members, lambda id, need: entries[id].finished or graph[id][need] < below):
        del graph[id][need]
        if entries[id].finished:
            outline.notes.add("finished_cycle", id, need)
        else:
            # It moves ahead of the cycle, but not ahead of what came before that.
            outline.link(entries[id], earlier, Basis.POSITION)
            outline.notes.add("order_overruled", id, need)


def _keep_only(outline: Outline, only: str) -> None:
    entries = outline.entries
    spelled = {id.lower(): id for id in entries}
    name = "-".join(only.lower().split())
    root = only if only in entries else spelled.get(name) or spelled.get(f"phase-{name}")
    if root is None:
        parents = [id for id, entry in entries.items() if entry.milestone][: limits.IDS_SHOWN]
        choice = f" Its parents and phases include {', '.join(parents)}." if parents else ""
        raise Problem(
            "invalid_file",
            f"only={shown(only)} is no id in the file.{suggestion(only, list(entries)[:1000])}{choice}",
        )
    graph = {id: list(entry.needs) for id, entry in entries.items()}
    # A cancelled child is no longer among its parent's prerequisites, but is still part of it.
    for id, entry in entries.items():
        if entry.parent:
            graph[entry.parent].append(id)
        elif entry.given and (group := entry.given.get("group")) in entries:
            graph[id].append(group)
    kept = set(postorder(graph, [root]))
    for id in [id for id in entries if id not in kept]:
        outline.notes.add("left_out", id)
        del entries[id]


def _task(outline: Outline, entry: Entry) -> TaskIn:
    if entry.given:
        return entry.given
    title, description = fitted(outline, entry.id, entry.where, entry.title, entry.description)
    group = entry.parent or entry.group
    fields = {
        "title": title or None,
        "description": description or None,
        "status": _STATUSES.get(entry.state),
        "needs_approval": (entry.needs_approval and not entry.finished) or None,
        "milestone": entry.milestone or None,
        "writes": None if entry.milestone else list(entry.writes) or None,
        # A parent that `only` left out stays out: with part of its children it would finish too soon.
        "group": group if group in outline.entries else None,
        "priority": entry.priority,
        "complexity": entry.complexity,
        "estimate_seconds": None if entry.milestone else entry.estimate_seconds,
    }
    given = {name: value for name, value in fields.items() if value is not None}
    task = cast(TaskIn, {"id": entry.id, "depends_on": list(entry.needs), **entry.terms, **given})
    if entry.metadata:
        try:
            # Encoded and decoded, numbers that remember their spelling become plain ones.
            task["metadata"] = json.loads(json_text(entry.metadata | (task.get("metadata") or {})))
        except ValueError:
            detail = f"At {entry.where}: the other fields are over 256 KiB. Move some of them to a file."
            raise Problem("too_large", detail) from None
    return task
