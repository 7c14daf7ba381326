"""Results, inputs, events, batches, days and exports."""

import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from datetime import date
from typing import Annotated, Any, Literal

import msgspec
from fastapi import Header, Path, Query, Request, Response
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event

from longpole.api.routing import ANY_PLAN, Caller, Page, PlanId, TaskId, ThisReplica, router
from longpole.core import limits
from longpole.core.problems import Problem
from longpole.formats.exports import ExportFormat
from longpole.schemas.fields import Name
from longpole.schemas.history import AllEvents, BatchesView, DayView, Events, EventView
from longpole.schemas.work import Inputs, Result
from longpole.service.replica import Replica
from longpole.service.tokens import Bearer
from longpole.service.views import event_feed, history, results, whole_plan

routes = router("Views")
_PING_SECONDS = 10
_MARKDOWN = "text/markdown; charset=utf-8"


def _also(*media_types: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {} for media_type in media_types}}}


def _as_stream(events: list[EventView]) -> bytes:
    lines = ((msgspec.json.encode(each).decode(), each["type"], each.get("position", each["seq"])) for each in events)
    return b"".join(format_sse_event(data_str=text, event=kind, id=str(at)) for text, kind, at in lines)


@routes.get("/plans/{id}/events", response_model=Events, responses=_also("text/event-stream"))
async def list_events(
    replica: ThisReplica,
    caller: Caller,
    request: Request,
    plan: PlanId,
    page: Page,
    after: Annotated[int, Query(ge=0, le=limits.EXACT)] = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=limits.EXACT)] = None,
) -> Any:
    """A page of events, or with `Accept: text/event-stream`, all of them as they come."""
    if "text/event-stream" not in request.headers.get("accept", ""):
        return await history.events(replica, caller, plan, after, page)
    pages = await event_feed.follow(
        replica, caller, plan, after if last_event_id is None else last_event_id, _as_stream
    )
    return _streamed(replica, caller, pages, plan)


@routes.get("/events", response_model=AllEvents, responses=_also("text/event-stream"), openapi_extra=ANY_PLAN)
async def list_all_events(
    replica: ThisReplica,
    caller: Caller,
    request: Request,
    page: Page,
    workspace: Name | None = None,
    after: Annotated[str, Query(description="An event's `position`, or a page's `latest`.")] = "0",
    last_event_id: Annotated[str | None, Header()] = None,
) -> Any:
    """The events of every plan that the caller may see, in the order of commits. It streams as a plan's do."""
    scope = history.scope(caller, workspace)
    if "text/event-stream" not in request.headers.get("accept", ""):
        return await history.all_events(replica, scope, after, page)
    return _streamed(replica, caller, await event_feed.follow_all(replica, scope, last_event_id or after, _as_stream))


def _streamed(
    replica: Replica, caller: Bearer, pages: AsyncGenerator[bytes, None], plan: str | None = None
) -> EventSourceResponse:
    async def stream() -> AsyncIterator[bytes]:
        pinged = 0.0
        async with aclosing(pages):
            async for events in pages:
                try:  # a stream must not outlive its token
                    await replica.token_cache.confirm(caller)
                    if plan and events and caller.workspaces is not None:
                        await replica.plan(plan, caller)  # it may have been moved to another workspace
                except Problem as problem:
                    if problem.status != 503 or events:
                        return
                if events:
                    yield events
                elif time.monotonic() > pinged + _PING_SECONDS:
                    pinged = time.monotonic()
                    yield KEEPALIVE_COMMENT

    return EventSourceResponse(stream(), headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})


@routes.get("/plans/{id}/result")
async def get_result(
    replica: ThisReplica,
    caller: Caller,
    plan: PlanId,
    page: Page,
    wait_seconds: Annotated[float, Query(ge=0, le=limits.WAIT_SECONDS)] = 0,
) -> Result:
    """Waits until the plan ends or is stuck. Before that, it gives what there is so far. A page is 1,000 by default."""
    page.page_size = page.page_size or limits.PAGE
    return await results.of_plan(replica, caller, plan, page, wait_seconds)


@routes.get("/plans/{id}/tasks/{task}/inputs")
async def list_inputs(replica: ThisReplica, caller: Caller, plan: PlanId, task: TaskId, page: Page) -> Inputs:
    """All of them, also those that a dispatch had no room for."""
    return await results.of_task(replica, caller, plan, task, page)


@routes.get("/plans/{id}/batches")
async def list_batches(
    replica: ThisReplica, caller: Caller, plan: PlanId, page: Page, max_size: Annotated[int | None, Query(ge=1)] = None
) -> BatchesView:
    """Unfinished tasks by level, each level by complexity and then plan order."""
    return await whole_plan.batch_page(replica, caller, plan, max_size, page)


@routes.get("/plans/{id}/days/{date}", response_model=DayView, responses=_also("text/markdown"))
async def get_day(
    replica: ThisReplica,
    caller: Caller,
    plan: PlanId,
    day: Annotated[date, Path(alias="date", ge=date(1971, 1, 1), lt=date(9000, 1, 1))],
    page: Page,
    tz: Name = "UTC",
    format: Literal["json", "markdown"] = "json",
) -> Any:
    if format == "markdown":
        return Response(await whole_plan.day_markdown(replica, caller, plan, day, tz), media_type=_MARKDOWN)
    return await whole_plan.day_page(replica, caller, plan, day, tz, page)


@routes.get("/plans/{id}/export", responses=_also("text/markdown", "text/plain", "text/vnd.graphviz"))
async def export_plan(
    replica: ThisReplica,
    caller: Caller,
    plan: PlanId,
    format: Literal["snapshot"] | ExportFormat = "snapshot",
    force: bool = False,
) -> Response:
    """A snapshot that is too large to import is refused, unless `force`."""
    body, media_type = await whole_plan.export(replica, caller, plan, format, force=force)
    return Response(body, media_type=media_type)
