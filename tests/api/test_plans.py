from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.harness import codes, graph, ids


def test_a_plan_is_created_read_listed_changed_and_deleted(api):
    made = api.plan("A B:A", title="Upload", description="All about it")
    assert (made["state"], made["counts"]["ready"], made["counts"]["blocked"]) == ("active", 1, 1)
    assert api.get("/plans/p") == made
    assert "description" not in api.get("/plans")["plans"][0]
    assert api.plan("A", expect=409)["code"] == "plan_exists"
    assert api.patch("/plans/p", {"max_running": 2})["title"] == "Upload"

    [job] = api.take()
    assert api.delete("/plans/p", expect=409)["code"] == "wrong_state"
    api.report(job)
    api.delete("/plans/p", expect=204)
    assert api.get("/plans/p", expect=404)["code"] == "plan_not_found"


def test_a_recreated_plan_shares_nothing_with_the_deleted_one(api):
    api.plan("A B:A")
    [job] = api.take()
    api.report(job)
    assert api.explain()["longest_chains"]["length"] == 2
    api.delete("/plans/p")
    api.plan("A")
    api.take()
    assert api.explain()["longest_chains"]["length"] == 1
    assert api.report(job, expect=409)["code"] == "stale_lease"


def test_a_dry_run_and_a_refused_plan_store_nothing(api):
    assert api.post("/plans", {"tasks": graph("A")}, dry_run=True)["counts"]["ready"] == 1
    assert api.plan("A B:ghost", expect=422)["code"] == "unknown_task"
    assert api.plan("A A", expect=422)["code"] == "duplicate_id"
    assert api.plan(graph("A", A={"uses": {"opus": 1}}), expect=422)["code"] == "unknown_pool"
    assert api.plan(graph("A B", A={"group": "B"}, B={"group": "A"}), expect=422)["code"] == "invalid"
    assert api.get("/plans")["total"] == 0


def test_creation_with_a_key_is_answered_once_even_concurrently(api, other):
    def create(client):
        return client.post("/plans", {"tasks": graph("A")}, headers={"Idempotency-Key": "k"}, expect=201)

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(create, [api, other] * 4))
    assert all(reply == replies[0] for reply in replies)
    assert api.get("/plans")["total"] == 1
    assert api.post("/plans", {}, headers={"Idempotency-Key": "k"}, expect=422)["code"] == "idempotency_mismatch"


def test_defaults_fill_what_a_task_leaves_out_and_can_change(api):
    api.plan(graph("A B", B={"retries": 1}), defaults={"retries": 3})
    assert [api.task(name)["retries"] for name in "AB"] == [3, 1]
    api.patch("/plans/p", {"defaults": {"retries": 5}})
    assert [api.task(name)["retries"] for name in "AB"] == [5, 1]
    assert api.patch("/plans/p/tasks/B", {"retries": None})["retries"] == 5


def test_a_cycle_is_refused_with_its_path_at_creation_at_freezing_and_later(api):
    assert api.plan("A:B B:A", expect=409)["cycle"] == ["A", "B", "A"]
    assert api.plan("A:A", expect=409)["cycle"] == ["A", "A"]

    api.plan("A:C B:A C:B T10 T2", state="draft")
    found = api.explain()
    assert (found["cycle"], found["next"], ids(found["tasks"])[:2]) == (["A", "B", "C", "A"], [], ["T2", "T10"])
    assert api.post("/plans/p/freeze", expect=409)["cycle"] == ["A", "B", "C", "A"]
    api.delete("/plans/p/edges/A/C")
    assert api.post("/plans/p/freeze")["state"] == "active"

    refused = api.post("/plans/p/edges", {"task": "A", "depends_on": "C"}, expect=409)
    assert (refused["code"], refused["cycle"]) == ("cycle", ["A", "B", "C", "A"])
    assert ids(api.take()) == ["A"]


def test_of_two_edges_that_race_to_close_a_cycle_one_is_refused(api, other):
    api.plan(" ".join(f"a{n} b{n}" for n in range(20)))

    def add(client, task, above):
        return client.http.post("/plans/p/edges", json={"task": task, "depends_on": above}).status_code

    with ThreadPoolExecutor(2) as pool:
        for n in range(20):
            assert sorted(pool.map(add, [api, other], [f"a{n}", f"b{n}"], [f"b{n}", f"a{n}"])) == [201, 409]


def test_an_edge_is_added_once_kept_when_revoked_and_can_come_back(api):
    api.plan("B C")
    edge = {"task": "C", "depends_on": "B", "reason": "schema first"}
    assert api.post("/plans/p/edges", edge, expect=201)["message"] == "C now waits for B"
    api.post("/plans/p/edges", edge, expect=200)
    assert api.delete("/plans/p/edges/C/B", reason="not needed")["now_ready"] == ["C"]
    assert api.delete("/plans/p/edges/C/B", expect=404)["code"] == "edge_not_found"
    assert api.get("/plans/p/edges")["edges"] == []
    api.post("/plans/p/edges", edge, expect=201)
    history = api.pages("/plans/p/edges", "edges", include_revoked=True, page_size=1)
    assert [(each["revoked"], each["revoke_reason"]) for each in history] == [(True, "not needed"), (False, None)]


def test_started_work_cannot_be_made_to_wait_for_unfinished_work(api):
    api.plan("A B")
    [job] = api.take()
    edge = {"task": "A", "depends_on": "B"}
    assert api.post("/plans/p/edges", edge, expect=409)["code"] == "already_started"
    api.report(job)
    assert api.post("/plans/p/tasks", {"needed_by": ["A"]}, expect=409)["code"] == "already_started"
    assert api.get("/plans/p")["tasks_total"] == 2


def test_a_finished_plan_turns_active_when_work_appears(api):
    api.plan("A")
    api.drain()
    assert api.dispatch()["idle"]["state"] == "finished"
    added = api.post("/plans/p/tasks", {"title": "More"}, expect=201)
    assert (api.get("/plans/p")["state"], ids(api.take())) == ("active", [added["id"]])


@pytest.mark.parametrize(("fields", "verb"), [({"state": "draft"}, "freeze"), ({}, "resume")])
def test_a_draft_or_paused_plan_dispatches_nothing(api, fields, verb):
    api.plan("A", **fields)
    if not fields:
        api.post("/plans/p/pause")
    assert api.dispatch()["idle"]["state"] == "needs_person"
    [reason] = api.explain()["by_id"]["A"]["reasons"]
    remedy = f'curl -X POST {api.url}/plans/p/{verb} -H "Authorization: Bearer $LONGPOLE_TOKEN"'
    assert (reason["code"], reason["remedy"]) == ("plan_not_active", remedy)
    api.post(f"/plans/p/{verb}")
    assert ids(api.take()) == ["A"]


def test_a_milestone_succeeds_by_itself_and_a_new_prerequisite_reopens_it(api):
    api.plan(graph("A M:A B:M C:M", M={"milestone": True}))
    assert api.report(api.take()[0])["now_ready"] == ["B", "C"]
    [b] = api.take()
    api.post("/plans/p/tasks", {"id": "late", "needed_by": ["M"]})
    assert api.statuses() == {"A": "succeeded", "M": "blocked", "B": "running", "C": "blocked", "late": "ready"}
    assert api.report(b)["status"] == "succeeded"
    assert api.drain() == ["late", "C"]


def test_a_milestone_waits_for_the_freeze(api):
    api.plan(graph("M A:M", M={"milestone": True}), state="draft")
    assert api.statuses()["A"] == "blocked"
    api.post("/plans/p/freeze")
    assert api.statuses() == {"M": "succeeded", "A": "ready"}


def test_skipping_strands_and_bypassing_rewires(api):
    api.plan("A B:A C:B")
    api.act("B", "skip")
    assert codes(api.explain()["by_id"]["C"]) == ["upstream_skipped"]
    api.act("B", "skip", bypass=True)
    assert api.task("C")["depends_on"] == ["A"]
    assert api.drain() == ["A", "C"]
    assert api.get("/plans/p")["state"] == "succeeded"


def test_reopening_undoes_one_success_or_all_that_was_built_on_it(api):
    api.plan("A B:A C:B D:A")
    api.drain()
    api.act("B", "reopen")
    assert api.drain() == ["B"]
    assert api.act("A", "reopen", cascade=True)["now_ready"] == ["A"]
    assert api.statuses() == {"A": "ready", "B": "blocked", "C": "blocked", "D": "blocked"}


def test_changes_replace_a_task_by_two_while_others_run(api):
    api.plan("X A B:A C:B")
    jobs = api.take(2)
    change = {
        "add_tasks": [{"id": "B1", "depends_on": ["A"], "needed_by": ["C"]}, {"id": "B2", "needed_by": ["C"]}],
        "skip_tasks": ["B"],
        "revoke_edges": [{"task": "C", "depends_on": "B"}],
    }
    before = api.statuses()
    assert api.post("/plans/p/changes", change | {"dry_run": True})["now_ready"] == ["B2"]
    assert api.statuses() == before
    api.post("/plans/p/changes", change)
    assert "task.stranded" not in {event["type"] for event in api.events()}
    for job in jobs:
        api.report(job)
    assert api.drain() == ["B1", "B2", "C"]


def test_changes_are_judged_on_their_end_result_and_apply_whole_or_not_at_all(api):
    api.plan("A B:A")
    turn = {"add_edges": [{"task": "A", "depends_on": "B"}], "add_tasks": [{"id": "N"}]}
    api.post("/plans/p/changes", turn, expect=409)
    assert api.statuses() == {"A": "ready", "B": "blocked"}
    api.post("/plans/p/changes", turn | {"revoke_edges": [{"task": "B", "depends_on": "A"}]})
    assert api.statuses() == {"A": "blocked", "B": "ready", "N": "ready"}


def test_if_revision_stops_the_second_of_two_planners_and_progress_does_not_trip_it(api):
    revision = api.plan("A B")["revision"]
    api.report(api.take()[0])
    change = {"update_tasks": [{"id": "B", "title": "Mine"}], "if_revision": revision}
    first = api.post("/plans/p/changes", change, headers={"Idempotency-Key": "k"})
    assert api.post("/plans/p/changes", change, headers={"Idempotency-Key": "k"}) == first
    assert api.post("/plans/p/changes", change, expect=409)["code"] == "revision_conflict"


@pytest.mark.parametrize("state", ["active", "draft"])
@pytest.mark.parametrize("status", [None, "succeeded", "skipped"])
def test_a_cycle_through_reached_milestones_is_found_and_not_circled(api, state, status):
    api.plan(graph("M T:M", M={"milestone": True, "status": "succeeded"}), state=state)
    ring = {"id": "X", "milestone": True, "status": status, "depends_on": ["M"], "needed_by": ["M"]}
    reply = api.post("/plans/p/tasks", ring, expect=409 if state == "active" else 201)
    assert (reply if state == "active" else api.get("/plans/p"))["cycle"] == ["M", "X", "M"]


def test_a_finished_prerequisite_leaves_a_milestone_as_it_is(api):
    api.plan(graph("M T:M", M={"milestone": True}))
    before = len(api.events())
    assert api.post("/plans/p/tasks", {"id": "P", "status": "succeeded", "needed_by": ["M"]})["now_ready"] == []
    assert [event["type"] for event in api.events()[before:]] == ["task.added", "edge.added", "task.succeeded"]


def test_a_bypass_cannot_make_running_work_wait(api):
    api.plan(graph("A B:A C:B", A={"status": "succeeded"}, B={"status": "succeeded"}))
    api.take()
    for name in "BA":
        api.act(name, "reopen")
    assert api.act("B", "skip", bypass=True, expect=409)["code"] == "already_started"


def test_groups_nest_64_deep_and_no_deeper(api):
    for depth, expect in (64, 201), (65, 422):
        api.plan([{"id": 0}, *({"id": n + 1, "group": n} for n in range(depth))], id=depth, expect=expect)
