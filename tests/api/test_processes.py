"""Long computations run in processes of their own, which end with their caller and with the service."""

import asyncio
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import psutil
import pytest

from longpole.service.runtime import processes
from tests.support.harness import RAW_HEADERS, Api, Server, eventually

# Longest first is not the best order here, and no order meets the bound at which a search stops early.
HARD = [{"id": n, "estimate_seconds": size} for n, size in enumerate([30.5, 30, 20, 20, 20] * 3)]
EXPLAIN = {"name": "explain", "arguments": {"plan": "p", "about": "advice"}}


def jobs(server):
    """The service starts the launcher, that a guard for each job, and the guard the job."""
    found = [psutil.Process(server.process.pid)]
    with suppress(psutil.NoSuchProcess):
        for _ in range(3):
            found = [child for parent in found for child in parent.children()]
        return [job for job in found if job.nice() > psutil.Process().nice() or job.nice() == 19]
    return []


def frozen_job(server):
    """Stopped, so that it cannot end by itself."""
    job = eventually(lambda: jobs(server), 60)[0]
    job.suspend()
    return job


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def slow_plan(api):
    api.plan([{"id": n, "estimate_seconds": 1 + n % 7, "depends_on": [n // 2] * bool(n)} for n in range(400)])


def ask(server, line, body=None):
    sent = json.dumps(body) if body else ""
    headers = f"{RAW_HEADERS}Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n"
    caller = socket.create_connection(("127.0.0.1", server.port))
    caller.sendall(f"{line} HTTP/1.1\r\n{headers}Content-Length: {len(sent)}\r\n\r\n{sent}".encode())
    return caller


@pytest.mark.parametrize(
    "call",
    [
        ["GET /plans/p/advice"],
        ["POST /plans/p/forecast", {"slots": 3}],
        ["POST /mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": EXPLAIN}],
    ],
)
def test_a_job_ends_when_its_caller_leaves(api, server, call):
    slow_plan(api)
    with ask(server, *call):
        job = frozen_job(server)
    eventually(lambda: ended(job))


def test_a_line_of_forecasts_holds_up_no_new_plan(api, server):
    slow_plan(api)
    with ExitStack() as callers:
        for _ in range(6):
            callers.enter_context(ask(server, "GET /plans/p/advice"))
        job = frozen_job(server)
        api.plan(HARD, id="q", max_running=2)
        assert api.get("/plans/q/explain")["search"]["saving_seconds"] > 0
        assert not ended(job)
    eventually(lambda: not jobs(server))


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_no_process_outlives_the_service_and_an_easy_plan_starts_none(database, end):
    with Server(database) as server, Api(server.url) as api, ThreadPoolExecutor() as threads:
        service = psutil.Process(server.process.pid)
        api.plan("A B:A C", id="easy", max_running=2, defaults={"estimate_seconds": 5})
        assert not service.children()
        asked = threads.submit(api.post, "/plans", {"tasks": HARD, "max_running": 2}, expect=503)
        frozen_job(server)
        family = service.children(recursive=True)
        getattr(server.process, end)()
        eventually(lambda: all(map(ended, family)))
        assert (asked.exception() is None) == (end == "terminate")


def test_a_job_that_fails_says_why():
    async def failure(job):
        with pytest.raises(OSError) as raised:
            await processes.run(job, "test", "os", seconds=0.05)
        return str(raised.value)

    async def all_of_them():
        assert "it took over" in await failure(partial(sum, range(10**12)))
        assert "ended with code 3" in await failure(partial(os._exit, 3))
        assert "ValueError: invalid literal" in await failure(partial(int, "x"))

    asyncio.run(all_of_them())
