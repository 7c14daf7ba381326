"""The title and status of tasks, found by id or by a search."""

from longpole.core.model import Actor
from longpole.schemas.dashboard import Label, Labels
from longpole.service.plans import tasks
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store.queries import dashboard

_MATCHES = 20


async def _labels(session: Session, numbers: list[int]) -> list[Label]:
    board, titles = session.board, await tasks.titles(session, numbers)
    return [
        Label(id=board.tasks[n].id, title=titles[n], status=board.tasks[n].status, stage=board.tasks[n].stage)
        for n in numbers
    ]


async def named(replica: Replica, actor: Actor, plan_id: str, ids: list[str]) -> Labels:
    async def act(session: Session) -> Labels:
        known = session.board.ids
        return Labels(tasks=await _labels(session, [known[name].n for name in ids if name in known]), more=False)

    return await replica.read(plan_id, actor, act)


async def search(replica: Replica, actor: Actor, plan_id: str, text: str) -> Labels:
    key = (await replica.plan(plan_id, actor)).key
    async with replica.db.connection() as conn:  # it may scan every title, so not on the writer's connection
        matches = await dashboard.matching(conn, key, text, _MATCHES + 1)

    async def act(session: Session) -> Labels:
        board = session.board
        exact = [board.ids[text].n] if text in board.ids else []
        found = [n for n in dict.fromkeys(exact + matches) if n < len(board.tasks)]
        return Labels(tasks=await _labels(session, found[:_MATCHES]), more=len(found) > _MATCHES)

    return await replica.read(plan_id, actor, act)
