"""Commands that work on the database itself: backup, restore and prune."""

from pathlib import Path
from typing import Annotated

import typer

from longpole.cli import output
from longpole.cli.commands import tokens
from longpole.cli.database import DatabaseUrl, DataDir, database, on_database
from longpole.core.wording import count

_PANEL = "Administration (needs the database, not the service)"


def backup(file: Path, data_dir: DataDir = None, database_url: DatabaseUrl = None) -> None:
    """Write all of Longpole's data to a new file. Safe while the service runs."""
    from longpole.store import backup

    with database(database_url, data_dir, migrate=False) as url:
        try:
            backup.backup(url, file)
        except backup.BackupError as error:
            output.fail(error)
    typer.echo(f"Wrote {file}.")


def restore(file: Path, data_dir: DataDir = None, database_url: DatabaseUrl = None) -> None:
    """Load a backup into an empty database. Stop the service first."""
    from longpole.store import backup

    with database(database_url, data_dir, own=True, migrate=False) as url:
        try:
            backup.restore(url, file)
        except backup.BackupError as error:
            output.fail(error)
    typer.echo(f"Restored {file}.")


def prune(
    older_than: Annotated[float, typer.Option(ge=0, le=100_000, metavar="DAYS", help="Since its last event.")] = 30,
    stuck: Annotated[bool, typer.Option("--stuck", help="Also plans that are stuck.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Delete. Without this, only list.")] = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Delete plans that succeeded or were cancelled, with their history."""
    from longpole.service.plans import manage

    pruned = on_database(
        database_url, data_dir, lambda replica: manage.prune(replica, older_than, stuck=stuck, dry_run=not yes)
    )
    for plan_id in pruned:
        typer.echo(plan_id)
    total = count(len(pruned), "plan")
    typer.echo(f"Deleted {total}." if yes or not pruned else f"Add --yes to delete {total}.", err=True)


def register(cli: typer.Typer) -> None:
    cli.command("open")(tokens.open_dashboard)
    cli.add_typer(tokens.token, name="token", rich_help_panel=_PANEL)
    for command in (backup, restore, prune):
        cli.command(rich_help_panel=_PANEL)(command)
