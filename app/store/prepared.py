"""The statements of a round, prepared and run on libpq directly.

A cursor's adapters and bookkeeping would cost a tenth of the round's time. psycopg's own preparing
is off, since it drops every prepared statement of a connection at each rollback.
"""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from itertools import count
from typing import Any

from psycopg import errors, pq

from app.store.connection import Connection, Statement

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
    values = [each if each is None or type(each) is bytes else str(each).encode() for each in map(params.get, names)]
    if conn.prepared is None:
        conn.pgconn.send_query_params(query, values)
    else:
        conn.pgconn.send_query_prepared(name, values)


async def _results(conn: Connection, ends: int) -> list[pq.abc.PGresult]:
    """libpq gives a None after each statement's results, and one more after a pipeline's. `ends` counts them."""
    pgconn, results = conn.pgconn, []
    while pgconn.flush():
        await conn.writable()
    while ends:
        while pgconn.is_busy():
            await conn.receive()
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
    try:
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
    except BaseException:
        conn.unwatch()  # libpq may have closed the socket, and its number will be used again
        raise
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
