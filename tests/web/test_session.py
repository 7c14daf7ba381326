"""The connection, signing in and out, and what a role is offered."""

import re
import signal
import subprocess

from playwright.sync_api import expect

from tests.support.harness import LONGPOLE, TOKEN, Api, Server, environment, graph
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
        [session] = page.evaluate("Object.values(localStorage)")
        assert TOKEN not in session
        api.delete("/sign-in", headers={"Authorization": f"Bearer {session}"})
        expect(page).to_have_url(f"{api.url}/sign-in#/plans/p/tasks/A")
        expect(page.get_by_role("alert")).to_contain_text("You were signed out")
        sign_in(page, TOKEN)
        press(page, "Sign out")
        expect(page).to_have_url(f"{api.url}/sign-in")
        assert page.evaluate("localStorage.length") == 0
        assert not [url for url in urls if TOKEN in url]


def test_a_pasted_link_leads_to_the_page_that_it_names(browser, api):
    api.plan("A")
    with tab(browser, api.url, None) as page:
        page.goto("/")
        sign_in(page, api.url + api.post("/sign-in-links")["path"] + "#/plans/p")
        expect(node(page, "A")).to_be_visible()


def test_a_link_works_once_and_leaves_no_cookie_for_other_ports(browser, api):
    api.plan("A")
    link = api.post("/sign-in-links")["path"] + "#/plans/p"
    with tab(browser, api.url, None) as page:
        page.context.add_cookies([{"name": "longpole_token_8000", "value": "from-0.2.0", "url": api.url}])
        with page.expect_response("**/events?*") as stream:
            page.goto(link)
        assert stream.value.status == 200
        expect(node(page, "A")).to_be_visible()
        assert not page.context.cookies()
        page.goto(link)
        expect(page.get_by_role("alert")).to_contain_text("This link has been used")
        page.get_by_role("link", name="Continue").click()
        expect(node(page, "A")).to_be_visible()


def test_open_gives_the_browser_no_secret_and_its_link_can_be_pasted(browser, api, tmp_path):
    api.plan("A")
    program = tmp_path / "browser"
    program.write_text('#!/bin/sh\necho "$@"\n')
    program.chmod(0o755)
    env = environment(BROWSER=str(program), LONGPOLE_TOKEN=TOKEN)
    printed = subprocess.check_output([*LONGPOLE, "open", "p", "--url", api.url], env=env, text=True)
    link, arguments = printed.splitlines()
    assert arguments == f"{api.url}/#/plans/p"
    with tab(browser, api.url, None) as page:
        page.goto(arguments)
        sign_in(page, link)
        expect(node(page, "A")).to_be_visible()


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
        expect(page.locator("body")).not_to_contain_text(page.evaluate("localStorage['longpole-session']"))
        expect(page.locator(".errors-wrapper")).to_have_count(0)
