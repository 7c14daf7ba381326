"""Changes to a plan's tasks and edges, and actions on one task."""

from functools import partial

from longpole.core import permissions, wording
from longpole.core.editing import actions, changes, steps
from longpole.core.editing.changes import Edit
from longpole.core.model import UNMET, Actor, Plan, Task
from longpole.core.permissions import Verb
from longpole.core.problems import Problem
from longpole.core.state.board import Board
from longpole.schemas.plans import (
    Changed,
    Changes,
    EdgeChanged,
    EdgeIn,
    EdgeRevoked,
    NewTask,
    Readied,
    Seen,
    TaskFields,
)
from longpole.schemas.tasks import Acted
from longpole.service import idempotency
from longpole.service.idempotency import Key
from longpole.service.plans import manage, tasks
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store.queries import stored_replies


async def apply(session: Session, edit: Edit) -> list[Task]:
    return await session.run(changes.apply, session.board, edit)


def _readied(board: Board) -> Readied:
    woken = dict.fromkeys(event.task for event in board.open().events if event.type == "task.ready")
    ready = [name for name in woken if name and board.ids[name].status == "ready"]
    return Readied(now_ready=wording.shown(ready), now_ready_total=len(ready))


async def _acted(session: Session, task: Task) -> Acted:
    return Acted(**await tasks.view(session, task), **_readied(session.board), revision=session.board.plan.revision)


def edit_of(body: Changes, plan: Plan) -> Edit:
    steps.check_revision(plan, body.if_revision)
    skips = [{"id": each} if isinstance(each, str) else vars(each) for each in body.skip_tasks]
    return Edit(body.add_tasks, body.update_tasks, skips, body.add_edges, body.revoke_edges)


async def change(replica: Replica, actor: Actor, plan_id: str, body: Changes, key: Key | None = None) -> Changed:
    async def act(session: Session) -> Changed:
        plan = session.board.plan
        added = [task.id for task in await apply(session, edit_of(body, plan))]
        result = Changed(
            **_readied(session.board),
            revision=plan.revision,
            state=plan.state,
            counts=manage.counts(plan),
            added=wording.shown(added),
            added_total=len(added),
            dry_run=body.dry_run,
        )
        if key and not body.dry_run:
            session.later.append(partial(stored_replies.add, reply=key.reply(result, session.world.now)))
        return result

    if body.dry_run:
        return await replica.read(plan_id, actor, act)
    return await idempotency.once(replica.db, key, lambda: replica.edit(plan_id, actor, act))


async def add_task(replica: Replica, actor: Actor, plan_id: str, fields: NewTask) -> Acted:
    async def act(session: Session) -> Acted:
        [task] = await apply(session, Edit(add_tasks=[fields]))
        return await _acted(session, task)

    return await replica.edit(plan_id, actor, act)


async def patch_task(replica: Replica, actor: Actor, plan_id: str, task_id: str, fields: TaskFields) -> Acted:
    async def act(session: Session) -> Acted:
        task = session.board.find(task_id)
        await apply(session, Edit(update_tasks=[{**fields, "id": task_id}]))
        return await _acted(session, task)

    return await replica.edit(plan_id, actor, act)


async def perform(replica: Replica, actor: Actor, plan_id: str, task_id: str, verb: Verb, body: Seen) -> Acted:
    """Do one of `actions.ON_TASK`. `body` is a `body_of(verb)`."""
    permissions.require(actor, permissions.ROLE_FOR[verb], f"The action `{verb}`")

    async def act(session: Session) -> Acted:
        board = session.board
        board.need_specs([task := board.find(task_id)])
        steps.check_seen(board, task, body.attempt, body.question, body.digest)
        await session.run(actions.ON_TASK[verb], board, task, **body.model_dump(exclude=set(Seen.model_fields)))
        return await _acted(session, task)

    return await replica.edit(plan_id, actor, act)


def _edge_changed(board: Board, edge: EdgeIn, words: str) -> EdgeChanged:
    task, above = edge["task"], edge["depends_on"]
    return EdgeChanged(
        **_readied(board),
        task=task,
        depends_on=above,
        message=f"{task} {words} {above}",
        status=board.ids[task].status,
        revision=board.plan.revision,
    )


async def add_edge(replica: Replica, actor: Actor, plan_id: str, edge: EdgeIn) -> tuple[EdgeChanged, bool]:
    """Also says whether the edge is new."""

    async def act(session: Session) -> tuple[EdgeChanged, bool]:
        await apply(session, Edit(add_edges=[edge]))
        new = bool(session.board.open().linked)
        return _edge_changed(session.board, edge, "now waits for" if new else "already waits for"), new

    return await replica.edit(plan_id, actor, act)


async def revoke_edge(replica: Replica, actor: Actor, plan_id: str, edge: EdgeIn, *, dry_run: bool) -> EdgeRevoked:
    async def act(session: Session) -> EdgeRevoked:
        board = session.board
        task, above = [board.find(name) for name in (edge["task"], edge["depends_on"])]
        before = board.reach([task.n], UNMET, up=True)
        try:
            await apply(session, Edit(revoke_edges=[edge]))
        except Problem as problem:
            # Here the edge is named by the path, not by a body.
            problem.status = 404 if problem.code == "edge_not_found" else problem.status
            raise
        lost = before - {above.n} - board.reach([task.n], UNMET, up=True)
        unfinished = (n for n in lost if not board.tasks[n].met)
        freed = [board.tasks[n].id for n in sorted(unfinished, key=lambda n: (not board.tasks[n].gated, n))]
        changed = _edge_changed(board, edge, "would no longer wait for" if dry_run else "no longer waits for")
        changed["message"] += f", nor for {wording.listing(freed)}" if freed else ""
        return EdgeRevoked(**changed, also_freed_from=wording.shown(freed), also_freed_from_total=len(freed))

    return await replica.edit(plan_id, actor, act, dry_run=dry_run)
