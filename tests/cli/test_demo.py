import os
import re
import signal
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.forking import Forked
from tests.support.harness import Api, environment, eventually


def test_the_demo_shows_each_kind_of_wait_and_leaves_nothing_behind(tmp_path):
    mine = {"LONGPOLE_DATA_DIR": str(tmp_path), "LONGPOLE_DATABASE_URL": "not a database", "LONGPOLE_TOKEN": "mine"}
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o755)  # from root, Postgres runs under another account
        env = environment(TMPDIR=scratch, **mine)
        demo = Forked(["demo"], env, sys.__stderr__)
        with demo.stdout:
            try:
                link, url, plan = re.search(r"((http://\S+)/sign-in\S+)#/plans/(\S+)", demo.stdout.readline()).groups()
                assert "simulated" in demo.stdout.readline()
                assert list(Path(scratch).iterdir())
                with Api(url, None) as api:
                    api.sign_in(link)
                    watch(api, plan)
                children = psutil.Process(demo.pid).children(recursive=True)
            finally:
                demo.send_signal(signal.SIGINT)
                assert demo.wait(60) == 0
        assert not [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]
        assert not [*Path(scratch).iterdir(), *tmp_path.iterdir()]


def watch(api, plan):
    assert api.get(f"/plans/{plan}")["tasks_total"] == 25
    assert {agent["name"].split("-")[0] for agent in api.get("/agents")["agents"]} == {"simulated"}
    assert api.get(f"/plans/{plan}/forecast")["p50_seconds"] > 0
    unseen = {"pool_full", "path_conflict", "awaiting_approval", "awaiting_answer", "retry", "progress"}

    def all_seen():
        unseen.difference_update(
            reason["code"] for task in api.explain(plan, status="ready")["tasks"] for reason in task["reasons"]
        )
        if any(each["attempt"] == 2 for each in api.get(f"/plans/{plan}/timeline")["attempts"]):
            unseen.discard("retry")
        if any(each["progress"] and each["tokens"] for each in api.get("/running")["attempts"]):
            unseen.discard("progress")
        return not unseen

    eventually(all_seen, 60)
    assert api.get(f"/plans/{plan}")["cost"] > 0
