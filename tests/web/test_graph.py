"""A plan's graph."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.harness import graph
from tests.web.pages import held, node, open_task, phases, press, region


def test_progress_and_edits_arrive_live_without_the_layout_jumping(page, api):
    api.plan("A B:A C:B")
    with page.expect_request(lambda request: "/events?after=" in request.url):
        page.goto("/#/plans/p")
    press(page, "Zoom out")
    node(page, "C").focus()
    before = [node(page, task).bounding_box() for task in "ABC"]
    api.report(*api.take())
    expect(node(page, "A")).to_contain_text("succeeded")
    assert [node(page, task).bounding_box() for task in "ABC"] == before
    expect(node(page, "C")).to_be_focused()

    api.post("/plans/p/tasks", {"id": "new", "needed_by": ["B"]})
    expect(node(page, "new")).to_be_visible()
    assert node(page, "B").bounding_box() == pytest.approx(before[1], abs=0.5)


def test_the_graph_pans_zooms_and_is_searched(page, api):
    api.plan(graph("A B:A C:A", C={"title": "编写上传接口"}))
    page.goto("/#/plans/p")
    box = node(page, "A").bounding_box()
    page.mouse.move(box["x"] + 20, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 120, box["y"] + 70, steps=4)
    page.mouse.up()
    assert node(page, "A").bounding_box()["x"] == pytest.approx(box["x"] + 100, abs=1)
    assert "/tasks/" not in page.url
    page.mouse.wheel(0, 300)
    expect(page.locator(".world")).to_have_attribute("style", re.compile(r"scale\(0\."))
    press(page, "Fit the graph")
    assert node(page, "A").bounding_box() == pytest.approx(box)

    page.get_by_label("Find a task").fill("上传")
    expect(page.locator(".node:not(.dim) b")).to_have_text(["编写上传接口"])
    page.get_by_role("search").get_by_role("link").click()
    expect(region(page, "Task").get_by_role("heading", level=2)).to_have_text("编写上传接口")


def test_a_large_plan_shows_a_neighbourhood_without_waiting_for_its_explanation(page, api):
    api.plan([{"id": f"t{n}", "depends_on": [f"t{n - 1}"] * bool(n)} for n in range(3000)])
    with held(page, "**/plans/p/explain*") as asked:
        page.goto("/#/plans/p")
        expect(page.locator(".legend")).to_contain_text("5 of 3,000 tasks, around t0")
        page.get_by_label("Find a task").fill("t2500")
        page.keyboard.press("Enter")
        expect(node(page, "t2501")).to_be_in_viewport()
        node(page, "t2501").click()
        expect(page.locator(".legend")).to_contain_text("around t2501")
        assert len(asked) == 1
    expect(region(page, "Why")).to_contain_text("It waits for t2500.")
    expect(page.locator(".node.chain")).to_have_count(9)


@pytest.mark.parametrize("size", [40, 400])
def test_the_view_follows_the_work_until_the_reader_moves_it(page, api, size):
    api.plan([{"id": f"t{n}", "depends_on": [f"t{n - 1}"] * bool(n)} for n in range(size)])
    page.goto("/#/plans/p")
    expect(node(page, "t0")).to_be_in_viewport()

    def finish(count):
        for _ in range(count):
            api.report(*api.take())

    finish(15)
    expect(node(page, "t15")).to_be_in_viewport()
    press(page, "Zoom in")
    finish(15)
    expect(region(page, "Next")).to_contain_text("t30")
    expect(node(page, "t30")).not_to_be_in_viewport()
    press(page, "Follow")
    expect(node(page, "t30")).to_be_in_viewport()


def test_hundreds_of_tasks_fold_into_their_groups_which_open_and_stay_open(page, api):
    api.plan(phases(5, 70))
    api.report(api.take(2)[0])
    page.goto("/#/plans/p")
    expect(page.locator(".node b")).to_have_text([f"Phase {n}" for n in range(5)])
    expect(page.locator(".node").first).to_contain_text(re.compile("1 of 70.*1 running"))
    api.patch("/plans/p/tasks/t0.69", {"needs_approval": True})
    expect(page.locator(".node .needy")).to_have_text(["Needs you"])
    page.locator(".node").first.click()
    expect(page.locator(".node")).to_have_count(75)
    expect(page.locator(".group-heading")).to_be_in_viewport()
    where = page.locator(".world").get_attribute("style")

    page.get_by_role("link", name="Inbox").click()
    page.go_back()
    expect(page.locator(".node")).to_have_count(75)
    expect(page.locator(".world")).to_have_attribute("style", where)
    page.locator(".group-heading").click()
    expect(page.locator(".node")).to_have_count(5)
    open_task(page, "t3.5")
    expect(node(page, "t3.5")).to_be_in_viewport()
    press(page, "Fold all groups")
    expect(page.locator(".node")).to_have_count(5)


def test_long_titles_are_shown_whole_and_fit_leaves_text_to_read(page, api):
    title = "Implement the repository-aware context assembly pipeline, as the specification says"
    api.plan([{"id": n, "title": title, "depends_on": [n - 3] * (n > 2)} for n in range(36)])
    page.goto("/#/plans/p")
    text = page.locator(".node b").first
    assert text.evaluate("(text) => text.scrollHeight <= text.clientHeight + 1")
    press(page, "Fit the graph")
    expect(page.locator(".node").last).to_be_in_viewport()
    expect(text).to_be_visible()
    pixels = (
        "(text) => parseFloat(getComputedStyle(text).fontSize) * text.getBoundingClientRect().width / text.offsetWidth"
    )
    assert text.evaluate(pixels) >= 9.9
    assert text.evaluate("(text) => getComputedStyle(text, '::before').content").startswith('"0')
