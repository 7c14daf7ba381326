"""Tasks a second, and how busy a pool is kept."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import longpole
from bench import peers
from bench.rig import (
    WORKERS,
    connections,
    create,
    dispatch,
    heading,
    layered,
    on_pool,
    rate,
    replica,
    row,
    successes,
    worker_token,
)

SECONDS = 2  # of a rate
CROWD = 64  # workers
BUSY_SECONDS = 10  # of a busy share
SMALL_PLAN = layered(30, 3, on_pool)
CHAIN = layered(3, 1, on_pool)


def _loaded(n):
    return {"requires": ["code"], **on_pool(n), "writes": [f"src/{n % 7}/{n % 500}.py"]}


async def _rate(rig, plans, tasks, *, replicas=1, agents=False, workers=WORKERS, **fields):
    """With several plans, the workers name none."""
    async with rig.service(pool=workers) as (server, http):
        for n in range(workers * agents):
            await http.call("PUT", f"/agents/agent-{n}", {"capabilities": ["code"]})
        await create(server, plans, tasks)
        measure = partial(
            rate, seconds=rig.seconds(SECONDS), workers=workers, plan="p0" if plans == 1 else None, **fields
        )
        if replicas == 1:
            return await measure([server])
        async with replica(server.database) as (second, _):
            return await measure([server, second])


async def _worker_spans(rig, plans, tasks, pool, task_seconds, seconds, concurrency=None):
    """When each handler of a `longpole.Worker` began and ended."""
    spans = []

    def handler(_):
        began = time.perf_counter()
        time.sleep(task_seconds)
        spans.append((began, time.perf_counter()))
        if len(spans) == plans * len(tasks) or began > spans[0][0] + seconds + task_seconds:
            worker.drain()
        return {"ok": True}

    async with rig.service(pool) as (server, _):
        await create(server, plans, tasks)
        worker = longpole.Worker(concurrency=concurrency or pool, url=server.url, token=worker_token(server))
        with worker.client:
            await asyncio.to_thread(worker.run, handler)
    return spans


async def _dbos_spans(rig, plans, tasks, pool, task_seconds, seconds):
    with rig.database() as url, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(peers.dbos_spans, url, plans, len(tasks), pool, task_seconds, seconds).result()


async def _poller_spans(rig, plans, tasks, pool, task_seconds, seconds):
    """Each plan has a long poll of its own."""
    spans, over = [], asyncio.Event()

    async def work(plan, http):
        jobs = []
        while True:
            reply = await dispatch(http, {"plan": plan, "wait_seconds": 30, "outcomes": successes(jobs)})
            if jobs := reply["tasks"]:
                began = time.perf_counter()
                await asyncio.sleep(task_seconds)
                spans.append((began, time.perf_counter()))
                if len(spans) == plans * len(tasks) or began > spans[0][0] + seconds + task_seconds:
                    over.set()
            elif reply["idle"]["state"] == "finished":
                return

    async with rig.service(pool) as (server, _):
        await create(server, plans, tasks)
        async with connections([server], plans, worker_token(server)) as clients, asyncio.TaskGroup() as group:
            workers = [group.create_task(work(f"p{n}", http)) for n, http in enumerate(clients)]
            await over.wait()
            for worker in workers:
                worker.cancel()
    return spans


async def _small_plans_rate(rig, run):
    spans = await run(rig, rig.size(600), SMALL_PLAN, WORKERS, 0, rig.seconds(SECONDS))
    return len(spans) / (spans[-1][1] - spans[0][0])


async def pgqueuer(rig):
    async def peer(limit=1, size=20_000, workers=WORKERS):
        with rig.database() as url:
            return await peers.pgqueuer_rate(url, rig.size(size), limit, rig.seconds(SECONDS), workers)

    plans, size = rig.size(600), rig.size(20_000)
    cases = {
        f"{plans:,} plans of 30 on one pool, no plan named": partial(_rate, rig, plans, SMALL_PLAN),
        "The same, through one `longpole.Worker`": partial(_small_plans_rate, rig, _worker_spans),
        "One plan": partial(_rate, rig, 1, layered(size)),
        "One plan, loaded": partial(_rate, rig, 1, layered(size, extra=_loaded), agents=True),
        "One plan, 10 a call": partial(_rate, rig, 1, layered(2 * size, rig.size(1_000)), limit=10),
        f"{plans:,} plans of 30, with {CROWD} workers on each side": partial(
            _rate, rig, plans, SMALL_PLAN, workers=CROWD
        ),
    }
    heading("Tasks a second, beside pgqueuer", "Work", "Longpole", "pgqueuer", "Ratio")
    *ours, one, ten, crowd = await rig.medians(
        *cases.values(), peer, partial(peer, 10, 40_000), partial(peer, workers=CROWD)
    )
    for name, mine, theirs in zip(cases, ours, [one] * 4 + [ten, crowd], strict=True):
        row(name, f"{mine:,.0f}", f"{theirs:,.0f}", f"{mine / theirs:.2f}x")


async def dbos(rig):
    heading("Tasks a second, beside DBOS's steps", "Work", "`longpole.Worker`", "DBOS", "Ratio")
    mine, theirs = await rig.medians(*(partial(_small_plans_rate, rig, run) for run in (_worker_spans, _dbos_spans)))
    row(f"{rig.size(600):,} plans of 30", f"{mine:,.0f}", f"{theirs:,.0f}", f"{mine / theirs:.2f}x")


async def pools(rig):
    heading("How busy a pool is kept", "Plans of three tasks", "Pool", "A task", "Workers", "Busy")
    worker = "`Worker(concurrency=18)`", partial(_worker_spans, concurrency=18)
    for plans, pool, task_seconds, (name, run) in (
        (300, 6, 0.25, worker),
        (2_000, 6, 0.25, worker),
        (300, 6, 0.25, ("DBOS", _dbos_spans)),
        (150, 2, 0.2, ("a long poll for each plan", _poller_spans)),
    ):
        spans = await run(rig, rig.size(plans), CHAIN, pool, task_seconds, rig.seconds(BUSY_SECONDS))
        first = min(began for began, _ in spans)
        last = min(first + rig.seconds(BUSY_SECONDS), spans[-1][1])
        busy = sum(max(min(ended, last) - began, 0) for began, ended in spans) / (pool * (last - first))
        row(f"{rig.size(plans):,}", pool, f"{task_seconds} s", name, f"{busy:.0%}")


async def replicas(rig):
    heading("Tasks a second, with the workers shared out between replicas", "Work", "One", "Two", "Ratio")
    for plans, tasks in (rig.size(600), SMALL_PLAN), (1, layered(rig.size(100_000))):
        one, two = await rig.medians(*(partial(_rate, rig, plans, tasks, replicas=count) for count in (1, 2)))
        row(f"{plans:,} plan{'s' * (plans > 1)} of {len(tasks):,}", f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}x")
