"""The answers that idempotency keys were given."""

from datetime import datetime

import msgspec
from msgspec import Struct
from psycopg.errors import UniqueViolation
from sqlmodel import col, delete, insert, select, text

from longpole.store.database import Connection, rows
from longpole.store.tables import RepliesTable

_EXPIRED = text("at < (SELECT at FROM longpole.now) - interval '24 hours'")


class Reply(Struct):
    key: str
    at: datetime
    request: str  # a digest of the body
    reply: str  # JSON text


async def find(conn: Connection, key: str) -> Reply | None:
    await rows(conn, delete(RepliesTable).where(col(RepliesTable.key) == key, _EXPIRED))
    return next((Reply(**row) for row in await rows(conn, select(RepliesTable).where(RepliesTable.key == key))), None)


async def add(conn: Connection, reply: Reply) -> None:
    await rows(conn, insert(RepliesTable).values(**msgspec.structs.asdict(reply)))


def is_taken(error: Exception) -> bool:
    """Whether a write failed because another request had stored a reply under the same key."""
    return isinstance(error, UniqueViolation) and error.diag.constraint_name == "replies_pkey"


async def sweep(conn: Connection) -> None:
    await rows(conn, delete(RepliesTable).where(_EXPIRED))
