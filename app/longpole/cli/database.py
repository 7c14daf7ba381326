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
def database(
    url: str | None, data_dir: Path | None, *, own: bool = False, create: bool = False, migrate: bool = True
) -> Iterator[str]:
    """The URL of the database, running and migrated.

    `own` refuses a folder that a service is using. Only `own` and `create` make a new embedded database.
    """
    from longpole.store import embedded, migrations

    # Leave through the `with` blocks, so that an embedded Postgres stops too. For a service that is no failure.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(0 if own and migrate else 128 + number))
    with ExitStack() as stack:
        try:
            if url:
                url = url.replace("postgresql+psycopg://", "postgresql://", 1)
            else:
                folder = data_dir or embedded.default_data_dir()
                if not own and not embedded.exists(folder):
                    hint = "Give the --data-dir or --database-url of your service."
                    if not create:
                        fail(f"There is no Longpole database in {folder}. {hint}")
                    typer.echo(f"Making a new database in {folder}. If a service runs already: {hint}", err=True)
                url = stack.enter_context((embedded.postgres if own else embedded.attach)(folder))
            if migrate:
                migrations.upgrade(url)
        except (embedded.EmbeddedError, migrations.SchemaError) as error:
            fail(error)
        yield url
