"""`longpole serve`."""

import os
from contextlib import suppress
from typing import Annotated, Literal

import typer

from longpole.cli.database import DatabaseUrl, DataDir, database, fail


def serve(
    host: Annotated[str, typer.Option(envvar="LONGPOLE_HOST", help="Beyond loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="LONGPOLE_PORT", ge=0, le=65535, help="0 picks a free one.")] = 8000,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    log_level: Annotated[Literal["debug", "info", "warning"], typer.Option(envvar="LONGPOLE_LOG_LEVEL")] = "info",
) -> None:
    """Run the service. With LONGPOLE_TOKEN set, every caller needs that token."""
    from longpole.api import logs, server

    logs.configure(log_level)
    token = os.environ.get("LONGPOLE_TOKEN", "").strip() or None
    prepare = os.environ.get("LONGPOLE_PREPARE") != "off"
    with suppress(KeyboardInterrupt), database(database_url, data_dir, own=True) as url:
        try:
            server.serve(url, host, port, token, os.environ.get("LONGPOLE_LISTEN_URL"), _announce, prepare=prepare)
        except server.ServeError as error:
            fail(error)


def _announce(address: str) -> None:
    typer.echo(f"Longpole is at {address} (API reference: {address}/docs). Ctrl-C stops it.")


def register(cli: typer.Typer) -> None:
    cli.command()(serve)
