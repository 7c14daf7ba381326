// What a person can do to a task. `fits` says when to offer it; the service has the last word.

import { Refused, call, get, path } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { taskName } from "../shared/parts.js";
import { prose } from "../shared/prose.js";
import { checkbox, field, taskField, textField, typedTask } from "./dialog.js";

const url = (task, ...rest) => path("plans", task.plan, "tasks", task.id, ...rest);
const unstarted = (task) => !["running", "succeeded"].includes(task.status);
const about = (task, warning) => [h("p.subject", taskName(task.id, task.title)), h("p.muted", warning)];
const why = () => field("Reason (optional)", "reason");
const because = ({ reason }) => ({ reason: reason || null });

/** Says which attempt and question the person saw, so that the service refuses if there is a newer one. */
const post = (task, verb, body) =>
  call("POST", url(task, verb), {
    body: { attempt: task.attempts_total, question: task.question ?? undefined, ...body },
  });

async function approve(task, fields) {
  await post(task, "approve", { ...because(fields), digest: task.digest });
  return `Approved ${task.id}.`;
}

const revoke = async ({ plan, task, depends_on }, query) =>
  `${(await call("DELETE", path("plans", plan, "edges", task, depends_on), { query })).message}.`;

export const TASK_ACTIONS = {
  approve: {
    label: "Approve",
    kind: "primary",
    settles: true,
    fits: (task) => task.needs_approval && !task.approved && unstarted(task) && task.status !== "skipped",
    send: approve,
  },
  approve_rejected: {
    verb: "approve",
    label: "Approve after all",
    confirm: "Approve",
    settles: true,
    fits: (task) => task.rejected,
    title: (task) => `Approve ${task.id} after all?`,
    form: (task) => [
      about(task, "It was rejected. Once approved, an agent may start it."),
      prose(task.description),
      why(),
    ],
    send: approve,
  },
  reject: {
    label: "Reject",
    settles: true,
    fits: (task) => task.awaiting_approval,
    title: (task) => `Reject ${task.id}?`,
    form: (task) => [about(task, "It will not run, and what waits for it is stranded. Other branches go on."), why()],
    send: (task, fields) => post(task, "reject", because(fields)).then(() => `Rejected ${task.id}.`),
  },
  answer: {
    label: "Answer",
    kind: "primary",
    settles: true,
    fits: (task) => task.question && !task.review,
    title: (task) => `Answer ${task.id}`,
    form: (task) => [about(task), prose(task.question, "quote"), textField("Your answer", "text", { required: "" })],
    send: (task, fields) => post(task, "answer", fields).then(() => `Answered ${task.id}. It may run again.`),
  },
  accept: {
    label: "Accept",
    kind: "primary",
    settles: true,
    fits: (task) => task.question && task.review,
    send: (task) => post(task, "accept").then(() => `Accepted the work on ${task.id}. A run will merge it.`),
  },
  send_back: {
    verb: "answer",
    label: "Send back",
    settles: true,
    fits: (task) => task.question && task.review,
    title: (task) => `Send ${task.id} back?`,
    form: (task) => [about(task), textField("What to change", "text", { required: "", rows: 8 })],
    later: "Keep reading",
    send: (task, fields) => post(task, "answer", fields).then(() => `Sent ${task.id} back with your feedback.`),
  },
  retry: {
    label: "Retry",
    kind: "primary",
    settles: true,
    fits: (task) => ["failed", "skipped"].includes(task.status) && !task.rejected,
    title: (task) => `Retry ${task.id}?`,
    form: (task) => [
      about(task),
      task.attempts.at(-1)?.error && h("pre.error", task.attempts.at(-1).error),
      textField("Feedback for the next attempt (optional)", "reason"),
    ],
    send: (task, fields) => post(task, "retry", because(fields)).then(() => `${task.id} may run again.`),
  },
  go_on: {
    verb: "retry",
    label: "Let it go on",
    fits: (task) => task.stopping,
    send: (task) => post(task, "retry").then(() => `${task.id} is no longer asked to stop.`),
  },
  reclaim: {
    label: "Reclaim",
    whenCancelled: true,
    fits: (task) => task.status === "running",
    title: (task) => `Reclaim ${task.id}?`,
    form(task) {
      const { attempt, agent } = task.attempts.at(-1);
      const whose = `attempt ${attempt}${agent ? ` by ${agent}` : ""}`;
      return [
        about(task, `This ends ${whose}, so that another agent can take it. Do it only if that worker is dead.`),
        why(),
      ];
    },
    send: (task, fields) => post(task, "reclaim", because(fields)).then(() => `Reclaimed ${task.id}.`),
  },
  skip: {
    label: "Skip",
    settles: true,
    fits: (task) => task.rejected || (!["succeeded", "skipped"].includes(task.status) && !task.stopping),
    title: (task) => `Skip ${task.id}?`,
    form: (task) => [
      about(
        task,
        `${task.status === "running" ? "Its agent is asked to stop" : "It will not run"}, and what waits for it is stranded.`,
      ),
      why(),
      checkbox("Let its dependents go on without it", "bypass"),
    ],
    async send(task, fields) {
      const { status } = await post(task, "skip", { ...because(fields), bypass: Boolean(fields.bypass) });
      return status === "running" ? `${task.id} is still running, and is asked to stop.` : `Skipped ${task.id}.`;
    },
  },
  bypass: {
    verb: "skip",
    label: "Go on without it",
    confirm: "Go on",
    settles: true,
    fits: (task) => task.status === "skipped" && !task.rejected && task.strands,
    title: (task) => `Go on without ${task.id}?`,
    form: (task) => about(task, "It stays skipped. Its dependents wait for its prerequisites instead."),
    send: (task) => post(task, "skip", { bypass: true }).then(() => `Nothing waits for ${task.id} any more.`),
  },
  reopen: {
    label: "Reopen",
    fits: (task) => task.status === "succeeded" && !task.milestone,
    title: (task) => `Reopen ${task.id}?`,
    form: (task) => [
      about(task, "Its success is undone, and it runs again."),
      textField("Feedback for the next attempt (optional)", "reason"),
      checkbox("Also reopen the successes built on it", "cascade"),
    ],
    send: (task, fields) =>
      post(task, "reopen", { ...because(fields), cascade: Boolean(fields.cascade) }).then(() => `Reopened ${task.id}.`),
  },
  update_task: {
    label: "Edit",
    confirm: "Save",
    fits: () => true,
    title: (task) => `Edit ${task.id}`,
    form: (task) => [
      task.status === "running" && h("p.muted", "The attempt that is running will not see the change."),
      textField("Title", "title", { value: task.title, rows: 2, required: Boolean(task.title) }),
      textField("Description", "description", { value: task.description, rows: 10 }),
      // The text that the edit began with, which a draft keeps along with it.
      h("input", { type: "hidden", name: "began", value: JSON.stringify([task.title, task.description]) }),
    ],
    async send(task, { began, ...fields }) {
      const [title, description] = JSON.parse(began);
      // Only what was changed here, so that someone else's edit of the other field survives.
      const changed = Object.entries(fields).filter(([name, text]) => text !== task[name].replace(/\r\n?/g, "\n"));
      if (!changed.length) return "Nothing was changed.";
      const body = Object.fromEntries(changed);
      const now = await get(url(task));
      if (changed.some(([name]) => now[name] !== { title, description }[name])) {
        const way = "Copy it, cancel, and open Edit again.";
        throw new Refused({ detail: `The text of ${task.id} has changed meanwhile, so yours was not saved. ${way}` });
      }
      await call("PATCH", url(task), { body });
      return `Saved ${task.id}.`;
    },
  },
  add_edge: {
    label: "Add a prerequisite",
    confirm: "Add",
    title: (task) => `What must ${task.id} wait for?`,
    form: (task) => [about(task), taskField("Prerequisite", "depends_on", task.plan, { required: "" }), why()],
    async send(task, fields) {
      const body = { task: task.id, depends_on: await typedTask(task.plan, fields.depends_on), ...because(fields) };
      return `${(await call("POST", path("plans", task.plan, "edges"), { body })).message}.`;
    },
  },
  revoke_edge: {
    label: "Revoke",
    title: () => "Revoke this edge?",
    read: async (edge) => ({ ...edge, effect: await revoke(edge, { dry_run: true }) }),
    form: ({ effect }) => [h("p", effect), why()],
    send: revoke,
  },
};
