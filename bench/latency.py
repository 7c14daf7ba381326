"""Waiting, sharing a process with a large plan, and memory."""

import asyncio
import re
import resource
import time
from statistics import median, quantiles

import psutil

from bench.rig import Http, encode, heading, layered, row, service, successes


async def _transactions(http):
    return float(re.search(rb"^longpole_transactions_total (\S+)", await http.send("GET", "/metrics"), re.M)[1])


async def waiting(postgres):
    heading("Waiting", "Measure", "Figure", "Target")
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    async with service(postgres) as (server, here), service(postgres, server.database) as (_, there):
        await here.post(
            "/plans", {"id": "p", "tasks": [{"id": n, "depends_on": [n - 1] * bool(n)} for n in range(102)]}
        )
        jobs, wakes, plain = (await here.post("/dispatch", {"plan": "p"}))["tasks"], [], []
        for _ in range(100):
            waiter = asyncio.create_task(there.post("/dispatch", {"plan": "p", "wait_seconds": 30}))
            await asyncio.sleep(0.03)
            started = time.perf_counter()
            plain.append(await here.timed("POST", f"/plans/p/tasks/{jobs[0]['id']}/outcome", successes(jobs)[0]))
            jobs = (await waiter)["tasks"]
            wakes.append(time.perf_counter() - started)
        figure = f"p50 {median(wakes) * 1000:.1f} ms, {median(wakes) / median(plain):.1f}x the outcome call alone"
        row("from sending an outcome to a waiter's reply on another replica", figure, "10 ms")

        clients = [await Http.open(server.port) for _ in range(1_000)]
        asks = [{"plan": "p", "agent": f"a{n}", "wait_seconds": 60} for n in range(1_000)]
        waiters = [asyncio.create_task(http.post("/dispatch", ask)) for http, ask in zip(clients, asks, strict=True)]
        await asyncio.sleep(3)
        process = psutil.Process(server.process.pid)
        process.cpu_percent()
        await asyncio.sleep(10)
        row("CPU with 1,000 idle waiters", f"{process.cpu_percent():.1f}% of a core", "2%")
        before = await _transactions(here)
        await here.post("/plans/p/tasks", {})
        await asyncio.wait(waiters, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.sleep(0.2)
        row("rounds that one new task then costs", f"{await _transactions(here) - before - 1:.0f}", "about 1")
        for waiter, http in zip(waiters, clients, strict=True):
            waiter.cancel()
            http.close()


async def neighbours(postgres):
    heading("A small plan's dispatch beside a plan of 100,000", "Meanwhile", "p50", "p99", "Longest", "Target for p99")
    async with service(postgres) as (server, http):
        await http.post("/plans", {"id": "small", "tasks": [{"id": n} for n in range(2_000)]})
        tasks = layered(100_000)
        last = [task["id"] for task in tasks[-100:]]
        small = await Http.open(server.port)
        for name, method, path, body in (
            ("nothing", None, None, None),
            ("it is created", "POST", "/plans", encode({"id": "big", "tasks": tasks})),
            ("it is explained", "GET", "/plans/big/explain", None),
            ("every rank changes", "POST", "/plans/big/tasks", {"depends_on": last, "priority": 1}),
        ):
            busy, times = asyncio.ensure_future(http.timed(method, path, body) if method else asyncio.sleep(1)), []
            while not busy.done():
                times.append(await small.timed("POST", "/dispatch", {"plan": "small"}))
                await small.post("/dispatch", {"limit": 0, "outcomes": successes(small.last()["tasks"])})
                await asyncio.sleep(0.005)
            await busy
            figures = median(times), quantiles(times, n=100, method="inclusive")[-1], max(times)
            row(name, *(f"{each * 1000:.0f} ms" for each in figures), "100 ms" + ", **missed**" * (figures[1] > 0.1))
        small.close()


async def memory(postgres):
    heading("Memory of a server process", "When", "Resident", "Target")
    async with service(postgres) as (server, http):
        process, peak = psutil.Process(server.process.pid), 0

        async def watch():
            nonlocal peak
            while True:
                peak = max(peak, process.memory_info().rss)
                await asyncio.sleep(0.02)

        async def rest(when):
            await asyncio.sleep(5)
            resident = process.memory_info().rss / 1e6
            row(f"at rest{when}", f"{resident:.0f} MB", "150 MB" + ", **missed**" * (resident > 150))

        for size in (1_000, 100_000):
            await http.post("/plans", {"id": size, "tasks": layered(size)})
            await http.call("GET", f"/plans/{size}/explain")
            await rest(f", once {size:,} tasks are created and explained")
        tasks = layered(199_999, extra=lambda n: {"depends_on": [f"t{n - 101 + m}" for m in range(5) if n > 100]})
        watcher = asyncio.create_task(watch())
        await http.post("/plans", {"id": "p", "tasks": tasks})
        readers = {
            path: await Http.open(server.port)
            for path in ("explain", "batches", "export?force=true", "days/2100-01-01")
        }
        await asyncio.gather(*(reader.send("GET", f"/plans/p/{path}") for path, reader in readers.items()))
        await http.post("/plans/p/tasks", {"depends_on": ["t199998"], "priority": 1})
        watcher.cancel()
        row(
            "peak: 200,000 tasks and a million edges created, read by four clients at once, edited",
            f"{peak / 1e6:.0f} MB",
            "1 GB",
        )
        await rest(" after that")
