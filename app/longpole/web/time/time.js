// The Time view: the forecast, attempts by agent, and the past.

import { Refused, get, path } from "../shared/api.js";
import { h, patch } from "../shared/dom.js";
import { seldom } from "../shared/live.js";
import { section } from "../shared/parts.js";
import { keepScroll } from "../shared/place.js";
import { forecast } from "./forecast.js";
import { createPast } from "./past.js";
import { createRounds } from "./rounds.js";
import { timeline } from "./timeline.js";

const FORECAST_MS = 3000;

const note = (text) => h("p.card.note.muted", text);

export function createTime(id, draw) {
  const [top, bottom, past] = [h("div"), h("div"), createPast(id)];
  const element = h("div.time", { hidden: "", tabindex: -1 }, top, past.element, bottom);
  const [rounds, scroll] = [createRounds(id, draw), keepScroll(element, "time")];
  let attempts, outlook, refusal;

  const readForecast = seldom(async () => {
    try {
      [outlook, refusal] = [await get(path("plans", id, "forecast")), null];
    } catch (error) {
      if (error instanceof Refused) refusal = error.message;
    }
    draw();
  }, FORECAST_MS);

  async function read() {
    readForecast();
    [attempts] = await Promise.all([get(path("plans", id, "timeline")), rounds.read()]);
  }

  function drawAll() {
    past.draw();
    patch(
      top,
      section("Forecast", null, outlook && !refusal ? forecast(outlook) : note(refusal ?? "Loading…")),
      section("Attempts by agent", attempts?.partial && "the latest", attempts ? timeline(attempts) : note("Loading…")),
    );
    patch(bottom, rounds.view());
    scroll(id);
  }
  return { element, read, draw: drawAll };
}
