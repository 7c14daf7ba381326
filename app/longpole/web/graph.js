// The graph: tasks are links laid over an SVG of edges, at the places that the service gives.

import { taskHref } from "./api.js";
import { h, patch } from "./dom.js";
import { icon, look } from "./parts.js";
import { createViewport } from "./viewport.js";
import { count, number } from "./words.js";

const [LEGIBLE, COMFORTABLE] = [0.68, 0.85]; // scales
const CROWD = 40; // more bold edges than this would drown the tasks

export function createGraph() {
  const [world, legend] = [h("div.world"), h("div.legend")];
  const frame = h(
    "div.frame",
    { tabindex: 0, role: "group", "aria-label": "Graph. Arrow keys pan, plus and minus zoom, 0 fits." },
    world,
  );
  let shown;
  let query = "";
  const viewport = createViewport(frame, world, () => shown?.drawing ?? { width: 1, height: 1 });
  const control = (text, label, onclick) => h("button", { "aria-label": label, title: label, onclick }, text);
  const controls = h(
    "div.zoom",
    control("−", "Zoom out", () => viewport.zoom(0.8)),
    control("+", "Zoom in", () => viewport.zoom(1.25)),
    control("Fit", "Fit the graph", viewport.fit),
  );

  const find = (id, state = shown) => state.drawing.tasks.find((task) => task.id === id);
  const middle = (task) => [task.x + shown.drawing.task_width / 2, task.y + shown.drawing.task_height / 2];

  /** How far a task is from the middle of the frame: past 0.5 it is out of sight. */
  function offset(task) {
    const { x, y, scale } = viewport.view;
    const [across, down] = middle(task);
    return Math.max(
      Math.abs((x + across * scale) / frame.clientWidth - 0.5),
      Math.abs((y + down * scale) / frame.clientHeight - 0.5),
    );
  }

  function reveal(task) {
    if (task && (offset(task) > 0.46 || viewport.view.scale < LEGIBLE)) {
      viewport.approach(...middle(task), Math.max(viewport.view.scale, COMFORTABLE));
    }
  }

  function open() {
    const { tasks, around } = shown.drawing;
    const having = (status) => tasks.find((task) => task.status === status);
    const busy = find(shown.selected ?? around) ?? having("running") ?? having("failed") ?? having("ready") ?? tasks[0];
    if (viewport.fitting() >= LEGIBLE || !busy) viewport.fit();
    else viewport.approach(...middle(busy), COMFORTABLE);
  }

  /** After an edit, the task nearest the middle stays where it was, and the others glide. */
  function hold(before) {
    const kept = before.drawing.tasks.filter((task) => find(task.id));
    const anchor = kept.reduce((best, task) => (offset(task) < offset(best) ? task : best), kept[0]);
    if (!anchor) return open();
    const [now, { scale }] = [find(anchor.id), viewport.view];
    if (now.x === anchor.x && now.y === anchor.y) return;
    world.classList.add("gliding");
    world.ontransitionend = () => world.classList.remove("gliding");
    viewport.pan((anchor.x - now.x) * scale, (anchor.y - now.y) * scale);
  }

  function draw(state) {
    const before = shown;
    shown = state;
    patch(world, picture(state, query));
    patch(legend, key(state));
    if (!before || before.drawing.around !== state.drawing.around) open();
    else if (before.drawing !== state.drawing) hold(before);
    if (before && before.selected !== state.selected) reveal(find(state.selected));
  }

  frame.addEventListener(
    "focusin",
    ({ target }) => target.matches("a:focus-visible") && reveal(find(target.dataset.key)),
  );
  return {
    element: h("div.graph", frame, legend, controls),
    draw,
    focus: (id) => [...world.children].find((node) => node.dataset.key === id)?.focus({ preventScroll: true }),
    highlight(text) {
      query = text.toLowerCase();
      if (shown) draw(shown);
    },
  };
}

function picture({ drawing, explanation, attention, selected }, query) {
  const next = new Map(explanation?.next.map((id, at) => [id, at + 1]));
  const needy = new Set(attention?.needs.map((need) => need.task));
  const edge = (each) =>
    h("path.edge", {
      d: each.path,
      class: [each.on_longest_chain && "chain", [each.task, each.depends_on].includes(selected) && "near"],
    });
  const node = (task) =>
    h(
      "a.node",
      {
        key: task.id,
        href: taskHref(task.id),
        title: `${task.id} · ${task.status}${task.on_longest_chain ? " · on a longest chain" : ""}\n${task.title}`,
        "aria-current": task.id === selected && "true",
        class: [
          look(task.status),
          task.on_longest_chain && "chain",
          task.milestone && "milestone",
          task.more_above && "more-above",
          task.more_below && "more-below",
          !`${task.id}\n${task.title}`.toLowerCase().includes(query) && "dim",
        ],
        style: {
          translate: `${task.x}px ${task.y}px`,
          width: `${drawing.task_width}px`,
          height: `${drawing.task_height}px`,
        },
      },
      h("b", task.title || task.id),
      icon(task.status),
      h("span.id", task.title && task.id),
      task.status === "ready" && next.has(task.id)
        ? h("span.tag.next", `Next ${next.get(task.id)}`)
        : task.status === "ready" && needy.has(task.id)
          ? h("span.tag.needy", "Needs you")
          : h("span.tag", task.status),
    );
  const arrow = h(
    "marker",
    { id: "arrow", markerUnits: "userSpaceOnUse", markerWidth: 8, markerHeight: 8, refX: 5.5, refY: 4, orient: "auto" },
    h("path", { d: "M0 .5 6.5 4 0 7.5z" }),
  );
  const edges = drawing.edges.toSorted((a, b) => a.on_longest_chain - b.on_longest_chain);
  const crowded = edges.filter((each) => each.on_longest_chain).length > CROWD;
  return [
    h(
      "svg",
      { "aria-hidden": "true", class: crowded && "crowded", width: 1, height: 1 },
      h("defs", arrow),
      edges.map(edge),
    ),
    drawing.tasks.map(node),
  ];
}

function key({ drawing, plan, explanation }) {
  const length = explanation?.longest_chains.length;
  return [
    !plan.tasks_total && h("span", "This plan has no tasks yet."),
    length > 0 && h("span", h("i.stroke"), `Longest chain: ${count(length, "task")}`),
    drawing.around &&
      h(
        "span",
        `${drawing.tasks.length} of ${number(plan.tasks_total)} tasks, around ${drawing.around}. Choose a task to move there.`,
      ),
    drawing.rough && h("span", "Too tangled to lay out in time, so shown in rows."),
  ];
}
