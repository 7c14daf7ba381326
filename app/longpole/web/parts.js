// Small pieces that several views share. Every status has a shape and a word as well as a colour.

import { here, taskHref } from "./api.js";
import { h } from "./dom.js";
import { brief, capital, local, number } from "./words.js";

const RING = "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2";
const SHAPES = {
  blocked:
    "M6.5 2.2a6 6 0 0 1 3 0M12.3 3.8a6 6 0 0 1 1.5 2.7M13.8 9.5a6 6 0 0 1-1.5 2.7M9.5 13.8a6 6 0 0 1-3 0M3.7 12.2a6 6 0 0 1-1.5-2.7M2.2 6.5a6 6 0 0 1 1.5-2.7",
  ready: RING,
  running: `${RING}M8 5a3 3 0 0 1 0 6zM9.3 6.5v3`,
  succeeded: `${RING}M5.4 8.2l1.8 1.8 3.4-3.8`,
  failed: `${RING}M6 6l4 4M10 6l-4 4`,
  skipped: `${RING}M3.9 12.1l8.2-8.2`,
  stranded: "M8 2.2 14.3 13.3H1.7zM8 6.6v2.8M8 11.3v.01",
  paused: `${RING}M6.6 6v4M9.4 6v4`,
  person: "M8 2.5a2.6 2.6 0 1 0 0 5.2 2.6 2.6 0 0 0 0-5.2M3 13.5c.5-2.3 2.4-3.4 5-3.4s4.5 1.1 5 3.4",
};
// Plans' states and attempts' endings borrow the look of a task's status.
const LOOKS = {
  active: "running",
  draft: "blocked",
  draining: "paused",
  cancelled: "skipped",
  stuck: "stranded",
  done_elsewhere: "succeeded",
  expired: "stranded",
  released: "skipped",
  reclaimed: "skipped",
  abandoned: "skipped",
};
const PROGRESS = ["succeeded", "skipped", "running", "failed", "stranded", "ready", "blocked"];

export const look = (status) => `is-${LOOKS[status] ?? status}`;

export const icon = (status) =>
  h(
    "svg.icon",
    {
      viewBox: "0 0 16 16",
      class: look(status),
      role: "img",
      "aria-label": status === "person" ? "needs a person" : status,
    },
    h("path", { d: SHAPES[LOOKS[status] ?? status] }),
  );

export const badge = (status) =>
  h("span.badge", { class: look(status) }, h("span", { "aria-hidden": "true" }, icon(status)), capital(status));

export const chip = (id, plan) => h("a.chip", { href: taskHref(id, plan), title: id }, id);

export const chips = (ids, total = ids.length, plans = []) =>
  ids.length > 0 &&
  h(
    "div.chips",
    ids.map((id, at) => chip(id, plans[at])),
    total > ids.length && h("span.muted", `and ${number(total - ids.length)} more`),
  );

/** A reason in words, with links to the tasks responsible. */
export const reason = (each) => [h("p", local(each.message)), chips(each.tasks, each.tasks_total, each.plans)];

/** Something that needs a person, and perhaps the button that does it. */
export function need({ task, title, reason }, plan = here().plan, action = null) {
  const name = task && h("a", { href: taskHref(task, plan) }, h("b", title || task), title && h("span.id", task));
  return h(
    "li",
    { key: reason.remedy },
    icon("person"),
    h("div", name, h("p", { class: task && "muted" }, brief(reason))),
    action,
  );
}

export const progress = (counts) =>
  h(
    "div.progress",
    { "aria-hidden": "true" },
    PROGRESS.map(
      (status) => counts[status] > 0 && h("i", { key: status, class: look(status), style: { flex: counts[status] } }),
    ),
  );

export const tally = (counts) =>
  h(
    "div.tally",
    PROGRESS.map(
      (status) =>
        counts[status] > 0 &&
        h("span", h("span", { "aria-hidden": "true" }, icon(status)), h("b", number(counts[status])), ` ${status}`),
    ),
  );

export const section = (title, total, ...children) =>
  h("section", { key: title, "aria-label": title }, h("h3", title, total && h("span.muted", total)), children);

export const button = (label, onclick, kind) =>
  h("button", { key: label, type: "button", class: kind, onclick }, label);
