"""The one order among plans: who gets a worker or a pool, and what a plan that is held back costs."""

import cProfile
import random
from collections import Counter
from statistics import fmean

import pytest

from longpole.core.dispatch import across_plans
from longpole.core.dispatch.rounds import Request
from longpole.core.model import Agent, Pool
from longpole.core.scheduling.scene import Ask
from tests.support.memory_plan import MemoryPlan, new_world

GPU = {"uses": {"gpu": 1}}


class Service:
    def __init__(self, **pools):
        self.world, self.plans = new_world(**pools), {}

    def add(self, name, size=1, needs=None, **settings):
        tasks = [f"t{n}" for n in range(size)]
        self.plans[name] = MemoryPlan(
            " ".join(tasks), dict.fromkeys(tasks, needs or {}), world=self.world, id=name, **settings
        )
        return self.plans[name]

    def take(self, limit=1, **ask):
        """The plan and the id of each task that starts."""
        served = across_plans.serve(self.world, Request(Ask(limit, **ask)), None)
        self.world.mark()
        return [(each.board.plan.id, task.id) for each in served for task, _ in each.started]

    def run(self, slots):
        """The plan of each start, where the task that has run longest is the next to end."""
        order, running = [], []
        while running := running + (started := self.take(slots - len(running))):
            order += [plan for plan, _ in started]
            plan, task = running.pop(0)
            self.plans[plan].report(task)
        return order

    def idle(self):
        return across_plans.idle(self.world, Request(Ask(1)), None)[1]


def test_priority_goes_first_then_the_oldest_and_every_fourth_turn_the_longest_wait():
    service = Service()
    for name, priority in ("a", 0), ("b", 0), ("c", 0), ("z", -1), ("u", 1):
        service.add(name, 4, priority=priority)
    assert "".join(service.run(1)) == "uuuu" + "aaab" + "abbc" + "bccc" + "zzzz"


@pytest.mark.parametrize(("needs", "slots"), [({}, 1), ({}, 4), (GPU, 9)], ids=["one slot", "slots", "a pool"])
def test_workspaces_get_even_shares_however_many_plans_each_has(needs, slots):
    service = Service(gpu=3)
    for team, plans, size in ("red", 240, 3), ("blue", 1, 60), ("green", 20, 3):
        for n in range(plans):
            service.add(f"{team} {n}", size, needs, workspace=team)
    shares = Counter(name.split()[0] for name in service.run(slots)[:150])
    assert all(abs(share - 50) <= 3 for share in shares.values()) and len(shares) == 3


def test_what_a_workspace_runs_on_another_pool_does_not_cost_it_this_one():
    service = Service(gpu=4, db=50)
    service.add("other", 50, {"uses": {"db": 1}}, workspace="red")
    assert len(service.take(50)) == 50
    for team in ("red", "blue"):
        service.add(team, 9, GPU, workspace=team)
    assert Counter(plan for plan, _ in service.take(9)) == {"red": 2, "blue": 2}


@pytest.mark.parametrize(("slots", "least"), [(4, 26), (1, 11)])
def test_a_team_with_few_slots_gets_its_share_of_a_rate_and_what_it_leaves_is_used(slots, least):
    service, starts = Service(gpu=Pool("gpu", 60, 60)), Counter()
    red, blue = (service.add(team, 400, GPU, workspace=team) for team in ("red", "blue"))
    for second in range(300):
        if second % 5 == 0:  # blue's tasks take that long
            for task in blue.board.having("running"):
                blue.report(task.id)
            starts["blue"] += len(blue.take(slots))
        starts["red"] += len(red.take(100))
        red.wait(1)
    assert starts["blue"] >= 5 * least and 285 <= starts.total() <= 300


@pytest.mark.parametrize("size", [3, 30])
def test_small_plans_finish_one_after_another(size):
    service = Service(gpu=4)
    for n in range(40):
        service.add(str(n), size, GPU)
    ends = {plan: at for at, plan in enumerate(service.run(8), 1)}
    assert fmean(ends.values()) < 1.25 * fmean(size * n for n in range(1, 41))


def test_new_plans_start_soon_behind_old_and_busy_ones():
    service = Service()
    for name in "abcdxy":
        service.add(name, 100)
    assert {"x", "y"} <= set(service.run(4)[:24])


HOLDS = {
    "a full pool": (GPU, "pool_full"),
    "a missing capability": ({"requires": ["go"]}, "no_eligible_agent"),
    "a path": ({"writes": ["src/a"]}, "path_conflict"),
    "a place kept for a wide task": ({"uses": {"db": 1}}, "reserved"),
    "an approval": ({"needs_approval": True}, "awaiting_approval"),
}


@pytest.mark.parametrize(("needs", "code"), HOLDS.values(), ids=HOLDS)
def test_an_empty_dispatch_takes_no_more_steps_for_more_plans_that_are_held_back(needs, code):
    def steps(plans):
        service = Service(gpu=1, db=2)
        service.add("holder", 1, {"uses": {"gpu": 1, "db": 1}, "writes": ["src"]}).take()
        service.add("wide", 1, {"uses": {"db": 2}})
        for n in range(plans):
            service.add(str(n), 2, needs)
        assert service.take() == [] and service.idle()["reason_counts"][code]
        with cProfile.Profile() as profile:
            service.take(), service.idle()
        service.add("free")
        assert service.take() == [("free", "t0")]
        return sum(entry.callcount for entry in profile.getstats())

    assert steps(300) < 1.2 * steps(20)


def test_a_wide_task_starts_although_small_ones_of_later_plans_keep_every_worker_busy():
    service = Service(gpu=4)
    service.add("first", 4, GPU)
    service.add("wide", 1, {"uses": {"gpu": 4}})
    service.add("later", 100, GPU)
    assert service.run(4).index("wide") < 10


@pytest.mark.parametrize("child", ["its own plan", "a new plan"])
def test_a_handler_that_waits_for_a_task_that_it_added_is_not_deadlocked_by_a_kept_place(child):
    service = Service(gpu=4)
    parent = service.add("parent", 1, GPU)
    assert service.take() == [("parent", "t0")]
    service.add("wide", 1, {"uses": {"gpu": 4}}, priority=1)
    parent.wait(1)
    if child == "a new plan":
        service.add("child", 1, GPU)
    else:
        parent.edit(add_tasks=[{"id": "child", **GPU}])
    assert service.take() == []
    parent.wait(6)
    [(plan, task)] = service.take()
    service.plans[plan].report(task)
    parent.report("t0")
    assert service.take() == [("wide", "t0")]


@pytest.mark.parametrize("seconds", [3, 60, 3_000])
def test_a_wide_task_does_not_starve_while_new_tasks_keep_coming(seconds):
    service, ends, rng = Service(gpu=4), {}, random.Random(0)
    stream = service.add("stream", 3, GPU)
    for step in range(200):
        if step == 1:
            service.add("wide", 1, {"uses": {"gpu": 4}}, priority=1)
        stream.edit(add_tasks=[{"id": f"s{step}", **GPU}])
        started = service.take(4)
        if ("wide", "t0") in started:
            break
        ends |= {task: step + rng.randint(10, 20) for _, task in started}
        for task in [task for task, end in ends.items() if end == step]:
            stream.report(task)
        stream.wait(seconds / 20)
    assert step < 60


def test_an_agent_with_no_room_ends_the_search():
    service = Service()
    for n in range(3):
        service.add(str(n))
    ada = (Agent("ada", max_running=1),)
    assert (len(service.take(3, agents=ada)), service.take(3, agents=ada)) == (1, [])


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        (["needs_person", "waiting", "waiting"], ("waiting", "Plan 1: Why.", {"running": 3})),
        (["finished", "needs_person"], ("needs_person", "Plan 1: Why.", {"running": 2})),
        (["finished"], ("finished", "No plan has work left.", {})),
        ([], ("finished", "No plan has work left.", {})),
    ],
)
def test_a_person_is_needed_only_if_no_plan_can_go_on(states, expected):
    idles = {str(n): {"state": s, "message": "Why.", "reason_counts": {"running": 1}} for n, s in enumerate(states)}
    assert tuple(across_plans.idle_of_all(idles).values()) == expected
