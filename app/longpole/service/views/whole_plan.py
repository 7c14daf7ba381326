"""Views of a whole plan: batches, a day, and exports."""

import asyncio
from collections.abc import Iterator
from datetime import date
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from longpole.core import limits, wording
from longpole.core.board import Board, Want
from longpole.core.explain import batches as levels
from longpole.core.explain import days
from longpole.core.model import Actor, Task
from longpole.core.problems import Problem
from longpole.formats import exports
from longpole.formats.exports import ExportFormat, ExportPlan, ExportTask, markdown_text
from longpole.schemas.history import BatchesView, DayView
from longpole.service.paging import Paging
from longpole.service.plans import snapshots
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store.board import reads
from longpole.store.queries import plans

_ROOM = limits.REPLY_CHARACTERS - 1_000


async def _everything(session: Session, *, specs: bool) -> list[Task]:
    tasks = await session.run(session.board.everything())
    if specs:
        await session.fill(Want(specs=range(len(tasks))))
    return tasks


async def batches(replica: Replica, actor: Actor, plan_id: str, max_size: int | None, paging: Paging) -> BatchesView:
    """With no `page_size`, as many as fit in a default reply."""
    first, skip = (max(number, 0) for number in paging.numbers(0, 0))
    async with replica.view(plan_id, actor) as session:
        tasks = await _everything(session, specs=False)
    found, summary = await asyncio.to_thread(levels.batches, tasks, session.board.graph(), max_size)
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


async def _day(replica: Replica, actor: Actor, plan_id: str, day: date, tz: str) -> tuple[Board, days.Day]:
    try:
        start, end = days.bounds(day, ZoneInfo(tz))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Problem("invalid", f"{tz!r} is not a time zone. Use a name such as Asia/Shanghai.") from None
    async with replica.view(plan_id, actor) as session:
        tasks = await _everything(session, specs=True)
    specs = session.board.specs
    dated = ((task, specs[task.n].created_at) for task in tasks)
    return session.board, await asyncio.to_thread(days.day_of, dated, start, end)


async def day(replica: Replica, actor: Actor, plan_id: str, when: date, tz: str, paging: Paging) -> DayView:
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


async def export(
    replica: Replica, actor: Actor, plan_id: str, form: ExportFormat | Literal["snapshot"]
) -> tuple[bytes, str]:
    """The body and its media type."""
    if form == "snapshot":
        async with replica.db.snapshot() as conn:
            session = Session(conn, await reads.open_board(conn, plan_id, Want()))
            return await snapshots.export(session), "application/json"
    async with replica.view(plan_id, actor) as session:
        tasks = await _everything(session, specs=True)
        spec = await plans.spec(session.conn, session.board.plan.key)
    board = session.board

    def write() -> tuple[bytes, str]:
        # A draft's cycle has no batches, but it can still be drawn.
        unordered = board.plan.ledger.cycle and form not in ("handoff", "schedule")
        found, summary = levels.batches(*(([], []) if unordered else (tasks, board.graph())))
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
