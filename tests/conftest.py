import signal
from datetime import UTC, datetime, timedelta

import pytest

from longpole.store import embedded
from longpole.store.tables import Table
from tests.support.harness import Api, Server, empty_database, new_database, sql

# A shell's background job ignores Ctrl-C, and so would each process to which a test sends one.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    """The URL of a superuser on an embedded Postgres."""
    with embedded.postgres(tmp_path_factory.mktemp("postgres")) as url:
        yield url


@pytest.fixture
def database(postgres):
    """A database of the test's own, for a server of its own."""
    return new_database(postgres)


@pytest.fixture
def bare_database(postgres):
    """One with no tables, to migrate or to restore into."""
    return empty_database(postgres)


@pytest.fixture(scope="session")
def server(postgres):
    with Server(new_database(postgres)) as running:
        yield running


@pytest.fixture(scope="session")
def second_server(server):
    with Server(server.database) as running:
        yield running


def wipe(database, keep=()):
    tables = [table for table in reversed(Table.metadata.sorted_tables) if table.name not in keep]
    # Without the lock, a late commit of the last test could stay, and the server would then trust its memory.
    sql(database, "; ".join(["LOCK longpole.commits IN EXCLUSIVE MODE", *(f"DELETE FROM {table}" for table in tables)]))


@pytest.fixture
def api(server):
    """A client of the shared server, with nothing stored."""
    wipe(server.database)
    logged = len(server.log())
    with Api(server.url) as client:
        yield client
    assert '"level": "error"' not in server.log()[logged:]


@pytest.fixture
def other(api, second_server):
    """A client of another replica on the same database."""
    with Api(second_server.url) as client:
        yield client


class Clock:
    def __init__(self, database):
        self.database = database
        self.set(datetime(2030, 1, 1, tzinfo=UTC))

    def set(self, now):
        self.now = now
        query = "WITH old AS (DELETE FROM longpole.clock WHERE at <> %(at)s) INSERT INTO longpole.clock VALUES (%(at)s)"
        sql(self.database, f"{query} ON CONFLICT DO NOTHING", {"at": now})

    def advance(self, seconds):
        self.set(self.now + timedelta(seconds=seconds))


@pytest.fixture
def clock(api, server):
    """Stops the database's clock, which then moves only when the test says so."""
    return Clock(server.database)
