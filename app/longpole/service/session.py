"""What one call works with: the plans in memory, and a connection for what stays in the database."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import NamedTuple, ParamSpec, TypeVar

from longpole.core.model import Actor, Plan
from longpole.core.problems import Problem
from longpole.core.scheduling.scene import Ask
from longpole.core.state.board import Board, Unread
from longpole.core.state.world import Unloaded, World, no_plan
from longpole.service.tokens import Bearer
from longpole.store import loading
from longpole.store.database import Connection
from longpole.store.queries.stored_replies import Reply
from longpole.store.writing import Later, Texts

T = TypeVar("T")
P = ParamSpec("P")
MOST_WORK = 3_000  # in tasks; more than this is done on a copy of its plan, off the event loop


class Wait(NamedTuple):
    """What a dispatch that found no work waits for."""

    plan: int | None  # the key of the plan that it named
    ask: Ask
    group: Hashable  # if one of a group gets nothing, neither would the others, but for tasks assigned to them


class Session:
    """A call may be undone and run again, so it must have no effect but on its world and on its session."""

    board: Board  # of the plan that the call is about

    def __init__(self, world: World, conn: Connection, actor: Actor | None, texts: Texts | None = None) -> None:
        self.world, self.conn, self.actor = world, conn, actor
        self.is_copy = texts is None  # of one plan, which nothing else uses
        self.texts = texts or Texts()
        self.earlier: Reply | None = None  # stored under the call's Idempotency-Key
        self.read: set[Board] = set()  # those that now have text
        self._begin()

    def _begin(self) -> None:
        self.world.actor, self.world.most_work = self.actor, None if self.is_copy else MOST_WORK
        self.later: list[Later] = []  # statements that commit with the journal
        self.reply: Reply | None = None  # to store with it
        self.committed: Callable[[], None] | None = None  # called once it has, and `texts` are read
        self.wait: Wait | None = None
        self.reply_bytes = 0

    def open(self, plan_id: str) -> Board:
        self.board = self.world.board(plan_id)
        self.admit(self.actor, self.board.plan)
        return self.board

    @staticmethod
    def admit(actor: Actor | None, plan: Plan) -> None:
        """Every way to a plan by its id passes here. To a token, the plans of other workspaces do not exist."""
        if actor and not actor.sees(plan.workspace):
            raise no_plan(plan.id)
        if isinstance(actor, Bearer) and actor.plan_key not in (None, plan.key):
            raise Problem("unauthorized", "The token was for an earlier plan of this id.", advice="Send a valid one.")

    async def run(self, step: Callable[P, T], *args: P.args, **options: P.kwargs) -> T:
        """For a step of the core that can be long. On a copy it runs in a thread; elsewhere it would raise `Heavy`."""
        return await asyncio.to_thread(step, *args, **options) if self.is_copy else step(*args, **options)

    async def read_text(self) -> None:
        """Read all the text of a copy."""
        await loading.fill(self.conn, Unread(self.board, specs=range(len(self.board.tasks))))
        await loading.fill(self.conn, Unread(self.board))

    async def perform(
        self, act: Callable[["Session"], Awaitable[T]], load: Callable[[Unloaded], Awaitable[None]] | None = None
    ) -> T:
        """Run `act`, all or nothing. Whenever it needs what is not in memory, read that and start it again."""
        world = self.world
        while True:
            mark = world.mark()
            try:
                return await act(self)
            except Exception as error:
                world.undo(mark)
                self._begin()
                if isinstance(error, Unread):
                    self.read.add(error.board)
                    await loading.fill(self.conn, error)
                elif isinstance(error, Unloaded) and load:
                    await load(error)
                else:
                    raise
