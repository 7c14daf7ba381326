// The addresses of the dashboard's own pages: #/?q=&show=, #/inbox, #/plans/{plan}[/time][/tasks/{task}]
// and #/plans/{plan}/tasks/{task}/attempts/{number}[/{tab}].

import { path } from "./api.js";

const PLAN = /^#\/plans\/([^/]+)(\/time)?(?:\/tasks\/([^/]+)(?:\/attempts\/(\d+)(?:\/(\w+))?)?)?\/?$/;

export const href = ({ plan, time, task }) =>
  `#${path("plans", plan, ...(time ? ["time"] : []), ...(task ? ["tasks", task] : []))}`;

export const workHref = ({ plan, id }, attempt, tab) =>
  href({ plan, task: id }) + path("attempts", attempt, ...(tab ? [tab] : []));

export function here() {
  if (location.hash === "#/inbox") return { page: "inbox" };
  const [, plan, time, task, attempt, tab] = location.hash.match(PLAN) ?? [];
  const overview = { page: "overview" };
  if (!plan) return overview;
  try {
    return {
      page: attempt ? "work" : "plan",
      plan: decodeURIComponent(plan),
      time: Boolean(time),
      task: task && decodeURIComponent(task),
      attempt: attempt && Number(attempt),
      tab,
    };
  } catch {
    return overview;
  }
}

export const NO_FILTER = { q: "", show: "All", workspace: "", sort: "pressing", skip: 0 };

/** Which part of the list of plans is shown. */
export const planFilter = () => ({
  ...NO_FILTER,
  ...Object.fromEntries(new URLSearchParams(location.hash.slice(2))),
});

export const taskHref = (task, plan = here().plan) => href({ plan, task, time: here().time });
