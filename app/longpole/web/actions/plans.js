// What a person can do to a plan, a pool or an agent. The subject is in the form of a reason's `action`.

import { href } from "../shared/address.js";
import { call, get, path, unlessRefused } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { count, number } from "../shared/words.js";
import { field, numberField, taskField, textField, typedTask } from "./dialog.js";

const REQUIRED = { required: "" };

const warning = (text) => h("p.muted", text);
const filled = (fields) => Object.fromEntries(Object.entries(fields).filter(([, value]) => value.length));

const control = (verb) => async (subject, fields) =>
  `The plan is ${(await call("POST", path("plans", subject.plan, verb), { body: filled(fields) })).state}.`;

/** Sets one of the plan's limits. An empty field lifts it. */
const limit = (name, label, noun) => ({
  confirm: "Save",
  form: ({ fields }) => numberField(`${label} (empty for no limit)`, name, fields[name]),
  async send({ plan }, fields) {
    const value = fields[name] === "" ? null : Number(fields[name]);
    await call("PATCH", path("plans", plan), { body: { [name]: value } });
    return `The ${noun} of ${plan} is ${value === null ? "lifted" : number(value)}.`;
  },
});

export const PLAN_ACTIONS = {
  freeze: { label: "Freeze", kind: "primary", send: control("freeze") },
  pause: { label: "Pause", send: control("pause") },
  resume: { label: "Resume", kind: "primary", send: control("resume") },
  cancel: {
    label: "Cancel the plan",
    kind: "danger",
    title: ({ plan }) => `Cancel ${plan}?`,
    form: () => [
      warning("Nothing more starts. Running tasks may still report, and the rest are skipped. This cannot be undone."),
      field("Reason (optional)", "reason", { maxlength: 2000 }),
    ],
    send: control("cancel"),
  },
  delete_plan: {
    label: "Delete the plan",
    kind: "danger",
    title: ({ plan }) => `Delete ${plan}?`,
    form: () => warning("Its tasks, outputs and history are deleted. This cannot be undone."),
    async send({ plan }) {
      await call("DELETE", path("plans", plan));
      location.replace("#/");
      return `Deleted ${plan}.`;
    },
  },
  retry_all: {
    verb: "retry",
    label: "Retry all",
    title: ({ plan }) => `Retry every failed task of ${plan}?`,
    form: () => warning("Each may run again, with all its tries."),
    send: async ({ plan }) =>
      `${count((await call("POST", path("plans", plan, "retry"))).retried_total, "task")} may run again.`,
  },
  set_budget: {
    label: "Raise the budget",
    kind: "primary",
    title: ({ plan }) => `Token budget of ${plan}`,
    ...limit("token_budget", "Tokens", "budget"),
  },
  set_max_running: {
    label: "Let tasks run",
    kind: "primary",
    title: ({ plan }) => `How many tasks of ${plan} may run at once?`,
    ...limit("max_running", "Tasks at once", "limit"),
  },
  add_task: {
    label: "Add a task",
    confirm: "Add",
    title: ({ plan }) => `Add a task to ${plan}`,
    form: ({ plan }) => [
      field("Title", "title", { maxlength: 2000, ...REQUIRED }),
      textField("Description", "description"),
      taskField("Waits for (optional)", "depends_on", plan),
      taskField("Needed by (optional)", "needed_by", plan),
      field("Id (optional)", "id", { maxlength: 200 }),
    ],
    async send({ plan }, { depends_on, needed_by, id, ...texts }) {
      const ids = async (text) => [await typedTask(plan, text)].filter(Boolean);
      const edges = { depends_on: await ids(depends_on), needed_by: await ids(needed_by) };
      const body = filled({ ...texts, id: id.trim(), ...edges });
      const added = await call("POST", path("plans", plan, "tasks"), { body });
      location.hash = href({ plan, task: added.id });
      return `Added ${added.id}.`;
    },
  },
  set_pool: {
    label: "Resize the pool",
    confirm: "Resize",
    kind: "primary",
    title: ({ pool }) => `Resize the pool ${pool}`,
    form: ({ fields }) => [
      warning("All plans share it. Running tasks keep what they hold."),
      numberField("Capacity", "capacity", fields.capacity, REQUIRED),
    ],
    async send({ pool }, { capacity }) {
      await call("PUT", path("pools", pool), { body: { capacity: Number(capacity) } });
      return `The pool ${pool} holds ${number(Number(capacity))}.`;
    },
  },
  set_agent: {
    label: "Register an agent",
    confirm: "Register",
    title: () => "Register an agent",
    form: ({ agent, fields }) => [
      warning(
        `A worker that asks under this name may then take tasks that need: ${fields.capabilities.join(", ") || agent}.`,
      ),
      field("Name", "name", { value: agent, maxlength: 200, ...REQUIRED }),
    ],
    async send({ fields }, { name }) {
      // The call replaces the whole registration, so keep what an agent of that name has.
      const had = await get(path("agents", name)).catch(unlessRefused);
      const kept = had?.registered && { description: had.description, max_running: had.max_running };
      const capabilities = [...new Set([...(had?.capabilities ?? []), ...fields.capabilities])];
      await call("PUT", path("agents", name), { body: { ...kept, capabilities } });
      return `Registered ${name}.`;
    },
  },
};
