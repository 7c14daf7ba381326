// A drawing as elements: boxes laid over an SVG of edges, at the places that the service gives.

import { taskHref } from "../shared/address.js";
import { may } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { button, icon, look, progress, standing } from "../shared/parts.js";
import { capital, count, line, number, spoken } from "../shared/words.js";

const NEXT_MARKED = 8; // later picks have a plain tag
const CROWD = 40; // more bold edges than this would drown the tasks

const size = (x, y, width, height) => ({ translate: `${x}px ${y}px`, width: `${width}px`, height: `${height}px` });

function done(counts) {
  const total = Object.values(counts).reduce((sum, tasks) => sum + tasks, 0);
  return `${number(counts.succeeded ?? 0)} of ${number(total)}`;
}

export function picture({ drawing, explanation, needs, selected }, query, { toggle }) {
  const next = new Map(explanation?.next.map((id, at) => [id, at + 1]));
  const needy = new Map(needs?.items.map((need) => [need.task, need.reason.action?.verb]));

  const call = (verb) => h("span.tag.needy", may(verb) ? "Needs you" : "Needs a person");

  function tag({ id, status, stage, folded, needs: waiting }) {
    if (stage) return h("span.tag.needy", capital(stage));
    if (folded && waiting > 0 && status !== "failed") return call("approve");
    if (folded) return h("span.tag", folded[status] && status !== "succeeded" ? `${folded[status]} ${status}` : status);
    if (status === "ready" && next.has(id)) {
      return h("span.tag", { class: next.get(id) <= NEXT_MARKED && "next" }, `Next ${next.get(id)}`);
    }
    if (status === "ready" && needy.has(id)) return call(needy.get(id));
    return h("span.tag", status);
  }

  function box(task) {
    const { id, title, status, folded } = task;
    const about = line(
      id,
      folded ? `a group, ${done(folded)} succeeded` : spoken(standing(task)),
      task.on_longest_chain && "on a longest chain",
    );
    return h(
      folded ? "button.node.folded" : "a.node",
      {
        key: id,
        "data-stop": id,
        tabindex: -1,
        ...(folded ? { onclick: () => toggle(id), "aria-expanded": "false" } : { href: taskHref(id) }),
        title: `${about}\n${title}`,
        "aria-current": id === selected && "true",
        class: [
          look(status),
          task.on_longest_chain && "chain",
          task.milestone && !folded && "milestone",
          task.more_above && "more-above",
          task.more_below && "more-below",
          !query.split(/\s+/).every((word) => `${id} ${title}`.normalize().toLowerCase().includes(word)) && "dim",
        ],
        style: { ...size(task.x, task.y, drawing.task_width, drawing.task_height), "--lines": drawing.title_lines },
      },
      h("b", { "data-id": title ? id : null }, title || id),
      icon(standing(task)),
      folded ? h("span.done", `▸ ${done(folded)}`, progress(folded)) : h("span.id", title && id),
      tag(task),
    );
  }

  const frame = (group) => group.frame && h("div.group", { key: `frame ${group.id}`, style: size(...group.frame) });
  const heading = ({ id, title, counts, frame: [x, y, width] }) =>
    h(
      "button.group-heading",
      {
        key: `heading ${id}`,
        "data-stop": id,
        tabindex: -1,
        "aria-expanded": "true",
        title: "Fold this group",
        onclick: () => toggle(id),
        style: { translate: `${x}px ${y}px`, "max-width": `${width - 12}px` },
      },
      h("b", `▾ ${title || id}`),
      h("span.muted", done(counts)),
    );
  const edge = (each) =>
    h("path.edge", {
      d: each.path,
      class: [each.on_longest_chain && "chain", [each.task, each.depends_on].includes(selected) && "near"],
    });
  const arrow = h(
    "marker",
    { id: "arrow", markerUnits: "userSpaceOnUse", markerWidth: 8, markerHeight: 8, refX: 5.5, refY: 4, orient: "auto" },
    h("path", { d: "M0 .5 6.5 4 0 7.5z" }),
  );
  const edges = drawing.edges.toSorted((a, b) => a.on_longest_chain - b.on_longest_chain);
  const crowded = edges.filter((each) => each.on_longest_chain).length > CROWD;
  return [
    drawing.groups.map(frame),
    h(
      "svg",
      { "aria-hidden": "true", class: crowded && "crowded", width: 1, height: 1 },
      h("defs", arrow),
      edges.map(edge),
    ),
    drawing.groups.filter((group) => group.frame).map(heading),
    drawing.tasks.map(box),
  ];
}

export function legend({ drawing, plan, explanation }, place, { foldAll, showFinished }) {
  const { around, left_out, tasks, groups } = drawing;
  const length = explanation?.longest_chains.length;
  const unfolded = groups.length > 0 || (around && (place.fold === false || place.open.length > 0));
  return [
    !plan.tasks_total && h("span", "This plan has no tasks yet."),
    length > 0 && h("span", h("i.stroke"), `Longest chain: ${count(length, "task")}`),
    around &&
      h("span", `${tasks.length} of ${number(plan.tasks_total)} tasks, around ${around}. Choose a task to move there.`),
    drawing.rough && h("span", "Too tangled to lay out in time, so shown in rows."),
    tasks.some((task) => task.folded) && button("Open all groups", () => foldAll(false), "quiet"),
    unfolded && button("Fold all groups", () => foldAll(true), "quiet"),
    !around && left_out > 0 && button(`Show ${count(left_out, "finished task")}`, () => showFinished(true), "quiet"),
    place.finished && button("Hide finished tasks", () => showFinished(false), "quiet"),
  ];
}
