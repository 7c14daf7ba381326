"""`longpole demo`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from longpole.cli.database import database, fail


def demo(port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 0) -> None:
    """Watch simulated agents work through a plan, on a throwaway service. Your data is not touched."""
    from tempfile import TemporaryDirectory
    from threading import Thread

    from longpole.api import logs, server
    from longpole.cli.demo import agents, plan

    for name in [name for name in os.environ if name.startswith("LONGPOLE_")]:
        del os.environ[name]

    def begin(address: str) -> None:
        agents.start(address)
        typer.echo(f"The demo is at {address}/#/plans/{plan.ID}")
        typer.echo("Its agents are simulated, and one task will wait for your approval. Ctrl-C stops and deletes it.")

    logs.configure("warning")
    with (
        suppress(KeyboardInterrupt),
        TemporaryDirectory(prefix="longpole-demo-") as folder,
        database(None, Path(folder), own=True) as url,
    ):
        try:
            # The service answers `begin`'s requests only once this callback has returned.
            server.serve(
                url, "127.0.0.1", port, None, None, lambda at: Thread(target=begin, args=[at], daemon=True).start()
            )
        except server.ServeError as error:
            fail(error)


def register(cli: typer.Typer) -> None:
    cli.command()(demo)
