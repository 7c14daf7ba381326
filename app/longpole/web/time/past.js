// Why a task had not started at some time, as the report counts it.

import { explainError, field, taskField, typedTask } from "../actions/dialog.js";
import { pending } from "../actions/press.js";
import { href } from "../shared/address.js";
import { get, path } from "../shared/api.js";
import { h, patch } from "../shared/dom.js";
import { taskLinks } from "../shared/links.js";
import { section } from "../shared/parts.js";
import { duration, moment } from "../shared/words.js";

/** The present moment, as an input for a local time takes it. */
const now = () => new Date(Date.now() - new Date().getTimezoneOffset() * 60_000).toISOString().slice(0, 19);

async function explain(plan, typed, at) {
  const task = await typedTask(plan, typed);
  // The input has whole seconds, and what is shown at 14:05:00 may have come at 14:05:00.4.
  const found = await get(path("plans", plan, "tasks", task, "past"), {
    at: new Date(+new Date(at) + 999).toISOString(),
  });
  if (!found) return h("p", `There is no record of ${task} at ${moment(at)}. It was added later.`);
  const { message, agent, started_at, seconds, held_by, plans } = found;
  return [
    h("b", `${task} was ${message}${agent ? `, by ${agent}` : ""}.`),
    taskLinks(held_by, held_by.length, plans),
    h(
      "p.muted",
      `That was so from ${moment(started_at)}, for ${duration(seconds)}.`,
      held_by.length > 0 && " The linked tasks show their status now.",
    ),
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
