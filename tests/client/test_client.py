import asyncio
import inspect
import pkgutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from importlib import import_module

import pytest
from pydantic import TypeAdapter

import longpole
import longpole.schemas
from longpole.client.requests import is_time
from longpole.core import limits
from longpole.core.account.report import Report
from tests.support.harness import environment, graph, ids

SCHEMAS = {
    name: value
    for module in pkgutil.iter_modules(longpole.schemas.__path__, "longpole.schemas.")
    for name, value in vars(import_module(module.name)).items()
    if getattr(value, "__module__", None) == module.name
}
CALLS = {name for name in vars(longpole.Client) if not name.startswith("_")}


def declared_type(call):
    annotation = inspect.signature(getattr(longpole.Client, call)).return_annotation
    return TypeAdapter(eval(annotation.replace("Iterator[", "list["), SCHEMAS | {"Report": Report}))


class Checked:
    """A client that checks each reply against the type that its method declares."""

    def __init__(self, client):
        self.client, self.called = client, set()

    def __getattr__(self, name):
        def call(*args, **options):
            self.called.add(name)
            reply = getattr(self.client, name)(*args, **options)
            reply = asyncio.run(reply) if inspect.iscoroutine(reply) else reply
            reply = list(reply) if inspect.isgenerator(reply) else reply
            assert declared_type(name).validate_python(reply, extra="forbid") == reply
            return reply

        return call


def test_every_call_works_and_its_reply_has_the_declared_type(client):
    c, odd = Checked(client), "a b?#%é"
    c.set_pool("opus", 1)
    assert c.resume_pool("opus")["paused_until"] is None
    c.set_agent("critic", capabilities=["review"])
    assert ([pool["name"] for pool in c.pools()], [agent["name"] for agent in c.agents()]) == (["opus"], ["critic"])
    c.create_plan(graph("A B:A G", G={"needs_approval": True}), id=odd, state="draft")
    assert c.control_plan(odd, "freeze")["state"] == "active"
    assert c.update_plan(odd, title="Shop")["title"] == c.plan(odd)["title"] == "Shop"
    assert c.change(odd, add_tasks=[{"id": "C"}], add_edges=[{"task": "C", "depends_on": "B"}])["added"] == ["C"]
    c.add_task(odd, id=odd, depends_on=["C"])
    assert c.update_task(odd, odd, metadata={"due_at": "soon"})["metadata"] == {"due_at": "soon"}
    c.add_edge(odd, "B", "G", reason="first")
    c.revoke_edge(odd, "B", "G")
    assert [edge["revoked"] for edge in c.edges(odd, task="B", include_revoked=True)] == [False, True]

    [job] = c.dispatch(odd)["tasks"]
    c.store_diff(job, "diff --git a/x b/x\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n")
    assert [file["path"] for file in c.diff(odd, "A")["files"]] == ["x"]
    assert c.append_log(job, "Reading", 0) == len(c.log(odd, "A")["text"]) == 7
    c.report(c.delegate(job, agent="critic", title="Review"), "succeeded")
    assert c.heartbeat(job)["lease_expires_at"] > c.task(odd, "A")["created_at"]
    assert c.explain(odd)["counts"]["running"] == 1
    assert ids(c.explain_task(odd, "C")["root_blockers"]) == ["A"]
    c.reclaim(odd, "A", attempt=1)
    c.report(*c.dispatch(odd)["tasks"], "released", question="Which?")
    assert [item["task"] for item in c.inbox()["items"]] == ["A", "G"]
    c.answer(odd, "A", "This", question="Which?")
    c.report(*c.dispatch(odd)["tasks"], "released", question="Good?", review=True)
    assert c.accept(odd, "A", attempt=3)["notes"][-1]["kind"] == "accepted"
    c.report(*c.dispatch(odd)["tasks"], "failed", error="no")
    assert c.retry_plan(odd)["retried"] == ["A"]
    c.skip(odd, "A")
    c.retry(odd, "A")
    c.done_elsewhere(odd, "A", {"at": "a commit"})
    assert c.reopen(odd, "A", reason="wrong")["status"] == "ready"
    c.reject(odd, "G")
    c.act(odd, "G", "retry")
    assert c.approve(odd, "G")["approved"]
    assert c.forecast(odd)["plan"] == c.advice(odd)["plan"] == c.account(odd)["plan"] == odd
    assert ids(c.tasks(odd, status="ready")) == ["A", "G"]

    c.import_plan(c.export_plan(odd), id="copy")
    c.import_plan("- [ ] Dig\n- [ ] Sow\n", id="file")
    assert c.refine("file", [{"id": "sow", "depends_on": [], "writes": []}])["changed"]
    c.delete_plan("file")
    assert c.inputs(odd, "A") == {"inputs": {}, "failed_inputs": {}, "total": 0, "next_cursor": None}
    c.control_plan(odd, "cancel")
    assert c.result(odd)["state"] == c.result_async(odd)["state"] == "cancelled"
    assert c.follow(odd, after=3) == c.events(odd)[3:]
    c.called.add("follow_all")  # it has no end
    assert declared_type("follow_all").validate_python([next(client.follow_all(after="0"))], extra="forbid")
    c.delete_plan(odd)
    assert ids(c.plans()) == ["copy"]
    assert c.called == CALLS


def test_every_time_in_a_reply_has_a_name_that_the_client_converts():
    times = {}
    for name in CALLS:
        schema = declared_type(name).json_schema()
        for each in (schema, *schema.get("$defs", {}).values()):
            for field, about in each.get("properties", {}).items():
                times.setdefault(field, set()).add("date-time" in repr(about))
    assert times["created_at"] == {True}
    assert [field for field, found in times.items() if found != {is_time(field)}] == []


def test_a_list_is_read_to_its_end(client):
    client.create_plan(({"id": str(number)} for number in range(limits.PAGE + 1)), id="p")
    assert ids(client.tasks("p")) == [str(number) for number in range(limits.PAGE + 1)]


@pytest.mark.parametrize("name", ["..", ".", "A/skip", ""])
def test_an_id_cannot_turn_a_call_into_another(client, api, name):
    api.plan("A")
    with pytest.raises(longpole.Refused):
        client.act("p", name, "cancel")
    with pytest.raises(longpole.Refused):
        client.update_task("p", name, title="x")
    assert (api.get("/plans/p")["title"], api.statuses()) == ("", {"A": "ready"})


@pytest.mark.parametrize("url", ["ftp://localhost", "http://", "localhost:port", "http://localhost:99999"])
def test_a_bad_address_is_named_at_once(url):
    with pytest.raises(longpole.Unreachable, match="not an address"):
        longpole.Client(url)


def test_a_mangled_token_is_not_quoted(api):
    with longpole.Client(api.url, "secret\nvalue") as client, pytest.raises(longpole.Refused) as refused:
        client.plan("p")
    assert refused.value.code == "unauthorized" and "secret" not in repr(refused.value)


@contextmanager
def losing_replies(server):
    """The address of a relay that hangs up in place of the first reply to each POST."""
    lost = set()

    def relay(caller):
        with caller, socket.create_connection(("127.0.0.1", server.port)) as service, caller.makefile("rb") as file:
            while head := b"".join(iter(lambda: file.readline() or b"\r\n", b"\r\n")):
                length = head.lower().partition(b"content-length:")[2].split()[:1] or [0]
                request = head + b"\r\n" + file.read(int(length[0]))
                service.sendall(request)
                reply = service.recv(1 << 20)
                if request.startswith(b"POST") and request not in lost:
                    lost.add(request)
                    return
                while not reply.endswith(b"}"):
                    reply += service.recv(1 << 20)
                caller.sendall(reply)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_a_lost_reply_loses_no_task_and_repeats_no_change(client, api, server):
    with losing_replies(server) as url, longpole.Client(url).patient() as patient:
        plan = patient.create_plan(graph("A B:A"))["id"]
        patient.change(plan, add_tasks=[{"title": "once"}])
        with pytest.raises(longpole.Unreachable) as lost:  # it takes no key, so a second try could add it twice
            patient.add_task(plan, title="once too")
        handled, worker = [], longpole.Worker(plan, url=url)
        with worker.client:
            assert worker.run(lambda task: handled.append(task.attempt)) == "succeeded"
    assert lost.value.sent and handled == [1] * 4
    assert ids(client.plans()) == [plan]


def test_the_library_loads_nothing_of_the_service_or_the_command_line():
    script = """
import sys, longpole
print(*sys.modules)
from longpole import *
Worker("p")
print(*sys.modules)
"""
    ran = subprocess.run([sys.executable, "-c", script], env=environment(), capture_output=True, text=True, check=True)
    bare, whole = (set(line.split()) for line in ran.stdout.splitlines())
    assert {name for name in bare if name.startswith("longpole")} == {"longpole"}
    ours = {name for name in whole if name.startswith("longpole.") and not name.startswith("longpole.client")}
    assert ours == {"longpole.core", "longpole.core.limits"}
    assert not whole & {"fastapi", "msgspec", "psycopg", "pydantic", "sqlalchemy", "starlette", "typer", "uvicorn"}
