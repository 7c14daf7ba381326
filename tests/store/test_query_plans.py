"""The hot statements must use the right index whatever the statistics say, since their plans are kept."""

import asyncio
import re

import psycopg
import pytest

from longpole.core.model import Attempt, Spec, Task
from longpole.store import database as connections
from longpole.store import prepared
from longpole.store.connection import Connection
from longpole.store.queries import plans
from longpole.store.tables import Plans
from tests.support.harness import Api, Server, sql

# Each part of a statement, and the indexes of the large tables that it goes by.
READS = {
    "tasks": {"tasks_pkey"},
    "ids": {"specs_by_id", "tasks_pkey"},
    "down": {"edges_down", "tasks_pkey"},
    "up": {"edges_pkey", "tasks_pkey"},
    "specs": {"specs_pkey"},
    "attempts": {"attempts_pkey"},
    "lanes": {"tasks_ready"},
    "statuses": {"tasks_by_status"},
    "due": {"tasks_due"},
    "down_ahead": {"edges_down", "tasks_pkey"},
    "held": {"holdings_by_name", "tasks_pkey"},
    "rivals": {"tasks_pkey"},
    "busy": {"attempts_live", "tasks_pkey"},
    "slice": {"tasks_pkey"},
    "pairs": {"edges_pkey"},
}
WRITES = {
    "moved": {"tasks_pkey"},
    "reranked": {"tasks_pkey"},
    "specs": {"specs_pkey"},
    "unlinked": {"edges_pkey"},
    "attempts": {"attempts_pkey"},
    "ended": {"holdings_pkey"},
}
LARGE = ("tasks", "specs", "edges", "attempts", "holdings")


def write(*parts):
    return prepared.statement("write", ("first", *parts))


def nodes(node):
    yield node
    for child in node.get("Plans", ()):
        yield from nodes(child)


def indexes(conn, statement):
    query = b"EXPLAIN (GENERIC_PLAN, FORMAT JSON) " + prepared.numbered(statement)[0]
    [[[explained]]] = psycopg.ClientCursor(conn).execute(query)
    found = list(nodes(explained["Plan"]))
    # Only a name's holders and the plans that keep places are sorted, and both are few.
    assert all("until" in str(node) for node in found if node["Node Type"] == "Sort")
    scans = [node for node in found if node.get("Relation Name") in LARGE and node["Node Type"].endswith("Scan")]
    assert all("Index Cond" in scan or "TID Cond" in scan for scan in scans), scans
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
        assert {part: indexes(conn, prepared.statement("read", (part,))) for part in READS} == READS
        assert {part: indexes(conn, write(part)) for part in WRITES} == WRITES
        text = {"specs_pkey", "edges_pkey", "tasks_pkey", "attempts_pkey"}
        assert indexes(conn, write("text")) == text
        assert indexes(conn, write("text", "groups_and_error")) == text | {"specs_by_id"}
        assert indexes(conn, plans.OFFERS) == set()  # and it does not sort: the index has the core's order


@pytest.mark.parametrize(("part", "struct"), [("new_tasks", Task), ("new_specs", Spec), ("begun", Attempt)])
def test_an_insert_has_every_field(part, struct):
    sent = {name.partition(".")[2] for name in prepared.numbered(write(part))[1] if "." in name}
    assert sent == set(struct.__struct_fields__)


def test_a_write_sets_every_field_of_the_plan_that_can_change():
    columns = set(re.search(r"plans SET \( (.*?) \) = \(SELECT \1 FROM", write())[1].split(", "))
    assert columns == set(Plans.model_fields) - {"key", "id", "created_at", "secret"}


def test_a_missing_parameter_raises_and_does_not_become_null(database):
    async def select(params):
        async with await Connection.connect(database, autocommit=True) as conn:
            return await prepared.text(conn, "SELECT %(a)s::text", params)

    assert asyncio.run(select({"a": None})) is None
    with pytest.raises(KeyError, match="'a'"):
        asyncio.run(select({"b": 1}))
