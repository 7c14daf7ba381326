// The first page of a service that has no plan.

import { importButton } from "../actions/importing.js";
import { may } from "../shared/api.js";
import { h } from "../shared/dom.js";

const ABOUT =
  "A plan is a graph of tasks. Longpole hands them to your agents, longest chain first, and shows here what is running, next and stuck.";

export function welcome() {
  if (!may("import_plan")) return h("div.welcome", h("h1", "There is no plan yet"), h("p.muted", ABOUT));
  return h(
    "div.welcome",
    h("h1", "Add your first plan"),
    h("p.muted", ABOUT),
    h(
      "div.drop",
      h("b", "Drop a plan file on this page"),
      h("p.muted", "Markdown, Spec Kit, Task Master, Beads, a snapshot and more"),
      importButton("Import a plan", { class: "primary" }),
    ),
    h("h3", "Or find the plans in your repository"),
    h("pre", "longpole import"),
    h("h3", "Or watch simulated agents first"),
    h("pre", "longpole demo"),
  );
}
