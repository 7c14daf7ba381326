"""One edit of a plan, all or nothing. Creating a plan is an edit of an empty one."""

import json
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from longpole.core import limits, permissions
from longpole.core.editing import steps
from longpole.core.editing.steps import known
from longpole.core.execution.attempts import finish_elsewhere
from longpole.core.execution.lifecycle import move, reopen_milestone, settle
from longpole.core.model import DEAD, Spec, Task
from longpole.core.permissions import ROLE_FOR
from longpole.core.problems import Problem
from longpole.core.state.board import Board

Fields = Mapping[str, Any]


class Edit(Struct):
    """Validated request bodies, under their names in the API."""

    add_tasks: Sequence[Fields] = ()
    update_tasks: Sequence[Fields] = ()
    skip_tasks: Sequence[Fields] = ()
    add_edges: Sequence[Fields] = ()
    revoke_edges: Sequence[Fields] = ()
    finish_tasks: Sequence[Fields] = ()  # done elsewhere: `id` and `evidence`
    recording: bool = False  # a creation or import, where a finished task may have unfinished prerequisites

    @property
    def size(self) -> int:
        tasks = (*self.add_tasks, *self.update_tasks, *self.skip_tasks, *self.finish_tasks)
        return len(tasks) + len(self.add_edges) + len(self.revoke_edges)


def apply(board: Board, edit: Edit) -> list[Task]:
    """Returns the tasks that were added."""
    steps.require_open(board)
    if edit.update_tasks or edit.skip_tasks or edit.revoke_edges or edit.finish_tasks:
        permissions.require(board.actor, ROLE_FOR["update_task"], "Changing or removing tasks and edges")
    board.world.weigh(edit.size)
    defaults = board.own_spec().defaults if edit.add_tasks or edit.update_tasks else {}
    if edit.add_tasks:
        steps.check_defaults(defaults, board.plan.ledger.size + len(edit.add_tasks))
    changes, before, stored = board.open(), board.plan.ledger.events, len(board.tasks)
    added = []
    for fields in edit.add_tasks:
        name = fields.get("id") or _free_id(board)
        added.append(_add(board, name, fields, defaults, stored))
    updated = [known(board, fields["id"], "`update_tasks`") for fields in edit.update_tasks]
    board.need_specs(updated)
    texts = [_text(board, task) for task in updated]
    for task, fields in zip(updated, edit.update_tasks, strict=True):
        _update(board, task, fields, defaults)
    _check_groups(board, added + updated)
    if reworded := {task.id for task, text in zip(updated, texts, strict=True) if text != _text(board, task)}:
        permissions.withdraw_for_context(board, reworded)

    skipped = [(known(board, fields["id"], "`skip_tasks`"), fields) for fields in edit.skip_tasks]
    finished = [(known(board, fields["id"], "The file"), fields) for fields in edit.finish_tasks]
    permissions.guard(board, [task for task, _ in finished], "Marking this task as done")
    _revoke_edges(board, edit, updated)
    _add_edges(board, edit, added, updated)
    for task, fields in skipped:
        if fields.get("bypass"):
            _bypass(board, task)

    for task, fields in zip(added, edit.add_tasks, strict=True):
        if status := fields.get("status"):
            if status == "succeeded" and task.gated and not board.creating:
                permissions.require(board.actor, ROLE_FOR["approve"], f"Adding {task.id} as done, past its approval,")
            if status == "skipped":
                permissions.require(board.actor, ROLE_FOR["skip"], f"Adding {task.id} as skipped")
            move(board, task, status)
    for task, fields in finished:
        if task.status != "succeeded":
            finish_elsewhere(board, task, json.dumps(fields["evidence"]))
    if not board.creating:
        gaining = {n for n, above in changes.linked if n < stored and not board.tasks[above].met}
        for n in sorted(gaining.difference(task.n for task, _ in finished)):
            reopen_milestone(board, board.tasks[n])
    for task, fields in skipped:
        steps.skip(board, task, fields.get("reason"), left_file=fields.get("left_file", False))
    if before != board.plan.ledger.events and not board.creating:
        steps.revise(board)
    settle(board)
    if not edit.recording:
        _check_started(board)
    _check_stranding(board, stored)
    if added or changes.linked:
        board.world.require_room()
    return added


def _free_id(board: Board) -> str:
    return next(name for number in count(len(board.tasks) + 1) if (name := f"task-{number}") not in board.ids)


def _metadata(fields: Fields) -> str | None:
    return json.dumps(fields["metadata"], ensure_ascii=False) if fields.get("metadata") else None


def _add(board: Board, name: str, fields: Fields, defaults: Fields, stored: int) -> Task:
    if twin := board.ids.get(name):
        if twin.n < stored:
            raise Problem("task_exists", f"The plan already has a task {name!r}. Choose another id.")
        raise Problem("duplicate_id", f"Two tasks have the id {name!r}. Give each its own.")
    given = steps.given_terms(fields)
    terms = steps.terms_of(given, defaults)
    if given and defaults:
        # Whoever creates a plan sets its use of pools.
        usual = defaults if not board.creating else {"needs_approval": defaults.get("needs_approval", False)}
        permissions.guard_terms(board.actor, name, steps.terms_of({}, usual), terms)
    title, description = fields.get("title") or "", fields.get("description") or ""
    spec = Spec(board.plan.ledger.size, name, board.now, title, description, _metadata(fields), given)
    return steps.add_task(board, spec, terms)


def _text(board: Board, task: Task) -> tuple[str, str, str | None]:
    """What decides the `context` of the tasks in its group."""
    spec = board.specs[task.n]
    return spec.title, spec.description, task.terms.group


def _update(board: Board, task: Task, fields: Fields, defaults: Fields) -> None:
    old = board.specs[task.n]
    spec = replace(
        old,
        title=fields.get("title", old.title) or "",
        description=fields.get("description", old.description) or "",
        meta=_metadata(fields) if "metadata" in fields else old.meta,
        given=steps.given_terms({**old.given, **fields}),
    )
    if spec == old:
        return
    board.set_spec(spec)
    steps.set_terms(board, task, steps.terms_of(spec.given, defaults))
    board.emit("task.updated", task, {"fields": sorted(set(fields) - {"id", "depends_on"})})
    permissions.withdraw_approval(board, task)


def _check_groups(board: Board, tasks: list[Task]) -> None:
    level = {task.terms.group: task.id for task in tasks if task.terms.group}
    for _ in range(limits.GROUP_DEPTH + 1):
        if not level:
            return
        groups = [known(board, name, f"The `group` of {member}") for name, member in level.items()]
        level = {group.terms.group: group.id for group in groups if group.terms.group}
    detail = f"The group {next(iter(level), '')!r} contains itself, or groups nest over {limits.GROUP_DEPTH} deep."
    raise Problem("invalid", detail)


def _ends(board: Board, edge: Fields) -> tuple[Task, Task, str | None]:
    return (
        known(board, edge["task"], "An edge"),
        known(board, edge["depends_on"], "An edge"),
        edge.get("reason"),
    )


def _revoke_edges(board: Board, edit: Edit, updated: list[Task]) -> None:
    going = [_ends(board, edge) for edge in edit.revoke_edges]
    replaced = [
        (task, set(fields["depends_on"] or ()))
        for task, fields in zip(updated, edit.update_tasks, strict=True)
        if "depends_on" in fields
    ]
    for task, above, _ in going:
        if above.n not in board.up[task.n]:
            advice = f"GET /plans/{board.plan.id}/edges lists the edges."
            raise Problem("edge_not_found", f"{task.id} does not wait for {above.id}.", advice=advice, status=422)
    for task, kept in replaced:
        going += [(task, board.tasks[n], None) for n in sorted(board.up[task.n]) if board.tasks[n].id not in kept]
    permissions.guard(board, [above for _, above, _ in going], "Revoking this edge")
    for task, above, reason in going:
        if above.n in board.up[task.n]:
            steps.unlink(board, task, above, reason)


def _add_edges(board: Board, edit: Edit, added: list[Task], updated: list[Task]) -> None:
    for edge in edit.add_edges:
        steps.link(board, *_ends(board, edge))
    for task, fields in zip(added + updated, [*edit.add_tasks, *edit.update_tasks], strict=True):
        for name in fields.get("depends_on") or ():
            steps.link(board, task, board.ids.get(name) or known(board, name, f"The `depends_on` of {task.id}"), None)
        for name in fields.get("needed_by") or ():
            steps.link(board, known(board, name, f"The `needed_by` of {task.id}"), task, None)


def _bypass(board: Board, task: Task) -> None:
    permissions.guard(board, [task] if task.gated else [], f"Bypassing {task.id}")
    below = [board.tasks[n] for n in sorted(board.down[task.n].keys() - {task.n})]
    above = [board.tasks[n] for n in sorted(board.up[task.n].keys() - {task.n})]
    reason = f"{task.id} was bypassed"
    for dependent in below:
        if not dependent.met:
            steps.unlink(board, dependent, task, reason)
            for prerequisite in above:
                steps.link(board, dependent, prerequisite, reason)


def _check_stranding(board: Board, stored: int) -> None:
    """Making a task of the plan wait for one that will not run is as good as skipping it."""
    for task, above in ((board.tasks[n], board.tasks[above]) for n, above in board.open().linked if n < stored):
        if above.counts_as in DEAD:
            action = f"Making {task.id} wait for {above.id}, which is {above.status},"
            permissions.require(board.actor, ROLE_FOR["skip"], action)


def _check_started(board: Board) -> None:
    for task, above in ((board.tasks[n], board.tasks[above]) for n, above in board.open().linked):
        if task.counts_as in ("running", "succeeded") and not above.met:
            ways = {"running": "Have its worker release it with `wait_for`", "failed": "Retry it first"}
            way = ways.get(task.status, "Reopen it first")
            detail = f"{task.id} is {task.status}, so it cannot wait for {above.id}, which is not done. {way}."
            raise Problem("already_started", detail)
