"""Keep one Postgres server running on a data folder that this process holds."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from psycopg import pq

from longpole.store.embedded.folder import CLUSTER, EmbeddedError, failure
from longpole.store.embedded.programs import spawn

PORT = 5432  # Only names the socket.
SOCKET = f".s.PGSQL.{PORT}"

_PATIENCE_SECONDS = 10
_SETTINGS = {
    # The folder's mode is the access control. A relative path is never too long for a socket.
    "listen_addresses": "",
    "unix_socket_directories": ".",
    "unix_socket_permissions": "0700",
    "port": PORT,
    "fsync": "on",
    "synchronous_commit": "on",
    "max_connections": 200,
    "shared_buffers": "128MB",
    "work_mem": "8MB",
    "max_wal_size": "1GB",
    # Compiling takes longer than any of our statements.
    "jit": "off",
    "random_page_cost": 1.1,
    # Every change of a task or a plan leaves a dead row.
    "autovacuum_naptime": "20s",
    # Keep the log small, and free of the row values in statements and details.
    "log_checkpoints": "off",
    "log_min_error_statement": "panic",
    "log_error_verbosity": "terse",
}

logger = logging.getLogger(__name__)


def arguments(platform: str) -> list[str]:
    # On macOS a plain fsync leaves a commit in the drive's cache, where a power cut loses it.
    durable = {"wal_sync_method": "fsync_writethrough"} if platform == "darwin" else {}
    return [f"--{key}={value}" for key, value in (_SETTINGS | durable).items()]


def accepts_connections(url: str) -> bool:
    return _ping(url) == pq.Ping.OK


@contextmanager
def running(data_dir: Path, url: str, log: int) -> Iterator[None]:
    """Run the server for the duration, starting it again whenever it dies."""
    started: Future[None] = Future()
    stopping = threading.Event()
    # One thread starts every server, because the parent-death signal follows the thread.
    keeper = threading.Thread(target=_keep, args=(data_dir, url, log, started, stopping), name="postgres", daemon=True)
    keeper.start()
    try:
        started.result()
        yield
    finally:
        stopping.set()
        keeper.join()


def _keep(data_dir: Path, url: str, log: int, started: Future[None], stopping: threading.Event) -> None:
    while not stopping.is_set():
        try:
            offset = os.fstat(log).st_size
            with _server(data_dir / CLUSTER, url, log) as server:
                # No deadline: recovery takes as long as it takes.
                while not stopping.wait(0.2 if started.done() else 0.01):
                    if server.poll() is not None:
                        raise failure(data_dir, "Postgres stopped", offset)
                    if not started.done() and accepts_connections(url):
                        started.set_result(None)
        except Exception as error:
            if not started.done():
                started.set_exception(error)
                return
            logger.error("Starting the embedded Postgres again. %s", error)
            stopping.wait(0.5)


@contextmanager
def _server(cluster: Path, url: str, log: int) -> Iterator[subprocess.Popen[bytes]]:
    # Every process of the server shows this name in its command line, which survives a move of the
    # folder and which, unlike its working directory, root may read inside a container.
    identity = cluster.stat()
    name = f"longpole-{identity.st_dev}-{identity.st_ino}-db"
    _end_orphans(name)
    if _ping(url) != pq.Ping.NO_RESPONSE:
        raise EmbeddedError(f"A Postgres that Longpole did not start is running in {cluster}. Stop it first.")
    # Postgres would believe these if their pid now belongs to some other process.
    for stale in ("postmaster.pid", f"{SOCKET}.lock"):
        (cluster / stale).unlink(missing_ok=True)
    server = spawn("postgres", cluster, [*arguments(sys.platform), f"--cluster_name={name}"], log)
    try:
        yield server
    finally:
        server.send_signal(signal.SIGINT)
        _signal(_processes(name), signal.SIGCONT)  # a stopped process would not act on it
        try:
            server.wait(_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            _signal(_processes(name), signal.SIGKILL)  # loses no commit: the next start replays the WAL
            server.wait()


def _end_orphans(name: str) -> None:
    """End what is left of an earlier server. SIGQUIT loses no commit: the next start replays the WAL."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while orphans := _processes(name):
        if time.monotonic() > deadline:
            raise EmbeddedError(f"An earlier Postgres (pid {orphans[0].pid}) will not stop. Kill it first.")
        _signal(orphans, signal.SIGQUIT)
        _signal(orphans, signal.SIGCONT)
        time.sleep(0.02)


def _processes(name: str) -> list[psutil.Process]:
    return [process for process in psutil.process_iter() if _belongs(process, name)]


def _signal(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def _belongs(process: psutil.Process, name: str) -> bool:
    try:
        return process.name() == "postgres" and name in " ".join(process.cmdline())
    except psutil.Error:
        return False


def _ping(url: str) -> int:
    return pq.PGconn.ping(f"{url}&connect_timeout=2".encode())
