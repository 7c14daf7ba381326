"""A worker: python examples/worker.py PLAN. Run as many as you like, on any machine."""

import sys

import longpole


def do(task: longpole.Task) -> dict[str, str]:
    """Your agent goes here. `task` has title, description, context, inputs and last_error."""
    print(f"{task.id}: {task.job['why']}")
    return {"summary": f"did {task.id}"}


ending = longpole.Worker(sys.argv[1]).run(do)
print("Every task is done." if ending == "succeeded" else f"The plan is {ending}.")
sys.exit(ending != "succeeded")
