"""The `longpole` command. Commands import what they need when they run, so that `--help` is quick."""

import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from longpole.cli import background, commands
from longpole.cli.commands import admin, demo, run, serve, work
from longpole.client import Refused, Unreachable
from longpole.console.commands import for_error
from longpole.core.wording import printable

REFUSED, UNREACHABLE = 1, 3  # exit codes; 2 is a usage error


class _Sections(TyperGroup):
    """Lists the commands under their panels' titles, which typer does only when it draws with rich."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for name, command in self.commands.items():
            if not command.hidden:
                panel = getattr(command, "rich_help_panel", None)
                rows = sections.setdefault(panel if isinstance(panel, str) else "Commands", [])
                rows.append((name.ljust(8), command.get_short_help_str(2 * formatter.width)))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


cli = typer.Typer(
    cls=_Sections,
    rich_markup_mode=None,  # loading rich to draw --help would take longer than all the rest of the command
    help="Schedule a graph of tasks for a team of AI agents.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # its tracebacks can show tokens
)
for module in (run, serve, demo, work, commands, admin):
    module.register(cli)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"longpole {version('longpole')}")
        raise typer.Exit


@cli.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    background.use_service()
    try:
        cli()
    except (Refused, Unreachable) as error:
        typer.echo(f"longpole: {printable(for_error(error))}", err=True)
        sys.exit(REFUSED if isinstance(error, Refused) else UNREACHABLE)
