"""`python -m bench [SECTION ...]` prints the tables of docs/performance.md."""

import argparse
import gc
import logging
import resource
import tempfile
from pathlib import Path

import uvloop

from bench import calibration, latency, order, throughput, work
from bench.rig import Rig
from longpole.store import embedded
from tests.support.harness import sql

SECTIONS = {
    section.__name__: section
    for section in (
        *(throughput.pgqueuer, throughput.dbos, throughput.pools, throughput.replicas),
        *(latency.idle, latency.neighbours, latency.agents, latency.memory),
        *(work.work, work.plans, order.order, calibration.forecasts),
    )
}

parser = argparse.ArgumentParser(prog="python -m bench")
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; default: all")
parser.add_argument("--runs", type=int, default=3, help="a rate is the median of this many")
parser.add_argument("--scale", type=float, default=1, help="of every size and time; 0.02 only shows that it runs")
parser.add_argument("--plans", type=Path, nargs="+", default=[], metavar="FILE", help="plan files, for `plans`")
parser.add_argument("--graphs", type=Path, metavar="FOLDER", help="task graphs, for `order` and `forecasts`")
given = parser.parse_args()
if unknown := set(given.sections) - SECTIONS.keys():
    parser.error(f"no such section: {', '.join(unknown)}")
lacking = [name for name in ("plans", "order", "forecasts") if not (given.plans if name == "plans" else given.graphs)]
if named := set(given.sections).intersection(lacking):
    parser.error(f"give --plans or --graphs for: {', '.join(named)}")
logging.getLogger("longpole.worker").setLevel(logging.ERROR)
gc.set_threshold(100_000, 50, 100)  # the client holds large graphs, and must not stall on them
resource.setrlimit(resource.RLIMIT_NOFILE, (10_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

with tempfile.TemporaryDirectory() as folder, embedded.postgres(Path(folder)) as url:
    assert sql(url, "SELECT current_setting('fsync'), current_setting('synchronous_commit')") == [("on", "on")]
    for name in given.sections or [name for name in SECTIONS if name not in lacking]:
        uvloop.run(SECTIONS[name](Rig(url, given.runs, given.scale, given.graphs, given.plans)))
