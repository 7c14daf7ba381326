"""Views that read a copy of a whole plan: its export, its batches, and what it did on one day."""

import asyncio
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from longpole.core import limits, wording
from longpole.core.explain import batches
from longpole.core.model import Actor, Task
from longpole.core.problems import Problem
from longpole.core.state.board import Board
from longpole.formats import exports
from longpole.formats.exports import ExportFormat, ExportPlan, ExportTask, markdown_text
from longpole.schemas.history import BatchesView, DayView
from longpole.service.paging import Paging
from longpole.service.plans import snapshots
from longpole.service.replica import Replica
from longpole.service.runtime import large_requests
from longpole.store.queries import plans

_ROOM = limits.REPLY_CHARACTERS - 1_000


async def _with_text(replica: Replica, actor: Actor, plan_id: str) -> Board:
    async with replica.snapshot(plan_id, actor) as session:
        plan = session.board.plan
        await large_requests.for_whole(plan, await plans.text_bytes(session.conn, plan.key))
        await session.read_text()
    return session.board


async def export(
    replica: Replica, actor: Actor, plan_id: str, form: ExportFormat | Literal["snapshot"], *, force: bool
) -> tuple[bytes, str]:
    """The body and its media type."""
    if form == "snapshot":
        async with replica.snapshot(plan_id, actor, expire=False) as session:
            return await snapshots.export(session, force=force), "application/json"
    board = await _with_text(replica, actor, plan_id)
    tasks, spec = board.tasks, board.own_spec()

    def write() -> tuple[bytes, str]:
        # A draft's cycle has no batches, but it can still be drawn.
        unordered = board.plan.ledger.cycle and form not in ("handoff", "schedule")
        found, summary = batches.batches(*(([], []) if unordered else (tasks, board.down)))
        items = [
            ExportTask(
                task.id,
                board.specs[task.n].title or None,
                board.specs[task.n].description or None,
                task.status,
                board.names(board.up[task.n]),
                task.terms.complexity,
                task.terms.group,
                task.terms.milestone,
            )
            for task in tasks
        ]
        whole = ExportPlan(plan_id, spec.title or None, spec.description or None, items, found, summary)  # type: ignore[arg-type]
        return exports.export(whole, form)

    return await asyncio.to_thread(write)


async def batch_page(replica: Replica, actor: Actor, plan_id: str, max_size: int | None, paging: Paging) -> BatchesView:
    """With no `page_size`, as many as fit in a default reply."""
    first, skip = (max(number, 0) for number in paging.numbers(0, 0))
    async with replica.snapshot(plan_id, actor) as session:
        tasks = session.board.everything()
    found, summary = await asyncio.to_thread(batches.batches, tasks, session.board.down, max_size)
    page: list[list[str]] = []
    at, room = first, _ROOM
    while at < len(found) and len(page) != paging.page_size and room > 0:
        batch = found[at][skip:]
        cost = sum(len(name) + 3 for name in batch) + 3
        if paging.page_size is None and cost > room:
            if not page:
                page.append(wording.shown(batch, room // 16, room * 3 // 4))
                skip += len(page[0])
            break
        page.append(batch)
        at, skip, room = at + 1, 0, room - (0 if paging.page_size else cost)
    cursor = f"{at}_{skip}" if at < len(found) else None
    return BatchesView(batches=page, first_batch=first + 1, summary=summary, total=len(found), next_cursor=cursor)


class Day(NamedTuple):
    carried_over: list[Task]
    added: list[Task]
    finished: list[Task]
    still_open: list[Task]


def bounds(day: date, zone: tzinfo) -> tuple[datetime, datetime]:
    """Local midnight to local midnight, which is 23 or 25 hours when the clocks change."""
    return datetime.combine(day, time(), zone), datetime.combine(day + timedelta(days=1), time(), zone)


def day_of(tasks: Iterable[tuple[Task, datetime]], start: datetime, end: datetime) -> Day:
    """`tasks` come with the time at which each was added."""
    day = Day([], [], [], [])
    for task, added_at in tasks:
        if added_at >= end or task.terms.milestone:
            continue
        # A task is finished after an odd number of flips.
        before, after = bisect_left(task.tally.flips, start), bisect_left(task.tally.flips, end)
        if added_at >= start:
            day.added.append(task)
        elif before % 2 == 0:
            day.carried_over.append(task)
        if after % 2 == 0:
            day.still_open.append(task)
        elif after > before:
            day.finished.append(task)
    return day


async def _day(replica: Replica, actor: Actor, plan_id: str, day: date, tz: str) -> tuple[Board, Day]:
    try:
        start, end = bounds(day, ZoneInfo(tz))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Problem("invalid", f"{tz!r} is not a time zone. Use a name such as Asia/Shanghai.") from None
    board = await _with_text(replica, actor, plan_id)
    dated = ((task, board.specs[task.n].created_at) for task in board.tasks)
    return board, await asyncio.to_thread(day_of, dated, start, end)


async def day_page(replica: Replica, actor: Actor, plan_id: str, when: date, tz: str, paging: Paging) -> DayView:
    """A page holds a run of the day's tasks, each in every list that it belongs to."""
    board, found = await _day(replica, actor, plan_id, when, tz)
    after = paging.numbers(-1)[0]
    numbers = sorted({task.n for tasks in found for task in tasks})
    left = [n for n in numbers if n > after]
    fitting = wording.shown([board.tasks[n].id for n in left[: limits.PAGE]], limits.PAGE, _ROOM // 3)
    page = set(left[: paging.page_size or len(fitting)])
    carried_over, added, finished, still_open = ([t.id for t in tasks if t.n in page] for tasks in found)
    return DayView(
        date=when,
        tz=tz,
        carried_over=carried_over,
        added=added,
        finished=finished,
        still_open=still_open,
        totals={name: len(tasks) for name, tasks in found._asdict().items()},
        total=len(numbers),
        next_cursor=str(max(page)) if len(page) < len(left) else None,
    )


async def day_markdown(replica: Replica, actor: Actor, plan_id: str, when: date, tz: str) -> str:
    board, found = await _day(replica, actor, plan_id, when, tz)
    done = {task.n for task in found.finished}

    def lines() -> Iterator[str]:
        yield f"# {markdown_text(plan_id)}: {when} ({markdown_text(tz)})"
        for name, tasks in found._asdict().items():
            yield f"\n## {name.replace('_', ' ').capitalize()} ({len(tasks)})\n"
            for task in tasks:
                text = ": ".join(filter(None, [task.id, board.specs[task.n].title]))
                yield f"- [{'x' if task.n in done else ' '}] {markdown_text(text)}"

    return await asyncio.to_thread(lambda: "\n".join(lines()) + "\n")
