from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.support.harness import codes, graph, ids


def many(count, prefix="t", **fields):
    return [{"id": f"{prefix}{n}", **fields} for n in range(count)]


def test_a_job_brings_its_context_and_inputs_through_milestones(api):
    phase = {"milestone": True, "title": "Phase", "description": "Phase text", "group": "epic"}
    tasks = graph(
        "A B M:A epic:phase phase:C C:M,B",
        M={"milestone": True},
        epic={"milestone": True, "title": "Epic"},
        phase=phase,
        C={"group": "phase", "description": "Do it", "metadata": {"k": [1]}},
    )
    api.plan(tasks, description="Plan text")
    outcomes = [{"lease": job["lease"], "status": "succeeded", "output": {"from": job["id"]}} for job in api.take(2)]
    [job] = api.take(outcomes=outcomes)
    assert job["context"] == "Plan text\n\n# Epic\n\n# Phase\n\nPhase text"
    assert job["inputs"] == {"A": {"from": "A"}, "B": {"from": "B"}}
    assert (job["description"], job["metadata"]) == ("Do it", {"k": [1]})


def test_inputs_past_16_kb_are_named_and_left_out(api):
    api.plan("A B C D E:A,B,C,D")
    for job, size in zip(api.take(4), (20_000, 9_000, 9_000, 0), strict=True):
        api.report(job, output="x" * size or None)
    [job] = api.take()
    assert (list(job["inputs"]), job["inputs_omitted"]) == (["B"], ["A", "C"])


def test_a_refused_outcome_spoils_neither_the_others_nor_the_dispatch(api):
    api.plan("A B C")
    api.plan("X", id="q")
    a, b = api.take(2)
    [x] = api.take(plan="q")
    outcomes = [
        {"lease": "nonsense", "status": "succeeded"},
        {"lease": a["lease"], "status": "succeeded"},
        {"lease": b["lease"], "status": "succeeded", "output": "x" * 300_000},
        {"lease": x["lease"], "status": "succeeded"},
    ]
    api.dispatch("ghost", outcomes=outcomes, expect=404)
    assert api.statuses("q") == {"X": "running"}
    reply = api.dispatch(outcomes=outcomes)
    assert [each["code"] for each in reply["outcomes"]] == ["stale_lease", None, "too_large", None]
    assert (ids(reply["tasks"]), api.statuses("q")) == (["C"], {"X": "succeeded"})


def test_a_dry_run_decides_the_same_and_changes_nothing(api):
    api.plan("A B:A")
    outcomes = [{"lease": api.take()[0]["lease"], "status": "succeeded", "output": 1}]
    before = api.get("/plans/p/export")
    [job] = api.take(outcomes=outcomes, dry_run=True)
    assert (job["id"], job["lease"], job["inputs"]) == ("B", None, {"A": 1})
    assert api.get("/plans/p/export") == before


def test_a_repeat_with_the_key_gets_the_same_leases_while_they_live(api, other, clock):
    api.plan(many(8))
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda client: client.dispatch(limit=2, key="k", agent="a"), [api, other] * 4))
    assert all(reply == replies[0] for reply in replies)
    assert api.get("/plans/p")["counts"]["running"] == 2
    assert api.dispatch(limit=3, key="k", agent="a", expect=422)["code"] == "idempotency_mismatch"
    assert ids(api.take(2, key="k", agent="b")) == ["t2", "t3"]

    api.report(replies[0]["tasks"][0])
    assert api.take(2, key="k", agent="a") == replies[0]["tasks"][1:]
    clock.advance(24 * 3600 + 1)
    assert [job["attempt"] for job in api.take(2, key="k", agent="a")] == [2, 2]


def test_a_key_covers_a_dispatch_across_plans_with_its_outcomes(api, other):
    for name in "pq":
        api.plan("A B:A", id=name)
    outcomes = [{"lease": api.take()[0]["lease"], "status": "succeeded"}]
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda c: c.dispatch(None, limit=5, key="k", outcomes=outcomes), [api, other] * 3))
    assert all(reply["tasks"] == replies[0]["tasks"] and reply["outcomes"][0]["accepted"] for reply in replies)
    assert sorted((job["plan"], job["id"]) for job in replies[0]["tasks"]) == [("p", "B"), ("q", "A")]
    api.plan("N", id="new")
    assert api.take(5, None, key="k", outcomes=outcomes) == replies[0]["tasks"]


@pytest.mark.parametrize("plan", ["p", None])
def test_a_used_key_refuses_another_request_whatever_its_outcomes(api, plan):
    api.plan("A B")
    api.plan("X", id="q")
    old, new = ({"lease": api.take(plan=name)[0]["lease"], "status": "succeeded"} for name in "pq")
    first = api.dispatch(plan, key="k", outcomes=[old])
    for outcomes in [old], [new], [old, new]:
        assert api.dispatch(plan, key="k", limit=2, outcomes=outcomes, expect=422)["code"] == "idempotency_mismatch"
    assert api.statuses("q") == {"X": "running"}
    assert api.dispatch(plan, key="k", outcomes=[old]) == first


def test_an_empty_dispatch_does_not_use_up_its_key(api):
    api.plan([])
    assert api.dispatch(key="k")["idle"]["state"] == "waiting"
    api.post("/plans/p/tasks", {"id": "A"})
    assert ids(api.take(key="k")) == ["A"]


def test_across_plans_priority_comes_first_then_age(api):
    api.plan(many(3), id="old")
    api.plan(many(3), id="new")
    api.plan(many(1), id="urgent", priority=1)
    api.plan(many(1), id="far", workspace="other", priority=-1)
    assert [api.take(plan=None)[0]["plan"] for _ in range(3)] == ["urgent", "old", "old"]
    assert sorted(job["plan"] for job in api.take(2, None)) == ["new", "old"]
    assert [job["plan"] for job in api.take(9, None, workspace="other")] == ["far"]


def test_across_plans_the_idle_state_sums_up_all_of_them(api):
    assert api.dispatch(None)["idle"]["state"] == "finished"
    api.plan(graph("A", A={"needs_approval": True}), priority=1)
    assert api.dispatch(None)["idle"]["state"] == "needs_person"
    api.plan("B", id="q")
    assert ids(api.take(plan=None)) == ["B"]
    assert api.dispatch(None)["idle"]["state"] == "waiting"


@pytest.mark.parametrize("need", [{"uses": {"opus": 1}}, {"writes": ["src/a.py"]}])
def test_1000_held_back_tasks_do_not_hide_the_one_that_can_run(api, need):
    api.put("/pools/opus", {"capacity": 1})
    api.plan([*many(1001, priority=1, **need), {"id": "low"}])
    [holder] = api.take()
    assert api.explain()["next"] == ["low"]
    assert ids(api.take()) == ["low"]
    idle = api.dispatch()["idle"]
    assert (idle["state"], max(idle["reason_counts"].values())) == ("waiting", 1000)
    assert len(api.pages("/plans/p/explain", "tasks", page_size=300)) == 1002
    api.report(holder)
    assert ids(api.take(5)) == ["t1"]


def test_a_task_leaves_its_lane_when_its_needs_change(api):
    api.plan(many(100, needs_approval=True) + many(100, "r", requires=["rust"]))
    assert api.take() == []
    api.act("t70", "approve")
    api.patch("/plans/p/tasks/r80", {"requires": []})
    assert ids(api.take(5)) == ["t70", "r80"]
    assert ids(api.take(2, capabilities=["rust"])) == ["r0", "r1"]


def test_a_pool_is_shared_by_plans_and_shrinking_it_interrupts_nothing(api):
    api.put("/pools/opus", {"capacity": 3})
    api.plan(graph("A", A={"uses": {"opus": 2}}), id="q")
    api.plan(
        graph("big small huge", big={"uses": {"opus": 2}}, small={"uses": {"opus": 1}}, huge={"uses": {"opus": 4}})
    )
    api.take(plan="q")
    assert ids(api.take(3)) == ["small"]
    found = api.explain()["by_id"]
    [full] = found["big"]["reasons"]
    assert (full["code"], sorted(zip(full["plans"], full["tasks"], strict=True))) == (
        "pool_full",
        [("p", "small"), ("q", "A")],
    )
    assert codes(found["huge"]) == ["exceeds_pool"]
    assert api.put("/pools/opus", {"capacity": 1})["in_use"] == 3
    assert api.delete("/pools/opus", expect=409)["code"] == "pool_in_use"


@pytest.mark.parametrize(
    ("first", "second", "collide"),
    [
        ({"writes": ["src"]}, {"reads": ["src/a.py"]}, True),
        ({"reads": ["src/a.py"]}, {"writes": ["src/"]}, True),
        ({"reads": ["src"]}, {"writes": ["src/a/b.py"]}, True),
        ({"reads": ["src"]}, {"reads": ["src/a.py"]}, False),
        ({"writes": ["src"]}, {"writes": ["src2"]}, False),
        ({"writes": ["src/a.py"]}, {"writes": ["src/b.py"]}, False),
        ({"writes": ["./SRC//x/../a.py"]}, {"writes": ["src\\A.py"]}, True),
        ({"writes": ["caf\u00e9"]}, {"writes": ["CAFE\u0301"]}, True),
        ({"writes": ["src/**/*.py"]}, {"reads": ["src/a.txt"]}, True),
        ({"writes": ["src/a?.py"]}, {"writes": ["docs"]}, False),
        ({"writes": ["*.md"]}, {"reads": ["docs/a"]}, True),
        ({"writes": ["db:users"]}, {"writes": ["db:users"]}, True),
    ],
)
@pytest.mark.parametrize("together", [True, False])
def test_paths_collide_exactly_when_a_writer_overlaps_another_task(api, first, second, collide, together):
    api.plan(graph("A B", A=first, B=second))
    taken = api.take(2) if together else api.take() + api.take()
    assert ids(taken) == (["A"] if collide else ["A", "B"])
    if collide:
        assert [(r["code"], r["tasks"]) for r in api.explain()["by_id"]["B"]["reasons"]] == [("path_conflict", ["A"])]


def test_paths_collide_across_plans_of_one_workspace_only(api):
    for name, workspace in ("p", "shop"), ("q", "shop"), ("r", "blog"):
        api.plan("A", id=name, workspace=workspace, defaults={"writes": ["src"]})
    assert {job["plan"] for job in api.take(3, None)} == {"p", "r"}


def test_a_full_plan_names_who_holds_its_slots(api):
    api.plan("A B C", max_running=2)
    api.take()
    reasons = api.explain()["by_id"]["C"]["reasons"]
    assert [(r["code"], r["tasks"]) for r in reasons] == [("plan_at_capacity", ["A", "B"]), ("outranked", ["B"])]
    assert ids(api.take(5)) == ["B"]


def test_explain_names_the_stall_of_ready_work_that_nobody_asks_for(api, clock):
    api.plan("A B")
    assert "no worker has asked yet" in api.explain()["summary"]
    api.take()
    clock.advance(600)
    assert "no worker has asked for 10 min" in api.explain()["summary"]


def test_any_value_that_was_accepted_can_be_handed_on(api):
    odd = {"huge": -(10**4300 - 1), "tiny": 5e-324, "nul": "\0"}
    api.plan(graph("A B:A", B={"metadata": odd}))
    api.report(api.take()[0], output=odd)
    [job] = api.take()
    assert job["inputs"]["A"] == job["metadata"] == api.task("A")["output"] == odd
    api.post("/plans/import", api.get("/plans/p/export"), id="copy")


@pytest.mark.parametrize(("error", "code"), [("a\0b", "invalid"), ("x" * 300_000, "too_large")], ids=["NUL", "long"])
def test_a_bad_error_text_spoils_only_its_own_outcome(api, error, code):
    api.plan("A B")
    a, b = api.take(2)
    outcomes = [{"lease": a["lease"], "status": "failed", "error": error}, {"lease": b["lease"], "status": "succeeded"}]
    assert [each["code"] for each in api.dispatch(outcomes=outcomes)["outcomes"]] == [code, None]


@pytest.mark.parametrize("where", [{"plan": "p"}, {"plan": None}, {"plan": None, "workspace": "default"}])
@pytest.mark.parametrize("outcome", [{"status": "succeeded"}, {"status": "released", "wait_for": ["B"]}])
def test_a_dry_run_foretells_the_dispatch_with_its_outcomes(api, where, outcome):
    api.plan("A B:A C", max_running=1)
    outcomes = [{"lease": api.take()[0]["lease"], **outcome}]
    dry, real = (api.dispatch(**where, outcomes=outcomes, dry_run=flag) for flag in (True, False))
    assert (ids(dry["tasks"]), dry["outcomes"]) == (ids(real["tasks"]), real["outcomes"])


def test_a_plan_of_another_workspace_is_not_found(api):
    api.plan("A")
    assert api.dispatch(workspace="other", expect=404)["code"] == "plan_not_found"


@pytest.mark.parametrize("milestone", [False, True])
def test_inputs_count_every_prerequisite_that_they_leave_out(api, milestone):
    tasks = many(1200)
    api.plan([*tasks, {"id": "join", "depends_on": ids(tasks), "milestone": milestone}, *graph("last:join")])
    jobs = api.take(600) + api.take(600)
    for half in (jobs[:600], jobs[600:]):
        api.dispatch(limit=0, outcomes=[{"lease": job["lease"], "status": "succeeded", "output": 1} for job in half])
    [job] = api.take()
    assert len(job["inputs"]) + job["inputs_omitted_total"] == 1200


@pytest.mark.parametrize("text", ["null", "NULL", '{"a",\\b}', "[1, 2]", " a\u2028b ", "%(key)s $1 ';--"])
def test_text_that_looks_like_syntax_is_stored_as_it_is(api, text):
    lines = f"{text}\n{text}\r\t\x01\\n"
    terms = {"id": text, "title": text, "description": lines, "kind": text, "retries": 1, "retry_delay_seconds": 0}
    api.plan([{"id": "first", "priority": 1}, terms, {"id": "after", "depends_on": [text]}])
    first, job = api.take(2, agent=text)
    # Beside an outcome that has none of these, so that each column starts with a null.
    outcomes = [{"lease": first["lease"], "status": "succeeded"}]
    api.dispatch(limit=0, outcomes=[*outcomes, {"lease": job["lease"], "status": "failed", "error": lines}])
    again = api.dispatch()
    [job] = again["tasks"]
    shown = [job[name] for name in ("id", "title", "kind", "description", "last_error")]
    assert shown == [text, text, text, lines, lines]
    api.report(job, output=lines)
    assert api.take()[0]["inputs"] == {text: lines}
    path = f"/plans/p/tasks/{quote(text, safe='')}"
    assert [attempt["agent"] for attempt in api.get(path)["attempts"]] == [text, None]
    assert api.get(f"{path}/explain", round=again["round"])["status"] == "ready"


@pytest.mark.parametrize("others", [0, 5])
def test_tasks_with_many_paths_meet_the_few_that_are_held_whichever_way_they_are_looked_up(api, others):
    """With five others running, more names are held than the tasks ask about."""
    api.put("/pools/gpu", {"capacity": 1})

    def paths(folder):
        return [f"{folder}/{n}.py" for n in range(1_000)]

    running = [{"id": "one", "reads": ["A/7.py"], "uses": {"gpu": 1}}]
    api.plan(running + [{"id": n, "writes": paths(f"o{n}")} for n in range(others)], id="other")
    api.take(10, "other")
    api.plan([{"id": "A", "writes": paths("a"), "uses": {"gpu": 1}}])
    reasons = api.explain()["by_id"]["A"]["reasons"]
    assert [(each["code"], each["tasks"]) for each in reasons] == [("pool_full", ["one"]), ("path_conflict", ["one"])]
    api.post("/plans/p/tasks", {"id": "B", "writes": paths("b")})
    assert ids(api.take(2)) == ["B"]


def test_idle_polls_that_each_get_their_own_answer_stop_adding_rounds(api):
    api.put("/pools/gpu", {"capacity": 1})
    needs = [{"id": f"t{n}", "requires": [f"c{n}"]} for n in range(6)]
    api.plan([{"id": "first", "priority": 1}, *needs], defaults={"uses": {"gpu": 1}})
    api.take()

    def poll():
        for agent in range(40):
            assert not api.take(agent=agent, capabilities=[f"c{n}" for n in range(6) if agent >> n & 1])
        return api.get("/plans/p/rounds")["total"]

    assert poll() == poll() == 33


def test_a_task_that_only_goes_first_is_not_said_to_hold_anything(api):
    api.put("/pools/gpu", {"capacity": 2})
    api.plan("a b c", max_running=2, defaults={"uses": {"gpu": 1}})

    def messages():
        return [each["message"] for each in api.explain()["by_id"]["c"]["reasons"][:2]]

    assert messages() == [
        "The plan has 2 slots: a and b go first.",
        "The pool gpu has no room for it: a and b go first.",
    ]
    api.take()
    assert messages()[1] == "The pool gpu has no room for it: in use by a, and b goes first."


def test_an_unregistered_agent_that_runs_a_task_counts_as_able(api):
    api.plan(graph("A B", B={"requires": ["go"]}))
    api.take(agent="ada", capabilities=["go"])
    [reason] = api.explain()["by_id"]["B"]["reasons"]
    assert (reason["message"], "action" in reason) == ("It needs an agent with go, so it waits for ada to ask.", False)


def test_a_task_that_was_released_for_later_says_until_when_and_why(api, clock):
    api.plan("A")
    api.report(api.take()[0], "released", retry_after_seconds=60, error="The usage limit is reached.")
    [reason] = api.explain()["by_id"]["A"]["reasons"]
    assert reason["message"] == "It waits before its next attempt: The usage limit is reached."
    assert reason["until"] == api.dispatch()["idle"]["until"] == "2030-01-01T00:01:00Z"


@pytest.mark.parametrize("cause", ["a back-off", "a rate"])
def test_plans_that_need_a_person_do_not_hide_one_that_only_waits(api, clock, cause):
    api.put("/pools/rpm", {"capacity": 1, "per_seconds": 60})
    for n in range(5):
        api.plan("A", f"old{n}", defaults={"assignee": f"absent{n}"})
        assert api.dispatch(None)["idle"]["state"] == "needs_person"
    api.plan("A B:A", defaults={"uses": {"rpm": 1}, "retries": 1})
    api.report(api.take()[0], "failed" if cause == "a back-off" else "succeeded")
    assert api.dispatch(None)["idle"]["state"] == "waiting"
