// When the plan should finish, and what more slots would buy.

import { h } from "./dom.js";
import { chips } from "./parts.js";
import { count, duration } from "./words.js";

export function forecast(found) {
  const { p50_seconds, p90_seconds, bottleneck, curve, waiting_for_person: waiting = [] } = found;
  const figure = (label, seconds) => h("div", h("span.muted", label), h("strong", duration(seconds)));
  const known = p50_seconds > 0;
  return h(
    "div.card.forecast",
    h(
      "div",
      known
        ? h("div.figures", figure("Likely time left", p50_seconds), figure("Nine times in ten, under", p90_seconds))
        : h("p", found.summary),
      bottleneck && [h("p", bottleneck.message), chips(bottleneck.tasks, bottleneck.tasks_total)],
      waiting.length > 0 && [
        h("p", "Not counted: the wait for a person to act on"),
        chips(waiting, found.waiting_for_person_total),
      ],
      known && h("p.muted", `Basis: ${found.basis}`),
    ),
    curve?.length > 1 && slots(curve, found.slots),
  );
}

function slots(curve, present) {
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
  return h("figure.curve", h("ol", curve.map(column)), h("figcaption.muted", "Time to finish, by number of slots"));
}
