"""The database of the commands that use one directly: an external one, or the embedded one."""

import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from longpole.cli import output
from longpole.client import credentials
from longpole.core.problems import Problem

if TYPE_CHECKING:
    from longpole.service.replica import Replica
    from longpole.settings import DatabaseSettings

T = TypeVar("T")
S = TypeVar("S", bound="DatabaseSettings")
DatabaseUrl = Annotated[
    str | None, typer.Option(help="A postgresql:// URL. Default: LONGPOLE_DATABASE_URL, or an embedded Postgres.")
]
DataDir = Annotated[
    Path | None, typer.Option(help="The embedded Postgres's folder. Default: LONGPOLE_DATA_DIR, or your data folder.")
]


def load_settings(kind: type[S], **options: Any) -> S:
    from longpole.settings import SettingsError

    try:
        return kind.load(**options)
    except SettingsError as error:
        output.fail(error)


@contextmanager
def database(
    url: str | None, data_dir: Path | None, *, own: bool = False, create: bool = False, migrate: bool = True
) -> Iterator[str]:
    """The URL of the database, running and migrated.

    `own` refuses a folder that a service is using. Only `own` and `create` make a new embedded database, and only
    `own` migrates that of an earlier release.
    """
    from longpole.settings import DatabaseSettings
    from longpole.store import embedded, migrations

    settings = load_settings(DatabaseSettings, database_url=url, data_dir=data_dir)
    url, data_dir = settings.database_url, settings.data_dir
    if credentials.inside_run() and not (url or data_dir):
        output.fail("Commands that `longpole work` starts do not use the owner's database.")
    # Leave through the `with` blocks, so that an embedded Postgres stops too. For a service that is no failure.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(0 if own and migrate else 128 + number))
    with ExitStack() as stack:
        try:
            if not url:
                folder = data_dir or embedded.default_data_dir()
                if not own and not embedded.exists(folder):
                    hint = "Give the --data-dir or --database-url of your service."
                    if not create:
                        output.fail(f"There is no Longpole database in {folder}. {hint}")
                    typer.echo(f"Making a new database in {folder}. If a service runs already: {hint}", err=True)
                url = stack.enter_context((embedded.postgres if own else embedded.attach)(folder))
            if migrate:
                migrations.upgrade(url, older=own)
        except (embedded.EmbeddedError, migrations.SchemaError) as error:
            output.fail(error)
        yield url


def on_replica(url: str, use_case: Callable[["Replica"], Awaitable[T]]) -> T:
    """Run one of the service's use cases in this process."""
    import asyncio

    from longpole.service.replica import Replica

    async def run(replica: Replica) -> T:
        async with replica.db.pool:
            return await use_case(replica)

    try:
        return asyncio.run(run(Replica(url)))
    except Problem as problem:
        output.fail(problem)


def on_database(
    url: str | None, data_dir: Path | None, use_case: Callable[["Replica"], Awaitable[T]], *, create: bool = False
) -> T:
    with database(url, data_dir, create=create) as ready:
        return on_replica(ready, use_case)
