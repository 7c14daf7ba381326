"""What many plans, or one large one, cost everyone else: time and memory."""

import asyncio
import time
from statistics import median, quantiles

import psutil

from bench.rig import connections, create, encode, heading, layered, on_pool, rate, replica, row, successes

_RELEASED = {"status": "released", "output": None, "retry_after_seconds": 0}  # so that a small plan never ends
_BEAT_SECONDS = 5  # as `Worker` and `work` do


async def _median_ms(http, method, path, body=None):
    """Of 200 calls, or of as many as fit in 3 seconds."""
    times = []
    while len(times) < 200 and sum(times) < 3:
        times.append(await http.timed(method, path, body))
    return median(times) * 1000


async def _idle(rig, plans, needs):
    async with rig.service(pool=1) as (server, http):
        await http.call("PUT", "/agents/coder", {"capabilities": ["code"]})  # or each plan would need a person
        await create(server, plans, layered(3, 1, needs))
        await http.post("/dispatch", {"lease_seconds": 3_600})  # fills the pool, if the tasks use it
        await http.post("/plans", {"tasks": [{"id": n, "needs_approval": True} for n in range(5)]})
        empty = await _median_ms(http, "POST", "/dispatch", {"agent": "writer"})
        assert not http.last()["tasks"]
        return empty, await _median_ms(http, "GET", "/inbox"), len(http.last()["items"])


async def idle(rig):
    few, many = rig.size(20), rig.size(2_000)
    heading("Plans that are held back", "By", "Call", f"{few:,} plans", f"{many:,} plans", "Ratio")
    for name, needs in ("a full pool", on_pool), ("a missing capability", lambda _: {"requires": ["code"]}):
        small, large = [await _idle(rig, plans, needs) for plans in (few, many)]
        calls = "an empty dispatch", f"`/inbox`, with {small[2]} and {large[2]} items"
        for call, before, after in zip(calls, small, large, strict=False):
            row(name, call, f"{before:.2f} ms", f"{after:.2f} ms", f"{after / before:.2f}x")


async def _beside(small, name, work):
    """Time the plan `small`'s dispatches until one has begun after the work's end."""
    busy, times, over = asyncio.ensure_future(work), [], False
    while not over:
        over = busy.done()
        times.append(await small.timed("POST", "/dispatch", {"plan": "small"}))
        [outcome] = successes(small.last()["tasks"])
        times.append(await small.timed("POST", "/dispatch", {"limit": 0, "outcomes": [outcome | _RELEASED]}))
        await asyncio.sleep(0.005)
    took = await busy
    figures = median(times), quantiles(times, n=100, method="inclusive")[-1], max(times)
    row(name, f"{took:.2f} s" if took else "", *(f"{each * 1000:.0f} ms" for each in figures))


async def neighbours(rig):
    tasks = layered(rig.size(100_000))
    last = [task["id"] for task in tasks[-100:]]
    heading(f"A small plan's dispatch beside one of {len(tasks):,}", "Meanwhile", "That takes", "p50", "p99", "Longest")
    async with rig.service() as (server, http), connections([server], 1) as [small]:
        await http.post("/plans", {"id": "small", "tasks": layered(30, 3)})
        big, last_task = encode({"id": "big", "tasks": tasks}), {"depends_on": last, "priority": 1}
        await _beside(small, "nothing", asyncio.sleep(1))
        await _beside(small, "it is created", http.timed("POST", "/plans", big))
        await _beside(small, "it is ranked again", http.timed("POST", "/plans/big/tasks", last_task))
        await _beside(small, "it is explained", http.timed("GET", "/plans/big/explain"))
        await _beside(small, "it is forecast", http.timed("POST", "/plans/big/forecast", {"slots": 8}))
        await http.call("DELETE", "/plans/big")
        async with replica(server.database) as (_, other):
            await _beside(small, "another replica creates it", other.timed("POST", "/plans", big))


async def _beat(agents, seconds):
    """Each agent takes a task, and sends three heartbeats. They are spread evenly over the interval."""

    async def agent(n, http):
        await asyncio.sleep(seconds * n / len(agents))
        [job] = (await http.post("/dispatch", {"plan": f"p{n // 10}"}))["tasks"]
        for _ in range(3):
            await asyncio.sleep(seconds)
            await http.post(f"/plans/{job['plan']}/tasks/{job['id']}/heartbeat", {"lease": job["lease"]})

    started = time.perf_counter()
    await asyncio.gather(*(agent(n, http) for n, http in enumerate(agents)))
    return time.perf_counter() - started


async def agents(rig):
    heading("A small plan's dispatch beside busy agents", "Meanwhile", "That takes", "p50", "p99", "Longest")
    count = rig.size(5_000)
    async with rig.service() as (server, http), connections([server], count) as busy:
        await http.post("/plans", {"id": "small", "tasks": layered(30, 3)})
        await create(server, count // 10 + 1, layered(10))
        await _beside(http, f"{count:,} agents send heartbeats", _beat(busy, rig.seconds(_BEAT_SECONDS)))


async def memory(rig):
    heading("A replica that starts", "Plans of 20", "Until `/ready`", "Until a first task", "Resident, after work")
    for plans in 1, rig.size(10_000):
        with rig.database() as url:
            async with replica(url) as (server, http):
                await http.call("PUT", "/pools/model", {"capacity": 8})
                await create(server, plans, layered(20, 3, on_pool))
            started = time.perf_counter()
            async with replica(url, fresh=True) as (server, http):
                await http.call("GET", "/ready")
                ready = time.perf_counter() - started
                [job] = (await http.post("/dispatch", {}))["tasks"]
                working = time.perf_counter() - started
                await http.post("/dispatch", {"limit": 0, "outcomes": successes([job])})
                await rate([server], rig.seconds(2))
                process = psutil.Process(server.process.pid)
                resident = sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
        row(f"{plans:,}", f"{ready:.1f} s", f"{working:.1f} s", f"{resident / 1e6:.0f} MB")
