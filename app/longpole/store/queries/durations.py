"""What forecasts learn from: how long attempts took, how often they failed, and who is at work on other plans."""

from collections.abc import Collection
from datetime import datetime

import msgspec

from longpole.core.account.rewind import FAILED_ENDINGS
from longpole.core.explain.past_rounds import Round
from longpole.core.forecast.learning import OWN_PLAN, Sample
from longpole.core.forecast.remaining import Failures
from longpole.core.model import Plan
from longpole.store.database import Connection, as_json, rows, structs, value

_SAMPLES = 300  # the most that are read of each topic


def _samples(attempts: str, source: str = "longpole.attempts") -> str:
    return f"""
        SELECT coalesce(json_agg(json_build_object(
            'seconds', extract(epoch FROM ended_at - started_at)::float8,
            'estimate_seconds', t.terms->'estimate_seconds', 'complexity', t.terms->'complexity')), '[]')
        FROM (SELECT * FROM {source} WHERE {attempts} LIMIT {_SAMPLES}) a,
        LATERAL (SELECT terms FROM longpole.tasks WHERE plan = a.plan AND n = a.task LIMIT 1) t"""


_OWN = _samples("plan = %(key)s AND ending = 'succeeded' AND parent IS NULL ORDER BY task DESC")
# A workspace that has tokens of its own learns only from its own plans, or its forecasts would leak others' durations.
_MAY_TEACH = """(
    SELECT NOT EXISTS (SELECT FROM longpole.tokens WHERE %(workspace)s = ANY(workspaces))
) OR (SELECT workspace FROM longpole.plans WHERE key = plan) = %(workspace)s"""
_NEWEST = f"(SELECT * FROM longpole.attempts WHERE topic = v ORDER BY started_at DESC LIMIT {100 * _SAMPLES}) newest"
_QUERY = f"""
    SELECT json_object_agg(v, CASE WHEN v = '{OWN_PLAN}' THEN ({_OWN})
        ELSE ({_samples(f"{_MAY_TEACH} ORDER BY started_at DESC", _NEWEST)}) END)::text
    FROM json_array_elements_text(%(topics)s::json) AS w (v)"""


async def recent(conn: Connection, plan: Plan, topics: Collection[str]) -> dict[str, list[Sample]]:
    """The newest samples of each topic. OWN_PLAN stands for the successes of the plan itself."""
    given = {"key": plan.key, "workspace": plan.workspace, "topics": as_json(list(topics))}
    text = await value(conn, _QUERY, given) if topics else None
    return msgspec.json.decode(text or "{}", type=dict[str, list[Sample]])


_FAILURES = f"""
    SELECT count(*) FILTER (WHERE failed) AS failed, count(*) FILTER (WHERE NOT failed) AS succeeded,
        coalesce(avg(seconds) FILTER (WHERE failed), 0) AS failed_seconds,
        coalesce(avg(seconds) FILTER (WHERE NOT failed), 0) AS succeeded_seconds
    FROM (
        SELECT ending <> 'succeeded' AS failed, extract(epoch FROM ended_at - started_at)::float8 AS seconds
        FROM longpole.attempts
        WHERE plan = %(key)s AND parent IS NULL AND ending IN {("succeeded", *FAILED_ENDINGS)!r}) a"""


async def failures(conn: Connection, key: int) -> Failures:
    [row] = await rows(conn, _FAILURES, {"key": key})
    return Failures(**row)


# The plans in which something happened last, and those that are running tasks.
_ELSEWHERE = """
    SELECT workspace,
        ARRAY(SELECT agent FROM longpole.attempts
            WHERE plan = p.key AND p.running > 0 AND ending IS NULL AND parent IS NULL) AS runners,
        ARRAY(SELECT json_build_array(at, records) FROM longpole.rounds
            WHERE plan = p.key ORDER BY number DESC LIMIT least(10 + 2 * p.running, 1000)) AS rounds
    FROM longpole.plans p WHERE key <> %(key)s AND key = ANY (ARRAY(
        (SELECT plan FROM longpole.events WHERE version IS NOT NULL ORDER BY version DESC LIMIT 300) UNION
        (SELECT key FROM longpole.plans WHERE state NOT IN ('succeeded', 'cancelled') AND running > 0 LIMIT 1000)))"""


class Activity(msgspec.Struct):
    """Of one plan: the agent of each running task, and its latest rounds."""

    workspace: str
    runners: list[str | None]
    rounds: list[tuple[datetime, list[Round]]]


async def elsewhere(conn: Connection, key: int) -> list[Activity]:
    return await structs(conn, Activity, _ELSEWHERE, {"key": key})
