"""`longpole serve`."""

import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from longpole.cli import output
from longpole.cli.database import DatabaseUrl, DataDir, database, load_settings, on_replica
from longpole.client import DEFAULT_URL, credentials


def serve(
    host: Annotated[str | None, typer.Option(help="Default: LONGPOLE_HOST, or 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="0 picks a free one. Default: LONGPOLE_PORT, or 8000.")] = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    log_level: Annotated[
        Literal["debug", "info", "warning"] | None, typer.Option(help="Default: LONGPOLE_LOG_LEVEL, or info.")
    ] = None,
) -> None:
    """Run the service. Every caller needs a token: LONGPOLE_TOKEN, or one that is made for you."""
    from longpole.api import server
    from longpole.cli import serving
    from longpole.service import tokens
    from longpole.service.replica import Replica
    from longpole.settings import ServiceSettings

    settings = load_settings(
        ServiceSettings, host=host, port=port, data_dir=data_dir, database_url=database_url, log_level=log_level
    )
    server.configure_logs(settings.log_level)
    with suppress(KeyboardInterrupt), database(settings.database_url, settings.data_dir, own=True) as url:
        save = None if settings.token else credentials.save
        try:
            owner = on_replica(url, lambda replica: tokens.owners(replica.db, credentials.saved, save))
        except OSError as error:
            output.fail(serving.cannot_save(error))
        serving.run(
            Replica(url, settings.token, settings.max_tasks),
            settings.host,
            settings.port,
            lambda address, link: typer.echo(_welcome(address, link, owned=owner is not None)),
            owner_token=owner,
            # The output of a deployment goes to logs that others read, so there a link is made only on request.
            link_token=owner or (settings.token if sys.stdout.isatty() else None),
        )


def _welcome(address: str, link: str | None, *, owned: bool) -> str:
    elsewhere = "" if address == DEFAULT_URL else f" --url {shlex.quote(address)}"
    export = f"export LONGPOLE_TOKEN=$({_program()} token show{elsewhere}); " if owned else ""
    function = f'api() {{ curl -s --oauth2-bearer "$LONGPOLE_TOKEN" "{address}$@"; }}'
    lines = [f"Longpole is at {address} (API reference: {address}/docs). Ctrl-C stops it."]
    if link:
        lines += [f"This link signs a browser in, once. `longpole open{elsewhere}` makes another.", f"  {link}"]
    else:
        lines += [f"With LONGPOLE_TOKEN set, `longpole open{elsewhere}` signs a browser in."]
    shell = "a shell" if owned else "a shell that has LONGPOLE_TOKEN"
    return "\n".join([*lines, f"For curl, paste this into {shell}, and try `api /plans`:", f"  {export}{function}"])


def _program() -> str:
    """How to run this Longpole from another shell."""
    script = Path(sys.argv[0]).absolute()
    if script.name != "longpole":
        return shlex.join([sys.executable, "-m", "longpole"])
    # A virtual environment that is active here may not be in the other shell.
    found = shutil.which("longpole")
    linked = found and Path(found).is_symlink() and script.samefile(found)
    return "longpole" if linked else shlex.quote(str(script))


def register(cli: typer.Typer) -> None:
    cli.command()(serve)
