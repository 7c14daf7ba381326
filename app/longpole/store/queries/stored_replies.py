"""The answers that idempotency keys were given."""

import msgspec
from msgspec import Struct

from longpole.store import prepared
from longpole.store.connection import Connection

_EXPIRED = "at < (SELECT at FROM longpole.now) - interval '24 hours'"


class Reply(Struct):
    key: str
    part: int
    request: str  # a digest of the body
    last: bool
    reply: str  # JSON text


_FIND = f"""
    SELECT json_build_array(bool_or({_EXPIRED}), json_agg(r ORDER BY part))::text
    FROM longpole.replies r WHERE key = %(key)s"""


async def find(conn: Connection, key: str) -> list[Reply]:
    text = await prepared.text(conn, _FIND, {"key": key})
    expired, found = msgspec.json.decode(text or b"", type=tuple[bool | None, list[Reply] | None])
    if expired:
        await conn.execute("DELETE FROM longpole.replies WHERE key = %s", [key])
    return [] if expired else found or []


async def add(conn: Connection, reply: Reply) -> None:
    await conn.execute(
        "INSERT INTO longpole.replies (key, part, request, last, reply, at) "
        "SELECT %s, %s, %s, %s, %s, at FROM longpole.now",
        [reply.key, reply.part, reply.request, reply.last, reply.reply],
    )


async def sweep(conn: Connection) -> None:
    await conn.execute(f"DELETE FROM longpole.replies WHERE {_EXPIRED}")
