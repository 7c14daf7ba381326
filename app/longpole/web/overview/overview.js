// The first page: the plans, what each needs of a person, and how full the pools and agents are.

import { importButton } from "../actions/importing.js";
import { inbox } from "../inbox/inbox.js";
import { NO_FILTER, href, planFilter, taskHref } from "../shared/address.js";
import { get, list, may } from "../shared/api.js";
import { h, patch } from "../shared/dom.js";
import { keepFresh } from "../shared/live.js";
import { badge, button, icon, progress, taskName } from "../shared/parts.js";
import { keepScroll, remembered } from "../shared/place.js";
import { byName, count, day, line, moment, number, sentence, spent } from "../shared/words.js";
import { agents, pools } from "./capacity.js";
import { welcome } from "./welcome.js";

const [PAGE, MOST] = [50, 1000];
const SORTS = { pressing: "Most pressing", newest: "Newest", oldest: "Oldest", id: "By id", cost: "Costliest" };
const FILTERS = {
  All: null,
  Active: ["active", "draining"],
  Stuck: ["stuck"],
  Paused: ["paused"],
  Drafts: ["draft"],
  Ended: ["succeeded", "cancelled"],
};

const skipped = (typed) => Math.max(parseInt(typed) || 0, 0);

export function showOverview(root, left) {
  const [place, scroll] = [remembered("overview", { most: PAGE }), keepScroll(root, "page")];
  let found;

  /** The filter is in the address, so that Back and a reload keep it. */
  function filter(change) {
    const kept = Object.entries({ ...planFilter(), skip: 0, ...change }).filter(
      ([name, value]) => value !== NO_FILTER[name],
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
    patch(root, found.overview.workspaces.length ? page(found, planFilter(), filter, more) : welcome());
    for (const field of root.querySelectorAll(".filters [name]")) {
      const value = planFilter()[field.name];
      if (field.value !== value) field.value = value;
    }
    scroll();
  }

  const poke = keepFresh(async () => {
    const { q, show, workspace, sort, skip } = planFilter();
    const [overview, poolList, agentList, running] = await Promise.all([
      get("/overview", {
        q: q.trim(),
        state: FILTERS[show],
        workspace,
        sort: sort in SORTS ? sort : null,
        skip: skipped(skip),
        most: PAGE,
      }),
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

function page({ overview, poolList, agentList, running }, { show, skip, workspace }, filter, more) {
  const { plans, total, states, workspaces } = overview;
  const needs = Map.groupBy(inbox.items, (item) => item.plan);
  function choice([name, own]) {
    const plans = (own ?? Object.keys(states)).reduce((sum, state) => sum + (states[state] ?? 0), 0);
    const attributes = { key: name, "aria-pressed": String(name === show), onclick: () => filter({ show: name }) };
    return (plans > 0 || name === show) && h("button", attributes, `${name} `, h("span.muted", number(plans)));
  }
  const oninput = ({ target }) => filter({ [target.name]: target.value });
  const select = (name, label, options) =>
    h(
      "select",
      { key: name, name, "aria-label": label, oninput },
      options.map(([value, text]) => h("option", { value }, text)),
    );
  const spaces = [...new Set([...workspaces, workspace])].filter(Boolean).sort(byName);
  const first = skipped(skip);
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
          name: "q",
          placeholder: "Find a plan",
          "aria-label": "Find a plan",
          maxlength: 200,
          oninput,
        }),
        spaces.length > 1 &&
          select("workspace", "Workspace", [["", "All workspaces"], ...spaces.map((each) => [each, each])]),
        select("sort", "Order", Object.entries(SORTS)),
        h("div.tabs", Object.entries(FILTERS).map(choice)),
      ),
      plans.length
        ? h(
            "div.card",
            plans.map((plan) => row(plan, needs.get(plan.id) ?? [], spaces.length > 1)),
          )
        : h("p.card.note.muted", "No plan matches."),
      total > plans.length &&
        h(
          "div.buttons",
          h(
            "span.muted",
            plans.length > 0 && `${number(first + 1)} to ${number(first + plans.length)} of ${number(total)}`,
          ),
          first > 0 && button("Previous", () => filter({ skip: Math.max(Math.min(first, total) - PAGE, 0) })),
          first + PAGE < total && button("Next", () => filter({ skip: first + PAGE })),
        ),
    ),
    h("aside", pools(poolList, overview), agents(agentList, running, more)),
  );
}

function row(plan, [first, ...others], withWorkspace) {
  const further = Math.max(others.length, plan.needs - 1);
  return h(
    "article",
    { key: plan.id },
    h("h2", h("a", { href: href({ plan: plan.id }) }, plan.title || plan.id)),
    badge(plan.state),
    h("div.done", progress(plan.counts), `${number(plan.counts.succeeded)} of ${number(plan.tasks_total)}`),
    h(
      "p.muted",
      h("time", { title: moment(plan.created_at) }, day(plan.created_at)),
      " · ",
      line(
        plan.title && plan.id,
        withWorkspace && plan.workspace,
        plan.counts.running && `${number(plan.counts.running)} running`,
        spent(plan),
      ) || count(plan.tasks_total, "task"),
    ),
    (first || plan.needs > 0) &&
      h(
        "div.wanted",
        { role: "note", "aria-label": "Needs a person" },
        icon("person"),
        first?.task && h("a", { href: taskHref(first.task, plan.id) }, taskName(first.task, first.title)),
        h("span", first ? sentence(first.reason) : "It needs a person."),
        (further > 0 || !first) &&
          h("a.muted", { href: "#/inbox" }, first ? `and ${number(further)} more` : "See the inbox."),
      ),
  );
}
