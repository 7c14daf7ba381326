"""Turns started attempts into the tasks of a reply, and keeps the reply within its size."""

import json
from typing import Any, NamedTuple

import msgspec

from longpole.core import limits, wording
from longpole.core.dispatch import inputs
from longpole.core.dispatch.inputs import Chosen
from longpole.core.execution import leases
from longpole.core.model import Attempt, Task
from longpole.core.state.board import Board
from longpole.schemas.work import Job
from longpole.store.commits import task_number
from longpole.store.writing import Texts

_ENVELOPE_BYTES = 700  # of a task's fields that are not counted one by one
_NO_INPUTS = Chosen([], 0, [], 0)

Cell = list[Any]  # of one item: text from memory, or what the commit will read


class _Unfilled(NamedTuple):
    job: Job
    spec: Cell
    context: list[Cell]
    outputs: dict[str, Cell]
    failures: dict[str, Cell]
    error: Cell


def _groups(board: Board, task: Task) -> list[Task]:
    """The innermost first."""
    found: list[Task] = []
    while task.terms.group and len(found) < limits.GROUP_DEPTH:
        found.append(task := board.ids[task.terms.group])
    return found


class Jobs:
    """The tasks of one reply. Their text is missing until `fill`, after the commit."""

    def __init__(self, texts: Texts) -> None:
        self.jobs: list[Job] = []
        self.size = 0
        self._texts = texts
        self._unfilled: list[_Unfilled] = []
        self._inputs: dict[tuple[int, int], Chosen] = {}
        self._firsts: dict[int, dict[int, list[int]]] = {}

    def fits(self, board: Board, task: Task) -> bool:
        """Make room for a task, if the reply has it. An empty one has room for any."""
        key, terms, tally = board.plan.key, task.terms, task.tally
        size = _ENVELOPE_BYTES + tally.text_bytes + tally.error_bytes + board.plan.ledger.text_bytes
        size += 4 * (len(task.id) + len(board.plan.id))
        if terms.group:
            size += sum(group.tally.text_bytes for group in _groups(board, task))
        if terms.reads or terms.writes or terms.uses:
            size += len(msgspec.json.encode((terms.reads, terms.writes, terms.uses)))
        if board.up[task.n]:
            found = self._inputs[key, task.n] = inputs.choose(board, task, self._firsts.setdefault(key, {}))
            size += found.size + 2_000 * bool(found.omitted)
        if self.size and self.size + size > limits.DISPATCH_BYTES:
            return False
        self.size += size
        return True

    def add(self, board: Board, task: Task, attempt: Attempt) -> None:
        plan, terms, texts = board.plan, task.terms, self._texts
        job = Job(
            plan=plan.id,
            id=task.id,
            title="",
            description="",
            agent=attempt.agent,
            attempt=attempt.number,
            lease=leases.issue(plan, attempt),
            lease_expires_at=attempt.expires_at,
            lease_seconds=attempt.lease_seconds,
            why=attempt.why,
            context="",
            inputs={},
            failed_inputs={},
            last_error=None,
            notes=[],
            metadata={},
            kind=terms.kind,
            uses=terms.uses,
            reads=terms.reads,
            writes=terms.writes,
        )
        if terms.timeout_seconds:
            job["timeout_seconds"] = terms.timeout_seconds
        given, _, omitted, omitted_total = self._inputs.get((plan.key, task.n), _NO_INPUTS)
        if omitted:
            job["inputs_omitted"], job["inputs_omitted_total"] = wording.shown(omitted), omitted_total
        if spec := board.plan_spec:
            context = [[(spec.title, spec.description)]]
        else:
            context = [texts.plan_specs.setdefault(plan.key, [None])] if plan.ledger.text_bytes else []
        if terms.group:
            context += [self._spec(board, group) for group in reversed(_groups(board, task))]
        outputs, failures = {}, {}
        for each in given:
            if each.status == "failed":
                failures[each.id] = self._error(board, each)
            else:
                outputs[each.id] = self._output(board, each)
        self.jobs.append(job)
        self._unfilled.append(
            _Unfilled(job, self._spec(board, task), context, outputs, failures, self._error(board, task))
        )

    # What this batch wrote is not in the database yet, so it comes from the board.

    def _spec(self, board: Board, task: Task) -> Cell:
        if spec := board.specs.get(task.n):
            return [(spec.title, spec.description, spec.meta, spec.notes)]
        return self._texts.specs.setdefault(task_number(board.plan.key, task.n), [None])

    def _output(self, board: Board, task: Task) -> Cell:
        if (attempt := board.ended.get((task.n, task.tally.current))) and attempt.output:
            return [attempt.output]
        return self._texts.outputs.setdefault(task_number(board.plan.key, task.n), [None])

    def _error(self, board: Board, task: Task) -> Cell:
        if not task.tally.error_bytes:
            return [None]
        ended = (each for each in reversed(board.ended.values()) if each and each.task == task.n and not each.parent)
        error = next((each.error for each in ended if each.error), None)
        # One that was read back is only its end.
        if error and len(msgspec.json.encode(error)) == task.tally.error_bytes:
            return [error]
        return self._texts.errors.setdefault(task_number(board.plan.key, task.n), [None])

    def fill(self) -> None:
        for job, [spec], context, outputs, failures, [error] in self._unfilled:
            job["title"], job["description"], meta, notes = spec
            job["last_error"] = error
            if context:
                parts = (part for [text] in context for part in (text[0] and f"# {text[0]}", text[1]))
                job["context"] = "\n\n".join(filter(None, parts))
            if notes:
                job["notes"] = [msgspec.structs.asdict(note) for note in notes]  # type: ignore[misc]
            if meta:
                job["metadata"] = json.loads(meta)  # msgspec refuses the largest integers that we accept
            if outputs:
                job["inputs"] = {name: json.loads(output) for name, [output] in outputs.items() if output}
            if failures:
                job["failed_inputs"] = {name: text or inputs.NO_ERROR for name, [text] in failures.items()}
