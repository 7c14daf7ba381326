"""The forecast, the timeline and the past."""

import re

import pytest
from playwright.sync_api import expect

from longpole.core import wording
from tests.support.harness import graph
from tests.web.pages import confirm, open_task, press, region, tab, toast


def test_time_shows_attempts_by_agent_the_forecast_and_past_rounds(page, api, clock):
    api.plan(graph("A B C D E F", A={"writes": ["src"]}, B={"writes": ["src"]}), defaults={"estimate_seconds": 600})
    [job] = api.take(agent="ada")
    api.take(agent="bob")
    clock.advance(600)
    api.report(job)
    clock.advance(600)
    page.goto("/#/plans/p")
    page.get_by_role("link", name="Time").click()
    lanes = page.locator(".lane:not(.axis)")
    expect(lanes).to_have_text(["adaA", "bobC"])
    short, long = (
        page.get_by_label(name).bounding_box() for name in ("A, attempt 1: succeeded", "C, attempt 1: running")
    )
    assert long["width"] == pytest.approx(2 * short["width"], abs=2)
    expect(region(page, "Forecast")).to_contain_text(re.compile(r"Likely time left\d+ min"))
    expect(page.locator(".curve b")).to_have_text(
        [str(each["slots"]) for each in api.get("/plans/p/forecast")["curve"]]
    )
    page.get_by_text("Gave C").click()
    expect(page.locator(".round[open]")).to_contain_text(re.compile("B.*the path src.*A"))


def test_the_forecast_keeps_its_caveats_and_says_how_to_get_a_figure(page, api):
    api.plan("A B")
    api.post("/plans/p/pause")
    page.goto("/#/plans/p/time")
    expect(region(page, "Forecast")).to_contain_text(re.compile("No time can be given.*paused.*estimate_seconds"))
    expect(page.locator(".advice")).to_contain_text("to finish sooner")
    expect(page.locator(".advice")).not_to_contain_text(" min")
    api.patch("/plans/p", {"defaults": {"estimate_seconds": 60}})
    expect(region(page, "Forecast")).to_contain_text(re.compile("Likely time left.*paused.*2 slots does not help"))


def test_a_task_and_a_time_give_why_it_had_not_started(browser, api, clock):
    api.plan(graph("A B", A={"writes": ["src"]}, B={"writes": ["src"]}))
    clock.advance(60)
    [job] = api.take(2)
    clock.advance(600)
    api.report(job)
    api.take()
    with tab(browser, api.url, timezone_id="Asia/Tokyo") as page:
        open_task(page, "B").get_by_role("link", name="Why had it not started earlier?").click()
        expect(page.get_by_label("At", exact=True)).to_be_focused()
        for time, answer in [
            ("09:00", "B was waiting for a worker"),
            ("09:05", "B was waiting for the path src, behind A.*for 10 min"),
            ("09:11", "B was running"),
        ]:
            page.get_by_label("At", exact=True).fill(f"2030-01-01T{time}")
            press(page, "Explain")
            expect(page.locator(".answer")).to_contain_text(re.compile(answer))


def test_an_open_round_stays_open_and_long_names_of_agents_are_whole(page, api):
    api.plan([{"id": f"t{n}"} for n in range(20)])
    names = [f"build-host-eu-west.example.com-48211-{n}" for n in range(2)]
    api.take(agent=names[0])
    page.goto("/#/plans/p/time")
    page.get_by_text("Gave t0").click()
    expect(page.locator(".round[open]")).to_contain_text("20 ready")
    for _ in range(19):
        api.take(agent=names[1])
    expect(page.locator(".round")).to_have_count(16)
    expect(page.locator(".round[open]")).to_contain_text("20 ready")
    expect(page.locator(".lane > b")).to_have_text(names)
    for name in page.locator(".lane > b").all():
        assert name.evaluate("(name) => name.scrollWidth <= name.clientWidth")


def test_time_shows_where_it_went_and_advice_that_a_person_can_take(page, api, clock):
    api.plan(graph("a b:a c:b d:c e:d", a={"needs_approval": True}), defaults={"estimate_seconds": 600})
    clock.advance(1200)
    api.act("a", "approve")
    [job] = api.take(agent="ada", slots=4)
    clock.advance(600)
    api.report(job, cost=2)
    page.goto("/#/plans/p/time")
    expect(region(page, "Forecast")).to_contain_text("With the 4 workers")
    expect(page.locator(".causes li")).to_have_text(["20 minwaiting for approval of a", "10 minrunning"])
    page.get_by_text("The chain behind it").click()
    expect(page.get_by_text("running, by ada")).to_be_visible()
    first = page.locator(".advice li").first
    expect(first).to_contain_text("Let e stop waiting for d")
    press(first, "Revoke")
    press(page.locator("dialog"), "Revoke")
    expect(page.locator(".advice")).not_to_contain_text("Let e stop waiting for d")
    assert api.task("e")["depends_on"] == ["c"]


def test_old_advice_shrinks_no_pool(page, api):
    api.put("/pools/gpu", {"capacity": 1})
    api.plan([{"id": n, "uses": {"gpu": 1}} for n in range(6)], defaults={"estimate_seconds": 600})
    page.goto("/#/plans/p/time")
    press(page, "Resize the pool")
    expect(page.get_by_label("Capacity")).to_have_value("2")
    api.put("/pools/gpu", {"capacity": 10})
    confirm(page, "Resize")
    expect(page.locator("dialog .error")).to_contain_text("just set it to 10")
    expect(region(page, "To finish sooner")).not_to_contain_text("2 in all")
    assert api.get("/pools/gpu")["capacity"] == 10


def test_a_lock_is_narrowed_and_a_task_split_from_the_advice(page, api):
    api.plan([{"id": name, "writes": ["src"]} for name in "AB"], defaults={"estimate_seconds": 600})
    api.plan(graph("A", A={"title": "Build"}), id="q", defaults={"estimate_seconds": 600})
    page.goto("/#/plans/p/time")
    press(page, "Narrow")
    confirm(page, "Narrow", writes0="src/a.py\n src/b.py\n")
    expect(toast(page)).to_have_text("The locks are narrowed.")
    assert [api.task(name)["writes"] for name in "AB"] == [["src/a.py", "src/b.py"], ["src"]]
    page.goto("/#/plans/q/time")
    press(page, "Split")
    confirm(page, "Split", second_title="Test")
    expect(toast(page)).to_contain_text("Split A")
    assert [task["title"] for task in api.get("/plans/q/tasks")["tasks"]] == ["Build", "Test"]

    lengths = [0, 0.25, 12.34, 89.9, 90, 125, 300, 599, 601, 3599, 3900, 200_000]
    script = "async (lengths) => lengths.map((await import('/assets/shared/words.js')).duration)"
    assert page.evaluate(script, lengths) == list(map(wording.duration, lengths))
