// The first page: every plan, what needs a person, and how full the pools and agents are.

import { Refused, get, href, list, path } from "./api.js";
import { h, patch } from "./dom.js";
import { importButton } from "./importing.js";
import { keepFresh } from "./live.js";
import { badge, button, chip, need, progress, section, tally } from "./parts.js";
import { number, pulse } from "./words.js";

const PAGE = 50;
const [NEEDS_SHOWN, HELD_SHOWN] = [3, 3];
const OPEN = ["stuck", "active", "paused", "draining", "draft"];
const ended = (plan) => !OPEN.includes(plan.state);

/** Includes the open plans, however many ended ones come before them in the service's order. */
async function readPlans(most) {
  const found = await list("/plans", "plans", most);
  const open = found.next_cursor
    ? await Promise.all(OPEN.map((state) => list("/plans", "plans", most, { state })))
    : [];
  const plans = new Map([found, ...open].flatMap((page) => page.plans).map((plan) => [plan.id, plan]));
  return { ...found, plans: [...plans.values()] };
}

/** Stuck plans, then active ones that need a person, those at work, the idle, and the ended. */
function urgency(plan, attention) {
  if (ended(plan)) return 5;
  if (plan.state === "stuck") return 0;
  if (plan.state === "active" && attention?.needs.length) return plan.counts.running ? 1 : 2;
  return plan.counts.running ? 3 : 4;
}

export function showPlans(root, left) {
  const attention = new Map(); // by plan: the answer, and the state of things that it holds for
  let most = PAGE;
  root.className = "overview";

  function more() {
    most += PAGE;
    poke();
  }

  const poke = keepFresh(async () => {
    const [plans, pools, agents, running] = await Promise.all([
      readPlans(most),
      list("/pools", "pools", most),
      list("/agents", "agents", most),
      get("/running"),
    ]);
    const draw = () => patch(root, page(plans, pools, agents, running, attention, more));
    draw();
    const registry = [
      pools.pools.map((pool) => pool.capacity),
      agents.agents.map((agent) => [agent.name, agent.capabilities]),
    ];
    for (const plan of plans.plans) {
      const stamp = JSON.stringify([plan.created_at, plan.last_seq, registry]);
      if (left.aborted || ended(plan) || attention.get(plan.id)?.stamp === stamp) continue;
      try {
        attention.set(plan.id, { stamp, ...(await get(path("plans", plan.id, "attention"))) });
      } catch (error) {
        if (!(error instanceof Refused)) throw error; // it may just have been deleted
      }
      draw();
    }
  }, left);
}

function page(plans, pools, agents, running, attention, more) {
  if (!plans.total) return welcome();
  const needs = (plan) => (ended(plan) ? null : attention.get(plan.id));
  const rest = (found) => found.next_cursor && button(`Show more of ${number(found.total)}`, more, "quiet");
  const none = (text) => h("li.muted", text);
  const sorted = plans.plans.toSorted((a, b) => urgency(a, needs(a)) - urgency(b, needs(b)));
  const guests = Map.groupBy(
    running.attempts.filter((each) => !each.registered),
    (each) => each.agent ?? "unnamed",
  );
  const everyone = [
    ...agents.agents.map(agent),
    ...[...guests].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true })).map(guest),
  ];
  return [
    h("header", h("h1", "Plans"), h("span.muted", "Drop a plan file anywhere to import it"), importButton()),
    h(
      "div.plans",
      sorted.map((plan) => card(plan, needs(plan))),
      rest(plans),
    ),
    h(
      "aside",
      section(
        "Pools",
        null,
        h("ul.card", pools.total ? pools.pools.map(pool) : none("No pool limits any task.")),
        rest(pools),
      ),
      section(
        "Agents",
        null,
        h(
          "ul.card",
          everyone.length ? everyone : none("No agent is at work or registered."),
          running.more && none("More are at work than are shown."),
        ),
        rest(agents),
      ),
    ),
  ];
}

function card(plan, attention) {
  const needs = attention?.needs ?? [];
  const others = needs.length - NEEDS_SHOWN;
  return h(
    "article.card",
    { key: plan.id },
    h(
      "header",
      h("h2", h("a", { href: href({ plan: plan.id }) }, plan.title || plan.id)),
      plan.title && h("span.id", { title: plan.id }, plan.id),
      badge(plan.state),
      h("span.muted", `${number(plan.counts.succeeded ?? 0)} of ${number(plan.tasks_total)}`),
    ),
    progress(plan.counts),
    tally(plan.counts),
    needs.length > 0 &&
      h(
        "ul.needs",
        { "aria-label": "Needs a person" },
        needs.slice(0, NEEDS_SHOWN).map((each) => need(each, plan.id)),
        others > 0 && h("li.muted", `and ${attention.more ? "over " : ""}${others} more`),
      ),
  );
}

function gauge(name, used, capacity, ...detail) {
  const full = used >= capacity;
  return h(
    "li.gauge",
    { key: name },
    h("b", { title: name }, name),
    h("span.muted", `${full ? "Full · " : ""}${number(used)} of ${number(capacity)}`),
    h(
      "div.progress",
      h("i.is-running", { style: { flex: used } }),
      h("i.is-blocked", { style: { flex: Math.max(capacity - used, 0) } }),
    ),
    detail,
  );
}

const pool = (each) => gauge(each.name, each.in_use, each.capacity);

function agent(each) {
  const held =
    each.tasks.length > 0 &&
    h(
      "div.chips",
      each.tasks.map((task) => chip(task.id, task.plan)),
    );
  return gauge(each.name, each.running, each.max_running, held);
}

/** A name that holds tasks without being registered, and so has no capacity to show. */
function guest([name, attempts]) {
  const held = (each) => h("div.held", chip(each.task, each.plan), h("span.muted", pulse(each)));
  // The longest silent first, so that a hung attempt is never the one left out.
  const shown = attempts.toSorted((a, b) => b.silent_seconds - a.silent_seconds).slice(0, HELD_SHOWN);
  return h(
    "li.gauge",
    { key: name },
    h("b", { title: name }, name),
    h("span.muted", `${number(attempts.length)} running`),
    shown.map(held),
  );
}

function welcome() {
  const example = '{"id": "first", "tasks": [{"id": "A"}, {"id": "B", "depends_on": ["A"]}]}';
  const token = document.getElementById("identity").hasChildNodes()
    ? ' \\\n  -H "Authorization: Bearer $LONGPOLE_TOKEN"'
    : "";
  return h(
    "div.welcome",
    h("h1", "Add your first plan"),
    h(
      "p.muted",
      "A plan is a graph of tasks. Longpole hands them to your agents, longest chain first, and shows here what is running, next and stuck.",
    ),
    h(
      "div.drop",
      h("b", "Drop a plan file on this page"),
      h("p.muted", "Markdown, Spec Kit, Task Master, Beads, a handoff or a snapshot"),
      importButton("primary"),
    ),
    h("h3", "Or send one"),
    h("pre", `curl ${location.origin}/plans \\\n  -d '${example}'${token}`),
    h("h3", "Or watch simulated agents first"),
    h("pre", "longpole demo"),
  );
}
