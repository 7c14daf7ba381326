"""No action lands on a task that the person did not choose."""

import pytest
from playwright.sync_api import expect

from tests.support.harness import graph
from tests.web.pages import GATE, button, confirm, held, middle, need, open_task, press, region, tab, toast


@pytest.fixture
def page(browser, api):
    with tab(browser, api.url, hurry=False) as opened:
        yield opened


def approved(api):
    return [event["task"] for event in api.events() if event["type"] == "task.approved"]


def test_a_double_click_approves_one_task_though_the_next_slides_under_it(page, api):
    api.plan(graph("A B", A=GATE, B=GATE))
    page.goto("/#/plans/p")
    first = middle(button(need(page, "A"), "Approve"))
    page.mouse.click(*first)
    expect(need(page, "A")).to_have_count(0)
    assert middle(button(need(page, "B"), "Approve")) == pytest.approx(first, abs=2)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(toast(page)).to_have_text("Approved A.")
    press(page, "Pause")
    expect(toast(page)).to_have_text("The plan is paused.")
    assert approved(api) == ["A"]


def test_a_click_is_ignored_just_after_a_live_update_moved_the_button(page, api):
    api.plan(graph("A B", A=GATE, B=GATE))
    page.goto("/#/inbox")
    first = middle(button(need(page, "A"), "Approve"))
    # From inside the page, since a busy machine could delay a click from here past the time that the button is held.
    click_when_moved = """([x, y]) => new MutationObserver((_, watch) => {
        if (document.querySelectorAll(".need").length > 1) return;
        watch.disconnect();
        setTimeout(() => document.elementFromPoint(x, y).click());
    }).observe(document.body, { subtree: true, childList: true })"""
    page.evaluate(click_when_moved, first)
    api.act("A", "approve")
    expect(toast(page)).to_contain_text("nothing was done")
    assert approved(api) == ["A"]
    press(page, "Approve")
    expect(toast(page)).to_have_text("Approved B.")


def test_neither_a_double_tap_nor_a_held_enter_passes_a_confirmation(page, api):
    api.plan("A")
    skip = button(open_task(page, "A"), "Skip")
    expect(skip).to_be_enabled()
    skip.evaluate(
        "(skip) => { skip.focus(); skip.click(); setTimeout(() => document.querySelector('dialog .guarded').click()); }"
    )
    page.mouse.move(*middle(page.get_by_role("checkbox")))
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(page.get_by_label("Reason")).to_be_focused()
    expect(page.get_by_role("checkbox")).not_to_be_checked()
    press(page, "Cancel")
    expect(page.locator("dialog")).to_have_count(0)
    expect(skip).to_be_focused()
    expect(skip).to_be_enabled()
    page.keyboard.down("Enter")
    expect(button(page.get_by_role("dialog"), "Skip")).to_be_enabled()
    for _ in range(3):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    expect(page.locator("dialog [aria-busy]")).to_have_count(0)
    assert api.task("A")["status"] == "ready"
    page.keyboard.press("Enter")
    expect(toast(page)).to_have_text("Skipped A.")


def test_a_pressed_button_is_busy_and_a_double_click_on_pause_does_not_resume(page, api):
    api.plan("A")
    page.goto("/#/plans/p")
    at = middle(button(page, "Pause"))
    with held(page, "**/pause") as sent:
        page.mouse.click(*at)
        expect(button(page, "Pause")).to_have_attribute("aria-busy", "true")
        page.mouse.click(*at)
        page.wait_for_timeout(100)
        assert len(sent) == 1
    page.mouse.move(*middle(button(page.locator(".plan-head"), "Resume")))
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(page.locator("[aria-busy]")).to_have_count(0)
    assert api.get("/plans/p")["state"] == "paused"


def test_a_reclaim_meant_for_a_dead_worker_spares_the_one_that_took_over(page, api):
    api.plan("A")
    api.take(agent="dead")
    press(open_task(page, "A"), "Reclaim")
    expect(page.get_by_role("dialog")).to_contain_text("attempt 1 by dead")
    api.act("A", "reclaim")
    [live] = api.take(agent="live")
    expect(region(page, "Attempts")).to_contain_text("live")
    confirm(page, "Reclaim")
    expect(page.locator("dialog .error")).to_contain_text("attempt")
    api.report(live)


def test_text_that_changed_since_it_was_shown_is_not_approved(page, api):
    api.plan(graph("A", A=GATE | {"description": "Drop the test table"}))
    page.goto("/#/inbox")
    expect(need(page, "A")).to_contain_text("Drop the test table")
    api.patch("/plans/p/tasks/A", {"description": "Drop every table"})
    press(page, "Approve")
    expect(toast(page)).to_contain_text("edited since you saw it")
    expect(need(page, "A")).to_contain_text("Drop every table")
    assert approved(api) == []
