"""A research pipeline that grows as it runs: python examples/pipeline.py. Put calls to your model in `handle`."""

import longpole

SOURCES = ["papers", "news", "forums"]


def handle(task: longpole.Task) -> object:
    step, _, turn = task.id.rpartition("-")
    if step == "plan":
        task.add(id=f"gather-{turn}")
        task.add(id=f"judge-{turn}", depends_on=[f"gather-{turn}"])
        for source in SOURCES:
            task.add(id=f"{source}-{turn}", depends_on=[task.id], needed_by=[f"gather-{turn}"], allow_failure=True)
        return "How do tides work?"
    if step == "forums":
        raise longpole.Failure("The forums are down.", retryable=False)
    if step in SOURCES:
        return f"What the {step} say"
    if step == "gather":
        return {"findings": sorted(task.inputs.values()), "missing": list(task.failed_inputs)}
    if int(turn) < 2:  # the critic wants another round
        task.add(id=f"plan-{int(turn) + 1}", depends_on=[task.id])
    return task.inputs[f"gather-{turn}"]


if __name__ == "__main__":
    client = longpole.Client()
    plan = client.create_plan([{"id": "plan-1"}])["id"]
    longpole.Worker(plan, concurrency=4).run(handle)
    print(client.result(plan)["outputs"])
