"""What the benchmarks share: a light HTTP client, the layered graph, workers and tables."""

import asyncio
import secrets
import time
from contextlib import asynccontextmanager
from random import Random
from statistics import median

import msgspec

from longpole.service import tokens
from longpole.store.database import Database
from tests.support.harness import TOKEN, Server, new_database, sql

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


@asynccontextmanager
async def service(postgres, database=None):
    """A fresh service on a fresh database, and a connection to it."""
    url = database or new_database(postgres)
    with Server(url, LONGPOLE_LOG_LEVEL="warning") as server:
        http = await Http.open(server.port)
        try:
            yield server, http
        finally:
            http.close()
    if database is None:
        drop(postgres, url)


def drop(postgres, url):
    sql(postgres, f"DROP DATABASE {sql(url, 'SELECT current_database()')[0][0]} WITH (FORCE)")
    sql(postgres, "CHECKPOINT")


def layered(size, width=100, extra=lambda n: {}):
    """Each task waits for 1 to 3 tasks of the layer before."""
    rng = Random(size)
    return [
        {
            "id": f"t{n}",
            "title": f"Task {n}",
            "depends_on": [f"t{n - n % width - width + m}" for m in rng.sample(range(width), rng.randint(1, 3))]
            if n >= width
            else [],
            **extra(n),
        }
        for n in range(size)
    ]


def successes(jobs):
    return [{"lease": job["lease"], "status": "succeeded", "output": {"ok": True}} for job in jobs]


async def worker_token(url, plan=None):
    db = Database(url)
    async with db.pool:
        return await tokens.create(db, f"bench-{secrets.token_hex(4)}", "worker", plan)


async def drain(servers, *plans, limit=1, carry=True, seconds=1e9, agents=False, on_jobs=None, own_token=False):
    """Tasks per second of WORKERS workers, shared out among the plans, until those are finished or the time is up.

    Like real workers, they send a stored token, and a new Idempotency-Key with each dispatch.
    `own_token` limits the token to the plan.
    """
    token = await worker_token(servers[0].database, plans[0] if own_token else None)
    clients = [await Http.open(servers[n % len(servers)].port, token) for n in range(WORKERS)]
    done, started = 0, time.perf_counter()

    async def work(n, http):
        nonlocal done
        name = f"{'agent' if agents else 'worker'}-{n}"
        request = {"plan": plans[n % len(plans)], "limit": limit, "agent": name, "outcomes": []}
        while request["limit"]:
            request["limit"] = limit * (time.perf_counter() - started < seconds)
            key = f"Idempotency-Key: {secrets.token_hex(16)}\r\n"
            reply = decode(await http.send("POST", "/dispatch", encode(request), key))
            assert all(each["accepted"] for each in reply["outcomes"])
            done += len(reply["outcomes"])
            if on_jobs:
                on_jobs(reply["tasks"])
            request["outcomes"] = successes(reply["tasks"]) if carry else []
            request["wait_seconds"] = 0 if reply["tasks"] else 1
            for job, outcome in () if carry else zip(reply["tasks"], successes(reply["tasks"]), strict=True):
                await http.post(f"/plans/{job['plan']}/tasks/{job['id']}/outcome", outcome)
                done += 1
            if not reply["tasks"] and reply["idle"]["state"] != "waiting":
                return

    await asyncio.gather(*(work(n, http) for n, http in enumerate(clients)))
    elapsed = time.perf_counter() - started
    for http in clients:
        http.close()
    return done / elapsed


async def interleaved(runs, *measures):
    """The median of each measure, taken in turns so that a slow moment hits them alike."""
    results = [[await measure() for measure in measures] for _ in range(runs)]
    return [median(column) for column in zip(*results, strict=True)]


def heading(title, *columns):
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def verdict(ratio, *, least=None, most=None):
    met = ratio >= least if most is None else ratio <= most
    return f"{ratio:.2f}x", f"{'≥' if most is None else '≤'} {least or most}x{'' if met else ', **missed**'}"
