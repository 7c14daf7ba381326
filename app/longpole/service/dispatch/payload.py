"""Turns started attempts into what an agent gets: the task, its context and its inputs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from pydantic_core import from_json

from longpole.core import limits, wording
from longpole.core.board import Board
from longpole.core.execution import leases
from longpole.core.model import Attempt, Task
from longpole.schemas.work import Job
from longpole.store.board import task_context
from longpole.store.board.columns import array
from longpole.store.board.task_context import Briefs, Group, Input
from longpole.store.connection import Connection
from longpole.store.queries import records

Connect = Callable[[], AbstractAsyncContextManager[Connection]]


async def read(conn: Connection, board: Board, started: Sequence[tuple[Task, Attempt]]) -> list[Job]:
    found = (
        await task_context.read(conn, board.plan.key, task_context.subjects([task for task, _ in started]))
        if started
        else None
    )
    return await build(lambda: nullcontext(conn), board, started, found) if found else []


async def build(connect: Connect, board: Board, started: Sequence[tuple[Task, Attempt]], found: Briefs) -> list[Job]:
    """`found` may have been read before the board was saved, so the board's own reports come first."""
    plan = board.plan
    groups = await _groups(connect, plan.key, {task.terms.group for task, _ in started})
    preamble = _section(found.title, found.description)
    behind: dict[int, list[Input]] = {}
    jobs = []
    for (task, attempt), brief in zip(started, found.tasks, strict=True):
        terms = task.terms
        job = Job(
            plan=plan.id,
            id=task.id,
            title=brief.title,
            description=brief.description,
            agent=attempt.agent,
            attempt=attempt.number,
            lease=leases.issue(plan, attempt),
            lease_expires_at=attempt.expires_at,
            lease_seconds=attempt.lease_seconds,
            why=attempt.why,
            context=_context(preamble, groups, terms.group) if terms.group else preamble,
            inputs={},
            last_error=brief.last_error if attempt.number == 1 else _last_error(board, task, brief.last_error),
            metadata=from_json(brief.meta) if brief.meta else {},
            kind=terms.kind,
            uses=terms.uses,
            reads=terms.reads,
            writes=terms.writes,
        )
        if inputs := brief.inputs:
            if any(each.milestone for each in inputs):
                inputs = await _through_milestones(connect, plan.key, inputs, behind)
            _add_inputs(board, job, inputs)
            if len(inputs) > task_context.PREREQUISITES:
                lists = {task.n: brief.inputs} | {each.n: behind[each.n] for each in inputs if each.n in behind}
                job["inputs_omitted_total"] += await _unread(connect, plan.key, lists)
        jobs.append(job)
    return jobs


def _section(title: str, description: str) -> str:
    return "\n\n".join(filter(None, [title and f"# {title}", description]))


async def _groups(connect: Connect, key: int, wanted: set[str | None]) -> dict[str, Group]:
    found: dict[str, Group] = {}
    while missing := [name for name in wanted if name and name not in found]:
        async with connect() as conn:
            level = await task_context.groups(conn, key, missing)
        found |= {group.id: group for group in level}
        wanted = {group.group for group in level}
    return found


def _context(preamble: str, groups: dict[str, Group], name: str | None) -> str:
    chain: dict[str, Group] = {}
    while name in groups and name not in chain:
        chain[name] = groups[name]
        name = groups[name].group
    sections = (_section(group.title, group.description) for group in reversed(chain.values()))
    return "\n\n".join(filter(None, [preamble, *sections]))


def _last_error(board: Board, task: Task, stored: str | None) -> str | None:
    changed = (a for a in board.attempts[task.n].values() if (a.task, a.serial) in board.changed_attempts)
    return next((attempt.error for attempt in changed if attempt.error and attempt.parent is None), stored)


async def _through_milestones(
    connect: Connect, key: int, level: list[Input], behind: dict[int, list[Input]]
) -> list[Input]:
    """`behind` keeps each milestone's prerequisites for the other tasks of the round."""
    seen: dict[int, Input] = {}
    while level and len(seen) <= task_context.PREREQUISITES:
        fresh = {each.n: each for each in level if each.n not in seen}
        seen |= fresh
        milestones = [n for n, each in fresh.items() if each.milestone]
        if missing := [n for n in milestones if n not in behind]:
            async with connect() as conn:
                found = await task_context.read(conn, key, array(missing))
            behind.update(zip(missing, (b.inputs for b in found.tasks) if found else (), strict=False))
        level = [each for n in milestones for each in behind.get(n, ())]
    return list(seen.values())


async def _unread(connect: Connect, key: int, lists: dict[int, list[Input]]) -> int:
    """How many prerequisites lie beyond the lists that were cut short."""
    async with connect() as conn:
        cut = [(n, len(inputs)) for n, inputs in lists.items() if len(inputs) > task_context.PREREQUISITES]
        return sum([await records.edge_count(conn, key, n, revoked=False) - read for n, read in cut])


def _add_inputs(board: Board, job: Job, inputs: list[Input]) -> None:
    room, omitted = limits.INPUT_BYTES, []
    for each in inputs[: task_context.PREREQUISITES]:
        size, output = each.size, each.output
        if size is None and each.serial:
            fresh = board.changed_attempts.get((each.n, each.serial))
            if fresh and (output := fresh.output):
                size = len(output.encode())
        if size is None:
            continue
        if output is None or size > room:
            omitted.append(each.id)
        else:
            room -= size
            job["inputs"][each.id] = from_json(output)
    omitted += [each.id for each in inputs[task_context.PREREQUISITES :]]
    if omitted:
        job["inputs_omitted"], job["inputs_omitted_total"] = wording.shown(omitted), len(omitted)
