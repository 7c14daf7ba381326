"""Plans that grow as they run, and their results."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import longpole
from tests.support.harness import TOKEN, Api, Server, environment, eventually, graph

pytestmark = pytest.mark.usefixtures("client")

EXAMPLES = Path(__file__).parents[2] / "examples"
RESEARCH = {"judge-2": {"findings": ["What the news say", "What the papers say"], "missing": ["forums-2"]}}


def test_the_example_goes_round_twice_and_prints_its_result(api):
    command = [sys.executable, EXAMPLES / "pipeline.py"]
    done = subprocess.run(command, env=environment(LONGPOLE_URL=api.url), capture_output=True, text=True, timeout=60)
    assert done.stdout == f"{RESEARCH}\n", done.stderr


def test_its_worker_in_typescript_gives_the_same_result(api, client, typescript):
    api.plan("plan-1")
    typescript((EXAMPLES / "pipeline_worker.mts").read_text(), "p")
    result = client.result("p")
    assert (result["state"], result["outputs"]) == ("succeeded", RESEARCH)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda task: 1 / 0, "ZeroDivisionError"),
        (lambda task: task.add(id="last"), "already has a task"),
        (lambda task: task.add(id="odd", depends_on=["nothing"]), "nothing"),
        (lambda task: task.add(id="odd", colour="red"), "colour"),
    ],
    ids=["it fails", "a taken id", "an unknown prerequisite", "an unknown field"],
)
def test_tasks_are_added_with_a_success_or_not_at_all(api, spoil, said):
    api.plan("planner last:planner", defaults={"retries": 1, "retry_delay_seconds": 0})

    def handler(task):
        if task.id == "planner":
            task.add(id="search", needed_by=["last"])
            if task.attempt == 1:
                spoil(task)
        return task.last_error or sorted(task.inputs)

    assert longpole.Worker("p").run(handler) == "succeeded"
    assert said in api.task("planner")["output"]
    assert api.task("last")["output"] == ["planner", "search"] and len(api.statuses()) == 3


def test_every_output_and_error_reaches_the_reducer_whatever_their_size_and_ids(api, client):
    names = ["at", "until", *(f"part-{number}" for number in range(20))]
    api.plan([*({"id": name, "allow_failure": True} for name in names), {"id": "done_at", "depends_on": names}])

    async def handler(task):
        if task.id in names[::2]:
            raise longpole.Failure("x" * 50_000, retryable=False)
        return "x" * 200_000 if task.id in names else " ".join([*sorted(task.inputs), *sorted(task.failed_inputs)])

    assert longpole.Worker("p", concurrency=8).run(handler) == "succeeded"
    assert client.result("p")["outputs"] == {"done_at": " ".join(sorted(names[1::2]) + sorted(names[::2]))}


def test_a_release_can_pause_the_pools_of_its_task(api):
    api.put("/pools/model", {"capacity": 2})
    api.plan(graph("A B C", A={"uses": {"model": 1}, "priority": 1}, B={"uses": {"model": 1}}))
    worker = longpole.Worker("p")

    def handler(task):
        worker.drain()
        raise longpole.Release("429", retry_after_seconds=600, pause_pools=True)

    worker.run(handler)
    assert [job["id"] for job in api.take(3)] == ["C"]


def test_many_wait_for_results_with_no_thread_and_a_stuck_plan_ends_the_wait(api, client):
    api.plan("A")
    api.plan("A B:A", "q")

    async def main():
        threads = threading.active_count()
        waiters = [asyncio.create_task(client.result_async(plan)) for plan in "pq" * 20]
        done, _ = await asyncio.wait(waiters, timeout=0.5)
        assert not done and threading.active_count() <= threads
        api.report(api.take()[0], output=1)
        api.report(api.take(plan="q")[0], "failed", error="No", retryable=False)
        return await asyncio.gather(*waiters)

    results = asyncio.run(main())
    assert results == [client.result("p"), client.result("q")] * 20
    assert results[0]["outputs"] == {"A": 1} and results[1]["failed"]
    with pytest.raises(longpole.Refused, match="no plan"):
        asyncio.run(client.result_async("none"))


def test_a_wait_for_a_result_rides_out_a_restart(database):
    with ThreadPoolExecutor() as threads:
        with Server(database, "--log-level", "debug") as server, Api(server.url) as api:
            api.plan("A")
            client = longpole.Client(server.url, TOKEN)
            waiters = [threads.submit(client.result, "p"), threads.submit(asyncio.run, client.result_async("p"))]
            eventually(lambda: server.log().count("/plans/p/result") >= 2)
        with Server(database, port=server.port), Api(server.url) as api, client:
            api.drain()
            assert [waiter.result(30)["state"] for waiter in waiters] == ["succeeded"] * 2


def test_a_handler_that_times_out_is_told_so_and_its_dependent_goes_on(api, client, caplog):
    api.plan(graph("A B:A", A={"timeout_seconds": 0.2, "allow_failure": True}))
    assert longpole.Worker("p").run(lambda task: task.failed_inputs or task.sleep(60)) == "succeeded"
    assert client.result("p")["outputs"] == {"B": {"A": "It timed out after 0.2 s."}}
    assert "A of p failed" in caplog.text


@pytest.mark.parametrize("seconds", [None, 0])
def test_a_429_that_names_no_delay_pauses_nothing_and_spends_no_try(api, seconds):
    def handle(task):
        if task.attempt == 1:
            raise longpole.Release("429", retry_after_seconds=seconds, pause_pools=True)

    api.plan("A")
    assert longpole.Worker("p", url=api.url, token=TOKEN).run(handle) == "succeeded"
