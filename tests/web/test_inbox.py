"""All that waits for a person, in one place."""

import re

from playwright.sync_api import expect

from tests.support.harness import graph
from tests.web.pages import GATE, confirm, need, press, toast


def test_the_inbox_settles_a_question_a_review_and_a_gate_across_plans(page, api):
    api.plan("ask B:ask C:B")
    api.plan("good bad", id="q")
    api.plan(graph("gate after:gate", gate=GATE | {"description": "Drops the old table"}), id="r")
    api.report(*api.take(), "released", question="Postgres or SQLite?")
    for job in api.take(2, plan="q"):
        api.report(job, "released", question=f"I changed {job['id']}.py", review=True)
    page.goto("/#/inbox")
    expect(page).to_have_title("(4) Inbox · Longpole")
    expect(page.locator(".need").first).to_contain_text(re.compile("ask.*holds up 2 tasks.*Postgres or SQLite"))
    expect(need(page, "gate")).to_contain_text("Drops the old table")

    press(need(page, "ask"), "Answer")
    confirm(page, "Answer", text="Postgres")
    press(need(page, "bad"), "Send back")
    confirm(page, "Send back", text="Add a test")
    expect(need(page, "bad")).to_have_count(0)
    press(need(page, "good"), "Accept")
    expect(need(page, "good")).to_contain_text(re.compile("accepted, and waits for a run.*longpole accept q good"))
    taken = api.take(2, plan="q")
    press(need(page, "gate"), "Approve")
    expect(page.get_by_text("Nothing waits for a person.")).to_be_visible()
    expect(page).to_have_title("Inbox · Longpole")
    last = {job["id"]: job["notes"][-1] for job in api.take() + taken}
    assert {task: note["kind"] for task, note in last.items()} == {"ask": "answer", "bad": "answer", "good": "accepted"}
    assert (last["ask"]["text"], last["bad"]["text"]) == ("Postgres", "Add a test")


def test_an_answer_to_a_question_that_was_replaced_is_refused_and_kept(page, api):
    api.plan("A")
    api.report(*api.take(), "released", question="Keep it?")
    page.goto("/#/inbox")
    press(page, "Answer")
    api.act("A", "answer", text="No")
    api.report(*api.take(), "released", question="Delete the backups?")
    confirm(page, "Answer", text="Yes")
    expect(page.locator("dialog .error")).to_be_visible()
    expect(page.get_by_label("Your answer")).to_have_value("Yes")
    assert api.task("A")["question"] == "Delete the backups?"


def test_failures_are_retried_with_feedback_or_all_at_once_and_a_spent_budget_is_raised(page, api):
    api.plan("A B C", token_budget=100)
    for job in api.take(3):
        api.report(job, "failed", error="Traceback\nThe disk is full", tokens=40)
    page.goto("/#/inbox")
    press(need(page, "A"), "Retry")
    expect(page.locator("dialog pre")).to_have_text("Traceback\nThe disk is full")
    confirm(page, "Retry", reason="Use /data")
    expect(need(page, "A")).to_have_count(0)
    press(page, "Retry all in p")
    confirm(page, "Retry all")
    expect(toast(page)).to_have_text("2 tasks may run again.")
    expect(page.locator(".need")).to_contain_text(["120 of its 100 tokens"])
    press(page, "Raise the budget")
    confirm(page, "Save", token_budget="5000")
    expect(page.locator(".need")).to_have_count(0)
    assert api.get("/plans/p")["token_budget"] == 5000
    assert api.take()[0]["notes"][-1]["text"] == "Use /data"


def test_a_small_pool_and_a_missing_agent_are_mended_from_the_inbox(page, api):
    api.put("/pools/gpu", {"capacity": 1})
    api.put("/agents/ada", {"capabilities": ["go"], "max_running": 3})
    api.plan(graph("A B", A={"uses": {"gpu": 2}}, B={"requires": ["rust"]}))
    page.goto("/#/inbox")
    press(page, "Resize the pool")
    confirm(page, "Resize")
    expect(page.locator(".need")).to_have_count(1)
    press(page, "Register an agent")
    confirm(page, "Register", name="ada")
    expect(page.locator(".need")).to_have_count(0)
    ada = api.get("/agents/ada")
    assert (api.get("/pools/gpu")["capacity"], set(ada["capabilities"]), ada["max_running"]) == (2, {"go", "rust"}, 3)
