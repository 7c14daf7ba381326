// The top of a plan's page: its state, its progress, and what can be done to it as a whole.

import { actionButton, isOpen } from "../actions/buttons.js";
import { importButton } from "../actions/importing.js";
import { href } from "../shared/address.js";
import { h } from "../shared/dom.js";
import { badge, progress, tally } from "../shared/parts.js";
import { spent } from "../shared/words.js";

const CONTROLS = { draft: "freeze", active: "pause", paused: "resume" };

function closeMenu(event) {
  const menu = document.querySelector(".menu[open]");
  if (!menu || (event.type === "keydown" ? event.key !== "Escape" : event.target.closest(".menu summary"))) return;
  if (menu.contains(document.activeElement)) menu.querySelector("summary").focus();
  menu.open = false;
}
// Before a click reaches an item, so that its dialog gives the focus back to the menu's button.
for (const type of ["click", "keydown"]) document.addEventListener(type, closeMenu, true);

function menu(plan) {
  const [subject, open, plain] = [{ plan: plan.id }, isOpen(plan), { class: "item" }];
  const item = (name, label) => actionButton(name, subject, { ...plain, label, guarded: false });
  const items = [
    open && item("add_task"),
    open && importButton("Import its file again", plain, plan.id),
    open && plan.counts.failed > 0 && item("retry_all", "Retry all failed tasks"),
    open && item("set_budget", "Set the token budget"),
    open && item("set_max_running", "Set how many run at once"),
    open && plan.state !== "succeeded" && item("cancel"),
    plan.state === "draining" && item("interrupt"),
    !plan.counts.running && item("delete_plan"),
  ].filter(Boolean);
  return items.length > 0 && h("details.menu", h("summary", "Edit plan"), h("div.card", items));
}

export function heading(plan, at) {
  const tab = (label, time) =>
    h("a", { href: href({ ...at, time }), "aria-current": at.time === time && "page" }, label);
  return [
    h(
      "div.title",
      h("h1", { title: plan.description }, plan.title || plan.id),
      plan.title && h("span.id", plan.id),
      badge(plan.state),
    ),
    h(
      "div.buttons",
      { tabindex: -1 },
      h("nav.tabs", { "aria-label": "View" }, tab("Graph", false), tab("Time", true)),
      plan.state in CONTROLS && actionButton(CONTROLS[plan.state], { plan: plan.id }),
      menu(plan),
    ),
    h("div.counts", progress(plan.counts), tally(plan), h("span.muted.spent", spent(plan))),
  ];
}
