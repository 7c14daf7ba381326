"""Questions, notes, reviews, progress, cost, and acting on what was seen."""

import subprocess

import pytest

from tests.support.harness import codes, environment, graph, ids


def ask(api, question="Which port?", **fields):
    [job] = api.take(agent="ada")
    api.report(job, "released", question=question, **fields)
    return job


def said(task):
    return [(note["kind"], note["text"]) for note in task["notes"]]


def announced(api):
    return [(event["task"], event["data"]["reason"]) for event in api.events() if event["type"] == "plan.needs_person"]


def test_a_question_gives_back_what_was_held_spends_no_try_and_waits_for_its_answer(api):
    api.put("/pools/gpu", {"capacity": 1})
    api.plan(graph("A B C:A"), defaults={"uses": {"gpu": 1}})
    question = "Which port?\n" + "Context. " * 100
    first = ask(api, question)
    assert api.report(first, "released", question=question)["repeat"]
    api.report(first, "released", question="Another?", expect=409)
    assert api.drain() == ["B"]
    idle = api.dispatch()["idle"]
    assert (idle["state"], idle["reason_counts"]["awaiting_answer"]) == ("needs_person", 1)
    [reason] = api.explain()["by_id"]["A"]["reasons"]
    assert (reason["code"], reason["question"], reason["action"]["verb"]) == ("awaiting_answer", question, "answer")
    assert "Which port?" in reason["message"]
    assert api.task("A")["question"] == question

    api.act("A", "accept", expect=409)
    assert api.act("A", "answer", text="8080")["question"] is None
    api.act("A", "answer", text="8081", expect=409)
    [job] = api.take()
    assert said(job) == [("question", question), ("answer", "8080")]
    assert job["notes"][0]["by"] == "ada"
    assert job["notes"] == api.task("A")["notes"]


def test_the_remedy_of_a_question_can_be_pasted(api):
    api.plan("A")
    ask(api)
    remedy = api.get("/inbox")["items"][0]["reason"]["remedy"].replace("YOUR ANSWER", "80")
    subprocess.run(remedy, shell=True, check=True, capture_output=True, env=environment())
    assert said(api.take()[0])[-1] == ("answer", "80")


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"status": "succeeded", "question": "Why?"}, 422),
        ({"status": "released", "review": True}, 422),
        ({"status": "released", "question": " \n"}, 422),
        ({"status": "released", "question": ""}, 422),
        ({"status": "released", "question": "a\0b"}, 422),
        ({"status": "released", "question": "x" * 10_001}, 422),
        ({"status": "failed", "cost": -1}, 422),
        ({"status": "failed", "attempt": 1}, 422),
    ],
)
def test_an_outcome_that_makes_no_sense_leaves_the_task_running(api, fields, status):
    api.plan("A")
    api.on(api.take()[0], "outcome", expect=status, **fields)
    assert api.statuses() == {"A": "running"}


def test_a_delegated_attempt_cannot_ask_but_its_spending_counts(api):
    api.plan("A")
    [job] = api.take()
    child = api.on(job, "delegate", task={})
    api.report(child, "released", question="May I?", expect=422)
    api.on(child, "heartbeat", tokens=4)
    api.report(child, tokens=5, cost=0.1)
    api.report(job, tokens=1, cost=0.2)
    assert (api.get("/plans/p")["tokens"], api.get("/plans/p")["cost"], api.task("A")["cost"]) == (6, 0.3, 0.3)


@pytest.mark.parametrize(
    "settle",
    [
        lambda api: api.act("A", "skip"),
        lambda api: api.act("A", "outcome", status="done_elsewhere", evidence="seen"),
        lambda api: api.post("/plans/p/cancel"),
    ],
)
def test_a_question_closes_with_its_task_and_stays_among_the_notes(api, settle):
    api.plan("A")
    ask(api, review=True)
    settle(api)
    task = api.task("A")
    assert (task["question"], task["review"], said(task)) == (None, False, [("review", "Which port?")])
    assert api.get("/inbox")["items"] == []
    api.act("A", "accept", expect=409)


def test_a_question_outlasts_an_edit_and_a_new_prerequisite(api):
    api.plan("A B")
    ask(api)
    api.patch("/plans/p/tasks/A", {"description": "New", "depends_on": ["B"]})
    assert codes(api.explain()["by_id"]["A"]) == ["waiting_on_dependency", "awaiting_answer"]
    assert api.drain() == ["B"]
    api.act("A", "answer", text="80")
    assert said(api.take()[0]) == [("question", "Which port?"), ("answer", "80")]


def test_a_task_that_was_skipped_while_it_ran_does_not_wait_with_its_question(api):
    api.plan("A")
    [job] = api.take()
    api.act("A", "skip")
    assert api.report(job, "released", question="Stop?")["status"] == "skipped"
    api.act("A", "retry")
    assert (said(api.take()[0]), announced(api)) == ([("question", "Stop?")], [])


def test_an_acceptance_is_the_last_note_only_until_someone_runs_the_task_afresh(api):
    api.plan("A")
    ask(api, "Good?", review=True)
    [reason] = api.explain()["by_id"]["A"]["reasons"]
    assert (reason["review"], reason["action"]["verb"]) == (True, "accept")
    api.act("A", "answer", text="Add a test")
    ask(api, "Now?", review=True)
    api.act("A", "accept")
    [job] = api.take()
    assert [kind for kind, _ in said(job)] == ["review", "answer", "review", "accepted"]
    api.report(job)
    api.act("A", "reopen")
    assert said(api.take()[0])[-1] == ("reopen", "")


def test_the_reasons_of_approvals_retries_and_reopenings_reach_the_next_attempt(api):
    api.plan([{"id": "A", "needs_approval": True}])
    api.act("A", "approve", reason="Go")
    for retry in (
        lambda: api.act("A", "retry"),
        lambda: api.act("A", "retry", reason="Use v2"),
        lambda: api.post("/plans/p/retry", {"reason": "The disk is back"}),
    ):
        api.report(api.take()[0], "failed")
        retry()
    api.drain()
    api.act("A", "reopen", reason="Wrong")
    expected = [("approval", "Go"), ("retry", "Use v2"), ("retry", "The disk is back"), ("reopen", "Wrong")]
    assert said(api.take()[0]) == expected


def test_a_task_keeps_only_its_newest_notes(api):
    api.plan("A")
    for number in range(5):
        ask(api, f"{number}" + "界" * 9_999)
        api.act("A", "answer", text=f"{number}" + "界" * 9_999)
    assert [text[0] for _, text in said(api.task("A"))] == list("11223344")


def test_an_action_on_an_attempt_or_question_that_has_changed_is_refused(api, clock):
    api.plan("A", defaults={"lease_seconds": 10})
    [dead] = api.take()
    clock.advance(11)
    [live] = api.take()
    for verb in ("reclaim", "skip"):
        assert api.act("A", verb, attempt=dead["attempt"], expect=409)["code"] == "task_changed"
    api.report(live, "released", question="One?")
    api.act("A", "answer", text="Yes", question="One?", attempt=live["attempt"])
    ask(api, "Two?")
    assert api.act("A", "answer", text="No", question="One?", expect=409)["code"] == "task_changed"
    api.act("A", "outcome", status="done_elsewhere", evidence="seen", attempt=live["attempt"], expect=409)
    assert api.task("A")["question"] == "Two?"


def test_progress_is_one_line_and_as_old_as_its_first_heartbeat(api, clock):
    api.plan("A")
    [job] = api.take()
    for progress in ("Running\nthe tests", "Running the tests", None):
        api.on(job, "heartbeat", progress=progress, tokens=7)
        clock.advance(10)
    task = api.explain()["by_id"]["A"]
    assert (task["progress"], task["progress_age_seconds"], task["tokens"]) == ("Running the tests", 30, 7)
    assert api.task("A")["progress"] == "Running the tests"
    assert "Progress, 30 s ago: Running the tests" in api.get("/plans/p/explain", format="text")
    api.report(job)
    assert api.task("A")["progress"] is None


def test_tokens_in_flight_count_against_the_budget_and_only_once(api, clock):
    api.plan("A B C", token_budget=100, defaults={"lease_seconds": 10})

    def spent():
        plan = api.get("/plans/p")
        return plan["tokens"], plan["cost"]

    a, b = api.take(2)
    for tokens in (60, 100, 80):
        api.on(a, "heartbeat", tokens=tokens)
    assert (spent(), api.dispatch()["idle"]["state"]) == ((100, 0), "needs_person")
    assert announced(api) == [(None, "budget_exhausted")]
    api.report(a, tokens=70, cost=0.5)
    api.report(a, tokens=70, cost=0.5)
    api.on(a, "heartbeat", tokens=90, expect=409)
    assert spent() == (70, 0.5)

    api.on(b, "heartbeat", tokens=5)
    clock.advance(11)
    assert spent() == (75, 0.5)
    api.on(b, "heartbeat", tokens=8, expect=409)
    assert spent() == (78, 0.5)
    for _ in range(2):
        api.report(b, "failed", tokens=9, cost=0.25, expect=409)
    assert (spent(), api.task("B")["cost"]) == ((79, 0.75), 0.25)


def test_an_attempt_keeps_its_latest_evidence(api):
    api.plan("A")
    [job] = api.take()
    for evidence in ({"commit": "1"}, {"commit": "2" * 900}, None):
        api.on(job, "heartbeat", evidence=evidence)
    api.act("A", "reclaim")
    api.report(job, "failed", tokens=1, expect=409)
    api.report(api.take()[0], evidence="3")
    assert [attempt["evidence"] for attempt in api.task("A")["attempts"]] == [{"commit": "2" * 900}, "3"]


def test_each_cause_is_announced_once_as_it_appears_while_other_work_runs(api):
    gate = {"needs_approval": True}
    api.plan(graph("long A B F gate:A other:A", gate=gate, other=gate))
    jobs = {job["id"]: job for job in api.take(4)}
    assert announced(api) == []
    api.report(jobs["A"])
    api.report(jobs["B"], "released", question="Which port?")
    api.report(jobs["F"], "failed", error="Traceback\nboom")
    api.patch("/plans/p/tasks/gate", {"title": "Still waiting"})
    api.report(jobs["long"])
    api.take()
    assert [event["data"]["message"] for event in api.events() if event["type"] == "plan.needs_person"] == [
        "gate: It needs approval. The same goes for other.",
        "B: It asks: Which port?",
        "F: Attempt 1 failed: boom.",
    ]


def test_a_lacking_pool_and_a_plan_stuck_on_a_skip_are_announced_once(api):
    api.put("/pools/gpu", {"capacity": 0})
    api.plan(graph("A B:A", A={"uses": {"gpu": 1}}))
    assert len({api.dispatch(agent=name)["round"] for name in "xyz"}) == 1
    api.act("A", "skip")
    api.take()
    assert announced(api) == [("A", "exceeds_pool"), (None, "upstream_skipped")]


def test_a_snapshot_keeps_notes_open_questions_and_cost(api):
    api.plan(graph("A B gate", gate={"needs_approval": True}))
    ask(api, cost=1.5)
    api.act("A", "answer", text="80")
    ask(api, "Good?", review=True, cost=0.25)
    api.act("gate", "approve")
    assert api.post("/plans/import", api.get("/plans/p/export"), id="copy")["cost"] == 1.75
    assert api.task("A", "copy") == api.task("A") | {"plan": "copy"}
    assert [item["task"] for item in api.get("/inbox", plan="copy")["items"]] == ["A"]
    assert api.drain("copy") == ["B", "gate"]
    api.act("A", "accept", "copy")
    assert ids(api.take(plan="copy")) == ["A"]
