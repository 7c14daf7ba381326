import pytest

from tests.support.harness import codes, graph, ids


def register(api, **agents):
    for name, fields in agents.items():
        api.put(f"/agents/{name}", fields)
    return list(agents)


def pairs(jobs):
    return [(job["id"], job["agent"]) for job in jobs]


def test_a_registered_agent_has_a_cap_across_plans_and_a_label_has_none(api):
    register(api, ada={})
    api.plan("A B C")
    api.plan("X", id="q")
    assert ids(api.take(5, agent="ada")) == ["A"]
    assert api.dispatch("q", agent="ada")["idle"]["reason_counts"] == {"agent_busy": 1}
    assert [(r["code"], r["tasks"]) for r in api.explain(agent="ada")["by_id"]["B"]["reasons"]] == [
        ("agent_busy", ["A"])
    ]
    assert ids(api.take(5, agent="label")) == ["B", "C"]


def test_an_agent_is_free_again_in_the_round_of_its_report(api):
    register(api, ada={})
    api.plan("A B C")
    assert api.drain(agent="ada", limit=5) == ["A", "B", "C"]


def test_requires_and_assignee_are_hard_filters(api):
    register(api, ada={"capabilities": ["go", "sql"]}, bob={"capabilities": ["go"]})
    api.plan(graph("A B C", A={"requires": ["go", "sql"]}, B={"assignee": "bob"}, C={"requires": ["ml"]}))
    assert api.dispatch()["idle"]["state"] == "waiting"
    found = api.explain()["by_id"]
    assert ["remedy" in found[name]["reasons"][0] for name in "ABC"] == [False, False, True]
    assert api.drain(agents=["bob", "ada"], limit=5) == ["A", "B"]
    assert api.dispatch(agents=["ada"])["idle"]["state"] == "needs_person"
    assert api.dispatch(agents=["ada", "ghost"], expect=422)["code"] == "unknown_agent"
    assert ids(api.take(capabilities=["ml"])) == ["C"]


def test_a_busy_agent_holds_no_plan_or_pool_slot_while_its_next_task_waits(api):
    agents = register(api, ada={}, bob={})
    api.put("/pools/opus", {"capacity": 2})
    tasks = graph("A1 A2 B", A1={"assignee": "ada"}, A2={"assignee": "ada"})
    api.plan(tasks, max_running=2, defaults={"uses": {"opus": 1}})
    assert pairs(api.take(5, agents=agents)) == [("A1", "ada"), ("B", "bob")]


@pytest.mark.parametrize("assignment", ["round_robin", "dependency_first"])
def test_the_turn_persists_across_requests_and_replicas(api, other, assignment):
    agents = register(api, a={"max_running": 9}, b={"max_running": 9}, c={"max_running": 9})
    api.plan("t1 t2 t3 t4 t5")
    jobs = api.take(2, agents=agents, assignment=assignment) + other.take(3, agents=agents, assignment=assignment)
    assert [job["agent"] for job in jobs] == list("abcab")
    assert jobs[0]["why"].endswith("It goes to a because it is next in turn.")


def test_least_busy_counts_the_picks_of_this_round(api):
    agents = register(api, a={"max_running": 9}, b={"max_running": 9})
    api.plan("t1 t2 t3 t4 t5 t6")
    api.take(2, agent="a")
    assert [job["agent"] for job in api.take(4, agents=agents, assignment="least_busy")] == list("bbab")


def test_capability_match_goes_by_capabilities_then_by_words_in_chinese_too(api):
    agents = register(
        api,
        writer={"description": "负责撰写用户文档", "max_running": 9},
        dba={"description": "Tunes slow queries and indexes", "max_running": 9},
        rustacean={"capabilities": ["rust"], "max_running": 9},
    )
    titles = {"A": "Port the slow queries and indexes to Rust", "B": "Fix slow queries", "C": "更新用户文档"}
    api.plan([{"id": name, "title": title} for name, title in titles.items()])
    jobs = api.take(3, agents=agents, assignment="capability_match")
    assert pairs(jobs) == [("A", "rustacean"), ("B", "dba"), ("C", "writer")]
    assert "fits best (rust)" in jobs[0]["why"]


@pytest.mark.parametrize(("weights", "winner"), [(None, "expert"), ({"fit": 0.2, "load": 0.8}, "idle")])
def test_composite_weighs_fit_against_load(api, weights, winner):
    agents = register(api, idle={}, expert={"capabilities": ["sql"], "max_running": 9})
    api.plan(graph("first A", A={"title": "Write the SQL"}))
    api.take(agent="expert")
    assert pairs(api.take(agents=agents, assignment="composite", weights=weights)) == [("A", winner)]


def test_an_agent_that_restarts_sees_what_it_holds_and_reclaims_it(api):
    register(api, ada={})
    api.plan("A")
    api.take(agent="ada")
    [held] = api.get("/agents/ada")["tasks"]
    assert api.get("/agents")["agents"][0]["running"] == 1
    api.act(held["id"], "reclaim", plan=held["plan"])
    assert [job["attempt"] for job in api.take(agent="ada")] == [2]


def test_a_to_b_to_a_completes_on_a_full_plan(api):
    register(api, a={}, b={})
    api.put("/pools/opus", {"capacity": 1})
    needs = {"uses": {"opus": 1}, "writes": ["src"]}
    api.plan("T U:T", max_running=1, defaults=needs)
    [job] = api.take(agent="a")
    child = api.on(job, "delegate", expect=201, task={"title": "Review", **needs}, agent="b")
    grandchild = api.on(child, "delegate", task={"writes": ["src/a.py"]}, agent="a")
    assert api.on(job, "delegate", task={}, expect=409)["code"] == "cannot_delegate"
    assert api.get("/plans/p")["counts"]["running"] == 1

    assert api.report(grandchild, "failed", error="no", tokens=1)["status"] == "failed"
    api.report(child, output="looks fine", tokens=2)
    assert api.report(job, tokens=4)["now_ready"] == ["U"]
    [attempt] = api.task("T")["attempts"]
    [review] = attempt["children"]
    assert (review["title"], review["output"], review["children"][0]["status"]) == ("Review", "looks fine", "failed")
    assert (api.get("/plans/p")["tokens"], api.get("/pools/opus")["in_use"]) == (7, 0)


def test_a_child_holds_what_its_parent_lacks_or_is_refused_at_once(api):
    api.plan(graph("A B C", B={"writes": ["docs"]}, C={"writes": ["lib"]}))
    a, _ = api.take(2)
    assert api.on(a, "delegate", task={"reads": ["docs/x"]}, expect=409)["code"] == "cannot_delegate"
    child = api.on(a, "delegate", task={"writes": ["lib"]})
    assert codes(api.explain()["by_id"]["C"]) == ["path_conflict"]
    api.report(child)
    assert ids(api.take()) == ["C"]


def test_delegation_stops_five_deep_and_ends_with_the_parent(api):
    api.plan("A")
    chain = api.take()
    for _ in range(5):
        chain.append(api.on(chain[-1], "delegate", task={}))
    assert api.on(chain[-1], "delegate", task={}, expect=409)["code"] == "cannot_delegate"
    api.report(chain[0])
    assert api.report(chain[3], expect=409)["code"] == "stale_lease"


def test_a_childs_heartbeats_keep_its_ancestors_alive_and_its_expiry_spares_them(api, clock):
    api.plan("A")
    [job] = api.take(lease_seconds=10)
    child = api.on(job, "delegate", task={"lease_seconds": 8})
    for _ in range(3):
        clock.advance(7)
        api.on(child, "heartbeat")
    clock.advance(9)
    assert api.on(child, "heartbeat", expect=409)["code"] == "stale_lease"
    assert api.report(job)["status"] == "succeeded"


def test_a_child_cannot_wait_for_tasks(api):
    api.plan("A B")
    child = api.on(api.take()[0], "delegate", task={})
    assert api.report(child, "released", wait_for=["B"], expect=422)["code"] == "invalid"
