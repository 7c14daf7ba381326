// Calls to the service, and the addresses of the dashboard's own pages.

const ROLES = ["viewer", "worker", "planner", "admin"];
const PATIENCE_MS = 30_000;

/** The service answered, and said no. Any other error means that it could not be reached. */
export class Refused extends Error {
  constructor(problem) {
    super(problem.detail);
    this.code = problem.code;
  }
}

export const path = (...parts) => parts.map((part) => `/${encodeURIComponent(part)}`).join("");

export async function call(method, url, { query = {}, body, patience = PATIENCE_MS } = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const reply = await fetch(search.size ? `${url}?${search}` : url, {
    method,
    body: body instanceof Blob ? body : JSON.stringify(body),
    signal: AbortSignal.timeout(patience),
  });
  if (reply.status === 401) location.replace(`/sign-in${location.hash}`);
  if (reply.status >= 500) throw new Error(reply.statusText);
  if (!reply.ok) throw new Refused(await reply.json());
  return reply.status === 204 ? null : reply.json();
}

export const get = (url, query) => call("GET", url, { query });

/** The first `most` items of a list, over as many pages as that takes. */
export async function list(url, field, most, query) {
  const page = (size, cursor) => get(url, { ...query, page_size: Math.min(size, 1000), cursor });
  const found = await page(most);
  while (found.next_cursor && found[field].length < most) {
    const next = await page(most - found[field].length, found.next_cursor);
    found[field].push(...next[field]);
    found.next_cursor = next.next_cursor;
  }
  return found;
}

export const caller = { name: null, role: "viewer" };
export const may = (role) => ROLES.indexOf(caller.role) >= ROLES.indexOf(role);

/** #/plans/{plan}[/time][/tasks/{task}] */
export const href = ({ plan, time, task }) =>
  `#${path("plans", plan, ...(time ? ["time"] : []), ...(task ? ["tasks", task] : []))}`;

export function here() {
  const [, plan, time, task] = location.hash.match(/^#\/plans\/([^/]+)(\/time)?(?:\/tasks\/([^/]+))?\/?$/) ?? [];
  try {
    return { plan: plan && decodeURIComponent(plan), time: Boolean(time), task: task && decodeURIComponent(task) };
  } catch {
    return {};
  }
}

export const taskHref = (task, plan = here().plan) => href({ plan, task, time: here().time });
