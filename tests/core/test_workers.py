from datetime import timedelta

import pytest

from longpole.core.explain.past_rounds import Round
from longpole.core.forecast import workers
from longpole.core.model import Agent
from tests.support.memory_plan import START


def asked(minute, running=0, picks=1, **request):
    record = Round(0, 0, 0, {"limit": 1} | request, running, 0, picks=[("t", 1, None)] * picks)
    return START + timedelta(minutes=minute), record


@pytest.mark.parametrize(
    ("case", "rounds", "runners", "slots"),
    [
        ("a worker says its slots", [asked(0, agent="w", slots=4)], ["w"], 4),
        ("it came back with fewer", [asked(0, 0, 8, agent="w", slots=8), asked(1, agent="w", slots=2)], ["w"], 2),
        ("named workers add up", [asked(n, agent=name) for n, name in enumerate("abcabc")], ["c"], 3),
        ("a new name for each task", [asked(10 * n, agent=str(n)) for n in range(9)], ["8"], 1),
        ("unnamed ones count as they overlap", [asked(0, running=n) for n in range(3)], [None] * 3, 3),
        ("one that left hours ago", [asked(0, agent="a"), asked(1, agent="a"), asked(200, agent="b")], ["b"], 1),
        ("one that has long been busy", [asked(0, agent="a", slots=3), asked(200, 1, agent="b")], ["a", "b"], 4),
        ("a registered cap holds", [asked(0, 0, 2, agent="capped", limit=50)], ["capped"] * 2, 2),
    ],
)
def test_the_workers_are_counted_from_the_latest_rounds(case, rounds, runners, slots):
    registered = {"capped": Agent("capped", max_running=2)}
    assert workers.count(rounds[::-1], runners, registered).slots == slots, case
