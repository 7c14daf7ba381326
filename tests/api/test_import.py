import json

import pytest

from tests.support.harness import ids

PLAN = "## T1: Schema\n- Depends on: None\n\n## T2: Storage\n- Depends on: T1\n\n## T3: Pages\n- Depends on: T2\n"
T4 = "\n## T4: Mails\n- Depends on: T1\n"


def task(id, *needs, **fields):
    return {"id": id, "title": f"Task {id}", "dependencies": list(needs), **fields}


def issue(id, *needs):
    links = [{"issue_id": id, "depends_on_id": need, "type": "blocks"} for need in needs]
    return json.dumps({"id": id, "title": f"Issue {id}", "status": "open", "dependencies": links}) + "\n"


FILES = {
    "markdown": PLAN,
    "speckit": "# Tasks\n\n## Phase 1: Setup\n- [ ] T001 Schema\n- [ ] T002 Storage\n- [ ] T003 Pages\n",
    "taskmaster": {"tasks": [task(3, 2), task(2, 1), task(1)]},
    "beads": issue("x-3", "x-2") + issue("x-2", "x-1") + issue("x-1"),
    "handoff": {"planning": {"tasks_extracted": [task("T3", "T2"), task("T2", "T1"), task("T1")]}},
}


def send(api, file, id="p", expect=None, **params):
    text = file if isinstance(file, str) else json.dumps(file)
    return api.post("/plans/import", text.encode(), id=id, expect=expect, **params)


def merge(api, file, expect=200, **params):
    return send(api, file, update=True, expect=expect, **params)


def noted(reply, kind):
    return [name for note in reply["notes"] if note["kind"] == kind for name in note["ids"]]


def edges(api, plan="p"):
    return {(edge["task"], edge["depends_on"]) for edge in api.pages(f"/plans/{plan}/edges", "edges")}


@pytest.mark.parametrize("format", FILES)
def test_each_format_is_recognised_drains_in_order_and_merges_again_with_no_change(api, format):
    assert send(api, FILES[format], expect=201)["format"] == format
    assert [name[-1] for name in api.drain(limit=5)] == ["1", "2", "3"]
    before = api.get("/plans/p")
    assert not merge(api, FILES[format])["changed"]
    assert api.get("/plans/p") == before


@pytest.mark.parametrize(
    "file, words",
    [
        ("Only words.\n", "line 1"),
        (PLAN.replace("on: T2", "on: T9"), "line 8"),
        ({"tasks": [{"title": "No id"}]}, "tasks[0].id"),
        ({"tasks": [task("A", needs_approval=True)]}, "either reading would lose one"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_its_place_and_stores_nothing(api, file, words):
    assert words in send(api, file, expect=422)["detail"]
    assert api.get("/plans")["total"] == 0


OWN = {
    "id": "own",
    "state": "draft",
    "max_running": 2,
    "workspace": "site",
    "defaults": {"retries": 5, "priority": 1},
    "tasks": [
        {"id": "A", "title": "Drop it", "needs_approval": True, "uses": {"db": 1}, "writes": ["db/"]},
        {"id": "B", "status": "skipped"},
        {"id": "C", "depends_on": ["B"], "group": "A", "metadata": {"n": 1.5}},
    ],
}


def test_the_apis_own_json_imports_as_the_plan_that_it_would_create(api):
    api.put("/pools/db", {"capacity": 1})
    created = api.post("/plans", OWN | {"id": "posted"})
    imported = api.post("/plans/import", json.dumps(OWN).encode(), repository="shop", retries=2)
    assert (imported["id"], imported["format"]) == ("own", "longpole")
    assert all(imported[name] == created[name] for name in created.keys() - {"id", "created_at"})
    differing = {"plan": 0, "created_at": 0, "digest": 0}
    assert all(api.task(name, "own") | differing == api.task(name, "posted") | differing for name in "ABC")


def test_a_merge_applies_the_settings_that_the_file_changed_and_keeps_the_others(api):
    file = {"max_running": 1, "defaults": {"priority": 1}, "tasks": [{"id": "A"}]}
    send(api, file, retries=2)
    api.patch("/plans/p", {"max_running": 7})
    reply = merge(api, file | {"defaults": {"needs_approval": True}})
    assert (reply["max_running"], reply["defaults"]) == (7, {"retries": 2, "needs_approval": True})
    assert noted(reply, "plan_updated") == ["defaults"] and not api.take()
    send(api, api.get("/plans/p/export"), id="copy")
    assert not merge(api, file | {"defaults": {"needs_approval": True}}, id="copy")["changed"]


def test_a_refusal_for_several_tags_lists_them_as_data(api):
    tags = {"shop": {"tasks": [task(1)]}, "blog": {"tasks": [task(1)]}}
    assert send(api, tags, expect=422)["tags"] == ["shop", "blog"]
    assert send(api, tags, tag="blog")["tag"] == "blog"


def test_a_dry_run_of_a_merge_names_the_edges_that_would_change_and_measures_the_result(api):
    assert send(api, PLAN)["summary"]["critical_path_length"] == 3
    reply = merge(api, PLAN.replace("on: T2", "on: T1"), dry_run=True)
    assert (noted(reply, "edges_added"), noted(reply, "edges_revoked")) == (["T3"], ["T3"])
    assert (reply["summary"]["max_parallelism"], reply["summary"]["critical_path_length"]) == (2, 2)
    assert ("T3", "T2") in edges(api)


def test_a_markdown_plan_keeps_its_reader_when_its_file_comes_to_look_like_another_tools(api):
    send(api, "- [ ] 1.1 Dig\n")
    assert noted(merge(api, "# Implementation Plan\n- [ ] 1.1 Dig\n- [ ] 1.2 Sow\n"), "added") == ["1.2"]


def test_a_cycle_of_open_tasks_imports_as_a_draft_that_a_corrected_file_repairs(api):
    reply = send(api, PLAN.replace("None", "T3"))
    assert reply["state"] == "draft" and set(api.explain()["cycle"]) == {"T1", "T2", "T3"}
    assert merge(api, PLAN)["cycle"] is None
    api.post("/plans/p/freeze")
    assert api.drain() == ["T1", "T2", "T3"]


def test_a_dry_run_stores_nothing_and_does_not_hide_the_change_from_the_real_merge(api):
    send(api, PLAN, dry_run=True, expect=200)
    assert merge(api, PLAN, expect=201)["created"]
    assert noted(merge(api, PLAN + T4, dry_run=True), "added") == ["T4"]
    assert "T4" not in api.statuses()
    assert noted(merge(api, PLAN + T4), "added") == ["T4"]


def test_new_tasks_edges_and_done_marks_come_in(api):
    send(api, PLAN)
    merge(api, PLAN.replace("Schema", "Schema (done)").replace("on: T2", "on: T2, T4") + T4)
    assert api.statuses() == {"T1": "succeeded", "T2": "ready", "T3": "blocked", "T4": "ready"}
    assert ("T3", "T4") in edges(api)


def test_a_merge_that_is_refused_half_way_changes_nothing(api):
    send(api, PLAN)
    before = api.get("/plans/p/export")
    assert merge(api, PLAN.replace("None", "T3").replace("Pages", "Views") + T4, expect=409)["code"] == "cycle"
    assert api.get("/plans/p/export") == before


def test_an_edge_that_left_the_file_is_revoked_and_kept_as_history(api):
    send(api, PLAN)
    merge(api, PLAN.replace("on: T2", "on: None"))
    assert api.statuses()["T3"] == "ready"
    assert [edge["revoked"] for edge in api.get("/plans/p/edges", task="T3", include_revoked=True)["edges"]] == [True]


def test_only_unstarted_tasks_that_left_the_file_are_skipped(api):
    send(api, PLAN + T4)
    api.report(*api.take())
    assert ids(api.take()) == ["T2"]
    assert noted(merge(api, T4.replace("T1", "None")), "left_the_file") == ["T3"]
    assert api.statuses() == {"T1": "succeeded", "T2": "running", "T3": "skipped", "T4": "ready"}


def test_the_id_of_a_task_that_left_unstarted_can_be_used_again_with_nothing_left_over(api):
    send(api, PLAN + T4 + "- Complexity: 9\n\nOld words.\n")
    merge(api, PLAN)
    merge(api, PLAN + "\n## T4: Search\n- Depends on: None\n")
    found = api.task("T4")
    assert (found["status"], found["title"], found["description"], found["complexity"]) == ("ready", "Search", "", None)


def test_unstarted_tasks_take_the_new_text_and_a_running_one_once_it_is_back(api):
    send(api, PLAN)
    [job] = api.take()
    reworded = PLAN.replace("Schema", "Tables").replace("Pages", "Views")
    merge(api, reworded)
    assert [api.task(name)["title"] for name in ("T1", "T3")] == ["Schema", "Views"]
    assert not merge(api, reworded)["changed"]
    api.report(job, "released")
    merge(api, reworded)
    assert api.task("T1")["title"] == "Tables"


def test_progress_and_edits_made_through_the_api_survive(api):
    send(api, PLAN)
    api.report(*api.take(), output="kept")
    api.post("/plans/p/tasks", {"id": "X", "needed_by": ["T3"]})
    api.delete("/plans/p/edges/T3/T2")
    api.patch("/plans/p/tasks/T3", {"title": "Mine", "priority": 5})
    api.patch("/plans/p", {"title": "My plan"})
    api.act("T2", "skip")
    assert merge(api, PLAN + "\nNew words.\n" + T4)["title"] == "My plan"
    assert api.statuses() == {"T1": "succeeded", "T2": "skipped", "T3": "blocked", "X": "ready", "T4": "ready"}
    found = api.task("T3")
    assert (found["title"], found["priority"], found["depends_on"]) == ("Mine", 5, ["X"])
    assert "New words." in found["description"] and api.task("T1")["output"] == "kept"


def test_the_same_changed_file_twice_changes_nothing(api):
    send(api, PLAN)
    changed = PLAN.replace("Schema", "Schema (done)").replace("Storage", "Storage (cancelled)") + T4
    assert merge(api, changed)["changed"]
    assert api.statuses() == {"T1": "succeeded", "T2": "skipped", "T3": "ready", "T4": "ready"}
    before = api.get("/plans/p/export"), api.events()
    assert not merge(api, changed)["changed"]
    assert (api.get("/plans/p/export"), api.events()) == before


def test_a_done_mark_on_a_running_task_waits_until_it_has_ended(api):
    send(api, PLAN)
    [job] = api.take()
    done = PLAN.replace("Schema", "Schema (done)")
    assert noted(merge(api, done), "still_running") == ["T1"]
    api.report(job, "failed")
    assert noted(merge(api, done), "marked_done") == ["T1"]


@pytest.mark.parametrize("merged_while_running", [False, True])
def test_a_finished_id_that_is_open_under_another_title_is_refused_by_name(api, merged_while_running):
    send(api, PLAN)
    [job] = api.take()
    renumbered = PLAN.replace("Schema", "Something else")
    if merged_while_running:
        merge(api, renumbered)
    api.report(job)
    refusal = merge(api, renumbered + T4, expect=409)
    assert refusal["tasks"] == ["T1"] and "'Schema'" in refusal["detail"]
    assert "T4" not in api.statuses()


def test_a_new_task_in_the_file_does_not_overwrite_one_added_through_the_api(api):
    send(api, PLAN)
    api.post("/plans/p/tasks", {"id": "T4", "title": "Fix the build"})
    assert merge(api, PLAN + T4, expect=409)["tasks"] == ["T4"]
    merge(api, PLAN + T4.replace("Mails", "Fix the build"))
    assert api.task("T4")["depends_on"] == ["T1"]


def test_a_plan_stays_with_the_format_and_the_tag_that_it_came_from(api):
    send(api, {"shop": {"tasks": [task(1)]}})
    tags = {"shop": {"tasks": [task(1), task(2)]}, "blog": {"tasks": [task(7)]}}
    assert noted(merge(api, tags), "added") == ["2"]
    assert "'shop'" in merge(api, tags, tag="blog", expect=409)["detail"]
    assert "taskmaster" in merge(api, PLAN, expect=409)["detail"]
    merge(api, {"blog": tags["blog"]}, expect=422)
    assert api.statuses() == {"1": "ready", "2": "ready"}


def test_a_done_mark_on_a_parent_that_was_approved_and_reached_changes_nothing(api):
    send(api, "## T1: Launch (deferred)\n- Milestone: yes\n")
    api.act("T1", "approve")
    assert not merge(api, "## T1: Launch (done)\n- Milestone: yes\n")["changed"]


def test_a_part_of_a_file_stays_that_part_in_a_merge(api):
    file = {"tasks": [task(1), task(2, 1, subtasks=[task(1)]), task(3)]}
    send(api, file, only="2")
    assert not merge(api, file)["changed"]
    assert set(api.statuses()) == {"1", "2", "2.1"}


@pytest.mark.parametrize("format", ["snapshot", "markdown", "handoff"])
def test_an_export_imports_again_with_the_same_edges_and_statuses(api, format):
    api.plan("A B:A C:B D:A E:D")
    api.report(*api.take())
    api.act("D", "skip")
    send(api, api.get("/plans/p/export", format=format), id="copy", expect=201)
    assert (edges(api, "copy"), api.statuses("copy")) == (edges(api), api.statuses())


def test_a_snapshot_keeps_outputs_and_the_merge_base_and_gives_running_tasks_back(api):
    send(api, PLAN + T4)
    api.report(*api.take(), output={"pr": 1})
    api.take()
    snapshot = api.get("/plans/p/export")
    assert noted(send(api, snapshot, id="copy"), "was_running") == ["T2"]
    assert [(job["id"], job["inputs"]) for job in api.take(plan="copy")] == [("T2", {"T1": {"pr": 1}})]
    assert noted(merge(api, PLAN, id="copy"), "left_the_file") == ["T4"]
    assert "snapshot" in merge(api, snapshot, expect=422)["detail"]


@pytest.mark.parametrize(
    ("file", "name"), [(PLAN, "plan.md"), (PLAN, ""), ("id: own\ntasks: [{id: a}]\n", "shop.plan.yaml")]
)
def test_a_second_import_is_offered_as_a_merge(api, file, name):
    def send_again(expect, **params):
        return api.post("/plans/import", file.encode(), name=name, expect=expect, **params)

    first = send_again(201)["id"]
    assert send_again(409)["plan"] == send_again(200, update=True)["id"] == first
    assert send_again(201, id="second")["created"]


def test_a_renumbering_is_refused_while_a_task_runs_but_not_before(api):
    def numbered(*titles):
        return "".join(f"## Task {n}: {title}\n" for n, title in enumerate(titles, 1))

    send(api, numbered("Sow", "Reap"))
    merge(api, numbered("Dig", "Sow", "Reap"))
    api.take()
    assert merge(api, numbered("Plan", "Dig", "Sow", "Reap"), expect=409)["tasks"] == ["task-1"]
    merge(api, numbered("Dig deep", "Sow", "Reap"))
