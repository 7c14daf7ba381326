"""The parts from which a board's read is put together, and the type of its one JSON reply.

Postgres sets up every step of a statement each time it runs. So a lookup here is a subquery that gives
one text, which takes a third of the steps of a join that passes whole rows up to `json_agg`.
"""

from datetime import datetime
from functools import cache

import msgspec
from msgspec import Struct

from longpole.core import limits
from longpole.core.model import Agent, Attempt, Plan, Spec, Task
from longpole.core.scheduling.holdings import Holder


def _each(name: str) -> str:
    return f"json_array_elements_text(%({name})s::json) AS w (v)"


def _numbers(name: str) -> str:
    return f"unnest(%({name})s::int[]) AS w (v)"


def _fields(struct: type[Struct], between: str, **instead: str) -> str:
    return between.join(instead.get(field, field) for field in struct.__struct_fields__)


# A transaction reads several tasks for each that it starts, and `concat` is the cheapest way to write their JSON.
_TASK = "concat('[', {}, ']')".format(
    _fields(
        Task,
        ", ',', ",
        id="to_json(id)",
        status="""'"', status, '"'""",
        lane="""'"', lane, '"'""",
        rank="'[', array_to_string(rank, ','), ']'",
        due_at="coalesce(to_json(due_at), 'null')",
    )
)
# Only the message of `done_elsewhere` needs evidence. Any other attempt would write this shortened one back.
_EVIDENCE = "CASE WHEN ending = 'done_elsewhere' THEN left(evidence, 500) END"
_ATTEMPT = "json_build_array({})".format(
    _fields(Attempt, ", ", topic="NULL", output="NULL", evidence=_EVIDENCE, error="right(error, 500)")
)


def _list(query: str) -> str:
    """A JSON array of the query's JSON texts, without its nulls."""
    return f"concat('[', array_to_string(ARRAY({query}), ','), ']')"


def _task(n: str) -> str:
    return f"(SELECT {_TASK} FROM longpole.tasks WHERE plan = p.key AND n = {n})"


def _tasks(where: str) -> str:
    return _list(f"SELECT {_TASK} FROM longpole.tasks WHERE {where}")


def _edges(name: str, near: str, far: str, index: str = "") -> str:
    ends = f"SELECT {_task(far)} FROM longpole.effective_edges WHERE plan{index} = p.key AND {near}{index} = v"
    return _list(f"SELECT {_list(ends)} FROM {_numbers(name)}")


def _holders(source: str) -> str:
    return f"""
        SELECT json_agg(json_build_array(v, h.units, h.total, (
            SELECT json_agg(json_build_object(
                'plan', (SELECT id FROM longpole.plans WHERE key = o.plan),
                'task', (SELECT id FROM longpole.tasks WHERE plan = o.plan AND n = o.task)))
            FROM unnest(h.plans[:{limits.IDS_SHOWN}], h.tasks[:{limits.IDS_SHOWN}]) AS o (plan, task))))
        FROM {source} AND (plan <> p.key OR task::bigint << 32 | serial <> ALL (%(ended)s::bigint[]))) h
        WHERE h.total > 0"""


_SUMS = "count(*) AS total, array_agg(plan) AS plans, array_agg(task) AS tasks"
_LANE = """
    plan + 1 = p.key + 1 AND status = 'ready' AND lane = l.key AND rank >= translate(l.value->>1, '[]', '{}')::float8[]
    ORDER BY rank LIMIT %(page)s::int"""
_STATUS = "plan + 0 = p.key AND status = v->>0 AND n + 0 >= (v->>1)::int ORDER BY n + 0 LIMIT (v->>2)::int"
_PARTS = {
    "plan": "to_json(p)",
    "now": "SELECT to_json(at) FROM longpole.now",
    "version": "json_build_array(p.key, p.version)",
    "ids": _list(
        f"SELECT (SELECT {_task('s.n')} FROM longpole.specs s WHERE plan + 0 = p.key AND id = v) FROM {_each('ids')}"
    ),
    "down": _edges("down", "depends_on", "task", " + 0"),
    "up": _edges("up", "task", "depends_on"),
    "specs": _list(
        f"SELECT (SELECT to_json(s) FROM longpole.specs s WHERE plan = p.key AND n = v) FROM {_numbers('specs')}"
    ),
    "tasks": _list(f"SELECT {_task('v')} FROM {_numbers('tasks')}"),
    "attempts": _list(f"""
        SELECT a FROM unnest(%(attempts)s::int[], %(serials)s::int[]) AS w (v, first), LATERAL (
            SELECT {_ATTEMPT} AS a FROM longpole.attempts WHERE plan = p.key AND task = v AND serial >= first
            OFFSET 0) a"""),
    "lanes": _list(f"""
        SELECT concat('["', l.key, '",', {_tasks(_LANE)}, ']') FROM json_each(coalesce(%(lanes)s::json, p.lanes)) l"""),
    "statuses": _list(f"SELECT {_tasks(_STATUS)} FROM json_array_elements(%(statuses)s::json) AS w (v)"),
    "due": _tasks("plan + 2 = p.key + 2 AND due_at <= %(now)s::timestamptz"),
    "next_due": """
        SELECT to_json(due_at) FROM longpole.tasks WHERE plan + 2 = p.key + 2 AND due_at > %(now)s::timestamptz
        ORDER BY due_at LIMIT 1""",
    "agents": _list(f"SELECT (SELECT to_json(a) FROM longpole.agents a WHERE name = v) FROM {_each('agents')}"),
    "roster": _list("SELECT to_json(a) FROM longpole.agents a"),
    "capacity": f"""
        SELECT json_object_agg(name, capacity) FROM {_each("capacity")},
        LATERAL (SELECT * FROM longpole.pools WHERE name = v LIMIT 1) c""",
    "held": _holders(
        f"{_each('held')}, LATERAL (SELECT sum(units) AS units, {_SUMS} FROM longpole.holdings WHERE name || '' = v"
    ),
    "taken": "SELECT json_agg(name) FROM (SELECT name FROM longpole.holdings LIMIT %(most)s::int) h",
    "busy": _holders(
        f"{_each('busy')}, LATERAL (SELECT count(*) AS units, {_SUMS} FROM longpole.attempts "
        "WHERE agent = v AND ending IS NULL AND parent IS NULL"
    ),
    "slice": _tasks("plan = p.key AND n BETWEEN %(first)s::int AND %(last)s::int"),
    "milestones": """
        SELECT json_agg(n) FROM longpole.tasks
        WHERE plan = p.key AND n BETWEEN %(first)s::int AND %(last)s::int AND terms->'milestone' IS NOT NULL""",
    "pairs": """
        SELECT json_build_array(json_agg(task), json_agg(depends_on)) FROM longpole.effective_edges
        WHERE plan = p.key AND task BETWEEN %(first)s::int AND %(last)s::int""",
}

_Holders = list[tuple[str, int, int, list[Holder]]] | None


class Rows(Struct):
    plan: Plan | None = None
    now: datetime | None = None
    version: tuple[int, int] | None = None
    ids: list[Task] = []
    down: list[list[Task]] = []
    up: list[list[Task]] = []
    specs: list[Spec] = []
    tasks: list[Task] = []
    attempts: list[Attempt] = []
    lanes: list[tuple[str, list[Task]]] = []
    statuses: list[list[Task]] = []
    due: list[Task] = []
    next_due: datetime | None = None
    agents: list[Agent] = []
    roster: list[Agent] = []
    capacity: dict[str, int] | None = None
    held: _Holders = None
    busy: _Holders = None
    taken: list[str] | None = None
    slice: list[Task] = []
    milestones: list[int] | None = None
    pairs: tuple[list[int] | None, list[int] | None] = (None, None)


decode = msgspec.json.Decoder(Rows).decode


@cache
def statement(parts: tuple[str, ...]) -> str:
    fields = ", ',', ".join(f"""'"{part}":', coalesce(({_PARTS[part]})::text, 'null')""" for part in parts)
    return " ".join(f"SELECT concat('{{', {fields}, '}}') FROM longpole.plans p WHERE id = %(id)s".split())
