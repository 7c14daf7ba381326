"""Explanations: the decision that a dispatch would make now, with every task's reasons."""

from collections import Counter
from itertools import chain

import msgspec

from longpole.core import limits, wording
from longpole.core.explain import explanation, reasons
from longpole.core.explain.explanation import START, Cursor, Explained
from longpole.core.explain.reasons import Reason, Remedy
from longpole.core.forecast import order_search
from longpole.core.model import Actor, Status, Task
from longpole.core.scheduling.decide import Decision, choose
from longpole.schemas.explain import Blocker, Explanation, Searched, TaskExplanation
from longpole.schemas.work import Dispatch
from longpole.service.dispatch.handler import ask_of
from longpole.service.paging import Paging
from longpole.service.plans import manage, tasks
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.service.views import longest_chains
from longpole.service.views.longest_chains import ChainSummary

SLOTS = 100
_COUNTED = 250  # tasks behind `reason_counts`
_NEXT_CHARACTERS = 8_000


async def _describe(
    session: Session, decision: Decision, longest: ChainSummary, found: dict[int, list[Reason]], listed: list[Task]
) -> list[Explained]:
    items = explanation.describe(session.board, decision, longest.chains, found, listed)
    named = await tasks.titles(session, [task.n for task in listed])
    for item, task in zip(items, listed, strict=True):
        item["title"] = named[task.n]
    return items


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
    cursor = (max(section, 0), (rank[0], rank[1], rank[2], int(min(max(rank[3], -1), limits.TASKS))))
    large = await longest_chains.of_large(replica, actor, plan_id)
    return await replica.read(
        plan_id, actor, lambda session: _plan(session, large, asker, paging, cursor, status, remedy)
    )


async def _plan(
    session: Session,
    longest: ChainSummary | None,
    asker: Dispatch,
    paging: Paging,
    cursor: Cursor,
    status: Status | None,
    remedy: Remedy | None,
) -> Explanation:
    board = session.board
    decision = choose(board, ask_of(session.world, asker))
    head = explanation.listing(board, decision, None, START, _COUNTED)
    page = head[: paging.size + 1]
    if status or paging.cursor or paging.size >= _COUNTED:
        page = explanation.listing(board, decision, status, cursor, paging.size + 1)
    found = explanation.explain(board, decision, list({task.n: task for task, _ in head + page}.values()))
    longest = longest or longest_chains.of(board)
    items = await _describe(session, decision, longest, found, [task for task, _ in page])

    reasons.add_remedies(chain(*found.values()), remedy)
    ledger, picks = board.plan.ledger, [pick.task.id for pick in decision.scene.picks]
    counted = {task.n: found[task.n] for task, _ in head}
    reply = Explanation(
        plan=board.plan.id,
        state=board.plan.state,
        policy=board.plan.policy,
        summary=explanation.summary(board, decision, counted),
        asked_at=session.world.asked_at(board.plan),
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
    large = await longest_chains.of_large(replica, actor, plan_id)

    async def act(session: Session) -> TaskExplanation:
        board = session.board
        subject, decision = board.find(task_id), choose(board, ask_of(session.world, asker))
        roots = explanation.root_blockers(board, subject)
        shown = roots[: limits.IDS_SHOWN]
        found = explanation.explain(board, decision, [subject, *shown])
        [item] = await _describe(session, decision, large or longest_chains.of(board), found, [subject])
        reasons.add_remedies(chain(*found.values()), remedy)
        blockers = [(Blocker(id=root.id, status=root.status, reasons=found[root.n]), 0) for root in shown]
        kept, _ = Paging().cut(blockers, len(msgspec.json.encode(item).decode()))
        return TaskExplanation(**item, plan=plan_id, root_blockers=kept, root_blockers_total=len(roots))

    return await replica.read(plan_id, actor, act)
