"""Snapshots: a plan with its tasks, outputs, attempts and revoked edges, out of one database and into another."""

import asyncio
from collections import defaultdict
from typing import Any

import msgspec
from msgspec.structs import replace

from longpole.core import limits
from longpole.core.editing import actions, changes
from longpole.core.editing.changes import Edit
from longpole.core.editing.steps import known
from longpole.core.execution import attempts, lifecycle, notes
from longpole.core.model import WAITING, Actor, Attempt, Pool, Task, TaskNote
from longpole.core.problems import Problem
from longpole.core.state.board import Board, Unread
from longpole.schemas import parsing
from longpole.schemas.fields import json_text
from longpole.schemas.plans import PlanIn, PlanPatch, PlanView, TaskFields
from longpole.schemas.snapshot import FORMAT, VERSION, Progress, SavedAttempt, SavedTask, Snapshot
from longpole.service.plans import creation
from longpole.service.replica import Replica
from longpole.service.runtime import large_requests
from longpole.service.session import Session
from longpole.store import loading, writing
from longpole.store.queries import plans as stored_plans
from longpole.store.queries import records
from longpole.store.writing import Edge

_SLICE = 2_000  # tasks read and encoded at a time
_ENDS = ("task", "depends_on")
_DEPTH = 80  # outputs and metadata lie deeper here than in the requests that brought them


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _saved_attempt(row: dict[str, Any]) -> dict[str, Any]:
    saved = _present({name: row[name] for name in SavedAttempt.__annotations__})
    for name in saved.keys() & {"output", "evidence"}:
        saved[name] = msgspec.Raw(saved[name])
    if "delegated" in saved:
        saved["delegated"].pop("takes", None)
    return saved


def _saved_task(board: Board, task: Task, saved: list[dict[str, Any]]) -> dict[str, Any]:
    spec = board.specs[task.n]
    optional = {
        "title": spec.title,
        "description": spec.description,
        "metadata": spec.meta and msgspec.Raw(spec.meta),
        "not_before": task.status != "running" and task.due_at,
        "progress": {name: value for name in Progress.__annotations__ if (value := getattr(task.tally, name))},
        "notes": spec.notes,
        "awaiting_answer": bool(task.tally.question),
        "attempts": saved,
    }
    always = {"id": task.id, "status": task.status, "created_at": spec.created_at, **spec.given}
    return always | {name: value for name, value in optional.items() if value}


async def export(session: Session, *, force: bool) -> bytes:
    """The session must not have expired any lease: this is what is stored. `force` allows any size."""
    conn, board, plan = session.conn, session.board, session.board.plan
    text_bytes = await stored_plans.text_bytes(conn, plan.key)
    if text_bytes > limits.BODY_BYTES and not force:
        raise _too_large(plan.id)
    await large_requests.for_whole(plan, text_bytes)
    size = plan.ledger.size
    slices = [range(first, min(first + _SLICE, size)) for first in range(0, size, _SLICE)]
    tasks: list[msgspec.Raw] = []
    edges: list[msgspec.Raw] = []
    for numbers in slices:
        await loading.fill(conn, Unread(board, specs=numbers))
        by_task = defaultdict(list)
        for row in await records.attempts_between(conn, plan.key, numbers[0], numbers[-1]):
            by_task[row["task"]].append(_saved_attempt(row))
        tasks += _encoded([_saved_task(board, board.tasks[n], by_task[n]) for n in numbers])
        board.specs.clear()
    for numbers in slices:
        rows = await records.edges_between(conn, plan.key, numbers[0], numbers[-1])
        edges += _encoded([_present(row) | {end: board.tasks[row[end]].id for end in _ENDS} for row in rows])
    await loading.fill(conn, Unread(board))
    spec, source = board.own_spec(), await stored_plans.source(conn, plan.key)
    named = {name: getattr(spec if hasattr(spec, name) else plan, name) for name in PlanPatch.model_fields}
    state = {"state": plan.state, "paused": plan.control == "paused", "tokens": plan.ledger.tokens}
    pools = filter(None, map(session.world.pool, plan.pools))
    rates = {pool.name: pool.per_seconds for pool in pools if pool.per_seconds}
    head = {
        "format": FORMAT,
        "version": VERSION,
        "plan": {"id": plan.id, **named, **state, "created_at": plan.created_at},
        # Finished tasks may name a pool that has been deleted since.
        "pools": dict.fromkeys(plan.pools, 0) | session.world.capacities(plan.pools),
        "per_seconds": rates,
    }
    body = msgspec.json.encode(head | {"tasks": tasks, "edges": edges, "source": source and msgspec.Raw(source)})
    if not force:
        await asyncio.to_thread(_check_importable, plan.id, body)
    return body


def _too_large(plan_id: str) -> Problem:
    detail = f"A snapshot of {plan_id!r} would be too large to import. To move or keep the plan, use `longpole backup`."
    return Problem("too_large", detail, advice="`force=true` exports it all the same.")


def _check_importable(plan_id: str, body: bytes) -> None:
    if len(body) > limits.BODY_BYTES:
        raise _too_large(plan_id)
    try:
        parsing.check_size(body)
    except Problem:
        raise _too_large(plan_id) from None


def _encoded(items: list[dict[str, Any]]) -> list[msgspec.Raw]:
    """A run of a list's items as text, which takes a fraction of the memory."""
    return [msgspec.Raw(msgspec.json.encode(items)[1:-1])] if items else []


def parse(data: bytes, *, required: bool) -> Snapshot | None:
    """None if this is some other kind of file."""
    if not required and (FORMAT.encode() not in data or not data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")):
        return None
    value = parsing.load(data, _DEPTH)
    if not required and value.get("format") != FORMAT:
        return None
    version = value.get("version") if isinstance(value, dict) else None
    if isinstance(version, int) and version > VERSION:
        detail = f"This snapshot has version {version}, and this Longpole reads up to {VERSION}. Upgrade Longpole."
        raise Problem("invalid_file", detail)
    saved = parsing.validate(Snapshot, value)
    for task in saved.tasks if saved.version == 1 else ():
        if task.get("progress", {}).get("note") == "it left the file":  # version 1 had only these words for it
            task["progress"]["left_file"] = True
    return saved


async def restore(
    replica: Replica, actor: Actor, saved: Snapshot, plan_id: str | None, workspace: str | None, *, dry_run: bool
) -> PlanView:
    settings = {name: getattr(saved.plan, name) for name in PlanPatch.model_fields}
    settings["workspace"] = workspace or saved.plan.workspace
    # It starts as a draft, so that nothing moves before all of its progress is back.
    body = PlanIn(id=plan_id or saved.plan.id, state="draft", **settings)

    edges: list[Edge] = []
    extras = creation.Extras(
        saved.source.model_dump_json() if saved.source else None,
        saved.plan.created_at,
        [Pool(name, capacity, saved.per_seconds.get(name)) for name, capacity in saved.pools.items()],
        lambda board: _rebuild(board, saved, edges),
        lambda conn, key: writing.add_edges(conn, edges),
    )
    return await creation.create(replica, actor, body, dry_run=dry_run, extras=extras)


def _rebuild(board: Board, saved: Snapshot, rows: list[Edge]) -> None:
    """Fills `rows` with the edges, which keep their own times."""
    adding = []
    for task in saved.tasks:
        fields: dict[str, Any] = {name: value for name, value in task.items() if name in TaskFields.__annotations__}
        status = "skipped" if task.get("progress", {}).get("stopping") else task["status"]
        adding.append(fields | {"id": task["id"], "status": None if status in WAITING | {"running"} else status})
    in_force = [edge for edge in saved.edges if "revoked_at" not in edge]
    changes.apply(board, Edit(add_tasks=adding, add_edges=in_force, recording=True))
    for n, task in enumerate(saved.tasks):
        _restore_progress(board, board.tasks[n], task)
    for filed in saved.source.tasks if saved.source else ():
        for name in (filed["id"], *(filed.get("depends_on") or ())):
            known(board, name, "The snapshot's `source`")

    for at, edge in enumerate(saved.edges):
        pair = known(board, edge["task"], "An edge").n, known(board, edge["depends_on"], "An edge").n
        row: dict[str, Any] = {**edge, "plan": board.plan.key, "task": pair[0], "depends_on": pair[1]}
        if "revoked_at" in edge:
            # Revisions start again at 1, so what was revoked lies before them all, in its old order.
            rows.append(Edge(**row, added_in=at - len(saved.edges), revoked_in=at - len(saved.edges)))
        elif pair in board.open().linked:
            del board.open().linked[pair]
            rows.append(Edge(**row, added_in=1))

    board.plan.ledger.tokens = saved.plan.tokens
    lifecycle.settle(board)
    if saved.plan.state in ("draining", "cancelled"):
        actions.control(board, "cancel")
    elif saved.plan.state != "draft":
        actions.control(board, "freeze")
        if saved.plan.paused or saved.plan.state == "paused":
            actions.control(board, "pause")


def _restore_progress(board: Board, task: Task, saved: SavedTask) -> None:
    progress = saved.get("progress", {})
    board.set_spec(replace(board.specs[task.n], created_at=saved["created_at"]))
    # Anyone can write a snapshot, so only an admin's brings approvals for work that is still to run.
    trusted = task.met or bool(board.actor and board.actor.may("admin"))
    flips = sorted(progress.get("flips", ()))
    board.record(
        task,
        failures=progress.get("failures", 0),
        expiries=progress.get("expiries", 0),
        note=progress.get("note"),
        left_file=progress.get("left_file", False) and task.status == "skipped",
        flips=(*flips, board.now) if len(flips) % 2 != task.finished else tuple(flips),
    )
    if trusted and progress.get("approved"):
        board.set_approved(task, True)
    board.set_rejected(task, progress.get("rejected", False) and task.status == "skipped")
    if "not_before" in saved and task.status in WAITING:
        board.set_due(task, saved["not_before"], progress.get("delayed_by"))
    if saved.get("notes"):
        notes.extend(board, task, [TaskNote(**each) for each in saved["notes"]])
    if saved.get("awaiting_answer") and task.status in WAITING:
        notes.await_answer(board, task)
    for each in sorted(saved.get("attempts", ()), key=lambda each: each["serial"]):
        if ("parent" in each) != ("delegated" in each) or each["serial"] == task.tally.serial:
            raise Problem("invalid_file", f"The attempts of {task.id} contradict each other. Export it again.")
        board.begin(attempt := _restored_attempt(board, task, each))
        board.record(task, serial=attempt.serial)
        attempts.count_cost(board, task, attempt, each.get("cost"))
        if attempt.parent is None:
            merge_due = task.tally.merge_due and attempt.started_at < saved["notes"][-1]["at"]
            board.record(task, current=attempt.serial, attempts=attempt.number, merge_due=merge_due)
            attempts.note_sizes(board, task, attempt.output, attempt.error)


def _restored_attempt(board: Board, task: Task, saved: SavedAttempt) -> Attempt:
    fields: dict[str, Any] = {"ending": "abandoned", "ended_at": board.now, **saved, "cost": None}
    for name in fields.keys() & {"output", "evidence"}:
        fields[name] = None if fields[name] is None else json_text(fields[name])
    return Attempt(board.plan.key, task.n, **fields)
