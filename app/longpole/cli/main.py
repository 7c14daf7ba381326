"""The `longpole` command. Commands import what they need when they run, so that `--help` is quick."""

import sys

import typer

from longpole.cli import background, commands, help
from longpole.cli.commands import admin, plan_files, run, serve, work
from longpole.cli.demo import command as demo
from longpole.client import Refused, Unreachable
from longpole.console import refusals
from longpole.core.wording import printable

REFUSED, UNREACHABLE = 1, 3  # exit codes; 2 is a usage error

cli = typer.Typer(
    help="Schedule a graph of tasks for a team of AI agents.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # its tracebacks can show tokens
)
help.make_plain(cli)
for module in (run, serve, demo, work, plan_files, commands, admin):
    module.register(cli)


def main() -> None:
    background.use_service()
    try:
        cli()
    except (Refused, Unreachable) as error:
        typer.echo(f"longpole: {printable(refusals.message(error))}", err=True)
        sys.exit(REFUSED if isinstance(error, Refused) else UNREACHABLE)
