import http.server
import io
import json
import re
import shlex
import shutil
import sys
import threading
from pathlib import Path

import pytest

from longpole.client import Client
from longpole.console.notifier import Notifier
from tests.support.harness import TOKEN, eventually, graph

DOCS = (Path(__file__).parents[2] / "docs/guides/reviewing.md").read_text()


def offered(text):
    return [shlex.split(line)[1:] for line in text.splitlines() if line.strip().startswith("longpole ")]


def test_the_inbox_puts_first_what_holds_up_most_and_its_commands_clear_it(cli, api, monkeypatch):
    long = "x" * 200
    api.plan(graph(f"{long} asks gate review B:asks C:B D:{long}", gate={"needs_approval": True}))
    api.plan("A", "q", state="draft")
    jobs = {job["id"]: job for job in api.take(9)}
    api.report(jobs[long], "failed", error=f"It is on the branch {long}. See there.")
    api.report(jobs["asks"], "released", question="Which?\n\x1b[2JThe second?")
    api.report(jobs["review"], "released", question="Done.", review=True)
    assert all(name in cli("tasks", "p").out for name in ("asks", "in review"))
    assert ["accept", "p", "review", "--attempt", "1"] in offered(cli("explain", "p").out)
    text = cli("inbox").out
    assert f"on the branch {long}. …" in text
    assert text.startswith("p asks (holds up 2 tasks)\n  It asks:\n  | Which?\n  | \\x1b[2JThe second?\n")
    assert ["retry", "p", long, "--attempt", "1"] in offered(text) and ["diff", "p", "review"] in offered(text)
    monkeypatch.setattr(sys, "stdin", io.StringIO("The first.\nReally.\n"))
    for words in offered(text):
        if "review" not in words:
            cli(*words)
    cli("answer", "p", "review", "Add a test.", "--attempt", "1")
    assert cli("inbox").out == "Nothing waits for a person.\n"
    assert api.task("asks")["notes"][-1]["text"] == "The first.\nReally."


@pytest.mark.parametrize("words", [["reclaim"], ["skip"], ["answer", "Yes"], ["retry"], ["done", "a commit"]])
def test_an_action_on_an_attempt_that_is_past_is_refused(cli, api, words):
    api.plan("A")
    api.report(*api.take(), "released")
    [job] = api.take()
    if ending := {"answer": {"status": "released", "question": "?"}, "retry": {"status": "failed"}}.get(words[0]):
        api.report(job, **ending)
    elif words[0] == "done":
        api.report(job, "failed")
    assert "attempt" in cli(words[0], "p", "A", *words[1:], "--attempt", "1", code=1).err
    cli(words[0], "p", "A", *words[1:], "--attempt", "2")


def test_an_answer_typed_at_the_prompt_goes_only_to_the_question_that_was_shown(cli, api, monkeypatch):
    class Slow(io.StringIO):
        def isatty(self):
            return True

        def readline(self, *_):
            api.act("A", "answer", text="Someone else's")
            api.report(*api.take(), "released", question="Drop the table?")
            return "Yes\n"

    api.plan("A")
    api.report(*api.take(), "released", question="Add a test?")
    monkeypatch.setattr(sys, "stdin", Slow())
    assert "| Add a test?" in cli("answer", "p", "A", code=1).err
    assert api.task("A")["question"] == "Drop the table?"


def test_show_has_the_whole_story_of_a_task(cli, api):
    api.plan(graph("A B:A", A={"title": "Prices", "description": "List them.\nAll."}))
    error = "\n".join(f"line {number}" for number in range(300))
    api.report(*api.take(), "failed", error=error, tokens=1_000, cost=1.25)
    assert offered(cli("show", "p", "A").out) == [["retry", "p", "A", "--attempt", "1"]]
    assert offered(cli("show", "p", "B").out) == [["retry", "p", "A"]]
    cli("retry", "p", "--reason", "Use the cache")
    [job] = api.take(agent="ann")
    api.on(job, "heartbeat", progress="Page 2")
    assert "Page 2" in cli("show", "p", "A").out
    api.report(job, output={"rows": "\x1b"}, tokens=500, cost=0.5)
    text = cli("show", "p", "A").out
    expected = ["A Prices: succeeded", "1,500 tokens, $1.75", "  List them.\n  All.", "Use the cache", '"rows"']
    expected += ["Attempt 1: failed", "| line 0\n", "| line 299\n", "Attempt 2: succeeded, ann"]
    assert re.search(".*".join(map(re.escape, expected)), text, re.DOTALL), text
    assert json.loads(cli("show", "p", "A", "--json").out) == api.task("A")
    assert "$1.75" in cli("plans").out


def test_watch_says_why_each_attempt_was_released(cli, api):
    api.plan("A B:A")
    api.report(*api.take(), "released", error="Rate limit")
    api.report(*api.take(), "released", question="Which?")
    api.act("A", "answer", text="This")
    api.report(*api.take(), "released", retry_after_seconds=600)
    api.post("/plans/p/cancel")
    released = re.findall(r"attempt.released A .*\((.*)\)", cli("watch", "p", "--after", "0", code=4).out)
    assert released == ["Rate limit", "it asks: Which?", "again in 10 min"]


def test_a_notice_comes_for_what_waits_for_each_new_need_and_for_the_end(api, tmp_path):
    api.plan(graph("A gate", gate={"needs_approval": True}))
    file, said = tmp_path / "notices", []
    file.touch()
    with Client(api.url, TOKEN) as client, Notifier(client, "p", f"cat >> {file}; echo oops; false", said.append):
        api.report(*api.take(), "released", question="$(touch x)?")
        eventually(lambda: "touch" in file.read_text())
        api.act("A", "answer", text="No")
        api.act("gate", "approve")
        api.drain()
    lines = file.read_text().splitlines()
    first, second, last = (line for line in lines if not line.startswith(f"{api.url}/#/plans/p"))
    assert lines[-1] == f"{api.url}/#/plans/p"
    assert first == "p needs a person. gate: It needs approval." and "$(touch x)?" in second
    assert last == "p has succeeded: 2 succeeded."
    assert said[:2] == ["oops", "The --notify command exited with 1."]


@pytest.mark.skipif(not (shutil.which("jq") and shutil.which("curl")), reason="the line needs jq and curl")
def test_the_documented_slack_line_posts_the_message_as_text(cli, api, monkeypatch):
    posted = []

    class Webhook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    api.plan("A")
    api.report(*api.take(), "failed", error='<!channel> & "more"')
    [line] = [line for line in DOCS.splitlines() if "SLACK_WEBHOOK" in line]
    with http.server.HTTPServer(("127.0.0.1", 0), Webhook) as webhook:
        threading.Thread(target=webhook.handle_request, daemon=True).start()
        monkeypatch.setenv("SLACK_WEBHOOK", f"http://127.0.0.1:{webhook.server_port}/hook")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        cli("watch", "p", *shlex.split(line)[3:], code=4)
    [body] = posted
    assert "p is stuck" in body["text"] and '&lt;!channel&gt; &amp; "more"' in body["text"]
