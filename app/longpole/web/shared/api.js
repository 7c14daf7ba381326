// Calls to the service.

const PATIENCE_MS = 30_000;

/** The service answered, and said no. Any other error means that it could not be reached. */
export class Refused extends Error {
  constructor(problem) {
    super(problem.cause ?? problem.detail); // `detail` may add advice for callers of the API
    this.code = problem.code;
    this.problem = problem;
  }
}

export const path = (...parts) => parts.map((part) => `/${encodeURIComponent(part)}`).join("");

// The session's token is in localStorage, which no other port can read. A cookie would be sent to all of them.
const SESSION = "longpole-session";
export const keepSession = (token) => localStorage.setItem(SESSION, token);
export const forgetSession = () => localStorage.removeItem(SESSION);

export function authorization() {
  const token = localStorage.getItem(SESSION);
  return token ? { Authorization: `Bearer ${token}` } : {};
}

const unanswered = new Set();
let lastAnswer = 0;

/** How long some call has waited with no answer to any call, in milliseconds. */
export function silence() {
  const [oldest] = unanswered;
  return oldest ? performance.now() - Math.max(oldest.sent, lastAnswer) : 0;
}

/** In `query`, a list repeats its name, and null, undefined and "" are left out. `key` makes a repeat harmless. */
export async function call(method, url, { query = {}, body, key, patience = PATIENCE_MS } = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const search = new URLSearchParams(pairs.filter(([, value]) => (value ?? "") !== ""));
  const request = { sent: performance.now() };
  unanswered.add(request);
  const reply = await fetch(search.size ? `${url}?${search}` : url, {
    method,
    headers: { ...authorization(), ...(key && { "Idempotency-Key": key }) },
    body: body instanceof Blob ? body : JSON.stringify(body),
    signal: AbortSignal.timeout(patience),
  }).finally(() => unanswered.delete(request));
  lastAnswer = performance.now();
  if (reply.status === 401 && !caller.leaving) location.replace(`/sign-in${location.hash}`);
  if (reply.status >= 500) throw new Error(reply.statusText);
  if (!reply.ok) throw new Refused(await reply.json());
  return reply.status === 204 ? null : reply.json();
}

export const get = (url, query) => call("GET", url, { query });

/** For `catch`: null if the service refused, as it does for what has just been deleted. */
export function unlessRefused(error) {
  if (error instanceof Refused) return null;
  throw error;
}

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

/** Who is signed in. `verbs` are the actions that the service allows to that role. */
export const caller = { name: null, role: null, plan: null, verbs: [], leaving: false };
export const may = (verb) => caller.verbs.includes(verb);
