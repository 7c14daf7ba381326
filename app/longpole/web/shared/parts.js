// Small pieces that several views share. Every status has an icon and a word as well as a colour.

import { h } from "./dom.js";
import { capital, number, spoken } from "./words.js";

const RING = "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2";
const ICONS = {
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
  in_review: "person",
  asks: "person",
  accepted: "ready",
  answered: "ready",
  sent_back: "ready",
};
const PROGRESS = ["succeeded", "skipped", "running", "failed", "stranded", "ready", "blocked"];

/** What people call the status of a task or an attempt: the service's `stage` says more than "ready" or "released". */
export const standing = ({ stage, status }) => stage ?? status;

export const look = (status) => `is-${LOOKS[status] ?? status}`;

export const icon = (status) =>
  h(
    "svg.icon",
    {
      viewBox: "0 0 16 16",
      class: look(status),
      role: "img",
      "aria-label": status === "person" ? "needs a person" : spoken(status),
    },
    h("path", { d: ICONS[LOOKS[status] ?? status] }),
  );

export const badge = (status) =>
  h("span.badge", { class: look(status) }, h("span", { "aria-hidden": "true" }, icon(status)), capital(status));

export const progress = (counts) =>
  h(
    "div.progress",
    { "aria-hidden": "true" },
    PROGRESS.map(
      (status) => counts[status] > 0 && h("i", { key: status, class: look(status), style: { flex: counts[status] } }),
    ),
  );

/** `stages` count some of the ready tasks under their own names. */
export function tally({ counts, stages = {}, failures_allowed: allowed }) {
  const ready = Object.values(stages).reduce((left, tasks) => left - tasks, counts.ready);
  const shown = { ...counts, ready, ...stages };
  const part = (name) =>
    h(
      "span",
      h("span", { "aria-hidden": "true" }, icon(name)),
      h("b", number(shown[name])),
      ` ${spoken(name)}`,
      name === "failed" && allowed > 0 && ` (${number(allowed)} allowed)`,
    );
  return h(
    "div.tally",
    [...PROGRESS, ...Object.keys(stages)].map((name) => shown[name] > 0 && part(name)),
  );
}

export const section = (title, total, ...children) =>
  h("section", { key: title, "aria-label": title }, h("h3", title, total && h("span.muted", total)), children);

export const button = (label, onclick, kind) =>
  h("button", { key: label, type: "button", class: kind, onclick }, label);

export const showMore = (total, onclick) =>
  h("button.quiet.more", { key: "more", type: "button", onclick }, `Show more of ${number(total)}`);

/** The end of a list that was cut. */
export const andMore = (shown, total) => total > shown && `and ${number(total - shown)} more`;

/** A task's name: its title and id, or its id alone. */
export const taskName = (id, title) => [h("b", title || id), title && h("span.id", id)];
