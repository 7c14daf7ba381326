"""The `longpole` command. Commands import what they need when they run, so that `--help` is quick."""

import typer

from app.cli import serve

cli = typer.Typer(
    help="Schedule a graph of tasks for a team of AI agents.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # its tracebacks can show tokens
)
cli.command()(serve.serve)


@cli.callback()
def _root() -> None:
    pass


def main() -> None:
    cli()
