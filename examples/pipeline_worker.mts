// The worker of pipeline.py, with plain fetch: npx tsx pipeline_worker.mts PLAN, on a plan that has the task plan-1.
const { LONGPOLE_URL = "http://127.0.0.1:8000", LONGPOLE_TOKEN } = process.env;
const SOURCES = ["papers", "news", "forums"];

async function call(path: string, body?: object): Promise<any> {
  const headers = { Authorization: `Bearer ${LONGPOLE_TOKEN}`, "Content-Type": "application/json" };
  const reply = await fetch(LONGPOLE_URL + path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

async function handle({ id, inputs, failed_inputs = {} }: any): Promise<object> {
  const [step, turn] = id.split("-"), gather = `gather-${turn}`;
  if (step === "plan") {
    const searches = SOURCES.map((name) => ({ id: `${name}-${turn}`, depends_on: [id], needed_by: [gather], allow_failure: true }));
    return { output: "How do tides work?", add_tasks: [{ id: gather }, { id: `judge-${turn}`, depends_on: [gather] }, ...searches] };
  }
  if (step === "forums") return { status: "failed", error: "The forums are down.", retryable: false };
  if (SOURCES.includes(step)) return { output: `What the ${step} say` };
  if (step === "gather") return { output: { findings: Object.values(inputs).sort(), missing: Object.keys(failed_inputs) } };
  return { output: inputs[gather], add_tasks: +turn < 2 ? [{ id: `plan-${+turn + 1}`, depends_on: [id] }] : [] };
}

for (let wait_seconds = 0; ; ) {
  const { tasks: [job], idle } = await call("/dispatch", { plan: process.argv[2], lease_seconds: 60, wait_seconds });
  if (idle && idle.state !== "waiting") break;
  wait_seconds = job ? 0 : 20;
  if (!job) continue;
  const at = `/plans/${encodeURIComponent(job.plan)}/tasks/${encodeURIComponent(job.id)}`;
  const report = (outcome: object) => call(`${at}/outcome`, { lease: job.lease, status: "succeeded", ...outcome });
  const beat = setInterval(() => call(`${at}/heartbeat`, { lease: job.lease }).catch(console.error), 10_000);
  await handle(job).then(report).catch((error) => report({ status: "failed", error: String(error) }));
  clearInterval(beat);
}
export {};
