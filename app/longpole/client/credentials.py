"""Which token a client sends, and the private files through which `serve` gives its owner's token to them."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

import platformdirs

TOKEN = "LONGPOLE_TOKEN"
# Set for every command that `work` starts. The token cannot be that sign: Codex hides variables named *TOKEN*.
RUN = "LONGPOLE_RUN"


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
            try:
                fcntl.flock(record, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:  # `serve` holds the lock, and the kernel drops it however `serve` ends
                pid, token = record.read().split()
                os.kill(int(pid), 0)  # in a shared home folder, the lock may be another machine's
                return token
    return None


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
