// The queue: what needs a person, what runs, and the rest of a plan's explanation in the order that the service gives.

import { need, retryAll } from "../inbox/needs.js";
import { taskHref } from "../shared/address.js";
import { get, list, path } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { icon, section, showMore, standing, taskName } from "../shared/parts.js";
import { capital, doing, line, number, pulse, sentence } from "../shared/words.js";

export const NEEDS_SHOWN = 3;
const RUNNING_SHOWN = 20;
const HEADINGS = { chosen: "Next", ready: "Held back" };

export async function readQueue(plan, most) {
  const url = path("plans", plan, "explain");
  const [found, { attempts }] = await Promise.all([list(url, "tasks", most), get("/running", { plan })]);
  const { true: listed = [], false: others = [] } = Object.groupBy(found.tasks, (task) => task.status === "running");
  // The next picks may have filled the page.
  const crowded = listed.length < Math.min(found.counts.running, RUNNING_SHOWN);
  const running = crowded ? (await get(url, { status: "running", page_size: RUNNING_SHOWN })).tasks : listed;
  for (const task of running) task.attempt = attempts.find((each) => each.task === task.id && !each.delegated);
  return { ...found, tasks: [...running, ...others] };
}

export function queue(plan, explanation, needs, more) {
  const groups = Map.groupBy(explanation?.tasks ?? [], (task) => (task.chosen ? "chosen" : task.status));
  const quoted = new Set(needs?.shown.filter((item) => item.view?.question).map((item) => item.task));
  const rows = (tasks) => tasks.map((task) => row(task, quoted.has(task.id)));
  const total = (name) => {
    const { counts, next_total } = explanation;
    return number({ chosen: next_total, ready: counts.ready - next_total }[name] ?? counts[name]);
  };
  return h(
    "div.queue",
    { key: "queue", tabindex: -1, role: "region", "aria-label": "Queue" },
    // First, so that its buttons stay where they are while the rest changes.
    needs?.total > 0 && waiting(needs),
    h("p.summary.muted", explanation?.summary ?? "Working out the queue…"),
    [...groups].map(([name, tasks]) => section(HEADINGS[name] ?? capital(name), total(name), h("ol", rows(tasks)))),
    explanation?.next_cursor && showMore(explanation.total, more),
  );
}

function waiting({ items, shown, total, more }) {
  const rest =
    total > NEEDS_SHOWN && h("a.muted", { href: "#/inbox" }, `${number(total - NEEDS_SHOWN)} more in the inbox`);
  const footer = [rest, ...retryAll(items)].filter(Boolean);
  return section(
    "Needs a person",
    `${number(total)}${more ? "+" : ""}`,
    h(
      "ul.needs",
      shown.map((item) => need(item)),
      footer.length > 0 && h("li.buttons", footer),
    ),
  );
}

/** If a card above has `quoted` the task's question, the row does not repeat it. */
function row(task, quoted) {
  const said = (reason) => (quoted && reason.code === "awaiting_answer" ? "It needs a person." : sentence(reason));
  const { status, attempt, reasons } = task;
  const running = status === "running";
  return h(
    "li",
    { key: task.id },
    h(
      "a.row",
      { href: taskHref(task.id) },
      icon(standing(task)),
      taskName(task.id, task.title),
      running && [h("p.doing", doing(task)), h("p.pulse.muted", line(task.agent, attempt && pulse(attempt)))],
      h("p.muted", running ? reasons[0].when_chosen : reasons.map(said).join(" ")),
    ),
  );
}
