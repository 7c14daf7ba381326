"""Queries for the inbox."""

from collections.abc import Collection

from longpole.store.connection import Connection
from longpole.store.database import rows, value


async def agents_digest(conn: Connection) -> str:
    """Changes when an agent is registered or removed, or its capabilities change."""
    query = """
        SELECT encode(sha256(convert_to(coalesce(string_agg(agent, '' ORDER BY agent), ''), 'UTF8')), 'hex')
        FROM (SELECT (name, capabilities)::text AS agent FROM longpole.agents) a"""
    return str(await value(conn, query))


async def waiting_for(conn: Connection, key: int, tasks: Collection[int], most: int) -> dict[int, int]:
    """How many tasks wait for each of these, directly or not. The walk stops when it has found `most`."""
    query = """
        SELECT w.n, (
            WITH RECURSIVE below (n) AS (
                SELECT w.n
                UNION
                SELECT e.task FROM below, LATERAL (
                    SELECT task FROM longpole.effective_edges
                    WHERE plan + 0 = %(key)s AND depends_on + 0 = below.n LIMIT %(most)s::int) e
                WHERE (SELECT status FROM longpole.tasks WHERE plan = %(key)s AND n = e.task)
                    IN ('blocked', 'stranded'))
            SELECT count(*) - 1 FROM (SELECT FROM below LIMIT %(most)s::int + 1) found) AS waiting
        FROM unnest(%(tasks)s::int[]) AS w (n)"""
    found = await rows(conn, query, {"key": key, "tasks": list(tasks), "most": most})
    return {row["n"]: row["waiting"] for row in found}
