"""Tasks per second: by plan size, beside the peers, in other set-ups, and on real graphs."""

import json
import multiprocessing
import os
import socket
import threading
import time
from contextlib import AsyncExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from bench.rig import WORKERS, drain, drop, heading, interleaved, layered, row, service, verdict
from tests.support.harness import new_database, sql

SECONDS = 5  # of each timed run that does not drain its whole plan


def loaded(n):
    """What a task needs in the loaded case, whose workers are registered agents."""
    return {"requires": ["code"], "uses": {"opus": 1}, "writes": [f"src/{n % 7}/{n % 500}.py"]}


async def rate(postgres, tasks, *, replicas=1, database=None, **options):
    async with AsyncExitStack() as stack:
        server, http = await stack.enter_async_context(service(postgres, database))
        others = [await stack.enter_async_context(service(postgres, server.database)) for _ in range(replicas - 1)]
        await http.call("PUT", "/pools/opus", {"capacity": WORKERS})
        for n in range(WORKERS):
            await http.call("PUT", f"/agents/agent-{n}", {"capabilities": ["code"]})
        servers = [server, *(other for other, _ in others)]
        await http.post("/plans", {"id": "warm-up", "tasks": tasks[:300]})
        await drain(servers, "warm-up", agents=options.get("agents", False))
        await http.post("/plans", {"id": "p", "tasks": tasks})
        return await drain(servers, options.pop("plan", "p"), **options)


async def sizes(postgres, runs):
    heading("Draining the layered graph, 1 task a call", "Tasks", "Tasks/s", "Against 1,000", "Target")
    counts = (1_000, 10_000, 100_000)
    rates = await interleaved(runs, *(partial(rate, postgres, layered(size)) for size in counts))
    for size, found in zip(counts, rates, strict=True):
        row(f"{size:,}", f"{found:,.0f}", *verdict(found / rates[0], least=0.8))


async def peers(postgres, runs):
    from bench.peers import luigi_rate, pgqueuer_enqueue, pgqueuer_rate

    heading("Against the peers", "Work", "Longpole", "Peer", "Ratio", "Target")
    for name, limit, carry, target in (
        ("1 task a call, outcome carried", 1, True, 2),
        ("1 task a call, separate outcome call", 1, False, 1),
        ("10 a call", 10, True, 1),
        ("100 a call", 100, True, 0.5),
    ):
        ours = partial(rate, postgres, layered(100_000, 100 * limit), limit=limit, carry=carry, seconds=SECONDS)
        mine, theirs = await interleaved(runs, ours, partial(pgqueuer_rate, postgres, 100_000, limit, SECONDS))
        row(name, f"{mine:,.0f}/s", f"pgqueuer {theirs:,.0f}/s", *verdict(mine / theirs, least=target))
    for size, target in (1_000, 8), (10_000, 100):
        tasks = layered(size)
        luigis = (partial(luigi_rate, tasks, SECONDS, assistant) for assistant in (False, True))
        mine, workers, assistants = await interleaved(runs, partial(rate, postgres, tasks), *luigis)
        ours = f"1 a call, {size:,} tasks", f"{mine:,.0f}/s"
        row(*ours, f"Luigi's workers {workers:,.0f}/s", *verdict(mine / workers, least=target))
        row(*ours, f"Luigi's assistants {assistants:,.0f}/s", f"{mine / assistants:.2f}x", "")

    async def create():
        async with service(postgres) as (_, http):
            return await http.timed("POST", "/plans", {"tasks": layered(100_000)})

    mine, theirs = await interleaved(runs, create, partial(pgqueuer_enqueue, postgres, 100_000))
    name = "create 100,000 tasks and 200,000 edges"
    row(name, f"{mine:.2f} s", f"pgqueuer {theirs:.2f} s", *verdict(mine / theirs, most=2))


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
    heading("Other set-ups, 1 task a call, 30,000 tasks", "Set-up", "Tasks/s", "Against plain")

    def run(extra=lambda n: {}, **options):
        return partial(rate, postgres, layered(30_000, extra=extra), seconds=SECONDS / 2, **options)

    async def far():
        url = new_database(postgres)
        with _far(url) as relayed:
            found = await run(database=relayed)()
        drop(postgres, url)
        return found

    cases = {
        "plain": run(),
        "every task uses a pool": run(lambda n: {"uses": {"opus": 1}}),
        "every task writes a file": run(lambda n: {"writes": [f"src/{n % 7}/{n % 500}.py"]}),
        "registered agents, `requires`": run(lambda n: {"requires": ["code"]}, agents=True),
        "no `plan` in the dispatch": run(plan=None),
        "a database 1 ms away": far,
        "two replicas on the one plan": run(replicas=2),
    }
    rates = await interleaved(runs, *cases.values())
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
