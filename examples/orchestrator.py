"""An orchestrator: python examples/orchestrator.py. It plans, and runs a team of simulated agents in threads."""

import os
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import httpx2

TEAM = {
    "backend": {"capabilities": ["python", "sql"], "description": "Builds the API and the schema"},
    "frontend": {"capabilities": ["css"], "description": "Builds pages and forms"},
    "reviewer": {"capabilities": ["review"], "description": "Reads the work of others"},
}
TASKS = [
    {"id": "schema", "title": "Write the SQL schema", "writes": ["db"]},
    {"id": "api", "title": "Build the API", "depends_on": ["schema"], "requires": ["python"], "reads": ["db"]},
    {"id": "form", "title": "Build the upload forms", "writes": ["web"]},
    {"id": "notes", "title": "Write the release notes", "depends_on": ["api", "form"]},
]

token = os.environ.get("LONGPOLE_TOKEN")
url = os.environ.get("LONGPOLE_URL", "http://127.0.0.1:8000")
http = httpx2.Client(base_url=url, headers={"Authorization": f"Bearer {token}"} if token else {})


def call(method, path, body):
    return http.request(method, path, json=body).raise_for_status().json()


def run(task):
    """One agent does one task. Before it reports, it has the reviewer look, within its own slot."""
    print(f"{task['agent']} takes {task['id']}. {task['why']}")
    path = f"/plans/{task['plan']}/tasks/{task['id']}"
    request = {"lease": task["lease"], "agent": "reviewer", "task": {"title": f"Review {task['id']}"}}
    review = call("POST", f"{path}/delegate", request)
    call("POST", f"{path}/outcome", {"lease": review["lease"], "status": "succeeded", "tokens": 200})
    return {"lease": task["lease"], "status": "succeeded", "output": f"{task['id']} is done", "tokens": 1500}


with http, ThreadPoolExecutor(len(TEAM)) as threads:
    for name, agent in TEAM.items():
        call("PUT", f"/agents/{name}", agent)
    plan = call("POST", "/plans", {"title": "Uploads", "token_budget": 50_000, "tasks": TASKS})["id"]
    ask = {"plan": plan, "agents": list(TEAM), "assignment": "capability_match", "limit": len(TEAM)}
    done, running = set(), set()
    while True:
        reply = call("POST", "/dispatch", {**ask, "outcomes": [future.result() for future in done]})
        running |= {threads.submit(run, task) for task in reply["tasks"]}
        if not running:
            break
        done, running = wait(running, return_when=FIRST_COMPLETED)
    print(reply["idle"]["message"])
