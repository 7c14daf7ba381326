"""Two replicas and 36 workers under seeded faults: `python -m tests.system.faults.run FAULTS [SEED]`."""

import logging
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

import psycopg

from longpole.store import embedded
from tests.support.harness import Api, Server, cut_connections, eventually, sql
from tests.system.faults import checker, clients
from tests.system.faults.relay import relay

WORKERS = 32
KINDS = (
    "kill a replica", "freeze a replica", "crash Postgres", "cut connections", "lose a commit's acknowledgement",
    "drop replies", "freeze workers",
)  # fmt: skip


def database_answers(url):
    with suppress(psycopg.OperationalError):
        return sql(url, "SELECT 1")


def postmaster(folder):
    return int((folder / "postgres" / "postmaster.pid").read_text().split()[0])


@contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


class Cluster:
    def __init__(self, folder, url, relayed):
        self.folder, self.url, self.relay = folder, url, relayed
        self.servers = [Server(each, wait=False) for each in (url, relayed.url)]
        self.errors = []

    def retire(self, server):
        self.errors += [line for line in server.log().splitlines() if '"level": "error"' in line]
        server.stop()

    def strike(self, kind, rng, world):
        if kind == "kill a replica":
            victim = self.servers[at := rng.randrange(2)]
            victim.process.kill()
            self.retire(victim)
            self.servers[at] = Server(victim.database, port=victim.port)
        elif kind == "freeze a replica":
            victim, both = rng.choice(self.servers), world.urls
            world.urls = [url for url in both if url != victim.url]  # so that the other gets well ahead of it
            with frozen(victim):
                time.sleep(clients.LEASE_SECONDS * rng.uniform(0.3, 1.5))
            world.urls = both
        elif kind == "lose a commit's acknowledgement":
            assert self.relay.lose_commit(clients.IN_EVERY_OUTPUT.encode()).wait(60)
        elif kind == "crash Postgres":
            os.kill(pid := postmaster(self.folder), rng.choice([signal.SIGKILL, signal.SIGQUIT]))
            eventually(lambda: database_answers(self.url) and self._restarted(pid), 60)
        elif kind == "cut connections":
            cut_connections(self.url)
        else:
            (world.dropped_replies if kind == "drop replies" else world.freezes).release(rng.randint(1, 6))

    def _restarted(self, old):
        with suppress(OSError, IndexError):
            return postmaster(self.folder) != old and database_answers(self.url)


@contextmanager
def cluster(folder):
    with embedded.postgres(folder) as url, relay(url) as relayed:
        running = Cluster(folder, url, relayed)
        try:
            for server in running.servers:
                server.wait()
            yield running
        finally:
            for server in running.servers:
                running.retire(server)
    assert not running.errors, running.errors[:3]


def run(running, faults, seed):
    """Strikes `faults` times, lets every plan finish, and returns the clients' logs and the faults."""
    rng, world = Random(seed), clients.World([server.url for server in running.servers])
    kinds = [KINDS[n % len(KINDS)] for n in range(faults)]
    rng.shuffle(kinds)
    with world.http, ThreadPoolExecutor(WORKERS + 40) as pool:
        futures = []

        def spawn(client, *args):
            futures.append(future := pool.submit(client, world, Random(f"{seed} {len(futures)}"), *args))
            return future

        try:
            planners = spawn(clients.plan, spawn), spawn(clients.plan_busy, spawn)
            for n in range(WORKERS):
                spawn(clients.work, f"worker-{n}")
            for kind in kinds:
                time.sleep(rng.uniform(0.2, 1.5))
                running.strike(kind, rng, world)
            world.planning.clear()
            for planner in planners:
                planner.result(180)
        finally:
            world.planning.clear()
            world.working.clear()
        for future in futures:
            future.result()
    return world.logs, Counter(kinds)


if __name__ == "__main__":
    logging.disable()  # each crash of Postgres would be reported
    with tempfile.TemporaryDirectory() as temporary, cluster(Path(temporary)) as started:
        logs, struck = run(started, int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1)
        with Api(started.servers[0].url) as api:
            problems = checker.check(checker.read(api), logs)
    print(", ".join(f"{kind}: {times}" for kind, times in struck.items()))
    print(f"{len(logs.plans)} plans, {len(logs.changes)} edits, {len(logs.jobs)} attempts, {len(logs.results)} results")
    print(f"{len(problems)} broken promises", *problems[:20], sep="\n")
    sys.exit(bool(problems))
