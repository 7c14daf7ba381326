"""pgqueuer on the same Postgres, and Luigi's scheduler, each driven by WORKERS workers."""

import asyncio
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlencode

import asyncpg
from pgqueuer import AsyncpgDriver, Queries
from pgqueuer.ports.repository import EntrypointExecutionParameter
from psycopg.conninfo import conninfo_to_dict

from bench.rig import WORKERS, Http, decode, drop, encode
from tests.support.harness import new_database


@asynccontextmanager
async def _queues(postgres):
    url = new_database(postgres)
    settings = conninfo_to_dict(url)
    settings["database"] = settings.pop("dbname")
    connections = [await asyncpg.connect(**settings) for _ in range(WORKERS)]
    queues = [Queries(AsyncpgDriver(connection)) for connection in connections]
    await queues[0].install()
    yield queues, connections[0]
    for connection in connections:
        await connection.close()
    drop(postgres, url)


async def _enqueue(queue, size):
    started = time.perf_counter()
    await queue.enqueue(["task"] * size, [b"Task %d" % n for n in range(size)], [0] * size)
    return time.perf_counter() - started


async def pgqueuer_enqueue(postgres, size):
    async with _queues(postgres) as (queues, _):
        return await _enqueue(queues[0], size)


async def pgqueuer_rate(postgres, size, limit, seconds):
    """Each worker dequeues `limit` jobs and marks them done, on a connection of its own."""
    async with _queues(postgres) as (queues, connection):
        await _enqueue(queues[0], size)
        await connection.execute("ANALYZE")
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
        return done / (time.perf_counter() - started)


async def _rpc(http, method, **arguments):
    form = urlencode({"data": encode(arguments)}).encode()
    reply = await http.send("POST", f"/api/{method}", form, "Content-Type: application/x-www-form-urlencoded\r\n")
    return decode(reply)["response"]


async def luigi_rate(tasks, seconds, assistant):
    """Over HTTP against `luigid`, which keeps its state in memory.

    An ordinary worker has declared the graph itself, and is told at each call how much of it is left. An assistant
    takes any task and is spared that count.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        options = ["--address", "127.0.0.1", "--port", str(port), "--state-path", f"{folder}/state"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([Path(sys.executable).with_name("luigid"), *options], cwd=folder, **quiet) as luigid:
            try:
                return await _drain_luigi(port, tasks, seconds, assistant)
            finally:
                luigid.kill()


async def _drain_luigi(port, tasks, seconds, assistant):
    clients = []
    for _ in range(200):
        try:
            clients = [await Http.open(port) for _ in range(WORKERS)]
            break
        except OSError:
            await asyncio.sleep(0.1)
    for name in ["planner"] if assistant else [f"worker-{n}" for n in range(WORKERS)]:
        for task in tasks:
            await _rpc(clients[0], "add_task", worker=name, task_id=task["id"], deps=task["depends_on"])
    done, started = 0, time.perf_counter()

    async def work(http, name):
        nonlocal done
        while done < len(tasks) and time.perf_counter() - started < seconds:
            if task := (await _rpc(http, "get_work", worker=name, assistant=assistant, current_tasks=[]))["task_id"]:
                await _rpc(http, "add_task", worker=name, task_id=task, status="DONE", assistant=assistant)
                done += 1

    await asyncio.gather(*(work(http, f"worker-{n}") for n, http in enumerate(clients)))
    for http in clients:
        http.close()
    return done / (time.perf_counter() - started)
