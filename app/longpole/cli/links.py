"""Which file each plan came from. Kept in the user's state folder, so that no repository is littered."""

import hashlib
import json
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from platformdirs import user_state_path

from longpole.cli import output
from longpole.client import Client, Refused
from longpole.schemas.file_formats import Format

if TYPE_CHECKING:
    from longpole.schemas.plans import PlanView


class Link(NamedTuple):
    file: str
    plan: str
    created_at: str  # tells the plan from a later one, or one on another service, that has its id
    format: Format | None
    tag: str | None

    @classmethod
    def to(cls, plan: "PlanView", file: Path, format: Format | None, tag: str | None) -> "Link":
        return cls(str(file.resolve()), plan["id"], _created_at(plan), format, tag)


def _created_at(plan: "PlanView") -> str:
    """As the service's JSON spells it."""
    return plan["created_at"].isoformat().replace("+00:00", "Z")


def _folder() -> Path:
    return user_state_path("longpole") / "links"


def save(link: Link) -> None:
    """A plan follows one file: this replaces its earlier link."""
    name = hashlib.sha256(json.dumps([link.plan, link.created_at]).encode()).hexdigest()[:32]
    try:
        _folder().mkdir(parents=True, exist_ok=True)
        (_folder() / f"{name}.json").write_text(json.dumps(link._asdict()))
    except OSError as error:
        output.say(f"{error.filename}: {error.strerror}. `longpole sync` will need the file and --id.", err=True)


def _stored() -> list[Link]:
    found = []
    for stored in _folder().glob("*.json"):
        with suppress(OSError, ValueError, TypeError):  # half written, or removed meanwhile
            found.append(Link(**json.loads(stored.read_bytes())))
    return found


def path_of(plan: str, created_at: str) -> Path | None:
    """The file or folder that this plan came from, if it was imported or synced on this machine."""
    return next((Path(link.file) for link in _stored() if link.plan == plan and _is_same(link, created_at)), None)


def _is_same(link: Link, created_at: str) -> bool:
    return datetime.fromisoformat(link.created_at) == datetime.fromisoformat(created_at)


def of_plan(plan: str, client: Client) -> list[Link]:
    return [link for link in _stored() if link.plan == plan and _is_live(link, client)]


def within(path: Path, client: Client) -> list[Link]:
    """The links of this file, or of the files in this folder, whose plans this service still has."""
    return sorted(
        (link for link in _stored() if Path(link.file).is_relative_to(path) and _is_live(link, client)),
        key=lambda link: (link.file, link.plan),
    )


def _is_live(link: Link, client: Client) -> bool:
    try:
        return _is_same(link, _created_at(client.plan(link.plan)))
    except Refused as refusal:
        if refusal.code != "plan_not_found":
            raise
        return False


def plan_files(plan: str, created_at: str) -> list[Path]:
    """The file or folder that the plan came from, and then whatever else its tracker writes progress to."""
    from longpole.cli import plan_source
    from longpole.core.problems import Problem

    if not (source := path_of(plan, created_at)):
        return []
    found = [source]
    if source.is_dir():
        found.append(source.with_name("completed"))  # Backlog.md moves finished tasks there
    elif source.parent.name == ".beads":
        found.append(source.parent)
    elif source.parent.parent.name == ".taskmaster":
        found += [source.parent, source.parent.with_name("state.json")]
    else:
        with suppress(OSError, Problem):
            found += (file.resolve() for file in plan_source.read(source, None).paths.values())
    return found
