"""Turns started attempts into the tasks of a reply, and keeps the reply within its size.

Sizes are measured on the finished tasks, so a field that is added to `outline` or `fill` counts by itself.
The text is read before the board is saved, so outputs and errors that are only on the board come from there.
"""

import asyncio
import json
from collections.abc import Sequence
from itertools import islice

import msgspec
from cachetools import LRUCache

from longpole.core import limits, wording
from longpole.core.board import Board
from longpole.core.execution import leases
from longpole.core.model import Attempt, Task
from longpole.schemas.work import Job
from longpole.store.board import task_context
from longpole.store.board.task_context import Prerequisite, TaskText
from longpole.store.connection import Connection
from longpole.store.queries import records

_MILESTONES_KEPT = 64
_MANY_PREREQUISITES = 100


def size(job: Job) -> int:
    return len(msgspec.json.encode(job))


def outline(board: Board, task: Task, attempt: Attempt) -> Job:
    """The part of a task that the board knows. `fill` adds its text."""
    terms = task.terms
    return Job(
        plan=board.plan.id,
        id=task.id,
        title="",
        description="",
        agent=attempt.agent,
        attempt=attempt.number,
        lease=leases.issue(board.plan, attempt),
        lease_expires_at=attempt.expires_at,
        lease_seconds=attempt.lease_seconds,
        why=attempt.why,
        context="",
        inputs={},
        last_error=None if attempt.number == 1 else _unsaved_error(board, task),
        notes=[],
        metadata={},
        kind=terms.kind,
        uses=terms.uses,
        reads=terms.reads,
        writes=terms.writes,
    )


def _unsaved_error(board: Board, task: Task) -> str | None:
    changed = (a for a in board.attempts[task.n].values() if (a.task, a.serial) in board.changed_attempts)
    return next((attempt.error for attempt in changed if attempt.error and attempt.parent is None), None)


def limit_by_paths(board: Board, limit: int, room: int) -> int:
    """Lower a limit to the first ready task whose paths pass `room`, before the work of checking those of the rest."""
    if limit > 1 and board.plan.has_paths:
        for taken, task in enumerate(board.ready()[:limit], 1):
            room -= sum(map(len, task.terms.reads)) + sum(map(len, task.terms.writes))
            if room < 0:
                return taken
    return limit


def most_bytes(outlines: Sequence[Job], room: int) -> int:
    """The most that these tasks can take in a reply, without their stored text. It stops counting past `room`."""
    total = 0
    for job in outlines:
        total += size(job) + limits.INPUT_BYTES  # its inputs may all be outputs that are not stored yet
        if total > room:
            break
    return total


def fill(board: Board, job: Job, text: TaskText, unread: int = 0) -> None:
    """`text` must hold the outputs that become inputs. `unread` counts the prerequisites that it lacks."""
    job["title"], job["description"], job["notes"] = text.title, text.description, text.notes
    job["last_error"] = job["last_error"] or text.last_error
    sections = (text.plan, *reversed(text.groups))
    job["context"] = "\n\n".join(part for title, body in sections for part in (title and f"# {title}", body) if part)
    if text.meta:
        job["metadata"] = json.loads(text.meta)  # msgspec refuses the largest integers that we accept
    inputs, omitted = _choose_inputs(board, text.prerequisites)
    job["inputs"] = {each.id: json.loads(each.output) for each in inputs if each.output}
    if omitted:
        job["inputs_omitted"], job["inputs_omitted_total"] = wording.shown(omitted), len(omitted) + unread


def _choose_inputs(board: Board, prerequisites: list[Prerequisite]) -> tuple[list[Prerequisite], list[str]]:
    """In plan order, each output that still fits is an input. Also returns the ids of those left out."""
    room, inputs, omitted = limits.INPUT_BYTES, [], []
    for each in prerequisites[: limits.PREREQUISITES]:
        if each.size is None and each.serial:
            unsaved = board.changed_attempts.get((each.n, each.serial))
            if unsaved and unsaved.output:
                each.output, each.size = unsaved.output, len(unsaved.output.encode())
        if each.size is None:
            continue
        if each.size > room:
            omitted.append(each.id)
        else:
            room -= each.size
            inputs.append(each)
    return inputs, omitted + [each.id for each in prerequisites[limits.PREREQUISITES :]]


async def read(conn: Connection, board: Board, started: Sequence[tuple[Task, Attempt]], room: int) -> list[Job]:
    """The first of these tasks that fit in `room` bytes. A reply that is still empty takes one task of any size."""
    key, jobs = board.plan.key, list[Job]()
    behind = LRUCache[int, list[Prerequisite]](_MILESTONES_KEPT)
    while rest := started[len(jobs) :]:
        texts = await task_context.read(conn, key, [task for task, _ in rest], room)
        for (task, attempt), text in zip(rest, texts, strict=False):
            text.prerequisites, unread = await _through_milestones(conn, key, task.n, text.prerequisites, behind)
            if missing := [each for each in _choose_inputs(board, text.prerequisites)[0] if each.output is None]:
                for each, output in zip(missing, await task_context.outputs(conn, key, missing), strict=True):
                    each.output = output
            job = outline(board, task, attempt)
            fill(board, job, text, unread)
            if (used := size(job)) > room:
                return [job] if room == limits.DISPATCH_BYTES else jobs
            jobs.append(job)
            room -= used
            if len(text.prerequisites) > _MANY_PREREQUISITES:
                await asyncio.sleep(0)  # let other requests run
            text.prerequisites = []  # or the lists of all the tasks would stay in memory
    return jobs


async def _through_milestones(
    conn: Connection, key: int, task: int, direct: list[Prerequisite], behind: LRUCache[int, list[Prerequisite]]
) -> tuple[list[Prerequisite], int]:
    """A task's prerequisites with those behind its milestones, nearest first, and how many more were not read.

    `behind` keeps the prerequisites of milestones for the next tasks.
    """
    found = {each.n: each for each in direct}
    milestones = [each.n for each in direct if each.milestone]
    lengths = {task: len(direct)}  # of the lists that were read
    for at, n in enumerate(milestones):  # grows as it goes
        if len(found) > limits.PREREQUISITES:
            break
        if n not in behind:
            ahead = [n, *islice((m for m in milestones[at + 1 :] if m not in behind), _MILESTONES_KEPT - 1)]
            behind.update(zip(ahead, await task_context.prerequisites(conn, key, ahead), strict=False))
        lengths[n] = len(behind[n])
        fresh = {each.n: each for each in behind[n] if each.n not in found}
        found |= fresh
        milestones += [each.n for each in fresh.values() if each.milestone]
    cut = [n for n in (task, *milestones) if n not in lengths or lengths[n] > limits.PREREQUISITES]
    unread = await records.edge_count(conn, key, *cut, revoked=False) if cut else 0
    return list(found.values()), unread - sum(lengths.get(n, 0) for n in cut)
