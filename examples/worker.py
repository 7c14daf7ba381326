"""A worker: python examples/worker.py PLAN. Run as many as you like, on any machine."""

import os
import sys

import httpx2


def do(task):
    """Your agent goes here. `task` has title, description, context, inputs and last_error."""
    print(f"{task['id']}: {task['why']}")
    return {"summary": f"did {task['id']}"}


token = os.environ.get("LONGPOLE_TOKEN")
url = os.environ.get("LONGPOLE_URL", "http://127.0.0.1:8000")
ask = {"plan": sys.argv[1], "agent": f"worker-{os.getpid()}", "wait_seconds": 30, "outcomes": []}

with httpx2.Client(base_url=url, headers={"Authorization": f"Bearer {token}"} if token else {}, timeout=60) as http:
    while True:
        # One call reports the last task and takes the next, waiting for it if need be.
        reply = http.post("/dispatch", json=ask).raise_for_status().json()
        ask["outcomes"] = []
        for task in reply["tasks"]:
            try:
                outcome = {"status": "succeeded", "output": do(task)}
            except Exception as error:
                outcome = {"status": "failed", "error": str(error)}
            ask["outcomes"].append({"lease": task["lease"], **outcome})
        if not reply["tasks"] and reply["idle"]["state"] != "waiting":
            print(reply["idle"]["message"])
            sys.exit(reply["idle"]["state"] != "finished")
