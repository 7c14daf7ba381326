"""The statements of a round, prepared and run on libpq directly.

A cursor's adapters and bookkeeping would cost a tenth of the round's time. psycopg's own preparing
is off, since it drops every prepared statement of a connection at each rollback.
"""

import asyncio
import re
from collections.abc import Callable, Mapping
from functools import cache
from itertools import count
from typing import Any

from psycopg import errors, pq

from app.store.database import Connection

_numbers = count()


@cache
def numbered(sql: str) -> tuple[bytes, bytes, tuple[str, ...]]:
    """A name for the statement, its text with $1 for `%(name)s`, and the names of its parameters."""
    params: dict[str, int] = {}
    query = re.sub(r"%\((\w+)\)s", lambda found: f"${params.setdefault(found[1], len(params) + 1)}", sql)
    return b"longpole_%d" % next(_numbers), query.encode(), tuple(params)


async def _until(watch: Callable[..., object], unwatch: Callable[[int], object], socket: int) -> None:
    ready = asyncio.get_running_loop().create_future()
    watch(socket, lambda: None if ready.done() else ready.set_result(None))
    try:
        await ready
    finally:
        unwatch(socket)


async def _result(pgconn: pq.abc.PGconn) -> pq.abc.PGresult:
    loop, results = asyncio.get_running_loop(), []
    while pgconn.flush():
        await _until(loop.add_writer, loop.remove_writer, pgconn.socket)
    while True:
        while pgconn.is_busy():
            await _until(loop.add_reader, loop.remove_reader, pgconn.socket)
            pgconn.consume_input()
        if (result := pgconn.get_result()) is None:
            break
        results.append(result)
    for result in results:  # a commit can fail after the statement has answered
        if result.status == pq.ExecStatus.FATAL_ERROR:
            lost = pgconn.status == pq.ConnStatus.BAD
            raise errors.OperationalError("The connection was lost") if lost else errors.error_from_result(result)
    return results[0]


async def text(conn: Connection, sql: str, params: Mapping[str, Any]) -> bytes | None:
    """The first column of the first row. Parameters go as text, and Postgres infers their types."""
    name, query, names = numbered(sql)
    values = [each if each is None or type(each) is bytes else str(each).encode() for each in map(params.get, names)]
    if conn.prepared is None:
        conn.pgconn.send_query_params(query, values)
    else:
        if name not in conn.prepared:
            conn.pgconn.send_prepare(name, query)
            await _result(conn.pgconn)
            conn.prepared.add(name)
        conn.pgconn.send_query_prepared(name, values)
    result = await _result(conn.pgconn)
    return result.get_value(0, 0) if result.ntuples else None
