import json
import subprocess

PROGRAM = """
import createClient from "openapi-fetch";
import type { paths } from "./longpole.js";

const headers = { Authorization: `Bearer ${process.env.LONGPOLE_TOKEN}` };
const api = createClient<paths>({ baseUrl: process.env.LONGPOLE_URL, headers });
await api.POST("/plans", { body: { id: "p", tasks: [{ id: "A" }] } });
const [job] = (await api.POST("/dispatch", { body: { plan: "p" } })).data!.tasks;
const params = { path: { id: job.plan, task: job.id } };
await api.POST("/plans/{id}/tasks/{task}/outcome", { params, body: { lease: job.lease, status: "succeeded" } });
// @ts-expect-error: the types must be exact enough to refuse this
const { error } = await api.POST("/dispatch", { body: { limit: "many" } });
console.log(error?.code);
"""


def test_a_generated_typescript_client_compiles_and_finishes_a_plan(api, node_project, typescript):
    """The generator makes a field required if its schema has a default, and then `{plan}` is no dispatch."""
    (node_project / "openapi.json").write_text(json.dumps(api.get("/openapi.json")))
    generate = ["node_modules/.bin/openapi-typescript", "openapi.json", "-o", "longpole.ts"]
    subprocess.run(generate, cwd=node_project, check=True)
    assert typescript(PROGRAM) == "invalid\n"
    assert api.statuses() == {"A": "succeeded"}
