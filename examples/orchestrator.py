"""An orchestrator: python examples/orchestrator.py. It plans, and runs a team of simulated agents in threads."""

from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import longpole
from longpole.client import Lease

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

client = longpole.Client()


def run(job):
    """One agent does one task. Before it reports, it has the reviewer look, within its own slot."""
    print(f"{job['agent']} takes {job['id']}. {job['why']}")
    with Lease(client, job):  # heartbeats
        review = client.delegate(job, agent="reviewer", title=f"Review {job['id']}")
        client.report(review, "succeeded", tokens=200)
        client.report(job, "succeeded", output=f"{job['id']} is done", tokens=1500)


for name, agent in TEAM.items():
    client.set_agent(name, **agent)
plan = client.create_plan(TASKS, title="Uploads", token_budget=50_000)["id"]

with ThreadPoolExecutor(len(TEAM)) as threads:
    running = set()
    while True:
        reply = client.dispatch(plan, agents=list(TEAM), assignment="capability_match", limit=len(TEAM))
        running |= {threads.submit(run, job) for job in reply["tasks"]}
        if not running:
            break
        done, running = wait(running, return_when=FIRST_COMPLETED)
        for future in done:
            future.result()
print(reply["idle"]["message"])
