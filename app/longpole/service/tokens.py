"""Whose a token is, and the named tokens that people make, list and revoke."""

import asyncio
import re
import secrets
from collections.abc import Callable, Sequence
from functools import partial
from hashlib import sha256
from itertools import count
from typing import Any

from cachetools import TTLCache

from longpole.core.model import Actor, Role
from longpole.core.problems import Problem
from longpole.core.state.world import no_plan
from longpole.schemas import parsing
from longpole.schemas.fields import Name, Priority
from longpole.store import commits
from longpole.store.database import Connection, Database
from longpole.store.queries import plans, tokens

# The names under which events record the holder of LONGPOLE_TOKEN, and recorded callers with no token in 0.1.0.
ROOT, LOCAL = "root", "local"
# The start of a token says which table holds it.
NAMED, TEMPORARY = "lp_", "lpt_"
_FRESH_SECONDS = 1  # a revocation takes at most this long to reach an idle replica


class Bearer(Actor, frozen=True):
    """An actor, with what is known of the token that it showed."""

    digest: str = ""
    plan_key: int | None = None
    issuer: str | None = None  # for a temporary token, the digest of the token that made it
    of_run: bool = False  # a run token, which only reads its plan and proposes tasks


def new(prefix: str) -> str:
    return prefix + secrets.token_urlsafe(32)


def digest(token: str) -> str:
    # Tokens are long and random, so a slow hash would add nothing.
    return sha256(token.encode(errors="replace")).hexdigest()


class TokenCache:
    """Looks tokens up, and remembers the valid ones for a second."""

    def __init__(self, db: Database, root_token: str | None) -> None:
        self._db = db
        self.generation = 0  # rises whenever a token may have ended
        self._root = Bearer(ROOT, "admin", digest=digest(root_token)) if root_token else None
        # Tasks rather than results, so that requests which arrive together share one query.
        self._lookups: TTLCache[str, asyncio.Task[Bearer | None]] = TTLCache(10_000, _FRESH_SECONDS)

    def forget(self) -> None:
        self.generation += 1
        self._lookups.clear()

    async def forget_everywhere(self, conn: Connection) -> None:
        """Call after ending a token."""
        await _announce(conn)
        self.forget()

    async def holder(self, token: str) -> Bearer | None:
        return await self._find(digest(token), temporary=token.startswith(TEMPORARY))

    async def confirm(self, actor: Actor) -> None:
        """Refuse a caller whose token has ended since its request began."""
        if not (isinstance(actor, Bearer) and await self._find(actor.digest, temporary=actor.issuer is not None)):
            raise Problem("unauthorized", "The token has ended since this request began.", advice="Send a valid one.")

    async def _find(self, hashed: str, *, temporary: bool) -> Bearer | None:
        if self._root and hashed == self._root.digest:
            return self._root
        if (lookup := self._lookups.get(hashed)) is None:
            lookup = self._lookups[hashed] = asyncio.create_task(self._read(hashed, temporary))
            lookup.add_done_callback(partial(self._drop_unless_valid, hashed))
        found = await asyncio.shield(lookup)
        if found and found.issuer and not await self._find(found.issuer, temporary=False):
            return None
        return found

    async def _read(self, hashed: str, temporary: bool) -> Bearer | None:
        async with self._db.connection() as conn:
            for row in await tokens.find(conn, hashed, temporary=temporary):
                limit = {"plan": row["plan_id"], "plan_key": row["plan"], "of_run": row["of_run"]}
                workspaces = None if row["workspaces"] is None else tuple(row["workspaces"])
                return Bearer(
                    row["name"],
                    row["role"],
                    workspaces,
                    row["max_priority"],
                    digest=hashed,
                    issuer=row["issuer"],
                    **limit,
                )
        return None

    def _drop_unless_valid(self, hashed: str, lookup: asyncio.Task[Bearer | None]) -> None:
        if lookup.cancelled() or lookup.exception() or lookup.result() is None:
            self._lookups.pop(hashed, None)


async def _announce(conn: Connection) -> None:
    async with conn.transaction():
        await commits.add(conn, [], shared=True)


async def create(
    db: Database,
    name: str,
    role: Role,
    plan_id: str | None = None,
    workspaces: Sequence[str] = (),
    max_priority: int | None = None,
) -> str:
    """The token itself, which is shown this once."""
    if not re.fullmatch(r"[\w.@-]{1,64}", name):
        raise Problem("invalid", "A token's name has 1 to 64 letters, digits, or any of . _ @ -")
    if plan_id is not None and workspaces:
        raise Problem("invalid", "A token is limited to a plan or to workspaces, not to both.")
    limit = {
        "workspaces": sorted({parsing.validate(Name, each, "A workspace") for each in workspaces}) or None,
        "max_priority": parsing.validate(Priority, max_priority or 0, "The highest priority")
        if workspaces or max_priority is not None
        else None,
    }
    token, plan = new(NAMED), None
    async with db.connection() as conn:
        if plan_id is not None and (plan := await plans.key_of(conn, plan_id)) is None:
            raise no_plan(plan_id)
        if name in (ROOT, LOCAL) or not await tokens.add(conn, name, role, digest(token), plan=plan, **limit):
            raise Problem("duplicate_id", f"The token name {name!r} is taken. Choose another.")
    return token


async def owners(
    db: Database, saved: Callable[[str], str | None], save: Callable[[str, str], None] | None = None
) -> str | None:
    """This user's owner token. `saved` and `save` read and write their file of it, given its digest.

    With `save`, one is made if they have none, unless someone has made an admin token by hand.
    """
    token = None
    async with db.connection() as conn:
        while True:
            rows = await tokens.every(conn)
            unlimited = (row for row in rows if not (row["revoked_at"] or row["plan"] or row["workspaces"]))
            admins = [row for row in unlimited if row["role"] == "admin"]
            for row in admins:
                if row["owner"] and (found := saved(row["digest"])) and digest(found) == row["digest"]:
                    return found
            if save is None or not all(row["owner"] for row in admins):
                return None
            if token is None:
                # The file comes first, so a replica that starts at the same time and loses the name finds it.
                save(digest(token := new(NAMED)), token)
            taken = {row["name"] for row in rows}
            names = ("owner" if n == 1 else f"owner-{n}" for n in count(1))
            name = next(name for name in names if name not in taken)
            if await tokens.add(conn, name, "admin", digest(token), owner=True):
                return token


async def revoke(db: Database, name: str) -> None:
    async with db.connection() as conn:
        if not await tokens.revoke(conn, name):
            raise Problem("not_found", f"There is no token {name!r}. `longpole token list` shows them.")
        await _announce(conn)


async def listing(db: Database) -> list[dict[str, Any]]:
    async with db.connection() as conn:
        return await tokens.every(conn)
