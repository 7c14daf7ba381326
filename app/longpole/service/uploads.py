"""Attempts' diffs and logs. They go straight to Postgres and touch nothing that a dispatch does."""

import json
from types import SimpleNamespace
from typing import Any, cast

from longpole.core import limits
from longpole.core.execution import attempts, leases
from longpole.core.model import Attempt, Plan
from longpole.core.problems import Problem
from longpole.schemas.uploads import ChangedFile, Diff, DiffIn, Log, LogIn
from longpole.store.database import Connection, Database, as_json, rows, value

_OF_TASK = "plan = %(plan)s AND task = %(task)s"
_OF_ATTEMPT = f"{_OF_TASK} AND attempt = %(attempt)s"


async def _find(conn: Connection, plan: Plan, task_id: str) -> dict[str, Any]:
    query = "SELECT plan, n AS task FROM longpole.specs WHERE plan + 0 = %(plan)s AND id = %(task)s"
    if not (found := await rows(conn, query, {"plan": plan.key, "task": task_id})):
        raise Problem("task_not_found", f"Plan {plan.id!r} has no task {task_id!r}.")
    return found[0]


async def _leased(conn: Connection, plan: Plan, task_id: str, lease: str) -> dict[str, Any]:
    """The plan, task and attempt that a lease may add to. A report closes it, so a reviewer sees what was reported."""
    where, at = await _find(conn, plan, task_id), leases.address(lease)
    query = f"""
        SELECT task, serial, started_at, number, parent, report FROM longpole.attempts
        WHERE {_OF_TASK} AND serial = %(serial)s"""
    found = await rows(conn, query, where | {"serial": at.serial}) if at else []
    if not (found and leases.opens(lease, plan, attempt := cast(Attempt, SimpleNamespace(**found[0])))):
        raise attempts.unknown_lease()
    if attempt.parent is not None:
        raise Problem("invalid", "A delegated attempt has no diff or log. Send them with the lease of the dispatch.")
    if attempt.report is not None:
        raise Problem("stale_lease", "This attempt has been reported. Send its diff and log before its outcome.")
    return where | {"attempt": attempt.number}


def _without_text(files: list[ChangedFile]) -> list[ChangedFile]:
    return [file | {"text": ""} for file in files]


async def store_diff(db: Database, plan: Plan, task_id: str, body: DiffIn) -> None:
    whole = {"files": body.files, "check": body.check, "since": body.since}
    outline = {
        "files": _without_text(body.files),
        "check": body.check and body.check | {"output": ""},
        "since": body.since and body.since | {"files": _without_text(body.since["files"])},
    }
    query = """
        INSERT INTO longpole.diffs VALUES (%(plan)s, %(task)s, %(attempt)s, %(outline)s, %(whole)s)
        ON CONFLICT (plan, task, attempt) DO UPDATE SET outline = excluded.outline, whole = excluded.whole"""
    async with db.connection() as conn:
        where = await _leased(conn, plan, task_id, body.lease)
        await conn.execute(query, where | {"outline": as_json(outline), "whole": as_json(whole)})


async def read_diff(db: Database, plan: Plan, task_id: str, attempt: int | None, *, text: bool) -> Diff:
    query = f"""
        SELECT attempt, {"whole" if text else "outline"} AS stored FROM longpole.diffs
        WHERE {_OF_TASK} AND attempt = coalesce(%(attempt)s, attempt) ORDER BY attempt DESC LIMIT 1"""
    async with db.connection() as conn:
        found = await rows(conn, query, await _find(conn, plan, task_id) | {"attempt": attempt})
    if not found:
        return Diff(attempt=None, files=[], check=None, since=None)
    return cast(Diff, {"attempt": found[0]["attempt"]} | json.loads(found[0]["stored"]))


async def append_log(db: Database, plan: Plan, task_id: str, body: LogIn) -> None:
    """Each piece is a row, so a growing log is never written twice. Pieces from before the limit are dropped."""
    query = f"""
        WITH old AS (DELETE FROM longpole.logs WHERE {_OF_ATTEMPT} AND ends <= %(ends)s - {limits.LOG_CHARACTERS})
        INSERT INTO longpole.logs VALUES (%(plan)s, %(task)s, %(attempt)s, %(ends)s, %(text)s) ON CONFLICT DO NOTHING"""
    async with db.connection() as conn:
        where = await _leased(conn, plan, task_id, body.lease)
        stored = await value(conn, f"SELECT max(ends) FROM longpole.logs WHERE {_OF_ATTEMPT}", where) or 0
        if new := body.text[max(stored - body.start, 0) :]:
            await conn.execute(query, where | {"ends": body.start + len(body.text), "text": new})


async def read_log(db: Database, plan: Plan, task_id: str, attempt: int | None, after: int) -> Log:
    latest = f"""
        SELECT number AS attempt, ending IS NULL AS running FROM longpole.attempts a
        WHERE {_OF_TASK} AND parent IS NULL AND number = coalesce(%(attempt)s, number)
            AND (ending IS NULL OR (SELECT true FROM longpole.logs WHERE {_OF_TASK} AND attempt = a.number LIMIT 1))
        ORDER BY serial DESC LIMIT 1"""
    pieces = f"SELECT ends, text FROM longpole.logs WHERE {_OF_ATTEMPT} AND ends > %(after)s ORDER BY ends"
    async with db.connection() as conn:
        where = await _find(conn, plan, task_id) | {"attempt": attempt, "after": after}
        # The attempt is read first: one that has ended by then has all its pieces.
        if not (found := await rows(conn, latest, where)):
            return Log(attempt=None, running=False, text="", end=0, cut=False)
        parts, end = list[str](), after
        for piece in await rows(conn, pieces, where | found[0]):
            if (new := piece["ends"] - end) > len(piece["text"]):
                parts.clear()  # the worker left something out
            parts.append(piece["text"][-new:])
            end = piece["ends"]
    text = "".join(parts)[-limits.LOG_CHARACTERS :]
    return Log(
        attempt=found[0]["attempt"], running=found[0]["running"], text=text, end=end, cut=len(text) < end - after
    )
