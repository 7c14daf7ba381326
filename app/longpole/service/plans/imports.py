"""POST /plans/import: a plan file or a snapshot becomes a plan, or is merged into one."""

import asyncio
import json
from typing import Literal

import msgspec
from pydantic import BaseModel, Field

from longpole.core import wording
from longpole.core.editing import file_merge
from longpole.core.model import Actor
from longpole.core.problems import Problem
from longpole.formats import reading
from longpole.schemas.fields import Id, Name, Title
from longpole.schemas.plans import Imported, Note, PlanIn
from longpole.service.plans import creation, manage, snapshots
from longpole.service.replica import Replica
from longpole.service.runtime import large_requests
from longpole.service.session import Session
from longpole.store.database import as_json
from longpole.store.queries import plans as stored_plans
from longpole.store.queries.plans import PlanSpec


class Options(BaseModel):
    id: Id | None = None
    format: reading.Format | Literal["snapshot"] | None = Field(None, description="Default: by the content.")
    tag: Title | None = Field(None, description="Which tag of a Task Master file.")
    only: Title | None = Field(None, description="One parent or phase, with what it needs.")
    workspace: Name | None = None
    update: bool = Field(False, description="Merge into the plan `id`, or create it if there is none.")
    dry_run: bool = False


class _Source(msgspec.Struct):
    format: str
    tag: str | None = None
    only: str | None = None
    title: str | None = None
    description: str | None = None
    tasks: list[dict[str, object]] = []


def _stored(text: str) -> _Source:
    return msgspec.convert(json.loads(text), _Source)  # msgspec alone refuses the largest integers


async def run(replica: Replica, actor: Actor, data: bytes, options: Options) -> Imported:
    if options.update and options.id is None:
        raise Problem("invalid", "`update=true` needs the `id` of the plan to merge into.")
    await large_requests.for_body(data)
    if options.format in (None, "snapshot"):
        saved = await asyncio.to_thread(snapshots.parse, data, required=options.format == "snapshot")
        if saved is not None:
            if options.update:
                raise Problem("invalid", "A snapshot cannot be merged. Import it under a new id.")
            view = await snapshots.restore(
                replica, actor, saved, options.id, options.workspace, dry_run=options.dry_run
            )
            running = [task["id"] for task in saved.tasks if task["status"] == "running"]
            notes = [_note("was_running", "These tasks were running, and have come back unstarted.", running)]
            return Imported(**view, format="snapshot", notes=notes * bool(running), created=True, changed=True)
    if options.update and options.id is not None:
        async with replica.db.connection() as conn:
            key = await stored_plans.key_of(conn, options.id)
            earlier = key and await stored_plans.source(conn, key)
        if key:
            last = await asyncio.to_thread(_stored, earlier) if earlier else _Source("")
            options.only = options.only or last.only
            return await _update(replica, actor, options.id, await _read(data, options, last.tag), options)
    return await _create(replica, actor, await _read(data, options), options)


def _note(kind: str, message: str, ids: list[str]) -> Note:
    return Note(kind=kind, message=message, ids=wording.shown(ids), total=len(ids))


async def _read(data: bytes, options: Options, usual_tag: str | None = None) -> reading.Reading:
    form = None if options.format == "snapshot" else options.format
    return await asyncio.to_thread(reading.read, data, form, tag=options.tag, only=options.only, usual_tag=usual_tag)


def _source(found: reading.Reading, only: str | None, tasks: object) -> str:
    texts = {"title": found.title, "description": found.description}
    return as_json({"format": found.format, "tag": found.tag, "only": only, **texts, "tasks": tasks})


async def _create(replica: Replica, actor: Actor, found: reading.Reading, options: Options) -> Imported:
    body = PlanIn(id=options.id, title=found.title, description=found.description)
    body.tasks, body.workspace = found.tasks, options.workspace or body.workspace
    notes: list[Note] = [Note(**note) for note in found.notes]

    extras = creation.Extras(source=await asyncio.to_thread(_source, found, options.only, found.tasks))
    try:
        view = await creation.create(replica, actor, body, dry_run=options.dry_run, extras=extras)
    except Problem as problem:
        if problem.code != "cycle":
            raise
        message = "Open tasks wait for each other, so the plan is a draft. Revoke one of these edges, then freeze it."
        notes.append(_note("cycle", message, problem.extra["cycle"]))
        body.state = "draft"
        view = await creation.create(replica, actor, body, dry_run=options.dry_run, extras=extras)
    return Imported(**view, format=found.format, notes=notes, created=True, changed=True)


async def _update(replica: Replica, actor: Actor, plan_id: str, found: reading.Reading, options: Options) -> Imported:
    async def act(session: Session) -> Imported:
        conn, board, key = session.conn, session.board, session.board.plan.key
        spec, stored = await stored_plans.spec(conn, key), await stored_plans.source(conn, key)
        last = _Source(found.format, found.tag, options.only)
        if stored:
            last = await asyncio.to_thread(_stored, stored)
        if last.format != found.format or last.tag not in (None, found.tag):
            origin = f"a {last.format} file" + (f" with the tag {last.tag!r}" if last.tag else "")
            way = "If this is that file, give the same `format` and `tag`. Otherwise import it under another id."
            raise Problem("wrong_state", f"Plan {plan_id!r} came from {origin}. {way}")
        old, before = {str(task["id"]): task for task in last.tasks}, len(board.events)
        steps = file_merge.merge(board, old, found.tasks, spec.defaults, whole_file=options.only == last.only)
        merged = await session.run(steps, len(found.tasks))
        await session.check_pools()
        new = PlanSpec(
            spec.title if found.title == last.title else found.title or "",
            spec.description if found.description == last.description else found.description or "",
            spec.defaults,
        )
        if not options.dry_run:
            if new != spec:
                await stored_plans.set_spec(conn, key, new)
            # Parts taken one after another add up, so from then on the plan follows the whole file.
            only = options.only if options.only == last.only else None
            if (source := _source(found, only, list(merged.baseline.values()))) != stored:
                await stored_plans.set_source(conn, key, source)
        notes = [Note(**note) for note in found.notes]
        notes += [_note(kind, file_merge.NOTES[kind], ids) for kind, ids in merged.noted.items()]
        changed = new != spec or len(board.events) > before
        return Imported(
            **await manage.view(session, new), format=found.format, notes=notes, created=False, changed=changed
        )

    if options.dry_run:
        async with replica.view(plan_id, actor) as session:
            return await act(session)
    return await replica.queue.edit(plan_id, actor, act)
