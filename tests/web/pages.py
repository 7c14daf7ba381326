"""What the browser tests share: a checked tab, the parts of a page, and plans to look at."""

import re
from contextlib import contextmanager, suppress
from urllib.parse import quote

from playwright.sync_api import Error, expect

from longpole.service.tokens import digest
from tests.support.harness import TOKEN, graph, sql

STATUSES = ["running", "failed", "succeeded", "skipped", "stranded", "ready", "blocked"]
GATE = {"needs_approval": True}
_FAULT = re.compile("Security Policy|Trusted|ReferenceError|TypeError: (?!Failed to fetch)")
# The page's short waits, such as its polls and the hold on a new button, pass four times as fast.
_HURRY = "{ const wait = setTimeout; window.setTimeout = (run, ms = 0) => wait(run, ms > 3000 ? ms : ms / 4); }"


@contextmanager
def tab(browser, url, token=TOKEN, hurry=True, **options):
    """A page that must raise no error, break no policy and call no other address."""
    with browser.new_context(base_url=url, **{"reduced_motion": "reduce", **options}) as context:
        if token:
            context.add_init_script(f"if (origin === {url!r}) localStorage['longpole-session'] ??= {token!r}")
        if hurry:
            context.add_init_script(_HURRY)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: _FAULT.search(line.text) and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith((url, "data:")) or faults.append(request.url))
        yield page
        assert not faults, faults


def token_of(server, role):
    token, columns = f"lp_the_{role}", "longpole.tokens (name, role, digest, created_at)"
    sql(server.database, f"INSERT INTO {columns} VALUES (%s, %s, %s, now())", [f"a-{role}", role, digest(token)])
    return token


def node(page, task):
    return page.locator(f'.node[href$="/tasks/{quote(task, safe="")}"]')


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def need(page, task):
    return page.locator(f'.need:has(a[href$="/tasks/{task}"])')


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def press(scope, name):
    button(scope, name).click()


def fill(page, **fields):
    for name, text in fields.items():
        page.locator(f"dialog [name={name}]").fill(text)


def confirm(page, name, /, **fields):
    fill(page, **fields)
    press(page.get_by_role("dialog").last, name)


def toast(page):
    return page.locator("#toast")


def choose(page, item):
    """From the plan's menu."""
    page.get_by_text("Edit plan").click()
    press(page.locator(".menu"), item)


def open_task(page, task):
    page.goto(f"/#/plans/p/tasks/{task}")
    expect(region(page, "Task").locator("nav .id")).to_have_text(task)
    expect(region(page, "Why")).to_be_visible()
    return region(page, "Task")


def middle(locator):
    """Where to point at a button, once it takes presses."""
    expect(locator).to_be_enabled()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@contextmanager
def held(page, pattern):
    """The matching requests get no answer until the block ends."""
    routes = []
    page.route(pattern, lambda route: routes.append(route))
    yield routes
    waiting = routes.copy()
    page.unroute(pattern)
    for route in waiting:
        with suppress(Error):  # `unroute` may have let it go on already
            route.continue_()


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


def phases(count, size):
    """Groups that follow one another, each of tasks that can run side by side."""
    tasks = []
    for phase in range(count):
        above = [f"phase{phase - 1}"] * bool(phase)
        own = [{"id": f"t{phase}.{n}", "group": f"phase{phase}", "depends_on": above} for n in range(size)]
        ids = [task["id"] for task in own]
        tasks += [*own, {"id": f"phase{phase}", "title": f"Phase {phase}", "milestone": True, "depends_on": ids}]
    return tasks
