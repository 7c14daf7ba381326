"""Every route, MCP tool and stream, under every role."""

import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import pytest
from fastapi.routing import iter_route_contexts

from longpole.api import application
from longpole.api.mcp.tools import TOOLS
from longpole.core.model import ROLES
from longpole.service.replica import Replica
from tests.conftest import wipe
from tests.support.harness import Api, Server, graph, longpole, new_database, sql
from tests.support.polling import stream, until_waiting

PLAN, TASK = "/plans/{id}", "/plans/{id}/tasks/{task}"
LEASE = {"lease": "x"}
SERVED = {
    (method, each.path)
    for each in iter_route_contexts(application.rest(Replica("")).routes)
    for method in each.route.methods - {"HEAD"}
}
# The least role that may make each call, and a body that gets as far as the check.
ROUTES = {
    **{(method, path): ("viewer", None) for method, path in sorted(SERVED) if method == "GET"},
    **{("GET", path): ("anyone", None) for path in ("/health", "/ready", "/sign-in", "/", "/docs")},
    **{("GET", path): ("anyone", None) for path in ("/assets/{name}", "/assets/{folder}/{name}")},
    ("DELETE", "/sign-in"): ("anyone", None),
    ("POST", "/sign-in"): ("anyone", {}),
    ("POST", "/sign-in-links"): ("viewer", None),
    ("POST", f"{PLAN}/run-tokens"): ("worker", None),
    ("POST", f"{PLAN}/run-tokens/{{name}}/heartbeat"): ("worker", None),
    ("DELETE", f"{PLAN}/run-tokens/{{name}}"): ("worker", None),
    ("POST", "/markdown"): ("viewer", {"text": ""}),
    ("POST", "/mcp"): ("viewer", {}),
    ("POST", "/dispatch"): ("worker", {"limit": 0}),
    ("POST", f"{TASK}/outcome"): ("worker", LEASE | {"status": "succeeded"}),
    ("POST", f"{TASK}/heartbeat"): ("worker", LEASE),
    ("POST", f"{TASK}/delegate"): ("worker", LEASE | {"task": {}}),
    ("PUT", f"{TASK}/diff"): ("worker", LEASE | {"files": []}),
    ("POST", f"{TASK}/log"): ("worker", LEASE | {"start": 0, "text": ""}),
    **{("GET", f"{TASK}/{name}"): ("planner", None) for name in ("diff", "log")},
    ("POST", f"{TASK}/reclaim"): ("worker", {}),
    ("POST", f"{PLAN}/tasks"): ("worker", {}),
    ("POST", f"{PLAN}/edges"): ("worker", {"task": "A", "depends_on": "B"}),
    ("POST", f"{PLAN}/changes"): ("worker", {}),
    **{("POST", path): ("planner", {}) for path in ("/plans", "/plans/import")},
    ("POST", f"{PLAN}/forecast"): ("viewer", {}),
    **{
        ("POST", f"{PLAN}/{verb}"): ("planner", {})
        for verb in ("freeze", "pause", "resume", "cancel", "retry", "optimize")
    },
    ("POST", f"{PLAN}/refine"): ("planner", {"tasks": []}),
    **{("POST", f"{TASK}/{verb}"): ("planner", {}) for verb in ("retry", "skip", "reopen", "accept")},
    ("POST", f"{TASK}/answer"): ("planner", {"text": "Yes"}),
    **{
        (method, path): ("planner", {})
        for method, path in (("PATCH", PLAN), ("PATCH", TASK), ("PUT", "/agents/{name}"))
    },
    **{
        ("DELETE", path): ("planner", None)
        for path in (PLAN, "/agents/{name}", f"{PLAN}/edges/{{task}}/{{depends_on}}")
    },
    **{("POST", f"{TASK}/{verb}"): ("admin", {}) for verb in ("approve", "reject")},
    ("PUT", "/pools/{name}"): ("admin", {"capacity": 1}),
    ("POST", "/pools/{name}/resume"): ("admin", None),
    ("DELETE", "/pools/{name}"): ("admin", None),
}
ONE = {"plan": "none", "task": "A"}
TOOL_CALLS = [
    ("viewer", "list_plans", {}),
    ("viewer", "explain", ONE),
    ("viewer", "get_task", ONE),
    ("worker", "take_work", {"plan": "none"}),
    ("worker", "heartbeat", ONE | LEASE),
    ("worker", "report", ONE | LEASE | {"status": "failed"}),
    ("worker", "edit_plan", {"plan": "none"}),
    ("worker", "steer", ONE | {"action": "reclaim"}),
    ("planner", "create_plan", {"dry_run": True}),
    ("planner", "import_plan", {"text": ""}),
    *(("planner", "steer", ONE | {"action": verb}) for verb in ("retry", "skip", "reopen", "answer", "accept")),
    *(("planner", "steer", {"plan": "none", "action": verb}) for verb in ("freeze", "pause", "resume", "cancel")),
    *(("admin", "steer", ONE | {"action": verb}) for verb in ("approve", "reject")),
]


def token(database, *args, expect=0):
    return longpole("token", *args, "--database-url", database, expect=expect)


@pytest.fixture(scope="module")
def guarded(postgres):
    database = new_database(postgres)
    tokens = {role: token(database, "create", f"the-{role}", "--role", role) for role in ROLES}
    with Server(database) as server:
        yield server, tokens


@pytest.fixture
def clients(guarded):
    """By role. The role None shows no token."""
    server, tokens = guarded
    wipe(server.database, keep={"tokens"})
    found = {role: Api(server.url, tokens.get(role)) for role in (None, *ROLES)}
    yield found
    for client in found.values():
        client.http.close()


def filled(path, plan):
    return path.format_map(defaultdict(lambda: "A", id=plan, date="2030-01-01"))


def call_tool(client, tool, arguments):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    return client.http.post("/mcp", json=call, headers={"Accept": "application/json, text/event-stream"})


def refusal(role, least):
    if least == "anyone" or (role and ROLES.index(role) >= ROLES.index(least)):
        return None
    return 403 if role else 401


def test_the_tables_cover_every_route_tool_and_action():
    assert ROUTES.keys() == SERVED
    assert {tool for _, tool, _ in TOOL_CALLS} == TOOLS.keys()
    actions = set(get_args(TOOLS["steer"].arguments.model_fields["action"].annotation))
    assert {arguments["action"] for _, tool, arguments in TOOL_CALLS if tool == "steer"} == actions


@pytest.mark.parametrize("role", [None, *ROLES])
def test_each_call_is_open_to_its_role_and_those_above(clients, role):
    http = clients[role].http
    for (method, path), (least, body) in ROUTES.items():
        url = filled(path, "none")
        for query in ("", "?x=1"):  # with a query, the workers' calls take the long way
            status = http.request(method, url + query, json=body).status_code
            assert (status if status in (401, 403) else None) == refusal(role, least), (method, path)
    for least, tool, arguments in TOOL_CALLS:
        reply = call_tool(clients[role], tool, arguments)
        status = 403 if "needs the role" in reply.text else reply.status_code
        assert status == (refusal(role, least) or 200), (tool, arguments)
    clients["admin"].plan([])
    with http.stream("GET", "/plans/p/events", headers={"Accept": "text/event-stream"}) as reply:
        assert reply.status_code == (refusal(role, "viewer") or 200)


def test_a_token_limited_to_a_plan_learns_and_changes_nothing_of_another_by_any_call(guarded, clients):
    admin = clients["admin"]
    admin.plan("A B", id="mine")
    admin.plan(graph("A B gate", gate={"needs_approval": True}), id="theirs", priority=9)
    [job] = admin.take(plan="theirs", agent="A")
    before = admin.get("/plans/theirs/export")
    secret = token(guarded[0].database, "create", "limited", "--role", "admin", "--plan", "mine")
    with Api(admin.url, secret) as limited:
        assert limited.get("/whoami") == {"name": "limited", "role": "admin", "plan": "mine"}
        for (method, path), (least, body) in ROUTES.items():
            reply = limited.http.request(method, filled(path, "theirs"), json=body)
            changes = (
                method != "GET"
                and least != "anyone"
                and path not in ("/dispatch", "/mcp", "/sign-in-links", "/markdown")
            )
            if changes or "{id}" in path or path == "/metrics":
                assert reply.status_code == 403, (method, path)
            assert '"theirs"' not in reply.text, (method, path)
        for _, tool, arguments in TOOL_CALLS:
            reply = call_tool(limited, tool, arguments | ({"plan": "theirs"} if "plan" in arguments else {}))
            assert "limited to the plan" in reply.text or (tool == "list_plans" and "theirs" not in reply.text), tool
        limited.get("/running", plan="theirs", expect=403)
        limited.get("/plans/theirs/events", headers={"Accept": "text/event-stream"}, expect=403)
        limited.dispatch("theirs", expect=403)
        limited.dispatch("mine", outcomes=[{"lease": job["lease"], "status": "failed"}], expect=403)
        limited.on(job | {"plan": "mine"}, "outcome", status="failed", expect=409)
        assert [each["plan"] for each in limited.take(5, plan=None)] == ["mine", "mine"]
        assert [each["plan"] for each in limited.get("/running")["attempts"]] == ["mine", "mine"]
        assert admin.get("/plans/theirs/export") == before

        for task in "AB":
            limited.act(task, "reclaim", "mine")
        admin.delete("/plans/mine")
        admin.plan("A", id="mine")
        limited.get("/plans/mine", expect=401)


DONE = {"status": "done_elsewhere", "evidence": "trust me"}
PAST_A_GATE = {
    "clearing needs_approval": ("PATCH", "/tasks/gate", {"needs_approval": False}),
    "clearing it in changes": ("POST", "/changes", {"update_tasks": [{"id": "gate", "needs_approval": False}]}),
    "clearing the default": ("PATCH", "", {"defaults": {}}),
    "overriding the default": ("POST", "/tasks", {"needs_approval": False}),
    "adding gated work as done": ("POST", "/tasks", {"status": "succeeded"}),
    "finishing it elsewhere": ("POST", "/tasks/gate/outcome", DONE),
    "finishing what it holds back": ("POST", "/tasks/after/outcome", DONE),
    "revoking the edge": ("DELETE", "/edges/after/gate", None),
    "revoking an edge further down": ("DELETE", "/edges/last/after", None),
    "replacing prerequisites": ("PATCH", "/tasks/after", {"depends_on": []}),
    "bypassing it": ("POST", "/tasks/gate/skip", {"bypass": True}),
    "raising the budget": ("PATCH", "", {"token_budget": 11}),
    "dropping the budget": ("PATCH", "", {"token_budget": None}),
    "leaving a pool": ("PATCH", "/tasks/last", {"uses": {}, "milestone": True}),
}


@pytest.mark.parametrize("way", PAST_A_GATE)
def test_only_an_admin_gets_past_a_gate_by(clients, way):
    admin, (method, path, body) = clients["admin"], PAST_A_GATE[way]
    admin.put("/pools/opus", {"capacity": 1})
    free = {"needs_approval": False}
    tasks = graph("gate after:gate last:after", after=free, last=free | {"uses": {"opus": 1}})
    admin.plan(tasks, token_budget=10, defaults={"needs_approval": True})
    before = admin.get("/plans/p/export")
    for role in ("worker", "planner"):
        assert clients[role].call(method, f"/plans/p{path}", body, expect=403)["code"] == "forbidden"
    assert admin.get("/plans/p/export") == before
    admin.call(method, f"/plans/p{path}", body)


def test_a_file_or_a_snapshot_gets_a_planner_past_no_gate_either(clients):
    planner, admin = clients["planner"], clients["admin"]

    def file(status):
        return {"tasks": [{"id": 1, "title": "Deploy", "status": status}]}

    planner.post("/plans/import", file("review"), id="p")
    for status in ("pending", "done"):
        planner.post("/plans/import", file(status), id="p", update=True, expect=403)
    admin.act("1", "approve")
    snapshot = admin.get("/plans/p/export")
    planner.post("/plans/import", snapshot | {"pools": {"new": 99}}, id="q", expect=403)
    for client, name, gated in (planner, "q", True), (admin, "r", False):
        client.post("/plans/import", snapshot, id=name)
        assert client.task("1", name)["awaiting_approval"] is gated


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/tasks/A", {"description": "Something else"}),
        ("/tasks/A", {"depends_on": []}),
        ("", {"defaults": {"writes": ["/"]}}),
    ],
)
def test_a_planners_edit_of_an_approved_task_needs_approval_again(clients, path, body):
    clients["admin"].plan(graph("tests A:tests", A={"needs_approval": True}))
    clients["admin"].act("A", "approve")
    clients["planner"].patch(f"/plans/p{path}", body)
    assert clients["planner"].task("A")["awaiting_approval"]


@pytest.mark.parametrize(("path", "kept"), [("", False), ("/tasks/outer", False), ("/tasks/other", True)])
def test_a_planners_edit_of_an_approved_tasks_context_needs_approval_again(clients, path, kept):
    admin, gate = clients["admin"], {"needs_approval": True, "group": "inner"}
    admin.plan(graph("other outer inner A", inner={"group": "outer"}, A=gate))
    admin.act("A", "approve")
    admin.patch(f"/plans/p{path}", {"description": "Use the test database."})
    assert admin.task("A")["approved"]
    clients["planner"].patch(f"/plans/p{path}", {"description": "Use the live database."})
    assert admin.task("A")["approved"] == kept


def test_a_gate_added_to_the_defaults_holds_a_task_that_is_reopened(clients):
    clients["admin"].plan(graph("A", A={"status": "succeeded"}))
    clients["admin"].patch("/plans/p", {"defaults": {"needs_approval": True}})
    assert clients["planner"].act("A", "reopen")["awaiting_approval"]


def test_a_worker_only_adds_and_reclaims_only_what_its_token_took_and_events_say_who(clients):
    worker, planner = clients["worker"], clients["planner"]
    planner.plan("A B C")
    planner.take()
    worker.take()
    worker.post("/plans/p/changes", {"skip_tasks": ["C"]}, expect=403)
    worker.act("C", "outcome", expect=403, **DONE)
    worker.act("A", "reclaim", expect=403)
    worker.act("B", "reclaim")
    actors = [(event["type"], event["actor"]) for event in worker.events() if event["type"] != "task.ready"]
    assert actors == [
        ("plan.created", "the-planner"),
        ("task.dispatched", "the-planner"),
        ("task.dispatched", "the-worker"),
        ("attempt.reclaimed", "the-worker"),
    ]


def test_a_key_belongs_to_its_token(clients):
    clients["admin"].plan("A B")
    assert [clients[role].take(key="k")[0]["id"] for role in ("worker", "planner", "worker")] == ["A", "B", "A"]


def test_revoking_a_token_ends_its_streams_and_waits(database):
    with Server(database) as server, Api(server.url) as admin:
        admin.plan([])
        secret = token(database, "create", "ci", "--role", "worker")
        token(database, "create", "ci", "--role", "admin", expect=1)
        assert secret not in json.dumps(sql(database, "SELECT t::text FROM longpole.tokens t"))
        with Api(server.url, secret) as worker, stream(worker) as events, ThreadPoolExecutor() as pool:
            assert next(events)["type"] == "plan.created"
            waiter = pool.submit(worker.dispatch, wait_seconds=60, expect=401)
            until_waiting(worker, 1)
            token(database, "revoke", "ci")
            assert list(events) == []  # the stream ends
            assert waiter.result(30)["code"] == "unauthorized"
            worker.get("/plans", expect=401)
        assert token(database, "list").split("\t")[:2] == ["ci", "worker"]


@pytest.mark.parametrize("onto", ["gate", "joined"])
@pytest.mark.parametrize("way", ["task", "edge", "outcome"])
def test_a_new_prerequisite_from_anyone_but_an_admin_needs_approval_again(clients, way, onto):
    admin, worker = clients["admin"], clients["worker"]
    admin.plan(graph("A B joined:A gate:joined", joined={"milestone": True}, gate={"needs_approval": True}))
    admin.act("gate", "approve")
    admin.post("/plans/p/tasks", {"needed_by": [onto]})
    assert admin.task("gate")["approved"]
    if way == "task":
        worker.post("/plans/p/tasks", {"needed_by": [onto]})
    elif way == "edge":
        worker.post("/plans/p/edges", {"task": onto, "depends_on": "B"})
    else:
        worker.report(*worker.take(), add_tasks=[{"needed_by": [onto]}])
    assert admin.task("gate")["awaiting_approval"]


def test_a_worker_cannot_add_a_skipped_task(clients):
    clients["admin"].plan("A")
    clients["worker"].post("/plans/p/tasks", {"status": "skipped", "needed_by": ["A"]}, expect=403)
    assert clients["admin"].statuses() == {"A": "ready"}


@pytest.mark.parametrize("edit", [{"description": "Something else"}, {"writes": ["/"]}, {"depends_on": ["B"]}])
def test_approve_refuses_a_task_that_is_not_as_it_was_seen(clients, edit):
    admin = clients["admin"]
    admin.plan(graph("A B", A={"needs_approval": True}))
    [seen] = admin.get("/inbox")["items"]
    assert seen["digest"] == admin.task("A")["digest"]
    clients["planner"].patch("/plans/p/tasks/A", edit)
    assert admin.act("A", "approve", digest=seen["digest"], expect=409)["code"] == "task_changed"
    assert admin.act("A", "approve", digest=admin.task("A")["digest"])["approved"]


@pytest.mark.parametrize("above", ["failed", "skipped", "stranded"])
def test_a_worker_cannot_make_a_task_wait_for_one_that_will_not_run(clients, above):
    admin, worker = clients["admin"], clients["worker"]
    admin.plan("failed mine skipped stranded:skipped theirs:mine")
    admin.act("skipped", "skip")
    jobs = {job["id"]: job for job in worker.take(2)}
    worker.report(jobs["failed"], "failed")
    worker.post("/plans/p/edges", {"task": "theirs", "depends_on": above}, expect=403)
    between = {"id": "between", "depends_on": [above], "needed_by": ["theirs"]}
    worker.post("/plans/p/tasks", between, expect=403)
    worker.report(jobs["mine"], add_tasks=[between], expect=403)
    assert worker.report(jobs["mine"], add_tasks=[{"depends_on": [above]}])["now_ready"] == ["theirs"]
    clients["planner"].post("/plans/p/tasks", between)


@pytest.mark.parametrize("path", ["/plans/p", "/plans/p/tasks/G"])
def test_approve_refuses_a_task_whose_context_is_not_as_it_was_seen(clients, path):
    admin = clients["admin"]
    admin.plan(graph("gate G:gate", gate={"needs_approval": True, "group": "G"}, G={"milestone": True}))
    seen = admin.task("gate")["digest"]
    clients["planner"].patch(path, {"description": "Do something else"})
    assert admin.act("gate", "approve", digest=seen, expect=409)["code"] == "task_changed"
