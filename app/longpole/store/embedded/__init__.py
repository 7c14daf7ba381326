"""A real Postgres in a folder, for those who have none of their own."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import platformdirs

from longpole.store.embedded.folder import CLUSTER, EmbeddedError, FolderInUseError, hold, locked
from longpole.store.embedded.programs import binaries
from longpole.store.embedded.server import PORT, SOCKET, accepts_connections, running

__all__ = ["EmbeddedError", "attach", "binaries", "default_data_dir", "exists", "postgres"]

_LONGEST_SOCKET_PATH = 103  # On macOS; Linux allows 107.
_ATTACH_SECONDS = 60


def default_data_dir() -> Path:
    """Where the data lives unless the user says otherwise. Root's home is closed to Postgres's account."""
    return Path("/var/lib/longpole") if os.geteuid() == 0 else platformdirs.user_data_path("longpole")


def exists(data_dir: Path) -> bool:
    return os.path.isdir(data_dir.expanduser() / CLUSTER)


@contextmanager
def postgres(data_dir: Path) -> Iterator[str]:
    """Run Postgres on the folder, which is initialised if new or empty, and yield its libpq URL.

    The server is started again if it dies, and stopped on exit. One process at a time may hold a folder.
    """
    with ExitStack() as stack:
        with _explained(data_dir):
            data_dir = data_dir.expanduser().resolve()
            log = stack.enter_context(hold(data_dir))
            url = stack.enter_context(_url(data_dir))
            stack.enter_context(running(data_dir, url, log))
        yield url


@contextmanager
def attach(data_dir: Path) -> Iterator[str]:
    """Yield the URL of the server that another process runs on the folder, or run one for the duration."""
    deadline = time.monotonic() + _ATTACH_SECONDS
    with ExitStack() as stack:
        with _explained(data_dir):
            url = stack.enter_context(_url(data_dir.expanduser().resolve()))
        while True:
            try:
                url = stack.enter_context(postgres(data_dir))
                break
            except FolderInUseError:
                if accepts_connections(url):
                    break
            # The holder is starting or stopping.
            if time.monotonic() > deadline:
                raise EmbeddedError(
                    f"Another longpole process is using {data_dir}, but its Postgres does not answer. "
                    "Run this as the same user as that process, or stop it."
                )
            time.sleep(0.05)
        yield url


@contextmanager
def _url(data_dir: Path) -> Iterator[str]:
    """The server's URL, through a short link if libpq cannot take the socket's own path."""
    host = data_dir / CLUSTER
    with ExitStack() as stack:
        # To libpq a comma separates hosts, and psycopg reads a host as UTF-8, which a path need not be.
        if len(bytes(host / SOCKET)) > _LONGEST_SOCKET_PATH or "," in str(host) or not bytes(host).isascii():
            # Not $TMPDIR, which may be just as long.
            links = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="longpole-", dir="/tmp")))
            # systemd-tmpfiles spares a locked folder.
            stack.enter_context(locked(links))
            (links / CLUSTER).symlink_to(host)
            host = links / CLUSTER
        yield f"postgresql://postgres@/postgres?host={quote(bytes(host))}&port={PORT}"


@contextmanager
def _explained(data_dir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EmbeddedError(
            f"Cannot run Postgres in {data_dir}: {error}. Choose a folder of your own with --data-dir, "
            "or use your own Postgres with --database-url."
        ) from error
