// Keeps a view fresh, and says so when the service cannot be reached.

import { path } from "./api.js";
import { h, patch } from "./dom.js";

const REST_MS = 300;
const RETRY_MS = 1000;
// Some changes make no event in this plan: a back-off ends, a heartbeat comes, another plan frees a pool.
const QUIET_MS = 3000;
const BURST_MS = 80; // events come in bursts: an outcome, then the dispatch that follows it
const BUSY = 30; // after this many events in one turn, there will be more without asking

function show(connected) {
  const badge = document.getElementById("connection");
  document.body.classList.toggle("offline", !connected);
  patch(badge, h("i"), connected ? "Live" : "Connection lost. Retrying…");
}

function sleep(ms, signal) {
  return new Promise((resolve) => {
    if (signal.aborted) resolve();
    signal.addEventListener("abort", resolve);
    setTimeout(resolve, ms);
  });
}

/** Waits for the plan's next burst of events. What they say does not matter: one is reason enough to look. */
async function nextEvent(plan, signal) {
  const url = `${path("plans", plan.id, "events")}?after=${plan.last_seq}`;
  const reply = await fetch(url, { headers: { Accept: "text/event-stream" }, signal });
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let chunk; !(chunk = await reader.read()).done;) if (chunk.value.includes("data:")) break;
  await sleep(BURST_MS, signal);
}

/** Runs `refresh` until `left` aborts, one at a time. It may return a plan to follow. The result asks for a run now. */
export function keepFresh(refresh, left) {
  let turn, seen;
  const poke = () => turn.abort();
  left.addEventListener("abort", poke);
  document.addEventListener("visibilitychange", poke, { signal: left });

  (async () => {
    while (!left.aborted) {
      turn = new AbortController();
      const started = performance.now();
      try {
        const plan = await refresh();
        show(true);
        // The slower the service, the longer it is left alone.
        await sleep(Math.min(Math.max(REST_MS, performance.now() - started), QUIET_MS), turn.signal);
        // A hidden tab holds no connection, of which a browser has only six.
        if (document.hidden) await sleep(3_600_000, turn.signal);
        if (!plan) await sleep(RETRY_MS, turn.signal);
        else if (plan.last_seq - (seen ?? plan.last_seq) < BUSY) {
          await Promise.race([sleep(QUIET_MS, turn.signal), nextEvent(plan, turn.signal).catch(() => {})]);
        }
        seen = plan?.last_seq;
      } catch (error) {
        console.warn(error);
        show(false);
        await sleep(RETRY_MS, turn.signal);
      }
      turn.abort();
    }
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
