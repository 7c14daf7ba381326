// When the plan should finish, and what more slots would buy.

import { h } from "../shared/dom.js";
import { taskLinks } from "../shared/links.js";
import { count, duration } from "../shared/words.js";

export function forecast(found) {
  const { p50_seconds, p90_seconds, bottleneck, curve, caveats, waiting_for_person: waiting } = found;
  const figure = (label, seconds) => h("div", h("span.muted", label), h("strong", duration(seconds)));
  const known = p50_seconds > 0;
  return h(
    "div.card.forecast",
    h(
      "div",
      known
        ? h("div.figures", figure("Likely time left", p50_seconds), figure("Nine times in ten, under", p90_seconds))
        : h("b", p50_seconds === 0 ? "No work is left." : "No time can be given."),
      known && h("p", assumption(found)),
      caveats.length > 0 &&
        h(
          "div.caveats",
          caveats.map((caveat) => h("p", caveat)),
          taskLinks(waiting, found.waiting_for_person_total),
        ),
      bottleneck && [h("p", bottleneck.message), taskLinks(bottleneck.tasks, bottleneck.tasks_total)],
      p50_seconds !== 0 && h("p.muted", known && "Basis: ", found.basis),
    ),
    curve.length > 0 && slots(found),
  );
}

const assumption = ({ slots, slots_from, curve }) =>
  ({
    workers: `With the ${count(slots ?? 0, "worker")} last seen on it.`,
    workspace: `No worker has asked yet, so with the ${count(slots ?? 0, "worker")} last seen in its workspace.`,
    registered: `No worker has asked yet, so with the registered agents' ${count(slots ?? 0, "slot")}.`,
    max_running: `With the ${count(slots ?? 0, "slot")} that the plan allows.`,
    unlimited: `No worker has asked yet, so with as many as it can use. One would take ${duration(curve[0].p50_seconds)}.`,
  })[slots_from];

function slots({ curve, slots: present, saturated }) {
  const longest = Math.max(...curve.map((point) => point.p50_seconds)) || 1;
  const column = (point) =>
    h(
      "li",
      {
        "aria-current": point.slots === present && "true",
        "aria-label": `${count(point.slots, "slot")}: ${duration(point.p50_seconds)}`,
      },
      h("span", duration(point.p50_seconds)),
      h("i", { style: { "--part": point.p50_seconds / longest } }),
      h("b", point.slots),
    );
  const limit = saturated && ` More than ${count(curve.at(-1).slots, "slot")} does not help.`;
  return h(
    "figure.curve",
    curve.length > 1 && h("ol", curve.map(column)),
    h("figcaption.muted", curve.length > 1 && "Time to finish, by number of slots.", limit),
  );
}
