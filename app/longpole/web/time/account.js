// Where the time went: each cause's share, the chain behind it, and how good the estimates were.

import { h } from "../shared/dom.js";
import { taskLink } from "../shared/links.js";
import { count, duration, line, moment, number, spent } from "../shared/words.js";

const PERSON = ["awaiting_approval", "awaiting_answer", "failed", "skipped", "budget_exhausted", "exceeds_pool"];
const IDLE = ["no_worker", "plan_not_active", "not_recorded"];

const percent = (share) => (share > 0 && share < 0.005 ? "under 1%" : `${Math.round(100 * share)}%`);

function tone(cause) {
  if (cause === "running") return "is-succeeded";
  if (cause === "failed_attempts" || cause === "backing_off") return "is-failed";
  if (PERSON.includes(cause)) return "is-person";
  return IDLE.includes(cause) ? "is-blocked" : "is-running";
}

export function account(found) {
  const { seconds, causes, messages, attempts, failed, failed_share, parallelism, durations } = found;
  const longest = Math.max(...Object.values(causes));
  const cause = ([code, length]) =>
    h(
      "li",
      { key: code, class: tone(code) },
      h("b", duration(length)),
      h("span.share", { title: percent(length / seconds) }, h("i", { style: { "--part": length / longest } })),
      h("span", messages[code]),
    );
  const totals = line(
    `${duration(found.work_seconds)} of work in ${count(attempts, "attempt")}`,
    `${+parallelism.mean.toFixed(1)} at once, at most ${number(parallelism.peak)}`,
    spent(found),
  );
  const lost = line(`${number(failed.attempts)} failed: ${percent(failed_share)} of the work`, spent(failed));
  return h(
    "div.card.account",
    seconds ? h("ul.causes", Object.entries(causes).map(cause)) : h("p.muted", found.summary),
    attempts > 0 && h("div.muted", h("p", totals), failed.attempts > 0 && h("p", lost)),
    seconds > 0 && chain(found),
    durations.length > 0 && estimates(found),
  );
}

function chain({ chain: links, chain_total: total }) {
  const link = ({ task, cause, message, agent, started_at, seconds }) =>
    h(
      "tr",
      { key: started_at, class: tone(cause) },
      h("td.muted", moment(started_at)),
      h("td", duration(seconds)),
      h("td", task && taskLink(task)),
      h("td.cause", message, agent && `, by ${agent}`),
    );
  const size = links.length < total ? `the longest ${links.length} of ${count(total, "link")}` : count(total, "link");
  return folded("chain", `The chain behind it: ${size}`, ["From", "For", "Task", "Cause"], links.map(link));
}

function estimates({ durations }) {
  const row = ({ kind, complexity, tasks, actual_seconds, estimated_seconds, ratio }) =>
    h(
      "tr",
      [kind, complexity, number(tasks), duration(actual_seconds)].map((cell) => h("td", cell ?? "–")),
      h("td", estimated_seconds ? `${duration(estimated_seconds)} (took ${ratio.toFixed(1)}×)` : "–"),
    );
  const heads = ["Kind", "Complexity", "Tasks", "Each took", "Estimated"];
  return folded("estimates", "Actual against estimated time", heads, durations.map(row));
}

const folded = (key, summary, heads, rows) =>
  h(
    "details",
    { key },
    h("summary", summary),
    h(
      "div",
      h(
        "table",
        h(
          "tr",
          heads.map((head) => h("th", head)),
        ),
        rows,
      ),
    ),
  );
