"""Pools and registered agents, which all plans share."""

from collections.abc import Collection
from typing import Any

from sqlalchemy.dialects.postgresql import insert
from sqlmodel import any_, col, delete, func, literal, literal_column, or_, select

from longpole.core.model import FINISHED
from longpole.core.scheduling.holdings import AGENT, POOL
from longpole.store import locks
from longpole.store.connection import Connection
from longpole.store.database import rows
from longpole.store.queries.plans import UNFINISHED
from longpole.store.tables import Agents, Attempts, Holdings, Plans, Pools, Tasks

Row = dict[str, Any]
Registry = type[Pools] | type[Agents]

_IN_USE = (
    select(func.coalesce(func.sum(Holdings.units), 0))
    .where(col(Holdings.name).concat(literal_column("''")) == (literal(POOL) + col(Pools.name)).collate("C"))
    .scalar_subquery()
    .label("in_use")
)
_LIVE = col(Attempts.ending).is_(None)
_RUNNING = (
    select(func.count())
    .where(col(Attempts.agent) == col(Agents.name), _LIVE, col(Attempts.parent).is_(None))
    .scalar_subquery()
    .label("running")
)


async def page(conn: Connection, table: Registry, after: str, most: int, name: str | None = None) -> list[Row]:
    """Pools with their units in use, or agents with their running tasks, by name."""
    query = select(table, _IN_USE if table is Pools else _RUNNING).order_by(table.name).limit(most)
    return await rows(conn, query.where(table.name > after if name is None else table.name == name))


async def total(conn: Connection, table: Registry) -> int:
    [row] = await rows(conn, select(func.count().label("total")).select_from(table))
    return int(row["total"])


async def _lock(conn: Connection, table: Registry, name: str) -> None:
    await locks.resource(conn, (POOL if table is Pools else AGENT) + name)


async def put(conn: Connection, table: Registry, name: str, fields: Row, *, replace: bool = True) -> None:
    """This and `remove` must run in a transaction."""
    await _lock(conn, table, name)
    if table is Agents and not await registered(conn, [name]):
        await locks.new_agent(conn)
    query = insert(table).values(name=name, **fields)
    if replace:
        await rows(conn, query.on_conflict_do_update(index_elements=["name"], set_=fields))
    else:
        await rows(conn, query.on_conflict_do_nothing())


async def remove(conn: Connection, table: Registry, name: str) -> bool:
    await _lock(conn, table, name)
    return bool(await rows(conn, delete(table).where(col(table.name) == name).returning(col(table.name))))


async def capacities(conn: Connection, names: Collection[str], *, lock: bool = False) -> dict[str, int]:
    """`lock` keeps these pools from being deleted until the transaction ends. It holds up nothing else."""
    query = select(Pools).where(col(Pools.name) == any_(literal(list(names)))).order_by(Pools.name)
    found = await rows(conn, query.with_for_update(read=True, key_share=True) if lock else query)
    return {row["name"]: row["capacity"] for row in found}


async def registered(conn: Connection, names: Collection[str]) -> set[str]:
    query = select(Agents.name).where(col(Agents.name) == any_(literal(list(names))))
    return {row["name"] for row in await rows(conn, query)}


async def plan_needing(conn: Connection, pool: str) -> str | None:
    """An unfinished plan with an unfinished task that uses the pool, or a delegated attempt that holds it."""
    uses = col(Tasks.terms).op("->")(literal_column("'uses'")).op("->")(literal(pool)).is_not(None)
    task = select(Tasks.n).where(Tasks.plan == Plans.key, col(Tasks.status).not_in(sorted(FINISHED)), uses)
    holding = select(Holdings.task).where(Holdings.plan == Plans.key, Holdings.name == POOL + pool)
    needed = or_(task.limit(1).scalar_subquery().is_not(None), holding.limit(1).scalar_subquery().is_not(None))
    query = select(Plans.id).where(UNFINISHED, literal(pool) == any_(Plans.pools), needed)
    found = await rows(conn, query.limit(1))
    return found[0]["id"] if found else None


async def held_by(conn: Connection, agent: str, most: int) -> list[Row]:
    """An agent's live attempts."""
    plan = select(Plans.id).where(Plans.key == Attempts.plan).scalar_subquery().label("plan")
    task = select(Tasks.id).where(Tasks.plan == Attempts.plan, Tasks.n == Attempts.task).scalar_subquery()
    query = select(plan, task.label("id")).add_columns(
        col(Attempts.number).label("attempt"),
        col(Attempts.parent).is_not(None).label("delegated"),
        col(Attempts.started_at),
        col(Attempts.expires_at).label("lease_expires_at"),
    )
    return await rows(conn, query.where(col(Attempts.agent) == agent, _LIVE).order_by("started_at").limit(most))
