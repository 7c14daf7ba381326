"""Names for folders and branches, from ids that may hold almost anything."""

import re
from hashlib import sha256
from pathlib import Path
from tempfile import mkdtemp

import platformdirs

_NAME_BYTES = 100


def digest(*parts: str) -> str:
    return sha256("\n".join(parts).encode()).hexdigest()


def _readable(name: str) -> str:
    plain = re.sub(r"\W+", "-", name).strip("-")
    return plain.encode()[:_NAME_BYTES].decode(errors="ignore") or "id"


def plan_name(plan: str) -> str:
    """The id itself wherever git and the file system allow it."""
    allowed = re.fullmatch(r"\w[\w-]*(\.[\w-]+)*", plan) and not plan.endswith(".lock")
    return plan if allowed and len(plan.encode()) <= _NAME_BYTES else f"{_readable(plan)}-{digest(plan)[:8]}"


def plan_folder(plan: str) -> Path:
    root = platformdirs.user_state_path("longpole") / "work"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = root.resolve() / plan_name(plan)
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def attempt_folder(parent: Path, task: str, attempt: int) -> Path:
    """Its random end keeps apart ids that read alike, and plans that had the same id."""
    return Path(mkdtemp(prefix=f"{_readable(task)}-{attempt}-", dir=parent))
