"""Who worked on what, and when."""

from datetime import datetime
from heapq import nsmallest

from longpole.core import wording
from longpole.core.execution import notes
from longpole.core.model import Actor, Attempt, Status
from longpole.core.state.board import Board
from longpole.core.state.world import World
from longpole.schemas.dashboard import LiveAttempt, Running, Span, Timeline
from longpole.service.plans import tasks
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
    # A restored or pruned plan has attempts without events.
    statuses: list[Status] = ["running"] if len(ids) == _ATTEMPTS else ["running", "failed", "succeeded"]
    for status in statuses:
        ids += [task.id for task in board.having(status, _ATTEMPTS)]
    return list({board.ids[name].n for name in ids})


async def read(replica: Replica, actor: Actor, plan_id: str) -> Timeline:
    return await replica.read(plan_id, actor, _timeline)


async def _timeline(session: Session) -> Timeline:
    board, key = session.board, session.board.plan.key
    rows = await dashboard.latest_attempts(session.conn, key, await _recent(session), _OF_ONE_TASK, _ATTEMPTS)
    titles, spans = await tasks.titles(session, {row["task"] for row in rows}), []
    releases: dict[int, dict[int, datetime]] = {}
    for row in reversed(rows):
        if row["ending"] == "released" and row["parent"] is None:
            releases.setdefault(row["task"], {})[row["number"]] = row["ended_at"]
    board.need_specs(board.tasks[n] for n in releases)
    stages = {n: notes.stages(board.specs[n].notes, ends) for n, ends in releases.items()}
    for row in sorted(rows, key=lambda row: (row["started_at"], row["task"], row["serial"])):
        if ended := board.ended.get((row["task"], row["serial"])):  # just now, so it is not stored yet
            row["ending"], row["ended_at"] = ended.ending, ended.ended_at
        span = Span(
            task=board.tasks[row["task"]].id,
            title=titles[row["task"]],
            attempt=row["number"],
            delegated=row["parent"] is not None,
            agent=row["agent"],
            status=row["ending"] or "running",
            stage=stages.get(row["task"], {}).get(row["number"]) if row["parent"] is None else None,
            started_at=row["started_at"],
            ended_at=row["ended_at"],
        )
        spans.append(span)
    partial = len(rows) == _ATTEMPTS or any(row["serial"] > _OF_ONE_TASK for row in rows)
    return Timeline(now=board.now, attempts=spans, partial=partial)


async def running(replica: Replica, actor: Actor, plan_id: str | None) -> Running:
    def act(world: World) -> tuple[list[tuple[int, int, LiveAttempt]], bool]:
        boards = [board for board in world.labelled("running", actor.workspaces) if plan_id in (None, board.plan.id)]
        live = [(board, each) for board in boards for chain in board.live.values() for each in chain]
        first = nsmallest(_ATTEMPTS, live, key=lambda pair: (pair[1].agent is None, pair[1].agent or ""))
        return [(each.plan, each.task, _live(board, each)) for board, each in first], len(live) > _ATTEMPTS

    found, more = await replica.on_world(actor, act)
    async with replica.db.connection() as conn:
        titles = await dashboard.titles_across(conn, [(key, n) for key, n, _ in found])
    for key, n, attempt in found:
        attempt["title"] = wording.clip(titles.get((key, n), ""))
    return Running(attempts=[attempt for _, _, attempt in found], more=more)


def _live(board: Board, attempt: Attempt) -> LiveAttempt:
    now = board.now
    return LiveAttempt(
        plan=board.plan.id,
        task=board.tasks[attempt.task].id,
        title="",
        delegated=attempt.parent is not None,
        agent=attempt.agent,
        registered=attempt.agent in board.world.agents,
        elapsed_seconds=(now - attempt.started_at).total_seconds(),
        silent_seconds=(now - attempt.seen_at).total_seconds(),
        progress_age_seconds=(now - attempt.progress_at).total_seconds() if attempt.progress_at else None,
        progress=attempt.progress,
        tokens=attempt.tokens,
    )
