"""What a plan carried over, added and finished on one day."""

import asyncio
from collections.abc import Iterator
from datetime import date
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from longpole.core import limits, wording
from longpole.core.explain import days
from longpole.core.model import Actor
from longpole.core.problems import Problem
from longpole.core.state.board import Board
from longpole.formats.exports import markdown_text
from longpole.schemas.history import DayView
from longpole.service.paging import Paging
from longpole.service.replica import Replica
from longpole.service.runtime import large_requests
from longpole.store.queries import plans

_ROOM = limits.REPLY_CHARACTERS - 1_000


async def _day(replica: Replica, actor: Actor, plan_id: str, day: date, tz: str) -> tuple[Board, days.Day]:
    try:
        start, end = days.bounds(day, ZoneInfo(tz))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Problem("invalid", f"{tz!r} is not a time zone. Use a name such as Asia/Shanghai.") from None
    async with replica.snapshot(plan_id, actor) as session:
        plan = session.board.plan
        await large_requests.for_whole(plan, await plans.text_bytes(session.conn, plan.key))
        await session.read_text()
    tasks = session.board.tasks
    specs = session.board.specs
    dated = ((task, specs[task.n].created_at) for task in tasks)
    return session.board, await asyncio.to_thread(days.day_of, dated, start, end)


async def read(replica: Replica, actor: Actor, plan_id: str, when: date, tz: str, paging: Paging) -> DayView:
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


async def markdown(replica: Replica, actor: Actor, plan_id: str, when: date, tz: str) -> str:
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
