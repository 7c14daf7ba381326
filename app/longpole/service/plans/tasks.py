"""Tasks as callers see them."""

import json
from collections.abc import Collection
from heapq import nsmallest
from typing import Any

import msgspec

from longpole.core import limits, permissions, wording
from longpole.core.execution import notes
from longpole.core.model import DEAD, Actor, Status, Task
from longpole.core.state.board import Board
from longpole.schemas.dashboard import Label, Labels
from longpole.schemas.tasks import AttemptView, NoteView, TaskItem, Tasks, TaskView
from longpole.service.paging import Paging
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store.queries import dashboard, records

_ATTEMPTS_SHOWN = 50
_MATCHES = 20


def _item(board: Board, task: Task, title: str) -> TaskItem:
    above = board.names(nsmallest(limits.IDS_SHOWN, board.up[task.n]))
    return TaskItem(
        id=task.id,
        title=title,
        status=task.status,
        stage=task.stage,
        group=task.terms.group,
        milestone=task.terms.milestone,
        allow_failure=task.terms.allow_failure,
        awaiting_approval=task.gated and task.status in ("blocked", "ready", "stranded"),
        awaiting_answer=bool(task.tally.question),
        depends_on=wording.shown(above),
        depends_on_total=len(board.up[task.n]),
        attempts_total=task.tally.attempts,
    )


def _loaded(text: str | None) -> Any:
    return None if text is None else json.loads(text)


async def _attempts(session: Session, task: Task) -> dict[int, AttemptView]:
    board, tally = session.board, task.tally
    stored = []
    if tally.serial:
        since = tally.serial - _ATTEMPTS_SHOWN + 1
        stored = await records.attempts(session.conn, board.plan.key, task.n, since, tally.current)
    rows = {row["serial"]: row for row in stored}
    # Attempts in memory may be newer than their rows, but lack the text that is stored. So merge the two.
    ended = [each for (n, _), each in board.ended.items() if each and n == task.n]
    for attempt in (*ended, *board.live.get(task.n, ())):
        row = rows.get(attempt.serial, {})
        texts = {name: row[name] for name in ("output", "evidence", "error") if row.get(name)}
        if attempt.evidence and attempt.ending != "done_elsewhere":
            texts["evidence"] = attempt.evidence
        rows[attempt.serial] = msgspec.structs.asdict(attempt) | texts
    views: dict[int, AttemptView] = {}
    for serial, row in sorted(rows.items()):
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
    board = session.board
    spec, terms, tally = board.spec(task), task.terms, task.tally
    attempts = await _attempts(session, task)
    own = {each["attempt"]: each for each in attempts.values()}
    releases = {
        number: end for number, each in own.items() if each["status"] == "released" and (end := each["ended_at"])
    }
    stages = notes.stages(spec.notes, releases)
    for number, stage in stages.items():
        own[number]["stage"] = stage
        if stage == "accepted" and (after := own.get(number + 1)):
            # Accepted work that no longer merges goes back to the agent within that attempt, which is then a new try.
            worked_again = after["tokens"] or after["status"] == "failed" or number + 1 in stages
            if not worked_again:
                after["merges"] = number
    result = attempts.get(tally.current) if task.status == "succeeded" else None
    return TaskView(
        **_item(board, task, spec.title),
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
        digest=permissions.digest(board, task),
        rejected=tally.rejected,
        stopping=tally.stopping,
        strands=task.counts_as in DEAD and any(board.tasks[n].status == "stranded" for n in board.down[task.n]),
        retries=terms.retries,
        retry_delay_seconds=terms.retry_delay_seconds,
        lease_seconds=terms.lease_seconds,
        timeout_seconds=terms.timeout_seconds,
        created_at=spec.created_at,
        output=result and result["output"],
        evidence=result and result["evidence"],
        cost=tally.cost,
        progress=attempts[tally.current]["progress"] if task.status == "running" else None,
        question=board.open_question(task),
        review=tally.review,
        notes=[NoteView(kind=note.kind, text=note.text, by=note.by, at=note.at) for note in spec.notes],
        attempts=list(attempts.values()),
    )


async def get(replica: Replica, actor: Actor, plan_id: str, task_id: str) -> TaskView:
    return await replica.read(plan_id, actor, lambda session: view(session, session.board.find(task_id)))


async def listing(replica: Replica, actor: Actor, plan_id: str, paging: Paging, status: Status | None) -> Tasks:
    start, most = min(max(paging.numbers(-1)[0] + 1, 0), limits.TASKS), paging.size + 1

    async def act(session: Session) -> Tasks:
        board = session.board
        found = board.having(status, most, start) if status else board.tasks[start : start + most]
        named = await titles(session, [task.n for task in found])
        items, cursor = paging.cut([(_item(board, task, named[task.n]), task.n) for task in found])
        return Tasks(tasks=items, total=board.plan.count(status) if status else len(board.tasks), next_cursor=cursor)

    return await replica.read(plan_id, actor, act)


async def titles(session: Session, numbers: Collection[int]) -> dict[int, str]:
    """Each as one short line, without reading the rest of a task's text."""
    board = session.board
    stored = await dashboard.titles(session.conn, board.plan.key, numbers) if numbers else {}
    return {n: wording.clip(board.specs[n].title if n in board.specs else stored.get(n, "")) for n in numbers}


async def _labels(session: Session, numbers: list[int]) -> list[Label]:
    board, named = session.board, await titles(session, numbers)
    return [
        Label(id=board.tasks[n].id, title=named[n], status=board.tasks[n].status, stage=board.tasks[n].stage)
        for n in numbers
    ]


async def labels(replica: Replica, actor: Actor, plan_id: str, ids: list[str]) -> Labels:
    async def act(session: Session) -> Labels:
        known = session.board.ids
        return Labels(tasks=await _labels(session, [known[name].n for name in ids if name in known]), more=False)

    return await replica.read(plan_id, actor, act)


async def search(replica: Replica, actor: Actor, plan_id: str, text: str) -> Labels:
    key = (await replica.plan(plan_id, actor)).key
    async with replica.db.connection() as conn:  # it may scan every title, so not on the writer's connection
        matches = await dashboard.matching(conn, key, text, _MATCHES + 1)

    async def act(session: Session) -> Labels:
        board = session.board
        exact = [board.ids[text].n] if text in board.ids else []
        found = [n for n in dict.fromkeys(exact + matches) if n < len(board.tasks)]
        return Labels(tasks=await _labels(session, found[:_MATCHES]), more=len(found) > _MATCHES)

    return await replica.read(plan_id, actor, act)
