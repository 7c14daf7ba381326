"""What must not grow with the plan, and what may grow only in line with it."""

import asyncio
from functools import partial
from itertools import count

from bench.plan_files import FILES
from bench.rig import Http, drain, encode, heading, interleaved, layered, row, service, successes, verdict
from tests.support.harness import sql

SMALL, LARGE = 2_000, 200_000
REPEATS = 60


async def _compare(name, small, large):
    a, b = await interleaved(REPEATS, small, large)
    row(name, f"{a * 1000:.2f} ms", f"{b * 1000:.2f} ms", *verdict(b / a, most=1.5))


def dispatch(http, plan, timing="/dispatch", pause=0):
    """Takes a task and finishes it, timing one of the two calls. After a `pause`, no board is carried."""

    async def measure():
        await asyncio.sleep(pause)
        if timing == "/dispatch":
            seconds = await http.timed("POST", "/dispatch", {"plan": plan})
            [job] = http.last()["tasks"]
        else:
            [job] = (await http.post("/dispatch", {"plan": plan}))["tasks"]
        other = await http.timed("POST", f"/plans/{job['plan']}/tasks/{job['id']}/outcome", successes([job])[0])
        return seconds if timing == "/dispatch" else other

    return measure


async def flat(postgres):
    heading("Flat in the plan's size", "Call", f"{SMALL:,} tasks", f"{LARGE:,} tasks", "Ratio", "Target")
    async with service(postgres) as (_, a), service(postgres) as (_, b):
        sides = ((a, SMALL), (b, LARGE - 2 * REPEATS))
        for http, size in sides:
            await http.post("/plans", {"id": "p", "tasks": layered(size)})
        await _compare("dispatch", dispatch(a, "p"), dispatch(b, "p"))
        await _compare("dispatch, with no board carried", dispatch(a, "p", pause=0.04), dispatch(b, "p", pause=0.04))
        await _compare("an outcome", dispatch(a, "p", "outcome"), dispatch(b, "p", "outcome"))
        numbers = count()
        for name, method, path, body in (
            ("one task", "GET", "/tasks/t1500", None),
            ("the plan's counts", "GET", "", None),
            ("a page of tasks", "GET", "/tasks?cursor=1000", None),
            ("a page of blocked tasks", "GET", "/tasks?status=blocked", None),
            ("a page of edges", "GET", "/edges", None),
            ("a page of events", "GET", "/events?after=100", None),
            ("a page of rounds", "GET", "/rounds", None),
            ("explain", "GET", "/explain", None),
            ("explain a ready task", "GET", "/tasks/t199/explain", None),
            ("change a title", "PATCH", "/tasks/t1500", lambda: {"title": f"New {next(numbers)}"}),
            ("add a task that changes no rank", "POST", "/tasks", lambda: {"depends_on": ["t1"]}),
        ):
            calls = [lambda h=h, m=method, p=path, b=body: h.timed(m, f"/plans/p{p}", b and b()) for h in (a, b)]
            await _compare(name, *calls)

        held = {
            "a full pool": {"uses": {"one": 1}},
            "one path": {"writes": ["src"]},
            "a capability": {"requires": ["x"]},
        }
        for number, (name, need) in enumerate(held.items()):
            for http, size in sides:
                await http.call("PUT", "/pools/one", {"capacity": 1})
                free = max(size // 100, REPEATS + 1)
                tasks = [{"id": n, **(need | {"priority": 1} if n >= free else {})} for n in range(size)]
                await http.post("/plans", {"id": number, "tasks": tasks})
                await http.post("/dispatch", {"plan": number})
            await _compare(f"dispatch, 99% held back by {name}", dispatch(a, number), dispatch(b, number))


async def crowded(postgres):
    heading("Flat in what else the database holds", "Dispatch", "Few", "Many", "Ratio", "Target")
    async with service(postgres) as (small, a), service(postgres) as (big, b):
        for http, plans in (a, 10), (b, 1_000):
            for n in range(plans):
                await http.post("/plans", {"id": n, "tasks": [{"id": m} for m in range(REPEATS + 1)]})
        await _compare("with no `plan`: 10 and 1,000 active plans", dispatch(a, None), dispatch(b, None))

        for http, running in (a, 10), (b, 1_000):
            tasks = [{"id": n, "writes": [f"src/{n % 7}/{n}.py"]} for n in range(2_000)]
            await http.post("/plans", {"id": "paths", "tasks": tasks})
            await http.post("/dispatch", {"plan": "paths", "limit": running})
        await _compare("10 and 1,000 running tasks hold paths", dispatch(a, "paths"), dispatch(b, "paths"))

        await b.post("/plans", {"id": "past", "tasks": [{"id": m} for m in range(LARGE)]})
        await drain([big], "past", limit=250)
        sql(postgres, "CHECKPOINT")
        a = await Http.open(small.port)  # the service has closed the idle one
        for http in (a, b):
            await http.post("/plans", {"id": "p", "tasks": layered(SMALL)})
        await _compare(f"after none and {LARGE:,} finished tasks", dispatch(a, "p"), dispatch(b, "p"))


async def linear(postgres, size=100_000):
    heading(f"Whole-plan work at {size:,} tasks", "Work", "Time", "Creating that plan", "Ratio", "Target")
    async with service(postgres) as (_, http):

        async def create(tasks, **fields):
            await http.call("DELETE", "/plans/p") if (await http.call("GET", "/plans"))["total"] else None
            return await http.timed("POST", "/plans", {"id": "p", "tasks": tasks, **fields})

        async def show(name, method, path, body=None):
            seconds = await http.timed(method, f"/plans/p{path}", body)
            row(name, f"{seconds:.2f} s", f"{made:.2f} s", *verdict(seconds / made, most=2))

        async def report(name, status):
            [job] = (await http.post("/dispatch", {"plan": "p"}))["tasks"]
            await show(name, "POST", f"/tasks/{job['id']}/outcome", {"lease": job["lease"], "status": status})

        tasks = layered(size, extra=lambda n: {"depends_on": ["root"]} if n < 100 else {})
        made = await create([{"id": "root"}, *tasks])
        await show("the first explain", "GET", "/explain")
        await show("explain the last task", "GET", f"/tasks/t{size - 1}/explain")
        await show("batches", "GET", "/batches")
        await show("a day", "GET", "/days/2100-01-01")
        await show("export a snapshot", "GET", "/export")
        await show("export Markdown", "GET", "/export?format=markdown")
        await show("a search of titles that finds nothing", "GET", "/search?q=none")
        await show("optimize", "POST", "/optimize")
        sinks = sorted({task["id"] for task in tasks}.difference(*(task["depends_on"] for task in tasks)))
        await show("an edit that changes every rank", "POST", "/tasks", {"depends_on": sinks, "priority": 1})
        await report("a failure that strands everything", "failed")
        await show("retrying it", "POST", "/retry")
        await show("switching to `most_dependents`", "PATCH", "", {"policy": "most_dependents"})
        await show("adding a task under `most_dependents`", "POST", "/tasks", {"depends_on": ["t1"]})
        await show("cancel", "POST", "/cancel")
        await show("delete", "DELETE", "")

        made = await create(layered(size, extra=lambda n: {"estimate_seconds": 1 + n % 90}), state="draft")
        await show("freeze", "POST", "/freeze")
        await show("a forecast", "GET", "/forecast?slots=8")
        made = await create([{"id": "root"}, *({"id": n, "depends_on": ["root"]} for n in range(size))])
        await report("a fan-out", "succeeded")
        made = await create([*({"id": n} for n in range(size)), {"id": "sink", "depends_on": list(range(size))}])
        await report("one success of a fan-in", "succeeded")
        await show("explain the sink of a fan-in", "GET", "/tasks/sink/explain")


async def importers(postgres, runs):
    heading("Importing", "Format", "Tasks", "Import", "`POST /plans`", "Ratio", "Target")
    async with service(postgres) as (_, http):
        for name, write in FILES.items():
            for size in (100, 10_000):
                data = write(size)
                await http.send("POST", "/plans/import?id=model", data)
                saved = await http.call("GET", "/plans/model/export")
                await http.call("DELETE", "/plans/model")
                body = encode({"tasks": saved["source"]["tasks"]})
                calls = partial(http.timed, "POST", "/plans/import", data), partial(http.timed, "POST", "/plans", body)
                imported, posted = await interleaved(runs * (5 if size == 100 else 1), *calls)
                times = f"{imported * 1000:,.0f} ms", f"{posted * 1000:,.0f} ms"
                row(name, f"{size:,}", *times, *verdict(imported / posted, most=10))
