"""Watching every plan at once: their events, and the metrics of each workspace."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from uuid import uuid4

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.harness import LONGPOLE, Api, environment, eventually, graph, longpole


def streamed(api, count, **request):
    headers = {"Accept": "text/event-stream"} | request.pop("headers", {})
    with api.http.stream("GET", "/events", headers=headers, **request) as reply:
        yield
        yield [json.loads(line[6:]) for line in islice((x for x in reply.iter_lines() if x[:6] == "data: "), count)]


def test_pages_and_streams_give_each_event_once_while_two_replicas_commit(api, other):
    start = api.get("/events")["latest"]
    for plan in "pq":
        api.plan("A B:A C:B D:C", plan)
    with ThreadPoolExecutor() as threads:
        polled, after, runs = [], start, [threads.submit(api.drain), threads.submit(other.drain, "q")]
        while not all(run.done() for run in runs):
            page = other.get("/events", after=after, page_size=1000)
            polled, after = polled + page["events"], page["latest"]
    polled += other.pages("/events", "events", after=after)
    known = len(polled)
    stream = streamed(other, known + 1 + 3_100, headers={"Last-Event-ID": start})
    next(stream)
    api.plan([{"id": f"t{n}"} for n in range(3_100)], "large")

    events = api.pages("/events", "events", page_size=333)
    assert events == next(stream) and events[:known] == polled
    assert api.get("/events", after=events[known + 7]["position"], page_size=2)["events"] == events[known + 8 :][:2]
    for plan in ("p", "q", "large"):
        own = [{name: e[name] for name in e.keys() - {"plan", "position"}} for e in events if e["plan"] == plan]
        assert own == api.events(plan)
    assert api.get("/events", after="7", expect=422)["code"] == "invalid"


@pytest.mark.parametrize("limit", [("--workspace", "red"), ("--plan", "p")])
def test_a_limited_token_gets_only_the_events_of_its_plans(api, server, limit):
    api.plan("A", workspace="red")
    api.plan("A", "q", workspace="blue")
    create = ["token", "create", uuid4().hex, "--role", "viewer", *limit, "--database-url", server.database]
    with Api(api.url, longpole(*create)) as red:
        stream = streamed(red, 5)
        next(stream)
        api.drain("q")
        api.drain()
        assert next(stream) == red.get("/events")["events"] == api.get("/events", workspace="red")["events"]


def test_watch_with_no_plan_notifies_of_every_plan_of_its_workspace(api, tmp_path):
    api.plan(graph("A", A={"needs_approval": True}), "early", workspace="red")
    api.plan(graph("A", A={"needs_approval": True}), "blue", workspace="blue")
    notices = tmp_path / "notices"
    command = [*LONGPOLE, "watch", "--workspace", "red", "--notify", f"cat >> {notices}", "--url", api.url]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment(), **pipes) as watcher:
        try:
            assert "Watching" in watcher.stderr.readline()
            api.plan("A", workspace="red")
            api.drain()
            assert watcher.stdout.readline().split()[1:] == ["p", "plan.created"]
            eventually(lambda: notices.exists() and "p has succeeded" in notices.read_text())
        finally:
            watcher.kill()
    assert "early needs a person" in notices.read_text() and "blue" not in notices.read_text()


def test_metrics_give_the_waits_endings_and_spending_of_a_workspace(api, clock):
    def read():
        samples = (s for family in text_string_to_metric_families(api.get("/metrics")) for s in family.samples)
        own = (s for s in samples if s.labels.pop("workspace", None) == workspace)
        return {(s.name.removeprefix("longpole_"), *s.labels.values()): s.value for s in own}

    workspace = uuid4().hex
    api.plan(graph("A B G", G={"needs_approval": True}), workspace=workspace)
    clock.advance(100)
    assert read()["oldest_ready_seconds",] == pytest.approx(100, abs=30)
    first, second = api.take(2)
    clock.advance(1_000)
    api.on(first, "heartbeat", tokens=900)
    for _ in range(2):
        api.report(first, tokens=700, cost=0.5)
    api.report(second, "failed", tokens=50)
    assert read()["oldest_ready_seconds",] == 0
    api.act("G", "approve")

    found = read()
    assert found["oldest_ready_seconds",] < 30
    assert [found["attempts_total", ending] for ending in ("succeeded", "failed", "expired")] == [1, 1, 0]
    assert (found["tokens_total",], found["cost_dollars_total",]) == (750, 0.5)
    assert [found["attempt_wait_seconds_bucket", bound] for bound in ("60.0", "300.0")] == [0, 2]
    assert [found["attempt_duration_seconds_bucket", bound] for bound in ("900.0", "3600.0")] == [0, 2]
