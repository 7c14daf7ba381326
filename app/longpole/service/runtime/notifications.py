"""Tells this replica and the others that something changed. It only wakes readers, who then read the database.

NOTIFY is sent after the commit, not in it, since it would put every commit in the database in one
queue. A notification can therefore be lost, and whoever waits also looks again every few seconds.
"""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress

import msgspec
import psycopg
from msgspec import Struct

from longpole.core.problems import Problem
from longpole.store import prepared
from longpole.store.connection import Connection
from longpole.store.database import Database, as_json, options

log = logging.getLogger(__name__)

_CHANNEL = "longpole"
_PAYLOAD_BYTES = 7_900  # NOTIFY takes fewer than 8,000
# Under load many changes share one NOTIFY: the shortest pause between two, and that if none is urgent.
_PAUSE_SECONDS, _LAZY_SECONDS = 0.002, 0.05
_DELIVERY_SECONDS = 3
_NOT_LISTENING = (
    "Not listening for changes, so those of other replicas are noticed late. %s "
    "Unless the database is away, set LONGPOLE_LISTEN_URL to the service's own database, with no pooler between."
)


class Change(Struct, omit_defaults=True):
    plans: dict[str, bool] = {}  # those with new events, and whether a waiting dispatch should look
    shared: bool = False  # a pool, path or agent may have come free
    tokens: bool = False
    unknown: bool = False  # anything may have changed
    sender: str = ""


async def notify(conn: Connection, change: Change) -> None:
    payload = as_json(change)
    if len(payload.encode()) > _PAYLOAD_BYTES:
        payload = as_json(Change(unknown=True, sender=change.sender))
    await prepared.text(conn, f"SELECT pg_notify('{_CHANNEL}', %(payload)s)", {"payload": payload})


class Notifications:
    def __init__(self, db: Database, listen_url: str, hear: Callable[[Change], None]) -> None:
        self._db, self._url, self._hear = db, listen_url, hear
        self._name = secrets.token_hex(4)
        self._unsent = Change(sender=self._name)
        self._due, self._urgent = asyncio.Event(), asyncio.Event()

    def send(self, change: Change, *, urgent: bool = True) -> None:
        self._hear(change)
        unsent = self._unsent
        for plan_id, work in change.plans.items():
            unsent.plans[plan_id] = work or unsent.plans.get(plan_id, False)
        unsent.shared |= change.shared
        self._due.set()
        if urgent:
            self._urgent.set()

    async def speak(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            self._urgent.clear()
            change, self._unsent = self._unsent, Change(sender=self._name)
            with suppress(Problem):
                async with self._db.connection() as conn:
                    await notify(conn, change)
            await asyncio.sleep(_PAUSE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAZY_SECONDS):
                    await self._urgent.wait()

    async def listen(self) -> None:
        warned = False  # once for each outage
        while True:
            try:
                async with await psycopg.AsyncConnection.connect(**options(self._url)) as conn:
                    await conn.execute(f"LISTEN {_CHANNEL}")
                    await self._check_delivery(conn)
                    warned = False
                    self._hear(Change(unknown=True))
                    async for message in conn.notifies():
                        with suppress(msgspec.DecodeError):
                            change = msgspec.json.decode(message.payload, type=Change)
                            if change.sender != self._name:
                                self._hear(change)
            except (psycopg.Error, Problem) as error:
                if not warned:
                    log.warning(_NOT_LISTENING, f"The connection failed ({type(error).__name__}).")
                warned = True
            await asyncio.sleep(0.5)

    async def _check_delivery(self, listener: psycopg.AsyncConnection) -> None:
        """LISTEN also succeeds on the wrong database and through a pooler, where nothing then arrives."""
        async with self._db.connection() as conn:
            await notify(conn, Change(sender=self._name))
        if not [message async for message in listener.notifies(timeout=_DELIVERY_SECONDS, stop_after=1)]:
            log.warning(_NOT_LISTENING, "A test notification did not arrive.")
