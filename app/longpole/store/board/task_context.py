"""The text that goes out with a dispatched task: its own, its groups', and its prerequisites' outputs."""

from collections.abc import Collection, Sequence

import msgspec
from msgspec import Struct

from longpole.core import limits
from longpole.core.model import Task
from longpole.store import prepared
from longpole.store.board.columns import array
from longpole.store.connection import Connection
from longpole.store.database import as_json

PREREQUISITES = 1_000  # the most that one task's inputs look at


class Input(Struct, array_like=True, gc=False):
    n: int
    id: str
    milestone: bool
    serial: int | None
    size: int | None  # None where there is no output
    output: str | None  # None also where it is past the limit


class Brief(Struct, array_like=True, gc=False):
    title: str
    description: str
    meta: str | None
    last_error: str | None
    inputs: list[Input]


class Briefs(Struct, array_like=True):
    title: str
    description: str
    tasks: list[Brief]


class Group(Struct):
    id: str
    title: str
    description: str
    group: str | None


_INPUTS = f"""
    SELECT json_build_array(depends_on, id, milestone, serial, size, CASE
        WHEN size <= {limits.INPUT_BYTES} AND {limits.INPUT_BYTES} >= sum(size)
            FILTER (WHERE size <= {limits.INPUT_BYTES}) OVER (ROWS UNBOUNDED PRECEDING)
        THEN output END)
    FROM (SELECT depends_on FROM longpole.effective_edges WHERE plan = p.key AND task = s.n
          ORDER BY depends_on LIMIT {PREREQUISITES + 1}) e
    CROSS JOIN LATERAL (
        SELECT id, terms->'milestone' IS NOT NULL AS milestone, (tally->>'current')::int AS serial
        FROM longpole.tasks WHERE plan = p.key AND n = depends_on OFFSET 0) t
    LEFT JOIN LATERAL (
        SELECT output, octet_length(output) AS size
        FROM longpole.attempts WHERE plan = p.key AND task = depends_on AND serial = t.serial OFFSET 0) a ON true"""
_LAST_ERROR = """
    SELECT error FROM longpole.attempts WHERE plan = p.key AND task = s.n AND parent IS NULL AND error IS NOT NULL
    ORDER BY serial DESC LIMIT 1"""
QUERY = f"""(
    SELECT json_build_array(title, description, ARRAY(
        SELECT (
            SELECT json_build_array(
                title, description, meta, CASE WHEN v < 0 THEN ({_LAST_ERROR}) END, ARRAY({_INPUTS}))
            FROM longpole.specs s WHERE plan = p.key AND n = greatest(v, ~v))
        FROM unnest(%(brief)s::int[]) AS w (v)
    ))::text FROM longpole.plan_specs WHERE plan = p.key)"""

_GROUPS = """
    SELECT json_agg(g)::text FROM json_array_elements_text(%(ids)s::json) AS w (v), LATERAL (
        SELECT id, title, description,
            (SELECT terms->>'group' FROM longpole.tasks WHERE plan = s.plan AND n = s.n) AS "group"
        FROM longpole.specs s WHERE plan + 0 = %(key)s AND id = v LIMIT 1) g"""

decode = msgspec.json.Decoder(Briefs).decode


def subjects(tasks: Sequence[Task]) -> bytes:
    """The parameter of QUERY: each `n`, complemented where an earlier attempt may have left an error."""
    return array([~task.n if task.tally.attempts > 1 else task.n for task in tasks])


async def read(conn: Connection, key: int, which: bytes) -> Briefs | None:
    query = f"SELECT {QUERY} FROM (SELECT %(key)s::bigint AS key) p"
    text = await prepared.text(conn, query, {"key": key, "brief": which})
    return decode(text) if text else None


async def groups(conn: Connection, key: int, ids: Collection[str]) -> list[Group]:
    text = await prepared.text(conn, _GROUPS, {"key": key, "ids": as_json(list(ids))})
    return msgspec.json.decode(text or "[]", type=list[Group])
