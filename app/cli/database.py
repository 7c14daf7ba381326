"""The database of the commands that use one directly: an external one, or the embedded one."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, NoReturn

import typer

DatabaseUrl = Annotated[
    str | None,
    typer.Option(envvar="LONGPOLE_DATABASE_URL", help="A postgresql:// URL. Default: an embedded Postgres."),
]
DataDir = Annotated[
    Path | None,
    typer.Option(envvar="LONGPOLE_DATA_DIR", help="The embedded Postgres's folder. Default: the user's data folder."),
]


def fail(message: object) -> NoReturn:
    typer.echo(f"longpole: {message}", err=True)
    raise typer.Exit(1)


@contextmanager
def database(url: str | None, data_dir: Path | None, *, own: bool = False, migrate: bool = True) -> Iterator[str]:
    """The URL of the database, running and migrated. `own` refuses a folder that a service is using."""
    from app.store import embedded, migrations

    # Leave through the `with` blocks, so that an embedded Postgres stops too.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        try:
            if url:
                url = url.replace("postgresql+psycopg://", "postgresql://", 1)
            else:
                start = embedded.postgres if own else embedded.attach
                url = stack.enter_context(start(data_dir or embedded.default_data_dir()))
            if migrate:
                migrations.upgrade(url)
        except (embedded.EmbeddedError, migrations.SchemaError) as error:
            fail(error)
        yield url
