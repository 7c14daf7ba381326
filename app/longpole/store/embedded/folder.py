"""The data folder: whose it is, who holds it, and how a cluster comes to be in it."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from longpole.store.embedded.programs import MAJOR_VERSION, enters_by_descriptor, spawn, unprivileged_account

CLUSTER = "postgres"
LOG = "postgres.log"

_MARKER = ".longpole-data"
_DRAFT = "initdb-"
_LEFT_BY_THE_SYSTEM = {"lost+found", ".DS_Store"}
_INITDB = ["--username=postgres", "--auth-local=trust", "--auth-host=reject", "--encoding=UTF8", "--locale=C"]


class EmbeddedError(Exception):
    """The embedded Postgres cannot run. The message gives the cause and the way out."""


class FolderInUseError(EmbeddedError):
    """Another process holds the data folder."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock the folder itself: that writes nothing, and the kernel lets go however the process ends."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FolderInUseError(
                f"Another longpole process is using {folder}. Stop it, or choose another --data-dir. "
                "To run several replicas, give them one Postgres with --database-url."
            ) from None
        yield
    finally:
        os.close(descriptor)


@contextmanager
def hold(data_dir: Path) -> Iterator[int]:
    """Hold the data folder, with a usable cluster in it, and yield the descriptor of its log."""
    must_pass_through = os.geteuid() == 0 and not enters_by_descriptor()
    data_dir.mkdir(mode=0o711 if must_pass_through else 0o700, parents=True, exist_ok=True)
    with locked(data_dir):
        _claim(data_dir)
        log = os.open(data_dir / LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
        try:
            if not (data_dir / CLUSTER).exists():
                _initialise(data_dir, log)
            _check_version(data_dir)
            yield log
        finally:
            os.close(log)


def failure(data_dir: Path, what: str, log_offset: int) -> EmbeddedError:
    """An error that quotes what Postgres wrote to its log after the offset."""
    with (data_dir / LOG).open("rb") as log:
        log.seek(log_offset)
        said = "\n".join(log.read().decode(errors="replace").strip().splitlines()[-8:])
    way_out = "Mend that, choose another --data-dir, or use your own Postgres with --database-url."
    if os.geteuid() == 0 and "Permission denied" in said:
        way_out = "Postgres cannot run as root: choose a --data-dir whose parents other accounts may enter."
    return EmbeddedError(f"{what} in {data_dir}. The end of {LOG}:\n{said}\n{way_out}")


def _claim(data_dir: Path) -> None:
    names = set(os.listdir(data_dir)) - _LEFT_BY_THE_SYSTEM
    # On macOS the data folder is also the state folder, in which `import` and `work` keep their files.
    if not names or data_dir == platformdirs.user_state_path("longpole").resolve():
        (data_dir / _MARKER).touch()
    elif _MARKER not in names:
        raise EmbeddedError(
            f"{data_dir} holds files that are not Longpole's. Choose a new or empty folder with --data-dir."
        )


def _initialise(data_dir: Path, log: int) -> None:
    """Build the cluster under another name, so that half of one is never taken for a database."""
    for abandoned in data_dir.glob(f"{_DRAFT}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    draft = Path(tempfile.mkdtemp(prefix=_DRAFT, dir=data_dir))
    if os.geteuid() == 0:
        account = unprivileged_account()
        os.chown(draft, account.pw_uid, account.pw_gid, follow_symlinks=False)
    offset = os.fstat(log).st_size
    with spawn("initdb", draft, [*_INITDB, "--no-instructions"], log) as initdb:
        try:
            if initdb.wait():
                raise failure(data_dir, "Postgres could not create its files", offset)
        finally:
            initdb.terminate()
            initdb.wait()
    draft.rename(data_dir / CLUSTER)
    # If a power cut undid the rename, the next start would delete the database as a draft.
    descriptor = os.open(data_dir, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def _check_version(data_dir: Path) -> None:
    found = (data_dir / CLUSTER / "PG_VERSION").read_text().strip()
    if found != MAJOR_VERSION:
        raise EmbeddedError(
            f"{data_dir} was written by Postgres {found}, and this Longpole runs Postgres {MAJOR_VERSION}. "
            "Run `longpole backup` with the Longpole that wrote it, then `longpole restore` "
            "into a new --data-dir."
        )
