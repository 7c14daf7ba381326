// The addresses of the dashboard's own pages: #/?q=&show=, #/inbox and #/plans/{plan}[/time][/tasks/{task}].

import { path } from "./api.js";

export const href = ({ plan, time, task }) =>
  `#${path("plans", plan, ...(time ? ["time"] : []), ...(task ? ["tasks", task] : []))}`;

export function here() {
  if (location.hash === "#/inbox") return { page: "inbox" };
  const [, plan, time, task] = location.hash.match(/^#\/plans\/([^/]+)(\/time)?(?:\/tasks\/([^/]+))?\/?$/) ?? [];
  const overview = { page: "overview" };
  if (!plan) return overview;
  try {
    return {
      page: "plan",
      plan: decodeURIComponent(plan),
      time: Boolean(time),
      task: task && decodeURIComponent(task),
    };
  } catch {
    return overview;
  }
}

/** The search and the choice of states on the list of plans. */
export const planFilter = () => ({
  q: "",
  show: "All",
  ...Object.fromEntries(new URLSearchParams(location.hash.slice(2))),
});

export const taskHref = (task, plan = here().plan) => href({ plan, task, time: here().time });
