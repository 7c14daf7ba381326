// One plan: its graph or its time on the left, its queue or one task on the right.

import { createGraph } from "../graph/graph.js";
import { viewReader } from "../inbox/needs.js";
import { here, href } from "../shared/address.js";
import { get, path } from "../shared/api.js";
import { h, patch } from "../shared/dom.js";
import { refreshLinks } from "../shared/links.js";
import { keepFresh, seldom } from "../shared/live.js";
import { button } from "../shared/parts.js";
import { keepScroll, remembered } from "../shared/place.js";
import { createTime } from "../time/time.js";
import { heading } from "./heading.js";
import { NEEDS_SHOWN, queue, readQueue } from "./queue.js";
import { createSearch } from "./search.js";
import { readTask, taskPanel } from "./task.js";

const QUEUE_PAGE = 50;
const NEEDS_MARKED = 100;
// The first explanation after an edit reads the whole graph. Past this many tasks, nothing else waits for it.
const LARGE = 2000;

export function showPlan(root, left, id) {
  const place = remembered(`queue ${id}`, { listed: QUEUE_PAGE });
  const [head, side] = [h("header.plan-head"), h("aside.side")];
  const [graph, time] = [createGraph(id, () => poke()), createTime(id, draw)];
  const scrolls = [keepScroll(root, "page"), keepScroll(side, "side")];
  const withViews = viewReader(left);
  graph.tools.prepend(createSearch(id, graph.highlight, left));
  root.classList.add("plan");
  // The side comes first for the keyboard, since it has the buttons.
  const skip = button("Skip to the graph", () => root.querySelector(".frame").focus(), "skip");
  root.append(skip, head, side, graph.element, time.element);
  let plan, explanation, explained, needs, missing;
  let task = {};
  const costly = () => plan.tasks_total > LARGE && explained !== plan.revision;

  function draw() {
    const at = here();
    if (left.aborted) return;
    root.classList.toggle("missing", Boolean(missing));
    root.classList.toggle("has-task", Boolean(at.task));
    [graph.element.hidden, skip.hidden, time.element.hidden] = [at.time, at.time, !at.time];
    if (missing) {
      const all = h("a", { href: "#/" }, "See all plans");
      return patch(head, h("h1", "No such plan"), h("p.muted", `There is no plan “${id}”. `, all));
    }
    if (!plan) return;
    patch(head, heading(plan, at));
    if (at.time) time.draw();
    else graph.draw({ plan, explanation, needs, selected: at.task });
    patch(side, at.task ? taskPanel(plan, at, task.id === at.task ? task : {}) : queue(plan, explanation, needs, more));
    for (const scroll of scrolls) scroll();
  }

  function more() {
    place.listed += QUEUE_PAGE;
    poke();
  }

  async function readNeeds() {
    const found = await get("/inbox", { plan: id, page_size: NEEDS_MARKED });
    needs = { ...found, shown: await withViews(found.items.slice(0, NEEDS_SHOWN)) };
  }

  async function readReasons() {
    const [{ revision, tasks_total }, first, chosen] = [plan, !explanation, task];
    explanation = await readQueue(id, place.listed);
    explained = revision;
    draw();
    if (first && tasks_total > LARGE) poke(); // to draw the longest chain, which is cheap now
    if (!chosen.id) return;
    const readWhy = () => readTask(id, chosen, "why").then(draw);
    // Finding a task's root blockers can take a walk through much of the graph.
    if (tasks_total > LARGE) (chosen.readWhy ??= seldom(readWhy))();
    else await readWhy();
  }
  const readReasonsAside = seldom(readReasons);

  async function refresh() {
    const at = here();
    plan = await get(path("plans", id));
    missing = false;
    if (task.id !== at.task) task = { id: at.task };
    draw();
    refreshLinks();
    const aside = costly();
    await Promise.all([
      (at.time ? time.read(plan) : graph.read(plan, at.task, !aside)).then(draw),
      at.task && readTask(id, task, "view", "edges").then(draw),
      readNeeds().then(draw),
      aside || readReasons(),
    ]);
    if (aside) readReasonsAside();
    return plan;
  }

  const poke = keepFresh(
    () =>
      refresh().catch((error) => {
        // A token that is limited to another plan is told "forbidden".
        if (!["plan_not_found", "not_found", "forbidden"].includes(error.code)) throw error;
        missing = true;
        draw();
      }),
    left,
  );

  function moved() {
    if (left.aborted) return;
    const fromSide = side.contains(document.activeElement);
    draw();
    if (here().task || fromSide) side.querySelector("[tabindex]")?.focus({ preventScroll: true });
    poke();
  }

  function close(event) {
    if (event.key !== "Escape" || event.target.closest("input, dialog, .menu") || !here().task) return;
    graph.focus(here().task);
    location.hash = href({ ...here(), task: null });
  }

  addEventListener("hashchange", moved, { signal: left });
  document.addEventListener("keydown", close, { signal: left });
  draw();
}
