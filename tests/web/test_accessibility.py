"""Colour, small screens and the keyboard."""

import re

from playwright.sync_api import expect

from tests.support.harness import graph
from tests.web.pages import GATE, STATUSES, button, every_status, need, node, region, tab, toast


def test_status_is_a_word_and_an_icon_and_text_is_legible_in_light_and_dark(page, api):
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


def test_every_view_fits_a_small_phone_and_nothing_covers_the_graph(browser, api):
    api.plan(graph("A B:A C", A={"title": "很长的标题" * 20}, B={"title": "x" * 150}, C=GATE), title="y" * 100)
    api.take(agent="z" * 100)
    views = {"": ".held", "inbox": ".need", "plans/p/time": ".bar", "plans/p/tasks/B": ".reasons", "plans/p": ".node"}
    with tab(browser, api.url, viewport={"width": 320, "height": 640}, has_touch=True) as page:
        for view, part in views.items():
            page.goto(f"/#/{view}")
            expect(page.locator(part).first).to_be_visible()
            for box in page.locator("html, .top, .page, .side, .time").all():
                assert box.evaluate("(box) => box.scrollWidth <= box.clientWidth"), view
        tools, frame, legend = (page.locator(part).bounding_box() for part in (".tools", ".frame", ".legend"))
        assert tools["y"] + tools["height"] <= frame["y"] <= legend["y"] - frame["height"] + 1
        node(page, "A").tap()
        expect(button(page, "Reclaim")).to_be_in_viewport()
        # Nothing is left behind the panel to take the focus.
        expect(page.locator(".plan > :visible")).to_have_count(1)


def test_the_graph_and_approve_are_a_few_tabs_away_and_the_focus_moves_to_the_next_row(page, api):
    api.plan(graph("A B", A=GATE, B=GATE) + [{"id": f"t{n}"} for n in range(150)])
    page.goto("/#/plans/p")
    expect(button(need(page, "A"), "Approve")).to_be_enabled()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".frame")).to_be_focused()
    button(page, "Skip to the graph").focus()
    for _ in range(6):
        page.keyboard.press("Tab")
    expect(button(need(page, "A"), "Approve")).to_be_focused()
    page.keyboard.press("Enter")
    expect(toast(page)).to_have_text("Approved A.")
    expect(need(page, "B")).to_be_focused()


def test_the_keyboard_finds_a_task_acts_on_it_and_walks_the_graph(page, api):
    api.plan(graph("A gate:A", gate=GATE))
    page.goto("/#/plans/p")
    box = node(page, "A").bounding_box()
    page.keyboard.press("/")
    page.keyboard.type("gate")
    page.keyboard.press("Enter")
    expect(region(page, "Task")).to_be_focused()
    expect(button(page, "Approve")).to_be_enabled()
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(button(page, "Approve")).to_have_count(0)
    expect(region(page, "Task")).to_be_focused()
    page.keyboard.press("Escape")
    expect(region(page, "Queue")).to_be_visible()
    expect(node(page, "gate")).to_be_focused()
    page.keyboard.press("ArrowUp")
    expect(node(page, "A")).to_be_focused()
    page.keyboard.press("Shift+ArrowLeft")
    assert node(page, "A").bounding_box()["x"] > box["x"]
    page.keyboard.press("+")
    assert node(page, "A").bounding_box()["width"] > box["width"]
