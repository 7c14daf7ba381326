"""Teams on one service: a token for a workspace sees and changes nothing of the others."""

import json
from collections import defaultdict

import pytest

from tests.api.test_roles import ROUTES, TOOL_CALLS, call_tool, token
from tests.conftest import wipe
from tests.support.harness import Api, Server, graph, new_database, sql
from tests.support.polling import stream

# Every name in the other workspace starts with this.
THEIRS = "zz"
GPU = {"uses": {"gpu": 1}}
TOKENS = {
    "red": ("--role", "admin", "--workspace", "red"),
    "both": ("--role", "planner", "--workspace", "red", "--workspace", "green", "--max-priority", "5"),
}


@pytest.fixture(scope="module")
def shared(postgres):
    database = new_database(postgres)
    tokens = {name: token(database, "create", name, *options) for name, options in TOKENS.items()}
    with Server(database) as server:
        yield server, tokens


@pytest.fixture
def admin(shared):
    wipe(shared[0].database, keep={"tokens"})
    with Api(shared[0].url) as client:
        yield client
    assert '"level": "error"' not in shared[0].log()


@pytest.fixture
def red(shared, admin):
    with Api(admin.url, shared[1]["red"]) as client:
        yield client


@pytest.fixture
def both(shared, admin):
    with Api(admin.url, shared[1]["both"]) as client:
        yield client


@pytest.fixture
def job(admin, red):
    """Of the other workspace. It holds a pool and an agent that red's plan has waited for."""
    admin.put("/pools/gpu", {"capacity": 1})
    admin.put("/agents/ada", {"max_running": 1})
    tasks = graph("zz1 zz2 zz3 A", zz1=GPU | {"priority": 1}, zz2=GPU, zz3={"needs_approval": True})
    admin.plan(tasks, id="zzplan", workspace="zzspace", title="zztitle", priority=1)
    [taken] = admin.take(plan=None, agent="ada")
    red.plan(graph("A", A=GPU))
    assert admin.dispatch()["tasks"] == admin.dispatch(agent="ada")["tasks"] == []
    return taken


def url(path, plan, name="ada"):
    return path.format_map(defaultdict(lambda: "A", id=plan, date="2030-01-01", name=name))


def test_no_route_tells_another_workspaces_plan_from_none_at_all(admin, red, job):
    before = admin.get("/plans/zzplan/export")
    for (method, path), (_, body) in ROUTES.items():
        if "{id}" in path:
            query = {"search": {"q": "z"}, "labels": {"task": "A"}}.get(path.rpartition("/")[2])
            theirs, none = (red.http.request(method, url(path, p), json=body, params=query) for p in ("zzplan", "none"))
            assert (theirs.status_code, theirs.text.replace("zzplan", "none")) == (none.status_code, none.text), path
            assert theirs.status_code in (404, 204), (method, path, theirs.text)
    for _, tool, arguments in TOOL_CALLS:
        if "plan" in arguments:
            assert "plan_not_found" in (text := call_tool(red, tool, arguments | {"plan": "zzplan"}).text) or (
                "invalid" in text
            )
    red.get("/plans/zzplan/events", headers={"Accept": "text/event-stream"}, expect=404)
    red.get("/inbox", plan="zzplan", expect=404)
    assert red.get("/running", plan="zzplan")["attempts"] == []
    red.dispatch("zzplan", expect=404)
    red.dispatch(None, workspace="zzspace", expect=403)
    [refused] = red.dispatch(None, outcomes=[{"lease": job["lease"], "status": "failed"}])["outcomes"]
    assert refused["code"] == "stale_lease"
    assert admin.get("/plans/zzplan/export") == before


def test_no_route_shows_anything_of_another_workspace(admin, red, job):
    replies = {path: red.http.get(url(path, "p")) for method, path in ROUTES if method == "GET"}
    for path in ("/", "/assets/{name}", "/openapi.json", "/docs"):
        replies.pop(path, None)
    for number in (1, 2):
        replies[f"round {number}"] = red.http.get("/plans/p/tasks/A/explain", params={"round": number})
    for fields in ({}, {"plan": "p"}, {"agent": "ada"}):
        replies[f"dispatch {fields}"] = red.http.post("/dispatch", json=fields)
    replies["list_plans"] = call_tool(red, "list_plans", {})
    for arguments in ({}, {"plan": "p"}, *({"plan": "p", "about": each} for each in ("report", "advice", "forecast"))):
        replies[f"explain {arguments}"] = call_tool(red, "explain", arguments)
    assert {name: reply.text for name, reply in replies.items() if THEIRS in reply.text} == {}
    assert all(reply.status_code != 403 for reply in replies.values())

    assert replies["/plans"].json()["total"] == replies["/overview"].json()["total"] == 1
    assert (replies["/overview"].json()["states"], replies["/overview"].json()["waiting"]) == (
        {"active": 1},
        {"gpu": 1},
    )
    assert "longpole_tasks_dispatched" not in replies["/metrics"].text
    assert "in use by another workspace" in replies["dispatch {}"].json()["idle"]["message"]
    [reason] = admin.explain()["by_id"]["A"]["reasons"]
    assert (reason["tasks"], reason["plans"], reason["ahead"]) == (["zz1"], ["zzplan"], {"workspace": "zzspace"})


def test_a_token_for_one_plan_learns_nothing_of_other_workspaces(admin, job):
    with Api(admin.url, admin.post("/plans/p/run-tokens")["token"]) as run:
        for path in ("explain", "report", "tasks/A", "tasks/A/explain", "tasks/A/past"):
            assert THEIRS not in json.dumps(run.get(f"/plans/p/{path}"))
    assert THEIRS in json.dumps(admin.get("/plans/p/report"))


def test_what_a_plan_recorded_before_it_was_moved_stays_behind(admin, red):
    admin.put("/pools/gpu", {"capacity": 1})
    admin.plan(graph("zz1", zz1=GPU), id="zzplan", workspace="zzspace")
    admin.plan(graph("A", A=GPU), workspace="zzspace")
    admin.take(plan="zzplan")
    assert "zzplan" in admin.dispatch()["idle"]["message"]
    admin.patch("/plans/p", {"workspace": "red"})
    assert "zzplan" in json.dumps(admin.get("/plans/p/rounds"))
    seen = red.get("/plans/p/rounds"), red.get("/plans/p/tasks/A/explain", round=1), red.get("/plans/p/report")
    assert THEIRS not in json.dumps(seen)


def test_a_stream_ends_when_its_plan_leaves_the_workspace(admin, red):
    red.plan([])
    with stream(red) as events:
        assert next(events)["type"] == "plan.created"
        admin.patch("/plans/p", {"workspace": "zzspace"})
        assert list(events) == []


def test_it_changes_nothing_that_workspaces_share(admin, red, job):
    for (method, path), (_, body) in ROUTES.items():
        if method != "GET" and path.startswith(("/pools", "/agents")):
            red.call(method, url(path, "p"), body, expect=403)
    red.post("/plans/import", red.get("/plans/p/export") | {"pools": {"gpu": 1, "new": 9}}, id="q", expect=403)
    assert not {"set_pool", "set_agent"} & set(red.get("/actions")["verbs"])


def test_its_plans_stay_in_its_workspaces_and_below_its_priority(admin, red, both):
    assert red.get("/whoami")["workspaces"] == ["red"]
    assert red.plan("A")["workspace"] == "red"
    for fields in ({"workspace": "green"}, {"priority": 1}):
        red.plan("A", id="q", expect=403, **fields)
        red.patch("/plans/p", fields, expect=403)
        red.post("/plans/import", {"id": "q", "tasks": [{"id": "A"}], **fields}, expect=403)
        red.post("/plans/import", {"id": "q", "tasks": [{"id": "A"}]}, update=True)
        red.post("/plans/import", {"id": "q", "tasks": [{"id": "A"}], **fields}, update=True, expect=403)
        red.delete("/plans/q")
    both.plan("A", id="q", expect=422)
    both.plan("A", id="q", workspace="green", priority=5)
    both.patch("/plans/q", {"priority": 6}, expect=403)
    admin.patch("/plans/q", {"priority": 9})
    both.patch("/plans/q", {"priority": 9, "workspace": "red"})


def test_an_import_neither_finds_nor_merges_into_another_workspaces_plan(admin, red):
    file, names = b"- [ ] Write it\n- [ ] Test it\n", {"name": "todo.md", "repository": "shop", "update": True}
    assert admin.post("/plans/import", file, **names)["id"] == "shop"
    first, second = (red.post("/plans/import", file, **names) for _ in range(2))
    assert (first["id"], first["workspace"], first["created"], second["created"]) == ("todo", "red", True, False)
    assert red.post("/plans/import", file, id="shop", **names, expect=409)["code"] == "plan_exists"


def test_the_tokens_that_it_makes_have_its_limits(admin, red, job):
    with Api(admin.url, None) as browser:
        browser.sign_in(red.post("/sign-in-links")["path"])
        assert [plan["id"] for plan in browser.get("/plans")["plans"]] == ["p"]
    pasted = red.http.headers["Authorization"].removeprefix("Bearer ")
    with Api(admin.url, red.post("/sign-in", {"token": pasted})["session"]) as browser:
        assert browser.get("/whoami") == red.get("/whoami")
        assert [plan["id"] for plan in browser.get("/plans")["plans"]] == ["p"]
    with Api(admin.url, red.post("/plans/p/run-tokens")["token"]) as run:
        assert THEIRS not in json.dumps(run.explain())


def test_a_workspace_with_tokens_learns_durations_only_from_itself(shared, admin, red):
    tasks = [{"id": name, "kind": "ocr"} for name in "ABC"]
    admin.plan(tasks, id="zzplan", workspace="zzspace")
    admin.drain("zzplan")
    sql(shared[0].database, "UPDATE longpole.attempts SET started_at = ended_at - interval '9 hours'")
    admin.plan(tasks, id="open")
    red.plan(tasks)
    taught, kept_out = (admin.get(f"/plans/{plan}/forecast")["p50_seconds"] for plan in ("open", "p"))
    assert taught > 8 * 3600 > (kept_out or 0)


def test_revoking_a_token_ends_its_leases_and_spends_no_try(shared, admin):
    admin.put("/pools/gpu", {"capacity": 1})
    admin.plan(graph("A B", A=GPU))
    with Api(admin.url, token(shared[0].database, "create", "gone", "--role", "worker")) as worker:
        [held] = worker.take(lease_seconds=366 * 86_400)
        worker.on(*admin.take(), "delegate", task={})
    assert "2 leases" in token(shared[0].database, "revoke", "gone")
    assert (admin.statuses(), admin.get("/pools/gpu")["in_use"]) == ({"A": "ready", "B": "running"}, 0)
    admin.report(held, expect=409)
    assert "progress" not in admin.get("/plans/p/export")["tasks"][0]


def test_explain_names_who_goes_first(admin, red):
    admin.dispatch(None)
    for name, workspace in ("old", "red"), ("p", "red"), ("zzplan", "zzspace"):
        admin.plan("A B", id=name, workspace=workspace)
    assert "plan old goes first" in red.explain()["summary"]
    assert "goes first" not in red.explain("old")["summary"]
    assert [each["plan"] for each in admin.take(plan=None)] == ["old"]
    assert "the workspace zzspace goes first" in admin.explain("old")["summary"]
    assert "another workspace goes first" in red.explain("old")["by_id"]["B"]["reasons"][0]["message"]
    assert [each["plan"] for each in admin.take(plan=None)] == ["zzplan"]
