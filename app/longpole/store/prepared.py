"""The statements of a dispatch, prepared and run on libpq directly.

A cursor's adapters and bookkeeping would cost a tenth of a transaction's time. psycopg's own preparing
is off, since it drops every prepared statement of a connection at each rollback.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import cache
from itertools import count
from typing import Any

from psycopg import errors, pq

from longpole.store.connection import Connection, Statement

_numbers = count()
_BEGIN: Statement = "BEGIN", {}
_COMMIT: Statement = "COMMIT", {}
_OPEN = (pq.TransactionStatus.INTRANS, pq.TransactionStatus.INERROR)
_FAILED = pq.ExecStatus.FATAL_ERROR.value


@cache
def numbered(sql: str) -> tuple[bytes, bytes, tuple[str, ...]]:
    """A name for the statement, its text with $1 for `%(name)s`, and the names of its parameters."""
    params: dict[str, int] = {}
    query = re.sub(r"%\((\w+)\)s", lambda found: f"${params.setdefault(found[1], len(params) + 1)}", sql)
    return b"longpole_%d" % next(_numbers), query.encode(), tuple(params)


def _send(conn: Connection, sql: str, params: Mapping[str, Any]) -> None:
    name, query, names = numbered(sql)
    given = map(params.__getitem__, names)  # a missing parameter raises KeyError
    values = [each if each is None or type(each) is bytes else str(each).encode() for each in given]
    if conn.prepared is None:
        conn.pgconn.send_query_params(query, values)
    else:
        conn.pgconn.send_query_prepared(name, values)


async def _until(watch: Callable[..., object], unwatch: Callable[[int], object], socket: int) -> None:
    # Each wait watches anew: uvloop silently drops the watch on a socket that was reset.
    ready = asyncio.get_running_loop().create_future()
    watch(socket, lambda: None if ready.done() else ready.set_result(None))
    try:
        await ready
    finally:
        unwatch(socket)


async def _results(conn: Connection, ends: int) -> list[pq.abc.PGresult]:
    """libpq gives a None after each statement's results, and one more after a pipeline's. `ends` counts them."""
    loop, pgconn, results = asyncio.get_running_loop(), conn.pgconn, []
    while pgconn.flush():
        await _until(loop.add_writer, loop.remove_writer, pgconn.socket)
    while ends:
        while pgconn.is_busy():
            await _until(loop.add_reader, loop.remove_reader, pgconn.socket)
            pgconn.consume_input()
        if (result := pgconn.get_result()) is None:
            ends -= 1
        else:
            results.append(result)
    if pgconn.status == pq.ConnStatus.BAD:
        raise errors.OperationalError("The connection was lost")
    if pgconn.pipeline_status:
        pgconn.exit_pipeline_mode()
    for result in results:  # a commit can fail after the statement has answered
        if result.status == _FAILED:
            raise errors.error_from_result(result)
    return results


async def text(conn: Connection, sql: str, params: Mapping[str, Any], *, commit: bool = False) -> bytes | None:
    """The first column of the first row. Parameters go as text, and Postgres infers their types.

    With `commit`, the open transaction ends in the same round trip.
    """
    ahead, conn.ahead = conn.ahead, ()
    statements = [*ahead, (sql, params), _COMMIT] if commit else [*ahead, (sql, params)]
    for each, _ in statements:
        if conn.prepared is not None and each not in conn.prepared:
            conn.pgconn.send_prepare(*numbered(each)[:2])
            await _results(conn, 1)
            conn.prepared.add(each)
    if len(statements) == 1:
        _send(conn, sql, params)
        [result, *_] = await _results(conn, 1)
    else:
        conn.pgconn.enter_pipeline_mode()
        for statement in statements:
            _send(conn, *statement)
        conn.pgconn.pipeline_sync()
        result = (await _results(conn, len(statements) + 1))[len(ahead)]
    return result.get_value(0, 0) if result.ntuples else None


@asynccontextmanager
async def transaction(conn: Connection, lock: Statement) -> AsyncIterator[None]:
    """Begins, and takes the lock, in the round trip of its first statement, which must be a `text`."""
    conn.ahead = _BEGIN, lock
    try:
        yield
        if conn.pgconn.transaction_status in _OPEN:
            await text(conn, *_COMMIT)
    finally:
        conn.ahead = ()
        if conn.pgconn.transaction_status in _OPEN:
            await conn.execute("ROLLBACK")
