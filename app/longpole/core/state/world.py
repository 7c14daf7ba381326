"""All the plans that a replica has loaded, what they share, and a journal of the changes that are not committed yet."""

from bisect import insort
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from itertools import chain
from typing import Literal, NamedTuple, get_args

from msgspec.structs import replace

from longpole.core import limits
from longpole.core.model import Actor, Agent, Plan, PlanSpec, Pool, Spend, Turn
from longpole.core.problems import Problem, suggestion
from longpole.core.state.board import Board, Delta, Heavy
from longpole.core.state.holdings import POOL, Held
from longpole.core.state.lanes import BACKING_OFF
from longpole.core.state.queue import Queue

Label = Literal["unfinished", "running", "delayed", "troubled"]
EVERYTHING = ""
_FINISHED_PLANS, _FINISHED_TASKS = 500, 250_000  # kept in memory after they have ended, or were last asked for


class Unloaded(Exception):
    """A plan is not in memory, so it has finished or does not exist. The caller loads it, and repeats its work."""

    def __init__(self, name: str | int) -> None:
        self.name = name  # its id or key


class PoolChange(NamedTuple):
    name: str
    before: Pool | None
    spent: tuple[Spend, ...]


class AgentChange(NamedTuple):
    name: str
    before: Agent | None


class TurnChange(NamedTuple):
    before: Turn


class Deletion(NamedTuple):
    board: Board


Entry = Delta | PoolChange | AgentChange | TurnChange | Spend | Deletion


def no_plan(plan_id: str) -> Problem:
    return Problem("plan_not_found", f"There is no plan {plan_id!r}.", advice="GET /plans lists them.")


def _only_renewed(before: Plan, after: Plan) -> bool:
    until = {place.task: place.until for place in after.ledger.kept}
    return all(until.get(place.task, 0) >= place.until for place in before.ledger.kept)


class World:
    def __init__(self, now: datetime) -> None:
        self.now = now
        self.actor: Actor | None = None  # None while the service itself acts
        self.boards: dict[int, Board] = {}  # by key
        self.by_id: dict[str, Board] = {}
        self.missing: set[str | int] = set()  # ids and keys that the database was just found not to have
        self.agents: dict[str, Agent] = {}
        self.held = Held()
        self.queue = Queue(self.held.shares)
        self.deadlines: list[tuple[datetime, int, int]] = []  # in order: a time, a plan's key and a task's `n`
        self.locked: set[int] = set()  # see `Locked`
        self.most_tasks: int | None = None  # of all unfinished plans
        self.most_work: int | None = None  # in tasks; more than this is `Heavy`

        self.journal: list[Entry] = []
        self.opened: list[Board] = []  # their changes are not in the journal yet
        # What may have come free for a waiting dispatch: the plans that changed, and what they share.
        self.stirred: set[int] = set()
        self.freed: set[str] = set()  # as in `Plan.resources`, agents by their held names, or EVERYTHING

        self.grown_at = 0.0  # when a task was last added to any plan
        self.keeping: dict[str, set[int]] = {}  # the plans that keep places, by each of their `Plan.resources`

        # These, and the queue, follow from the boards. `review` brings them up to date.
        self.unreviewed: set[Board] = set()
        self.tasks = self.edges = 0  # of unfinished plans
        self._labelled: dict[Label, dict[str, dict[int, None]]] = {label: {} for label in get_args(Label)}
        self._reviewed: dict[int, tuple[str, list[Label], int, int]] = {}
        self._finished: dict[int, int] = {}  # their sizes by key, the least recently used first

    # Plans.

    def find(self, name: str | int) -> Board | None:
        """By id or key."""
        board = self.by_id.get(name) if isinstance(name, str) else self.boards.get(name)
        if board is None and name not in self.missing:
            raise Unloaded(name)
        if board and board.plan.key in self._finished:
            self._finished[board.plan.key] = self._finished.pop(board.plan.key)
        return board

    def board(self, plan_id: str) -> Board:
        if (board := self.find(plan_id)) is None:
            raise no_plan(plan_id)
        return board

    def new_board(self, plan: Plan, spec: PlanSpec) -> Board:
        board = Board(self, plan)
        board.creating = board.stale_all = board.open().creates = True
        board.set_plan_spec(spec)
        board.emit("plan.created")
        self.put(board)
        return board

    def put(self, board: Board) -> None:
        """Take in a board, in place of any other of its plan. It may come from another world."""
        plan = board.plan
        for old in {self.boards.get(plan.key), self.by_id.get(plan.id)}:
            if old:
                self.drop(old)
        if board.world is not self:
            board.world = self
            self._index(board)
        self.boards[plan.key] = self.by_id[plan.id] = board
        self.missing -= {plan.key, plan.id}
        self.stir(board)

    def _index(self, board: Board) -> None:
        for task in board.tasks:
            if task.due_at:
                insort(self.deadlines, (task.due_at, board.plan.key, task.n))
        for attempt in chain(*board.live.values()):
            board.hold(attempt)

    def drop(self, board: Board) -> None:
        key = board.plan.key
        del self.boards[key], self.by_id[board.plan.id]
        if not board.plan.finished or any(task.due_at for task in board.tasks):
            self.deadlines[:] = [each for each in self.deadlines if each[1] != key]
            self.free_everything()
        for attempt in chain(*board.live.values()):
            self.held.give_back((key, attempt.task, attempt.serial))
        self.unreviewed.discard(board)
        self.stirred.add(key)
        self.queue.remove(key)
        self._unlabel(key)

    def delete(self, board: Board) -> None:
        board.open()
        self.mark()
        self.journal.append(Deletion(board))
        self.drop(board)
        self.missing |= {board.plan.key, board.plan.id}

    def stir(self, board: Board) -> None:
        """Call when a board has changed."""
        plan = board.plan
        self.unreviewed.add(board)
        self.stirred.add(plan.key)
        self.grown_at = max(self.grown_at, plan.ledger.grown_at)
        for resource in plan.resources if plan.ledger.kept else ():
            self.keeping.setdefault(resource, set()).add(plan.key)

    def weigh(self, tasks: int) -> None:
        if self.most_work is not None and tasks > self.most_work:
            raise Heavy

    def require_room(self) -> None:
        """Call after adding tasks or edges."""
        self.review()
        if (most := self.most_tasks) is not None and (self.tasks > most or self.edges > most * limits.EDGES_A_TASK):
            limit = f"{most:,} tasks and {most * limits.EDGES_A_TASK:,} edges"
            way = "Let some finish, cancel or delete some, or raise LONGPOLE_MAX_TASKS."
            raise Problem("too_large", f"All unfinished plans together hold at most {limit}. {way}")

    # What plans share.

    def free_everything(self) -> None:
        self.freed.add(EVERYTHING)

    def keepers(self) -> set[int]:
        """The keys of the plans that may keep places."""
        return set[int]().union(*self.keeping.values()) & self.boards.keys() - self.locked

    def pool(self, name: str) -> Pool | None:
        return self.held.pools.get(POOL + name)

    def require_pool(self, name: str) -> None:
        if not self.pool(name):
            known = [pool.name for pool in self.held.pools.values()][:200]
            advice = f'Create it with PUT /pools/{name} {{"capacity": 1}}.'
            raise Problem("unknown_pool", f"There is no pool {name!r}.{suggestion(name, known)}", advice=advice)

    def capacities(self, names: Collection[str]) -> dict[str, int]:
        return {name: pool.capacity for name in names if (pool := self.pool(name))}

    def set_pool(self, name: str, pool: Pool | None) -> None:
        spent = tuple(self.held.spent.get(POOL + name, ()))
        self.journal.append(PoolChange(name, self.pool(name), spent))
        self.held.set_pool(name, pool, spent)
        self.free_everything()

    def set_agent(self, name: str, agent: Agent | None) -> None:
        self.journal.append(AgentChange(name, self.agents.pop(name, None)))
        self.agents |= {name: agent} if agent else {}
        self.free_everything()

    def spend(self, takes: Collection[tuple[str, int]], workspace: str) -> None:
        """Note the units that an attempt takes of pools with a rate."""
        for name, units in takes:
            if name in self.held.spent:
                self.journal.append(spend := Spend(name.removeprefix(POOL), self.now, units, workspace))
                self.held.spend(spend)

    def take_turn(self, plan: Plan, pool: str) -> None:
        """Count a start against a plan and its workspace. See `Queue.order`."""
        plan.ledger.waiting_since = number = self.queue.starts + 1
        for name in {"", pool}:
            turn = self._open_turn(plan.workspace, name)
            self.queue.set_turn(Turn(plan.workspace, name, turn.count + 1, number, turn.asked_at))

    def _open_turn(self, workspace: str, pool: str) -> Turn:
        turn = self.queue.turns.get((workspace, pool)) or Turn(workspace, pool)
        self.journal.append(TurnChange(turn))
        return turn

    def note_asked(self, workspaces: Collection[str] | None) -> None:
        """For a dispatch that names no plan. It counts as asking every plan that it could be given work of."""
        for workspace in workspaces or [""]:
            asked_at = self.queue.turn(workspace, "").asked_at
            if asked_at is None or self.now - asked_at > timedelta(seconds=limits.ASKED_PRECISION_SECONDS):
                self.queue.set_turn(replace(self._open_turn(workspace, ""), asked_at=self.now))

    def asked_at(self, plan: Plan) -> datetime | None:
        """When a worker last asked for work that this plan could have given."""
        shared = (self.queue.turn(workspace, "").asked_at for workspace in (plan.workspace, ""))
        return max(
            filter(None, [plan.ledger.asked_at, *(at for at in shared if at and at >= plan.created_at)]), default=None
        )

    def deserted_for(self, board: Board) -> float | None:
        """If a plan's workers have gone and left ready work behind, the seconds since the last sign of one.

        A worker does not ask while it is busy, so a running task or a report is a sign of it too.
        """
        plan = board.plan
        if board.live or (asked := self.asked_at(plan)) is None:
            return None
        seconds = (self.now - max(asked, plan.ledger.reported_at or asked)).total_seconds()
        is_gone = seconds > limits.GONE_SECONDS and board.offering and not self.is_served(plan.workspace)
        return seconds if is_gone else None

    def is_served(self, workspace: str) -> bool:
        """Whether workers that name no plan have lately asked for its work, or may be busy."""
        lately = self.now - timedelta(seconds=limits.GONE_SECONDS)
        return any(
            (asked := self.queue.turn(name, "").asked_at) and (asked >= lately or any(self.labelled("running", served)))
            for name, served in ((workspace, [workspace]), ("", None))
        )

    # The journal.

    def mark(self) -> int:
        """End a step. Returns the point to which `undo` can go back."""
        for board in self.opened:
            if changes := board.close():
                self.journal.append(changes)
                self.stir(board)
                if changes.plan.ledger.kept and (changes.events or not _only_renewed(changes.plan, board.plan)):
                    self.freed.update(changes.plan.resources)  # a place that it kept may have ended
        self.opened.clear()
        return len(self.journal)

    def undo(self, mark: int) -> None:
        self.mark()
        while len(self.journal) > mark:
            match entry := self.journal.pop():
                case Delta(board=board, creates=True):
                    self.drop(board)
                    board.world = World(self.now)  # it keeps its changes, and can be put in again
                case Delta(board=board):
                    board.undo(entry)
                    self.stir(board)
                case PoolChange(name, before, spent):
                    self.held.set_pool(name, before, spent)
                case AgentChange(name, before):
                    self.agents.pop(name, None)
                    self.agents |= {name: before} if before else {}
                case TurnChange(before):
                    self.queue.set_turn(before)
                case Spend(pool):
                    self.held.unspend(pool)
                case Deletion(board):
                    self._index(board)
                    self.put(board)

    # What follows from the boards.

    def review(self) -> None:
        for board in self.unreviewed.union(self.opened):
            plan, ledger = board.plan, board.plan.ledger
            self.queue.update(board)
            labels: list[Label] = []
            if not plan.finished:
                labels.append("unfinished")
                if board.live:
                    labels.append("running")
                elif BACKING_OFF in board.lanes and not plan.stops(0):
                    labels.append("delayed")
                if plan.state != "draining" and (
                    ledger.needs or ledger.rejected or plan.count("stranded") or plan.stops(0)
                ):
                    labels.append("troubled")
            entry = plan.workspace, labels, ledger.size * bool(labels), ledger.edges * bool(labels)
            if entry != self._reviewed.get(plan.key):
                self._unlabel(plan.key)
                self._reviewed[plan.key] = entry
                self.tasks, self.edges = self.tasks + entry[2], self.edges + entry[3]
                for label in labels:
                    self._labelled[label].setdefault(plan.workspace, {})[plan.key] = None
                if not labels:
                    self._finished[plan.key] = ledger.size
        self.unreviewed.clear()

    def _unlabel(self, key: int) -> None:
        workspace, labels, tasks, edges = self._reviewed.pop(key, ("", (), 0, 0))
        self.tasks, self.edges = self.tasks - tasks, self.edges - edges
        self._finished.pop(key, None)
        for label in labels:
            keys = self._labelled[label][workspace]
            del keys[key]
            if not keys:
                del self._labelled[label][workspace]

    def labelled(self, label: Label, workspaces: Collection[str] | None = None) -> Iterator[Board]:
        """`delayed` plans run nothing until a back-off ends. `troubled` ones may wait for a person."""
        self.review()
        by_workspace = self._labelled[label]
        groups = by_workspace.values() if workspaces is None else (by_workspace.get(each, ()) for each in workspaces)
        return (self.boards[key] for keys in groups for key in keys)

    def forget_finished(self) -> None:
        """Call with an empty journal. The one that was used last stays, however large."""
        self.review()
        finished = self._finished
        while len(finished) > _FINISHED_PLANS or (len(finished) > 1 and sum(finished.values()) > _FINISHED_TASKS):
            self.drop(self.boards[next(iter(finished))])
