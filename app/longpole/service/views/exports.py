"""A whole plan as a file."""

import asyncio
from typing import Literal

from longpole.core.explain import batches as levels
from longpole.core.model import Actor
from longpole.formats import exports
from longpole.formats.exports import ExportFormat, ExportPlan, ExportTask
from longpole.service.plans import snapshots
from longpole.service.replica import Replica
from longpole.service.runtime import large_requests
from longpole.store.queries import plans


async def export(
    replica: Replica, actor: Actor, plan_id: str, form: ExportFormat | Literal["snapshot"], *, force: bool
) -> tuple[bytes, str]:
    """The body and its media type."""
    if form == "snapshot":
        async with replica.snapshot(plan_id, actor, expire=False) as session:
            return await snapshots.export(session, force=force), "application/json"
    async with replica.snapshot(plan_id, actor) as session:
        plan = session.board.plan
        await large_requests.for_whole(plan, await plans.text_bytes(session.conn, plan.key))
        await session.read_text()
    board, tasks, spec = session.board, session.board.tasks, session.board.own_spec()

    def write() -> tuple[bytes, str]:
        # A draft's cycle has no batches, but it can still be drawn.
        unordered = board.plan.ledger.cycle and form not in ("handoff", "schedule")
        found, summary = levels.batches(*(([], []) if unordered else (tasks, board.down)))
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
