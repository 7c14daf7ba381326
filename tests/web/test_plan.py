"""A plan's queue, and one task in depth."""

import re

from playwright.sync_api import expect

from tests.support.harness import graph
from tests.web.pages import every_status, held, node, open_task, press, region, tab


def test_the_queue_does_not_wait_for_the_graph_and_the_panel_lists_an_implied_edge(page, api):
    api.plan("A B:A C:A,B")
    with held(page, "**/plans/p/drawing*"):
        page.goto("/#/plans/p")
        expect(page.locator(".queue .row")).to_have_count(3)
    node(page, "C").click()
    expect(page.locator(".edge")).to_have_count(2)
    expect(region(page, "Waits for").get_by_role("link")).to_have_text(["Aready", "Bblocked"])


def test_a_plan_marks_its_chain_and_next_picks_and_lists_the_queue_with_reasons(page, api):
    api.plan(graph("D A B:A C:B E", D={"writes": ["src"]}, A={"writes": ["src"]}))
    page.goto("/#/plans/p")
    expect(node(page, "A")).to_contain_text("Next 1")
    expect(node(page, "E")).to_contain_text("Next 2")
    expect(page.locator(".node.chain b")).to_have_text(["A", "B", "C"])
    expect(page.locator(".edge.chain")).to_have_count(2)
    explained = api.explain()["tasks"]
    expect(page.locator(".queue .row b")).to_have_text([task["id"] for task in explained])
    expect(page.locator(".queue .row p")).to_have_text([task["reasons"][0]["message"] for task in explained])


def test_what_runs_heads_a_long_queue_and_back_returns_to_its_place(page, api):
    api.plan([{"id": f"t{n}"} for n in range(80)])
    api.take(agent="ada")
    page.goto("/#/plans/p")
    expect(page.locator(".queue .row").first).to_contain_text("t0ada")
    press(page, "Show more of 80")
    expect(page.locator(".queue .row")).to_have_count(80)
    page.locator(".queue .row").last.click()
    expect(region(page, "Task")).to_be_focused()
    page.go_back()
    expect(page.locator(".queue .row").last).to_be_in_viewport()


def test_a_task_has_its_own_address_with_reasons_links_attempts_and_output(page, api):
    every_status(api)
    page.goto("/#/plans/p/tasks/stranded")
    expect(region(page, "Why")).to_contain_text("It cannot start because failed failed.")
    region(page, "Why").get_by_role("link", name="failed").click()
    expect(page).to_have_url(re.compile("/#/plans/p/tasks/failed$"))
    expect(region(page, "Attempts")).to_contain_text(re.compile("Attempt 1 · Failed.*ada.*The disk is full"))
    expect(region(page, "Unlocks").get_by_role("link")).to_contain_text(["stranded"])
    node(page, "succeeded").click()
    expect(region(page, "Output")).to_contain_text('"pr": 12')
    page.go_back()
    expect(region(page, "Task").get_by_role("heading", level=2)).to_have_text("failed")

    page.goto("/#/plans/p/tasks/nobody")
    expect(region(page, "Task")).to_contain_text("no such task")
    page.goto("/#/plans/nothing")
    expect(page.get_by_role("heading", name="No such plan")).to_be_visible()


def test_prerequisites_and_blockers_have_their_titles_and_live_statuses(page, api):
    api.plan(graph("A B:A C:B", A={"title": "Design"}, B={"title": "Build"}))
    open_task(page, "C")
    expect(region(page, "Waits for").get_by_role("link")).to_have_text(["BuildBblocked"])
    expect(region(page, "Root blockers").get_by_role("link")).to_have_text(["DesignAready"])
    api.report(*api.take())
    expect(region(page, "Waits for").get_by_role("link")).to_have_text(["BuildBready"])


def test_only_real_times_are_put_in_the_readers_zone_and_no_sentence_is_cut(browser, api, clock):
    stamp = "2030-01-01T00:00:00Z"
    api.plan([*graph("A again", again={"retries": 1, "retry_delay_seconds": 60}), {"id": stamp, "depends_on": ["A"]}])
    api.post("/plans/p/tasks", {"id": "last", "depends_on": [stamp]})
    for job in api.take(2):
        api.report(job, "failed", error=f"Expired at {stamp}. When chosen: never")
    with tab(browser, api.url, timezone_id="Asia/Tokyo") as page:
        page.goto("/#/plans/p")
        expect(region(page, "Failed")).to_contain_text(f"Expired at {stamp}. When chosen: never")
        expect(region(page, "Held back")).to_contain_text(re.compile("may start again at .*09:01:00"))
        api.act("A", "retry")
        expect(region(page, "Blocked")).to_contain_text(f"It waits for {stamp}.")


def test_hostile_text_stays_text(page, api):
    markup, dot = "<img src=x onerror=alert(1)>", '"]; a -> b'
    odd = "#?%& 任务"
    api.plan(
        [{"id": markup, "title": dot, "description": markup}, {"id": odd, "title": markup, "depends_on": [markup]}],
        id=odd,
        title=markup,
    )
    api.report(*api.take(plan=odd, agent=markup), "failed", error=markup)
    page.goto("/")
    page.get_by_role("heading", name=markup).get_by_role("link").click()
    expect(page.locator(".node b")).to_have_text([dot, markup])
    expect(page.locator(".edge")).to_have_count(1)
    page.locator(".node").first.click()
    expect(region(page, "Attempts").locator("pre")).to_have_text(markup)
    page.get_by_role("link", name="Time").click()
    expect(page.locator(".lane > b")).to_have_text(markup)
    expect(page.locator("main img")).to_have_count(0)
