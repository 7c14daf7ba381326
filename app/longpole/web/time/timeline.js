// Attempts as bars, a row for each agent.

import { taskHref } from "../shared/address.js";
import { h } from "../shared/dom.js";
import { icon, look, standing } from "../shared/parts.js";
import { between, byName, duration, moment, spoken } from "../shared/words.js";

const TICKS = [0, 0.25, 0.5, 0.75, 1];
const CROWD = 8; // with more attempts at once, an agent's bars lose their labels

export function timeline({ attempts, now }) {
  if (!attempts.length) return h("p.card.note.muted", "No task has been started yet.");
  const time = (at) => +new Date(at ?? now);
  const start = time(attempts[0].started_at);
  const length = Math.max(...attempts.map((each) => time(each.ended_at) - start), 1000);
  const percent = (ms) => `${(100 * ms) / length}%`;

  function lane([agent, own]) {
    const ends = []; // attempts that overlap go on tracks of their own
    const bars = own.map((each) => {
      const [from, to] = [time(each.started_at), time(each.ended_at)];
      const free = ends.findIndex((end) => end <= from);
      const track = free < 0 ? ends.length : free;
      ends[track] = to;
      const what = `${each.task}, ${each.delegated ? "delegated" : `attempt ${each.attempt}`}: ${spoken(standing(each))}`;
      return h(
        "a.bar",
        {
          key: `${each.task} ${each.started_at}`,
          href: taskHref(each.task),
          tabindex: -1, // hundreds of stops would bury the rest; a task's panel lists its attempts too
          class: look(standing(each)),
          "aria-label": what,
          title: `${what}, ${duration(between(from, to))}\n${each.title}`,
          style: { left: percent(from - start), width: percent(to - from), "--track": track },
        },
        icon(standing(each)),
        h("span", each.title || each.task),
      );
    });
    return h(
      "div.lane",
      { key: agent },
      h("b", agent),
      h("div", { class: ends.length > CROWD && "thin", style: { "--tracks": ends.length } }, bars),
    );
  }

  const lanes = [...Map.groupBy(attempts, (each) => each.agent ?? "unnamed")];
  return h(
    "div.card.timeline",
    h(
      "div.lane.axis.muted",
      h("span"),
      h(
        "div",
        TICKS.map((part) => h("span", moment(start + part * length))),
      ),
    ),
    lanes.sort(([a], [b]) => byName(a, b)).map(lane),
  );
}
