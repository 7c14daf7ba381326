"""The private files through which a service on this machine gives its owner's clients its token and its address."""

import fcntl
import os
import re
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote, urlsplit

import platformdirs

TOKEN = "LONGPOLE_TOKEN"
# Set for every command that `work` starts. The token cannot be that sign: Codex hides variables named *TOKEN*.
RUN = "LONGPOLE_RUN"
_ANNOUNCED = re.compile(r"^Longpole is at (\S+) ", re.M)


def find_token(url: str) -> str | None:
    """LONGPOLE_TOKEN, or else the owner's token. Ask for each request, since another process may take the port."""
    return os.environ.get(TOKEN, "").strip() or owner_token(url)


def inside_run() -> bool:
    """Whether `longpole work` started this process, which then must not act as the owner."""
    return bool(os.environ.get(RUN))


def owner_token(url: str) -> str | None:
    """The token of the service at `url`, if this user is running it on this machine right now."""
    with suppress(OSError, ValueError):
        address = urlsplit(url if "://" in url else f"http://{url}")
        if inside_run() or address.scheme != "http" or not address.hostname:
            return None
        with _record(address.hostname, address.port or 80).open() as record:
            if is_held(record):
                pid, token = record.read().split()
                os.kill(int(pid), 0)  # in a shared home folder, the lock may be another machine's
                return token
    return None


def background_url() -> str | None:
    """The address of the service that a command has started in the background, if it runs and is ready."""
    pid_file = background_folder() / "service.pid"
    with suppress(OSError), pid_file.open() as opened, pid_file.with_suffix(".log").open(errors="replace") as log:
        if is_held(opened) and (found := _ANNOUNCED.search(log.read(100_000))):
            return found[1]
    return None


def background_folder() -> Path:
    # One for each machine, since in a shared home folder another machine's locks show too.
    return platformdirs.user_state_path("longpole") / "background" / socket.gethostname()


def is_held(file: IO[str]) -> bool:
    """Whether a live process has the file locked. The kernel drops a lock however its process ends."""
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return False
    return True


@contextmanager
def offered(token: str, host: str, port: int) -> Iterator[None]:
    """Let this user's clients find `token` for an address. The caller must hold the address throughout."""
    path = _record(host, port)
    with _private_file(path, f"{os.getpid()} {token}"):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def saved(digest: str) -> str | None:
    """The owner's token that has this digest, if this user has it."""
    with suppress(OSError, ValueError):
        return token_file(digest).read_text().strip()
    return None


def save(digest: str, token: str) -> None:
    with _private_file(token_file(digest), f"{token}\n"):
        pass


def token_file(digest: str) -> Path:
    """Named by the digest that the database holds, so it still fits after the data is moved or restored."""
    return _folder() / f"owner-{digest[:16]}"


def _record(host: str, port: int) -> Path:
    return _folder() / f"service-{quote(host, safe='')}-{port}"


def _folder() -> Path:
    return platformdirs.user_state_path("longpole") / "tokens"


@contextmanager
def _private_file(path: Path, text: str) -> Iterator[None]:
    """Put a file that only this user can read in place, whole, and keep it locked."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    with open(descriptor, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(text)
        file.flush()
        os.fsync(file)
        os.replace(draft, path)
        yield
