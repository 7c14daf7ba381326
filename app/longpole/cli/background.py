"""The processes that Longpole leaves running: the service that a command starts when there is none, and detached runs.

Each holds a lock on a file with its process id, in the user's state folder. The kernel drops that lock however the
process ends, so a locked file always names a live process of ours, and never one that has since been given its id.
"""

import fcntl
import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from longpole.cli import output
from longpole.cli.database import load_settings
from longpole.client import DEFAULT_URL, Client, Refused, Unreachable
from longpole.client.credentials import background_folder, background_url, is_held

_START_SECONDS, _STOP_SECONDS = 120, 60


class Process(NamedTuple):
    pid_file: Path
    pid: int

    @property
    def log(self) -> Path:
        return self.pid_file.with_suffix(".log")

    def printed(self) -> str:
        return self.log.read_text(errors="replace")

    def is_alive(self) -> bool:
        return _alive(self.pid_file) == self

    def stop(self) -> bool:
        """Ask it to end, and say whether it has."""
        if self.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)
        return wait(lambda: not self.is_alive(), _STOP_SECONDS)


def wait(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := bool(condition())) and time.monotonic() < deadline:
        time.sleep(0.05)
    return met


def _alive(pid_file: Path) -> Process | None:
    with suppress(OSError, ValueError), pid_file.open() as opened:
        if is_held(opened):
            return Process(pid_file, int(opened.readline()))
    return None


@contextmanager
def _alone() -> Iterator[None]:
    """Two commands at once must not both find nothing, and both start it."""
    background_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with (background_folder() / "starting").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _start(pid_file: Path, words: Sequence[str], env: Mapping[str, str], cwd: Path, about: str = "") -> Process:
    pid_file.unlink(missing_ok=True)
    with pid_file.open("x") as opened, pid_file.with_suffix(".log").open("w") as log:
        fcntl.flock(opened, fcntl.LOCK_EX)
        # With -P, a module of the user's repository cannot stand in for one of ours.
        argv = [sys.executable, "-P", "-u", "-m", "longpole", *words]
        child = subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            pass_fds=[opened.fileno()],
        )
        opened.write(f"{child.pid}\n{about}")
    return Process(pid_file, child.pid)


def service() -> Process | None:
    return _alive(background_folder() / "service.pid")


def use_service() -> None:
    """With no LONGPOLE_URL, point this process at the background service, if one runs."""
    if not os.environ.get("LONGPOLE_URL") and (url := background_url()):
        os.environ["LONGPOLE_URL"] = url


def ensure_service(url: str) -> str:
    """The address to use. If the user has named none and no service runs, one is started."""
    if url != DEFAULT_URL or os.environ.get("LONGPOLE_URL"):
        return url
    from longpole.settings import ServiceSettings

    settings = load_settings(ServiceSettings)
    url = f"http://127.0.0.1:{settings.port}"
    with _alone():
        if not (process := service()):
            if settings.port and _is_longpole(url):
                return url
            env = {"LONGPOLE_LOG_LEVEL": "warning", **os.environ}  # nobody rotates this log
            if settings.data_dir:
                env["LONGPOLE_DATA_DIR"] = str(settings.data_dir.expanduser().absolute())
            if "port" not in settings.model_fields_set and _is_taken(settings.port):
                env["LONGPOLE_PORT"] = "0"  # it is as likely the port of the user's own project
            output.say("Starting Longpole in the background. `longpole stop --all` ends it.", err=True)
            process = _start(background_folder() / "service.pid", ["serve"], env, Path("/"))
        wait(lambda: background_url() or not process.is_alive(), _START_SECONDS)
    if not (address := background_url()):
        output.block(process.printed()[-2000:], err=True)
        output.fail("The service did not start. If you run one elsewhere, name it with --url or LONGPOLE_URL.")
    os.environ["LONGPOLE_URL"] = address
    return address


def _is_longpole(url: str) -> bool:
    """It is asked with no token, as any program may have the port."""
    try:
        with Client(url, "", timeout=5) as client:
            client.call("GET", "/plans")
    except Refused as refusal:
        return refusal.code == "unauthorized"
    except (Unreachable, ValueError):
        pass
    return False


def _is_taken(port: int) -> bool:
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return False
    return True


def _run_file(url: str, plan: str) -> Path:
    return background_folder() / f"run-{hashlib.sha256(json.dumps([url, plan]).encode()).hexdigest()[:16]}.pid"


def run_of(url: str, plan: str) -> Process | None:
    return _alive(_run_file(url, plan))


def start_run(url: str, plan: str, words: Sequence[str]) -> Process:
    with _alone():
        return run_of(url, plan) or _start(_run_file(url, plan), words, os.environ, Path.cwd(), plan)


def runs() -> list[tuple[str, Process]]:
    """Each detached run, with its plan."""
    alive = filter(None, map(_alive, sorted(background_folder().glob("run-*.pid"))))
    return [(process.pid_file.read_text().partition("\n")[2], process) for process in alive]
