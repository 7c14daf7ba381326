// Keeps a view fresh, and says so when it is not.

import { authorization, path, silence } from "./api.js";
import { h, patch } from "./dom.js";

const REST_MS = 300;
const RETRY_MS = 1000;
// Some changes make no event in this plan: a back-off ends, a heartbeat comes, another plan frees a pool.
const QUIET_MS = 3000;
const BURST_MS = 80; // events come in bursts: an outcome, then the dispatch that follows it
const BUSY = 30; // after this many events between two reads, there will be more without asking
const SILENT_MS = 3000;
const HOUR_MS = 3_600_000;

const failing = new Set(); // the views whose last read failed

function showConnection() {
  const trouble = failing.size ? "Connection lost" : silence() > SILENT_MS && "Not answering";
  document.body.classList.toggle("offline", Boolean(trouble));
  patch(document.getElementById("connection"), h("i"), h("span", trouble || "Live"));
}
setInterval(showConnection, RETRY_MS);

function sleep(ms, signal) {
  return new Promise((resolve) => {
    if (signal.aborted) resolve();
    signal.addEventListener("abort", resolve);
    setTimeout(resolve, ms);
  });
}

/** Waits for the plan's next burst of events. They are not read: any event means that the view is out of date. */
async function nextEvent(plan, signal) {
  const url = `${path("plans", plan.id, "events")}?after=${plan.last_seq}`;
  const reply = await fetch(url, { headers: { ...authorization(), Accept: "text/event-stream" }, signal });
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let chunk; !(chunk = await reader.read()).done;) if (chunk.value.includes("data:")) break;
  await sleep(BURST_MS, signal);
}

/**
 * Runs `refresh` again and again until `left` aborts, and at once after any action. Returns a function that runs it now.
 * If `refresh` returns a plan, the next run waits for that plan's next event.
 */
export function keepFresh(refresh, left, { pollMs = RETRY_MS, hiddenMs = HOUR_MS } = {}) {
  let waiting, seen;
  const poke = () => waiting.abort();
  left.addEventListener("abort", poke);
  for (const name of ["visibilitychange", "acted"]) document.addEventListener(name, poke, { signal: left });

  (async () => {
    while (!left.aborted) {
      waiting = new AbortController();
      const [started, { signal }] = [performance.now(), waiting];
      try {
        const plan = await refresh();
        failing.delete(refresh);
        showConnection();
        // The slower the service, the longer it is left alone.
        const took = performance.now() - started;
        await sleep(Math.min(Math.max(REST_MS, took), QUIET_MS), signal);
        // A hidden tab holds no connection, of which a browser has only six.
        if (document.hidden) await sleep(hiddenMs, signal);
        if (!plan) await sleep(Math.max(pollMs, 3 * took), signal);
        else if (plan.last_seq - (seen ?? plan.last_seq) < BUSY) {
          await Promise.race([sleep(QUIET_MS, signal), nextEvent(plan, signal).catch(() => {})]);
        }
        seen = plan?.last_seq;
      } catch (error) {
        console.warn(error);
        failing.add(refresh);
        showConnection();
        await sleep(RETRY_MS, signal);
      }
      waiting.abort();
    }
    failing.delete(refresh);
  })();
  return poke;
}

/** A costly read that nothing waits for. It never overlaps itself, and rests five times as long as it took. */
export function seldom(read, restMs = 0) {
  let due = 0;
  return async () => {
    const started = performance.now();
    if (started < due) return;
    due = Infinity;
    await read().catch(console.warn);
    due = performance.now() + Math.max(restMs, 5 * (performance.now() - started));
  };
}
