// Links to tasks. The service names tasks by id, so each link finds its own title and status.

import { here, taskHref } from "./address.js";
import { get, path, unlessRefused } from "./api.js";
import { h, patch } from "./dom.js";
import { andMore, icon, standing, taskName } from "./parts.js";
import { sentence, spoken } from "./words.js";

const AT_ONCE = 30; // the longest ids, encoded, still fit in one address
const [FOLDED_PAST, SHOWN] = [6, 4];

const labels = new Map();
const keyOf = (plan, id) => `${plan}/${id}`;
let reading = null;

function content(plan, id) {
  const label = labels.get(keyOf(plan, id));
  return [
    label && icon(standing(label)),
    h("span", taskName(id, label?.title)),
    label && h("span.muted", spoken(standing(label))),
  ];
}

async function read() {
  const links = [...document.querySelectorAll("a.task-link")].map((link) => ({ link, ...link.dataset }));
  for (const [plan, own] of Map.groupBy(links, (each) => each.plan)) {
    const ids = [...new Set(own.map((each) => each.task))];
    for (let at = 0; at < ids.length; at += AT_ONCE) {
      const task = ids.slice(at, at + AT_ONCE);
      const found = await get(path("plans", plan, "labels"), { task }).catch(unlessRefused);
      for (const id of task) labels.set(keyOf(plan, id), null);
      for (const label of found?.tasks ?? []) labels.set(keyOf(plan, label.id), label);
    }
  }
  for (const link of document.querySelectorAll("a.task-link")) {
    patch(link, content(link.dataset.plan, link.dataset.task));
  }
}

/** Brings every link on the page up to date. Calls that come before the read has begun share it. */
export function refreshLinks() {
  reading ??= setTimeout(() => {
    reading = null;
    read().catch(console.warn);
  });
}

export function taskLink(id, plan = here().plan) {
  if (!labels.has(keyOf(plan, id))) refreshLinks();
  const data = { "data-plan": plan, "data-task": id };
  return h("a.task-link", { key: keyOf(plan, id), href: taskHref(id, plan), ...data }, content(plan, id));
}

/** `plans` gives each task's plan, where some are not in the plan that is shown. */
export function taskLinks(ids, total = ids.length, plans = []) {
  const links = ids.map((id, at) => taskLink(id, plans[at]));
  const rest = h("p.muted", andMore(ids.length, total));
  if (ids.length <= FOLDED_PAST) return ids.length > 0 && h("div.task-links", links, rest);
  const folded = h("details", h("summary.muted", andMore(SHOWN, total)), h("div.task-links", links.slice(SHOWN), rest));
  return h("div.task-links", links.slice(0, SHOWN), folded);
}

/** A reason in words, with links to the tasks responsible. */
export const reason = (each) => [h("p", sentence(each)), taskLinks(each.tasks, each.tasks_total, each.plans)];
