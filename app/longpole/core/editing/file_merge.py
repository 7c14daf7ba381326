"""Merges a changed plan file into its plan.

Only what differs from the file's last import is applied, so progress and edits made through the API
survive, and the same file twice changes nothing.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from longpole.core import wording
from longpole.core.editing import actions, changes
from longpole.core.editing.changes import Edit, Fields
from longpole.core.model import FINISHED, WAITING, Task
from longpole.core.problems import Problem
from longpole.core.state.board import Board

_LEFT = "it left the file"
_NOT_TEXT = ("id", "depends_on", "status")


class Merged(NamedTuple):
    baseline: dict[str, Fields]  # what the next merge compares with
    noted: dict[str, list[str]]  # ids, by the kinds in NOTES
    edit: Mapping[str, list[Any]]  # what was applied, by the fields of an Edit


NOTES = {
    "added": "New tasks were added.",
    "updated": "Unstarted tasks took the file's new text.",
    "edges_added": "These tasks gained a prerequisite.",
    "edges_revoked": "These tasks lost a prerequisite.",
    "plan_updated": "These fields of the plan took the file's new values.",
    "marked_done": "The file marks these tasks as done.",
    "cancelled": "The file marks these tasks as cancelled, so they were skipped.",
    "left_the_file": "These unstarted tasks left the file, so they were skipped.",
    "returned": "These tasks are back in the file, so they may run again.",
    "edited_running": "The file changes these tasks, but they are running, so the change was left out. Merge again "
    "if they have to run again.",
    "still_running": "The file marks these tasks as finished, but they are running. Merge again when they end.",
    "stays_finished": "The file opens these tasks again, but they stay finished. Reopen or retry them to rerun.",
}


def merge(board: Board, old: Mapping[str, Fields], tasks: Sequence[Fields], *, whole_file: bool) -> Merged:
    """`whole_file` says that a task missing from `tasks` has left the file."""
    board.need_specs(board.everything())
    new = {fields["id"]: fields for fields in tasks}
    _refuse_renumbering(board, old, new)
    _refuse_moved_titles(board, old, new)
    _refuse_collisions(board, old, new)
    noted: dict[str, list[str]] = {kind: [] for kind in NOTES}
    lists: dict[str, list[Any]] = {name: [] for name in Edit.__struct_fields__ if name != "recording"}
    baseline = dict(new) if whole_file else {**old, **new}
    for name, fields in new.items():
        task = board.ids.get(name)
        if task is None:
            lists["add_tasks"].append(fields)
            noted["added"].append(name)
            continue
        was = old.get(name, {})
        if task.tally.left_file and not fields.get("status"):
            was = _as_filed(board, task)
            actions.retry(board, task, "it is back in the file")
            noted["returned"].append(name)
        if not _compare_text(task, was, fields, lists, noted) and was:
            baseline[name] = {**_text(was), **{key: fields[key] for key in _NOT_TEXT if key in fields}}
        gains = _compare_edges(board, task, was, fields, lists)
        if not _compare_status(task, was, fields, lists, noted, gains):
            baseline[name] = {**baseline[name], "status": was.get("status")}
    for name in old if whole_file else ():
        if name not in new and board.ids[name].status in WAITING:
            lists["skip_tasks"].append({"id": name, "reason": _LEFT, "left_file": True})
            noted["left_the_file"].append(name)
    for kind, edges in (("edges_added", "add_edges"), ("edges_revoked", "revoke_edges")):
        noted[kind] = list(dict.fromkeys(edge["task"] for edge in lists[edges]))
    if any(lists.values()):
        changes.apply(board, Edit(**lists, recording=True))
    return Merged(baseline, {kind: ids for kind, ids in noted.items() if ids}, lists)


def are_alike(some: Iterable[Fields], others: Iterable[Fields]) -> bool:
    """Whether two lists of tasks share enough titles to be versions of one plan."""
    ours, theirs = (
        {wording.clip(task.get("title") or task["id"]) for task in each if not task.get("milestone")}
        for each in (some, others)
    )
    return 4 * len(ours & theirs) >= min(len(ours), len(theirs))


def _as_filed(board: Board, task: Task) -> Fields:
    """A task as the plan has it, in a file's terms. The last import lacks a task that had left the file."""
    spec = board.specs[task.n]
    texts = {"title": spec.title, "description": spec.description, "metadata": json.loads(spec.meta or "null")}
    return {
        **spec.given,
        **{key: text for key, text in texts.items() if text},
        "depends_on": board.names(board.up[task.n]),
    }


def _text(fields: Fields) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in _NOT_TEXT}


def _refuse_renumbering(board: Board, old: Mapping[str, Fields], new: Mapping[str, Fields]) -> None:
    reused = [
        name
        for name, fields in new.items()
        if (task := board.ids.get(name)) and task.status in FINISHED and not task.terms.milestone
        if not fields.get("status") and not task.tally.left_file
        if (fields.get("title") or "") not in (board.specs[task.n].title, old.get(name, {}).get("title"))
    ]
    if reused:
        before = board.specs[board.ids[reused[0]].n].title
        raise Problem(
            "wrong_state",
            f"The file shows {wording.listing(reused)} as open under another title, but the plan has finished "
            f"that id (as {wording.clip(before)!r}). If the file was renumbered, import it as a new plan. "
            "If the task was only reworded, mark it as done in the file.",
            tasks=wording.shown(reused),
        )


def _refuse_moved_titles(board: Board, old: Mapping[str, Fields], new: Mapping[str, Fields]) -> None:
    """Attempts and approvals belong to an id, so after a renumbering they would count for another task."""
    changed = [name for name in {**old, **new} if old.get(name, {}).get("title") != new.get(name, {}).get("title")]
    gone, come = ({each[name].get("title") for name in changed if name in each} for each in (old, new))
    if not (gone & come) - {None}:
        return
    known = (board.ids[name] for name in changed if name in old)
    if begun := [task.id for task in known if task.tally.attempts or task.tally.approved]:
        raise Problem(
            "wrong_state",
            f"The file seems renumbered: titles have moved to other ids, and {wording.listing(begun)} has been started "
            "or approved under its old one. Keep the old ids and give new tasks new ones, or import it as a new plan.",
            tasks=wording.shown(begun),
        )


def _refuse_collisions(board: Board, old: Mapping[str, Fields], new: Mapping[str, Fields]) -> None:
    """The file's own tool cannot see a task that was added through the API, and may give its id to another."""
    for name in new if old else ():
        if name not in old and (task := board.ids.get(name)) and task.status not in FINISHED:
            title = board.specs[task.n].title
            if title not in ("", new[name].get("title")):
                raise Problem(
                    "wrong_state",
                    f"{name} is new in the file, but the plan already has that id (as {wording.clip(title)!r}). "
                    "In the file, give it another id, or that title if it is the same task.",
                    tasks=[name],
                )


def _compare_text(
    task: Task, was: Fields, fields: Fields, lists: dict[str, list[Any]], noted: dict[str, list[str]]
) -> bool:
    """False if the text has to wait until the task can start again."""
    # A milestone's text is the context of its members, so it follows the file even once reached.
    if not task.terms.milestone and (task.status not in {*WAITING, "failed"} or fields.get("status")):
        if task.status == "running" and _text(was) != _text(fields):
            noted["edited_running"].append(task.id)
        return False
    keys = sorted(_text(was).keys() | _text(fields).keys())
    if task.status == "succeeded":
        # It is past its gate, which only an admin could drop, and it cannot become work without being reopened.
        keys = [key for key in keys if key not in ("needs_approval", "milestone")]
    if changed := {key: fields.get(key) for key in keys if fields.get(key) != was.get(key)}:
        lists["update_tasks"].append({"id": task.id, **changed})
        noted["updated"].append(task.id)
    return True


def _compare_edges(board: Board, task: Task, was: Fields, fields: Fields, lists: dict[str, list[Any]]) -> bool:
    """Whether the task gains a prerequisite."""
    before, after = (dict.fromkeys(each.get("depends_on") or ()) for each in (was, fields))
    gained = [name for name in after if name not in before]
    lists["add_edges"] += [{"task": task.id, "depends_on": name, "reason": "new in the file"} for name in gained]
    for name in before:
        if name not in after and board.ids[name].n in board.up[task.n]:
            lists["revoke_edges"].append({"task": task.id, "depends_on": name, "reason": _LEFT})
    return bool(gained)


def _compare_status(
    task: Task, was: Fields, fields: Fields, lists: dict[str, list[Any]], noted: dict[str, list[str]], gains: bool
) -> bool:
    """False if the file's mark cannot be applied yet."""
    mark, done = fields.get("status"), {"id": task.id, "evidence": "marked as done in the plan's file"}
    if mark == task.status == "succeeded" and gains:
        lists["finish_tasks"].append(done)  # a finished parent stays finished
    elif mark == was.get("status") or (mark and task.status in (mark, "succeeded")):
        pass
    elif task.status == "running" and mark == "succeeded":
        noted["still_running"].append(task.id)
        return False
    elif mark == "succeeded":
        lists["finish_tasks"].append(done)
        noted["marked_done"].append(task.id)
    elif mark == "skipped" and not task.met:
        lists["skip_tasks"].append({"id": task.id, "reason": "cancelled in the file"})
        noted["cancelled"].append(task.id)
    elif task.status in FINISHED and not task.terms.milestone:
        noted["stays_finished"].append(task.id)
    return True
