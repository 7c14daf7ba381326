// One task in depth.

import { revokeButton, taskButtons } from "./actions.js";
import { get, href, path } from "./api.js";
import { h } from "./dom.js";
import { badge, chip, chips, icon, reason, section } from "./parts.js";
import { between, brief, capital, duration, moment, number } from "./words.js";

const [EDGES, BLOCKERS] = [200, 8];

/** Fills in these parts of `task`. */
export async function readTask(plan, task, ...parts) {
  const readers = {
    view: () => get(path("plans", plan, "tasks", task.id)),
    edges: () => get(path("plans", plan, "edges"), { task: task.id, include_revoked: true, page_size: EDGES }),
    why: () => get(path("plans", plan, "tasks", task.id, "explain")),
  };
  try {
    await Promise.all(parts.map(async (part) => (task[part] = await readers[part]())));
  } catch (error) {
    if (!["task_not_found", "not_found", "invalid"].includes(error.code)) throw error;
    task.missing = true;
  }
}

export function taskPanel(at, { view, why, edges, missing }) {
  return h(
    "div.task",
    { key: at.task, tabindex: -1, role: "region", "aria-label": "Task" },
    h("nav", h("a", { href: href({ ...at, task: null }) }, "← Queue"), h("span.id", at.task)),
    !view && h("p.muted", missing ? "This plan has no such task." : "Loading…"),
    view && [
      h("h2", view.title || view.id),
      h("div.buttons", { key: "buttons" }, badge(view.status), taskButtons(view)),
      why && reasons(why),
      view.description && section("Description", null, h("p.prose", view.description)),
      why?.unlocks.length > 0 && section("Unlocks", null, chips(why.unlocks, why.unlocks_total)),
      edges && prerequisites(at.plan, edges),
      value("Output", view.output),
      value("Evidence", view.evidence),
      view.attempts.length > 0 &&
        section("Attempts", number(view.attempts_total), h("ol", view.attempts.toReversed().map(attempt))),
      details(view, why),
    ],
  );
}

function reasons(why) {
  const remedy = (each) => each.remedy && h("details", h("summary.muted", "From a terminal"), h("pre", each.remedy));
  const blocker = ({ id, status, reasons: [first] }) =>
    h(
      "li.entry",
      icon(status),
      chip(id),
      h("span.muted", status),
      !["running", "chosen"].includes(first.code) && h("p.muted", brief(first)),
    );
  return [
    section(
      "Why",
      null,
      h(
        "ul.reasons",
        why.reasons.map((each) => h("li.card", { key: each.code }, reason(each), remedy(each))),
      ),
    ),
    why.root_blockers.length > 0 &&
      section(
        "Root blockers",
        number(why.root_blockers_total),
        h("ul", why.root_blockers.slice(0, BLOCKERS).map(blocker)),
      ),
  ];
}

function prerequisites(plan, { edges, total }) {
  const live = (edge) =>
    h(
      "li.entry",
      { key: edge.depends_on },
      chip(edge.depends_on),
      revokeButton(plan, edge),
      edge.reason && h("p.muted", edge.reason),
    );
  const gone = (edge) =>
    h(
      "li.entry",
      chip(edge.depends_on),
      h("span.muted", moment(edge.revoked_at)),
      edge.revoke_reason && h("p.muted", edge.revoke_reason),
    );
  const { false: inForce, true: revoked } = Object.groupBy(edges, (edge) => edge.revoked);
  return [
    inForce && section("Waits for", null, h("ul", inForce.map(live))),
    revoked && section("Revoked edges", null, h("ul", revoked.map(gone))),
    total > edges.length && h("p.muted", `The first ${EDGES} of its ${number(total)} edges are shown.`),
  ];
}

function value(title, content) {
  if (content === null) return null;
  return section(
    title,
    null,
    h("pre", { tabindex: 0 }, typeof content === "string" ? content : JSON.stringify(content, null, 2)),
  );
}

function attempt(each) {
  const facts = [
    each.agent,
    each.ended_at ? duration(between(each.started_at, each.ended_at)) : `last seen ${moment(each.last_seen_at)}`,
    each.tokens && `${number(each.tokens)} tokens`,
  ];
  return h(
    "li.entry",
    icon(each.status),
    h("b", `${each.id ? `Delegated: ${each.title || each.id}` : `Attempt ${each.attempt}`} · ${capital(each.status)}`),
    h("span.muted", moment(each.started_at)),
    h("p.muted", facts.filter(Boolean).join(" · ")),
    each.error && h("pre.error", each.error),
    each.children.length > 0 && h("ol", each.children.map(attempt)),
  );
}

function details(view, why) {
  const facts = Object.entries({
    "Remaining chain": why?.chain && `${number(why.chain)}${why.on_longest_chain ? ", on a longest chain" : ""}`,
    Estimate: view.estimate_seconds && duration(view.estimate_seconds),
    Priority: view.priority,
    Complexity: view.complexity,
    Group: view.group && chip(view.group),
    Pools: Object.entries(view.uses)
      .map(([pool, units]) => `${pool} × ${units}`)
      .join(", "),
    Reads: view.reads.join(", "),
    Writes: view.writes.join(", "),
    Requires: view.requires.join(", "),
    Assignee: view.assignee,
    Retries: view.retries,
  }).filter(([, fact]) => fact);
  return (
    facts.length > 0 &&
    section(
      "Details",
      null,
      h(
        "dl",
        facts.map(([name, fact]) => [h("dt.muted", name), h("dd", fact)]),
      ),
    )
  );
}
