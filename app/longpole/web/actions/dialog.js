// Dialogs, their fields, and short messages.

import { Refused, get, path } from "../shared/api.js";
import { h, patch } from "../shared/dom.js";
import { taskLink } from "../shared/links.js";
import { button } from "../shared/parts.js";
import { guarded, holdAll, ignoreOpeningClick, pending } from "./press.js";

let hiding;

export function toast(text, failed = false) {
  const element = document.getElementById("toast");
  patch(element, h("p", { class: failed && "error" }, text));
  clearTimeout(hiding);
  hiding = setTimeout(() => patch(element), failed ? 10_000 : 4000);
}
document.addEventListener("ignored", () => toast("That button had only just moved there, so nothing was done."));

export const explainError = (error) =>
  error instanceof Refused ? error.message : "The service did not answer, so this may not have happened.";

/** The service names a field as the API does, and the person knows it by its label. */
function inFormsWords(message, form) {
  const label = (name) => form.elements.namedItem(name)?.labels?.[0]?.firstChild.data.replace(/ \(.*/, "");
  const named = /^`?(?:\w+\[\d+\]\.)?(\w+)(?:\[\d+\])?`?(?=:| names )|`(\w+)`|(?<!')\b([a-z]+_[a-z_]+)\b(?!')/g;
  return message
    .replace(named, (whole, ...names) => {
      const found = label(names.find(Boolean));
      return found ? `“${found}”` : whole;
    })
    .replace(/: (String|Input) should/, " should");
}

function failure(error, form) {
  const cycle = error.problem?.cycle;
  if (!cycle) return h("p.error", inFormsWords(explainError(error), form));
  const step = (id) => h("li", id === "…" ? id : taskLink(id));
  return [h("p.error", "This would make a cycle, so none of these could start:"), h("ol.cycle", cycle.map(step))];
}

/** What was typed into the dialog of this name and not sent. It lasts as long as the tab. */
const draftOf = (name) => JSON.parse(sessionStorage.getItem(name)) ?? {};

/** Restores the draft, and keeps it up to date. Only text that was typed is part of it. */
function keepDraft(form, name) {
  const texts = [...form.elements].filter((each) => ["text", "textarea", "hidden"].includes(each.type));
  const draft = draftOf(name);
  for (const each of texts) each.value = draft[each.name] ?? each.value;
  function save() {
    const typed = texts.filter((each) => each.value !== each.defaultValue || each.type === "hidden");
    sessionStorage.setItem(name, JSON.stringify(Object.fromEntries(typed.map((each) => [each.name, each.value]))));
  }
  for (const type of ["input", "submit"]) form.addEventListener(type, save);
}

/**
 * A form in a dialog. It closes once `submit` has taken its fields, unless that returns false.
 * If `submit` throws, the dialog says why. With a `draft` name, what was typed is there when it is opened again,
 * unless it was sent or cancelled. `later` labels a button that closes it as Escape does.
 */
export function openDialog({ title, label, kind = "primary", body, submit, draft, later }) {
  const problem = h("div.problem", { role: "alert" });
  const confirm = guarded(label, { type: "submit", class: kind });
  const buttons = [
    button(kind === "danger" ? "Keep it" : "Cancel", finish),
    later && button(later, () => dialog.close()),
    confirm,
  ];
  const form = h("form.fields", h("h2", title), body, problem, h("div.buttons", buttons));
  const dialog = document.body.appendChild(h("dialog.card", { "aria-label": title }, form));
  const fields = () => Object.fromEntries(new FormData(form));
  const fail = (error, ...offers) => patch(problem, error && failure(error, form), offers);
  if (draft) keepDraft(form, draft);

  function finish() {
    sessionStorage.removeItem(draft);
    dialog.close();
  }

  form.onsubmit = async (event) => {
    event.preventDefault();
    fail(null);
    for (const each of form.querySelectorAll("[required]")) if (!each.value.trim()) each.value = "";
    if (!form.reportValidity()) return;
    try {
      if ((await pending(confirm, submit(fields()))) !== false) finish();
    } catch (error) {
      if (dialog.open) fail(error);
      else toast(explainError(error), true);
    }
  };
  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) confirm.click();
  };
  ignoreOpeningClick(dialog);
  // A link in the dialog, or Back, leads to a page that the dialog is not about.
  const address = location.hash;
  const leave = () => location.hash !== address && dialog.close();
  addEventListener("hashchange", leave);
  const opener = document.activeElement;
  const nearOpener = opener.parentElement?.closest("[tabindex]");
  const closed = new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      removeEventListener("hashchange", leave);
      holdAll();
      if (Object.keys(draftOf(draft)).length) toast("What you typed is kept for when you open it again.");
      if (!opener.checkVisibility()) (nearOpener?.isConnected ? nearOpener : document.querySelector(".page")).focus();
      resolve();
    };
  });
  dialog.showModal();
  form.querySelector("input, textarea")?.focus();
  return { form, confirm, fields, fail, closed };
}

// No field has a `maxlength`, which would cut a paste without a word. The service refuses what is too long.
export const field = (label, name, attributes) =>
  h("label", label, h("input", { name, autocomplete: "off", ...attributes }));

export const textField = (label, name, { value, ...attributes } = {}) =>
  h("label", label, h("textarea", { name, rows: 4, ...attributes }, value));

export const numberField = (label, name, value, attributes) =>
  field(label, name, { type: "number", min: 0, value, ...attributes });

export const checkbox = (label, name) => h("label.check", h("input", { type: "checkbox", name }), label);

let lists = 0;

/** The id of the task that was typed into a `taskField`. A whole title counts if only one task has it. */
export async function typedTask(plan, text) {
  const q = text.trim();
  if (!q || (await get(path("plans", plan, "labels"), { task: q })).tasks.length) return q;
  const { tasks, more } = await get(path("plans", plan, "search"), { q });
  const titled = tasks.filter((task) => task.title.toLowerCase() === q.toLowerCase());
  return titled.length === 1 && !more ? titled[0].id : q;
}

/** Suggests tasks by id or title as one types. */
export function taskField(label, name, plan, attributes) {
  const options = h("datalist", { id: `tasks-${lists++}` });
  async function suggest({ target }) {
    const q = target.value.trim();
    const found = q && (await get(path("plans", plan, "search"), { q }).catch(() => null));
    if (q !== target.value.trim()) return;
    const option = (task) => h("option", { value: task.id }, `${task.id} · ${task.title || task.status}`);
    patch(options, found && found.tasks.map(option));
  }
  const input = { list: options.id, oninput: suggest, placeholder: "Id or title", ...attributes };
  return [field(label, name, input), options];
}
