"""The peers, on the same Postgres: pgqueuer, a plain queue, and DBOS, whose workflows have steps."""

import asyncio
import time
import uuid
from datetime import timedelta
from urllib.parse import urlencode

import asyncpg
from pgqueuer import AsyncpgDriver, Queries
from pgqueuer.ports.repository import EntrypointExecutionParameter
from psycopg.conninfo import conninfo_to_dict

_POLL_SECONDS = 0.02  # DBOS's default of 1 s would leave its slots idle


async def pgqueuer_rate(url, size, limit, seconds, workers):
    """Each worker dequeues `limit` jobs and marks them done, on a connection of its own."""
    settings = conninfo_to_dict(url)
    settings["database"] = settings.pop("dbname")
    connections = [await asyncpg.connect(**settings) for _ in range(workers)]
    queues = [Queries(AsyncpgDriver(connection)) for connection in connections]
    await queues[0].install()
    await queues[0].enqueue(["task"] * size, [b"Task %d" % n for n in range(size)], [0] * size)
    await connections[0].execute("ANALYZE")
    entrypoints, done, started = {"task": EntrypointExecutionParameter(0)}, 0, time.perf_counter()

    async def work(queue):
        nonlocal done
        name = uuid.uuid4()
        while time.perf_counter() - started < seconds:
            if not (jobs := await queue.dequeue(limit, entrypoints, name, None, timedelta(hours=1))):
                return
            await queue.log_jobs([(job, "successful", None) for job in jobs])
            done += len(jobs)

    await asyncio.gather(*map(work, queues))
    elapsed = time.perf_counter() - started
    for connection in connections:
        await connection.close()
    return done / elapsed


def dbos_spans(url, workflows, steps, slots, step_seconds, seconds):
    """When each step began and ended. A plan is a workflow, and the pool is a queue that runs `slots` of them at once.

    DBOS is global to its process, so call this in a new one.
    """
    from dbos import DBOS

    settings, spans = conninfo_to_dict(url), []
    address = f"postgresql://{settings.pop('user')}@/{settings.pop('dbname')}?{urlencode(settings)}"
    DBOS(config={"name": "bench", "system_database_url": address, "log_level": "ERROR"})

    @DBOS.step()
    def step():
        began = time.perf_counter()
        time.sleep(step_seconds)
        spans.append((began, time.perf_counter()))
        return {"ok": True}

    @DBOS.workflow()
    def plan():
        for _ in range(steps):
            step()

    DBOS.launch()
    queue = DBOS.register_queue("model", global_concurrency=0, polling_interval_sec=_POLL_SECONDS)
    for _ in range(workflows):
        queue.enqueue(plan)
    assert not spans
    queue.set_global_concurrency(slots)
    while len(spans) < workflows * steps and not (spans and spans[-1][0] > spans[0][0] + seconds + step_seconds):
        time.sleep(0.05)
    found = list(spans)
    queue.set_global_concurrency(0)
    DBOS.destroy(workflow_completion_timeout_sec=5)
    return found
