// Turns an action from the tables into a button.
//
// An action has a `label`, and `send(subject, fields)`, which makes the call and returns what to tell the person.
// With `form(subject)` it asks first, under its `title(subject)`. `verb` is its name in the service's table of roles,
// where that is not its own name. The subject is the task, plan, pool or agent as it was drawn.

import { may } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { explainError, openDialog, toast } from "./dialog.js";
import { PLAN_ACTIONS } from "./plans.js";
import { guarded, pending } from "./press.js";
import { TASK_ACTIONS } from "./tasks.js";

const ACTIONS = { ...TASK_ACTIONS, ...PLAN_ACTIONS };

/**
 * Nothing if the caller's role does not allow it. `look` may change its `label` and its attributes.
 * `guarded: false` is for an item of a menu, which is pressed as soon as it appears and only opens a dialog.
 */
export function actionButton(name, subject, look = {}) {
  const { verb = name, label, confirm = label, kind, title, form, send } = ACTIONS[name];
  if (!may(verb)) return null;

  async function submit(fields) {
    try {
      toast(await send(subject, fields));
    } finally {
      document.dispatchEvent(new CustomEvent("acted", { detail: subject }));
    }
  }

  function onclick(event) {
    if (!form) return pending(event.currentTarget, submit({})).catch((error) => toast(explainError(error), true));
    const danger = kind === "danger" ? kind : undefined;
    openDialog({ title: title(subject), label: confirm, kind: danger, body: form(subject), submit });
  }

  const { label: text = label, guarded: isGuarded = true, ...own } = look;
  const key = [name, subject.plan, subject.id, subject.attempts_total].join("/");
  const attributes = { key, class: kind === "primary" && kind, onclick, ...own };
  return isGuarded ? guarded(text, attributes) : h("button", attributes, text);
}

/** A cancelled plan takes no more changes. */
export const isOpen = (plan) => !["draining", "cancelled"].includes(plan.state);

/** The buttons for what can be done to a task now. With `settling`, only those that end its wait for a person. */
export const taskButtons = (task, { open = true, settling = false } = {}) =>
  Object.entries(TASK_ACTIONS).map(
    ([name, { fits, settles, whenCancelled }]) =>
      fits?.(task) && (open || whenCancelled) && (settles || !settling) && actionButton(name, task),
  );
