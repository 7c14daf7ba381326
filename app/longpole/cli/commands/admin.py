"""Commands that work on the database itself: tokens, backup, restore and prune."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

import typer

from longpole.cli.database import DatabaseUrl, DataDir, database, fail
from longpole.core.problems import Problem
from longpole.core.wording import count, moment

if TYPE_CHECKING:
    from longpole.service.replica import Replica

T = TypeVar("T")
_PANEL = "Administration (needs the database, not the service)"
token = typer.Typer(help="Make, list and revoke access tokens.", no_args_is_help=True)


def _run(
    url: str | None, data_dir: Path | None, use_case: Callable[["Replica"], Awaitable[T]], *, create: bool = False
) -> T:
    import asyncio

    from longpole.service.replica import Replica

    async def run(replica: Replica) -> T:
        async with replica.db.pool:
            return await use_case(replica)

    with database(url, data_dir, create=create) as ready:
        try:
            return asyncio.run(run(Replica(ready, prepare=False)))
        except Problem as problem:
            fail(problem)


@token.command("create")
def create_token(
    name: Annotated[str, typer.Argument(help="Events record it as the actor.")],
    role: Annotated[Literal["viewer", "worker", "planner", "admin"], typer.Option()],
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Print a new token, this once. From the first one on, every caller needs a token."""
    from longpole.service import tokens

    typer.echo(_run(database_url, data_dir, lambda replica: tokens.create(replica.db, name, role), create=True))
    typer.echo("Keep it now: it is not shown again. Every caller needs a token, in LONGPOLE_TOKEN.", err=True)


@token.command("list")
def list_tokens(data_dir: DataDir = None, database_url: DatabaseUrl = None) -> None:
    """Names, roles and dates, separated by tabs."""
    from longpole.service import tokens

    for row in _run(database_url, data_dir, lambda replica: tokens.listing(replica.db)):
        state = f"revoked {moment(row['revoked_at'])}" if row["revoked_at"] else "active"
        typer.echo("\t".join([row["name"], row["role"], f"created {moment(row['created_at'])}", state]))


@token.command("revoke")
def revoke_token(name: str, data_dir: DataDir = None, database_url: DatabaseUrl = None) -> None:
    """End a token, on every replica. Revoking the last one does not reopen the service."""
    from longpole.service import tokens

    _run(database_url, data_dir, lambda replica: tokens.revoke(replica.db, name))
    typer.echo(f"Revoked {name}.")


def backup(file: Path, data_dir: DataDir = None, database_url: DatabaseUrl = None) -> None:
    """Write all of Longpole's data to a new file. Safe while the service runs."""
    from longpole.store import backup

    with database(database_url, data_dir, migrate=False) as url:
        try:
            backup.backup(url, file)
        except backup.BackupError as error:
            fail(error)
    typer.echo(f"Wrote {file}.")


def restore(file: Path, data_dir: DataDir = None, database_url: DatabaseUrl = None) -> None:
    """Load a backup into an empty database. Stop the service first."""
    from longpole.store import backup

    with database(database_url, data_dir, own=True, migrate=False) as url:
        try:
            backup.restore(url, file)
        except backup.BackupError as error:
            fail(error)
    typer.echo(f"Restored {file}.")


def prune(
    older_than: Annotated[float, typer.Option(ge=0, le=100_000, metavar="DAYS", help="Since its last event.")] = 30,
    yes: Annotated[bool, typer.Option("--yes", help="Delete. Without this, only list.")] = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Delete plans that succeeded or were cancelled, with their history."""
    from longpole.service.plans import manage

    pruned = _run(database_url, data_dir, lambda replica: manage.prune(replica, older_than, dry_run=not yes))
    for plan_id in pruned:
        typer.echo(plan_id)
    total = count(len(pruned), "plan")
    typer.echo(f"Deleted {total}." if yes or not pruned else f"Add --yes to delete {total}.", err=True)


def register(cli: typer.Typer) -> None:
    cli.add_typer(token, name="token", rich_help_panel=_PANEL)
    for command in (backup, restore, prune):
        cli.command(rich_help_panel=_PANEL)(command)
