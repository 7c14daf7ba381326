"""A plan's unfinished work, in pages of batches."""

import asyncio

from longpole.core import limits, wording
from longpole.core.explain import batches as levels
from longpole.core.model import Actor
from longpole.schemas.history import BatchesView
from longpole.service.paging import Paging
from longpole.service.replica import Replica

_ROOM = limits.REPLY_CHARACTERS - 1_000


async def read(replica: Replica, actor: Actor, plan_id: str, max_size: int | None, paging: Paging) -> BatchesView:
    """With no `page_size`, as many as fit in a default reply."""
    first, skip = (max(number, 0) for number in paging.numbers(0, 0))
    async with replica.snapshot(plan_id, actor) as session:
        tasks = session.board.everything()
    found, summary = await asyncio.to_thread(levels.batches, tasks, session.board.down, max_size)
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
