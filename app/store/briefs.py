"""The text that goes out with a dispatched task: its own, its groups', and its prerequisites' outputs."""

from collections.abc import Collection, Sequence

import msgspec
from msgspec import Struct

from app.core import limits
from app.core.model import Task
from app.store import prepared
from app.store.database import Connection, as_json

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
    inputs: list[Input] | None


class Briefs(Struct, array_like=True):
    title: str
    description: str
    tasks: list[Brief]


class Group(Struct):
    id: str
    title: str
    description: str
    group: str | None


_SIZE = "octet_length(a.output)"
QUERY = f"""(
    SELECT json_build_array(title, description, (
        SELECT json_agg(json_build_array(s.title, s.description, s.meta, CASE WHEN w.v < 0 THEN (
            SELECT error FROM longpole.attempts
            WHERE plan = p.key AND task = s.n AND parent IS NULL AND error IS NOT NULL
            ORDER BY serial DESC LIMIT 1) END, (
            SELECT json_agg(i) FROM (
                SELECT json_build_array(t.n, t.id, t.terms->'milestone' IS NOT NULL, a.serial, {_SIZE}, CASE
                    WHEN {_SIZE} <= {limits.INPUT_BYTES} AND {limits.INPUT_BYTES} >= sum({_SIZE})
                        FILTER (WHERE {_SIZE} <= {limits.INPUT_BYTES}) OVER (ROWS UNBOUNDED PRECEDING)
                    THEN a.output END) AS i
                FROM (SELECT depends_on FROM longpole.effective_edges WHERE plan = p.key AND task = s.n
                      ORDER BY depends_on LIMIT {PREREQUISITES + 1}) e
                CROSS JOIN LATERAL (
                    SELECT * FROM longpole.tasks WHERE plan = p.key AND n = e.depends_on LIMIT 1) t
                LEFT JOIN LATERAL (
                    SELECT * FROM longpole.attempts
                    WHERE plan = p.key AND task = t.n AND serial = (t.tally->>'current')::int LIMIT 1) a ON true
            ) inputs)))
        FROM unnest(%(brief)s::int[]) AS w (v),
        LATERAL (SELECT * FROM longpole.specs WHERE plan = p.key AND n = greatest(w.v, ~w.v) LIMIT 1) s
    ))::text FROM longpole.plan_specs WHERE plan = p.key)"""

_GROUPS = """
    SELECT json_agg(g)::text FROM json_array_elements_text(%(ids)s::json) AS w (v), LATERAL (
        SELECT id, title, description,
            (SELECT terms->>'group' FROM longpole.tasks WHERE plan = s.plan AND n = s.n) AS "group"
        FROM longpole.specs s WHERE plan + 0 = %(key)s AND id = v LIMIT 1) g"""

decode = msgspec.json.Decoder(Briefs).decode


def subjects(tasks: Sequence[Task]) -> str:
    """The parameter of QUERY: each `n`, complemented where an earlier attempt may have left an error."""
    return f"{{{','.join([str(~task.n if task.tally.attempts > 1 else task.n) for task in tasks])}}}"


async def read(conn: Connection, key: int, which: str) -> Briefs | None:
    query = f"SELECT {QUERY} FROM (SELECT %(key)s::bigint AS key) p"
    text = await prepared.text(conn, query, {"key": key, "brief": which})
    return decode(text) if text else None


async def groups(conn: Connection, key: int, ids: Collection[str]) -> list[Group]:
    text = await prepared.text(conn, _GROUPS, {"key": key, "ids": as_json(list(ids))})
    return msgspec.json.decode(text or "[]", type=list[Group])
