import asyncio
import dataclasses
import datetime
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import longpole
from tests.support.harness import TOKEN, Api, Server, environment, eventually, graph

pytestmark = pytest.mark.usefixtures("client")


@pytest.fixture
def start():
    """Runs a worker in another thread. Returns it, and the future of its ending."""
    workers = []

    def start(handler, plan="p", **options):
        workers.append(worker := longpole.Worker(plan, **options))
        return worker, threads.submit(worker.run, handler)

    with ThreadPoolExecutor() as threads:
        yield start
        for worker in workers:
            worker.stop()


def attempts(api, task):
    return sorted(api.task(task)["attempts"], key=lambda attempt: attempt["attempt"])


def endings(api, task):
    return [attempt["status"] for attempt in attempts(api, task)]


def test_what_a_handler_returns_is_the_input_of_the_next(api):
    api.plan(graph("A B:A C:A D:B,C", A={"description": "a"}))
    assert longpole.Worker("p", concurrency=4).run(lambda task: [task.description, task.inputs]) == "succeeded"
    assert api.task("D")["output"] == ["", {name: ["", {"A": ["a", {}]}] for name in "BC"}]


def test_inputs_too_large_for_the_dispatch_are_there_all_the_same(api):
    parts = [f"part-{number}" for number in range(30)]
    api.plan(graph(f"{' '.join(parts)} none all:{','.join(parts[2:])} last:all,none,part-0", all={"milestone": True}))
    outputs = {"none": lambda task: None, "last": lambda task: {name: len(text) for name, text in task.inputs.items()}}
    longpole.Worker("p", concurrency=8).run(lambda task: outputs.get(task.id, lambda _: "x" * 5_000)(task))
    assert api.task("last")["output"] == dict.fromkeys([parts[0], *parts[2:]], 5_000)


def test_it_runs_as_many_at_once_as_it_is_told_and_no_more(api):
    api.plan("A B C D E F")
    together, running = threading.Barrier(3, timeout=10), []

    def handler(task):
        together.wait()
        running.append(list(api.statuses().values()).count("running"))
        together.wait()

    assert longpole.Worker("p", concurrency=3).run(handler) == "succeeded"
    assert set(running) == {3}


def test_an_exception_is_a_failure_and_a_stuck_plan_ends_the_run(api, caplog):
    api.plan("A B:A C", defaults={"retries": 1, "retry_delay_seconds": 0})
    seen = []

    def handler(task):
        if task.id == "A":
            seen.append(task.last_error)
            raise KeyError("nul \x00") if task.attempt == 1 else SystemExit("\x00\ud800" * 200_000)

    assert longpole.Worker("p").run(handler) == "stuck"
    assert api.statuses() == {"A": "failed", "B": "stranded", "C": "succeeded"}
    assert seen[0] is None and "in handler" in seen[1] and "client/worker.py" not in seen[1]
    assert "SystemExit" in attempts(api, "A")[1]["error"] and "KeyError" in caplog.text


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize(
    ("output", "said"),
    [
        (object(), "not JSON"),
        (float("nan"), "not JSON"),
        ("\ud800", "not JSON"),
        ("é" * 131_072, "Store it elsewhere"),
        (nested(63), "nested at most 64"),
    ],
    ids=["object", "nan", "surrogate", "large", "deep"],
)
def test_an_output_that_cannot_be_stored_fails_its_task_with_the_cause(api, output, said):
    api.plan("A B", defaults={"retries": 2, "retry_delay_seconds": 0})
    together = threading.Barrier(2, timeout=10)

    def handler(task):
        if task.attempt == 1:
            together.wait()
        return output if task.id == "A" else "fine"

    assert longpole.Worker("p", concurrency=2).run(handler) == "stuck"
    [only] = attempts(api, "A")
    assert said in only["error"] and endings(api, "B") == ["succeeded"]


@pytest.mark.parametrize("kind", [longpole.Failure, longpole.Release, longpole.Question, ValueError])
def test_an_exception_whose_own_code_raises_is_still_reported(api, start, kind):
    api.plan("A")

    class Broken(kind):
        def __init__(self):
            pass

        def __str__(self):
            raise RuntimeError

    def handler(task):
        if task.attempt == 1:
            raise Broken

    start(handler)
    eventually(lambda: endings(api, "A")[:1] in (["failed"], ["released"]))
    assert "Broken" in (api.task("A")["question"] or attempts(api, "A")[0]["error"])


def test_an_async_handler_has_all_its_inputs_before_it_starts(api):
    parts = [f"part-{number}" for number in range(40)]
    api.plan(f"{' '.join(parts)} last:{','.join(parts)}")

    async def handler(task):
        task.client = None  # a fetch from here on would fail
        return len(task.inputs) if task.id == "last" else "x" * 4_000

    assert longpole.Worker("p", concurrency=8).run(handler) == "succeeded"
    assert api.task("last")["output"] == 40


def test_a_handler_that_hangs_after_its_lease_is_lost_gives_up_its_slot(api, start):
    api.plan("A")
    hung = threading.Event()
    _, ending = start(lambda task: task.attempt == 1 and hung.wait(60), lease_seconds=2, grace_seconds=0)
    eventually(lambda: api.statuses() == {"A": "running"})
    api.act("A", "reclaim")
    assert ending.result(20) == "succeeded"
    hung.set()


def test_dataclasses_and_dates_become_json(api):
    api.plan("A")
    result = dataclasses.make_dataclass("Result", ["on", "tags"])(datetime.date(2030, 1, 2), {"x"})
    longpole.Worker("p").run(lambda task: {"result": result})
    assert api.task("A")["output"] == {"result": {"on": "2030-01-02", "tags": ["x"]}}


def test_a_handler_can_wait_for_a_task_that_it_adds_or_fail_for_good(api):
    api.plan("A B C", defaults={"retries": 1, "retry_delay_seconds": 0})

    def handler(task):
        if task.id == "A" and not task.inputs:
            task.client.add_task(task.plan, id="first")
            raise longpole.Release(wait_for=["first"])
        if task.id == "B":
            raise longpole.Failure("No such page", retryable=False)
        if task.id == "C":
            raise longpole.Release(wait_for=["nothing"])
        return task.id

    longpole.Worker("p").run(handler)
    assert endings(api, "A") == ["released", "succeeded"]
    assert [attempt["error"] for attempt in attempts(api, "B")] == ["No such page"]
    assert "was refused" in attempts(api, "C")[0]["error"]


def test_heartbeats_keep_a_lease_even_while_an_async_handler_blocks_its_loop(api):
    api.plan("A")

    async def handler(task):
        time.sleep(2.5)

    longpole.Worker("p", lease_seconds=2).run(handler)
    assert endings(api, "A") == ["succeeded"]
    assert attempts(api, "A")[0]["lease_expires_at"] > attempts(api, "A")[0]["ended_at"]


def test_a_skip_reaches_a_plain_handler_and_cancels_an_async_one(api, start):
    api.plan("plain async")
    ended = []

    async def wait():
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(0.05)
            ended.append(api.statuses()["async"])

    def handler(task):
        return wait() if task.id == "async" else task.sleep(60)

    _, ending = start(handler, concurrency=2, lease_seconds=2)
    eventually(lambda: set(api.statuses().values()) == {"running"})
    for name in ("plain", "async"):
        api.act(name, "skip")
    assert ending.result(10) == "succeeded"
    assert endings(api, "plain") == endings(api, "async") == ["released"]
    assert ended == ["running"]  # its clean-up ran before the task was given back


def test_what_a_handler_returns_after_a_stop_is_no_success(api, start):
    api.plan("A")

    started = threading.Event()

    def handler(task):
        started.set()
        eventually(lambda: task.stopping)
        return "half done"

    worker, ending = start(handler)
    assert started.wait(10)
    worker.stop()
    assert ending.result(10) == "stopped"
    assert api.statuses() == {"A": "ready"} and endings(api, "A") == ["released"]


def test_a_task_that_a_long_poll_brings_after_a_stop_is_given_back_unstarted(api, start, caplog):
    api.plan(graph("A", A={"needs_approval": True}))
    handled = []
    worker, ending = start(handled.append)
    eventually(lambda: "The worker waits" in caplog.text)
    worker.stop()
    api.act("A", "approve")
    assert ending.result(10) == "stopped"
    assert not handled and api.statuses() == {"A": "ready"}


def test_it_waits_for_a_person_and_with_keep_also_while_stuck(api, start, caplog):
    api.plan(graph("A", A={"needs_approval": True}))
    _, ending = start(lambda task: 1 / (task.attempt - 1), keep=True)
    eventually(lambda: "The worker waits" in caplog.text)
    api.act("A", "approve")
    eventually(lambda: caplog.text.count("The worker waits") == 2)
    api.act("A", "retry")
    assert ending.result(10) == "succeeded"


def test_a_handler_asks_is_answered_and_has_its_work_reviewed(api, start):
    api.plan("A")

    def handler(task):
        task.spend(tokens=10, cost=0.25)
        if task.accepted:
            return [note["text"] for note in task.notes if note["kind"] == "answer"]
        raise longpole.Question(f"In {task.answer}?", review=True) if task.answer else longpole.Question("?" * 20_000)

    _, ending = start(handler)
    api.act("A", "answer", text="euros", question=eventually(lambda: api.task("A")["question"]))
    eventually(lambda: api.task("A")["question"] == "In euros?")
    api.act("A", "answer", text="yen")
    eventually(lambda: api.task("A")["question"] == "In yen?")
    api.act("A", "accept")
    assert ending.result(10) == "succeeded"
    assert api.task("A")["output"] == ["euros", "yen"]
    assert [api.get("/plans/p")[name] for name in ("tokens", "cost")] == [40, 1]


def test_any_progress_and_the_tokens_so_far_go_with_the_heartbeats(api, start):
    api.plan("A")

    def handler(task):
        task.progress("Page 1\n\x00\ud800of 9" + "." * 300_000)
        task.spend(tokens=5)
        task.spend(tokens=2)
        task.sleep(60)

    start(handler, lease_seconds=2)
    assert eventually(lambda: api.task("A")["progress"]).startswith("Page 1 of 9...")
    assert api.explain()["by_id"]["A"]["tokens"] == 7


def test_a_plan_that_does_not_exist_is_an_error():
    with pytest.raises(longpole.Refused, match="no plan") as refused:
        longpole.Worker("p").run(print)
    assert refused.value.code == "plan_not_found"


def test_inside_an_event_loop_it_runs_either_way_and_cancelling_gives_the_tasks_back(api):
    for plan in "pqr":
        api.plan("A", plan)

    async def main():
        loop, started = asyncio.get_running_loop(), asyncio.Event()

        async def on_callers_loop(task):
            return asyncio.get_running_loop() is loop

        async def for_ever(task):
            started.set()
            await asyncio.sleep(60)

        assert await longpole.Worker("q").run_async(on_callers_loop) == "succeeded"
        assert longpole.Worker("r").run(on_callers_loop) == "succeeded"
        run = asyncio.create_task(longpole.Worker("p").run_async(for_ever))
        await started.wait()
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run

    asyncio.run(main())
    assert (api.task("A", "q")["output"], api.task("A", "r")["output"]) == (True, False)
    assert endings(api, "A") == ["released"]


@pytest.mark.parametrize(("signals", "grace"), [([signal.SIGTERM], 0.1), ([signal.SIGINT, signal.SIGINT], 60)])
def test_a_signal_gives_back_the_tasks_of_handlers_that_ignore_it(api, signals, grace):
    api.plan("A B")
    script = f"""
import longpole, os, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
longpole.Worker("p", concurrency=2, grace_seconds={grace}).run(lambda task: os.write(2, b".") and time.sleep(60))
"""
    env = environment(LONGPOLE_URL=api.url)
    with subprocess.Popen([sys.executable, "-c", script], env=env, stderr=subprocess.PIPE, text=True) as worker:
        try:
            assert worker.stderr.read(2) == ".."
            worker.send_signal(signals[0])
            assert "Stopping" in worker.stderr.readline()
            for number in signals[1:]:
                worker.send_signal(number)
            assert worker.wait(10) == (143 if signals == [signal.SIGTERM] else -signal.SIGINT)
        finally:
            worker.kill()
    assert endings(api, "A") == endings(api, "B") == ["released"]


@pytest.mark.parametrize("run", ["worker.run(handler)", "asyncio.run(worker.run_async(handler))"])
def test_sigterm_lets_handlers_finish_and_takes_no_more(api, run):
    api.plan("plain async next:plain")
    script = f"""
import asyncio, longpole, os

async def wait():
    return await asyncio.to_thread(work)

def work():
    os.write(2, b".")
    return os.read(0, 1).decode()

def handler(task):
    return wait() if task.id == "async" else work()

worker = longpole.Worker("p", concurrency=2, grace_seconds=60)
{run}
"""
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], env=environment(LONGPOLE_URL=api.url), **pipes) as worker:
        try:
            assert worker.stderr.read(2) == ".."
            worker.terminate()
            assert "60 s to finish" in worker.stderr.readline()
            assert worker.communicate("xx", 10)[1] == "" and worker.returncode == 143
        finally:
            worker.kill()
    assert [api.task(name)["output"] for name in ("plain", "async")] == ["x", "x"]
    assert endings(api, "next") == []


def test_after_the_grace_handlers_are_told_to_stop_and_their_tasks_go_back(api, start):
    api.plan("plain async")
    started = []

    def handler(task):
        started.append(task.id)
        return asyncio.sleep(60) if task.id == "async" else task.sleep(60)

    worker, ending = start(handler, concurrency=2, grace_seconds=0.2)
    eventually(lambda: len(started) == 2)
    worker.drain()
    assert ending.result(10) == "stopped"
    assert endings(api, "plain") == endings(api, "async") == ["released"]


def test_ctrl_c_that_kills_a_handlers_subprocess_makes_no_success(api):
    api.plan("A B C D")
    script = """
import longpole, signal, subprocess
signal.signal(signal.SIGINT, signal.default_int_handler)
longpole.Worker("p", concurrency=4).run(lambda task: subprocess.call(["sh", "-c", "echo; exec sleep 60"]))
"""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", script], env=environment(LONGPOLE_URL=api.url), **options) as worker:
        assert worker.stdout.read(4) == b"\n" * 4
        os.killpg(worker.pid, signal.SIGINT)
    assert [endings(api, name) for name in "ABCD"] == [["released"]] * 4


def test_it_rides_out_a_restart_and_runs_nothing_twice(database, start, caplog):
    down, handled = threading.Event(), []

    def handler(task):
        handled.append(task.id)
        down.wait(30)

    with Server(database) as server, Api(server.url) as api:
        api.plan("A B:A")
        _, ending = start(handler, url=server.url, token=TOKEN)
        eventually(lambda: handled)
    down.set()
    eventually(lambda: "not answering" in caplog.text)
    with Server(database, port=server.port):
        assert ending.result(30) == "succeeded"
    assert handled == ["A", "B"] and "is back" in caplog.text
