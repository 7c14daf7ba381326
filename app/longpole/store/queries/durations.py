"""How long attempts took, and how often they failed."""

from collections.abc import Collection

import msgspec

from longpole.core.account.history import FAILED_ENDINGS
from longpole.core.forecast.learning import OWN_PLAN, Sample
from longpole.core.forecast.remaining import Failures
from longpole.store.database import Connection, as_json, rows, value

_SAMPLES = 300  # a topic


def _samples(attempts: str) -> str:
    return f"""
        SELECT coalesce(json_agg(json_build_object(
            'seconds', extract(epoch FROM ended_at - started_at)::float8,
            'estimate_seconds', t.terms->'estimate_seconds', 'complexity', t.terms->'complexity')), '[]')
        FROM (SELECT * FROM longpole.attempts WHERE {attempts} LIMIT {_SAMPLES}) a,
        LATERAL (SELECT terms FROM longpole.tasks WHERE plan = a.plan AND n = a.task LIMIT 1) t"""


_OWN = _samples("plan = %(key)s AND ending = 'succeeded' AND parent IS NULL ORDER BY task DESC")
_QUERY = f"""
    SELECT json_object_agg(v, CASE WHEN v = '{OWN_PLAN}' THEN ({_OWN})
        ELSE ({_samples("topic = v ORDER BY started_at DESC")}) END)::text
    FROM json_array_elements_text(%(topics)s::json) AS w (v)"""


async def recent(conn: Connection, key: int, topics: Collection[str]) -> dict[str, list[Sample]]:
    """The newest samples of each topic. OWN_PLAN stands for the successes of the plan `key`."""
    text = await value(conn, _QUERY, {"key": key, "topics": as_json(list(topics))}) if topics else None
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
