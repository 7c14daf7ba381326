// The Time view: the forecast, advice, where the time went, attempts by agent, and the past.

import { Refused, get, list, path } from "../shared/api.js";
import { h, patch } from "../shared/dom.js";
import { seldom } from "../shared/live.js";
import { section } from "../shared/parts.js";
import { keepScroll } from "../shared/place.js";
import { duration } from "../shared/words.js";
import { account } from "./account.js";
import { advice } from "./advice.js";
import { forecast } from "./forecast.js";
import { createPast } from "./past.js";
import { createRounds } from "./rounds.js";
import { timeline } from "./timeline.js";

const [REST_MS, ADVICE_REST_MS] = [3000, 15_000];
const POOLS = 1000;

const note = (text) => h("p.card.note.muted", text);

/** One of the plan's costly views. It is read seldom, but at once after an action or a change of its `basis`. */
function costly(url, restMs, draw) {
  const state = { found: null, refusal: null };
  async function load() {
    try {
      Object.assign(state, { found: await get(url), refusal: null });
    } catch (error) {
      if (error instanceof Refused) state.refusal = error.message;
    }
    draw();
  }
  let read = seldom(load, restMs);
  const renew = () => (read = seldom(load, restMs));
  state.read = (basis) => {
    if (basis !== state.basis) renew();
    state.basis = basis;
    document.addEventListener("acted", renew, { once: true, capture: true });
    read();
  };
  state.view = (show) => (state.found && !state.refusal ? show(state.found) : note(state.refusal ?? "Loading…"));
  return state;
}

export function createTime(id, draw) {
  const [top, bottom, past] = [h("div"), h("div"), createPast(id)];
  const element = h("div.time", { hidden: "", tabindex: -1 }, top, past.element, bottom);
  const [rounds, scroll] = [createRounds(id, draw), keepScroll(element, "time")];
  const [outlook, report] = ["forecast", "report"].map((view) => costly(path("plans", id, view), REST_MS, draw));
  const steps = costly(path("plans", id, "advice"), ADVICE_REST_MS, draw);
  let attempts;

  async function read(plan) {
    const { pools } = await list("/pools", "pools", POOLS);
    const limits = JSON.stringify([plan.max_running, plan.defaults, pools.map((pool) => [pool.name, pool.capacity])]);
    for (const each of [outlook, report, steps]) each.read(limits);
    [attempts] = await Promise.all([get(path("plans", id, "timeline")), rounds.read()]);
  }

  function drawAll() {
    past.draw();
    patch(
      top,
      section("Forecast", null, outlook.view(forecast)),
      outlook.found?.p50_seconds !== 0 && !outlook.refusal && section("To finish sooner", null, steps.view(advice)),
      section("Where the time went", report.found && duration(report.found.seconds), report.view(account)),
      section("Attempts by agent", attempts?.partial && "the latest", attempts ? timeline(attempts) : note("Loading…")),
    );
    patch(bottom, rounds.view());
    scroll(id);
  }
  return { element, read, draw: drawAll };
}
