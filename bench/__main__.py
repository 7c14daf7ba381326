"""`python -m bench [SECTION ...] [--graphs FOLDER]` prints the tables of docs/performance.md."""

import argparse
import asyncio
import gc
import tempfile
from pathlib import Path

import uvloop

from bench import cliffs, endpoints, latency, scaling, throughput, work
from bench.rig import heading, row, service
from longpole.store import embedded
from tests.support.harness import sql


async def _work(postgres):
    heading("`longpole work`", "A trivial command alone", "Under `work`", "Added to a task", "Target")
    async with service(postgres) as (server, _):
        found = await asyncio.to_thread(work.overhead, server.url)
    row(f"{found['direct_ms']:.1f} ms", f"{found['work_ms']:.1f} ms", f"{found['added_ms']:.1f} ms", "10 ms")


SECTIONS = {
    "sizes": lambda postgres, given: throughput.sizes(postgres, given.runs),
    "graphs": lambda postgres, given: throughput.graphs(postgres, given.graphs),
    "peers": lambda postgres, given: throughput.peers(postgres, given.runs),
    "luigi": lambda postgres, _: throughput.luigi(postgres),
    "setups": lambda postgres, given: throughput.setups(postgres, given.runs),
    "flat": lambda postgres, _: scaling.flat(postgres),
    "endpoints": lambda postgres, _: endpoints.endpoints(postgres),
    "crowded": lambda postgres, _: scaling.crowded(postgres),
    "idle": lambda postgres, _: cliffs.idle(postgres),
    "streams": lambda postgres, _: cliffs.streams(postgres),
    "linear": lambda postgres, _: scaling.linear(postgres),
    "importers": lambda postgres, given: scaling.importers(postgres, given.runs),
    "waiting": lambda postgres, _: latency.waiting(postgres),
    "neighbours": lambda postgres, _: latency.neighbours(postgres),
    "memory": lambda postgres, _: latency.memory(postgres),
    "work": lambda postgres, _: _work(postgres),
    "soak": lambda postgres, _: throughput.soak(postgres),
}

parser = argparse.ArgumentParser(prog="python -m bench")
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; default: all but soak")
parser.add_argument("--graphs", metavar="FOLDER", help="task graphs for the section `graphs`; see bench/order.py")
parser.add_argument("--runs", type=int, default=3, help="each figure is the median of this many")
given = parser.parse_args()
if unknown := set(given.sections) - SECTIONS.keys():
    parser.error(f"no such section: {', '.join(unknown)}")
gc.set_threshold(100_000, 50, 100)  # the client holds large graphs, and must not stall on them

with tempfile.TemporaryDirectory() as folder, embedded.postgres(Path(folder)) as url:
    assert sql(url, "SELECT current_setting('fsync'), current_setting('synchronous_commit')") == [("on", "on")]
    for section in given.sections or [name for name in SECTIONS if name != "soak"]:
        if section != "graphs" or given.graphs:
            uvloop.run(SECTIONS[section](url, given))
