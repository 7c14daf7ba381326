"""What can be done to a task or a plan, and what is said of it."""

import re

from playwright.sync_api import expect

from tests.support.harness import graph
from tests.web.pages import GATE, STATUSES, choose, confirm, every_status, fill, node, open_task, press, region, toast


def test_each_button_does_what_it_says(page, api):
    first = {"dead": {"priority": 2}, "done": {"priority": 1}}
    api.plan(graph("dead done yes no extra after:extra,yes tied:no", yes=GATE, no=GATE, **first))
    api.report(api.take(2)[1])

    def act(task, verb, status, **fields):
        press(open_task(page, task), verb)
        if fields:
            confirm(page, verb, **fields)
        expect(node(page, task)).to_contain_text(status)

    act("yes", "Approve", "Next")
    act("no", "Reject", "skipped", reason="Too risky")
    expect(region(page, "Why")).to_contain_text("It was rejected: Too risky.")
    act("dead", "Reclaim", "Next", reason="Its laptop is off")
    act("done", "Reopen", "Next", reason="It forgot the docs")
    expect(region(page, "Notes")).to_contain_text("It forgot the docs")
    act("extra", "Skip", "skipped", reason="")
    press(region(page, "Task"), "Go on without it")
    confirm(page, "Go on")
    expect(node(page, "after")).to_contain_text("blocked")
    press(open_task(page, "tied"), "Revoke the edge to no")
    confirm(page, "Revoke", reason="Not needed")
    expect(region(page, "Revoked edges")).to_contain_text(re.compile("no.*Not needed"))
    assert {task for task, status in api.statuses().items() if status != "ready"} == {"no", "extra", "after"}


def test_a_rejected_task_starts_only_after_a_confirmation_and_can_be_skipped(page, api):
    api.plan(graph("A B:A", A=GATE))
    api.act("A", "reject")
    panel = open_task(page, "A")
    press(panel, "Approve after all")
    press(page, "Cancel")
    assert api.get("/plans/p")["state"] == "stuck"
    press(panel, "Skip")
    page.get_by_label("Let its dependents go on").check()
    confirm(page, "Skip")
    expect(node(page, "B")).to_contain_text("Next")
    api.drain()
    expect(page.locator(".plan-head .badge")).to_have_text("Succeeded")


def test_a_running_task_is_not_called_skipped_while_it_runs(page, api):
    api.plan("g")
    api.take()
    press(open_task(page, "g"), "Skip")
    confirm(page, "Skip")
    expect(toast(page)).to_have_text("g is still running, and is asked to stop.")
    press(page, "Let it go on")
    expect(toast(page)).to_contain_text("no longer")
    assert not api.task("g")["stopping"]


def test_a_cancelled_plan_offers_only_what_it_takes_and_can_be_deleted(page, api):
    every_status(api)
    page.goto("/#/plans/p")
    choose(page, "Cancel the plan")
    confirm(page, "Cancel the plan")
    expect(page.locator(".plan-head .badge")).to_have_text("Draining")
    for task in STATUSES[::-1]:
        expect(open_task(page, task).locator("button")).to_have_text(["Reclaim"] * (task == "running"))
        expect(page.locator(".plan-head button")).to_have_text(["Stop the running tasks"])
    choose(page, "Stop the running tasks")
    confirm(page, "Stop the running tasks")
    expect(toast(page)).to_contain_text("told to stop")
    assert api.task("running")["stopping"]
    press(page, "Reclaim")
    confirm(page, "Reclaim")
    choose(page, "Delete the plan")
    expect(page.locator(".plan-head button")).to_have_text(["Delete the plan"])
    confirm(page, "Delete the plan")
    expect(page.get_by_role("heading", name="Add your first plan")).to_be_visible()


def test_a_task_is_added_and_its_text_changed_without_undoing_another_edit(page, api):
    api.plan("A Z")
    page.goto("/#/plans/p")
    choose(page, "Add a task")
    confirm(page, "Add", title="Write docs", description="For users", id="A", depends_on="A", needed_by="Z")
    expect(page.locator("dialog .error")).to_contain_text("A")
    confirm(page, "Add", id="docs")
    expect(region(page, "Description")).to_contain_text("For users")
    assert (api.task("docs")["depends_on"], api.task("Z")["depends_on"]) == (["A"], ["docs"])

    press(region(page, "Task"), "Edit")
    api.patch("/plans/p/tasks/docs", {"title": "Write the guide"})
    confirm(page, "Save", description="For new\nusers")
    expect(toast(page)).to_have_text("Saved docs.")
    assert [api.task("docs")[name] for name in ("title", "description")] == ["Write the guide", "For new\nusers"]

    expect(region(page, "Description")).to_contain_text("For new")
    press(region(page, "Task"), "Edit")
    fill(page, description="Mine")
    page.keyboard.press("Escape")
    api.patch("/plans/p/tasks/docs", {"description": "Theirs"})
    expect(region(page, "Description")).to_contain_text("Theirs")
    press(region(page, "Task"), "Edit")
    confirm(page, "Save")
    expect(page.locator("dialog .error")).to_contain_text("yours was not saved")
    assert api.task("docs")["description"] == "Theirs"
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_a_prerequisite_is_added_and_a_refused_cycle_shows_its_path(page, api):
    api.plan(graph("A B:A C:B D", B={"title": "Build"}, D={"title": "Design"}))
    press(open_task(page, "A"), "Add a prerequisite")
    confirm(page, "Add", depends_on="C")
    cycle = api.post("/plans/p/edges", {"task": "A", "depends_on": "C"}, expect=409)["cycle"]
    expect(page.locator(".cycle b")).to_have_text([{"B": "Build"}.get(name, name) for name in cycle])
    fill(page, depends_on="desi")
    expect(page.locator("dialog option")).to_have_text(["D · Design"])
    confirm(page, "Add", depends_on="design")
    expect(region(page, "Waits for").get_by_role("link")).to_have_text(["DesignDready"])


def test_a_dialog_keeps_what_was_typed_cuts_nothing_and_adds_a_task_once(page, api):
    api.plan("A")
    page.goto("/#/plans/p")
    choose(page, "Add a task")
    confirm(page, "Add", title="   ", description="Typed")
    expect(page.locator("dialog [name=title]:invalid")).to_be_focused()
    page.keyboard.press("Escape")
    page.reload()
    choose(page, "Add a task")
    expect(page.locator("dialog textarea")).to_have_value("Typed")
    confirm(page, "Add", title="x" * 2001)
    expect(page.locator("dialog .error")).to_have_text("“Title” should have at most 2000 characters.")
    confirm(page, "Add", title="Docs", needed_by="nobody")
    expect(page.locator("dialog .error")).to_contain_text("“Needed by”")

    page.route("**/changes", lambda route: (route.fetch(), route.abort()), times=1)
    confirm(page, "Add", needed_by="")
    expect(page.locator("dialog .error")).to_contain_text("did not answer")
    confirm(page, "Add")
    expect(toast(page)).to_contain_text("Added")
    assert len(api.statuses()) == 2
    choose(page, "Add a task")
    expect(page.locator("dialog textarea")).to_have_value("")


def test_revoking_an_edge_names_what_else_it_frees(page, api):
    api.plan(graph("signoff lint:signoff drop:lint", signoff=GATE))
    press(open_task(page, "drop"), "Revoke the edge to lint")
    expect(page.get_by_role("dialog")).to_contain_text("nor for signoff")


def test_an_allowed_failure_says_so_and_a_cancel_can_interrupt(page, api):
    api.plan(graph("A B:A", A={"allow_failure": True}))
    api.report(*api.take(), "failed")
    api.take()
    expect(open_task(page, "A")).to_contain_text("Its dependents go on")
    expect(page.locator(".tally")).to_contain_text("1 failed (1 allowed)")
    choose(page, "Cancel the plan")
    page.get_by_label("Also tell the running tasks to stop").check()
    confirm(page, "Cancel the plan")
    expect(toast(page)).to_contain_text("told to stop")
    assert api.task("B")["stopping"]
