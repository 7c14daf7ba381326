"""Who a token is."""

import asyncio
import math
import re
import secrets
import time
from hashlib import sha256
from typing import Any

from longpole.core.model import Actor, Role
from longpole.core.problems import Problem
from longpole.service.runtime.notifications import Change, notify
from longpole.store.database import Database
from longpole.store.queries import tokens

# The names under which events record the holder of LONGPOLE_TOKEN, and callers of an open service.
ROOT, LOCAL = "root", "local"
_FRESH_SECONDS = 1  # a revocation whose signal was lost takes this long


def digest(token: str) -> str:
    # Tokens are long and random, so a slow hash would add nothing.
    return sha256(token.encode()).hexdigest()


class TokenCache:
    def __init__(self, db: Database, root_token: str | None) -> None:
        self._db = db
        self._root = digest(root_token) if root_token else None
        self._holders: dict[str, tuple[str, Role]] = {}
        self._any = False
        self._read_at = -math.inf
        self._reading: asyncio.Task[None] | None = None

    def forget(self) -> None:
        self._read_at, self._reading = -math.inf, None

    async def closed(self) -> bool:
        """Whether callers need a token. Once one has been made, they always do."""
        if self._root is None and not self._any:
            await self._refresh()
        return self._root is not None or self._any

    async def holder(self, token: str) -> tuple[str, Role] | None:
        if (hashed := digest(token)) == self._root:
            return ROOT, "admin"
        await self._refresh()
        return self._holders.get(hashed)

    async def confirm(self, actor: Actor) -> None:
        """Refuse a caller whose access has ended since its request began."""
        if actor.name == ROOT or not await self.closed():
            return
        await self._refresh()
        if (actor.name, actor.role) not in self._holders.values():
            raise Problem("unauthorized", "Access has been revoked since this request began. Send a valid token.")

    async def _refresh(self) -> None:
        while time.monotonic() > self._read_at + _FRESH_SECONDS:
            if self._reading is None or self._reading.done():
                self._reading = asyncio.create_task(self._read())
            await asyncio.shield(self._reading)

    async def _read(self) -> None:
        async with self._db.connection() as conn:
            rows = await tokens.every(conn)
        if self._reading is asyncio.current_task():  # otherwise a change was signalled meanwhile
            self._holders = {row["digest"]: (row["name"], row["role"]) for row in rows if not row["revoked_at"]}
            self._any, self._read_at = bool(rows), time.monotonic()


async def create(db: Database, name: str, role: Role) -> str:
    """The token itself, which is shown this once."""
    if not re.fullmatch(r"[\w.@-]{1,64}", name):
        raise Problem("invalid", "A token's name has 1 to 64 letters, digits, or any of . _ @ -")
    token = f"lp_{secrets.token_urlsafe(32)}"
    async with db.connection() as conn:
        if name in (ROOT, LOCAL) or not await tokens.add(conn, name, role, digest(token)):
            raise Problem("duplicate_id", f"The token name {name!r} is taken. Choose another.")
        await notify(conn, Change(tokens=True))
    return token


async def revoke(db: Database, name: str) -> None:
    async with db.connection() as conn:
        if not await tokens.revoke(conn, name):
            raise Problem("not_found", f"There is no token {name!r}. `longpole token list` shows them.")
        await notify(conn, Change(tokens=True))


async def listing(db: Database) -> list[dict[str, Any]]:
    async with db.connection() as conn:
        return [{key: row[key] for key in row if key != "digest"} for row in await tokens.every(conn)]
