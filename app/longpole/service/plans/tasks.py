"""Tasks as callers see them."""

import json
from typing import Any

import msgspec

from longpole.core import limits, wording
from longpole.core.board import Board, Want
from longpole.core.execution import notes
from longpole.core.model import Actor, Status, Task
from longpole.schemas.tasks import AttemptView, NoteView, TaskItem, Tasks, TaskView
from longpole.service.paging import Paging
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store.queries import records

_ATTEMPTS_SHOWN = 50


def _item(board: Board, task: Task) -> TaskItem:
    above = board.names(board.up[task.n])
    return TaskItem(
        id=task.id,
        title=wording.clip(board.specs[task.n].title),
        status=task.status,
        group=task.terms.group,
        milestone=task.terms.milestone,
        awaiting_approval=task.gated and task.status in ("blocked", "ready", "stranded"),
        awaiting_answer=bool(task.tally.question),
        depends_on=wording.shown(above),
        depends_on_total=len(above),
        attempts_total=task.tally.attempts,
    )


async def _load(session: Session, tasks: list[Task]) -> None:
    board = session.board
    up = [task.n for task in tasks if task.n not in board.up]
    await session.fill(Want(up=up, specs=[task.n for task in tasks if task.n not in board.specs]))


def _loaded(text: str | None) -> Any:
    return None if text is None else json.loads(text)


async def _attempts(session: Session, task: Task) -> dict[int, AttemptView]:
    board, tally = session.board, task.tally
    stored = []
    if tally.serial:
        since = tally.serial - _ATTEMPTS_SHOWN + 1
        stored = await records.attempts(session.conn, board.plan.key, task.n, since, tally.current)
    rows = {row["serial"]: row for row in stored}
    for (n, serial), attempt in board.changed_attempts.items():
        if n == task.n:
            texts = {name: text for name in ("output", "evidence", "error") if (text := rows.get(serial, {}).get(name))}
            rows[serial] = msgspec.structs.asdict(attempt) | texts
    views: dict[int, AttemptView] = {}
    for serial, row in rows.items():
        views[serial] = AttemptView(
            attempt=row["number"],
            status=row["ending"] or "running",
            agent=row["agent"],
            why=row["why"],
            started_at=row["started_at"],
            last_seen_at=row["seen_at"],
            lease_expires_at=row["expires_at"],
            ended_at=row["ended_at"],
            tokens=row["tokens"],
            cost=row["cost"],
            progress=row["progress"],
            error=row["error"],
            output=_loaded(row["output"]),
            evidence=_loaded(row["evidence"]),
            children=[],
        )
        if row["parent"] in views:
            views[serial]["id"], views[serial]["title"] = row["delegated"]["id"], row["delegated"]["title"]
            views[row["parent"]]["children"].append(views[serial])
    return {serial: view for serial, view in views.items() if rows[serial]["parent"] is None}


async def view(session: Session, task: Task) -> TaskView:
    await _load(session, [task])
    board = session.board
    spec, terms, tally = board.specs[task.n], task.terms, task.tally
    attempts = await _attempts(session, task)
    result = attempts.get(tally.current) if task.status == "succeeded" else None
    return TaskView(
        **_item(board, task) | {"title": spec.title},
        plan=board.plan.id,
        description=spec.description,
        metadata=_loaded(spec.meta) or {},
        priority=terms.priority,
        estimate_seconds=terms.estimate_seconds,
        complexity=terms.complexity,
        kind=terms.kind,
        uses=terms.uses,
        reads=list(terms.reads),
        writes=list(terms.writes),
        requires=list(terms.requires),
        assignee=terms.assignee,
        needs_approval=terms.needs_approval,
        approved=tally.approved,
        rejected=tally.rejected,
        stopping=tally.stopping,
        retries=terms.retries,
        retry_delay_seconds=terms.retry_delay_seconds,
        lease_seconds=terms.lease_seconds,
        created_at=spec.created_at,
        output=result and result["output"],
        evidence=result and result["evidence"],
        cost=tally.cost,
        progress=attempts[tally.current]["progress"] if task.status == "running" else None,
        question=notes.open_question(board, task),
        review=tally.review,
        notes=[NoteView(kind=note.kind, text=note.text, by=note.by, at=note.at) for note in spec.notes],
        attempts=list(attempts.values()),
    )


async def get(replica: Replica, actor: Actor, plan_id: str, task_id: str) -> TaskView:
    async with replica.view(plan_id, actor, Want(ids=[task_id])) as session:
        return await view(session, await session.run(session.board.find(task_id)))


async def listing(replica: Replica, actor: Actor, plan_id: str, paging: Paging, status: Status | None) -> Tasks:
    start, most = min(max(paging.numbers(-1)[0] + 1, 0), limits.TASKS), paging.size + 1
    async with replica.view(plan_id, actor) as session:
        board = session.board
        if status:
            found = await session.run(board.having(status, most, start))
        else:
            numbers = range(start, min(start + most, board.plan.ledger.size))
            await session.fill(Want(tasks=numbers))
            found = [board.tasks[n] for n in numbers]
        await _load(session, found)
    items, cursor = paging.cut([(_item(board, task), task.n) for task in found])
    total = board.plan.count(status) if status else board.plan.ledger.size
    return Tasks(tasks=items, total=total, next_cursor=cursor)
