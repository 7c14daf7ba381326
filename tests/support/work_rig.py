"""Real `longpole work` processes, with small scripts as their agents."""

import os
import shutil
import subprocess
import sys
import textwrap

import psutil
import pytest

from tests.support.forking import Forked
from tests.support.harness import LONGPOLE, environment, eventually

PATIENCE = 40
# A run looks at every program on PATH, so a long one slows each test.
FOLDERS = [os.path.dirname(shutil.which("git")), *os.defpath.split(os.pathsep)]
PATH = os.pathsep.join([os.path.dirname(sys.executable), *dict.fromkeys(map(os.path.realpath, FOLDERS))])
# `await NAME` waits for a signal, `tell NAME` gives one, and `hang` tells its process ids and never ends.
# `g` is git with an identity, and `succeed` reports a success.
HELPERS = """
await() { while [ ! -e "$OUT/$1" ]; do sleep 0.02; done; }
tell() { echo "${2:-$LONGPOLE_TASK_ID}" >> "$OUT/$1"; }
g() { git -c user.name=Agent -c user.email=agent@example.com "$@"; }
succeed() { echo '{"status": "succeeded"}' > "$LONGPOLE_RESULT_FILE"; }
hang() { sleep 600 & tell pids "$$ $!"; wait; }
"""


def script(text):
    return HELPERS + text


def sh(text):
    return ["sh", "-c", script(text)]


def python(text):
    start = "import json, os, sys; task = os.environ['LONGPOLE_TASK_ID']\n"
    return [sys.executable, "-S", "-c", start + textwrap.dedent(text)]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Work:
    def __init__(self, process, printed):
        self.process, self.printed = process, printed

    def until_it_says(self, text):
        eventually(lambda: text in self.printed.read_text(), PATIENCE)

    def end(self, expect=0):
        assert self.process.wait(PATIENCE) == expect, self.printed.read_text()
        return self.printed.read_text()


class Rig:
    def __init__(self, folder, url):
        self.cwd, self.out, self.state = (folder / name for name in ("my project", "out", "state"))
        self.cwd.mkdir()
        self.out.mkdir()
        self.started = []
        self.env = {name: value for name, value in environment().items() if not name.startswith(("GIT_", "EMAIL"))}
        self.env["PATH"] = PATH
        self.env |= {"LONGPOLE_URL": url, "OUT": str(self.out)}
        self.env |= {"HOME": str(self.state), "XDG_STATE_HOME": str(self.state)}
        self.env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def start(self, *args, plan="p", cwd=None, output=None):
        return self._start("work", plan, *args, cwd=cwd, output=output)

    def _start(self, *args, cwd=None, output=None):
        printed = self.out / f"printed-{len(self.started)}"
        with printed.open("wb") as file:
            process = Forked(list(map(str, args)), self.env, output or file, output or file, cwd or self.cwd)
        self.started.append(process)
        return Work(process, printed)

    def piped(self, *args):
        """The standard output of another command, to read while it runs."""
        with open(os.devnull, "wb") as nowhere:
            self.started.append(process := Forked(list(args), self.env, nowhere, cwd=self.cwd))
        return process.stdout

    def run(self, *args, expect=0, **options):
        return self.start(*args, **options).end(expect)

    def signal(self, name):
        (self.out / name).touch()

    def lines(self, name):
        return (self.out / name).read_text().splitlines() if (self.out / name).exists() else []

    def heard(self, name, times=1):
        return eventually(lambda: len(self.lines(name)) >= times and self.lines(name), PATIENCE)

    def hanging(self, times=1):
        return [int(pid) for line in self.heard("pids", times) for pid in line.split()]

    def git(self, *args, cwd=None):
        settings = ["-c", "user.name=User", "-c", "user.email=user@example.com", "-c", "protocol.file.allow=always"]
        return subprocess.check_output(["git", *settings, *args], cwd=cwd or self.cwd, env=self.env, text=True).strip()

    def commit(self, files, cwd=None):
        for name, text in files.items():
            ((cwd or self.cwd) / name).parent.mkdir(parents=True, exist_ok=True)
            ((cwd or self.cwd) / name).write_text(text)
        self.git("add", "--force", *files, cwd=cwd)
        self.git("commit", "-qm", "By hand", cwd=cwd)

    def files(self, branch="longpole/p", cwd=None):
        return self.git("ls-tree", "-r", "--name-only", branch, cwd=cwd).split("\n")

    def subjects(self, span="main..longpole/p"):
        """Oldest first."""
        return self.git("log", "--reverse", "--format=%s", span).split("\n")

    def kept(self, cwd=None):
        """The attempts' branches."""
        return self.git("for-each-ref", "--format=%(refname:short)", "refs/heads/longpole-attempts", cwd=cwd).split()

    def longpole(self, *args, expect=0, input=None, cwd=None):
        """What another command prints."""
        if input is None:
            return self._start(*args, cwd=cwd).end(expect)
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": PATIENCE}
        done = subprocess.run([*LONGPOLE, *args], cwd=self.cwd, env=self.env, input=input, **output)
        assert done.returncode == expect, done.stdout
        return done.stdout


@pytest.fixture
def rig(tmp_path, server):
    made = Rig(tmp_path.resolve(), server.url)
    yield made
    for process in made.started:
        process.kill()
        process.wait()


@pytest.fixture
def repo(rig):
    """A rig in a git repository that has one file, `line`."""
    rig.git("init", "-q", "-b", "main")
    rig.commit({"line": "start\n"})
    return rig
