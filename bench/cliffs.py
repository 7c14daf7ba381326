"""What must not slow a dispatch down: plans that wait for a person, and event streams."""

import asyncio
import resource
from functools import partial
from statistics import mean

from bench.rig import heading, interleaved, layered, row, service, verdict
from bench.scaling import dispatch
from tests.support.harness import RAW_HEADERS


async def idle(postgres):
    heading("An idle dispatch with no `plan`", "Plans that await approval", "Time", "Against 10", "Target")
    counts = (10, 400, 1_600)
    async with service(postgres) as (_, a), service(postgres) as (_, b), service(postgres) as (_, c):
        for http, count in zip((a, b, c), counts, strict=True):
            for _ in range(count):
                await http.post("/plans", {"tasks": [{"id": "A", "needs_approval": True}]})
        times = await interleaved(60, *(partial(http.timed, "POST", "/dispatch", {}) for http in (a, b, c)))
        assert c.last()["idle"]["state"] == "needs_person"
    for count, seconds in zip(counts, times, strict=True):
        row(f"{count:,}", f"{seconds * 1000:.1f} ms", *verdict(seconds / times[0], most=2))


class _Stream(asyncio.Protocol):
    """Reads a plan's events, and keeps only the status and the end of what came."""

    status = tail = b""

    def connection_made(self, transport):
        transport.write(f"GET /plans/p/events HTTP/1.1\r\n{RAW_HEADERS}Accept: text/event-stream\r\n\r\n".encode())

    def data_received(self, data):
        self.status, self.tail = self.status or data[9:12], (self.tail + data[-100:])[-100:]


async def streams(postgres, calls=500):
    heading("A plan's dispatch beside its event streams", "Streams", "Mean time", "Against none", "Target")
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    async with service(postgres) as (server, http):
        await http.post("/plans", {"id": "p", "tasks": layered(4 * calls)})
        connect = partial(asyncio.get_running_loop().create_connection, _Stream, "127.0.0.1", server.port)
        measure, readers, times = dispatch(http, "p"), [], []

        async def caught_up():
            last = b"id: %d\n" % (await http.call("GET", "/plans/p"))["last_seq"]
            async with asyncio.timeout(120):
                while not all(last in reader.tail for _, reader in readers):
                    assert {reader.status for _, reader in readers} <= {b"", b"200"}
                    await asyncio.sleep(0.1)

        for count in (0, 200, 1_500):
            readers += await asyncio.gather(*(connect() for _ in range(count - len(readers))))
            await caught_up()
            times.append(mean([await measure() for _ in range(calls)]))
            await caught_up()
            target = verdict(times[-1] / times[0], most=3) if count == 200 else (f"{times[-1] / times[0]:.2f}x", "")
            row(f"{count:,}", f"{times[-1] * 1000:.2f} ms", *target)
        for transport, _ in readers:
            transport.close()
