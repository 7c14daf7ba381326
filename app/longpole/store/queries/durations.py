"""How long successful attempts took."""

from collections.abc import Collection

import msgspec

from longpole.core.forecast.learning import OWN_PLAN, Sample
from longpole.store.connection import Connection
from longpole.store.database import as_json, value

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
        ELSE ({_samples("topic = v ORDER BY ended_at DESC")}) END)::text
    FROM json_array_elements_text(%(topics)s::json) AS w (v)"""


async def recent(conn: Connection, key: int, topics: Collection[str]) -> dict[str, list[Sample]]:
    """The newest samples of each topic. OWN_PLAN stands for the successes of the plan `key`."""
    text = await value(conn, _QUERY, {"key": key, "topics": as_json(list(topics))}) if topics else None
    return msgspec.json.decode(text or "{}", type=dict[str, list[Sample]])
