"""How often the true finish falls under the forecast: `python -m bench.calibration`.

Each run draws a plan, how far its estimates are off, a history to learn from and the true durations.
"""

from random import Random
from statistics import fmean

from bench.order import board_of, model_on
from longpole.core.forecast import estimate as forecast
from longpole.core.forecast.learning import Lessons, Sample, topic_of
from longpole.core.forecast.simulate import places_by, simulate


def one_run(seed, most_tasks):
    """Whether the finish fell under p50, and under p90."""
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
    found = forecast.outlook(model, forecast.beliefs_of(model, Lessons(samples, "")), {}, rng.random, fifo=False)
    seconds = [truly(task["kind"], task["estimate_seconds"]) for task in tasks]
    places = places_by([task.rank for task in model.sources])
    finish = max(simulate(model, places, seconds))
    return finish <= found.p50, finish <= found.p90


def coverage(runs, most_tasks):
    return [fmean(column) for column in zip(*(one_run(seed, most_tasks) for seed in range(runs)), strict=True)]


if __name__ == "__main__":
    print("| Tasks | Runs | Under p50 | Under p90 |\n|---|---|---|---|")
    for runs, most in (400, 30), (200, 300):
        p50, p90 = coverage(runs, most)
        print(f"| {most // 3} to {most} | {runs} | {p50:.0%} | {p90:.0%} |")
