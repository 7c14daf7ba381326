// The queue: a plan's explanation, with what runs on top, and the rest in the order that the service gives.

import { taskButton } from "./actions.js";
import { get, list, path, taskHref } from "./api.js";
import { h } from "./dom.js";
import { button, icon, need, section } from "./parts.js";
import { brief, capital, local, number, pulse } from "./words.js";

const HEADINGS = { chosen: "Next", ready: "Held back" };
const REMEDIES = { awaiting_approval: "Approve", failed: "Retry" };
const RUNNING_SHOWN = 20;

export async function readQueue(plan, most) {
  const url = path("plans", plan, "explain");
  const [found, { attempts }] = await Promise.all([list(url, "tasks", most), get("/running", { plan })]);
  const { true: listed = [], false: others = [] } = Object.groupBy(found.tasks, (task) => task.status === "running");
  // The next picks may have filled the page.
  const crowded = listed.length < Math.min(found.counts.running, RUNNING_SHOWN);
  const running = crowded ? (await get(url, { status: "running", page_size: RUNNING_SHOWN })).tasks : listed;
  for (const task of running) task.attempt = attempts.find((each) => each.task === task.id && !each.delegated);
  return { ...found, tasks: [...running, ...others] };
}

export function queue(plan, explanation, attention, more) {
  const groups = Map.groupBy(explanation?.tasks ?? [], (task) => (task.chosen ? "chosen" : task.status));
  const total = (name) => {
    const { counts, next_total } = explanation;
    return number({ chosen: next_total, ready: counts.ready - next_total }[name] ?? counts[name]);
  };
  const remedy = ({ task, reason }) => reason.code in REMEDIES && taskButton(REMEDIES[reason.code], plan, task);
  const needs = attention?.needs.map((each) => need(each, plan, remedy(each))) ?? [];
  return h(
    "div.queue",
    { key: "queue", tabindex: -1, role: "region", "aria-label": "Queue" },
    h("p.summary.muted", explanation ? local(explanation.summary) : "Working out the queue…"),
    needs.length > 0 && section("Needs a person", `${needs.length}${attention.more ? "+" : ""}`, h("ul.needs", needs)),
    [...groups].map(([name, tasks]) => section(HEADINGS[name] ?? capital(name), total(name), h("ol", tasks.map(row)))),
    explanation?.next_cursor && button(`Show more of ${number(explanation.total)}`, more, "quiet"),
  );
}

function row(task) {
  const facts = [task.agent, task.attempt && pulse(task.attempt)];
  return h(
    "li",
    { key: task.id },
    h(
      "a.row",
      { href: taskHref(task.id) },
      icon(task.status),
      h("b", task.title || task.id),
      h("span.id", task.title && task.id),
      task.status === "running" && h("p.pulse", facts.filter(Boolean).join(" · ")),
      h("p.muted", task.reasons.map(brief).join(" ")),
    ),
  );
}
