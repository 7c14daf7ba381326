"""Gives every second of a plan one cause, by walking back from its last task along what each really waited for.

A blocked task's time goes to the prerequisite that it waited for last. A ready task's goes to the rule that held it
back: the rules of dispatch are asked again about that moment, and the rounds' records add what only a round could know.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from heapq import nlargest
from itertools import islice
from typing import Literal, NamedTuple

from longpole.core import limits
from longpole.core.account.rewind import Holding, PlanHistory, Rewind, spans, wasted
from longpole.core.explain.past_rounds import Round
from longpole.core.explain.reasons import Reason, ReasonCode
from longpole.core.model import Task
from longpole.core.scheduling import rules
from longpole.core.state.board import Board
from longpole.core.state.holdings import Holder, subject

Cause = Literal[ReasonCode, "failed_attempts"]
_BLOCKED = ("blocked", "stranded")
_FOLLOWED_FIRST = {"failed": 0, "skipped": 0, "stranded": 1, "running": 2, "ready": 3, "blocked": 4}


class _Blame(NamedTuple):
    cause: Cause
    name: str | None = None
    holders: Iterable[Holder] = ()


@dataclass(slots=True)
class Stretch:
    """A stretch of time with one task and one cause. There is no task where the plan had no work, or no record."""

    task: str | None
    cause: Cause
    name: str | None  # the pool or path that it waited for, or the agent that ran it
    start: datetime
    end: datetime
    holders: dict[Holder, None] = field(default_factory=dict)  # some of those that had what it waited for
    hidden: bool = False  # others were in a workspace that the reader may not see

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()


def chain(board: Board, history: PlanHistory) -> list[Stretch]:
    """From the plan's creation to its end or to now, without a gap."""
    events, end = history.events, board.now
    if board.plan.finished:
        end = next((at for at, event in reversed(events) if event.type == "plan.finished"), events[0][0])
    walk = _Walk(board, history, end)
    for position in reversed(range(len(events))):
        walk.back_to(events[position][0], position + 1)
        walk.undo(position)
    if board.plan.created_at < events[0][0]:  # it came from a snapshot, which has no events
        walk.links.append(Stretch(None, "not_recorded", None, board.plan.created_at, events[0][0]))
    return walk.links[::-1]


def link_at(board: Board, history: PlanHistory, task: Task, moment: datetime) -> Stretch | None:
    """The stretch of one task's own time in which a moment lies. None if the task did not exist yet."""
    events, moment = history.events, min(moment, board.now)
    walk = _Walk(board, history, board.now + timedelta(microseconds=1), task)
    for position in reversed(range(len(events))):
        walk.back_to(events[position][0], position + 1)
        walk.undo(position)
    return next((link for link in walk.links if link.task and link.start <= moment < link.end), None)


class _Walk:
    def __init__(self, board: Board, history: PlanHistory, end: datetime, only: Task | None = None) -> None:
        self._only = only  # if given, account for this task alone and follow no chain
        self.links: list[Stretch] = []  # newest first
        self._board, self._events, self._past, self._cursor = board, history.events, Rewind(board, history), end
        self._attempts = {(each.task, each.number): each for each in history.attempts if each.parent is None}
        self._rounds: defaultdict[int, list[tuple[datetime, Round]]] = defaultdict(list)  # by the last event seen
        for at, record in history.rounds:
            self._rounds[record.seq + len(record.picks)].append((at, record))
        self._visible = history.visible
        self._rivals: dict[Holder, Holding] = {}  # the other plans' tasks that have a worker which this plan could use
        holds = list(spans(board, history))
        ends = [(hold.end or max(end, board.now, hold.start), True, hold) for hold in holds]
        starts = [(hold.start, False, hold) for hold in holds]
        self._holds: list[tuple[datetime, bool, Holding]] = sorted(starts + ends, key=lambda entry: entry[:2])
        # The chain being followed: each task is a prerequisite of the one before. `_depth` has their indexes.
        heads = (task for task in board.tasks if task.counts_as in ("running", "ready", "failed"))
        self._path = [task.n for task in nlargest(1, heads, key=lambda task: task.measures.weight)]
        self._depth = dict.fromkeys(self._path, 0)
        self._touched: set[int] = set()  # those of them whose wait for the next may differ after an undone event

    def undo(self, position: int) -> None:
        self._past.undo(position)
        if (name := self._events[position][1].task) and (n := self._board.ids[name].n) in self._depth:
            self._touched.add(n)

    def back_to(self, moment: datetime, seq: int) -> None:
        """Account for the time since the event `seq`, in which none of the plan's own events happened."""
        while self._cursor > moment:
            while self._holds and self._holds[-1][0] >= self._cursor:
                _, holding, hold = self._holds.pop()
                self._past.hold(hold.holder, hold.takes, holding=holding)
                if hold.worker and holding:
                    self._rivals[hold.holder] = hold
                elif hold.worker:
                    self._rivals.pop(hold.holder, None)
            task = self._follow()
            changes = [self._holds[-1][0] if self._holds else None, task and self._past.backoffs.get(task.n)]
            start = max([moment, *(at for at in changes if at and at < self._cursor)])
            self._add(task, self._cause(task, start, seq) if task else _Blame("plan_not_active"), start)

    def _add(self, task: Task | None, found: _Blame, start: datetime) -> None:
        link = Stretch(task.id if task else None, found.cause, found.name, start, self._cursor)
        last = self.links[-1] if self.links else None
        if last and (last.task, last.cause, last.name) == (link.task, link.cause, link.name):
            last.start, link = start, last
        else:
            self.links.append(link)
        for holder in islice(found.holders, limits.IDS_SHOWN - len(link.holders)):
            if self._visible is None or holder.plan in self._visible:
                link.holders[holder] = None
            else:
                link.hidden = True
        self._cursor = start

    def _follow(self) -> Task | None:
        """The task on which the plan's end depended just before the cursor."""
        past, path, depth = self._past, self._path, self._depth
        if self._only:
            return self._only if past.standing[self._only.n].status else None
        for n in self._touched:
            # A task that was not added yet is stepped over: the plan still waited for what lies beyond it.
            at, status = depth.get(n, len(path)), past.standing[n].status
            if at + 1 < len(path) and status and (status not in _BLOCKED or path[at + 1] not in past.up[n]):
                while len(path) > at + 1:
                    del depth[path.pop()]
        self._touched.clear()
        while path and past.standing[path[-1]].status in (None, "succeeded"):
            del depth[path.pop()]
        step = None if path else next((n for tasks in past.unfinished.values() for n in tasks), None)
        while True:
            if step is not None:
                depth[step] = len(path)
                path.append(step)
            if not path or past.standing[path[-1]].status not in _BLOCKED:
                break
            statuses = ((past.standing[n].status, n) for n in past.up[path[-1]] if n not in depth)
            unmet = [(_FOLLOWED_FIRST[status], n) for status, n in statuses if status in _FOLLOWED_FIRST]
            if not unmet:  # a draft may have a cycle
                break
            step = min(unmet)[1]
        return self._board.tasks[path[-1]] if path else None

    def _cause(self, task: Task, start: datetime, seq: int) -> _Blame:
        past = self._past
        standing = past.standing[task.n]
        if standing.status == "running" or standing.late:
            attempt = self._attempts[task.n, standing.attempt]
            return _Blame("failed_attempts" if wasted(attempt, task) else "running", attempt.agent)
        if standing.status == "failed" or standing.status == "skipped":
            return _Blame(standing.status)
        if self._only and standing.status == "succeeded":
            return _Blame("succeeded")
        if self._only and (unmet := [n for n in past.up[task.n] if past.standing[n].status != "succeeded"]):
            return _Blame("waiting_on_dependency", None, (Holder(past.plan.id, self._board.tasks[n].id) for n in unmet))
        if standing.status != "ready":
            return _Blame("not_recorded" if past.plan.control == "active" else "plan_not_active")
        # A wait for a person or a time is blamed before a full pool or plan: more room would not have ended it.
        if found := sorted(past.held_back(task, start), key=lambda each: rules.RULES[each[0]].crowded):
            code, name = found[0]
            if name:
                return _Blame(code, subject(name), past.holders[name])
            return _Blame(code, None, self._running() if code == "plan_at_capacity" else ())
        for at, record in reversed(self._rounds.get(seq, ())):
            if at >= start and (recorded := self._recorded(task, record)):
                return recorded
        if not past.claims_known(task):
            return _Blame("not_recorded")
        ahead = list(islice(self._ahead_of(task, standing.since), limits.IDS_SHOWN))
        return _Blame("outranked", None, ahead) if ahead else _Blame("no_worker", None, self._running())

    def _ahead_of(self, task: Task, ready_at: datetime | None) -> Iterator[Holder]:
        """The running tasks of other plans that a worker was given when it could have had this one."""
        for holder, hold in self._rivals.items():
            if hold.worker and hold.start >= (ready_at or hold.start) and rules.eligible(task.terms, hold.worker):
                yield holder

    def _running(self) -> Iterator[Holder]:
        return (Holder(self._board.plan.id, self._board.tasks[n].id) for n in self._past.unfinished["running"])

    def _recorded(self, task: Task, record: Round) -> _Blame | None:
        """Why a round did not take a task that, by the events, nothing held back. None if it wanted no more."""
        if reasons := record.stops or record.passed.get(task.id):
            return self._found(reasons[0])
        if record.cut and len(record.picks) < record.request.get("limit", 1):
            return self._by_others(task, record)
        return None

    def _found(self, reason: Reason) -> _Blame:
        plans = reason.get("plans") or [self._board.plan.id] * len(reason["tasks"])
        return _Blame(reason["code"], None, map(Holder, plans, reason["tasks"]))

    def _by_others(self, task: Task, record: Round) -> _Blame:
        """Guess why a round passed over a task that its record does not name, from the named ones with like needs."""
        past, plan = self._past, self._board.plan.id
        claims, kept_for = self._board.claims(task), list[Holder]()
        for name, reasons in record.passed.items():
            other, shared = self._board.ids[name], [each for each in reasons if each["code"] in rules.SHARED]
            theirs = self._board.claims(other)
            alike = (theirs, other.terms.requires, other.terms.assignee)
            if shared and alike == (claims, task.terms.requires, task.terms.assignee):
                return self._found(shared[0])
            if shared and not dict(claims.takes).keys().isdisjoint(theirs.names):
                lacks = any(rules.collisions(theirs, past.scene.units, past.held.capacity))
                if lacks or shared[0]["code"] == "reserved":  # otherwise the pool was smaller then than now
                    kept_for += [Holder(plan, name)] if lacks else self._found(shared[0]).holders
        # With what it needs free and any agent able to take it, only a kept place can have held it back.
        for_anyone = not (task.terms.requires or task.terms.assignee) and past.claims_known(task)
        if for_anyone and (kept_for or (claims.takes and not claims.pools)):
            return _Blame("reserved", None, kept_for[:1])
        return _Blame("not_recorded")
