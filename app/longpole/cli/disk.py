"""Reading and replacing the user's files."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from longpole.cli import output
from longpole.core import limits
from longpole.core.problems import Problem

CHOOSE_TAG = "Choose one with --tag."


@contextmanager
def about(file: Path) -> Iterator[None]:
    """Ends the command with a message if the file cannot be read, understood or written."""
    try:
        yield
    except OSError as error:
        output.fail(f"{error.filename or file}: {error.strerror}.")
    except Problem as problem:
        output.fail(f"{file}: {problem.detail}" + f" {CHOOSE_TAG}" * ("tags" in problem.extra))


def contents(file: Path) -> bytes:
    with file.open("rb") as opened:
        if len(data := opened.read(limits.BODY_BYTES + 1)) > limits.BODY_BYTES:
            raise Problem("too_large", "It is over 64 MiB. Split it; to move a larger plan, use `longpole backup`.")
    return data


def replace(file: Path, old: bytes, new: bytes) -> None:
    """Swap the content in one step, unless someone has changed it since it was `old`."""
    target = file.resolve()
    with about(file):
        target.open("r+b").close()  # a rename would replace even a read-only file
        handle, draft = tempfile.mkstemp(dir=target.parent, prefix=".longpole-")
        try:
            with open(handle, "wb") as opened:
                opened.write(new)
                opened.flush()
                os.fsync(handle)
            with suppress(PermissionError):  # only root can give a file away
                os.chown(draft, target.stat().st_uid, target.stat().st_gid)
            shutil.copymode(target, draft)
            if target.read_bytes() != old:
                raise Problem("wrong_state", "It changed meanwhile, so nothing was written. Run the command again.")
            os.replace(draft, target)
        finally:
            Path(draft).unlink(missing_ok=True)


def repository(path: Path) -> Path | None:
    """The top of the git checkout that holds this file or folder."""
    from longpole.work import git

    path = path.resolve()
    return git.root(path if path.is_dir() else path.parent)
