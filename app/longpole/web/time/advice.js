// The steps that would finish the plan sooner. None is taken until a person presses its button and confirms.

import { actionButton } from "../actions/buttons.js";
import { h } from "../shared/dom.js";
import { taskLinks } from "../shared/links.js";
import { duration } from "../shared/words.js";

export function advice({ plan, summary, basis, timed, advice: steps }) {
  if (!steps.length) return h("p.card.note.muted", summary);
  const row = (step, at) =>
    h(
      "li",
      { key: JSON.stringify([step.kind, step.task, step.depends_on, step.name]) },
      h("strong", timed ? `−${duration(step.saves_seconds)}` : `${at + 1}.`),
      h(
        "div",
        h("p", step.message),
        taskLinks([step.task, step.depends_on].filter(Boolean)),
        !step.action && !step.changes && h("code", step.command),
      ),
      button(plan, step),
    );
  return h(
    "div.card.advice",
    h("ol", steps.map(row)),
    h(
      "p.muted",
      timed
        ? ["Each saving is for that step alone. ", basis]
        : "The best step comes first. Savings need estimates or finished work.",
    ),
  );
}

/** A task is approved, answered or retried in its own panel, where its text is. */
function button(plan, { kind, task, depends_on, action, changes }) {
  if (changes) return actionButton(`advised_${kind}`, { plan, task, depends_on, changes });
  const label = kind === "add_agent" ? "Raise the limit" : "Resize the pool";
  return action && !task && actionButton(action.verb, action, { label, class: null });
}
