"""How much a task holds up."""

from collections.abc import Collection

from longpole.store.connection import Connection
from longpole.store.database import rows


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
