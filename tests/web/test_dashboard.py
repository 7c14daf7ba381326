"""The dashboard, in a real Chromium."""

import os
import re
import shutil
from contextlib import contextmanager
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from longpole.service.tokens import digest
from tests.support.harness import TOKEN, Api, Server, graph, sql

expect.set_options(timeout=20_000)
STATUSES = ["running", "failed", "succeeded", "skipped", "stranded", "ready", "blocked"]


# For the module only: Playwright keeps an event loop running in this thread.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        found = shutil.which("chromium") or shutil.which("chromium-browser") or playwright.chromium.executable_path
        if not os.path.exists(found):
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up("There is no Chromium. Put one on PATH, or run `playwright install chromium`.")
        yield playwright.chromium.launch(executable_path=found)


@contextmanager
def tab(browser, url, token=TOKEN, **options):
    """A page that must raise no error, break no policy and call no other address."""
    with browser.new_context(base_url=url, reduced_motion="reduce", **options) as context:
        context.add_cookies([{"name": "longpole_token", "value": token, "url": url}] if token else [])
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "console",
            lambda line: (
                re.search("Security Policy|Trusted|TypeError: (?!Failed to fetch)", line.text)
                and faults.append(line.text)
            ),
        )
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        yield page
        assert not faults


@pytest.fixture
def page(browser, api):
    with tab(browser, api.url) as opened:
        yield opened


def node(page, task):
    return page.locator(f'.node[href$="/tasks/{quote(task, safe="")}"]')


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def confirm(page, name, reason=""):
    page.get_by_label("Reason").fill(reason)
    press(page.get_by_role("dialog"), name)


def drop(page, name, text):
    script = """([name, text]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([text], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    page.evaluate(script, [name, text])


def every_status(api):
    """Each task is named after its status."""
    first = {name: {"priority": 3 - at} for at, name in enumerate(STATUSES[:3])}
    api.plan(graph("running failed succeeded skipped stranded:failed ready blocked:ready", **first))
    _, failed, succeeded = api.take(3, agent="ada")
    api.report(failed, "failed", error="The disk is full")
    api.report(succeeded, output={"pr": 12})
    api.act("skipped", "skip")


def test_an_empty_service_shows_how_to_add_a_plan_and_a_dropped_file_becomes_one(page, api):
    page.goto("/")
    expect(page.get_by_role("heading", name="Add your first plan")).to_be_visible()
    expect(page.get_by_text(f"curl {api.url}/plans")).to_be_visible()
    drop(page, "broken.json", "{")
    expect(page.get_by_role("alert")).to_contain_text("broken.json: ")

    api.plan("A", id="taken")
    drop(page, "taken.md", "## T1: Design\n\n## T2: Build\n- Depends on: T1\n")
    expect(page.get_by_role("dialog")).to_contain_text("2 tasks and 1 edge")
    press(page, "Import")
    expect(page.locator("dialog .error")).to_contain_text("taken")
    page.get_by_label("Plan id").fill("mine")
    press(page, "Import")
    expect(node(page, "T2")).to_contain_text("Build")
    assert api.statuses("mine") == {"T1": "ready", "T2": "blocked"}


def test_the_plans_page_shows_progress_what_needs_a_person_and_how_full_things_are(page, api):
    api.put("/pools/opus", {"capacity": 1})
    api.put("/agents/ada", {"max_running": 2})
    api.plan(graph("A B:A deploy", B={"uses": {"opus": 1}}, deploy={"needs_approval": True}), title="Ship it")
    page.goto("/")
    card = page.get_by_role("article")
    expect(card).to_contain_text(re.compile("Ship it.*Active.*0 of 3"))
    expect(card.get_by_label("Needs a person", exact=True)).to_contain_text("deployIt needs approval.")
    api.report(*api.take())
    api.take(agent="ada")
    expect(card).to_contain_text("1 of 3")
    expect(region(page, "Pools")).to_contain_text("opusFull · 1 of 1")
    expect(region(page, "Agents")).to_contain_text("ada1 of 2B")
    card.get_by_role("link", name="Ship it").click()
    expect(node(page, "B")).to_contain_text("running")


def test_an_open_plan_comes_first_however_many_have_ended(page, api):
    for number in range(51):
        api.plan([{"id": "A", "status": "succeeded"}], id=f"done-{number}")
    api.plan("A", id="open")
    page.goto("/")
    expect(page.get_by_role("article").first).to_contain_text("open")


def test_plans_show_their_ids_in_order_of_need(page, api):
    for name in ("a-idle", "b-running", "d-stuck"):
        api.plan("A", id=name, title="Same")
    api.plan(graph("A B", A={"needs_approval": True}), id="c-asking", title="Same")
    api.take(plan="b-running")
    api.report(*api.take(plan="d-stuck"), "failed")
    page.goto("/")
    expect(page.locator("article header .id")).to_have_text(["d-stuck", "c-asking", "b-running", "a-idle"])


def test_unregistered_agents_are_listed_and_a_silent_one_shows(page, api, clock):
    api.plan(graph("A B", A={"title": "First"}, B={"title": "Second"}))
    [job] = api.take(agent="w-2")
    api.take(agent="w-10")
    clock.advance(1195)
    api.on(job, "heartbeat")
    clock.advance(5)
    alive, hung = "20 min · seen 5 s ago", "20 min · no heartbeat yet"
    page.goto("/")
    expect(region(page, "Agents").locator("li")).to_have_text([f"w-21 runningA{alive}", f"w-101 runningB{hung}"])
    page.goto("/#/plans/p")
    expect(region(page, "Running").locator(".id")).to_have_text(["A", "B"])
    expect(region(page, "Running").locator(".pulse")).to_have_text([f"w-2 · {alive}", f"w-10 · {hung}"])


def test_the_queue_does_not_wait_for_the_graph_and_the_panel_lists_an_implied_edge(page, api):
    api.plan("A B:A C:A,B")
    held = []
    page.route("**/plans/p/drawing*", lambda route: held.append(route))
    page.goto("/#/plans/p")
    expect(page.locator(".queue .row")).to_have_count(3)
    held[0].continue_()
    page.unroute("**/plans/p/drawing*")
    node(page, "C").click()
    expect(page.locator(".edge")).to_have_count(2)
    expect(region(page, "Waits for").get_by_role("link")).to_have_text(["A", "B"])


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


def test_what_runs_heads_the_queue_however_much_is_ready(page, api):
    api.plan([{"id": f"t{n}"} for n in range(80)])
    api.take(agent="ada")
    page.goto("/#/plans/p")
    expect(page.locator(".queue .row").first).to_contain_text("t0ada")
    press(page, "Show more of 80")
    expect(page.locator(".queue .row")).to_have_count(80)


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


def test_a_task_has_its_own_address_with_reasons_links_attempts_and_output(page, api):
    every_status(api)
    page.goto("/#/plans/p/tasks/stranded")
    expect(region(page, "Why")).to_contain_text("It cannot start because failed failed.")
    region(page, "Why").get_by_role("link", name="failed").click()
    expect(page).to_have_url(re.compile("/#/plans/p/tasks/failed$"))
    expect(region(page, "Attempts")).to_contain_text(re.compile("Attempt 1 · Failed.*ada.*The disk is full"))
    expect(region(page, "Unlocks").get_by_role("link")).to_have_text(["stranded"])
    node(page, "succeeded").click()
    expect(region(page, "Output")).to_contain_text('"pr": 12')
    page.go_back()
    expect(region(page, "Task").get_by_role("heading", level=2)).to_have_text("failed")

    page.goto("/#/plans/p/tasks/nobody")
    expect(region(page, "Task")).to_contain_text("no such task")
    page.goto("/#/plans/nothing")
    expect(page.get_by_role("heading", name="No such plan")).to_be_visible()


def test_each_button_does_what_it_says(page, api):
    gate = {"needs_approval": True}
    api.plan(
        graph(
            "dead broken yes no extra after:extra tied:no",
            yes=gate,
            no=gate,
            dead={"priority": 2},
            broken={"priority": 1},
        )
    )
    api.report(api.take(2)[1], "failed")
    page.goto("/#/plans/p")
    panel = region(page, "Task")

    def act(task, verb, status, reason=None):
        node(page, task).click()
        expect(panel.get_by_role("heading", level=2)).to_have_text(task)
        press(panel, verb)
        if reason:
            confirm(page, verb, reason)
        expect(node(page, task)).to_contain_text(status)

    act("yes", "Approve", "Next")
    act("no", "Reject", "skipped", "Too risky")
    expect(region(page, "Why")).to_contain_text("It was rejected: Too risky.")
    act("broken", "Retry", "Next")
    act("dead", "Reclaim", "Next", "Its laptop is off")

    node(page, "extra").click()
    expect(panel.get_by_role("heading", level=2)).to_have_text("extra")
    press(panel, "Skip")
    press(page, "Cancel")
    assert api.task("extra")["status"] == "ready"
    press(panel, "Skip")
    page.get_by_label("Let its dependents go on").check()
    confirm(page, "Skip")
    expect(node(page, "after")).to_contain_text("Next")

    node(page, "tied").click()
    press(panel, "Revoke the edge to no")
    confirm(page, "Revoke", "Not needed")
    expect(region(page, "Revoked edges")).to_contain_text(re.compile("no.*Not needed"))
    press(page, "Pause")
    expect(page.locator(".plan-head .badge")).to_have_text("Paused")
    assert {task for task, status in api.statuses().items() if status != "ready"} == {"no", "extra"}


def test_a_refused_action_says_why(page, api):
    api.plan("A")
    page.goto("/#/plans/p/tasks/A")
    press(page, "Skip")
    api.report(*api.take())
    confirm(page, "Skip")
    expect(page.get_by_role("alert")).to_have_text(api.act("A", "skip", expect=409)["detail"])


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
    expect(page.locator(".round[open]")).to_contain_text("The path src is in use by A.")


def test_a_large_plan_shows_a_neighbourhood_without_waiting_for_its_explanation(page, api):
    api.plan([{"id": f"t{n}", "depends_on": [f"t{n - 1}"] * bool(n)} for n in range(3000)])
    held = []
    page.route("**/plans/p/explain*", lambda route: held.append(route))
    page.goto("/#/plans/p")
    expect(page.locator(".legend")).to_contain_text("5 of 3,000 tasks, around t0")
    page.get_by_label("Find a task").fill("t2500")
    page.keyboard.press("Enter")
    expect(node(page, "t2501")).to_be_in_viewport()
    node(page, "t2501").click()
    expect(page.locator(".legend")).to_contain_text("around t2501")
    [route] = held
    route.continue_()
    page.unroute("**/plans/p/explain*")
    expect(region(page, "Why")).to_contain_text("It waits for t2500.")
    expect(page.locator(".node.chain")).to_have_count(9)


def test_status_is_a_word_and_a_shape_and_text_is_legible_in_light_and_dark(page, api):
    every_status(api)
    api.post("/plans/p/pause")
    page.goto("/#/plans/p")
    expect(page.locator(".node .tag")).to_have_text(STATUSES)
    assert len({node(page, task).locator("path").get_attribute("d") for task in STATUSES}) == len(STATUSES)

    def light(selector, name):
        colours = page.locator(selector).evaluate_all(f"(all) => all.map((each) => getComputedStyle(each).{name})")
        channels = [[(int(part) / 255) ** 2.2 for part in re.findall(r"\d+", colour)] for colour in colours]
        return [0.05 + 0.2126 * red + 0.7152 * green + 0.0722 * blue for red, green, blue in channels]

    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        [ground] = light("body", "backgroundColor")
        assert (ground > 0.5) == (scheme == "light")
        assert all(max(text, ground) / min(text, ground) >= 4.5 for text in light("h1, .tag, .id", "color"))


def test_every_view_fits_a_phone(browser, api):
    api.plan(graph("A B:A", A={"title": "很长的标题" * 20}, B={"title": "x" * 150}), title="y" * 100)
    api.take(agent="z" * 100)
    views = {"": "article", "plans/p": ".queue .row", "plans/p/time": ".bar", "plans/p/tasks/B": ".reasons"}
    with tab(browser, api.url, viewport={"width": 360, "height": 740}, has_touch=True) as page:
        for view, part in views.items():
            page.goto(f"/#/{view}")
            expect(page.locator(part).first).to_be_visible()
            for box in page.locator("html, main, .side, .time").all():
                assert box.evaluate("(box) => box.scrollWidth <= box.clientWidth"), view
        page.get_by_role("link", name="Queue").tap()
        node(page, "A").tap()
        expect(region(page, "Task").get_by_role("button", name="Reclaim")).to_be_in_viewport()


def test_the_keyboard_is_enough(page, api):
    api.plan(graph("A gate:A", gate={"needs_approval": True}))
    page.goto("/#/plans/p")
    box = node(page, "A").bounding_box()
    page.keyboard.press("/")
    page.keyboard.type("gate")
    page.keyboard.press("Enter")
    expect(region(page, "Task")).to_be_focused()
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("alert")).to_have_text("Approved gate.")
    page.keyboard.press("Escape")
    expect(region(page, "Queue")).to_be_visible()
    expect(node(page, "gate")).to_be_focused()
    page.keyboard.press("ArrowLeft")
    assert node(page, "A").bounding_box()["x"] > box["x"]
    page.keyboard.press("+")
    assert node(page, "A").bounding_box()["width"] > box["width"]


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


def test_a_lost_connection_is_shown_and_recovers(browser, database):
    with Server(database) as first, tab(browser, first.url) as page, Api(first.url) as api:
        api.plan("A")
        page.goto("/#/plans/p")
        expect(node(page, "A")).to_contain_text("Next")
        expect(page.get_by_role("status")).to_have_text("Live")
        first.process.terminate()
        expect(page.get_by_role("status")).to_contain_text("Connection lost")
        first.process.wait()
        with Server(database, port=first.port):
            api.take()
            expect(node(page, "A")).to_contain_text("running")
            expect(page.get_by_role("status")).to_have_text("Live")


def test_signing_in_keeps_the_address_and_hides_the_token_and_what_a_role_may_not_do(browser, database):
    def sign_in(token):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")

    viewer = "lp_only_looks"
    with Server(database, LONGPOLE_TOKEN="s3cret") as server, tab(browser, server.url, None) as page:
        columns = "longpole.tokens (name, role, digest, created_at)"
        sql(database, f"INSERT INTO {columns} VALUES ('guest', 'viewer', %s, now())", [digest(viewer)])
        with Api(server.url, "s3cret") as api:
            api.plan(graph("A", A={"needs_approval": True}))
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        page.goto("/#/plans/p/tasks/A")
        sign_in("wrong")
        expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
        sign_in(viewer)
        expect(region(page, "Why")).to_contain_text("It needs approval.")
        expect(page.locator(".side button, .plan-head button")).to_have_count(0)
        assert page.evaluate("document.cookie + JSON.stringify([localStorage, sessionStorage])") == "[{},{}]"

        press(page, "Sign out")
        sign_in("s3cret")
        page.get_by_role("article").get_by_role("link", name="A", exact=True).click()
        press(region(page, "Task"), "Approve")
        expect(node(page, "A")).to_contain_text("Next")
        page.context.clear_cookies()
        expect(page).to_have_url(f"{server.url}/sign-in#/plans/p/tasks/A")
        assert not [url for url in urls if "s3cret" in url or viewer in url]
