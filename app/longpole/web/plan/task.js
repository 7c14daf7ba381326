// One task in depth.

import { actionButton, isOpen, taskButtons } from "../actions/buttons.js";
import { href, workHref } from "../shared/address.js";
import { get, may, path } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { reason, taskLink, taskLinks } from "../shared/links.js";
import { andMore, badge, icon, section, standing } from "../shared/parts.js";
import { prose } from "../shared/prose.js";
import {
  attemptName,
  between,
  capital,
  doing,
  duration,
  line,
  moment,
  number,
  sentence,
  spent,
} from "../shared/words.js";
import { pastLink } from "../time/past.js";
import { mayReadWork, outline, readOutline } from "../work/changes.js";

const [EDGES, BLOCKERS] = [200, 8];

/** Fills in these parts of `task`. */
export async function readTask(plan, task, ...parts) {
  const readers = {
    async view() {
      const view = await get(path("plans", plan, "tasks", task.id));
      return { ...view, outline: await readOutline(view, view.review ? view.attempts_total : undefined) };
    },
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

export function taskPanel(plan, at, { view, why, edges, missing }) {
  const open = isOpen(plan);
  const description = view?.description && section("Description", null, prose(view.description));
  return h(
    "div.task",
    { key: `task ${at.task}`, tabindex: -1, role: "region", "aria-label": "Task" },
    h("nav", h("a", { href: href({ ...at, task: null }) }, "← Queue"), h("span.id", at.task)),
    !view && h("p.muted", missing ? "This plan has no such task." : "Loading…"),
    view && [
      h("h2", view.title || view.id),
      h("div.buttons", { key: "buttons" }, badge(standing(view)), taskButtons(view, { open })),
      // What a person is asked to judge stands right under the buttons.
      view.question && section(view.review ? "For review" : "Question", null, prose(view.question, "quote")),
      view.stage === "accepted" &&
        section("Accepted", null, h("p", "It waits for a run to merge it. The inbox has a command that does so now.")),
      view.outline && section("Changes", `attempt ${view.outline.attempt}`, outline(view, view.outline)),
      view.status === "running" &&
        mayReadWork() &&
        h("p", h("a", { href: workHref(view, view.attempts_total, "log") }, "Follow its log")),
      view.awaiting_approval ? [description, why && reasons(why)] : [why && reasons(why), description],
      view.notes.length > 0 && section("Notes", null, h("ol", view.notes.map(note))),
      edges && prerequisites(view, edges, open),
      why?.unlocks.length > 0 && section("Unlocks", null, taskLinks(why.unlocks, why.unlocks_total)),
      value("Output", view.output),
      !view.evidence?.longpole && value("Evidence", view.evidence), // that of `longpole work` is its own bookkeeping
      view.attempts.length > 0 &&
        section(
          "Attempts",
          null,
          h(
            "ol",
            view.attempts.toReversed().map((each) => attempt(view, each)),
          ),
        ),
      details(view, why),
    ],
  );
}

function reasons(why) {
  const card = (each) =>
    h(
      "li.card",
      { key: each.code },
      each.question ? h("p", "It waits for a person.") : reason(each),
      each.code === "running" && [
        h("p.doing", doing(why)),
        h("p.muted", `Last seen at ${moment(each.last_seen_at)}. Its lease runs until ${moment(each.until)}.`),
      ],
      each.when_chosen && h("p.muted", `When chosen: ${each.when_chosen}`),
      may(each.action?.verb) && h("details", h("summary.muted", "From a terminal"), h("pre", each.remedy)),
    );
  const blocker = ({ id, reasons: [first] }) =>
    h("li", taskLink(id), !["running", "chosen"].includes(first.code) && h("p.muted.under", sentence(first)));
  const blockers = why.root_blockers.slice(0, BLOCKERS);
  return [
    section("Why", null, h("ul.reasons", why.reasons.map(card)), h("p", pastLink(why))),
    blockers.length > 0 &&
      section(
        "Root blockers",
        number(why.root_blockers_total),
        h("ul", blockers.map(blocker)),
        h("p.muted", andMore(blockers.length, why.root_blockers_total)),
      ),
  ];
}

const note = ({ kind, text, by, at }) =>
  h("li.entry", h("b", capital(kind)), h("span.muted", line(by, moment(at))), prose(text));

function prerequisites(view, { edges, total }, open) {
  const revoke = (edge) => ({ class: "quiet", "aria-label": `Revoke the edge to ${edge.depends_on}` });
  const row = (edge) =>
    h(
      "li.edge-row",
      { key: edge.depends_on, tabindex: -1 },
      taskLink(edge.depends_on),
      edge.revoked
        ? h("p.muted.under", line(moment(edge.revoked_at), edge.revoke_reason))
        : [
            open && actionButton("revoke_edge", { plan: view.plan, ...edge }, revoke(edge)),
            h("p.muted.under", edge.reason),
          ],
    );
  const { false: inForce = [], true: revoked } = Object.groupBy(edges, (edge) => edge.revoked);
  const add =
    open && !["running", "succeeded"].includes(view.status) && actionButton("add_edge", view, { class: "quiet" });
  return [
    (inForce.length > 0 || add) && section("Waits for", null, h("ul", inForce.map(row)), add),
    revoked && section("Revoked edges", null, h("ul", revoked.map(row))),
    total > edges.length && h("p.muted", `The first ${EDGES} of its ${number(total)} edges are shown.`),
  ];
}

function value(title, content) {
  if (content === null) return null;
  const shown =
    typeof content === "string" ? prose(content) : h("pre", { tabindex: 0 }, JSON.stringify(content, null, 2));
  return section(title, null, shown);
}

function attempt(view, each) {
  const name = each.id ? `Delegated: ${each.title || each.id}` : attemptName(each);
  const status = each.merges && each.status === "done_elsewhere" ? "succeeded" : standing(each);
  const took = each.ended_at && duration(between(each.started_at, each.ended_at));
  return h(
    "li.entry",
    icon(status),
    h("b", `${name} · ${capital(status)}`),
    h("span.muted", moment(each.started_at)),
    h("p.muted", line(each.agent, took, spent(each))),
    !each.id &&
      each.status !== "done_elsewhere" &&
      mayReadWork() &&
      h(
        "p",
        h("a", { href: workHref(view, each.attempt, each.merges && "log") }, each.merges ? "Log" : "Changes and log"),
      ),
    each.error && h("pre.error", each.error),
    each.children.length > 0 &&
      h(
        "ol",
        each.children.map((child) => attempt(view, child)),
      ),
  );
}

function details(view, why) {
  const facts = Object.entries({
    "Remaining chain": why?.chain && `${number(why.chain)}${why.on_longest_chain ? ", on a longest chain" : ""}`,
    Estimate: view.estimate_seconds && duration(view.estimate_seconds),
    Cost: spent({ cost: view.cost }),
    Priority: view.priority,
    Complexity: view.complexity,
    Group: view.group && taskLink(view.group),
    Pools: Object.entries(view.uses)
      .map(([pool, units]) => `${pool} × ${units}`)
      .join(", "),
    Reads: view.reads.join(", "),
    Writes: view.writes.join(", "),
    Requires: view.requires.join(", "),
    Assignee: view.assignee,
    Retries: view.retries,
    Timeout: view.timeout_seconds && duration(view.timeout_seconds),
    "If it fails": view.allow_failure && "Its dependents go on",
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
