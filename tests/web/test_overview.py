"""The list of plans, with the pools and agents."""

import re

from playwright.sync_api import expect

from tests.support.harness import graph
from tests.web.pages import GATE, confirm, node, open_task, press, region


def test_a_plan_shows_its_progress_its_cost_and_what_it_needs(page, api):
    api.plan(graph("A B:A deploy", deploy=GATE), title="Ship it", token_budget=5000)
    page.goto("/")
    card = page.get_by_role("article")
    expect(card).to_contain_text(re.compile("Ship it.*Active.*0 of 3"))
    expect(card.get_by_label("Needs a person", exact=True)).to_contain_text("deployIt needs approval.")
    api.report(*api.take(), tokens=1200, cost=1.5)
    expect(card).to_contain_text(re.compile(r"1 of 3.*1,200 of 5,000 tokens · \$1.50"))
    card.get_by_role("link", name="Ship it").click()
    expect(page.locator(".plan-head")).to_contain_text("1,200 of 5,000 tokens · $1.50")
    expect(page).to_have_title("(1) p · Longpole")


def test_among_many_plans_the_pressing_come_first_and_any_is_found_and_back_returns(page, api):
    api.plan(graph("A", A=GATE), id="asking")
    for name in ("running", "stuck", *(f"idle-{n}" for n in range(64))):
        api.plan("A", id=name, title="Checkout" * (name == "idle-0"), workspace=name[:4])
    api.plan([{"id": "A", "status": "succeeded"}], id="done")
    api.take(plan="running")
    api.report(*api.take(plan="stuck"), "failed")
    page.goto("/")
    titles = page.locator("article h2")
    expect(titles).to_have_text(["stuck", "asking", "running", *(f"idle-{n}" for n in range(63, 16, -1))])

    press(page, "Next")
    expect(titles).to_have_count(18)
    last = page.get_by_role("link", name="Checkout")
    last.click()
    expect(node(page, "A")).to_be_visible()
    page.go_back()
    expect(last).to_be_in_viewport()

    page.get_by_label("Find a plan").fill("CHECK")
    expect(titles).to_have_text(["Checkout"])
    last.click()
    page.go_back()
    expect(page.get_by_label("Find a plan")).to_have_value("CHECK")
    page.get_by_label("Find a plan").fill("")
    press(page, "Ended 1")
    expect(titles).to_have_text(["done"])
    press(page, "All 68")
    page.get_by_label("Workspace").select_option("default")
    page.get_by_label("Order").select_option("newest")
    page.reload()
    expect(titles).to_have_text(["done", "asking"])


def test_the_pool_that_most_wait_for_comes_first_and_can_be_resized(page, api):
    for name in ("cpu", "opus"):
        api.put(f"/pools/{name}", {"capacity": 1})
    api.plan([{"id": n, "uses": {"opus": 1}} for n in range(4)])
    api.take()
    page.goto("/")
    pools = region(page, "Pools").locator("li")
    expect(pools).to_have_text(["opusFull · 1 of 13 waitingResize", "cpu0 of 1None waitingResize"])
    expect(page.locator(".bottleneck b")).to_have_text(["opus"])
    press(page, "Resize the pool opus")
    confirm(page, "Resize", capacity="3")
    expect(pools.filter(has_text="opus")).to_contain_text("1 of 3")


def test_a_pool_with_a_rate_is_added_and_its_pause_is_shown_and_ended(page, api):
    api.plan("A")
    page.goto("/")
    press(page, "Add a pool")
    confirm(page, "Add", name="rpm", capacity="50", per_seconds="60")
    expect(region(page, "Pools")).to_contain_text("0 of 50 per 60 s")
    api.patch("/plans/p/tasks/A", {"uses": {"rpm": 1}})
    api.report(*api.take(), "released", retry_after_seconds=600, pause_pools=True)
    expect(region(page, "Pools")).to_contain_text("Paused until")
    press(page, "End the pause of rpm")
    expect(region(page, "Pools")).not_to_contain_text("Paused until")
    assert api.get("/pools/rpm")["per_seconds"] == 60


def test_agents_show_their_tasks_with_progress_and_a_silent_one_shows(page, api, clock):
    api.put("/agents/ada", {"max_running": 2})
    api.plan(graph("A B", A={"title": "First"}, B={"title": "Second"}))
    [job] = api.take(agent="ada")
    api.take(agent="guest")
    clock.advance(1195)
    api.on(job, "heartbeat", progress="Running the tests", tokens=900)
    clock.advance(5)
    step, alive, hung = "Running the tests (5 s ago)", "20 min · seen 5 s ago · 900 tokens", "20 min · no heartbeat yet"
    page.goto("/")
    agents = region(page, "Agents").locator("li")
    expect(agents).to_have_text([f"ada1 of 2FirstA{step}p · {alive}", f"guest1 runningSecondBp · {hung}"])
    page.goto("/#/plans/p")
    expect(region(page, "Running").locator(".pulse")).to_have_text([f"ada · {alive}", f"guest · {hung}"])
    expect(region(page, "Running").locator(".doing").first).to_have_text(step)
    expect(open_task(page, "A")).to_contain_text(step)
