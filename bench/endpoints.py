"""The calls that `scaling` does not time, on a small and a large plan: over HTTP, MCP and the command line."""

import asyncio
import subprocess
import time
from collections import defaultdict
from statistics import median

from bench.rig import encode, heading, layered, row, service, verdict
from bench.scaling import LARGE, SMALL
from tests.support.harness import LONGPOLE, environment

TOURS = 20
VIEWS = (
    *("/health", "/ready", "/whoami", "/metrics", "/", "/plans", "/running", "/pools", "/agents"),
    *(f"/plans/p/{view}" for view in ("attention", "timeline", "drawing", "search?q=t1")),
    "/plans/p/tasks/t1500/explain?round=1",
)
_MCP = "Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n"


class Tour:
    """Makes calls to one service, and keeps their times by name."""

    def __init__(self, server, http):
        self.server, self.http, self.times = server, http, defaultdict(list)

    async def call(self, method, path, body=None, **names):
        self.times[f"`{method} {path}`"].append(await self.http.timed(method, path.format(**names), body))

    async def tool(self, name, **arguments):
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        started = time.perf_counter()
        await self.http.send("POST", "/mcp", encode(body), _MCP)
        self.times[f"MCP `{name}`"].append(time.perf_counter() - started)
        assert not self.http.last()["result"].get("isError"), self.http.last()

    async def command(self, *words):
        started, env = time.perf_counter(), environment(LONGPOLE_URL=self.server.url)
        await asyncio.to_thread(subprocess.run, [*LONGPOLE, *words], env=env, check=True, capture_output=True)
        self.times[f"`longpole {words[0]}`"].append(time.perf_counter() - started)

    async def lease(self):
        return (await self.http.post("/dispatch", {"plan": "p"}))["tasks"][0]["lease"]


async def _look(tour, _):
    for path in VIEWS:
        await tour.call("GET", path)
    await tour.tool("list_plans")
    await tour.tool("explain", plan="p")
    await tour.tool("get_task", plan="p", task="t1500")


async def _type(tour, number):
    if number % 4 == 0:
        for words in (["plans"], ["tasks", "p", "--status", "running"], ["explain", "p"]):
            await tour.command(*words)


async def _change(tour, number):
    """Takes new tasks, which nothing waits for and which go first, through every state."""
    task, other, http = f"x{number}", f"y{number}", tour.http

    async def act(verb, body=None, task=task):
        await tour.call("POST", f"/plans/p/tasks/{{task}}/{verb}", body, task=task)

    async def report(status):
        await http.post(f"/plans/p/tasks/{task}/outcome", {"lease": await tour.lease(), "status": status})

    new = [{"id": name, "priority": 1, "needs_approval": True} for name in (task, other)]
    await tour.call("POST", "/plans/p/changes", {"add_tasks": new})
    await tour.call("POST", "/plans/p/edges", {"task": other, "depends_on": task})
    await tour.call("DELETE", "/plans/p/edges/{task}/{depends_on}", task=other, depends_on=task)
    await act("reject", task=other)
    await act("approve")
    lease = await tour.lease()
    await act("heartbeat", {"lease": lease})
    await act("delegate", {"lease": lease, "task": {}})
    await act("reclaim")
    await report("failed")
    await act("retry")
    await report("failed")
    await tour.call("POST", "/plans/p/retry")
    await report("succeeded")
    await act("reopen")
    await act("skip")
    await tour.call("PATCH", "/plans/p", {"title": task})
    for verb in ("pause", "resume"):
        await tour.call("POST", f"/plans/p/{verb}")
    for path, body in ("/pools/{name}", {"capacity": 1}), ("/agents/{name}", {}):
        for method in ("PUT", "GET", "DELETE"):
            await tour.call(method, path, body if method == "PUT" else None, name="spare")

    await tour.tool("edit_plan", plan="p", add_tasks=[{"id": f"z{number}", "priority": 1}])
    held = {"plan": "p", "task": f"z{number}", "lease": await tour.lease()}
    await tour.tool("heartbeat", **held)
    await tour.tool("report", **held, status="released")
    await tour.tool("take_work", plan="p")
    await tour.tool("steer", plan="p", task=f"z{number}", action="skip")


async def endpoints(postgres):
    heading("The other calls", "Call", f"{SMALL:,} tasks", f"{LARGE:,} tasks", "Ratio", "Target")
    async with service(postgres) as one, service(postgres) as two:
        small, large = Tour(*one), Tour(*two)
        for tour, size in (small, SMALL), (large, LARGE - 3 * TOURS):
            await tour.http.post("/plans", {"id": "p", "tasks": layered(size)})
            await tour.http.post("/dispatch", {"plan": "p", "limit": 8})
        for calls in (_look, _type, _change):
            for number in range(TOURS):
                await calls(small, number)
                await calls(large, number)
    for name, times in small.times.items():
        a, b = median(times), median(large.times[name])
        row(name, f"{a * 1000:.1f} ms", f"{b * 1000:.1f} ms", *verdict(b / a, most=1.5))
