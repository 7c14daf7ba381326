"""What tasks hand on, in pages: the inputs of a task, and the result of a plan."""

import asyncio
import json
import time
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from typing import Any

from longpole.core import limits
from longpole.core.dispatch import inputs
from longpole.core.model import AT_REST, Actor, State, Task
from longpole.core.state.board import Board
from longpole.schemas.work import Inputs, Result
from longpole.service.paging import Paging
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store.queries import records

_reads = asyncio.Semaphore(2)  # the waiters of a plan wake together, and must leave room for dispatches


async def of_task(replica: Replica, actor: Actor, plan_id: str, task_id: str, paging: Paging) -> Inputs:
    page = await _page(replica, actor, plan_id, paging, lambda board: inputs.of_task(board, board.find(task_id)))
    return Inputs(
        inputs=page["outputs"], failed_inputs=page["failed"], total=page["total"], next_cursor=page["next_cursor"]
    )


async def of_plan(replica: Replica, actor: Actor, plan_id: str, paging: Paging, wait_seconds: float = 0) -> Result:
    if wait_seconds:
        await _wait(replica, actor, plan_id, time.monotonic() + wait_seconds)
        await replica.token_cache.confirm(actor)
    return await _page(replica, actor, plan_id, paging, inputs.of_plan)


async def _wait(replica: Replica, actor: Actor, plan_id: str, until: float) -> None:
    async def look(session: Session) -> tuple[int, State]:
        return session.board.plan.key, session.board.plan.state

    key, _ = await replica.read(plan_id, actor, look)
    with replica.writer.watch(key, only_rest=True) as rests, suppress(TimeoutError):
        while True:
            rests.clear()
            found, state = await replica.read(plan_id, actor, look)
            if found != key or state in AT_REST or replica.writer.closing:  # another key: its id was used again
                return
            await asyncio.wait_for(rests.wait(), until - time.monotonic())


async def _page(
    replica: Replica, actor: Actor, plan_id: str, paging: Paging, find: Callable[[Board], list[Task]]
) -> Result:
    [after] = paging.numbers(-1)

    async def choose(session: Session) -> tuple[int, list[Task], Result]:
        plan, found, chosen = session.board.plan, find(session.board), list[Task]()
        start = bisect_right(found, after, key=lambda task: task.n)
        room = limits.DISPATCH_BYTES if paging.page_size else paging.room
        for task in found[start : start + paging.size]:
            if (room := room - inputs.size(task) - len(task.id) - 4) < 0 and chosen:
                break
            chosen.append(copy(task))
        cursor = str(chosen[-1].n) if start + len(chosen) < len(found) else None
        return plan.key, chosen, Result(state=plan.state, outputs={}, failed={}, total=len(found), next_cursor=cursor)

    async with _reads:
        key, chosen, page = await replica.read(plan_id, actor, choose)
        texts: list[Any] = []
        if wanted := [(task.n, task.tally.current, task.status == "failed") for task in chosen]:
            async with replica.db.connection() as conn:
                texts = await records.handed_on(conn, key, wanted)
    for task, text in zip(chosen, texts, strict=True):
        if task.status == "failed":
            page["failed"][task.id] = text if text and task.tally.error_bytes else inputs.NO_ERROR
        elif text:
            page["outputs"][task.id] = json.loads(text)
    return page
