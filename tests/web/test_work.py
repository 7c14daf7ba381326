"""Judging an attempt's work."""

import re

from playwright.sync_api import expect

from longpole.client import Client
from tests.support.harness import TOKEN, graph
from tests.web.pages import button, confirm, need, open_task, press, region, tab, toast, token_of

LONG = "total = " + " + ".join(["price"] * 60)
FIX = f"diff --git a/basket.py b/basket.py\n--- a/basket.py\n+++ b/basket.py\n@@ -7 +7 @@\n-total = 0\n+{LONG}\n"
CHEAT = "diff --git a/test_basket.py b/test_basket.py\ndeleted file mode 100644\n@@ -1 +0,0 @@\n-assert <b>total</b>\n"
PASSED = {"passed": True, "summary": "pytest", "output": "3 passed"}


def test_on_a_phone_a_wrong_change_is_sent_back_with_a_quote_and_its_fix_is_accepted(browser, api):
    api.plan("A")
    phone = {"viewport": {"width": 320, "height": 640}, "has_touch": True}
    with Client(api.url, TOKEN) as client, tab(browser, api.url, **phone) as page:

        def deliver(patch, **more):
            [job] = api.take()
            client.store_diff(job, patch, check=PASSED, **more)
            api.report(job, "released", question="I **fixed** it.", review=True)

        deliver(FIX + CHEAT)
        page.goto("/#/inbox")
        expect(need(page, "A").locator(".file")).to_have_text(["test_basket.pytestdeleted+0 −1", "basket.py+1 −1"])
        expect(need(page, "A").locator("strong")).to_have_text("fixed")
        assert button(page, "Accept").bounding_box()["height"] >= 44
        page.get_by_role("link", name="Read the changes").tap()
        expect(page.locator(".code .added")).to_contain_text(LONG)
        assert page.locator(".page").evaluate("(page) => page.scrollWidth <= page.clientWidth")
        expect(page.locator(".work .badge")).to_have_text("In review")
        buttons_top = button(page, "Accept").bounding_box()["y"]
        press(page, "Quote test_basket.py:1 (removed)")
        page.keyboard.type("Keep it.")
        press(page, "Keep reading")
        press(page, "Quote basket.py:7 (removed)")
        confirm(page, "Send back")
        expect(toast(page)).to_contain_text("Sent A back")
        told = toast(page).locator("p").bounding_box()
        assert told["y"] + told["height"] < buttons_top
        feedback = "test_basket.py:1 (removed)\n> assert <b>total</b>\n\nKeep it.\n\nbasket.py:7 (removed)\n> total = 0"
        assert api.task("A")["notes"][-1]["text"].strip() == feedback

        deliver(FIX, since=(1, CHEAT.replace("deleted", "new").replace("\n-", "\n+")))
        latest = page.get_by_role("link", name="The latest is 2")
        expect(latest).to_be_visible()
        expect(button(page, "Accept")).to_have_count(0)
        latest.tap()
        page.get_by_role("link", name="Since attempt 1").tap()
        expect(page.locator(".changes")).to_contain_text(re.compile("Keep it.*test_basket.pytestadded", re.DOTALL))
        page.get_by_role("link", name="Check").tap()
        expect(page.locator(".log")).to_have_text("3 passed")
        press(page, "Accept")
        expect(page.locator(".work .badge")).to_have_text("Accepted")
        api.report(*api.take())
        page.get_by_role("link", name="← p").tap()
        names = ["Merge of attempt 2 · Succeeded", "Attempt 2 · Accepted", "Attempt 1 · Sent back"]
        expect(region(page, "Attempts").locator("b")).to_have_text(names)
        note = region(page, "Notes").locator("li").first
        assert note.locator(".prose").bounding_box()["x"] == note.bounding_box()["x"]  # below its heading, though short


def test_a_question_is_not_repeated_below_its_card_and_a_check_with_no_output_has_no_tab(page, api):
    api.plan("A")
    [job] = api.take()
    with Client(api.url, TOKEN) as client:
        client.store_diff(job, FIX, check=PASSED | {"output": ""})
    api.report(job, "released", question="I fixed it.", review=True)
    page.goto("/#/plans/p")
    expect(region(page, "Held back").locator("p")).to_have_text("It needs a person.")
    page.get_by_role("link", name="Read the changes").click()
    expect(page.locator(".work .tabs a")).to_have_text(["Changes", "Log"])


def test_a_log_is_live_and_closed_to_a_viewer(page, browser, api, server):
    api.plan(graph("A", A={"description": "# Goal\nOne\ntwo <img src=x> [it](javascript:alert(1))"}))
    [job] = api.take()
    api.on(job, "log", start=0, text="Reading\n")
    open_task(page, "A")
    expect(region(page, "Description").locator("h4")).to_have_text("Goal")
    assert region(page, "Description").locator("p").inner_text() == "One\ntwo <img src=x> [it](javascript:alert(1))"
    page.get_by_role("link", name="Follow its log").click()
    expect(page.locator(".log")).to_have_text("Reading")
    api.on(job, "log", start=8, text="Writing\n")
    expect(page.locator(".log")).to_have_text("Reading\nWriting")
    with tab(browser, api.url, token_of(server, "viewer")) as viewer:
        viewer.goto(page.url)
        expect(viewer.locator("main")).to_contain_text("needs the role planner")
        expect(viewer.locator(".work .tabs")).to_have_css("display", "none")
