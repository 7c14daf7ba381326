"""Attempts' diffs and logs, through the client."""

import subprocess

import pytest

from longpole.client import Client, Refused, diffs
from longpole.core import limits
from tests.support.harness import TOKEN, sql


@pytest.fixture
def client(api):
    api.plan("A B")
    with Client(api.url, TOKEN) as made:
        yield made


def patch(name, *lines):
    return f"diff --git a/{name} b/{name}\n--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n" + "".join(f"{x}\n" for x in lines)


def test_a_patch_of_gits_is_split_into_its_files_whatever_their_names(tmp_path):
    def git(*args):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *args]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).write_text(text) if text is not None else (tmp_path / name).unlink()
        git("add", "-A")

    git("init", "-q")
    write({"gone.py": "-- a\nb\n", "old": "same\n" * 9, "a b.txt": "x\n"})
    git("commit", "-qm", "start")
    write({"gone.py": None, "old": None, "nëw": "same\n" * 9, "a b.txt": "++ y\ndiff --git z\n", 'ü"_test.go': "\0"})
    found = diffs.files(whole := git("diff", "--cached"))
    assert [(each["path"], each["change"], each["added"], each["removed"], each["test"]) for each in found] == [
        ("a b.txt", "changed", 2, 1, False),
        ("gone.py", "deleted", 0, 2, False),
        ("nëw", "renamed", 0, 0, False),
        ('ü"_test.go', "added", 0, 0, True),
    ]
    assert "".join(each["text"] for each in found) == whole


def test_tests_are_known_by_their_folder_or_name():
    tests = ["tests/a.py", "a/test_b.py", "a.test.ts", "b.spec.js", "src/FooTest.java", "conftest.py"]
    names = [*tests, "latest.py", "contest/a.py", "specs/001/spec.md"]
    assert [each["path"] for each in diffs.files("".join(map(patch, names))) if each["test"]] == tests


def test_a_long_diff_lists_every_file_with_tests_first_and_is_closed_by_the_report(api, client):
    [job] = api.take()
    assert client.diff("p", "A")["attempt"] is None
    client.store_diff(job, patch("draft", "+x"))
    check = {"passed": True, "summary": "pytest passed", "output": "3 passed"}
    long = patch("big", *["+" + "x" * 999] * 2_000) + patch("tests/a.py", "-assert x")
    client.store_diff(job, long, check=check, since=(1, patch("fix", "+y")))
    api.report(job, "failed")
    found = client.diff("p", "A")
    files = [(each["path"], each["added"], each["removed"], each["cut"]) for each in found["files"]]
    assert files == [("tests/a.py", 0, 1, False), ("big", 2_000, 0, True)]
    assert (found["attempt"], found["check"], found["since"]["files"][0]["text"]) == (1, check, patch("fix", "+y"))
    assert [each["text"] for each in client.diff("p", "A", text=False)["files"]] == ["", ""]
    assert client.diff("p", "A", attempt=2)["attempt"] is None
    with pytest.raises(Refused, match="has been reported"):
        client.store_diff(job, "")


def test_a_log_is_followed_as_it_grows_and_keeps_its_end(api, client, server):
    [job] = api.take()
    assert client.log("p", "A") == {"attempt": 1, "running": True, "text": "", "end": 0, "cut": False}
    for text, start in ("one\n", 0), ("one\n", 0), ("one\ntw\0\n", 0), ("😀\n", 8), ("one\n", 0):
        client.append_log(job, text, start)
    assert client.log("p", "A")["text"] == "one\ntw\ufffd\n😀\n"
    assert client.log("p", "A", after=6) == {
        "attempt": 1,
        "running": True,
        "text": "\ufffd\n😀\n",
        "end": 10,
        "cut": False,
    }
    end = client.append_log(job, "x" * 2 * limits.LOG_CHARACTERS, 10)
    client.append_log(job, "the end", end)
    api.report(job)
    found = client.log("p", "A")
    assert (len(found["text"]), found["text"][-8:]) == (limits.LOG_CHARACTERS, "xthe end")
    assert (found["cut"], found["running"], found["end"]) == (True, False, end + 7)
    assert sql(server.database, "SELECT count(*) FROM longpole.logs") == [(2,)]


def test_only_the_attempts_own_lease_stores_and_all_goes_with_the_plan(api, client, server):
    a, b = api.take(2)
    child = api.on(a, "delegate", task={})
    for lease, status in (b["lease"], 409), (a["lease"][:-32] + "0" * 32, 409), ("x", 409), (child["lease"], 422):
        api.on(a | {"lease": lease}, "log", start=0, text="x", expect=status)
    [file] = diffs.files(patch("a"))
    too_long = file | {"text": "x" * (limits.DIFF_CHARACTERS + 1)}
    api.put("/plans/p/tasks/A/diff", {"lease": a["lease"], "files": [too_long]}, expect=413)
    client.append_log(a, "x", 0)
    client.store_diff(a, patch("a"))
    for job in a, b:
        api.report(job)
    api.delete("/plans/p")
    assert sql(server.database, "SELECT plan FROM longpole.logs UNION SELECT plan FROM longpole.diffs") == []
