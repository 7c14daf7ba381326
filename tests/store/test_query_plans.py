"""The hot statements must use the right index whatever the statistics say, since their plans are kept."""

import psycopg
import pytest

from longpole.store import database as connections
from longpole.store import loading, writing
from tests.support.harness import Api, Server, sql

LARGE = ("plans", "tasks", "specs", "edges", "attempts", "replies", "commits")


def nodes(node):
    yield node
    for child in node.get("Plans", ()):
        yield from nodes(child)


def indexes(conn, text):
    query = b"EXPLAIN (GENERIC_PLAN, FORMAT JSON) " + connections.numbered(text)[0]
    [[[explained]]] = psycopg.ClientCursor(conn).execute(query)
    scans = [
        each for each in nodes(explained["Plan"]) if each.get("Relation Name") in LARGE and "Scan" in each["Node Type"]
    ]
    # The newest commit is the last of its index.
    assert all("Index Cond" in scan or "TID Cond" in scan or scan.get("Index Name") == "commits_pkey" for scan in scans)
    return {scan["Index Name"] for scan in scans if "Index Name" in scan}


@pytest.mark.parametrize("statistics", ["none", "of an empty database", "of one tiny plan"])
def test_every_hot_statement_is_a_few_index_lookups(database, statistics):
    with Server(database) as server, Api(server.url) as api:
        if statistics == "of one tiny plan":
            api.plan("A B:A", defaults={"writes": ["a"]})
            api.take()
    if statistics != "none":
        sql(database, "VACUUM ANALYZE")
    with psycopg.connect(database) as conn:
        for name, value in connections.SESSION.items():
            conn.execute(f"SET {name} = '{value}'")
        assert indexes(conn, writing.COMMIT) == {f"{table}_pkey" for table in LARGE if table != "edges"}
        assert indexes(conn, loading.TASKS) == {"tasks_pkey", "edges_pkey", "attempts_pkey"}
        assert indexes(conn, loading.NEWS) == {f"{table}_pkey" for table in LARGE if table not in ("specs", "replies")}
