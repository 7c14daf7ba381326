import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from longpole.api.mcp.tools import TOOLS, Steering
from longpole.core.model import ROLES
from longpole.core.permissions import ROLE_FOR
from longpole.service import tokens
from longpole.service.replica import Replica
from tests.support.harness import AUTHORIZATION, RAW_HEADERS, Api, Server, eventually, graph, ids

HEADERS = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}


def message(tool, arguments):
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}


def call(api, tool, headers=HEADERS, **arguments):
    """The tool's reply, or the text of its refusal."""
    result = api.post("/mcp", json.dumps(message(tool, arguments)).encode(), headers=headers)["result"]
    text = result["content"][0]["text"]
    return text if result.get("isError") else json.loads(text)


def waiters(api, number):
    lines = api.get("/metrics").splitlines()
    return any(line.startswith("longpole_wait") and line.endswith(f" {number}.0") for line in lines)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_sdks_client_plans_and_drains(api, mode):
    async def work():
        async with (
            httpx2.AsyncClient(headers=AUTHORIZATION, trust_env=False) as http,
            Client(streamable_http_client(f"{api.url}/mcp", http_client=http), mode=mode) as client,
        ):

            async def use(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                assert not result.is_error, result
                return json.loads(result.content[0].text)

            listed = (await client.list_tools()).tools
            assert len(listed) <= 10 and sum(len(tool.model_dump_json(exclude_none=True)) for tool in listed) < 13_000
            await use("create_plan", id="p", tasks=graph("A B:A D:A"))
            await use("edit_plan", plan="p", add_tasks=[{"id": "C", "depends_on": ["B"]}])
            jobs = []
            while (found := await use("take_work", plan="p", agent="me"))["tasks"]:
                jobs += found["tasks"]
                held = {"plan": "p", "task": jobs[-1]["id"], "lease": jobs[-1]["lease"]}
                assert (await use("heartbeat", **held))["stop"] is False
                await use("report", **held, status="succeeded", output={"empty": [], "no": False})
            assert found["idle"]["state"] == "finished"
            return jobs

    jobs = asyncio.run(work())
    assert ids(jobs)[:2] == ["A", "B"] and api.get("/plans/p")["state"] == "succeeded"
    assert jobs[1]["inputs"] == {"A": {"empty": [], "no": False}}


def test_a_model_can_import_find_the_hold_up_and_steer_past_it(api):
    text = "## T1: Schema (in progress)\n\n## T2: Storage\n- Depends on: T1\n"
    assert "held" in [note["kind"] for note in call(api, "import_plan", id="p", text=text)["notes"]]
    assert call(api, "list_plans")["plans"][0]["counts"] == {"ready": 1, "blocked": 1}
    assert call(api, "take_work")["idle"]["state"] == "needs_person"
    assert call(api, "explain", plan="p")["tasks"][0]["reasons"][0]["code"] == "awaiting_approval"
    assert all(
        isinstance(call(api, "explain", plan="p", about=each), dict) for each in ("forecast", "advice", "report")
    )
    assert ids(call(api, "explain", plan="p", task="T2")["root_blockers"]) == ["T1"]
    call(api, "steer", plan="p", task="T1", action="approve")
    assert call(api, "get_task", plan="p", task="T1")["approved"]
    assert call(api, "steer", plan="p", task="T1", action="skip", bypass=True)["now_ready"] == ["T2"]
    assert call(api, "steer", plan="p", action="pause")["state"] == "paused"


def test_the_reason_for_retrying_a_whole_plan_reaches_the_next_attempt(api):
    api.plan("A")
    api.report(*api.take(), "failed")
    call(api, "steer", plan="p", action="retry", reason="The key is renewed.")
    assert [note["text"] for note in api.take()[0]["notes"]] == ["The key is renewed."]


def test_a_question_and_a_review_go_from_worker_to_person_and_back(api):
    def take():
        [job] = call(api, "take_work", plan="p")["tasks"]
        return job, {"plan": "p", "task": "A", "lease": job["lease"]}

    api.plan("A")
    assert call(api, "explain")["items"] == []
    _, held = take()
    call(api, "heartbeat", **held, progress="Reading", tokens=40)
    assert call(api, "explain", plan="p")["tasks"][0]["progress"] == "Reading"
    call(api, "report", **held, status="released", question="Which colour?", cost=0.25)
    [item] = call(api, "explain")["items"]
    assert (item["task"], item["reason"]["action"]["verb"]) == ("A", "answer")
    answer = {"plan": "p", "task": "A", "action": "answer"}
    assert "text" in call(api, "steer", **answer)
    assert call(api, "steer", **answer, text="Blue.", attempt=0).startswith("task_changed")
    call(api, "steer", **answer, text="Blue.", attempt=item["attempt"], question=item["reason"]["question"])
    job, held = take()
    assert [note["text"] for note in job["notes"]] == ["Which colour?", "Blue."]
    call(api, "report", **held, status="released", question="Is it right?", review=True)
    call(api, "steer", plan="p", task="A", action="accept")
    assert take()[0]["notes"][-1]["kind"] == "accepted" and call(api, "get_task", plan="p", task="A")["cost"] == 0.25


@pytest.mark.parametrize(
    "tool, arguments, words",
    [
        ("take_works", {}, "Did you mean 'take_work'"),
        ("explain", {"plan": "nope"}, "Call list_plans"),
        ("create_plan", {"tasks": [{"id": "A", "dependencies": []}]}, "Did you mean 'depends_on'"),
        ("create_plan", {"tasks": graph("A:B B:A")}, "cycle"),
        ("create_plan", {"title": "a\0b"}, "NUL"),
        ("create_plan", {"tasks": [{"id": "A", "metadata": {"x": float("nan")}}]}, "not valid JSON"),
        ("create_plan", {"tasks": [{"id": "A", "metadata": {"x": json.loads("[" * 70 + "]" * 70)}}]}, "64 deep"),
        ("import_plan", {"text": "- [ ] A", "update": "yes"}, "boolean"),
        ("take_work", {"wait_seconds": 61}, "60"),
        ("take_work", {"idempotency_key": "k"}, "needs `agent`"),
        ("steer", {"plan": "p", "action": "retry", "task": "A", "bypass": True}, "does not go with"),
        ("steer", {"plan": "p", "action": "skip"}, "needs a `task`"),
        ("steer", {"plan": "p", "action": "cancel", "task": "A"}, "whole plan"),
    ],
)
def test_a_refusal_tells_the_model_what_to_change(api, tool, arguments, words):
    assert words in call(api, tool, **arguments)
    assert api.get("/plans")["total"] == 0


def test_a_body_may_be_as_large_as_over_rest_and_no_larger(api):
    tasks = [{"id": n, "description": "x" * 250_000} for n in range(20)]
    assert call(api, "create_plan", tasks=tasks)["counts"] == {"ready": 20}
    assert api.post("/mcp", b" " * (64 * 2**20 + 1), headers=HEADERS, expect=413)["code"] == "too_large"
    assert "Did you mean 'tasks'" in call(api, "create_plan", task=tasks)
    api.post("/mcp", message("list_plans", {}) | {"id": "x" * 2_000_000}, headers=HEADERS, expect=413)
    api.post("/mcp", b"[" * 2_000_000, headers=HEADERS, expect=422)


def test_a_waiting_worker_gets_work_as_it_appears(api):
    api.plan("A B:A")
    [job] = api.take()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(call, api, "take_work", wait_seconds=60)
        eventually(lambda: waiters(api, 1))
        api.report(job)
        assert ids(waiting.result()["tasks"]) == ["B"]


@pytest.mark.parametrize("way", ["hangs up", "cancels"])
def test_a_client_that_gives_up_waiting_takes_no_task(api, server, way):
    api.plan("A B:A")
    [job] = api.take()
    body = json.dumps(message("take_work", {"wait_seconds": 60}))
    head = "".join(f"{name}: {value}\r\n" for name, value in (HEADERS | {"Content-Length": len(body)}).items())
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(f"POST /mcp HTTP/1.1\r\n{RAW_HEADERS}{head}\r\n{body}".encode())
        eventually(lambda: waiters(api, 1))
        if way == "cancels":
            notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
            assert api.http.post("/mcp", json=notice, headers=HEADERS).status_code == 202
        else:
            client.close()
        eventually(lambda: waiters(api, 0))
        api.report(job)
        assert [(job["id"], job["attempt"]) for job in api.take()] == [("B", 1)]


def test_every_field_has_one_type_and_a_worker_needs_no_tool_that_asks_for_approval(api):
    def types(schema):
        yield schema.get("type")
        for part in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
            yield from types(part)

    listed = api.post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, headers=HEADERS)["result"]["tools"]
    found = {each for tool in listed for each in types(tool["inputSchema"])}
    assert found == {"object", "array", "string", "integer", "number", "boolean"}
    assert [tool["name"] for tool in listed if tool["annotations"].get("destructiveHint", True)] == ["steer"]


def test_take_work_repeated_with_its_key_gives_the_same_task_to_the_same_agent_only(api):
    api.plan("A B C")
    first, again, other = (call(api, "take_work", agent=name, idempotency_key="k")["tasks"] for name in "aab")
    assert first == again and ids(first + other) == ["A", "B"]
    assert api.statuses() == {"A": "running", "B": "running", "C": "ready"}


def test_tokens_and_roles_hold_under_any_host_and_a_waiter_does_not_outlast_the_service(database):
    with Server(database, "--log-level", "debug", LONGPOLE_TOKEN="admin-secret") as server:
        with Api(server.url, None) as stranger:
            stranger.post("/mcp", message("list_plans", {}), headers=HEADERS, expect=401)
        minted = {role: mint(database, role) for role in ROLES[:-1]}
        for role, token in minted.items():
            with Api(server.url, token) as api:
                above = ROLES[ROLES.index(role) + 1 :]
                for name, tool in TOOLS.items():
                    assert str(call(api, name)).startswith("forbidden") == (tool.role in above), (role, name)
                for action in get_args(Steering.model_fields["action"].annotation):
                    needed = ROLE_FOR[action]
                    assert call(api, "steer", plan="p", action=action).startswith("forbidden") == (needed in above)
        with Api(server.url, "admin-secret") as api, ThreadPoolExecutor() as pool:
            api.plan("A B:A")
            [job] = call(api, "take_work", headers=HEADERS | {"Host": "longpole:8000"})["tasks"]
            assert "invalid" in call(api, "report", plan="p", task="A", lease=job["lease"], status="done")
            waiting = pool.submit(call, api, "take_work", wait_seconds=60)
            eventually(lambda: waiters(api, 1))
            server.process.terminate()
            assert waiting.result()["idle"]["state"] == "waiting"
        server.process.wait(15)
        log = server.log()
        assert "/mcp" in log and '"error"' not in log
        assert not [secret for secret in (job["lease"], "admin-secret", *minted.values()) if secret in log]


def mint(database, role):
    async def create():
        replica = Replica(database)
        async with replica.db.pool:
            return await tokens.create(replica.db, role, role)

    return asyncio.run(create())


def test_a_model_grows_a_pipeline_reads_its_inputs_and_result_and_interrupts_it(api):
    def take():
        [job] = call(api, "take_work", plan="p")["tasks"]
        return job, {"plan": "p", "task": job["id"], "lease": job["lease"]}

    call(api, "create_plan", id="p", tasks=graph("planner join:planner"), defaults={"timeout_seconds": 600})
    _, held = take()
    search = {"id": "search", "allow_failure": True, "needed_by": ["join"]}
    assert "already has a task" in call(api, "report", **held, status="succeeded", add_tasks=[search, {"id": "join"}])
    for repeat in (None, True):
        assert call(api, "report", **held, status="succeeded", output=[], add_tasks=[search]).get("repeat") is repeat
    call(api, "report", **take()[1], status="failed", error="Down")
    job, held = take()
    given = {"inputs": {"planner": []}, "failed_inputs": {"search": "Down"}}
    assert job.items() >= (given | {"timeout_seconds": 600}).items()
    assert call(api, "explain", plan="p", task="join", about="inputs") == given | {"total": 2}
    assert "`task`" in call(api, "explain", plan="p", about="inputs")

    call(api, "report", **held, status="succeeded", output={"found": None}, add_tasks=[{"id": "again"}])
    _, held = take()
    assert "`interrupt`" in call(api, "steer", plan="p", action="pause", interrupt=True)
    call(api, "steer", plan="p", action="cancel", interrupt=True)
    assert call(api, "heartbeat", **held)["stop"]
    call(api, "report", **held, status="released")
    result = {"state": "cancelled", "outputs": {"join": {"found": None}}, "failed": {"search": "Down"}, "total": 2}
    assert call(api, "explain", plan="p", about="result") == result
