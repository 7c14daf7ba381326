// Turns a dropped or chosen file into a plan.

import { ask, explainError, toast } from "./actions.js";
import { call, href, may } from "./api.js";
import { h } from "./dom.js";
import { button } from "./parts.js";
import { count } from "./words.js";

const send = (file, query) => call("POST", "/plans/import", { body: file, query, patience: 300_000 });

/** Shows what was read first: agents start on a plan the moment that it exists. */
async function importFile(file) {
  try {
    const read = await send(file, { dry_run: true, id: `preview-${Date.now()}` });
    let id = file.name.replace(/\.\w+$/, "") || "plan";
    for (let problem = ""; ;) {
      const answer = await ask(
        `Import ${file.name}?`,
        "Import",
        h("p", `Read as ${read.format}: ${count(read.tasks_total, "task")} and ${count(read.edges_total, "edge")}.`),
        read.notes.length > 0 &&
          h(
            "ul.notes.muted",
            read.notes.map((note) => h("li", note.message, " ", note.ids.join(", "))),
          ),
        h("label", "Plan id", h("input", { name: "id", value: id, required: "", autocomplete: "off" })),
        h("p.error", problem),
      );
      if (!answer) return;
      try {
        location.hash = href({ plan: (await send(file, answer)).id });
        return;
      } catch (error) {
        [id, problem] = [answer.id, explainError(error)];
      }
    }
  } catch (error) {
    toast(`${file.name}: ${explainError(error)}`, true);
  }
}

export function importButton(kind) {
  const choose = () => h("input", { type: "file", onchange: (event) => importFile(event.target.files[0]) }).click();
  return may("planner") && button("Import a plan", choose, kind);
}

export function acceptDrops() {
  const hover = (over) => document.body.classList.toggle("dropping", over);
  document.ondragover = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    hover(true);
  };
  document.ondragleave = (event) => event.relatedTarget || hover(false);
  document.ondrop = async (event) => {
    hover(false);
    if (event.dataTransfer.files.length) event.preventDefault();
    for (const file of [...event.dataTransfer.files]) await importFile(file);
  };
}
