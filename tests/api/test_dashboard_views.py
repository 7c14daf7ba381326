"""The routes behind the dashboard."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import combinations

import pytest

from tests.api.test_processes import jobs
from tests.support.harness import Api, Server, eventually, graph, ids


def places(drawing):
    return {task["id"]: (task["x"], task["y"]) for task in drawing["tasks"]}


def pairs(edges):
    return {(edge["depends_on"], edge["task"]) for edge in edges}


def marked(items, field="on_longest_chain"):
    return [item for item in items if item[field]]


def line(size):
    return [{"id": f"t{n}", "title": f"Step {n}", "depends_on": [f"t{n - 1}"] * bool(n)} for n in range(size)]


def tangle():
    """Small enough to be drawn whole, and minutes of work for Graphviz."""
    pick = random.Random(1).sample
    # The long edges pass a chain that has succeeded, so none of them is implied.
    chain = [
        {"id": n, "status": "succeeded", "depends_on": [n - 1] if n > 100 else list(range(100))}
        for n in range(100, 200)
    ]
    last = [{"id": n, "depends_on": [199, *pick(range(100), 11)]} for n in range(200, 300)]
    return [*({"id": n} for n in range(100)), *chain, *last]


def test_a_drawing_puts_prerequisites_above_and_no_task_on_another(api):
    api.plan("A B:A C:A D:B,C,A E")
    drawing = api.get("/plans/p/drawing")
    at, width, height = places(drawing), drawing["task_width"], drawing["task_height"]
    assert (drawing["around"], drawing["rough"]) == (None, False)
    assert pairs(drawing["edges"]) == pairs(api.get("/plans/p/edges")["edges"]) - {("A", "D")}
    for edge in drawing["edges"]:
        (x, y), (to, bottom) = at[edge["depends_on"]], at[edge["task"]]
        assert y + height < bottom
        assert edge["path"].startswith(f"M{x + width / 2:.1f},{y + height:.1f}C")
        assert edge["path"].endswith(f" {to + width / 2:.1f},{bottom:.1f}")
    assert all(abs(a[0] - b[0]) > width or abs(a[1] - b[1]) > height for a, b in combinations(at.values(), 2))


@pytest.mark.parametrize("after", [[], ["hub"]])
def test_many_tasks_of_one_level_are_folded_into_rows(api, after):
    api.plan([{"id": "hub"}, *({"id": f"t{n}", "depends_on": after} for n in range(36))])
    drawing = api.get("/plans/p/drawing")
    assert len(drawing["edges"]) == 36 * len(after)
    assert drawing["width"] < 18 * drawing["task_width"]


def test_a_shortcut_between_tasks_of_the_longest_chain_is_not_part_of_it(api):
    api.plan(graph("A B:A M:B C:M,A D:A", M={"milestone": True}))
    drawing = api.get("/plans/p/drawing")
    assert pairs(marked(drawing["edges"])) == {("A", "B"), ("B", "M"), ("M", "C")}
    assert set(ids(marked(drawing["tasks"]))) == set(ids(marked(api.explain()["tasks"])))


def test_progress_moves_nothing_and_a_revoked_edge_leaves_the_drawing(api):
    api.plan("A B:A C:B")
    before = api.get("/plans/p/drawing")
    api.report(*api.take())
    after = api.get("/plans/p/drawing")
    assert places(after) == places(before)
    assert [task["status"] for task in after["tasks"]] == ["succeeded", "ready", "blocked"]
    api.delete("/plans/p/edges/C/B")
    assert pairs(api.get("/plans/p/drawing")["edges"]) == {("A", "B")}


@pytest.mark.parametrize("status", ["succeeded", "skipped"])
def test_an_implied_edge_is_drawn_only_while_it_alone_holds_its_task_back(api, status):
    api.plan("A B:A C:B D:C,A")
    chain = {("A", "B"), ("B", "C"), ("C", "D")}
    assert pairs(api.get("/plans/p/drawing")["edges"]) == chain
    api.plan(graph("A B:A C:B D:C,A", C={"status": status}), id="q")
    assert pairs(api.get("/plans/q/drawing")["edges"]) == chain | {("A", "D")}
    api.report(*api.take(plan="q"))
    assert pairs(api.get("/plans/q/drawing")["edges"]) == chain


def test_running_lists_the_live_attempts_of_one_plan_or_all_up_to_a_bound(api):
    api.put("/agents/ada", {})
    api.plan("A B")
    api.plan([{"id": n} for n in range(500)], id="q")
    api.report(*api.take(agent="gone"))
    api.take(agent="ada")
    for _ in range(5):
        api.take(100, plan="q", agent="bob")
    found = api.get("/running")
    assert (len(found["attempts"]), found["more"]) == (500, True)
    assert {(each["agent"], each["registered"]) for each in found["attempts"]} == {("ada", True), ("bob", False)}
    assert [(each["plan"], each["task"]) for each in api.get("/running", plan="p")["attempts"]] == [("p", "B")]


def test_an_empty_plan_and_a_draft_with_a_cycle_can_be_drawn(api):
    api.plan([])
    api.plan("A:C B:A C:B", id="loop", state="draft")
    assert api.get("/plans/p/drawing")["tasks"] == []
    drawing = api.get("/plans/loop/drawing")
    assert not drawing["rough"]
    assert [bool(edge["path"]) for edge in drawing["edges"]] == [True] * 3
    assert api.get("/plans/p/timeline")["attempts"] == []


def test_a_large_plan_is_drawn_around_one_task(api):
    api.plan(line(301))
    api.report(*api.take())
    assert api.get("/plans/p/drawing")["around"] == "t1"
    drawing = api.get("/plans/p/drawing", around="t100", chains=True)
    assert ids(drawing["tasks"]) == ids(marked(drawing["tasks"])) == [f"t{n}" for n in range(96, 105)]
    assert ids(marked(drawing["tasks"], "more_above")) == ["t96"]
    assert ids(marked(drawing["tasks"], "more_below")) == ["t104"]
    assert api.get("/plans/p/drawing", around="nobody", expect=404)["code"] == "task_not_found"


def test_a_task_with_thousands_of_edges_gives_a_small_drawing(api):
    leaves = [f"t{n}" for n in range(3000)]
    api.plan([{"id": "top"}, *({"id": n, "depends_on": ["top"]} for n in leaves), {"id": "end", "depends_on": leaves}])
    drawing = api.get("/plans/p/drawing", around="top")
    assert len(drawing["tasks"]) == 10
    assert ids(marked(drawing["tasks"], "more_below")) == ["top"]
    assert pairs(api.get("/plans/p/drawing", around="t2999")["edges"]) == {("top", "t2999"), ("t2999", "end")}


def test_a_graph_too_tangled_for_graphviz_blocks_nobody_and_is_tried_once(api, server):
    api.plan(tangle())
    with ThreadPoolExecutor() as threads:
        asked = [threads.submit(api.get, "/plans/p/drawing") for _ in range(3)]
        eventually(lambda: jobs(server))
        assert len(api.take()) == 1
        assert len(jobs(server)) == 1
    drawing = api.get("/plans/p/drawing")
    assert drawing["rough"]
    assert len(set(places(drawing).values())) == 300
    assert places(asked[0].result()) == places(drawing)
    assert server.log().count("Graphviz did not lay out 300 tasks") == 1
    eventually(lambda: not jobs(server))


@pytest.mark.parametrize(
    ("text", "found"), [("T1", ["T1", "T10"]), ("上传", ["T2"]), ("LOGIN", ["T10"]), ("%", ["T2"]), ("zzz", [])]
)
def test_search_matches_ids_and_titles_literally_with_the_exact_id_first(api, text, found):
    api.plan(graph("T10 T2 T1", T10={"title": "Fix login"}, T2={"title": "上传 100%"}))
    assert ids(api.get("/plans/p/search", q=text)["tasks"]) == found


def test_search_stops_at_twenty(api):
    api.plan(line(30))
    found = api.get("/plans/p/search", q="step")
    assert (len(found["tasks"]), found["more"]) == (20, True)


def test_the_timeline_has_every_attempt_and_takes_an_overdue_lease_as_expired(api, clock):
    api.plan(graph("A B:A", A={"retries": 1, "retry_delay_seconds": 0}))
    for agent, status in [("x", "failed"), ("y", "succeeded")]:
        [job] = api.take(agent=agent)
        clock.advance(10)
        api.report(job, status)
    api.take(agent="x", lease_seconds=500)
    clock.advance(1000)
    found = api.get("/plans/p/timeline")
    spans = [(each["task"], each["attempt"], each["agent"], each["status"]) for each in found["attempts"]]
    assert spans == [("A", 1, "x", "failed"), ("A", 2, "y", "succeeded"), ("B", 1, "x", "expired")]
    assert not found["partial"]


def test_a_long_timeline_keeps_what_runs_and_the_latest(api):
    api.plan([{"id": f"t{n}"} for n in range(1500)])
    api.take(agent="slow")
    order = api.drain(limit=100)
    found = api.get("/plans/p/timeline")
    tasks = [each["task"] for each in found["attempts"]]
    assert (found["partial"], len(tasks), tasks[0]) == (True, 500, "t0")
    assert set(order[-400:]) <= set(tasks)


def test_a_folded_group_is_one_box_with_the_edges_and_counts_of_its_tasks(api):
    groups = {"a": "inner", "b": "inner", "inner": "outer", "c": "outer"}
    fields = {name: {"group": group} for name, group in groups.items()}
    fields["inner"]["milestone"] = True
    tasks = graph("first a:first b:a inner:b c:first outer:inner,c last:b", **fields, outer={"milestone": True})
    api.plan(tasks)
    api.report(*api.take())
    api.take()
    drawing = api.get("/plans/p/drawing", fold=True)
    assert [(task["id"], task["status"], task["folded"]) for task in drawing["tasks"]] == [
        ("first", "succeeded", None),
        ("outer", "running", {"running": 1, "blocked": 1, "ready": 1}),
        ("last", "blocked", None),
    ]
    assert pairs(drawing["edges"]) == pairs(marked(drawing["edges"])) == {("first", "outer"), ("outer", "last")}
    assert ids(marked(api.get("/plans/p/drawing", fold=True, open=["outer", "gone"])["tasks"], "folded")) == ["inner"]

    drawing = api.get("/plans/p/drawing", fold=True, around="a")
    assert [(group["id"], group["inside"]) for group in drawing["groups"]] == [("outer", []), ("inner", ["outer"])]
    for group, members in zip(drawing["groups"], [{*groups, "outer"}, {"a", "b", "inner"}], strict=True):
        left, top, width, height = group["frame"]
        within = {id for id, (x, y) in places(drawing).items() if left < x < left + width and top < y < top + height}
        assert within == members


def test_groups_that_wait_for_each_other_can_be_folded(api):
    api.plan(graph("G H a b:a c:b", a={"group": "G"}, b={"group": "H"}, c={"group": "G"}))
    drawing = api.get("/plans/p/drawing", fold=True)
    assert pairs(marked(drawing["edges"], "path")) == {("G", "H"), ("H", "G")}


def test_a_group_too_large_to_draw_opens_as_a_neighbourhood(api):
    api.plan([{"id": "all"}, *(task | {"group": "all"} for task in line(400))])
    assert ids(api.get("/plans/p/drawing", fold=True)["tasks"]) == ["all"]
    drawing = api.get("/plans/p/drawing", fold=True, around="t200")
    assert (drawing["around"], len(drawing["tasks"]), drawing["left_out"]) == ("t200", 9, 392)


@pytest.mark.parametrize(("size", "done", "drawn"), [(60, 50, 60), (61, 50, 11), (61, 61, 61)])
def test_finished_tasks_are_left_out_only_of_a_crowded_drawing_that_has_others(api, size, done, drawn):
    api.plan([task | {"status": "succeeded" if n < done else None} for n, task in enumerate(line(size))])
    drawing = api.get("/plans/p/drawing", finished=False)
    assert (len(drawing["tasks"]), drawing["left_out"]) == (drawn, size - drawn)
    assert "t0" in ids(api.get("/plans/p/drawing", finished=False, around="t0")["tasks"])


def test_labels_give_the_title_and_status_of_the_tasks_that_exist(api):
    api.plan(graph("A B:A", B={"title": "Build"}))
    found = api.get("/plans/p/labels", task=["B", "nobody", "A"])["tasks"]
    assert [tuple(each.values()) for each in found] == [("B", "Build", "blocked", None), ("A", "", "ready", None)]


def test_the_overview_finds_sorts_and_pages_plans(api):
    for name, title, workspace in [("b", "100% Done", "red"), ("a", "Überweisung prüfen", "red"), ("c", "", "blue")]:
        api.plan("A", id=name, title=title, workspace=workspace)
    api.report(*api.take(plan="a"), "released", cost=2)
    api.post("/plans/c/pause")

    def listed(**wanted):
        return "".join(ids(api.get("/overview", **wanted)["plans"]))

    assert [listed(sort=each) for each in ("newest", "oldest", "id", "cost")] == ["cab", "bac", "abc", "acb"]
    assert (listed(q="% d"), listed(q="PRÜF überw"), listed(state=["paused", "draft"])) == ("b", "a", "c")
    found = api.get("/overview", workspace="red", skip=1, most=1)
    assert (ids(found["plans"]), found["total"], found["states"]) == (["b"], 2, {"active": 2})
    assert found["workspaces"] == ["blue", "red"]


def test_a_pool_counts_the_tasks_that_its_rule_holds_back(api):
    for name, capacity, units, most in ("roomy", 10, 1, 1), ("tight", 3, 2, None), ("free", 9, 1, None):
        api.put(f"/pools/{name}", {"capacity": capacity})
        api.plan("A B C D:A", id=name, defaults={"uses": {name: units}}, max_running=most)
        api.take(plan=name)
    assert api.get("/overview")["waiting"] == {"tight": 2}


def test_search_takes_words_in_any_order_and_case(api):
    titles = ["Rotate the signing keys", "Überweisung", "U\u0308berblick", "Rotate logs"]
    api.plan([{"id": n, "title": title} for n, title in enumerate(titles)])
    for text, found in ("keys ROTATE", ["0"]), ("überw", ["1"]), ("ÜBER", ["1", "2"]):
        assert ids(api.get("/plans/p/search", q=text)["tasks"]) == found


def test_the_past_has_the_cause_of_that_moment_and_not_of_the_round_before(api, clock):
    api.plan(graph("gate after:gate", gate={"needs_approval": True}))
    start = clock.now
    api.take()
    for step in (lambda: api.act("gate", "approve"), lambda: api.report(*api.take())):
        clock.advance(60)
        step()

    def cause(task, seconds):
        found = api.get(f"/plans/p/tasks/{task}/past", at=(start + timedelta(seconds=seconds)).isoformat())
        return found and (found["cause"], found["held_by"])

    expected = [None, ("awaiting_approval", []), ("no_worker", []), ("succeeded", [])]
    assert [cause("gate", seconds) for seconds in (-1, 30, 90, 999)] == expected
    assert cause("after", 90) == ("waiting_on_dependency", ["gate"])


def test_work_before_a_person_has_a_stage_and_accepted_work_stays_in_the_inbox(api):
    api.plan("A")
    for review, verb, fields in (False, "answer", {"text": "x"}), (True, "answer", {"text": "x"}), (True, "accept", {}):
        api.report(*api.take(), "released", question="Well?", review=review)
        stage = "in_review" if review else "asks"
        assert (api.task("A")["status"], api.task("A")["stage"]) == ("ready", stage)
        assert api.get("/plans")["plans"][0]["stages"] == {stage: 1}
        api.act("A", verb, **fields)
    [item] = api.get("/inbox")["items"]
    assert (item["reason"]["code"], item["reason"]["command"]) == ("accepted", "longpole accept p A")
    api.report(*api.take())
    found = [each.get("stage") or each["merges"] for each in api.task("A")["attempts"]]
    assert (found, api.get("/inbox")["items"]) == (["answered", "sent_back", "accepted", 3], [])
    assert [each["stage"] for each in api.get("/plans/p/timeline")["attempts"]] == [*found[:3], None]


@pytest.mark.parametrize(
    ("status", "fields", "stage"),
    [
        ("failed", {"retry_after_seconds": 0}, None),
        ("released", {"tokens": 5}, None),
        ("released", {"question": "And now?", "review": True}, "in_review"),
    ],
)
def test_accepted_work_that_had_to_be_done_again_is_a_new_try_and_no_longer_accepted(api, status, fields, stage):
    api.plan("A", defaults={"retries": 1})
    api.report(*api.take(), "released", question="Well?", review=True)
    api.act("A", "accept")
    api.report(*api.take(), status, **fields)
    api.post("/plans/import", api.get("/plans/p/export"), id="copy")
    for plan in "p", "copy":
        view = api.get(f"/plans/{plan}/tasks/A")
        assert (view["status"], view["stage"], "merges" in view["attempts"][1]) == ("ready", stage, False)
    assert "accepted" not in [item["reason"]["code"] for item in api.get("/inbox")["items"]]


def test_pages_forbid_inline_and_foreign_code_and_stay_out_of_the_schema(api):
    for page in ("/", "/sign-in", "/docs"):
        policy = api.http.get(page).headers["content-security-policy"]
        assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy.split("; "))
        assert "unsafe" not in policy
    for outside in ("..%2F__init__.py", "%2E%2E/__init__.py", "reference/redoc.standalone.js", "shared"):
        api.get(f"/assets/{outside}", expect=404)
    paths = api.get("/openapi.json")["paths"]
    assert "/plans/{id}/drawing" in paths
    assert not {"/", "/sign-in", "/assets/{name}"} & paths.keys()


def test_the_sign_in_trades_a_token_for_a_session_that_makes_no_other(database):
    with Server(database, LONGPOLE_TOKEN="s3cret") as server, Api(server.url, None) as api:
        api.post("/sign-in", {"token": "wrong"}, expect=401)
        api.post("/sign-in", {"token": "s3cret"}, headers={"Origin": "http://localhost:1"}, expect=403)
        session = api.post("/sign-in", {"token": "s3cret"})["session"]
        assert api.get("/whoami", headers={"Authorization": f"Bearer {session}"})["role"] == "admin"
        api.post("/sign-in", {"token": session}, expect=403)
        assert "s3cret" not in server.log()
