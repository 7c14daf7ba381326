"""Explanations: the decision that a dispatch would make now, with every task's reasons."""

from collections import Counter
from itertools import chain

import msgspec

from longpole.core import limits, wording
from longpole.core.board import Want
from longpole.core.explain import explanation, reasons
from longpole.core.explain.explanation import START
from longpole.core.explain.reasons import Remedy
from longpole.core.forecast import order_search
from longpole.core.model import Actor, Status
from longpole.core.scheduling import ready_queue
from longpole.core.scheduling.decide import Decision
from longpole.schemas.explain import Blocker, Explanation, Searched, TaskExplanation
from longpole.schemas.work import Dispatch
from longpole.service.dispatch import calls
from longpole.service.paging import Paging
from longpole.service.plans import manage
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.service.views import longest_chains

SLOTS = 100
_COUNTED = 250  # tasks behind `reason_counts`
_NEXT_CHARACTERS = 8_000


def _first_want(asker: Dispatch) -> Want:
    return Want(page=asker.limit + 1, agents=calls.agent_names([asker]))


async def _decide(session: Session, asker: Dispatch) -> Decision:
    return await session.run(ready_queue.choose(session.board, calls.ask_of(session.board, asker, asker.limit)))


async def plan(
    replica: Replica,
    actor: Actor,
    plan_id: str,
    asker: Dispatch,
    paging: Paging,
    status: Status | None = None,
    remedy: Remedy | None = None,
) -> Explanation:
    """`asker` is the dispatch whose decision is explained."""
    section, *rank = paging.numbers(START[0], *map(float, START[1]))
    cursor = (max(section, 0), (rank[0], rank[1], rank[2], min(max(rank[3], -1), limits.TASKS)))
    async with replica.view(plan_id, actor, _first_want(asker)) as session:
        board, longest = session.board, await longest_chains.of(session)
        decision = await _decide(session, asker)
        head = await session.run(explanation.listing(board, decision, None, START, _COUNTED))
        page = head[: paging.size + 1]
        if status or paging.cursor or paging.size >= _COUNTED:
            page = await session.run(explanation.listing(board, decision, status, cursor, paging.size + 1))
        tasks = {task.n: task for task, _ in head + page}
        found = await session.run(explanation.explain(board, decision, list(tasks.values())))
        listed = [task for task, _ in page]
        items = await session.run(explanation.describe(board, decision, longest.chains, found, listed))

    reasons.add_remedies(chain(*found.values()), remedy)
    ledger, picks = board.plan.ledger, [pick.task.id for pick in decision.scene.picks]
    counted = {task.n: found[task.n] for task, _ in head}
    reply = Explanation(
        plan=plan_id,
        state=board.plan.state,
        policy=board.plan.policy,
        summary=explanation.summary(board, decision, counted),
        asked_at=ledger.asked_at,
        counts=manage.counts(board.plan),
        next=picks if paging.page_size else wording.shown(picks, len(picks), _NEXT_CHARACTERS),
        next_total=len(picks),
        reason_counts=dict(Counter(each["code"] for each in chain(*counted.values()))),
        reason_counts_partial=len(head) < ledger.size,
        longest_chains=longest.shown,
        tasks=[],
        total=board.plan.count(status) if status else ledger.size,
        next_cursor=None,
    )
    if ledger.search and (message := order_search.describe(board.plan)):
        reply["search"] = Searched(message=message, saving_seconds=ledger.search.saving)
        reply["summary"] += f" {message}" * bool(board.plan.count("ready", "blocked"))
    if ledger.cycle:
        reply["cycle"] = wording.shortened(ledger.cycle)
    entries = [(item, (at, *map(float, after))) for item, (_, (at, after)) in zip(items, page, strict=True)]
    reply["tasks"], reply["next_cursor"] = paging.cut(entries, len(msgspec.json.encode(reply).decode()))
    return reply


async def task(
    replica: Replica, actor: Actor, plan_id: str, task_id: str, asker: Dispatch, remedy: Remedy | None = None
) -> TaskExplanation:
    async with replica.view(plan_id, actor, _first_want(asker)) as session:
        board = session.board
        subject = await session.run(board.find(task_id))
        longest = await longest_chains.of(session)
        decision = await _decide(session, asker)
        roots = await session.run(explanation.root_blockers(board, subject))
        shown = roots[: limits.IDS_SHOWN]
        found = await session.run(explanation.explain(board, decision, [subject, *shown]))
        [item] = await session.run(explanation.describe(board, decision, longest.chains, found, [subject]))
    reasons.add_remedies(chain(*found.values()), remedy)
    blockers = [(Blocker(id=root.id, status=root.status, reasons=found[root.n]), 0) for root in shown]
    kept, _ = Paging().cut(blockers, len(msgspec.json.encode(item).decode()))
    return TaskExplanation(**item, plan=plan_id, root_blockers=kept, root_blockers_total=len(roots))
