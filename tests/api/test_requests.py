"""Conventions, limits and bad input."""

import json
import socket

import pytest

from tests.support.harness import RAW_HEADERS, graph, ids

KIB_256 = 256 * 1024


def test_curl_needs_no_content_type_and_an_empty_body_is_an_empty_object(api):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    api.post("/plans", b'\xef\xbb\xbf{"id": 7, "tasks": [{"id": 1}, {"id": "2", "depends_on": ["1"]}]}', headers=form)
    assert ids(api.post("/dispatch", b"")["tasks"]) == ["1"]
    assert api.task(2, plan=7)["depends_on"] == ["1"]


def test_errors_are_problem_details(api):
    for method, path, status in ("GET", "/nowhere", 404), ("PUT", "/dispatch", 405), ("GET", "/plans/%00", 404):
        reply = api.http.request(method, path)
        assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json")
        assert reply.json().keys() >= {"type", "title", "status", "code", "detail"}


@pytest.mark.parametrize(
    ("path", "body", "hint"),
    [
        ("/plans", {"tasks": [{"id": "A", "dependencies": []}]}, "Did you mean 'depends_on'?"),
        ("/plans", {"defaults": {"retrys": 1}}, "Did you mean 'retries'?"),
        ("/plans", {"tasks": [{"id": "Alpha"}, {"id": "B", "depends_on": ["alpha"]}]}, "Did you mean 'Alpha'?"),
        ("/plans?dryrun=true", {}, "Did you mean 'dry_run'?"),
        ("/dispatch", {"outcomes": [{"leas": "x", "status": "failed"}]}, "Did you mean 'lease'?"),
    ],
)
def test_an_unknown_name_is_refused_with_the_nearest_known_one(api, path, body, hint):
    assert hint in api.post(path, body, expect=422)["detail"]


@pytest.mark.parametrize(
    "task",
    [
        *(json.dumps({"id": name}) for name in ("", ".", "..", "a/b", "a\n", "\x7f", "x" * 201, 1.5, True, 2**64)),
        '{"id": "A", "title": "\\u0000"}',
        '{"id": "A", "description": "\\ud800"}',
        '{"id": "A", "estimate_seconds": NaN}',
        '{"id": "A", "estimate_seconds": 1e999}',
        '{"id": "A", "metadata": {"x": 1e999}}',
        '{"id": "A", "priority": 1%s}' % ("0" * 5000),
        '{"id": "A", "complexity": 11}',
        '{"id": "A", "writes": [""]}',
        '{"id": "A", "metadata": {"x": %s}}' % ("[" * 61 + "]" * 61),
        "[" * 100_000,
    ],
    ids=lambda task: task[:40],
)
def test_a_bad_value_is_a_422_that_stores_nothing(api, task):
    assert api.post("/plans", b'{"tasks": [%s]}' % task.encode(), expect=422)["code"] == "invalid"
    assert api.get("/plans")["total"] == 0


def test_values_at_the_limits_are_kept_whole(api):
    nested = json.loads("[" * 60 + '"\\u0000[[[[[["' + "]" * 60)
    task = {"id": "界" * 200, "description": "x" * KIB_256, "metadata": {"x": nested, "big": 10**30}}
    api.plan([task | {"writes": ["界" * 341]}], workspace="😀" * 200)
    [job] = api.take(1000)
    assert {name: job[name] for name in task} == task
    api.report(job, output="x" * (KIB_256 - 2))
    assert len(api.task(task["id"])["output"]) == KIB_256 - 2
    assert api.post("/plans/import", api.get("/plans/p/export"), id="copy")["state"] == "succeeded"


def test_values_past_the_limits_are_refused(api):
    api.plan(graph("A", A={"description": "x" * (KIB_256 + 1)}), expect=413)
    api.plan(graph("A", A={"metadata": {"x": "x" * KIB_256}}), expect=413)
    api.plan([{"id": n} for n in range(200_001)], expect=413)
    first = [str(n) for n in range(1000)]
    api.plan([{"id": n} for n in first] + [{"id": f"b{n}", "depends_on": first} for n in range(1001)], expect=413)
    api.plan("A")
    api.dispatch(limit=1001, expect=422)
    api.dispatch(wait_seconds=61, expect=422)
    api.get("/plans", page_size=1001, expect=422)
    api.get("/plans/p/explain", cursor="nonsense", expect=422)
    api.report(api.take()[0], output="x" * KIB_256, expect=413)


def test_a_body_past_64_mib_is_refused_before_it_is_sent_or_as_it_streams(api, server):
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(f"POST /plans HTTP/1.1\r\n{RAW_HEADERS}Content-Length: {64 * 2**20 + 1}\r\n\r\n".encode())
        assert client.recv(100).startswith(b"HTTP/1.1 413")
    assert api.http.post("/plans", content=(b" " * 2**20 for _ in range(65))).status_code == 413
    assert api.http.post("/plans", content=b"{}".ljust(64 * 2**20)).status_code == 201


def test_the_api_reference_has_examples_that_work(api):
    schemas = api.get("/openapi.json")["components"]["schemas"]
    api.post("/plans", schemas["PlanIn"]["examples"][0])
    api.post("/plans/upload/changes", schemas["Changes"]["examples"][0])
    assert ids(api.post("/dispatch", schemas["Dispatch"]["examples"][0])["tasks"]) == ["A"]


@pytest.mark.parametrize("number", [-(2**31 - 1), 2**31 - 1])
def test_no_cursor_overflows(api, number):
    api.plan("A B:A")
    lists = {"tasks": 1, "events": 1, "rounds": 1, "days/2100-01-01": 1, "batches": 2, "edges": 3, "explain": 5}
    for path, parts in lists.items():
        status = {"status": "ready"} if path == "tasks" else {}
        assert "total" in api.get(f"/plans/p/{path}", cursor="_".join([str(number)] * parts), **status)
