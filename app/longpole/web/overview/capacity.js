// How full the pools and agents are.

import { actionButton } from "../actions/buttons.js";
import { taskHref } from "../shared/address.js";
import { h } from "../shared/dom.js";
import { andMore, section, showMore, taskName } from "../shared/parts.js";
import { byName, doing, duration, line, moment, number, pulse } from "../shared/words.js";

const HELD_SHOWN = 3;

const none = (text) => h("li.muted", text);
const fullness = (used, capacity) => line(used >= capacity && "Full", `${number(used)} of ${number(capacity)}`);
const bar = (used, capacity) =>
  h(
    "div.progress",
    h("i.is-running", { style: { flex: used } }),
    h("i.is-blocked", { style: { flex: Math.max(capacity - used, 0) } }),
  );

/** The pool that holds back the most tasks comes first. */
export function pools(found, { waiting }) {
  const queues = new Map(Object.entries(waiting));
  const queue = ({ name }) => queues.get(name) ?? 0;
  function pool(each) {
    const { name, in_use, capacity, per_seconds, paused_until } = each;
    const resize = { label: "Resize", class: "quiet", "aria-label": `Resize the pool ${name}` };
    return h(
      "li.gauge",
      { key: name, class: queue(each) > 0 && "bottleneck" },
      h("b", name),
      h("span.muted", fullness(in_use, capacity), per_seconds && ` per ${duration(per_seconds)}`),
      bar(in_use, capacity),
      h("span.waiting", queue(each) ? `${number(queue(each))} waiting` : "None waiting"),
      actionButton("set_pool", { pool: name }, resize),
      paused_until && [
        h("span.waiting.error", `Paused until ${moment(paused_until)}`),
        actionButton("end_pause", { pool: name }, { class: "quiet", "aria-label": `End the pause of ${name}` }),
      ],
    );
  }
  const rows = found.pools.toSorted((a, b) => queue(b) - queue(a)).map(pool);
  const rest = andMore(rows.length, found.total);
  return section(
    "Pools",
    null,
    h("ul.card", rows.length ? rows : none("No pool limits any task."), rest && none(rest)),
    actionButton("add_pool", {}, { class: "quiet" }),
  );
}

/** The registered agents, then the names that hold tasks without being registered. */
export function agents(found, running, more) {
  const attempts = Map.groupBy(running.attempts, (each) => each.agent ?? "unnamed");
  const held = (each) =>
    h(
      "a.held",
      { href: taskHref(each.task, each.plan) },
      h("p", taskName(each.task, each.title)),
      h("p", doing(each)),
      h("p.muted", line(each.plan, pulse(each))),
    );
  function agent(name, registered) {
    // The longest silent first, so that a hung attempt is never the one left out.
    const own = (attempts.get(name) ?? []).toSorted((a, b) => b.silent_seconds - a.silent_seconds);
    return h(
      "li.gauge",
      { key: name },
      h("b", name),
      h(
        "span.muted",
        registered ? fullness(registered.running, registered.max_running) : `${number(own.length)} running`,
      ),
      registered && bar(registered.running, registered.max_running),
      own.slice(0, HELD_SHOWN).map(held),
      h("p.muted", andMore(HELD_SHOWN, own.length)),
    );
  }
  const guests = [...attempts].filter(([, [first]]) => !first.registered).map(([name]) => name);
  const rows = [
    ...found.agents.map((each) => agent(each.name, each)),
    ...guests.sort(byName).map((name) => agent(name)),
  ];
  return section(
    "Agents",
    null,
    h(
      "ul.card",
      rows.length ? rows : none("No agent is at work or registered."),
      running.more && none("More are at work than are shown."),
    ),
    found.next_cursor && showMore(found.total, more),
  );
}
