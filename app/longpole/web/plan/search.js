// Finds a task by id or title. The service searches, since the page may hold only a part of the plan.

import { taskHref } from "../shared/address.js";
import { get, path } from "../shared/api.js";
import { h, patch } from "../shared/dom.js";
import { icon, standing, taskName } from "../shared/parts.js";

const TYPING_MS = 150;

export function createSearch(plan, highlight, left) {
  const input = h("input", { type: "search", placeholder: "Find a task", "aria-label": "Find a task", maxlength: 200 });
  const results = h("div.results.card");
  const element = h("div.search", { role: "search" }, input, h("kbd", "/"), results);
  let typing;

  async function find() {
    clearTimeout(typing);
    const q = input.value.trim();
    const found = q && (await get(path("plans", plan, "search"), { q }).catch(() => null));
    if (q !== input.value.trim()) return;
    const row = (task) =>
      h(
        "a.row",
        { href: taskHref(task.id), onclick: () => setTimeout(clear) },
        icon(standing(task)),
        taskName(task.id, task.title),
      );
    const note = found && (found.more ? "More tasks match. Keep typing." : !found.tasks.length && "No task matches.");
    patch(results, found && found.tasks.map(row), note && h("p.muted", note));
    highlight(q);
  }

  function clear() {
    input.value = "";
    find();
  }

  input.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(find, TYPING_MS);
  };
  element.onkeydown = async (event) => {
    const stops = [input, ...results.querySelectorAll("a")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing) return; // these keys belong to the input method
    if (step) {
      event.preventDefault();
      stops[stops.indexOf(event.target) + step]?.focus();
    } else if (event.key === "Escape") {
      clear();
    } else if (event.key === "Enter" && event.target === input) {
      await find();
      results.querySelector("a")?.click();
    }
  };
  const shortcut = (event) => {
    if (event.key !== "/" || event.target.closest("input, dialog")) return;
    event.preventDefault();
    input.focus();
  };
  document.addEventListener("keydown", shortcut, { signal: left });
  return element;
}
