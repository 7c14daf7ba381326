"""Connections, and the one place where the driver's errors become refusals."""

import logging
import math
import re
import select
import sys
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cache
from importlib.resources import files
from typing import Any, TypeVar

import msgspec
import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import TupleRow, dict_row
from psycopg_pool import AsyncConnectionPool, PoolTimeout, TooManyRequests
from sqlalchemy import ClauseElement
from sqlalchemy.dialects.postgresql.psycopg import dialect

from longpole.core.problems import Problem
from longpole.store.watchdog import Watchdog

log = logging.getLogger(__name__)

T = TypeVar("T")
Connection = psycopg.AsyncConnection[TupleRow]
LOCKS = 1819307883  # the first half of the key of each of our advisory locks

# Every query here is a handful of index lookups. A plan loaded a moment ago has no statistics, and
# the planner would otherwise keep a scan that suited the table when it was small.
SESSION = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_memoize": "off",
    "plan_cache_mode": "force_generic_plan",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    "default_transaction_isolation": "read committed",
    "extra_float_digits": "1",
    # A frozen replica must not keep a plan locked.
    "idle_in_transaction_session_timeout": "2min",
}
# Notice within seconds that the database has gone, unless the URL says otherwise.
_CONNECT = {
    "connect_timeout": 3,
    "keepalives_idle": 2,
    "keepalives_interval": 1,
    "keepalives_count": 3,
    "tcp_user_timeout": 5_000,
    "application_name": "longpole",
    "client_encoding": "UTF8",
    "target_session_attrs": "read-write",
}
_CONNECTIONS = 16
_WAIT_SECONDS = 4  # for a connection
OUTAGES = (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction)
_DIALECT = dialect()  # type: ignore[no-untyped-call]


class Conflict(Exception):
    """Another replica has committed since memory was brought up to date. Start again, holding the lock."""


def options(url: str) -> dict[str, Any]:
    return {**_CONNECT, **conninfo_to_dict(url), "autocommit": True, "prepare_threshold": None}


async def _check(conn: Connection) -> None:
    # An idle connection has something to read only if the server hung up, so most need no round trip.
    poll = select.poll()
    poll.register(conn.fileno(), select.POLLIN)
    if poll.poll(0):
        await AsyncConnectionPool.check_connection(conn)


class Database:
    def __init__(self, url: str, connections: int = _CONNECTIONS) -> None:
        self.url = url
        self._failed_at = -math.inf
        self.pool = AsyncConnectionPool[Connection](
            kwargs=options(url),
            min_size=min(connections, 2),
            max_size=connections,
            max_waiting=1_000,
            timeout=_WAIT_SECONDS,
            reconnect_timeout=1,  # give up soon: the next request tries again, with no long back-off
            reconnect_failed=self._note_failure,
            configure=self._configure,
            open=False,
        )
        self._watchdog = Watchdog(options(url), self._note_failure)

    async def _configure(self, conn: Connection) -> None:
        # The two process ids differ behind a pooler such as PgBouncer. There the next statement may go to another
        # connection, which would lack what was prepared or set on this one. Poolers do carry the time zone over.
        if await value(conn, "SELECT pg_backend_pid()") == conn.info.backend_pid:
            conn.prepare_threshold = sys.maxsize  # only the statements of `prepared`, which ask for it
            await conn.execute("; ".join(f"SET {name} = '{setting}'" for name, setting in SESSION.items()))
        await conn.execute("SET timezone = 'UTC'")

    def _note_failure(self, *_: object) -> None:
        self._failed_at = time.monotonic()

    async def _take(self) -> Connection:
        while True:
            conn = await self.pool.getconn()
            try:
                await _check(conn)
            except BaseException as error:
                await self.pool.putconn(conn)
                if not isinstance(error, psycopg.OperationalError):
                    raise
            else:
                return conn

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        try:
            conn = await self._take()
            self._watchdog.add(conn)
            try:
                yield conn
            except psycopg.errors.ReadOnlySqlTransaction:
                await conn.close()  # after a failover, the name that it was opened by may lead to the new primary
                raise
            finally:
                self._watchdog.remove(conn)
                await self.pool.putconn(conn)
        except (PoolTimeout, TooManyRequests):
            away = self._watchdog.unanswered or time.monotonic() < self._failed_at + _WAIT_SECONDS
            raise _away() if away else overloaded() from None
        except OUTAGES as error:
            log.warning("The database is away: %s", type(error).__name__)
            raise _away() from None

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Connection]:
        async with self.connection() as conn, one_moment(conn):
            yield conn


@asynccontextmanager
async def one_moment(conn: Connection) -> AsyncIterator[None]:
    """A transaction that sees one moment, and can change nothing."""
    await conn.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    try:
        yield
    finally:
        if not conn.broken:
            await conn.execute("COMMIT")


def _away() -> Problem:
    return Problem("database_unavailable", "The database cannot be reached. Try again in a moment.")


def overloaded() -> Problem:
    return Problem("overloaded", "Too many requests are waiting. Try again in a moment.")


def as_json(thing: Any) -> str:
    return msgspec.json.encode(thing).decode()


def array(values: Sequence[Any]) -> str:
    """An array literal of numbers or hex digests, which JSON and Postgres spell alike."""
    return f"{{{as_json(values)[1:-1]}}}"


def statement(name: str) -> str:
    """A file of the folder `sql`. Read it on import, so that an upgrade on disk cannot change a running service's."""
    return files("longpole.store").joinpath(f"sql/{name}.sql").read_text()


@cache
def numbered(sql: str) -> tuple[bytes, tuple[str, ...]]:
    """The statement with $1 for `%(name)s`, and the names in order. psycopg would parse a long one at every run."""
    names: dict[str, int] = {}
    query = re.sub(r"%\((\w+)\)s", lambda found: f"${names.setdefault(found[1], len(names) + 1)}", sql)
    return query.encode(), tuple(names)


async def prepared(conn: Connection, sql: str, params: Mapping[str, Any]) -> bytes | None:
    """For the statements that run all day: the first column of the first row, as text. Parameters go as text too."""
    query, names = numbered(sql)
    values = [None if (given := params[name]) is None else str(given) for name in names]
    result = (await psycopg.AsyncRawCursor(conn).execute(query, values, prepare=True)).pgresult
    return result.get_value(0, 0) if result and result.ntuples and result.nfields else None


async def value(conn: Connection, sql: str, params: Mapping[str, Any] | None = None) -> Any:
    """The first column of the first row, or None."""
    row = await (await conn.execute(sql, params)).fetchone()
    return row and row[0]


async def structs(conn: Connection, kind: type[T], sql: str, params: Mapping[str, Any]) -> list[T]:
    """The rows of a query as `kind`. They travel as one JSON text, which is decoded several times faster than rows."""
    text = await value(conn, f"SELECT json_agg(r)::text FROM ({sql}) r", params)
    return msgspec.json.decode(text or "[]", type=list[kind])  # type: ignore[valid-type]


async def rows(
    conn: Connection, query: str | ClauseElement, params: Mapping[str, Any] | None = None
) -> list[dict[str, Any]]:
    """Run SQL text or a SQLModel statement."""
    if not isinstance(query, str):
        compiled = query.compile(dialect=_DIALECT, compile_kwargs={"render_postcompile": True})
        query, params = str(compiled), compiled.params
    cursor = await conn.cursor(row_factory=dict_row).execute(query, params)
    return await cursor.fetchall() if cursor.description else []
