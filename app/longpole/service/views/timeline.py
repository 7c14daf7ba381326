"""Who worked on what, and when."""

from typing import cast

from longpole.core import wording
from longpole.core.board import Want
from longpole.core.model import Actor, Status
from longpole.schemas.dashboard import LiveAttempt, Running, Span, Timeline
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store.queries import dashboard, records

_ATTEMPTS, _OF_ONE_TASK = 500, 20
_EVENTS = 4 * _ATTEMPTS


async def _recent(session: Session) -> list[int]:
    """No index orders attempts by time, so a large plan's latest events say which tasks to read."""
    board, ledger = session.board, session.board.plan.ledger
    if ledger.size <= _ATTEMPTS:
        return list(range(ledger.size))
    events = await records.events(session.conn, board.plan.key, max(ledger.events - _EVENTS, 0), _EVENTS)
    ids = [event.task for _, _, event in events if event.task and event.type == "task.dispatched"][-_ATTEMPTS:]
    await session.fill(Want(ids=set(ids)))
    # A restored or pruned plan has attempts without events.
    statuses: list[Status] = ["running"] if len(ids) == _ATTEMPTS else ["running", "failed", "succeeded"]
    for status in statuses:
        ids += [task.id for task in await session.run(board.having(status, _ATTEMPTS))]
    return list({board.ids[name].n for name in ids})


async def read(replica: Replica, actor: Actor, plan_id: str) -> Timeline:
    async with replica.view(plan_id, actor) as session:
        board, key = session.board, session.board.plan.key
        rows = await dashboard.latest_attempts(session.conn, key, await _recent(session), _OF_ONE_TASK, _ATTEMPTS)
        numbers = {row["task"] for row in rows}
        await session.fill(Want(tasks=numbers))
        titles = await dashboard.titles(session.conn, key, numbers)
    spans = []
    for row in sorted(rows, key=lambda row: (row["started_at"], row["task"], row["serial"])):
        if expired := board.changed_attempts.get((row["task"], row["serial"])):
            row["ending"], row["ended_at"] = expired.ending, expired.ended_at
        span = Span(
            task=board.tasks[row["task"]].id,
            title=wording.clip(titles[row["task"]]),
            attempt=row["number"],
            delegated=row["parent"] is not None,
            agent=row["agent"],
            status=row["ending"] or "running",
            started_at=row["started_at"],
            ended_at=row["ended_at"],
        )
        spans.append(span)
    partial = len(rows) == _ATTEMPTS or any(row["serial"] > _OF_ONE_TASK for row in rows)
    return Timeline(now=board.now, attempts=spans, partial=partial)


async def running(replica: Replica, plan_id: str | None) -> Running:
    async with replica.db.connection() as conn:
        rows = await dashboard.live_attempts(conn, plan_id, _ATTEMPTS + 1)
    attempts = [cast(LiveAttempt, row | {"title": wording.clip(row["title"])}) for row in rows[:_ATTEMPTS]]
    return Running(attempts=attempts, more=len(rows) > _ATTEMPTS)
