"""What has happened in a plan: events, rounds, and why a task was or was not chosen in one."""

import re
from collections.abc import Iterable
from copy import copy, deepcopy
from datetime import datetime
from typing import NamedTuple

from longpole.core import limits, permissions, wording
from longpole.core.explain import past_rounds
from longpole.core.explain.past_rounds import Round
from longpole.core.explain.reasons import reason
from longpole.core.model import Actor, Event, Plan, Task
from longpole.core.problems import Problem
from longpole.schemas.explain import PastExplanation
from longpole.schemas.history import AllEvents, Events, EventView, PassedOver, PlanEvent, Rounds, RoundView
from longpole.schemas.plans import Edges, EdgeView
from longpole.service.paging import Paging
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.service.tokens import Bearer
from longpole.store.database import Connection
from longpole.store.queries import plans, records
from longpole.store.queries.records import PastRound, Position


def event_view(seq: int, at: datetime, event: Event) -> EventView:
    return EventView(seq=seq, type=event.type, task=event.task, at=at, actor=event.actor, data=event.data or {})


async def events(replica: Replica, actor: Actor, plan_id: str, after: int, paging: Paging) -> Events:
    plan = await replica.plan(plan_id, actor)
    async with replica.db.connection() as conn:
        start = paging.numbers(after)[0]
        found = await records.events(conn, plan.key, start, min(paging.size + 1, plan.ledger.events - start))
    items, cursor = paging.cut([(event_view(*entry), entry[0]) for entry in found])
    return Events(events=items, total=max(plan.ledger.events - after, 0), next_cursor=cursor)


class Scope(NamedTuple):
    """The plans whose events a caller asks for and may see. None stands for any."""

    key: int | None
    workspaces: tuple[str, ...] | None

    async def events(
        self, conn: Connection, after: Position, latest: Position, most: int
    ) -> list[tuple[PlanEvent, Position]]:
        return [
            (PlanEvent(**event_view(position[2], at, event), plan=plan, position=_text(position)), position)
            for position, plan, at, event in await records.events_across(conn, *self, after, latest[0], most)
        ]


def scope(caller: Bearer, workspace: str | None) -> Scope:
    return Scope(caller.plan_key, permissions.workspaces(caller, workspace))


def _text(position: Position) -> str:
    return "_".join(map(str, position))


def position_of(text: str) -> Position:
    """A plain 0 lies before all events, as it does in one plan."""
    if not (found := re.fullmatch(r"0|([0-9]{1,18})_([0-9]{1,18})_([0-9]{1,18})", text)):
        raise Problem("invalid", f"{text[:60]!r} is not the `position` of an event. Leave it out to start over.")
    version, key, seq = map(int, found.groups("0"))
    return version, key, seq


async def latest(conn: Connection) -> Position:
    """Commits become visible in the order of their versions, so no event can still appear before this."""
    return await records.latest_version(conn), limits.EXACT, 0


async def all_events(replica: Replica, plans: Scope, after: str, paging: Paging) -> AllEvents:
    start = position_of(paging.cursor or after)
    async with replica.db.connection() as conn:
        end = await latest(conn)
        items, cursor = paging.cut(await plans.events(conn, start, end, paging.size + 1))
    return AllEvents(events=items, next_cursor=cursor, latest=_text(end))


def _round(past: PastRound) -> RoundView:
    record = past.record
    picks = wording.shown([name for name, _, _ in record.picks])
    return RoundView(
        round=past.number,
        at=past.at,
        request=record.request,
        picks=picks,
        picks_total=len(record.picks),
        agents=[agent for _, _, agent in record.picks[: len(picks)]],
        limits={"max_running": record.max_running, "running": record.running, "ready": record.ready},
        reasons=record.stops,
        passed_over=[PassedOver(id=name, reasons=found) for name, found in record.passed.items()],
        passed_over_is_complete=not record.cut,
        idle=record.idle,
    )


async def _keep_to_workspaces(conn: Connection, actor: Actor, found: Iterable[Round]) -> None:
    """A round names only plans of its own workspace. But plans can move, and the rounds of 0.2.0 name any."""
    if actor.workspaces is not None and (naming := past_rounds.naming_plans(found)):
        seen = await plans.ids_within(conn, actor.workspaces)
        for record, each in naming:
            if not seen.issuperset(each["plans"]):
                past_rounds.withhold(record, each)


async def rounds(replica: Replica, actor: Actor, plan_id: str, paging: Paging, at: datetime | None) -> Rounds:
    """Newest first, from the last one at or before `at`."""
    plan = await replica.plan(plan_id, actor)
    async with replica.db.connection() as conn:
        last = paging.numbers(plan.ledger.rounds + 1)[0] - 1
        found = await records.rounds(conn, plan.key, last, paging.size + 1, at)
        await _keep_to_workspaces(conn, actor, (past.record for past in found))
    items, cursor = paging.cut([(_round(past), past.number) for past in found])
    return Rounds(rounds=items, total=plan.ledger.rounds, next_cursor=cursor)


async def _find(replica: Replica, actor: Actor, plan_id: str, task_id: str) -> tuple[Plan, Task]:
    async def act(session: Session) -> tuple[Plan, Task]:
        return deepcopy(session.board.plan), copy(session.board.find(task_id))

    return await replica.read(plan_id, actor, act)


async def explain(replica: Replica, actor: Actor, plan_id: str, task_id: str, number: int) -> PastExplanation:
    plan, task = await _find(replica, actor, plan_id, task_id)
    async with replica.db.connection() as conn:
        if not 1 <= number <= plan.ledger.rounds:
            detail = f"Plan {plan_id!r} has no round {number}."
            raise Problem("round_not_found", detail, advice=f"GET /plans/{plan_id}/rounds lists them.")
        [past] = await records.rounds(conn, plan.key, number, 1)
        record = past.record
        await _keep_to_workspaces(conn, actor, [record])
        reply = PastExplanation(
            plan=plan_id, id=task_id, round=number, at=past.at, status=None, chosen=False, reasons=[]
        )
        if task.n >= record.size:
            reply["reasons"] = [reason("not_recorded", "It had not been added to the plan yet.")]
            return reply
        above = await records.prerequisites_at(conn, plan.key, task.n, record.revision)
        before = await records.events_of(conn, plan.key, {task_id, *above}, record.seq)
        why = None
        for name, serial, _ in record.picks:
            if name == task_id:
                [attempt] = await records.attempts(conn, plan.key, task.n, task.tally.serial + 1, serial)
                why = attempt["why"]
    statuses, allowed = past_rounds.statuses(before), past_rounds.allowed_failures(before)
    status = statuses.get(task_id, "blocked")
    then = {name: statuses.get(name, "blocked") for name in above if name not in allowed}
    reply["status"], reply["chosen"] = status, why is not None
    reply["reasons"] = past_rounds.explain(record, task_id, status, then, why)
    return reply


async def edges(
    replica: Replica, actor: Actor, plan_id: str, paging: Paging, task_id: str | None, *, revoked: bool
) -> Edges:
    plan = await replica.plan(plan_id, actor)
    n = None if task_id is None else (await _find(replica, actor, plan_id, task_id))[1].n
    async with replica.db.snapshot() as conn:
        rows = await records.edges(conn, plan.key, paging.numbers(-1, 0, 0), paging.size + 1, n, revoked=revoked)
        total = plan.ledger.edges
        if revoked or n is not None:
            total = await records.edge_count(conn, plan.key, n, revoked=revoked)
    entries = []
    for row in rows:
        after = tuple(row.pop("cursor"))
        entries.append((EdgeView(**row, revoked=row["revoked_at"] is not None), after))  # type: ignore[typeddict-item]
    items, cursor = paging.cut(entries)
    return Edges(edges=items, total=total, next_cursor=cursor)
