"""How often the true finish falls under the forecast.

A drawn case has a random plan, how far its estimates are off, a history to learn from and the true durations.
A public graph has no estimates: its durations are dealt out again at random, and the history is a sample of them.
"""

from random import Random
from statistics import fmean, median

from bench import graphs
from bench.graphs import board_of, model_on
from bench.rig import heading, row
from longpole.core.forecast import estimate as forecast
from longpole.core.forecast.learning import OWN_PLAN, Lessons, Sample, topic_of
from longpole.core.forecast.remaining import Failures, Remaining
from longpole.core.forecast.simulate import simulate


def judge(model, samples, seconds, rng, failures=None):
    """Whether the finish fell under p50 and under p90, and p50 over the finish."""
    left = Remaining(model, forecast.beliefs_of(model, Lessons(samples, "")), failures=failures or Failures())
    found = forecast.outlook(left, rng.random)
    finish = max(simulate(model, left.positions(), seconds))
    return finish <= found.p50, finish <= found.p90, found.p50 / finish


def drawn(seed, most_tasks, failing=0):
    """`failing` is the chance that an attempt fails, half-way through."""
    rng = Random(seed)
    size, history = rng.randint(most_tasks // 3, most_tasks), rng.choice([10, 30, 100])
    kinds = {kind: (rng.lognormvariate(0, 0.7), rng.uniform(0.2, 0.9)) for kind in ("code", "test", "docs")}

    def truly(kind, estimate):
        bias, sigma = kinds[kind]
        return (estimate or 300) * bias * rng.lognormvariate(0, sigma)

    def guess():
        return rng.uniform(60, 1200) if seed % 2 else None

    tasks = [
        {
            "id": str(n),
            "kind": rng.choice(list(kinds)),
            "estimate_seconds": guess(),
            "depends_on": [str(m) for m in range(n) if rng.random() < 3 / size],
        }
        for n in range(size)
    ]
    model = model_on(board_of(tasks), {}, rng.choice([2, 4, 8, None]))
    topics = {task.terms.kind: topic_of(task.terms, "") for task in model.sources}
    samples = {
        topic: [Sample(truly(kind, estimate := guess()), estimate, None) for _ in range(history)]
        for kind, topic in topics.items()
    }
    seconds = [truly(task["kind"], task["estimate_seconds"]) for task in tasks]
    for n, task in enumerate(tasks):
        while rng.random() < failing:
            seconds[n] += truly(task["kind"], task["estimate_seconds"]) / 2
    failed = sum(rng.random() < failing for _ in range(history))
    return judge(model, samples, seconds, rng, Failures(failed, history - failed, 1, 2))


def public(seed, graph):
    rng, pools = Random(seed), graph.get("pools", {})
    durations = [task["estimate"] for task in graph["tasks"]]
    model = model_on(board_of(graphs.tasks_of(graph, estimates=False), pools), pools, rng.choice([2, 4, 8, None]))
    history = [Sample(seconds, None, None) for seconds in rng.choices(durations, k=rng.choice([10, 30, 100]))]
    return judge(model, {OWN_PLAN: history}, rng.choices(durations, k=len(durations)), rng)


def coverage(results):
    p50, p90, ratios = zip(*results, strict=True)
    return fmean(p50), fmean(p90), median(max(ratio, 1 / ratio) for ratio in ratios)


async def forecasts(rig):
    forecast._CURVE_LOOKS = 0  # the curve is not judged here
    small = [graph for graph in graphs.read(rig.graphs) if len(graph["tasks"]) <= 500]
    heading("Finishes under the forecast", "Durations", "Runs", "Under p50", "Under p90", "p50 is usually off by")
    for name, results in {
        "Lognormal, 10 to 30 tasks": [drawn(seed, 30) for seed in range(rig.size(200))],
        "Lognormal, 100 to 300 tasks": [drawn(seed, 300) for seed in range(rig.size(100))],
        "10 to 30, and 3 attempts in 10 fail": [drawn(seed, 30, 0.3) for seed in range(rig.size(200))],
        "The public graphs' own, shuffled": [public(seed, graph) for seed, graph in enumerate(small * 4)],
    }.items():
        p50, p90, factor = coverage(results)
        row(name, len(results), f"{p50:.0%}", f"{p90:.0%}", f"{factor - 1:.0%}")
