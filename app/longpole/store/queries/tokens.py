"""Access tokens. Only their digests are stored."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy.dialects.postgresql import insert
from sqlmodel import col, delete, func, select, update

from longpole.store.database import Connection, rows
from longpole.store.tables import PlansTable, TemporaryTokensTable, TokensTable

Row = dict[str, Any]
# Plain SQL, since a token that is limited to a plan is looked up on every request, and compiling would double its cost.
_FIND = """
    SELECT t.name, t.role, t.plan, p.id AS plan_id, NULL AS issuer, false AS of_run, t.workspaces, t.max_priority
    FROM longpole.tokens t LEFT JOIN longpole.plans p ON p.key = t.plan
    WHERE t.digest = %(digest)s AND t.revoked_at IS NULL"""
_FIND_TEMPORARY = """
    SELECT t.name, t.role, t.plan, p.id AS plan_id, t.issuer, t.kind = 'run' AS of_run, i.workspaces, i.max_priority
    FROM longpole.temporary_tokens t LEFT JOIN longpole.plans p ON p.key = t.plan
        LEFT JOIN longpole.tokens i ON i.digest = t.issuer
    WHERE t.digest = %(digest)s AND t.kind <> 'link' AND t.expires_at > now()"""


async def every(conn: Connection) -> list[Row]:
    """A revoked token keeps its row, so that its name in old events never means someone else."""
    return await rows(
        conn, select(TokensTable, col(PlansTable.id).label("plan_id")).outerjoin(PlansTable).order_by(TokensTable.name)
    )


async def find(conn: Connection, digest: str, *, temporary: bool) -> list[Row]:
    """The valid token with this digest, if there is one. A link's code is not a token."""
    return await rows(conn, _FIND_TEMPORARY if temporary else _FIND, {"digest": digest})


async def add(conn: Connection, name: str, role: str, digest: str, **columns: Any) -> bool:
    """False if the name is taken."""
    query = insert(TokensTable).values(name=name, role=role, digest=digest, created_at=func.now(), **columns)
    return bool(await rows(conn, query.on_conflict_do_nothing().returning(col(TokensTable.name))))


async def revoke(conn: Connection, name: str) -> bool:
    query = update(TokensTable).where(col(TokensTable.name) == name).returning(col(TokensTable.name))
    return bool(await rows(conn, query.values(revoked_at=func.coalesce(TokensTable.revoked_at, func.now()))))


def _live(digest: str, kind: str) -> tuple[Any, ...]:
    table = TemporaryTokensTable
    return table.digest == digest, table.kind == kind, col(table.expires_at) > func.now()


async def add_temporary(conn: Connection, life: timedelta, **columns: Any) -> None:
    await rows(conn, insert(TemporaryTokensTable).values(**columns, expires_at=func.now() + life))


async def sweep(conn: Connection, expired_for: timedelta) -> None:
    await rows(
        conn, delete(TemporaryTokensTable).where(col(TemporaryTokensTable.expires_at) < func.now() - expired_for)
    )


async def redeem(conn: Connection, link: str, session: str, life: timedelta) -> bool:
    """Turn a link into a session. One statement does it, so of two who try at once only one succeeds."""
    query = update(TemporaryTokensTable).where(*_live(link, "link")).returning(col(TemporaryTokensTable.name))
    return bool(await rows(conn, query.values(digest=session, kind="session", expires_at=func.now() + life)))


async def delete_session(conn: Connection, digest: str) -> None:
    await rows(conn, delete(TemporaryTokensTable).where(*_live(digest, "session")))


def run(name: str, plan: str, issuer: str) -> tuple[Any, ...]:
    """The conditions that select one run's token."""
    table, key = TemporaryTokensTable, select(PlansTable.key).where(PlansTable.id == plan).scalar_subquery()
    return table.kind == "run", table.name == name, table.plan == key, table.issuer == issuer


async def renew(conn: Connection, which: tuple[Any, ...], life: timedelta) -> datetime | None:
    """The new expiry, or None if there is no such token."""
    query = update(TemporaryTokensTable).where(*which).values(expires_at=func.now() + life)
    found = await rows(conn, query.returning(col(TemporaryTokensTable.expires_at)))
    return found[0]["expires_at"] if found else None


async def expire(conn: Connection, which: tuple[Any, ...], renewed_until: datetime) -> None:
    """Does nothing if the token has been renewed again since."""
    query = update(TemporaryTokensTable).where(*which, col(TemporaryTokensTable.expires_at) == renewed_until)
    await rows(conn, query.values(expires_at=func.now()))


async def delete_run(conn: Connection, which: tuple[Any, ...]) -> None:
    await rows(conn, delete(TemporaryTokensTable).where(*which))
