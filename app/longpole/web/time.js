// The Time view: the forecast, attempts by agent, and past rounds.

import { Refused, get, list, path } from "./api.js";
import { h, patch } from "./dom.js";
import { forecast } from "./forecast.js";
import { seldom } from "./live.js";
import { button, chip, chips, reason, section } from "./parts.js";
import { timeline } from "./timeline.js";
import { local, moment, number } from "./words.js";

const ROUNDS_PAGE = 15;
const FORECAST_MS = 3000;

export function createTime(id, draw) {
  const element = h("div.time", { hidden: "" });
  const url = (name) => path("plans", id, name);
  let attempts, rounds, outlook;
  let listed = ROUNDS_PAGE;

  const readForecast = seldom(async () => {
    outlook = await get(url("forecast")).catch((error) =>
      error instanceof Refused ? { summary: error.message } : outlook,
    );
    draw();
  }, FORECAST_MS);

  async function read() {
    readForecast();
    [attempts, rounds] = await Promise.all([get(url("timeline")), list(url("rounds"), "rounds", listed)]);
  }

  function more() {
    listed += 3 * ROUNDS_PAGE;
    read().then(draw, () => {});
  }

  const loading = () => h("p.card.note.muted", "Loading…");
  const page = () => [
    section("Forecast", null, outlook ? forecast(outlook) : loading()),
    section("Attempts by agent", attempts?.partial && "the latest", attempts ? timeline(attempts) : loading()),
    rounds &&
      section(
        "Rounds",
        number(rounds.total),
        rounds.total
          ? h("div.card", rounds.rounds.map(round))
          : h("p.card.note.muted", "No agent has asked for work yet."),
        rounds.next_cursor && button("Show earlier rounds", more, "quiet"),
      ),
  ];
  return { element, read, draw: () => patch(element, page()) };
}

function round(each) {
  const passed = (task) =>
    h("li", chip(task.id), h("span", task.reasons.map(({ message }) => local(message)).join(" ")));
  const picked = `Gave ${each.picks.join(", ")}${each.picks_total > each.picks.length ? ` and ${number(each.picks_total - each.picks.length)} more` : ""}`;
  const { running, ready } = each.limits;
  return h(
    "details.round",
    { key: each.round },
    h(
      "summary",
      h("span.id", `#${each.round}`),
      h("span.muted", moment(each.at)),
      h("span", each.request.agent ?? each.request.agents?.join(", ") ?? "unnamed"),
      each.picks_total ? h("b", picked) : h("span.muted", local(each.idle ?? "Nothing was given.")),
    ),
    h(
      "div",
      h("p.muted", `${number(ready)} ready and ${number(running)} running at the time.`),
      chips(each.picks, each.picks_total),
      each.reasons.map(reason),
      each.passed_over.length > 0 && [
        h("h4", each.passed_over_is_complete ? "Passed over" : "First passed over"),
        h("ul", each.passed_over.map(passed)),
      ],
    ),
  );
}
