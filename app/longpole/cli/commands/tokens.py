"""`longpole token` and `longpole open`."""

import os
import sys
from typing import Annotated, Literal

import typer

from longpole.cli import output
from longpole.cli.database import DatabaseUrl, DataDir, on_database
from longpole.cli.output import Url
from longpole.client import DEFAULT_URL, Client, credentials, path
from longpole.core.wording import count, moment, printable

token = typer.Typer(help="Show your token; make, list and revoke others.", no_args_is_help=True)


@token.command()
def show(url: Url = DEFAULT_URL, data_dir: DataDir = None, database_url: DatabaseUrl = None) -> None:
    """Print the owner's token of the service that you run at --url, or else of the database."""
    if credentials.inside_run():
        output.fail("Commands that `longpole work` starts do not get the owner's token. Theirs is in LONGPOLE_TOKEN.")
    found = None if data_dir or database_url else credentials.owner_token(url)
    if found is None:
        from longpole.service import tokens

        if url != DEFAULT_URL and not (data_dir or database_url):
            output.fail(f"No service of yours with an owner's token runs at {url}. Start it, or give its --data-dir.")
        found = on_database(database_url, data_dir, lambda replica: tokens.owners(replica.db, credentials.saved))
    if found is None:
        output.fail(
            "You have no owner's token for this database. If your service has another, give its --url. `longpole "
            "serve` makes the token, unless LONGPOLE_TOKEN is set or an admin token exists. Use that, or make "
            "another with `longpole token create NAME --role admin`."
        )
    typer.echo(found)


@token.command()
def create(
    name: Annotated[str, typer.Argument(help="Events record it as the actor.")],
    role: Annotated[Literal["viewer", "worker", "planner", "admin"], typer.Option()],
    plan: Annotated[str | None, typer.Option(help="Limit it to this plan. It is deleted with the plan.")] = None,
    workspace: Annotated[list[str] | None, typer.Option(help="Limit it to this workspace. Repeatable.")] = None,
    max_priority: Annotated[
        int | None, typer.Option(min=0, help="The highest priority that it may give a plan. With --workspace, 0.")
    ] = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Print a new token, this once."""
    from longpole.service import tokens

    made = on_database(
        database_url,
        data_dir,
        lambda replica: tokens.create(replica.db, name, role, plan, workspace or (), max_priority),
        create=plan is None,
    )
    typer.echo(made)
    typer.echo("Keep it now: it is not shown again. Its holder puts it in LONGPOLE_TOKEN.", err=True)


@token.command("list")
def list_tokens(data_dir: DataDir = None, database_url: DatabaseUrl = None) -> None:
    """Names, roles, dates and any limits, separated by tabs."""
    from longpole.service import tokens

    for row in on_database(database_url, data_dir, lambda replica: tokens.listing(replica.db)):
        state = f"revoked {moment(row['revoked_at'])}" if row["revoked_at"] else "active"
        limit = [f"plan {printable(row['plan_id'])}"] if row["plan_id"] else []
        limit += [f"workspace {printable(name)}" for name in row["workspaces"] or ()]
        limit += [] if row["max_priority"] is None else [f"max priority {row['max_priority']}"]
        typer.echo("\t".join([row["name"], row["role"], f"created {moment(row['created_at'])}", state, *limit]))


@token.command()
def revoke(name: str, data_dir: DataDir = None, database_url: DatabaseUrl = None) -> None:
    """End a token on every replica, with the links, browser sessions and run tokens that it made.

    The tasks that it holds are free again at once.
    """
    from longpole.service.plans import manage

    freed = on_database(database_url, data_dir, lambda replica: manage.revoke_token(replica, name))
    typer.echo(f"Revoked {name}, and ended its {count(freed, 'lease')}." if freed else f"Revoked {name}.")


def open_dashboard(
    plan: Annotated[str | None, typer.Argument(help="Go straight to this plan.")] = None, url: Url = DEFAULT_URL
) -> None:
    """Open the dashboard, and print a link that signs one browser in within 10 minutes."""
    import webbrowser

    client, page = Client(url), f"#{path('plans', plan)}" if plan else ""
    typer.echo(client.url + client.call("POST", "/sign-in-links")["path"] + page)
    # With no desktop, a text browser would take over the terminal. A script wants only the link.
    desktop = sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    if os.environ.get("BROWSER") or (desktop and sys.stdout.isatty()):
        typer.echo("If the browser asks you to sign in, paste this link there.", err=True)
        webbrowser.open(f"{client.url}/{page}")  # not the link: other users can read a program's arguments
