"""What the benchmarks share: a service, a light HTTP client, plans, workers and tables. All goes through HTTP."""

import asyncio
import os
import secrets
import time
from collections.abc import Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import median

import msgspec

from tests.support.forking import Forked
from tests.support.harness import TOKEN, Server, environment, new_database, sql

WORKERS = 8
encode, decode = msgspec.json.encode, msgspec.json.decode


class Http(asyncio.Protocol):
    """One keep-alive connection. A full client would take much of the two cores that it shares."""

    @classmethod
    async def open(cls, port, token=TOKEN):
        _, http = await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port)
        http.headers = f"Host: localhost\r\nAuthorization: Bearer {token}\r\n"
        return http

    def connection_made(self, transport):
        self.transport, self.reply = transport, None

    def connection_lost(self, _):
        if self.reply and not self.reply.done():
            self.reply.set_exception(ConnectionError())

    def data_received(self, data):
        self.buffer += data
        if self.start is None:
            head, found, _ = self.buffer.partition(b"\r\n\r\n")
            if not found:
                return
            self.start = len(head) + 4
            self.end = self.start + int(head.lower().partition(b"content-length:")[2].partition(b"\r")[0] or 0)
        if len(self.buffer) >= self.end and not self.reply.done():
            self.reply.set_result(self.buffer)

    async def send(self, method, path, data=b"", headers=""):
        self.buffer, self.start, self.reply = bytearray(), None, asyncio.get_running_loop().create_future()
        head = f"{method} {path} HTTP/1.1\r\n{self.headers}{headers}Content-Length: {len(data)}\r\n\r\n"
        self.transport.write(head.encode() + data)
        reply = await self.reply
        assert reply[9] == ord("2"), bytes(reply[:600])
        return reply[self.start :]

    async def call(self, method, path, body=None):
        return decode(await self.send(method, path, b"" if body is None else encode(body)) or b"null")

    async def post(self, path, body=None):
        return await self.call("POST", path, body)

    async def timed(self, method, path, body=None):
        """Seconds, not counting the client's own JSON."""
        data = body if isinstance(body, bytes) else b"" if body is None else encode(body)
        started = time.perf_counter()
        await self.send(method, path, data)
        return time.perf_counter() - started

    def last(self):
        return decode(self.buffer[self.start :])

    def close(self):
        self.transport.close()


@dataclass
class Rig:
    postgres: str
    runs: int
    scale: float
    graphs: Path | None = None
    plans: Sequence[Path] = ()

    def size(self, full):
        return max(round(full * self.scale), 2)

    def seconds(self, full):
        return max(full * self.scale, full / 8)

    @contextmanager
    def database(self):
        url = new_database(self.postgres)
        yield url
        sql(self.postgres, f"DROP DATABASE {sql(url, 'SELECT current_database()')[0][0]} WITH (FORCE)")
        sql(self.postgres, "CHECKPOINT")  # or the next measure would pay for this one's writes

    @asynccontextmanager
    async def service(self, pool=WORKERS):
        """A new service on a new database, with the pool `model`, and a connection to it."""
        with self.database() as url:
            async with replica(url) as (server, http):
                await http.call("PUT", "/pools/model", {"capacity": pool})
                yield server, http

    async def medians(self, *measures):
        """They take turns, so that a slow moment hits them alike."""
        results = [[await measure() for measure in measures] for _ in range(self.runs)]
        return [median(column) for column in zip(*results, strict=True)]


@asynccontextmanager
async def replica(database, **options):
    with Server(database, LONGPOLE_LOG_LEVEL="warning", **options) as server:
        http = await Http.open(server.port)
        try:
            yield server, http
        finally:
            http.close()


@asynccontextmanager
async def connections(servers, count=WORKERS, token=TOKEN):
    """Shared out among the servers."""
    clients = [await Http.open(servers[n % len(servers)].port, token) for n in range(count)]
    try:
        yield clients
    finally:
        for http in clients:
            http.close()


def worker_token(server):
    """A stored one, as real workers have."""
    args = ["token", "create", secrets.token_hex(4), "--role", "worker"]
    with open(os.devnull, "w") as unheard:
        command = Forked(args, environment(LONGPOLE_DATABASE_URL=server.database), unheard)
    with command.stdout:
        assert command.wait() == 0
        return command.stdout.read().strip()


async def create(server, count, tasks, **fields):
    """Plans `p0`, `p1` and so on, all with these tasks."""
    numbers = iter(range(count))

    async def post(http):
        for n in numbers:
            await http.post("/plans", {"id": f"p{n}", "tasks": tasks, **fields})

    async with connections([server]) as clients:
        await asyncio.gather(*map(post, clients))


def on_pool(_):
    return {"uses": {"model": 1}}


def layered(size, width=100, extra=lambda n: {}):
    """Each task waits for 1 to 3 tasks of the layer before."""
    rng = Random(size)
    return [
        {
            "id": f"t{n}",
            "title": f"Task {n}",
            "depends_on": [
                f"t{n - n % width - width + m}" for m in rng.sample(range(width), rng.randint(1, min(width, 3)))
            ]
            if n >= width
            else [],
            **extra(n),
        }
        for n in range(size)
    ]


def successes(jobs):
    return [{"lease": job["lease"], "status": "succeeded", "output": {"ok": True}} for job in jobs]


async def dispatch(http, request):
    key = f"Idempotency-Key: {secrets.token_hex(16)}\r\n"
    reply = decode(await http.send("POST", "/dispatch", encode(request), key))
    assert all(each["accepted"] for each in reply["outcomes"])
    return reply


async def rate(servers, seconds, workers=WORKERS, **fields):
    """Tasks a second, until the time is up or nothing is left. `fields` go with each dispatch."""
    done, last = 0, None

    async def work(n, http):
        nonlocal done, last
        request = {"limit": 1, "agent": f"agent-{n}", **fields}
        while request["limit"]:
            request["limit"] *= time.perf_counter() < started + seconds
            reply = await dispatch(http, request)
            if reply["outcomes"]:
                done, last = done + len(reply["outcomes"]), time.perf_counter()
            request |= {"outcomes": successes(reply["tasks"]), "wait_seconds": 0 if reply["tasks"] else 0.2}
            if reply.get("idle", {}).get("state") == "finished":
                return

    async with connections(servers, workers, worker_token(servers[0])) as clients:
        await asyncio.gather(*(dispatch(http, fields | {"limit": 0}) for http in clients))
        started = time.perf_counter()
        await asyncio.gather(*(work(n, http) for n, http in enumerate(clients)))
    return done / (last - started)


def heading(title, *columns):
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
