"""Sign-in links, browser sessions and the tokens of runs."""

import socket
from concurrent.futures import ThreadPoolExecutor

from tests.support.harness import RAW_HEADERS, Api, eventually, sql


def age(server, interval):
    sql(server.database, "UPDATE longpole.temporary_tokens SET expires_at = expires_at - %s::interval", [interval])


def visit(url, path):
    with Api(url, None) as browser:
        return browser.http.post("/sign-in", json={"token": path.partition("=")[2]}).status_code


def test_a_link_signs_in_one_browser_on_any_replica_until_it_signs_out(api, other):
    path = api.post("/sign-in-links")["path"]
    with Api(api.url, path.partition("=")[2]) as code:
        code.get("/whoami", expect=401)
    with Api(other.url, None) as browser:
        session = browser.sign_in(path)
        assert browser.get("/whoami")["name"] == "root"
        browser.post("/sign-in-links", expect=403)
        assert visit(api.url, path) == 401
        browser.delete("/sign-in")
        browser.get("/whoami", expect=401)
    with Api(other.url, session) as copied:
        copied.get("/whoami", expect=401)


def test_of_many_who_open_a_link_at_once_one_gets_in(api, other):
    path = api.post("/sign-in-links")["path"]
    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(visit, [api.url, other.url] * 3, [path] * 6)) == [200] + [401] * 5


def test_a_link_expires_and_its_row_is_swept(api, server):
    path = api.post("/sign-in-links")["path"]
    age(server, "10 minutes")
    assert visit(api.url, path) == 401
    age(server, "30 days")
    api.post("/sign-in-links")
    assert sql(server.database, "SELECT count(*) FROM longpole.temporary_tokens") == [(1,)]


def test_a_run_token_works_on_its_plan_makes_no_other_and_ends_when_deleted(api, other):
    api.plan("A")
    made = api.post("/plans/p/run-tokens")
    with Api(other.url, made["token"]) as agent:
        assert agent.get("/whoami") == {"name": made["name"], "role": "worker", "plan": "p"}
        agent.post("/plans/p/tasks", {"id": "B"})
        agent.post("/plans/p/run-tokens", expect=403)
        agent.post("/sign-in-links", expect=403)
        agent.post(f"/plans/p/run-tokens/{made['name']}/heartbeat", expect=403)
        api.delete(f"/plans/p/run-tokens/{made['name']}")
        agent.get("/plans/p", expect=401)


def test_a_run_token_reads_its_plan_and_adds_tasks_that_need_approval_and_does_nothing_else(api):
    api.plan("A B")
    with Api(api.url, api.post("/plans/p/run-tokens")["token"]) as agent:

        def refused(tool, **arguments):
            call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
            reply = agent.http.post("/mcp", json=call, headers={"Accept": "application/json, text/event-stream"})
            return "A run token may only" in reply.text

        agent.post("/plans/p/tasks", {"id": "one", "needs_approval": False})
        agent.post("/plans/p/changes", {"add_tasks": [{"id": "two", "depends_on": ["A"]}]})
        assert not refused("edit_plan", plan="p", add_tasks=[{"id": "three"}]) and refused("take_work", plan="p")
        assert all(agent.task(name)["needs_approval"] for name in ("one", "two", "three"))
        edge = {"task": "B", "depends_on": "A"}
        agent.post("/dispatch", {"plan": "p"}, expect=403)
        agent.post("/plans/p/edges", edge, expect=403)
        agent.post("/plans/p/changes", {"add_edges": [edge]}, expect=403)
        agent.post("/plans/p/changes", {"skip_tasks": ["A"]}, expect=403)
        for fields in ({"status": "skipped"}, {"needed_by": ["A"]}, {"priority": 9, "depends_on": ["B"]}):
            agent.post("/plans/p/tasks", {"id": "four", **fields}, expect=403)


def test_a_heartbeat_revives_a_run_token_and_hanging_up_expires_it(api, server):
    api.plan("A")
    made = api.post("/plans/p/run-tokens")
    age(server, "1 minute")
    with Api(api.url, made["token"]) as agent:
        agent.get("/whoami", expect=401)
        with socket.create_connection(("127.0.0.1", server.port)) as run:
            body = '{"wait_seconds": 30}'
            head = f"POST /plans/p/run-tokens/{made['name']}/heartbeat HTTP/1.1\r\n{RAW_HEADERS}"
            run.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            eventually(lambda: agent.http.get("/whoami").status_code == 200)
        eventually(lambda: agent.http.get("/whoami").status_code == 401)
