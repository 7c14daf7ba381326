"""Starts `longpole` by forking a process that has imported it already, since imports are most of a start's cost.

Each is still a process of its own, with its own session, environment and exit code.
"""

import atexit
import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module

PRELOADED = ["longpole.cli.main", "longpole.cli.serving", "longpole.settings", "longpole.store.migrations"]
PRELOADED += ["longpole.work.start", "longpole.work.between_runs", "longpole.work.landing", "longpole.cli.plan_source"]
PRELOADED += ["httpx2", "httpcore2", "truststore", "encodings.idna", "uvloop", "longpole.store.backup"]
PRELOADED += ["sqlalchemy.dialects.postgresql.psycopg", "longpole.store.embedded"]


class Forked:
    """What the tests use of `subprocess.Popen`. `stdout` is a pipe of text, unless a file is given for it."""

    def __init__(self, args, env, stderr, stdout=None, cwd=None):
        self.args, self.returncode = args, None
        (printed, stdout), (news, tell) = (None, os.dup(stdout.fileno())) if stdout else os.pipe(), os.pipe()
        request = _file([args, env, str(cwd or os.getcwd())])
        socket.send_fds(_parent(), [b"."], [tell, stdout, stderr.fileno(), request])
        for descriptor in (tell, stdout, request):
            os.close(descriptor)
        self.stdout, self._news = printed and open(printed), open(news, "rb", buffering=0)  # noqa: SIM115
        self.pid = int(self._news.readline())

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._news], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._news:
                self.returncode = int(self._news.readline())
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _file(value):
    """A pipe from which the value can be read as JSON. It has to fit the pipe's buffer."""
    read, write = os.pipe()
    with open(write, "w") as file:
        json.dump(value, file)
    return read


@cache
def _parent():
    ours, theirs = socket.socketpair()
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with theirs:
        process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, env=env, start_new_session=True)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _fork_for_each_request():
    """Returns only in a new process, with its request's files."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as requests:
        while True:
            if not (files := socket.recv_fds(requests, 1, 4)[1]):
                os._exit(0)
            if not os.fork():
                return files
            for descriptor in files:
                os.close(descriptor)


def _main():
    for module in PRELOADED:
        import_module(module)
    typer = import_module("typer.main")
    typer.get_command = cache(typer.get_command)  # it reads the signature of every command
    typer.get_command(import_module("longpole.cli.main").cli)
    gc.freeze()
    tell, stdout, stderr, request = _fork_for_each_request()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():  # only a parent can learn an exit code, so one stays to pass it on
        os.close(stdout)
        os.write(tell, b"%d\n" % pid)
        os.write(tell, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.setsid()
    with open(request) as file:
        args, env, folder = json.load(file)
    for number, descriptor in enumerate((os.open(os.devnull, os.O_RDONLY), stdout, stderr)):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.close(tell)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = args
    _run_and_leave()


def _run_and_leave():
    """Python would take every module apart at its exit, and so copy all the memory that it shares with its parent."""
    code = 1

    def leave():
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(code)

    atexit.register(leave)  # so it comes after the command's own, and after its threads have ended
    try:
        import_module("longpole.__main__")
    except SystemExit as ending:
        code = ending.code if isinstance(ending.code, int) else int(bool(ending.code))
        raise
    code = 0


if __name__ == "__main__":
    _main()
