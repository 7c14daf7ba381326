// What a person can do to a plan, a pool or an agent. The subject is in the form of a reason's `action`.

import { href } from "../shared/address.js";
import { Refused, call, get, path, unlessRefused } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { count, duration, number } from "../shared/words.js";
import { checkbox, field, numberField, taskField, textField, typedTask } from "./dialog.js";

const REQUIRED = { required: "" };

const warning = (text) => h("p.muted", text);
const filled = (fields) => Object.fromEntries(Object.entries(fields).filter(([, value]) => value.length));

const control =
  (verb) =>
  async ({ plan }, { reason, interrupt }) => {
    const body = { reason: reason || undefined, interrupt: interrupt && true };
    const { state, counts } = await call("POST", path("plans", plan, verb), { body });
    return `The plan is ${state}.${interrupt && counts.running ? " Its running tasks are told to stop." : ""}`;
  };

/**
 * An action that sets one number, which is null for no limit. `now(subject)` reads the plan or pool that has it.
 * The service's suggestion may be old, so it is checked against the present value, and that again on saving.
 */
const setting = (name, now, { form, send }) => ({
  async read(subject) {
    const owner = await now(subject);
    const [had, suggested] = [owner?.[name], subject.verb && subject.fields[name]];
    if (suggested && (had === null || had >= suggested)) {
      document.dispatchEvent(new Event("acted"));
      throw new Refused({ detail: `That is out of date: the limit is ${had === null ? "lifted" : number(had)} now.` });
    }
    return { ...subject, owner, had, value: suggested ?? had };
  },
  form: (subject) => [form(subject), subject.had != null && warning(`The limit is ${number(subject.had)} now.`)],
  async send(subject, fields) {
    const [had, value] = [(await now(subject))?.[name], fields[name] === "" ? null : Number(fields[name])];
    if (had === subject.had || had === value) return send(subject, value, fields);
    subject.had = had;
    throw new Refused({ detail: `Someone has just set it to ${had ?? "no limit"}. Press again to replace that.` });
  },
});

/** One of the plan's limits. An empty field lifts it. */
const limit = (name, label, noun) => ({
  confirm: "Save",
  ...setting(name, ({ plan }) => get(path("plans", plan)), {
    form: ({ value }) => numberField(`${label} (empty for no limit)`, name, value),
    async send({ plan }, value) {
      await call("PATCH", path("plans", plan), { body: { [name]: value } });
      return `The ${noun} of ${plan} is ${value === null ? "lifted" : number(value)}.`;
    },
  }),
});

const readPool = (name) => get(path("pools", name)).catch(unlessRefused);

const rateField = (seconds) =>
  numberField("Per how many seconds (empty to limit what runs at once)", "per_seconds", seconds, { step: "any" });

async function setPool({ pool }, capacity, { per_seconds }) {
  const rate = per_seconds ? Number(per_seconds) : null;
  await call("PUT", path("pools", pool), { body: { capacity, per_seconds: rate } });
  return `The pool ${pool} ${rate ? `gives ${number(capacity)} per ${duration(rate)}` : `holds ${number(capacity)}`}.`;
}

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
      field("Reason (optional)", "reason"),
      checkbox("Also tell the running tasks to stop", "interrupt"),
    ],
    send: control("cancel"),
  },
  interrupt: {
    verb: "cancel",
    label: "Stop the running tasks",
    kind: "danger",
    title: ({ plan }) => `Stop the running tasks of ${plan}?`,
    form: () => warning("Each is told at its next heartbeat. This cannot be undone."),
    send: (subject) => control("cancel")(subject, { interrupt: true }),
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
      field("Title", "title", REQUIRED),
      textField("Description", "description"),
      taskField("Waits for (optional)", "depends_on", plan),
      taskField("Needed by (optional)", "needed_by", plan),
      field("Id (optional)", "id"),
      // An idempotency key. The draft keeps it, so a try after a lost reply adds no second task.
      h("input", { type: "hidden", name: "key", value: crypto.getRandomValues(new Uint32Array(4)).join("-") }),
    ],
    async send({ plan }, { title, description, depends_on, needed_by, id, key }) {
      const ids = async (text) => [await typedTask(plan, text)].filter(Boolean);
      const edges = { depends_on: await ids(depends_on), needed_by: await ids(needed_by) };
      const body = { add_tasks: [filled({ title: title.trim(), description, id: id.trim(), ...edges })] };
      const { added } = await call("POST", path("plans", plan, "changes"), { body, key }).catch((error) => {
        if (error.code !== "idempotency_mismatch") throw error;
        throw new Refused({ detail: "Your earlier try did add the task. Cancel this, and edit it there." });
      });
      location.hash = href({ plan, task: added[0] });
      return `Added ${added[0]}.`;
    },
  },
  set_pool: {
    label: "Resize the pool",
    confirm: "Resize",
    kind: "primary",
    title: ({ pool }) => `Resize the pool ${pool}`,
    ...setting("capacity", ({ pool }) => readPool(pool), {
      form: ({ value, owner }) => [
        warning(
          `All plans share it. Running tasks keep what they hold.${owner?.paused_until ? " This ends its pause." : ""}`,
        ),
        numberField("Capacity", "capacity", value, REQUIRED),
        rateField(owner?.per_seconds),
      ],
      send: setPool,
    }),
  },
  add_pool: {
    verb: "set_pool",
    label: "Add a pool",
    confirm: "Add",
    title: () => "Add a pool",
    form: ({ pool }) => [
      warning("A pool limits how many of the tasks that use it run at once, across all plans."),
      field("Name", "name", { value: pool, ...REQUIRED }),
      numberField("Capacity", "capacity", 1, REQUIRED),
      rateField(),
    ],
    async send(_, { name, capacity, ...rate }) {
      const pool = name.trim();
      if (await readPool(pool)) throw new Refused({ detail: `The pool ${pool} exists. Resize it instead.` });
      return setPool({ pool }, Number(capacity), rate);
    },
  },
  end_pause: {
    verb: "set_pool",
    label: "End the pause",
    async send({ pool }) {
      await call("POST", path("pools", pool, "resume"));
      return `The pool ${pool} is no longer paused.`;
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
      field("Name", "name", { value: agent, ...REQUIRED }),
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
