"""The answers that idempotency keys were given."""

import msgspec
from msgspec import Struct
from psycopg.errors import UniqueViolation
from sqlmodel import col, delete, insert, text

from longpole.store import prepared
from longpole.store.connection import Connection
from longpole.store.database import rows
from longpole.store.queries.plans import NOW
from longpole.store.tables import Replies

_EXPIRED = "at < (SELECT at FROM longpole.now) - interval '24 hours'"


class KeyUsed(Exception):
    """A write found a reply stored under a key that it took to be new. Nothing was written."""


class Reply(Struct):
    key: str
    part: int
    request: str  # a digest of the body
    last: bool
    reply: str  # JSON text


# Every idle dispatch with a key runs this, so it is prepared. A sweep may have taken only the first of a key's parts.
_FIND = f"""
    SELECT json_build_array(bool_or({_EXPIRED}) OR min(part) > 0, json_agg(r ORDER BY part))::text
    FROM longpole.replies r WHERE key = %(key)s"""


async def find(conn: Connection, key: str) -> list[Reply]:
    found = await prepared.text(conn, _FIND, {"key": key})
    expired, parts = msgspec.json.decode(found or b"", type=tuple[bool | None, list[Reply] | None])
    if expired:
        await rows(conn, delete(Replies).where(col(Replies.key) == key))
    return [] if expired else parts or []


async def add(conn: Connection, reply: Reply) -> None:
    await rows(conn, insert(Replies).values(**msgspec.structs.asdict(reply), at=NOW))


def is_taken(error: Exception) -> bool:
    """Whether a write failed because another request had stored the same part under the same key."""
    lost_race = isinstance(error, UniqueViolation) and error.diag.constraint_name == "replies_pkey"
    return lost_race or isinstance(error, KeyUsed)


async def sweep(conn: Connection) -> None:
    await rows(conn, delete(Replies).where(text(_EXPIRED)))
