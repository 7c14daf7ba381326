"""The dashboard's reads. Each takes a bounded slice of a plan, however many edges its tasks have."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any, get_args

import msgspec
from sqlalchemy import ColumnElement
from sqlmodel import and_, case, col, func, or_, select

from longpole.core.model import Plan, State
from longpole.schemas.dashboard import PlanFilter
from longpole.store.database import Connection, rows
from longpole.store.queries.plans import within
from longpole.store.tables import PlanSpecsTable, PlansTable, SpecsTable

Row = dict[str, Any]
_TITLE = "left(title, 480) AS title"


def _holds_words(text: str, *columns: Any) -> list[ColumnElement[bool]]:
    """Each word must be in one of the columns. The pattern lists the cases, since Postgres may know only ASCII's."""

    def any_case(letter: str) -> str:
        letters = {letter, letter.lower(), letter.upper()}
        spellings = {unicodedata.normalize(form, each) for each in letters for form in ("NFC", "NFD")}
        return f"(?:{'|'.join(map(re.escape, sorted(spellings)))})"

    patterns = ("".join(map(any_case, word)) for word in unicodedata.normalize("NFC", text).split())
    return [or_(*(col(column).regexp_match(pattern) for column in columns)) for pattern in patterns]


async def plans(
    conn: Connection, wanted: PlanFilter, workspaces: Collection[str] | None
) -> tuple[list[tuple[Plan, str]], int]:
    """A page of the plans that match, with their titles, and how many match."""
    state, title = col(PlansTable.state), func.left(PlanSpecsTable.title, 480)
    ledger = col(PlansTable.ledger)
    needs_person = and_(state == "active", or_(ledger["needs"].as_integer() > 0, ledger["halts"].is_not(None)))
    urgency = case(
        (state == "stuck", 0),
        (state.in_(["succeeded", "cancelled"]), 4),
        (needs_person, 1),
        (col(PlansTable.running) > 0, 2),
        else_=3,
    )
    orders: dict[str, Any] = {
        "pressing": urgency,
        "newest": col(PlansTable.key).desc(),
        "oldest": PlansTable.key,
        "id": PlansTable.id,
        "cost": ledger["cost"].as_float().desc().nulls_last(),
    }
    matches = [
        *_holds_words(wanted.q, PlansTable.id, PlanSpecsTable.title),
        state.in_(wanted.state or get_args(State)),
        within(workspaces),
    ]
    query = select(PlansTable, title.label("title")).join_from(PlansTable, PlanSpecsTable).where(*matches)
    page = query.order_by(orders[wanted.sort], col(PlansTable.key).desc()).offset(wanted.skip).limit(wanted.most)
    [counted] = await rows(conn, query.with_only_columns(func.count().label("total")))
    return [(msgspec.convert(row, Plan), row["title"]) for row in await rows(conn, page)], counted["total"]


async def plan_counts(conn: Connection, workspaces: Collection[str] | None) -> dict[tuple[str, State], int]:
    """By workspace and state."""
    query = select(PlansTable.workspace, PlansTable.state, func.count().label("plans")).group_by(
        PlansTable.workspace, PlansTable.state
    )
    return {(row["workspace"], row["state"]): row["plans"] for row in await rows(conn, query.where(within(workspaces)))}


async def titles_across(conn: Connection, tasks: Collection[tuple[int, int]]) -> dict[tuple[int, int], str]:
    """By a plan's key and a task's `n`."""
    query = f"""
        SELECT w.*, title FROM unnest(%(keys)s::bigint[], %(tasks)s::int[]) AS w (key, n),
        LATERAL (SELECT {_TITLE} FROM longpole.specs WHERE plan = w.key AND n = w.n LIMIT 1) s"""
    found = await rows(conn, query, {"keys": [key for key, _ in tasks], "tasks": [n for _, n in tasks]})
    return {(row["key"], row["n"]): row["title"] for row in found}


async def titles(conn: Connection, key: int, tasks: Collection[int]) -> dict[int, str]:
    return {n: title for (_, n), title in (await titles_across(conn, [(key, n) for n in tasks])).items()}


async def matching(conn: Connection, key: int, text: str, most: int) -> list[int]:
    """The first tasks whose id or title holds each word of the text. This may scan the plan's titles."""
    query = select(SpecsTable.n).where(SpecsTable.plan == key, *_holds_words(text, SpecsTable.id, SpecsTable.title))
    return [row["n"] for row in await rows(conn, query.order_by(col(SpecsTable.n)).limit(most))]


async def latest_attempts(conn: Connection, key: int, tasks: Collection[int], each: int, most: int) -> list[Row]:
    """The last few attempts of each of these tasks: live ones first, then the newest."""
    query = """
        SELECT a.* FROM unnest(%(tasks)s::int[]) AS w (n), LATERAL (
            SELECT task, serial, number, parent, agent, ending, started_at, ended_at FROM longpole.attempts
            WHERE plan = %(key)s AND task = w.n ORDER BY serial DESC LIMIT %(each)s::int) a
        ORDER BY ended_at IS NULL DESC, started_at DESC, task DESC, serial DESC LIMIT %(most)s::int"""
    return await rows(conn, query, {"key": key, "tasks": list(tasks), "each": each, "most": most})
