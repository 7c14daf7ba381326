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

WORKERS = 32
KINDS = ("kill a replica", "crash Postgres", "cut connections", "drop replies", "freeze workers")


def database_answers(url):
    with suppress(psycopg.OperationalError):
        return sql(url, "SELECT 1")


def postmaster(folder):
    return int((folder / "postgres" / "postmaster.pid").read_text().split()[0])


class Cluster:
    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        self.servers = [Server(url, wait=False) for _ in range(2)]
        self.errors = []

    def retire(self, server):
        self.errors += [line for line in server.log().splitlines() if '"level": "error"' in line]
        server.stop()

    def strike(self, kind, rng, world):
        if kind == "kill a replica":
            victim = self.servers[at := rng.randrange(2)]
            victim.process.kill()
            self.retire(victim)
            self.servers[at] = Server(self.url, port=victim.port)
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
    with embedded.postgres(folder) as url:
        running = Cluster(folder, url)
        try:
            for server in running.servers:
                server.wait()
            yield running
        finally:
            for server in running.servers:
                running.retire(server)
    assert not running.errors, running.errors[:3]


def run(running, faults, seed, strike=None):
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
                (strike or running.strike)(kind, rng, world)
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
            problems = checker.check(api, logs)
    print(", ".join(f"{kind}: {times}" for kind, times in struck.items()))
    print(f"{len(logs.plans)} plans, {len(logs.changes)} edits, {len(logs.jobs)} attempts, {len(logs.results)} results")
    print(f"{len(problems)} broken promises", *problems[:20], sep="\n")
    sys.exit(bool(problems))
