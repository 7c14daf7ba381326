from tests.support.harness import codes, graph, ids

GATED = {"needs_approval": True}


def test_a_gated_task_waits_for_approval_while_others_run(api):
    api.plan(graph("A B:A C", A=GATED))
    assert api.drain() == ["C"]
    assert api.dispatch()["idle"]["state"] == "needs_person"
    assert codes(api.explain()["by_id"]["A"]) == ["awaiting_approval"]
    api.act("A", "approve")
    assert api.drain() == ["A", "B"]


def test_a_rejected_task_is_skipped_and_leaves_the_plan_stuck_until_someone_settles_it(api):
    api.plan(graph("A C", A=GATED))
    assert api.act("A", "reject", reason="too risky")["status"] == "skipped"
    assert api.drain() == ["C"]
    assert api.get("/plans/p")["state"] == "stuck"
    assert api.act("A", "retry")["awaiting_approval"]
    api.act("A", "reject")
    api.act("A", "skip")
    assert api.get("/plans/p")["state"] == "succeeded"


def test_a_gated_milestone_is_never_dispatched_and_passes_on_approval(api):
    api.plan(graph("M A:M", M=GATED | {"milestone": True}))
    assert api.take() == []
    assert api.act("M", "approve")["now_ready"] == ["A"]


def test_failed_attempts_spend_the_budget_and_raising_it_resumes_the_plan(api):
    api.plan("A B", token_budget=100, defaults={"retries": 1, "retry_delay_seconds": 0})
    reply = api.dispatch(outcomes=[{"lease": api.take()[0]["lease"], "status": "failed", "tokens": 100}])
    assert (reply["tasks"], reply["idle"]["state"]) == ([], "needs_person")
    assert codes(api.explain()["by_id"]["B"]) == ["budget_exhausted"]
    api.patch("/plans/p", {"token_budget": 101})
    assert ids(api.take()) == ["A"]


def test_cancelling_drains_and_then_skips(api, clock):
    api.plan("A B C D:A E")
    a, b, _ = api.take(3)
    assert api.post("/plans/p/cancel")["state"] == "draining"
    assert api.dispatch()["idle"]["state"] == "waiting"
    assert api.on(a, "heartbeat", lease_seconds=9000)["stop"] is False
    assert api.report(b, "failed")["status"] == "skipped"
    clock.advance(3600)
    assert [api.statuses()[name] for name in "AC"] == ["running", "skipped"]

    api.report(a)
    assert api.statuses() == {"A": "succeeded"} | dict.fromkeys("BCDE", "skipped")
    assert (api.get("/plans/p")["state"], api.dispatch()["idle"]["state"]) == ("cancelled", "finished")
    assert api.post("/plans/p/tasks", {}, expect=409)["code"] == "wrong_state"
    assert api.events()[-1]["type"] == "plan.finished"
