"""`longpole demo`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from longpole.cli.database import database


def demo(port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 0) -> None:
    """Watch simulated agents work through a plan, on a throwaway service. Your data is not touched."""
    from tempfile import TemporaryDirectory
    from threading import Thread

    from longpole.api import server
    from longpole.cli import serving, simulation
    from longpole.service import tokens
    from longpole.service.replica import Replica

    for name in [name for name in os.environ if name.startswith("LONGPOLE_")]:
        del os.environ[name]
    token = os.environ["LONGPOLE_TOKEN"] = tokens.new(tokens.NAMED)  # for the simulated agents

    def begin(address: str, link: str | None) -> None:
        simulation.start(address)
        typer.echo(f"The demo is at {link or f'{address}/'}#/plans/{simulation.ID}")
        typer.echo("Its agents are simulated. They will need an approval and an answer. Ctrl-C stops and deletes it.")
        typer.echo(f"The link signs one browser in. `longpole open --url {address}` makes another.")

    def announce(address: str, link: str | None) -> None:
        # In a thread, since the service answers `begin`'s requests only once this has returned.
        Thread(target=begin, args=[address, link], daemon=True).start()

    server.configure_logs("warning")
    with (
        suppress(KeyboardInterrupt),
        TemporaryDirectory(prefix="longpole-demo-") as folder,
        database(None, Path(folder), own=True) as url,
    ):
        serving.run(Replica(url, token), "127.0.0.1", port, announce, owner_token=token, link_token=token)


def register(cli: typer.Typer) -> None:
    cli.command()(demo)
