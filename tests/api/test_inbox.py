"""All that waits for a person."""

from tests.support.harness import graph

GATE = {"needs_approval": True}


def listed(api, **params):
    items = api.pages("/inbox", "items", **params)
    return [(item["plan"], item["task"], item["reason"]["action"]["verb"], item["holds_up"]) for item in items]


def test_it_lists_every_plan_s_needs_with_what_holds_up_the_most_first(api):
    api.put("/pools/gpu", {"capacity": 0})
    api.plan(
        graph("F Q wide w1:wide w2:wide w3:wide f1:F f2:f1 later:F free", wide=GATE, later=GATE, Q={"priority": 1})
    )
    question, failure = api.take(2)
    api.report(question, "released", question="Which?")
    api.report(failure, "failed")
    api.plan("A B C D E", id="draft", state="draft")
    api.plan(graph("A B C:B"), id="pool", defaults={"uses": {"gpu": 1}})
    api.plan(graph("S s1:S unneeded no", no=GATE), id="skips")
    for task, verb in ("S", "skip"), ("unneeded", "skip"), ("no", "reject"):
        api.act(task, verb, "skips")
    api.plan("A", id="fine")
    expected = [
        ("draft", None, "freeze", 5),
        ("p", "F", "retry", 3),
        ("p", "wide", "approve", 3),
        ("pool", "B", "set_pool", 1),
        ("skips", "S", "retry", 1),
        ("p", "Q", "answer", 0),
        ("skips", "no", "approve", 0),
    ]
    assert listed(api) == listed(api, page_size=2) == expected
    assert listed(api, plan="skips") == [each for each in expected if each[0] == "skips"]
    assert (api.get("/inbox")["total"], api.get("/inbox")["more"]) == (7, False)
    api.get("/inbox", plan="nothing", expect=404)


def test_ready_work_hides_no_gate_and_no_question(api):
    api.plan([{"id": "Q"}, {"id": "gate", "priority": -1, **GATE}])
    api.report(api.take()[0], "released", question="Which?")
    api.post("/plans/p/changes", {"add_tasks": [{"id": n, "priority": 1} for n in range(1_000)]})
    assert [task for _, task, _, _ in listed(api)] == ["Q", "gate"]


def test_it_says_when_it_lists_only_a_part(api):
    api.plan([{"id": n, **GATE} for n in range(500)] + [{"id": f"b{n}", "depends_on": [499]} for n in range(400)])
    found = api.get("/inbox")
    assert (found["items"][0]["task"], found["items"][0]["holds_up"], found["more"]) == ("499", 400, True)


def test_what_time_will_solve_is_left_out(api):
    api.plan(graph("A B C", C={"requires": ["go"]}), max_running=1, token_budget=5)
    [job] = api.take(agent="ada", capabilities=["go"])
    assert listed(api) == []
    api.report(job, "released", retry_after_seconds=60)
    assert listed(api) == [("p", "C", "set_agent", 0)]


def test_the_list_of_all_plans_follows_every_change_in_a_plan_a_pool_or_an_agent(api):
    api.put("/pools/gpu", {"capacity": 1})
    api.plan(graph("G P R", G=GATE, P={"uses": {"gpu": 1}}, R={"requires": ["go"]}))
    changes = [
        (lambda: None, "GR"),
        (lambda: api.put("/pools/gpu", {"capacity": 0}), "GPR"),
        (lambda: api.put("/agents/ada", {"capabilities": ["rust"]}), "GPR"),
        (lambda: api.put("/agents/ada", {"capabilities": ["go"]}), "GP"),
        (lambda: api.act("G", "approve"), "P"),
        (lambda: api.delete("/agents/ada"), "PR"),
    ]
    for change, tasks in changes:
        change()
        assert "".join(task for _, task, _, _ in listed(api)) == tasks
        assert api.get("/inbox") == api.get("/inbox", plan="p")


def test_workers_that_serve_all_plans_have_gone_only_once_they_run_nothing(api, clock):
    api.plan("A", id="first")
    api.plan("A", id="-p")
    [job] = api.take(plan=None)
    clock.advance(600)
    assert api.get("/inbox")["items"] == []
    assert "start one" not in api.get("/plans/-p/forecast")["summary"]
    api.report(job)
    assert [item["reason"]["command"] for item in api.get("/inbox")["items"]] == ["longpole run -- -p"]
    assert "start one" in api.get("/plans/-p/forecast")["summary"]
