"""Tasks per second: by plan size, beside the peers, in other set-ups, and on real graphs."""

import json
import multiprocessing
import os
import secrets
import socket
import threading
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from bench.rig import WORKERS, drain, drop, encode, heading, interleaved, layered, row, service, verdict
from tests.support.harness import new_database, sql

SECONDS = 3  # of each timed run that does not drain its whole plan


def loaded(n):
    """What a task needs in the loaded case, whose workers are registered agents."""
    return {"requires": ["code"], "uses": {"opus": 1}, "writes": [f"src/{n % 7}/{n % 500}.py"]}


@asynccontextmanager
async def _ready(postgres, *, replicas=1, database=None):
    """Warmed-up services on one database, with the pool and the agents of the loaded case."""
    async with AsyncExitStack() as stack:
        server, http = await stack.enter_async_context(service(postgres, database))
        others = [await stack.enter_async_context(service(postgres, server.database)) for _ in range(replicas - 1)]
        await http.call("PUT", "/pools/opus", {"capacity": WORKERS})
        for n in range(WORKERS):
            await http.call("PUT", f"/agents/agent-{n}", {"capabilities": ["code"]})
        servers = [server, *(other for other, _ in others)]
        await _timed(servers, http, layered(300))
        yield servers, http


async def _timed(servers, http, tasks, *, named=True, copies=1, **options):
    """The rate on new plans of these tasks, which are then paused."""
    plans = [secrets.token_hex(4) for _ in range(copies)]
    for plan in plans:
        await http.post("/plans", {"id": plan, "tasks": tasks})
    found = await drain(servers, *(plans if named else [None]), **options)
    for plan in plans:
        if (await http.call("GET", f"/plans/{plan}"))["state"] == "active":
            await http.post(f"/plans/{plan}/pause")
    return found


async def sizes(postgres, runs):
    heading(f"The first {SECONDS} s of the layered graph, 1 task a call", "Tasks", "Tasks/s", "Against 1,000", "Target")
    counts = (1_000, 10_000, 100_000)
    async with _ready(postgres) as ready:
        rates = await interleaved(runs, *(partial(_timed, *ready, layered(size), seconds=SECONDS) for size in counts))
    for size, found in zip(counts, rates, strict=True):
        row(f"{size:,}", f"{found:,.0f}", *verdict(found / rates[0], least=0.8))


async def peers(postgres, runs):
    from bench.peers import pgqueuer_enqueue, pgqueuer_rate

    heading("Against pgqueuer", "Work", "Longpole", "pgqueuer", "Ratio", "Target")
    async with _ready(postgres) as (servers, http):
        for name, limit, tasks, options, target in (
            ("1 a call", 1, layered(20_000), {}, 2),
            ("1 a call, loaded", 1, layered(20_000, extra=loaded), {"agents": True}, 1.2),
            ("1 a call, separate outcome call", 1, layered(20_000), {"carry": False}, 1),
            ("10 a call", 10, layered(50_000, 1_000), {}, 1),
            ("100 a call", 100, layered(50_000, 10_000), {}, 0.33),
        ):
            ours = partial(_timed, servers, http, tasks, limit=limit, seconds=SECONDS, **options)
            pgqueuer = partial(pgqueuer_rate, postgres, max(len(tasks), 1_000 * limit), limit, SECONDS)
            mine, theirs = await interleaved(runs, ours, pgqueuer)
            row(name, f"{mine:,.0f}/s", f"{theirs:,.0f}/s", *verdict(mine / theirs, least=target))

        create = partial(http.timed, "POST", "/plans", encode({"tasks": layered(100_000)}))
        mine, theirs = await interleaved(runs, create, partial(pgqueuer_enqueue, postgres, 100_000))
        name = "create 100,000 tasks and 200,000 edges"
        row(name, f"{mine:.2f} s", f"{theirs:.2f} s", *verdict(mine / theirs, most=2))


async def luigi(postgres):
    from bench.peers import luigi_rate

    heading("Against Luigi, 1 task a call", "Tasks", "Longpole", "Luigi", "Ratio", "Target")
    async with _ready(postgres) as (servers, http):
        for size, target in (1_000, 8), (10_000, 100):
            tasks = layered(size)
            mine = await _timed(servers, http, tasks, seconds=SECONDS)
            workers, assistants = [await luigi_rate(tasks, SECONDS, assistant) for assistant in (False, True)]
            ours = f"{size:,}", f"{mine:,.0f}/s"
            row(*ours, f"workers {workers:,.0f}/s", *verdict(mine / workers, least=target))
            row(*ours, f"assistants {assistants:,.0f}/s", f"{mine / assistants:.2f}x", "")


def _relay(listener, target, delay):
    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                time.sleep(delay)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    while True:
        client, upstream = listener.accept()[0], socket.socket(socket.AF_UNIX)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upstream.connect(target)
        for ends in (client, upstream), (upstream, client):
            threading.Thread(target=pump, args=ends, daemon=True).start()


@contextmanager
def _far(url):
    """The database behind a relay that adds about 1 ms to a round trip."""
    target = os.path.join(conninfo_to_dict(url)["host"], ".s.PGSQL.5432")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = multiprocessing.Process(target=_relay, args=(listener, target, 0.00043), daemon=True)
        relay.start()
        try:
            yield make_conninfo(url, host="127.0.0.1", port=listener.getsockname()[1])
        finally:
            relay.kill()


async def setups(postgres, runs):
    heading("Other set-ups, 1 task a call", "Set-up", "Tasks/s", "Against plain")
    distant = new_database(postgres)
    async with AsyncExitStack() as stack:
        both, http = await stack.enter_async_context(_ready(postgres, replicas=2))
        far = await stack.enter_async_context(_ready(postgres, database=stack.enter_context(_far(distant))))

        def run(extra=lambda n: {}, ready=(both[:1], http), **options):
            return partial(_timed, *ready, layered(8_000, extra=extra), seconds=SECONDS / 2, **options)

        cases = {
            "plain": run(),
            "a token that is limited to the plan": run(own_token=True),
            "every task uses a pool": run(lambda n: {"uses": loaded(n)["uses"]}),
            "every task writes a file": run(lambda n: {"writes": loaded(n)["writes"]}),
            "registered agents, `requires`": run(lambda n: {"requires": ["code"]}, agents=True),
            "loaded: all three": run(loaded, agents=True),
            "four plans": run(copies=4),
            "four plans that share a pool": run(lambda n: {"uses": loaded(n)["uses"]}, copies=4),
            "no `plan` in the dispatch": run(named=False),
            "a database 1 ms away": run(ready=far),
            "two replicas on the one plan": run(ready=(both, http)),
        }
        rates = await interleaved(runs, *cases.values())
    drop(postgres, distant)
    for name, found in zip(cases, rates, strict=True):
        row(name, f"{found:,.0f}", f"{found / rates[0]:.2f}x")


async def graphs(postgres, folder):
    """Drains every graph, and checks that each task came once and after its prerequisites."""
    heading("Real graphs", "Graphs", "Tasks", "Tasks/s", "Slowest creation")
    files, total, seconds, slowest = sorted(Path(folder).glob("*.json")), 0, 0.0, 0.0
    async with service(postgres) as (server, http):
        for path in files:
            graph, order = json.loads(path.read_text()), []
            for name, capacity in graph.get("pools", {}).items():
                await http.call("PUT", f"/pools/{name}", {"capacity": capacity})
            tasks = [{"estimate_seconds": task.pop("estimate"), **task} for task in graph["tasks"]]
            body = {"id": path.stem, "max_running": WORKERS, "tasks": tasks}
            slowest = max(slowest, await http.timed("POST", "/plans", body))
            seconds += len(tasks) / await drain([server], path.stem, on_jobs=order.extend)
            at = {job["id"]: place for place, job in enumerate(order)}
            assert len(order) == len(at) == len(tasks), path
            assert all(at[above] < at[task["id"]] for task in tasks for above in task["depends_on"]), path
            total += len(tasks)
    row(len(files), f"{total:,}", f"{total / seconds:,.0f}", f"{slowest:.2f} s")


async def soak(postgres, minutes=10):
    """Full load, on one plan of 200,000 tasks after another. The clock stops while one is created."""
    heading(f"{minutes} minutes of full load", "First minute", "Last minute", "Ratio", "Target")
    tasks, rates = layered(200_000), []
    async with service(postgres) as (server, http):
        plans = 0
        for _ in range(minutes):
            left, done = 60.0, 0.0
            while left > 0:
                if not plans or (await http.call("GET", f"/plans/p{plans}"))["state"] != "active":
                    plans += 1
                    await http.post("/plans", {"id": f"p{plans}", "tasks": tasks})
                started = time.perf_counter()
                found = await drain([server], f"p{plans}", seconds=left)
                left, done = left - (spent := time.perf_counter() - started), done + found * spent
            rates.append(done / (60 - left))
        row(f"{rates[0]:,.0f}/s", f"{rates[-1]:,.0f}/s", *verdict(rates[-1] / rates[0], least=0.8))
        size = sql(server.database, "SELECT pg_database_size(current_database())")[0][0]
        print(f"\nBy minute: {', '.join(f'{each:,.0f}' for each in rates)}. The database grew to {size / 1e9:.1f} GB.")
