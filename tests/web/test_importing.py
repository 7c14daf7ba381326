"""Plan files, dropped on the page."""

import json
import os

from playwright.sync_api import expect

from tests.web.pages import (
    button,
    confirm,
    drop,
    fill,
    held,
    node,
    press,
    toast,
)

FILE = "## T1: Design\n\n## T2: Build\n- Depends on: T1\n"


def test_an_empty_service_shows_how_to_add_a_plan_and_a_dropped_file_becomes_one(page, api):
    page.goto("/")
    expect(page.get_by_role("heading", name="Add your first plan")).to_be_visible()
    drop(page, "broken.json", "{")
    expect(page.locator("dialog .error")).to_contain_text("line 1")
    press(page, "Cancel")

    with held(page, "**/import?*"):
        drop(page, "shop.md", FILE)
        expect(page.locator("dialog [aria-busy]")).to_have_text("Reading the file…")
    expect(page.get_by_role("dialog")).to_contain_text("2 tasks and 1 edge")
    with held(page, "**/import?*"):
        confirm(page, "Import")
        expect(page.locator("dialog p[aria-busy]")).to_have_text("Importing…")
    expect(node(page, "T2")).to_contain_text("Build")
    assert api.statuses("shop") == {"T1": "ready", "T2": "blocked"}

    page.goto("/#/inbox")
    api.post("/plans/import", b"id: web\ntasks: [{id: T1}]", name="web.plan.yaml")
    drop(page, "copy.plan.yaml", "id: web\ntasks: [{id: T1}, {id: T2}]")
    expect(button(page, "Merge")).to_be_visible()
    expect(page.get_by_label("Plan id")).to_have_value("web")


def test_a_changed_file_is_previewed_then_merged_and_progress_is_kept(page, api):
    api.post("/plans/import", FILE.encode(), id="p")
    api.report(*api.take())
    page.goto("/#/plans/p")
    expect(node(page, "T1")).to_be_visible()
    drop(page, "other.md", "## X1: Paint\n\n## X2: Dry\n- Depends on: X1\n")
    expect(button(page, "Merge and skip 1 task")).to_be_visible()
    expect(page.locator("dialog .error")).to_contain_text("lacks 1 unstarted task of p")
    press(page, "Cancel")
    api.take()
    drop(
        page,
        "tasks.md",
        FILE.replace("Build", "Build it") + "".join(f"\n## N{n}: New\n- Depends on: T2\n" for n in range(25)),
    )
    expect(page.locator(".notes li").filter(has_text="were added")).to_contain_text("N19 and 5 more")
    expect(page.locator(".notes li").filter(has_text="are running")).to_contain_text("T2")
    fill(page, id="other")
    expect(button(page, "Import")).to_be_visible()
    fill(page, id="p")
    expect(button(page, "Merge")).to_be_visible()
    assert api.get("/plans/p")["tasks_total"] == 2
    confirm(page, "Merge")
    expect(toast(page)).to_have_text("Merged into p.")
    assert (api.get("/plans/p")["tasks_total"], api.task("T1")["status"]) == (27, "succeeded")


def test_a_file_with_several_tags_asks_which(page, api):
    tags = {name: {"tasks": [{"id": n + 1, "title": name} for n in range(size)]} for name, size in [("a", 1), ("b", 3)]}
    page.goto("/")
    expect(button(page, "Import a plan")).to_be_visible()
    drop(page, "tasks.json", json.dumps(tags))
    expect(page.get_by_role("dialog")).to_contain_text("1 task and")
    page.get_by_label("Tag").select_option("b")
    expect(page.get_by_role("dialog")).to_contain_text("3 tasks and")
    confirm(page, "Import")
    expect(page.locator(".node b")).to_have_text(["b"] * 3)


def test_a_file_that_was_corrected_on_disk_is_chosen_again_and_its_pool_is_added(page, api, tmp_path):
    (file := tmp_path / "shop.json").write_text("{")

    def choose_file(label):
        with page.expect_file_chooser() as chooser:
            press(page, label)
        chooser.value.set_files(file)

    page.goto("/")
    choose_file("Import a plan")
    expect(page.locator("dialog .error")).to_contain_text("line 1")
    file.write_text(json.dumps({"tasks": [{"id": "A", "uses": {"gpu": 1}}]}))
    os.utime(file, (0, 2_000_000_000))
    confirm(page, "Import")
    expect(page.locator("dialog .error")).to_contain_text("changed on disk")
    choose_file("Choose the file again")
    press(page, "Add the pool gpu")
    confirm(page, "Add", capacity="2")
    expect(page.get_by_role("dialog").first).to_contain_text("1 task and")
    confirm(page, "Import")
    expect(node(page, "A")).to_be_visible()
    assert api.get("/pools/gpu")["capacity"] == 2
