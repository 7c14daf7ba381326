"""`longpole work` when commands hang, leases are lost, the service goes away or the agent cannot work."""

import signal
import socket
import socketserver
import threading
from contextlib import suppress

import pytest

from tests.support.harness import Server, eventually, graph
from tests.support.work_rig import PATIENCE, alive, sh
from tests.support.work_rig import rig as rig


def endings(api, task):
    return [attempt["status"] for attempt in api.task(task)["attempts"]]


def test_heartbeats_carry_a_task_past_its_first_lease(api, rig, clock):
    api.plan("A")
    work = rig.start("--lease", "2", "--", *sh("tell started; await go"))
    rig.heard("started")
    for _ in range(2):
        before = api.task("A")["attempts"][0]["lease_expires_at"]
        clock.advance(1.5)
        eventually(lambda before=before: api.task("A")["attempts"][0]["lease_expires_at"] != before)
    rig.signal("go")
    work.end()
    assert endings(api, "A") == ["succeeded"]


def test_it_rides_out_a_restart_of_the_service_but_stops_a_command_whose_lease_ran_out_meanwhile(api, rig, server):
    api.plan("A B:A")
    api.plan("A", id="short")
    with Server(server.database) as replica:
        work = rig.start("--url", replica.url, "--", *sh("tell started; await go"))
        short = rig.start("--url", replica.url, "--lease", "1.5", "--", *sh("hang"), plan="short")
        rig.heard("started")
        pids = rig.hanging()
        replica.process.kill()
    rig.signal("go")
    work.until_it_says("not answering")
    eventually(lambda: not any(map(alive, pids)), PATIENCE)
    short.process.kill()
    with Server(server.database, port=replica.port):
        assert "The service is back" in work.end()
    assert rig.lines("started") == ["A", "B"]


def test_a_dispatch_reply_that_is_lost_loses_no_task(api, rig, server):
    lost = set()

    class Lossy(socketserver.BaseRequestHandler):
        """Hangs up in place of the first reply that carries each task."""

        def handle(self):
            with socket.create_connection(("127.0.0.1", server.port)) as upstream, suppress(OSError):
                threading.Thread(target=self.forward, args=[upstream], daemon=True).start()
                while data := upstream.recv(65536):
                    if given := {task for task in "AB" if f'"id":"{task}"'.encode() in data} - lost:
                        lost.update(given)
                        break
                    self.request.sendall(data)
                self.request.shutdown(socket.SHUT_RDWR)

        def forward(self, upstream):
            with suppress(OSError):
                while data := self.request.recv(65536):
                    upstream.sendall(data)
                upstream.shutdown(socket.SHUT_WR)

    api.plan("A B:A")
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Lossy) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=[0.05]).start()
        try:
            rig.run("--url", f"127.0.0.1:{proxy.server_address[1]}", "--", "true")
        finally:
            proxy.shutdown()
    assert lost == {"A", "B"}
    assert endings(api, "A") == endings(api, "B") == ["succeeded"]


def test_a_timeout_stops_the_whole_group_even_if_it_ignores_the_request(api, rig):
    api.plan("A")
    work = rig.start("--timeout", "1", "--", *sh("trap '' TERM; hang"))
    pids = rig.hanging()
    eventually(lambda: api.statuses() == {"A": "failed"}, PATIENCE)
    assert not any(map(alive, pids))
    assert "timeout of 1 s" in work.end(1)


def test_a_child_that_a_command_leaves_behind_is_stopped(api, rig):
    api.plan("A")
    rig.run("--", *sh('sleep 600 & tell pids "$!"'))
    assert not any(map(alive, rig.hanging()))


@pytest.mark.parametrize(("number", "jobs"), [(signal.SIGINT, "3"), (signal.SIGTERM, "2")])
def test_an_interrupt_stops_the_commands_and_then_gives_their_tasks_back(api, rig, number, jobs):
    api.plan("A B")
    work = rig.start("-j", jobs, "--", *sh("hang"))
    pids = rig.hanging(2)
    work.process.send_signal(number)
    eventually(lambda: api.statuses() == {"A": "ready", "B": "ready"}, PATIENCE)
    assert not any(map(alive, pids))
    assert "Interrupted" in work.end(130)
    assert endings(api, "A") == endings(api, "B") == ["released"]


def test_a_stop_request_and_a_lost_lease_each_stop_the_command(api, rig, clock):
    api.plan("A B")
    work = rig.start("-j", "2", "--lease", "3", "--", *sh("[ $LONGPOLE_ATTEMPT = 2 ] || hang"))
    pids = rig.hanging(2)
    api.act("A", "skip")
    api.act("B", "reclaim")
    printed = work.end()
    assert not any(map(alive, pids))
    assert api.statuses() == {"A": "skipped", "B": "succeeded"}
    assert "the task was skipped" in printed and "its lease was lost" in printed


@pytest.mark.parametrize("args", [["--", "./agent"], ["--check", "true && no-such-checker", "--", "true"]])
def test_a_command_that_cannot_start_fails_no_task(api, rig, args):
    (rig.cwd / "agent").write_text("#!/no/such/interpreter\n")
    (rig.cwd / "agent").chmod(0o755)
    api.plan("A B")
    assert "could not start" in rig.run(*args, expect=1)
    assert api.statuses() == {"A": "ready", "B": "ready"}


@pytest.mark.parametrize(("jobs", "cap"), [("1", None), ("4", None), ("1", 1)])
def test_quick_failures_in_a_row_stop_the_run_and_leave_their_tasks_ready(api, rig, jobs, cap):
    api.plan(" ".join(f"T{n}" for n in range(12)), max_running=cap)
    printed = rig.run("-j", jobs, "--", *sh("tell ran; echo 'Rate limit reached'; exit 1"), expect=1)
    assert set(api.statuses().values()) == {"ready"}
    assert 3 <= len(rig.lines("ran")) <= 2 + int(jobs)
    assert "Rate limit reached" in printed.partition("The run was stopped")[2]


@pytest.mark.parametrize(("tasks", "cap"), [("bad", None), ("bad A bad2 bad3 B bad4", None), ("bad A", 1)])
def test_a_task_that_really_fails_quickly_is_reported_as_failed(api, rig, tasks, cap):
    api.plan(tasks, max_running=cap)
    rig.run("--", *sh("case $LONGPOLE_TASK_ID in bad*) exit 1;; esac"), expect=1)
    assert api.statuses() == {task: "failed" if "bad" in task else "succeeded" for task in tasks.split()}


def test_a_quick_failure_is_not_held_for_as_long_as_another_task_runs(api, rig):
    api.plan(graph("bad slow"))
    rig.start("-j", "2", "--quick-seconds", "1", "--", *sh("[ $LONGPOLE_TASK_ID = bad ] && exit 1; hang"))
    assert eventually(lambda: api.statuses() == {"bad": "failed", "slow": "running"}, PATIENCE)


@pytest.mark.parametrize("option", ["--quick-failures", "--quick-seconds"])
def test_failures_that_do_not_count_as_quick_never_stop_the_run(api, rig, option):
    api.plan("A B C D")
    rig.run(option, "0", "--", "false", expect=1)
    assert set(api.statuses().values()) == {"failed"}


@pytest.mark.parametrize("tasks", ["A B:A C:B", "A B C D"])
def test_the_same_slow_failure_stops_the_run_also_on_a_chain_and_spends_one_try(api, rig, tasks):
    api.plan(tasks, defaults={"retries": 1, "retry_delay_seconds": 0})
    printed = rig.run("--quick-seconds", "0", "--", *sh('tell ran; echo "Quota used up (req_$$)"; exit 1'), expect=1)
    assert len(rig.lines("ran")) == 3 and "failed" not in api.statuses().values()
    assert [ending for task in api.statuses() for ending in endings(api, task)].count("failed") == 1
    assert "Quota used up" in printed.partition("The run was stopped")[2]


def test_an_agent_with_no_sign_of_life_is_stopped_and_one_that_prints_or_writes_is_not(api, rig):
    api.plan("hangs prints writes")
    steps = "for n in 1 2 3 4 5 6 7 8 9 10; do sleep 0.3; [ $LONGPOLE_TASK_ID = prints ] && printf . || date > f; done"
    rig.git("init", "-q")
    rig.git("commit", "-q", "--allow-empty", "-m", "Start")
    agent = sh(f"[ $LONGPOLE_TASK_ID != hangs ] || hang; {steps}; touch $LONGPOLE_TASK_ID")
    assert "without a sign of life" in rig.run("-j", "3", "--worktrees", "--silence", "2", "--", *agent, expect=1)
    assert api.statuses() == {"hangs": "failed", "prints": "succeeded", "writes": "succeeded"}
    assert not any(map(alive, rig.hanging()))
