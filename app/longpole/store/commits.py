"""One version covers the database. Every write adds a row to `commits`, which names the rows that it changed."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from longpole.store.database import LOCKS, Connection, array, prepared

_KEPT = 10_000  # a replica that is further behind loads everything again
# A replica that freezes while it has the lock is cut off, or it would stop all the others.
_LOCK = f"SET LOCAL idle_in_transaction_session_timeout = '5s'; SELECT pg_advisory_xact_lock({LOCKS}, -1)"
_ADD = """
    INSERT INTO longpole.commits (version, stamp, plans, tasks, edges, whole, shared)
    SELECT coalesce((SELECT max(version) FROM longpole.commits), 0) + 1, %(stamp)s::bigint,
        %(whole)s::bigint[], '{}', '{}', %(whole)s::bigint[], %(shared)s::bool
    RETURNING version"""


class Head(NamedTuple):
    """The newest commit. Its stamp is random, so a restored or failed-over database cannot pass for the one read."""

    version: int = 0
    stamp: int | None = None


def task_number(key: int, n: int) -> int:
    """One number for the task `n` of the plan with this key."""
    return key << 20 | n


def new_stamp() -> int:
    return secrets.randbits(62)


@asynccontextmanager
async def exclusive(conn: Connection) -> AsyncIterator[None]:
    """A transaction during which no other can commit a version."""
    try:
        await conn.execute(f"BEGIN; {_LOCK}")
        yield
    except BaseException:
        if not conn.broken:
            await conn.execute("ROLLBACK")
        raise
    await conn.execute("COMMIT")


async def lock_plan(conn: Connection, key: int) -> None:
    """Until the transaction ends, every other write of this plan is told that it is locked."""
    await conn.execute(f"SELECT pg_advisory_xact_lock({LOCKS}, {key % 2147483647 + 1})")


async def add(conn: Connection, whole: list[int], *, shared: bool) -> int:
    """The last step of a transaction that did not go through `writing.commit`. Returns its version."""
    await conn.execute(_LOCK)
    return int(await prepared(conn, _ADD, {"stamp": new_stamp(), "whole": array(whole), "shared": shared}) or 0)


async def sweep(conn: Connection) -> None:
    """Delete old commits, and spent units that have come back."""
    await conn.execute(
        f"DELETE FROM longpole.commits WHERE version < (SELECT max(version) FROM longpole.commits) - {_KEPT}"
    )
    window = "(SELECT per_seconds FROM longpole.pools WHERE name = pool) * interval '1 second'"
    await conn.execute(f"DELETE FROM longpole.spends WHERE (at + {window} > (SELECT at FROM longpole.now)) IS NOT TRUE")
