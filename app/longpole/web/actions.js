// What a person can do to a plan. The service decides what is allowed; this only leaves out pointless buttons.

import { Refused, call, may, path } from "./api.js";
import { h, patch } from "./dom.js";
import { button } from "./parts.js";

let hiding;

export function toast(text, failed = false) {
  const element = document.getElementById("toast");
  patch(element, h("p", { class: failed && "error" }, text));
  clearTimeout(hiding);
  hiding = setTimeout(() => patch(element), failed ? 10_000 : 3000);
}

export const explainError = (error) =>
  error instanceof Refused ? error.message : "The service did not answer, so this may not have happened.";

/** Resolves to the form's fields, or to null if it is dismissed. */
export function ask(title, label, ...body) {
  const controls = h(
    "div.buttons",
    button("Cancel", () => dialog.close()),
    h("button.primary", { value: "yes" }, label),
  );
  const form = h("form.fields", { method: "dialog" }, h("h2", title), body, controls);
  const dialog = document.body.appendChild(h("dialog.card", { "aria-label": title }, form));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      resolve(dialog.returnValue ? Object.fromEntries(new FormData(form)) : null);
      dialog.remove();
    };
  });
}

function confirm(label, subject, warning, ...more) {
  const reason = h("label", "Reason (optional)", h("input", { name: "reason", maxlength: 200, autocomplete: "off" }));
  return ask(`${label} ${subject}?`, label, h("p.muted", warning), reason, more);
}

async function send(done, ...request) {
  try {
    toast((await call(...request)).message ?? done);
  } catch (error) {
    toast(explainError(error), true);
  }
  document.dispatchEvent(new Event("acted"));
}

const unstarted = (task) => !["running", "succeeded"].includes(task.status);
const VERBS = {
  Approve: {
    role: "admin",
    done: "Approved",
    fits: (task) => task.needs_approval && !task.approved && unstarted(task),
  },
  Reject: {
    role: "admin",
    done: "Rejected",
    fits: (task) => task.awaiting_approval,
    warning: "It is skipped, and what waits for it is stranded. Other branches go on.",
  },
  Retry: {
    role: "planner",
    done: "Retried",
    fits: (task) => task.stopping || (["failed", "skipped"].includes(task.status) && !task.rejected),
  },
  Reclaim: {
    role: "planner",
    done: "Reclaimed",
    fits: (task) => task.status === "running",
    warning: "This ends its lease, so that another agent can take it. Do it only if its worker is dead.",
  },
  Skip: {
    role: "planner",
    done: "Skipped",
    fits: (task) => !["succeeded", "skipped"].includes(task.status) && !task.stopping,
    warning: "It will not run, and what waits for it is stranded.",
    option: () =>
      h("label.check", h("input", { type: "checkbox", name: "bypass" }), "Let its dependents go on without it"),
  },
};

export function taskButton(label, plan, id) {
  const { role, done, warning, option } = VERBS[label];
  const act = async () => {
    const answer = warning ? await confirm(label, id, warning, option?.()) : {};
    if (!answer) return;
    const body = { reason: answer.reason || null, ...(answer.bypass && { bypass: true }) };
    await send(`${done} ${id}.`, "POST", path("plans", plan, "tasks", id, label.toLowerCase()), { body });
  };
  return may(role) && button(label, act, !warning && "primary");
}

export const taskButtons = (task) =>
  Object.entries(VERBS).map(([label, { fits }]) => fits(task) && taskButton(label, task.plan, task.id));

export function revokeButton(plan, { task, depends_on }) {
  const act = async () => {
    const answer = await confirm("Revoke", "this edge", `${task} will no longer wait for ${depends_on}.`);
    if (answer) await send("", "DELETE", path("plans", plan, "edges", task, depends_on), { query: answer });
  };
  return (
    may("planner") && h("button.quiet", { onclick: act, "aria-label": `Revoke the edge to ${depends_on}` }, "Revoke")
  );
}

const CONTROLS = { draft: ["Freeze", "active"], active: ["Pause", "paused"], paused: ["Resume", "active"] };

export function planButton(plan) {
  const [label, result] = CONTROLS[plan.state] ?? [];
  const act = () => send(`The plan is ${result}.`, "POST", path("plans", plan.id, label.toLowerCase()));
  return label && may("planner") && button(label, act);
}
