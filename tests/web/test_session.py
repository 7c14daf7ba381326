"""The connection, signing in and out, and what a role is offered."""

import re
import signal

from playwright.sync_api import expect

from tests.support.harness import TOKEN, Api, Server, graph
from tests.web.pages import GATE, drop, node, open_task, press, region, tab, toast, token_of


def test_a_hung_or_lost_service_is_shown_and_signing_out_then_says_that_it_failed(browser, database):
    with Server(database) as first, tab(browser, first.url) as page, Api(first.url) as api:
        api.plan("A")
        page.goto("/#/plans/p")
        status = page.get_by_role("status")
        expect(node(page, "A")).to_contain_text("Next")
        expect(status).to_have_text("Live")
        first.process.send_signal(signal.SIGSTOP)
        try:
            expect(status).to_have_text("Not answering")
        finally:
            first.process.send_signal(signal.SIGCONT)
        expect(status).to_have_text("Live")

        first.process.terminate()
        first.process.wait()
        expect(status).to_have_text("Connection lost")
        press(page, "Sign out")
        expect(toast(page)).to_contain_text("still signed in")
        with Server(database, port=first.port):
            api.take()
            expect(node(page, "A")).to_contain_text("running")
            expect(status).to_have_text("Live")


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_signing_in_keeps_the_address_and_hides_the_token(browser, api):
    api.plan("A")
    with tab(browser, api.url, None) as page:
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        page.goto("/#/plans/p/tasks/A")
        sign_in(page, "wrong")
        expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
        sign_in(page, TOKEN)
        expect(region(page, "Why")).to_be_visible()
        assert page.evaluate("document.cookie + JSON.stringify([localStorage, sessionStorage])") == "[{},{}]"
        page.context.add_cookies([cookie | {"value": "one-that-was-revoked"} for cookie in page.context.cookies()])
        expect(page).to_have_url(f"{api.url}/sign-in#/plans/p/tasks/A")
        expect(page.get_by_role("alert")).to_contain_text("You were signed out")
        sign_in(page, TOKEN)
        press(page, "Sign out")
        expect(page).to_have_url(f"{api.url}/sign-in")
        assert not page.context.cookies()
        assert not [url for url in urls if TOKEN in url]


def test_a_role_is_offered_only_what_it_may_do(browser, api, server):
    with tab(browser, api.url, token_of(server, "viewer")) as page:
        page.goto("/")
        expect(page.get_by_role("heading", name="There is no plan yet")).to_be_visible()
        api.put("/pools/opus", {"capacity": 1})
        api.plan(graph("A", A=GATE))
        expect(page.get_by_role("article")).to_be_visible()
        drop(page, "plan.md", "- [ ] A")
        for view, part in {"": ".gauge", "inbox": ".need", "plans/p/tasks/A": ".reasons"}.items():
            page.goto(f"/#/{view}")
            expect(page.locator(part)).to_be_visible()
            expect(page.locator(".guarded, .menu, dialog")).to_have_count(0)
            expect(page.locator("main")).not_to_contain_text(re.compile("Import|Drop|terminal|Needs you"))
    with tab(browser, api.url, token_of(server, "planner")) as page:
        expect(open_task(page, "A").locator("button")).to_have_text(["Skip", "Edit", "Add a prerequisite"])


def test_a_token_that_is_limited_to_a_plan_opens_on_that_plan(browser, api):
    for name in ("p", "other"):
        api.plan(graph("A", A=GATE), id=name)
    with tab(browser, api.url, api.post("/plans/p/run-tokens")["token"]) as page:
        page.goto("/")
        expect(node(page, "A")).to_contain_text("Needs a person")
        expect(page).to_have_title("(1) p · Longpole")
        page.goto("/#/plans/other")
        expect(page.get_by_role("heading", name="No such plan")).to_be_visible()


def test_the_api_reference_leads_to_the_sign_in_and_needs_no_other_address(browser, api):
    with tab(browser, api.url, None) as page:
        page.goto("/docs")
        sign_in(page, TOKEN)
        page.get_by_text("/whoami", exact=True).click()
        press(page, "Try it out")
        press(page, "Execute")
        expect(page.locator(".live-responses-table")).to_contain_text('"admin"')
