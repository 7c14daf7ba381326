// The steps of advice that change a plan. Each sends the step's `changes`, with what only a person can fill in.

import { Refused, call, get, path } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { field, textField } from "./dialog.js";

const PLACEHOLDER = /FILES-OF-TASK-\d+$/;

async function apply(plan, body, done) {
  await call("POST", path("plans", plan, "changes"), { body }).catch((error) => {
    if (error.code !== "revision_conflict") throw error;
    throw new Refused({
      detail: "The plan has changed since this advice was given. Close this to see the new advice.",
    });
  });
  return done;
}

/** Each list of paths that has a placeholder, with the name of its field. */
const toNarrow = ({ update_tasks: updates }) =>
  updates.flatMap((update, at) =>
    ["reads", "writes"].filter((mode) => update[mode]).map((mode) => ({ update, mode, name: `${mode}${at}` })),
  );

export const ADVISED_ACTIONS = {
  advised_revoke_edge: {
    verb: "revoke_edge",
    label: "Revoke",
    title: () => "Revoke this edge?",
    form: ({ task, depends_on }) =>
      h("p.muted", `${task} will no longer wait for ${depends_on}. Its other waits stay.`),
    send: ({ plan, task, depends_on, changes }) => apply(plan, changes, `${task} no longer waits for ${depends_on}.`),
  },
  advised_narrow_path: {
    verb: "update_task",
    label: "Narrow",
    title: () => "Which files does each task need?",
    form: ({ changes }) => [
      h("p.muted", "One path a line, from the repository's root. A task that you leave empty keeps its lock."),
      toNarrow(changes).map(({ update, mode, name }) => {
        const placeholder = `${update[mode].find((each) => PLACEHOLDER.test(each)).replace(PLACEHOLDER, "")}…`;
        return textField(`${update.id} ${mode}`, name, { rows: 2, placeholder });
      }),
    ],
    send({ plan, changes }, fields) {
      const updates = new Map();
      for (const { update, mode, name } of toNarrow(changes)) {
        const typed = fields[name].split("\n").map((each) => each.trim());
        const paths = update[mode].flatMap((each) => (PLACEHOLDER.test(each) ? typed.filter(Boolean) : each));
        if (fields[name].trim()) updates.set(update.id, { ...updates.get(update.id), id: update.id, [mode]: paths });
      }
      if (!updates.size) throw new Refused({ detail: "Name the files of at least one task." });
      return apply(plan, { ...changes, update_tasks: [...updates.values()] }, "The locks are narrowed.");
    },
  },
  advised_split_task: {
    verb: "update_task",
    label: "Split",
    title: ({ task }) => `Split ${task} into two that run side by side`,
    read: async (step) => ({ ...step, view: await get(path("plans", step.plan, "tasks", step.task)) }),
    form: ({ view }) => [
      field("Title of the first", "title", { value: view.title, required: "" }),
      textField("What the first does", "description", { value: view.description }),
      field("Title of the second", "second_title", { required: "" }),
      textField("What the second does", "second_description"),
    ],
    send({ plan, task, changes }, { title, description, second_title, second_description }) {
      const [[first], [second]] = [changes.update_tasks, changes.add_tasks];
      const halves = {
        update_tasks: [{ ...first, title, description }],
        add_tasks: [{ ...second, title: second_title, description: second_description }],
      };
      return apply(plan, { ...changes, ...halves }, `Split ${task} into ${task} and ${second.id}.`);
    },
  },
};
