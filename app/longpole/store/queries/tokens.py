"""Access tokens. Only their digests are stored, and a revoked one keeps its row."""

from typing import Any

from sqlalchemy.dialects.postgresql import insert
from sqlmodel import col, func, select, update

from longpole.store.connection import Connection
from longpole.store.database import rows
from longpole.store.tables import Tokens


async def every(conn: Connection) -> list[dict[str, Any]]:
    return await rows(conn, select(Tokens).order_by(Tokens.name))


async def add(conn: Connection, name: str, role: str, digest: str) -> bool:
    """False if the name is taken."""
    query = insert(Tokens).values(name=name, role=role, digest=digest, created_at=func.now())
    return bool(await rows(conn, query.on_conflict_do_nothing().returning(col(Tokens.name))))


async def revoke(conn: Connection, name: str) -> bool:
    query = update(Tokens).where(col(Tokens.name) == name).returning(col(Tokens.name))
    return bool(await rows(conn, query.values(revoked_at=func.coalesce(Tokens.revoked_at, func.now()))))
