"""What must not slow a dispatch down: plans that are held back, and event streams."""

import asyncio
import resource
from functools import partial
from statistics import mean

from bench.rig import heading, interleaved, layered, row, service, verdict
from bench.scaling import dispatch
from tests.support.harness import RAW_HEADERS

HELD_BACK = {
    "await approval": {"needs_approval": True},
    "wait for a full pool": {"uses": {"opus": 1}},
    "need an agent that is not there": {"requires": ["rust"]},
}


async def idle(postgres):
    heading("An idle dispatch with no `plan`", "Plans that", "10", "400", "1,600", "1,600 against 10", "Target")
    for name, needs in HELD_BACK.items():
        async with service(postgres) as (_, a), service(postgres) as (_, b), service(postgres) as (_, c):
            for http, count in (a, 10), (b, 400), (c, 1_600):
                await http.call("PUT", "/pools/opus", {"capacity": 1})
                for _ in range(count):
                    await http.post("/plans", {"tasks": [{"id": "A", **needs}]})
                await http.post("/dispatch", {"limit": 2})  # fills the pool, and finds what each plan waits for
            times = await interleaved(30, *(partial(http.timed, "POST", "/dispatch", {}) for http in (a, b, c)))
            assert not c.last()["tasks"]
        row(name, *(f"{seconds * 1000:.1f} ms" for seconds in times), *verdict(times[-1] / times[0], most=2))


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
