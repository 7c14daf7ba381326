// Turns an action of tasks.js, plans.js or advised.js into a button.
//
// An action has a `label`, and `send(subject, fields)`, which makes the call and returns what to tell the person.
// With `form(subject)` it asks first, under its `title(subject)`. `verb` is its name in the service's table of roles,
// where that is not its own name. The subject is the task, plan, pool or agent as it was drawn,
// or what `read(subject)` makes of it when the button is pressed.

import { may } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { ADVISED_ACTIONS } from "./advised.js";
import { explainError, openDialog, toast } from "./dialog.js";
import { PLAN_ACTIONS } from "./plans.js";
import { guarded, pending } from "./press.js";
import { TASK_ACTIONS } from "./tasks.js";

const ACTIONS = { ...TASK_ACTIONS, ...PLAN_ACTIONS, ...ADVISED_ACTIONS };

async function send(name, subject, fields) {
  try {
    toast(await ACTIONS[name].send(subject, fields));
  } finally {
    document.dispatchEvent(new CustomEvent("acted", { detail: subject }));
  }
}

/** Opens the action's dialog. */
export function ask(name, subject) {
  const { label, confirm = label, kind, title, form, later } = ACTIONS[name];
  const { plan, id, task, depends_on, pool } = subject;
  return openDialog({
    title: title(subject),
    label: confirm,
    kind: kind === "danger" ? kind : undefined,
    body: form(subject),
    submit: (fields) => send(name, subject, fields),
    draft: JSON.stringify([name, plan, id, task, depends_on, pool]),
    later,
  });
}

async function start(name, subject) {
  const { form, read } = ACTIONS[name];
  if (!form) return send(name, subject, {});
  ask(name, read ? await read(subject) : subject);
}

/**
 * Nothing if the caller's role does not allow it. `look` may change its `label` and its attributes.
 * `guarded: false` is for an item of a menu, which is pressed as soon as it appears and only opens a dialog.
 */
export function actionButton(name, subject, look = {}) {
  const { verb = name, label, kind } = ACTIONS[name];
  if (!may(verb)) return null;
  const onclick = (event) =>
    pending(event.currentTarget, start(name, subject)).catch((error) => toast(explainError(error), true));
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
