// The first page: the plans, what each needs of a person, and how full the pools and agents are.

import { importButton } from "../actions/importing.js";
import { inbox } from "../inbox/inbox.js";
import { href, planFilter, taskHref } from "../shared/address.js";
import { get, list, may } from "../shared/api.js";
import { h, patch } from "../shared/dom.js";
import { keepFresh } from "../shared/live.js";
import { badge, icon, progress, showMore, tally, taskName } from "../shared/parts.js";
import { keepScroll, remembered } from "../shared/place.js";
import { number, sentence, spent } from "../shared/words.js";
import { agents, pools } from "./capacity.js";
import { welcome } from "./welcome.js";

const [PAGE, MOST] = [50, 1000];
const NEEDS_SHOWN = 3;
const FILTERS = {
  All: null,
  Active: ["active", "draining"],
  Stuck: ["stuck"],
  Paused: ["paused"],
  Drafts: ["draft"],
  Ended: ["succeeded", "cancelled"],
};

export function showOverview(root, left) {
  const [place, scroll] = [remembered("overview", { most: PAGE }), keepScroll(root, "page")];
  let found;

  /** The filter is in the address, so that Back and a reload keep it. */
  function filter(change) {
    const kept = Object.entries({ ...planFilter(), ...change }).filter(
      ([name, value]) => value && !(name === "show" && value === "All"),
    );
    history.replaceState(null, "", kept.length ? `#/?${new URLSearchParams(kept)}` : "#/");
    poke();
  }

  function more() {
    place.most = Math.min(place.most + PAGE, MOST);
    poke();
  }

  function draw() {
    if (!found || left.aborted) return;
    patch(root, Object.keys(found.overview.states).length ? page(found, planFilter(), filter, more) : welcome());
    const [search, { q }] = [root.querySelector("input"), planFilter()];
    if (search && search.value !== q) search.value = q;
    scroll();
  }

  const poke = keepFresh(async () => {
    const { q, show } = planFilter();
    const [overview, poolList, agentList, running] = await Promise.all([
      get("/overview", { q: q.trim(), state: FILTERS[show], most: place.most }),
      list("/pools", "pools", MOST),
      list("/agents", "agents", place.most),
      get("/running"),
    ]);
    found = { overview, poolList, agentList, running };
    draw();
  }, left);
  document.addEventListener("inbox", draw, { signal: left });
  addEventListener("hashchange", poke, { signal: left });
}

function page({ overview, poolList, agentList, running }, { show }, filter, more) {
  const { plans, total, states } = overview;
  const needs = Map.groupBy(inbox.items, (item) => item.plan);
  function choice([name, own]) {
    const plans = (own ?? Object.keys(states)).reduce((sum, state) => sum + (states[state] ?? 0), 0);
    const attributes = { key: name, "aria-pressed": String(name === show), onclick: () => filter({ show: name }) };
    return (plans > 0 || name === show) && h("button", attributes, `${name} `, h("span.muted", number(plans)));
  }
  const oninput = (event) => filter({ q: event.target.value });
  return h(
    "div.overview",
    { key: "overview" },
    h(
      "header",
      h("h1", "Plans"),
      may("import_plan") && h("span.muted", "Drop a plan file anywhere to import it"),
      importButton("Import a plan"),
    ),
    h(
      "div.plans",
      h(
        "div.filters",
        { role: "search" },
        h("input", {
          type: "search",
          placeholder: "Find a plan",
          "aria-label": "Find a plan",
          maxlength: 200,
          oninput,
        }),
        h("div.tabs", Object.entries(FILTERS).map(choice)),
      ),
      plans.map((plan) => card(plan, needs.get(plan.id) ?? [])),
      !total && h("p.card.note.muted", "No plan matches."),
      total > plans.length &&
        (plans.length < MOST ? showMore(total, more) : h("p.muted", "Search to find the other plans.")),
    ),
    h("aside", pools(poolList, overview), agents(agentList, running, more)),
  );
}

function card(plan, needs) {
  const shown = needs.slice(0, NEEDS_SHOWN);
  const need = ({ task, title, reason }) =>
    h(
      "li",
      icon("person"),
      task && h("a", { href: taskHref(task, plan.id) }, taskName(task, title)),
      h("span.muted", sentence(reason)),
    );
  return h(
    "article.card",
    { key: plan.id },
    h(
      "header",
      h("h2", h("a", { href: href({ plan: plan.id }) }, plan.title || plan.id)),
      plan.title && h("span.id", plan.id),
      badge(plan.state),
      h("span.muted", `${number(plan.counts.succeeded)} of ${number(plan.tasks_total)}`),
    ),
    progress(plan.counts),
    h("div.counts", tally(plan.counts), h("span.muted.spent", spent(plan))),
    (needs.length > 0 || plan.needs > 0) &&
      h(
        "ul.needs",
        { "aria-label": "Needs a person" },
        shown.map(need),
        Math.max(needs.length, plan.needs) > shown.length &&
          h(
            "li",
            h("a.muted", { href: "#/inbox" }, shown.length ? "More in the inbox" : "It needs a person. See the inbox."),
          ),
      ),
  );
}
