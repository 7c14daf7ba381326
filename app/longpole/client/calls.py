"""The typed calls. Their types are the service's own schemas, which only a type checker loads."""

# mypy: no-warn-return-any

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, cast
from uuid import uuid4

from longpole.client import diffs
from longpole.client.connection import Refused, Unreachable, path
from longpole.client.requests import Requests, parse
from longpole.core import limits

if TYPE_CHECKING:
    from longpole.core.account.report import Report
    from longpole.core.model import State, Status
    from longpole.schemas.explain import Explanation, Inbox, TaskExplanation
    from longpole.schemas.forecast import Advice, Forecast
    from longpole.schemas.history import EventView, PlanEvent
    from longpole.schemas.imports import Imported, Refined, RefinedTask
    from longpole.schemas.plans import (
        Changed,
        EdgeChanged,
        EdgeIn,
        EdgeRevoked,
        EdgeView,
        NewTask,
        PlanItem,
        PlanView,
        Retried,
        TaskFields,
        TaskIn,
        TaskUpdate,
    )
    from longpole.schemas.pools_agents import AgentView, PoolView
    from longpole.schemas.tasks import Acted, TaskItem, TaskView
    from longpole.schemas.uploads import CheckResult, Diff, Log
    from longpole.schemas.work import Delegated, Dispatched, Inputs, Job, Renewed, Reported, Result

Control = Literal["freeze", "pause", "resume", "cancel"]

_ANSWER_SECONDS = 15  # for a worker's calls: one that takes longer is probably lost, and its lease is running
_RECONNECT_SECONDS = 0.5
_AT_REST = ("succeeded", "cancelled", "stuck")
_RESULT_SECONDS = 25  # of one wait for a result: proxies drop a connection that is silent for long


class SeenFields(TypedDict, total=False):
    """What the person who acts saw. The action is refused if the task has moved on since."""

    attempt: int | None
    question: str | None
    digest: str | None


class ActionFields(SeenFields, total=False):
    reason: str | None


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _next_for_result(result: Result | None) -> dict[str, Any] | None:
    """The request that follows what has been read so far, or None if that is the whole result."""
    if result is None:
        return {}
    if result["state"] not in _AT_REST:
        return {"params": {"wait_seconds": _RESULT_SECONDS}, "timeout": _RESULT_SECONDS + _ANSWER_SECONDS}
    return {"params": {"cursor": result["next_cursor"]}} if result["next_cursor"] else None


def _joined(before: Result | None, page: Result) -> Result:
    if before and before["state"] in _AT_REST:
        page["outputs"], page["failed"] = before["outputs"] | page["outputs"], before["failed"] | page["failed"]
    return page


class Client(Requests):
    """The HTTP API as methods. Each raises Refused or Unreachable. Threads may share a client.

    Keyword arguments that are not named here are the fields of the HTTP call.
    """

    # Plans

    def create_plan(self, tasks: Iterable[TaskIn] = (), *, key: str | None = None, **fields: Any) -> PlanView:
        """`fields` are `id`, `title`, `defaults` and so on. `key` is the Idempotency-Key; by default, a new one."""
        return self._typed("POST", "/plans", {"tasks": list(tasks), **fields}, key=key or uuid4().hex)

    def import_plan(self, content: bytes | str, **options: Any) -> Imported:
        """Make a plan of a file's content. `options` are `id`, `format`, `update` and so on."""
        data = content.encode() if isinstance(content, str) else content
        return self._typed("POST", "/plans/import", content=data, params=options)

    def refine(self, plan: str, tasks: Sequence[RefinedTask], **options: Any) -> Refined:
        """Replace the edges that came from the file's order, or with no `tasks` restore them."""
        return self._typed("POST", path("plans", plan, "refine"), {"tasks": list(tasks), **options})

    def export_plan(self, plan: str, format: str = "snapshot") -> str:
        return self.send("GET", path("plans", plan, "export"), params={"format": format}).decode()

    def plans(self, *, state: State | None = None, workspace: str | None = None) -> Iterator[PlanItem]:
        return self._items("plans", "/plans", state=state, workspace=workspace)

    def plan(self, plan: str) -> PlanView:
        return self._typed("GET", path("plans", plan))

    def update_plan(self, plan: str, **fields: Any) -> PlanView:
        return self._typed("PATCH", path("plans", plan), fields)

    def control_plan(self, plan: str, verb: Control, *, reason: str | None = None, interrupt: bool = False) -> PlanView:
        """`interrupt` goes with `cancel`, and tells the running tasks to stop."""
        return self._typed("POST", path("plans", plan, verb), _given(reason=reason, interrupt=interrupt or None))

    def retry_plan(self, plan: str, *, reason: str | None = None) -> Retried:
        """Let every failed task run again."""
        return self._typed("POST", path("plans", plan, "retry"), _given(reason=reason))

    def result(self, plan: str) -> Result:
        """Wait until the plan ends or is stuck, also across a restart. The pages are joined into one."""
        client, result = self, None
        while (request := _next_for_result(result)) is not None:
            result = _joined(result, client._typed("GET", path("plans", plan, "result"), **request))
            client = self.patient(self._until)
            if result["state"] not in _AT_REST and request:  # a service that is stopping answers at once
                time.sleep(_RECONNECT_SECONDS)
        return cast("Result", result)

    async def result_async(self, plan: str) -> Result:
        """`result` for an event loop. It takes no thread, so any number may wait."""
        import asyncio

        result = None
        while (request := _next_for_result(result)) is not None:
            try:
                reply = await self._connection.send_async("GET", path("plans", plan, "result"), **request)
                result = _joined(result, parse(reply))
                if result["state"] in _AT_REST or not request:
                    continue
            except (Refused, Unreachable) as error:
                if not result or (isinstance(error, Refused) and error.status < 500):
                    raise
            await asyncio.sleep(_RECONNECT_SECONDS)
        return cast("Result", result)

    def delete_plan(self, plan: str) -> None:
        self.send("DELETE", path("plans", plan))

    def change(
        self,
        plan: str,
        *,
        add_tasks: Sequence[NewTask] | None = None,
        update_tasks: Sequence[TaskUpdate] | None = None,
        skip_tasks: Sequence[str | Mapping[str, Any]] | None = None,
        add_edges: Sequence[EdgeIn] | None = None,
        revoke_edges: Sequence[EdgeIn] | None = None,
        if_revision: int | None = None,
        dry_run: bool = False,
        key: str | None = None,
    ) -> Changed:
        """Apply all of these edits, or none."""
        body = _given(add_tasks=add_tasks, update_tasks=update_tasks, skip_tasks=skip_tasks)
        body |= _given(add_edges=add_edges, revoke_edges=revoke_edges, if_revision=if_revision, dry_run=dry_run)
        return self._typed("POST", path("plans", plan, "changes"), body, key=key or uuid4().hex)

    # Tasks and edges

    def tasks(self, plan: str, *, status: Status | None = None) -> Iterator[TaskItem]:
        return self._items("tasks", path("plans", plan, "tasks"), status=status)

    def task(self, plan: str, task: str) -> TaskView:
        return self._typed("GET", path("plans", plan, "tasks", task))

    def inputs(self, plan: str, task: str) -> Inputs:
        """All of its `inputs` and `failed_inputs`. The pages are joined into one."""
        joined: Inputs = {"inputs": {}, "failed_inputs": {}, "total": 0, "next_cursor": None}
        for page in self.pages(path("plans", plan, "tasks", task, "inputs")):
            joined["inputs"] |= page["inputs"]
            joined["failed_inputs"] |= page["failed_inputs"]
            joined["total"] = page["total"]
        return joined

    def add_task(self, plan: str, **fields: Unpack[NewTask]) -> Acted:
        return self._typed("POST", path("plans", plan, "tasks"), fields)

    def update_task(self, plan: str, task: str, **fields: Unpack[TaskFields]) -> Acted:
        """Only the fields that are given change. None returns one to its default."""
        return self._typed("PATCH", path("plans", plan, "tasks", task), fields)

    def edges(self, plan: str, *, task: str | None = None, include_revoked: bool = False) -> Iterator[EdgeView]:
        return self._items("edges", path("plans", plan, "edges"), task=task, include_revoked=include_revoked)

    def add_edge(self, plan: str, task: str, depends_on: str, *, reason: str | None = None) -> EdgeChanged:
        body = _given(task=task, depends_on=depends_on, reason=reason)
        return self._typed("POST", path("plans", plan, "edges"), body, repeatable=True)

    def revoke_edge(self, plan: str, task: str, depends_on: str, *, reason: str | None = None) -> EdgeRevoked:
        return self._typed("DELETE", path("plans", plan, "edges", task, depends_on), params={"reason": reason})

    # What people do to a task

    def act(self, plan: str, task: str, verb: str, **fields: Any) -> Acted:
        """Any action by its name, such as the `verb` of a reason's `action`."""
        return self._typed("POST", path("plans", plan, "tasks", task, verb), _given(**fields))

    def answer(self, plan: str, task: str, text: str, **seen: Unpack[SeenFields]) -> Acted:
        """Answer its question, or send work that waits for review back with this feedback."""
        return self.act(plan, task, "answer", text=text, **seen)

    def accept(self, plan: str, task: str, **fields: Unpack[ActionFields]) -> Acted:
        """Accept work that waits for review."""
        return self.act(plan, task, "accept", **fields)

    def retry(self, plan: str, task: str, **fields: Unpack[ActionFields]) -> Acted:
        return self.act(plan, task, "retry", **fields)

    def skip(self, plan: str, task: str, *, bypass: bool = False, **fields: Unpack[ActionFields]) -> Acted:
        return self.act(plan, task, "skip", bypass=bypass, **fields)

    def reopen(self, plan: str, task: str, *, cascade: bool = False, **fields: Unpack[ActionFields]) -> Acted:
        return self.act(plan, task, "reopen", cascade=cascade, **fields)

    def approve(self, plan: str, task: str, **fields: Unpack[ActionFields]) -> Acted:
        return self.act(plan, task, "approve", **fields)

    def reject(self, plan: str, task: str, **fields: Unpack[ActionFields]) -> Acted:
        return self.act(plan, task, "reject", **fields)

    def reclaim(self, plan: str, task: str, **fields: Unpack[ActionFields]) -> Acted:
        return self.act(plan, task, "reclaim", **fields)

    def done_elsewhere(self, plan: str, task: str, evidence: Any, **fields: Any) -> Reported:
        body = _given(status="done_elsewhere", evidence=evidence, **fields)
        return self._typed("POST", path("plans", plan, "tasks", task, "outcome"), body, repeatable=True)

    # Looking

    def inbox(self, plan: str | None = None) -> Inbox:
        """All that waits for a person, first what holds up the most. The pages are joined into one."""
        pages = list(self._pages(parse, "/inbox", {"plan": plan}))
        return pages[-1] | {"items": [item for page in pages for item in page["items"]]}

    def explain(self, plan: str, **options: Any) -> Explanation:
        """One page. `options` are `slots`, `agent`, `capabilities`, `status`, `page_size` and so on."""
        return self._typed("GET", path("plans", plan, "explain"), params=options)

    def explain_task(self, plan: str, task: str, **options: Any) -> TaskExplanation:
        return self._typed("GET", path("plans", plan, "tasks", task, "explain"), params=options)

    def forecast(
        self,
        plan: str,
        *,
        slots: int | None = None,
        pools: Mapping[str, int] | None = None,
        changes: Mapping[str, Any] | None = None,
    ) -> Forecast:
        """With `pools` or `changes`, such as those of a step of advice, of the plan as it would be. None is stored."""
        body = _given(slots=slots, pools=pools, changes=changes)
        return self._typed("POST", path("plans", plan, "forecast"), body, repeatable=True)

    def advice(self, plan: str, *, slots: int | None = None) -> Advice:
        return self._typed("GET", path("plans", plan, "advice"), params={"slots": slots})

    def account(self, plan: str) -> Report:
        """Where the time went: `GET /plans/{id}/report`. The method `report` is for a task's outcome."""
        return self._typed("GET", path("plans", plan, "report"))

    def events(self, plan: str, *, after: int = 0) -> Iterator[EventView]:
        """The events so far."""
        return self._items("events", path("plans", plan, "events"), after=after)

    def follow(self, plan: str, *, after: int = 0, keep: bool = False) -> Iterator[EventView]:
        """Each event once, as it comes, until the plan ends or, unless `keep`, is stuck. It rides out a restart."""
        ends = ["succeeded", "cancelled", *["stuck"] * (not keep)]
        patient = self.patient(self._until)
        first = now = self.plan(plan)
        seen = min(after, now["last_seq"])
        while now["state"] not in ends or seen < now["last_seq"]:
            for data in self._connection.stream(path("plans", plan, "events"), after=seen):
                event = parse(data)
                seen = event["seq"]
                yield event
                may_be_last = now["state"] in ends or event["type"] in ("plan.finished", "plan.stuck")
                if may_be_last and seen >= now["last_seq"]:
                    break
            else:
                time.sleep(_RECONNECT_SECONDS)
            now = patient.plan(plan)
            if now["created_at"] != first["created_at"]:
                detail = f"{plan} was deleted, and another plan has its id."
                raise Refused(404, {"code": "plan_not_found", "detail": detail})

    def follow_all(self, *, workspace: str | None = None, after: str | None = None) -> Iterator[PlanEvent]:
        """The events of every plan, each once, from now or from the `position` given as `after`. It never ends."""
        patient = self.patient(self._until)
        latest = self.call("GET", "/events", workspace=workspace, after=after, page_size=1)["latest"]

        def events(seen: str) -> Iterator[PlanEvent]:
            while True:
                for data in self._connection.stream("/events", **_given(workspace=workspace, after=seen)):
                    seen = (event := parse(data))["position"]
                    yield event
                time.sleep(_RECONNECT_SECONDS)
                # This waits for the service, or raises the refusal that ended the stream.
                patient.call("GET", "/events", workspace=workspace, after=seen, page_size=1)

        return events(after or latest)

    # Diffs and logs

    def store_diff(
        self, job: Job, patch: str, *, check: CheckResult | None = None, since: tuple[int, str] | None = None
    ) -> None:
        """`patch` is what `git diff` prints. `since` is an earlier attempt's number, and the patch from its work."""
        earlier = since and {"attempt": since[0], "files": diffs.files(since[1])}
        body = _given(lease=job["lease"], files=diffs.files(patch), check=check, since=earlier)
        self._typed("PUT", path("plans", job["plan"], "tasks", job["id"], "diff"), body, timeout=_ANSWER_SECONDS)

    def append_log(self, job: Job, text: str, start: int) -> int:
        """`start` counts the characters before `text`. Returns the next piece's `start`."""
        end, kept = start + len(text), diffs.storable(text[-limits.LOG_CHARACTERS :])
        self._with_lease(job, "log", {"start": end - len(kept), "text": kept}, repeatable=True)
        return end

    def diff(self, plan: str, task: str, *, attempt: int | None = None, text: bool = True) -> Diff:
        """By default, of the latest attempt that has one. Without `text`, only the files and their counts."""
        return self._typed("GET", path("plans", plan, "tasks", task, "diff"), params={"attempt": attempt, "text": text})

    def log(self, plan: str, task: str, *, attempt: int | None = None, after: int = 0) -> Log:
        """To follow it, ask again with its `attempt`, and its `end` as `after`, while it is `running`."""
        params = {"attempt": attempt, "after": after}
        return self._typed("GET", path("plans", plan, "tasks", task, "log"), params=params)

    # Pools and agents

    def pools(self) -> Iterator[PoolView]:
        return self._items("pools", "/pools")

    def set_pool(self, name: str, capacity: int, *, per_seconds: float | None = None) -> PoolView:
        """With `per_seconds` it is a rate: units come back that long after they were taken."""
        return self._typed("PUT", path("pools", name), _given(capacity=capacity, per_seconds=per_seconds))

    def resume_pool(self, name: str) -> PoolView:
        """End the pause that a release with `pause_pools` began."""
        return self._typed("POST", path("pools", name, "resume"))

    def agents(self) -> Iterator[AgentView]:
        return self._items("agents", "/agents")

    def set_agent(self, name: str, **fields: Any) -> AgentView:
        return self._typed("PUT", path("agents", name), fields)

    # Working

    def dispatch(
        self, plan: str | None = None, *, wait_seconds: float = 0, key: str | None = None, **fields: Any
    ) -> Dispatched:
        """Every try has the same Idempotency-Key, so a patient client loses no task with a lost reply."""
        body = _given(plan=plan, wait_seconds=wait_seconds, **fields)
        return self._typed("POST", "/dispatch", body, key=key or uuid4().hex, timeout=wait_seconds + _ANSWER_SECONDS)

    def report(
        self, job: Job | Delegated, status: Literal["succeeded", "failed", "released"], **fields: Any
    ) -> Reported:
        return self._with_lease(job, "outcome", _given(status=status, **fields), repeatable=True)

    def heartbeat(self, job: Job | Delegated, *, timeout: float = _ANSWER_SECONDS, **fields: Any) -> Renewed:
        return self._with_lease(job, "heartbeat", _given(**fields), repeatable=True, timeout=timeout)

    def delegate(self, job: Job | Delegated, *, agent: str | None = None, **task: Unpack[NewTask]) -> Delegated:
        """Start a child attempt within `job`'s slot. Report on the result as on a job."""
        return self._with_lease(job, "delegate", _given(agent=agent, task=task))

    def _with_lease(self, job: Mapping[str, Any], verb: str, body: dict[str, Any], **request: Any) -> Any:
        at = path("plans", job["plan"], "tasks", job.get("task", job["id"]), verb)
        return self._typed("POST", at, {"lease": job["lease"], **body}, **{"timeout": _ANSWER_SECONDS} | request)
