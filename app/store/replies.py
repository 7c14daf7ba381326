"""The answers that idempotency keys were given."""

from msgspec import Struct

from app.store.database import Connection, rows

_EXPIRED = "at < (SELECT at FROM longpole.now) - interval '24 hours'"


class Reply(Struct):
    key: str
    part: int
    request: str  # a digest of the body
    last: bool
    reply: str  # JSON text


async def find(conn: Connection, key: str) -> list[Reply]:
    query = f"""
        SELECT key, part, request, last, reply, {_EXPIRED} AS expired
        FROM longpole.replies WHERE key = %(key)s ORDER BY part"""
    found = await rows(conn, query, {"key": key})
    if any([row.pop("expired") for row in found]):  # noqa: C419 - pops from every row
        await conn.execute("DELETE FROM longpole.replies WHERE key = %s", [key])
        return []
    return [Reply(**row) for row in found]


async def add(conn: Connection, reply: Reply) -> None:
    await conn.execute(
        "INSERT INTO longpole.replies (key, part, request, last, reply, at) "
        "SELECT %s, %s, %s, %s, %s, at FROM longpole.now",
        [reply.key, reply.part, reply.request, reply.last, reply.reply],
    )


async def sweep(conn: Connection) -> None:
    await conn.execute(f"DELETE FROM longpole.replies WHERE {_EXPIRED}")
