"""A Postgres that is stopped with SIGSTOP keeps its connections open and answers nothing."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import psycopg

from longpole.store import embedded
from tests.support.harness import Api, Server, eventually, ids, lock_waiters


@contextmanager
def frozen(folder):
    postmaster = psutil.Process(int((folder / "postgres/postmaster.pid").read_text().split()[0]))
    postmaster.suspend()
    processes = [postmaster, *postmaster.children()]
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def test_callers_get_503_the_service_recovers_and_sigterm_ends_it(tmp_path):
    with embedded.postgres(tmp_path) as url, Server(url) as server, Api(server.url) as api:
        api.plan("A")
        calls = [("GET", "/ready"), ("GET", "/plans/p"), ("POST", "/plans/p/pause"), ("GET", "/plans/p/explain")]
        with ThreadPoolExecutor() as pool, frozen(tmp_path):
            for reply in pool.map(lambda call: api.http.request(*call, timeout=20), calls):
                assert (reply.status_code, reply.json()["code"]) == (503, "database_unavailable")
            assert api.get("/health") == {"status": "ok"}
        eventually(lambda: api.http.get("/plans/p").is_success, 30)

        with ThreadPoolExecutor() as pool, frozen(tmp_path):
            pool.submit(api.http.post, "/dispatch")
            server.process.terminate()
            assert server.process.wait(20) == 0


def test_a_long_wait_for_a_lock_is_not_taken_for_a_frozen_database(api, server):
    api.plan("A")
    with ThreadPoolExecutor() as pool, psycopg.connect(server.database) as holder:
        holder.execute("SELECT FROM longpole.plans FOR UPDATE")
        taken = pool.submit(api.take)
        eventually(lambda: lock_waiters(server.database))
        holder.execute("SELECT pg_sleep(5.5)")
        holder.rollback()
        assert ids(taken.result()) == ["A"]
