// One plan: its graph or its time on the left, its queue or one task on the right.

import { planButton } from "./actions.js";
import { Refused, get, here, href, path } from "./api.js";
import { h, patch } from "./dom.js";
import { createGraph } from "./graph.js";
import { keepFresh, seldom } from "./live.js";
import { badge, progress, tally } from "./parts.js";
import { queue, readQueue } from "./queue.js";
import { createSearch } from "./search.js";
import { readTask, taskPanel } from "./task.js";
import { createTime } from "./time.js";

const QUEUE_PAGE = 50;
// The first explanation after an edit reads the whole graph. Past this many tasks, nothing else waits for it.
const LARGE = 2000;

export function showPlan(root, id, left) {
  const url = (...parts) => path("plans", id, ...parts);
  const [head, side] = [h("header.plan-head"), h("aside.side")];
  const [graph, time] = [createGraph(), createTime(id, draw)];
  graph.element.prepend(createSearch(id, graph.highlight, left));
  root.className = "plan";
  root.append(head, graph.element, time.element, side);
  let plan, drawing, explanation, explained, attention, missing;
  let task = {};
  let listed = QUEUE_PAGE;
  const costly = () => plan.tasks_total > LARGE && explained !== plan.revision;

  function draw() {
    const at = here();
    if (left.aborted) return;
    root.classList.toggle("missing", Boolean(missing));
    root.classList.toggle("has-task", Boolean(at.task));
    [graph.element.hidden, time.element.hidden] = [at.time, !at.time];
    if (missing)
      return patch(
        head,
        h("h1", "No such plan"),
        h("p.muted", `There is no plan “${id}”. `, h("a", { href: "#/" }, "See all plans")),
      );
    if (!plan) return;
    patch(head, heading(plan, at));
    if (at.time) time.draw();
    else if (drawing) graph.draw({ drawing, plan, explanation, attention, selected: at.task });
    patch(side, at.task ? taskPanel(at, task.id === at.task ? task : {}) : queue(id, explanation, attention, more));
  }

  function more() {
    listed += QUEUE_PAGE;
    poke();
  }

  async function readDrawing(selected) {
    // A neighbourhood stays where it is until another task is chosen, however the work moves on.
    const read = (around) => get(url("drawing"), { around, chains: !costly() });
    drawing = await read(selected ?? drawing?.around).catch((error) => {
      if (error instanceof Refused) return read();
      throw error;
    });
  }

  async function readReasons() {
    const [{ revision, tasks_total }, first, chosen] = [plan, !explanation, task];
    explanation = await readQueue(id, listed);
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
    plan = await get(url());
    missing = false;
    if (task.id !== at.task) task = { id: at.task };
    if (!drawing) draw();
    const aside = costly();
    await Promise.all([
      (at.time ? time.read() : readDrawing(at.task)).then(draw),
      at.task && readTask(id, task, "view", "edges").then(draw),
      get(url("attention"))
        .then((found) => (attention = found))
        .then(draw),
      aside || readReasons(),
    ]);
    if (aside) readReasonsAside();
    return plan;
  }

  const poke = keepFresh(
    () =>
      refresh().catch((error) => {
        if (!["plan_not_found", "not_found"].includes(error.code)) throw error;
        missing = true;
        draw();
      }),
    left,
  );

  function moved() {
    if (left.aborted) return;
    const fromSide = side.contains(document.activeElement);
    draw();
    side.scrollTop = 0;
    if (here().task || fromSide) side.querySelector("[tabindex]")?.focus({ preventScroll: true });
    poke();
  }

  function close(event) {
    if (event.key !== "Escape" || event.target.closest("input, dialog") || !here().task) return;
    graph.focus(here().task);
    location.hash = href({ ...here(), task: null });
  }

  addEventListener("hashchange", moved, { signal: left });
  document.addEventListener("acted", poke, { signal: left });
  document.addEventListener("keydown", close, { signal: left });
  draw();
}

function heading(plan, at) {
  const tab = (label, time) =>
    h("a", { href: href({ ...at, time }), "aria-current": at.time === time && "page" }, label);
  return [
    h("div.title", h("h1", { title: plan.description }, plan.title || plan.id), badge(plan.state)),
    h("div.buttons", h("nav.tabs", { "aria-label": "View" }, tab("Graph", false), tab("Time", true)), planButton(plan)),
    h("div.counts", progress(plan.counts), tally(plan.counts)),
  ];
}
