"""Tokens that expire: sign-in links, browser sessions, and the tokens of `work` runs.

Each is made by a lasting token, has no more rights than that one, and ends when that one is revoked.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta

from longpole.core.model import Role
from longpole.core.problems import Problem
from longpole.schemas.access import RunToken
from longpole.service.replica import Replica
from longpole.service.tokens import TEMPORARY, Bearer, digest, new
from longpole.store.database import Connection
from longpole.store.queries import tokens

_LINK_LIFE, _SESSION_LIFE = timedelta(minutes=10), timedelta(days=30)
_RUN_LIFE = timedelta(minutes=1)
# An expired row is kept this long, so that a run can renew its token after an outage or a laptop's sleep.
_KEPT = timedelta(days=30)


async def _issue(
    conn: Connection, issuer: Bearer, kind: str, life: timedelta, name: str, role: Role, plan: int | None
) -> str:
    if issuer.issuer is not None:
        raise Problem("forbidden", "The token of a `work` run or of a browser cannot make other tokens or links.")
    token = new(TEMPORARY)
    await tokens.sweep(conn, _KEPT)  # rows are added only here, so this keeps the table small
    await tokens.add_temporary(
        conn, life, digest=digest(token), kind=kind, name=name, role=role, plan=plan, issuer=issuer.digest
    )
    return token


async def create_link(replica: Replica, issuer: Bearer) -> str:
    """A code that signs one browser in as the issuer."""
    async with replica.db.connection() as conn:
        return await _issue(conn, issuer, "link", _LINK_LIFE, issuer.name, issuer.role, issuer.plan_key)


async def create_session(replica: Replica, secret: str) -> str:
    """The token that a browser keeps, for a link's code, which this spends, or for a lasting token."""
    issuer, session = await replica.token_cache.holder(secret), new(TEMPORARY)
    async with replica.db.connection() as conn:
        if issuer:
            return await _issue(conn, issuer, "session", _SESSION_LIFE, issuer.name, issuer.role, issuer.plan_key)
        if await tokens.redeem(conn, digest(secret), digest(session), _SESSION_LIFE):
            return session
    raise Problem("unauthorized", "This token is unknown or revoked.")


async def end_session(replica: Replica, token: str) -> None:
    if token.startswith(TEMPORARY):
        async with replica.db.connection() as conn:
            await tokens.delete_session(conn, digest(token))
            await replica.token_cache.forget_everywhere(conn)


async def create_run(replica: Replica, issuer: Bearer, plan_id: str) -> RunToken:
    name = f"{issuer.name}+run-{secrets.token_hex(4)}"  # no named token has a `+`
    plan = await replica.plan(plan_id, issuer)
    async with replica.db.connection() as conn:
        token = await _issue(conn, issuer, "run", _RUN_LIFE, name, "worker", plan.key)
    return RunToken(name=name, token=token)


async def keep_run(
    replica: Replica, issuer: Bearer, plan_id: str, name: str, seconds: float, left: Callable[[], Awaitable[None]]
) -> None:
    """Renew a run's token, then wait. If the caller hangs up meanwhile, as a killed one does, the token expires."""
    which = tokens.run(name, plan_id, issuer.digest)
    async with replica.db.connection() as conn:
        if (until := await tokens.renew(conn, which, _RUN_LIFE)) is None:
            raise Problem("not_found", f"This token has made no run token {name!r} for plan {plan_id!r}.")
    gone, deadline = asyncio.ensure_future(left()), time.monotonic() + seconds
    try:
        while not (gone.done() or replica.writer.closing) and time.monotonic() < deadline:
            await asyncio.wait([gone], timeout=0.25)
        if gone.done() and not replica.writer.closing:
            async with replica.db.connection() as conn:
                await tokens.expire(conn, which, until)
                await replica.token_cache.forget_everywhere(conn)
    finally:
        gone.cancel()


async def end_run(replica: Replica, issuer: Bearer, plan_id: str, name: str) -> None:
    async with replica.db.connection() as conn:
        await tokens.delete_run(conn, tokens.run(name, plan_id, issuer.digest))
        await replica.token_cache.forget_everywhere(conn)
