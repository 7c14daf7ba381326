"""POST /plans/import: a plan file or a snapshot becomes a plan, or is merged into one."""

import asyncio
import hashlib
import json
import re
from collections.abc import Mapping
from functools import partial
from pathlib import PurePosixPath
from typing import Any, Literal, cast

import msgspec
from pydantic import BaseModel, Field

from longpole.core import permissions, wording
from longpole.core.editing import actions, changes, file_merge, refinement, steps
from longpole.core.editing.refinement import Refinement
from longpole.core.explain import batches
from longpole.core.model import Actor
from longpole.core.problems import Problem
from longpole.core.state.board import Board
from longpole.formats import reading
from longpole.schemas import parsing
from longpole.schemas.fields import Id, Name, Title
from longpole.schemas.file_formats import Format
from longpole.schemas.imports import Imported, Note, Refine, Refined
from longpole.schemas.plans import PlanIn, PlanPatch, PlanView
from longpole.service.plans import creation, manage, snapshots
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store import loading
from longpole.store.database import as_json
from longpole.store.queries import plans as stored_plans


class Parameters(BaseModel):
    id: Id | None = None
    format: Format | Literal["snapshot"] | None = Field(None, description="Default: by the content and `name`.")
    name: Title = Field("", description="The file's name or path. It also names a plan that has no other id.")
    tag: Title | None = Field(None, description="Which tag of a Task Master file.")
    only: Title | None = Field(None, description="One parent or phase, with what it needs.")
    user: Title | None = Field(None, description="Your name in Beads. Issues assigned to others need approval.")
    workspace: Name | None = None
    repository: Name | None = Field(None, description="The id and workspace of a new plan that is given none.")
    retries: int | None = Field(None, ge=0, le=1000, description="The default of a new plan whose file has none.")
    update: bool = Field(False, description="Merge into the plan `id`, or else the file's own, or create it.")
    dry_run: bool = False


class _LastImport(msgspec.Struct):
    """What the file said when it was last imported. A merge applies only what differs from this."""

    format: str
    tag: str | None = None
    only: str | None = None
    title: str | None = None
    description: str | None = None
    settings: dict[str, Any] | None = None
    tasks: list[dict[str, Any]] = []  # as refined
    implied: dict[str, list[str]] = {}
    doubts: list[str] = []
    refinement: Refinement | None = None
    unrefined: dict[str, dict[str, Any]] = {}  # the file's values of the fields that the refinement can change

    def as_reading(self) -> reading.Reading:
        tasks: list[Any] = [
            {name: value for name, value in task.items() if name not in refinement.FIELDS} | self.unrefined[task["id"]]
            if task["id"] in self.unrefined
            else task
            for task in self.tasks
        ]
        format, texts = cast(Format, self.format), (self.title, self.description)
        return reading.Reading(format, *texts, tasks, [], self.tag, self.settings or {}, self.implied, self.doubts)


def _stored(text: str) -> _LastImport:
    return msgspec.convert(json.loads(text), _LastImport)  # msgspec alone refuses the largest integers


def _to_store(found: reading.Reading, only: str | None, tasks: object, refined: Refinement | None = None) -> str:
    texts = {"title": found.title, "description": found.description, "settings": found.settings}
    graph = {"tasks": tasks, "implied": found.implied, "doubts": found.doubts}
    if refined:
        own = {task["id"]: {name: task.get(name) for name in refinement.FIELDS if name in task} for task in found.tasks}
        graph |= {"refinement": msgspec.to_builtins(refined), "unrefined": own}
    return as_json({"format": found.format, "tag": found.tag, "only": only, **texts, **graph})


async def run(replica: Replica, actor: Actor, data: bytes, options: Parameters) -> Imported:
    await asyncio.to_thread(parsing.check_size, data)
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
            return _reply(view, "snapshot", notes * bool(running), created=True)
    if options.update and options.id is not None:
        _, last = await _earlier(replica, actor, options.id)
        if last:
            options.only = options.only or last.only
            found = await _read(data, options, usual_format=last.format, usual_tag=last.tag)
            return await _update(replica, actor, options.id, found, options)
    found = await _read(data, options)
    if options.id is None:
        options.id, exists = await _id_for(replica, actor, found, options)
        if exists and options.update:
            return await run(replica, actor, data, options)
        if exists:
            detail = f"The plan {options.id!r} exists, and seems to come from this file."
            advice = "Merge the file into it with `update=true`, or give a second plan an `id`."
            raise Problem("plan_exists", detail, advice=advice, plan=options.id)
    return await _create(replica, actor, found, options)


async def refine(replica: Replica, actor: Actor, plan_id: str, body: Refine) -> Refined:
    """Merges the file's last import again, under another refinement."""
    return cast(Refined, await _update(replica, actor, plan_id, body, Parameters(dry_run=body.dry_run)))


def _note(kind: str, message: str, ids: list[str]) -> Note:
    return Note(kind=kind, message=message, ids=wording.shown(ids), total=len(ids))


async def _read(data: bytes, options: Parameters, **usual: str | None) -> reading.Reading:
    format = None if options.format == "snapshot" else options.format
    hints = options.model_dump(include={"only", "name", "tag", "user"})
    return await asyncio.to_thread(reading.read, data, format, **hints, **usual)


def _summary(board: Board) -> batches.Summary | None:
    tasks = board.everything()
    return None if board.plan.ledger.cycle else batches.batches(tasks, board.down).summary


def _reply(view: PlanView, format: str, notes: list[Note], *, created: bool, **optional: object) -> Imported:
    present = {name: value for name, value in optional.items() if value}
    return cast(Imported, {**view, "format": format, "notes": notes, "created": created, "changed": True, **present})


async def _earlier(replica: Replica, actor: Actor, plan_id: str) -> tuple[bool, _LastImport | None]:
    """Whether the id is taken, and the last import of its plan if the actor may see that plan."""
    async with replica.db.connection() as conn:
        plan = await loading.plan_row(conn, plan_id)
        if not (plan and actor.sees(plan.workspace)):
            return plan is not None, None
        source = await stored_plans.source(conn, plan.key)
    return True, await asyncio.to_thread(_stored, source) if source else _LastImport("")


async def _id_for(
    replica: Replica, actor: Actor, found: reading.Reading, options: Parameters
) -> tuple[str | None, bool]:
    """The id for a file that was sent without one, and whether its plan exists already."""
    if own := found.settings.get("id"):
        _, last = await _earlier(replica, actor, own)
        return own, last is not None
    # The last choice comes from the content, so that a second import finds the plan under it too.
    content = as_json([options.repository, options.name, [(task["id"], task.get("title")) for task in found.tasks]])
    content += "".join(actor.workspaces or ())  # two teams may import the same file
    made = f"plan-{hashlib.sha256(content.encode()).hexdigest()[:10]}"
    names = (options.repository or "", PurePosixPath(options.name).stem.removesuffix(".plan"), made)
    free = []
    for name in filter(None, (re.sub(r"\W+", "-", name)[:100].strip("-") for name in names)):
        taken, last = await _earlier(replica, actor, name)
        if not taken:
            free.append(name)
        elif last and last.format and last.tag == found.tag and file_merge.are_alike(last.tasks, found.tasks):
            return name, True
    return next(iter(free), None), False


async def _create(replica: Replica, actor: Actor, found: reading.Reading, options: Parameters) -> Imported:
    body = PlanIn(title=found.title, description=found.description, **found.settings)
    body.tasks = found.tasks
    if found.doubts:
        body.state = "draft"
    body.id = options.id
    named = options.workspace or found.settings.get("workspace")
    body.workspace = named or permissions.usual_workspace(actor, options.repository or body.workspace)
    if options.retries is not None:
        body.defaults = {"retries": options.retries, **(body.defaults or {})}
    notes, summary = list[Note](), None

    def build(board: Board) -> None:
        nonlocal summary
        changes.apply(board, changes.Edit(add_tasks=found.tasks, recording=True))
        summary = _summary(board)

    extras = creation.Extras(await asyncio.to_thread(_to_store, found, options.only, found.tasks), build=build)
    try:
        view = await creation.create(replica, actor, body, dry_run=options.dry_run, extras=extras)
    except Problem as problem:
        if problem.code != "cycle":
            raise
        message = "Open tasks wait for each other, so the plan is a draft. Revoke one of these edges, then freeze it."
        notes.append(_note("cycle", message, problem.extra["cycle"]))
        body.state = "draft"
        view = await creation.create(replica, actor, body, dry_run=options.dry_run, extras=extras)
    return _reply(view, found.format, found.notes + notes, created=True, tag=found.tag, summary=summary)


def _changed_fields(last: _LastImport, found: reading.Reading, present: Mapping[str, Any]) -> dict[str, Any]:
    """The plan's own fields that the file has changed. Defaults are compared one by one."""
    was: dict[str, Any]
    now: dict[str, Any]
    was, now = (
        # A snapshot may have brought the last import, so its settings are checked again.
        parsing.validate(PlanIn, each.settings or {}).model_dump()
        | {"title": each.title or "", "description": each.description or ""}
        for each in (last, found)
    )
    fields = {name: now[name] for name in PlanPatch.model_fields if now[name] != was[name]}
    if "defaults" in fields:
        old, new = was["defaults"] or {}, now["defaults"] or {}
        edited = {name: new.get(name) for name in old | new if new.get(name) != old.get(name)}
        fields["defaults"] = manage.given(present["defaults"] | edited)
    return {name: value for name, value in fields.items() if value != present[name]}


async def _update(
    replica: Replica, actor: Actor, plan_id: str, sent: reading.Reading | Refine, options: Parameters
) -> Imported:
    async def act(session: Session) -> Imported:
        conn, board, key = session.conn, session.board, session.board.plan.key
        board.world.weigh(len(sent.tasks))
        board.need_specs(board.everything())
        present, stored = manage.view(board), await stored_plans.source(conn, key)
        if stored:
            last = await session.run(_stored, stored)
        elif isinstance(sent, Refine):
            raise Problem("wrong_state", f"Plan {plan_id!r} did not come from a file, so all its edges are stated.")
        else:
            last = _LastImport(sent.format, sent.tag, options.only)
        if isinstance(sent, Refine):
            steps.check_revision(board.plan, sent.if_revision)
            found, options.only = last.as_reading(), last.only
            refined = refinement.of(board, found.tasks, sent.tasks, last.refinement) if sent.tasks else None
        else:
            found, refined = sent, last.refinement
        tasks = refinement.applied(refined, found.tasks, found.implied) if refined else found.tasks
        if last.format != found.format or last.tag not in (None, found.tag):
            origin = f"a {last.format} file" + (f" with the tag {last.tag!r}" if last.tag else "")
            way = "If this is that file, give the same `format` and `tag`. Otherwise import it under another id."
            raise Problem("wrong_state", f"Plan {plan_id!r} came from {origin}. {way}")
        old, before = {str(task["id"]): task for task in last.tasks}, board.plan.ledger.events
        if fields := _changed_fields(last, found, present):
            await session.run(actions.configure, board, fields)
        if board.plan.control == "active" and set(found.doubts) - set(last.doubts):
            await session.run(actions.control, board, "pause", "a new line of its file seems to contradict its order")
        merged = await session.run(file_merge.merge, board, old, tasks, whole_file=options.only == last.only)
        # Importing a second `only` part adds to the first. From then on, merges cover the whole file.
        only = options.only if options.only == last.only else None
        if (source := _to_store(found, only, list(merged.baseline.values()), refined)) != stored:
            session.later.append(partial(stored_plans.set_source, key=key, text=source))
        noted = merged.noted | {"plan_updated": list(fields)}
        notes = [_note(kind, file_merge.NOTES[kind], ids) for kind, ids in noted.items() if ids]
        summary = await session.run(_summary, board)
        view = manage.view(board)
        reply = _reply(view, found.format, found.notes + notes, created=False, tag=found.tag, summary=summary)
        reply["changed"] = board.plan.ledger.events > before
        if isinstance(sent, Refine):
            edit = {name: merged.edit[name] for name in ("update_tasks", "add_edges", "revoke_edges")}
            return Refined(**reply, changes=edit)
        return reply

    return await replica.edit(plan_id, actor, act, dry_run=options.dry_run)
