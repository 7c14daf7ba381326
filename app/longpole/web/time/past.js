// Why a task had not started at some time, from the last round before that time.

import { explainError, field, taskField, typedTask } from "../actions/dialog.js";
import { pending } from "../actions/press.js";
import { href } from "../shared/address.js";
import { get, path } from "../shared/api.js";
import { h, patch } from "../shared/dom.js";
import { reason } from "../shared/links.js";
import { badge, section } from "../shared/parts.js";
import { moment } from "../shared/words.js";

/** The present moment, as an input for a local time takes it. */
const now = () => new Date(Date.now() - new Date().getTimezoneOffset() * 60_000).toISOString().slice(0, 19);

async function explain(plan, typed, at) {
  const task = await typedTask(plan, typed);
  // The input has whole seconds, and a round shown at 14:05:00 may have come at 14:05:00.4.
  const until = new Date(+new Date(at) + 999).toISOString();
  const [round] = (await get(path("plans", plan, "rounds"), { at: until, page_size: 1 })).rounds;
  if (!round) return h("p", `No agent had asked for work by ${moment(at)}, so nothing had started.`);
  const { status, chosen, reasons } = await get(path("plans", plan, "tasks", task, "explain"), { round: round.round });
  return [
    h(
      "div.buttons",
      status && badge(status),
      h("b", `${task} ${chosen ? "was chosen" : "as it stood"} in round #${round.round}, at ${moment(round.at)}`),
    ),
    reasons.map(reason),
    h("p.muted", "That is the last recorded round by then. The linked tasks show their status now."),
  ];
}

let asked = null;

/** Leads to the form, with this task filled in. */
export function pastLink({ plan, id }) {
  const onclick = () => (asked = id);
  return h("a", { href: href({ plan, time: true }), onclick }, "Why had it not started earlier?");
}

export function createPast(plan) {
  const answer = h("div.answer", { "aria-live": "polite" });
  const form = h(
    "form.fields",
    taskField("Task", "task", plan, { required: "" }),
    field("At", "at", { type: "datetime-local", step: 1, required: "" }),
    h("button", "Explain"),
  );
  form.onsubmit = async (event) => {
    event.preventDefault();
    const { task, at } = Object.fromEntries(new FormData(form));
    const found = explain(plan, task, at).catch((error) => h("p.error", explainError(error)));
    patch(answer, await pending(form.querySelector("button"), found));
    answer.scrollIntoView({ block: "nearest" });
  };
  let picked = false;
  form.elements.at.oninput = () => (picked = true);

  function draw() {
    // The page may have been open for hours.
    if (!picked && !form.contains(document.activeElement)) form.elements.at.value = now();
    if (!asked) return;
    [form.elements.task.value, asked] = [asked, null];
    setTimeout(() => form.elements.at.focus()); // once the new address has placed the focus
  }
  return { element: section("Why had a task not started?", null, h("div.card.past", form, answer)), draw };
}
