"""What a plan needs a person for: the reasons that carry a remedy, without the cost of a whole explanation."""

from collections import Counter

from longpole.core import limits, wording
from longpole.core.board import Want
from longpole.core.explain import explanation, reasons
from longpole.core.model import Actor
from longpole.core.scheduling import ready_queue
from longpole.schemas.dashboard import Attention, Need
from longpole.schemas.work import Dispatch
from longpole.service.dispatch import calls
from longpole.service.replica import Replica
from longpole.store.queries import dashboard

_MOST = limits.IDS_SHOWN
_READY = 250


async def read(replica: Replica, actor: Actor, plan_id: str) -> Attention:
    async with replica.view(plan_id, actor, Want(page=_MOST + 1)) as session:
        board = session.board
        decision = await session.run(ready_queue.choose(board, calls.ask_of(board, Dispatch(), 1)))
        # The head of every lane, so that an approval shows however much ready work outranks it.
        seen: Counter[str] = Counter()
        ready = []
        for task in ready_queue.ready(board):
            seen[task.lane] += 1
            ready.append((seen[task.lane], task.rank, task))
        tasks = await session.run(board.having("failed", _MOST + 1))
        tasks += [task for *_, task in sorted(ready, key=lambda entry: entry[:2])[:_READY]]
        if board.plan.count("skipped"):
            tasks += await session.run(board.having("stranded", _MOST))
        found = await session.run(explanation.explain(board, decision, tasks))
        shared = await session.run(reasons.of_plan(board, decision.scene))
        titles = await dashboard.titles(session.conn, board.plan.key, found)
    needs = [Need(task=None, title="", reason=each) for each in shared]
    needs += [Need(task=t.id, title=wording.clip(titles[t.n]), reason=each) for t in tasks for each in found[t.n]]
    remedies: dict[str, Need] = {}
    for need in needs:
        if "action" in need["reason"] and board.plan.state not in ("succeeded", "cancelled"):
            remedies.setdefault(repr(need["reason"]["action"]), need)
    return Attention(needs=list(remedies.values())[:_MOST], more=len(remedies) > _MOST)
