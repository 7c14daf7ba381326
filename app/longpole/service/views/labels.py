"""The title and status of tasks, found by id or by a search."""

from longpole.core import wording
from longpole.core.board import Want
from longpole.core.model import Actor
from longpole.schemas.dashboard import Label, Labels
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store.queries import dashboard

_MATCHES = 20


async def _labels(session: Session, numbers: list[int]) -> list[Label]:
    board = session.board
    titles = await dashboard.titles(session.conn, board.plan.key, numbers)
    return [Label(id=board.tasks[n].id, title=wording.clip(titles[n]), status=board.tasks[n].status) for n in numbers]


async def named(replica: Replica, actor: Actor, plan_id: str, ids: list[str]) -> Labels:
    async with replica.view(plan_id, actor, Want(ids=ids)) as session:
        known = session.board.ids
        return Labels(tasks=await _labels(session, [known[name].n for name in ids if name in known]), more=False)


async def search(replica: Replica, actor: Actor, plan_id: str, text: str) -> Labels:
    async with replica.view(plan_id, actor, Want(ids=[text])) as session:
        board, key = session.board, session.board.plan.key
        exact = [board.ids[text].n] if text in board.ids else []
        found = list(dict.fromkeys(exact + await dashboard.matching(session.conn, key, text, _MATCHES + 1)))
        await session.fill(Want(tasks=found))
        return Labels(tasks=await _labels(session, found[:_MATCHES]), more=len(found) > _MATCHES)
