"""Copy the `longpole` schema to a file in pg_dump's custom format, and back."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice, takewhile
from pathlib import Path

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import TupleRow

from longpole.store.embedded.programs import MAJOR_VERSION, binaries

Connection = psycopg.Connection[TupleRow]

# What a service that was only started leaves behind is nobody's data: these tables, and its owner's token.
_NOT_DATA = {"alembic_version", "clock", "commits", "resources", "turns", "temporary_tokens"}
_DATA_ROW = "SELECT 1 FROM {} t WHERE to_jsonb(t)->>'owner' IS DISTINCT FROM 'true' LIMIT 1"
_OMITTED_LINE = re.compile(
    rb"\\(un)?restrict longpole$"  # For psql only.
    rb"|SET transaction_timeout = 0;$"  # Unknown before Postgres 17.
    rb"|ALTER TABLE .* SET \(pg_attver=\d+\);$"  # Newer servers' bookkeeping, which an older pg_dump copies.
)
_OUTSIDE_DEPENDENTS = """
    SELECT pg_describe_object(classid, objid, 0)
    FROM pg_depend JOIN pg_class ON refclassid = 'pg_class'::regclass AND refobjid = pg_class.oid
    WHERE relnamespace = to_regnamespace('longpole') AND deptype = 'n'
      AND (pg_identify_object_as_address(classid, objid, 0)).object_names[1] <> 'longpole'
      AND classid IN ('pg_rewrite'::regclass, 'pg_constraint'::regclass)
"""
_OWN_OBJECTS = """
    SELECT type, identity FROM pg_depend, pg_identify_object(classid, objid, 0)
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = to_regnamespace('longpole') AND deptype = 'n'
    ORDER BY type = 'sequence'  -- a table's own goes with it, and cannot go before it
"""


class BackupError(Exception):
    """A backup or a restore failed and changed nothing. The message says why."""


def backup(url: str, file: Path) -> None:
    """Write one consistent snapshot to a new file of mode 600. The service may be running."""
    settings = _settings(url)
    with _explained(f"Cannot back up to {file}"):
        if os.path.lexists(file):
            raise BackupError("it exists already. Choose another name.")
        with psycopg.connect(url) as connection:
            if not _tables(connection):
                raise BackupError("the database has no Longpole tables. Check --data-dir or --database-url.")
            pg_dump = _pg_dump_for(connection)
        # Any local user can read a command line.
        environment = dict(os.environ)
        if "password" in settings:
            environment["PGPASSWORD"] = settings.pop("password")
        settings.pop("sslpassword", None)
        options = ["--format=custom", "--schema=longpole", "--encoding=UTF8", "--no-password"]
        with _new_file(file) as draft:
            _run([pg_dump, *options, "--file", draft, "--dbname", make_conninfo("", **settings)], environment)
            _pg_restore_for(Path(draft))  # a backup that nothing here can read would be found out too late


def restore(url: str, file: Path) -> None:
    """Load a backup, in one transaction, into a database that holds no Longpole data.

    pg_restore only turns the file into SQL. Sent from here, that shares a transaction with the check
    for data, can travel over TLS, and can be fitted to older servers.
    """
    _settings(url)
    with _explained(f"Cannot restore {file}"), psycopg.connect(url, prepare_threshold=None) as connection:
        pg_restore = _pg_restore_for(file)
        _clear_schema(connection)
        with _script(pg_restore, file, "pre-data") as lines:
            _execute(connection, lines)
        if not (tables := _tables(connection)):
            raise BackupError("it is not a backup of Longpole.")
        with _script(pg_restore, file, "data") as lines:
            _load_rows(connection, lines)
        with _script(pg_restore, file, "post-data") as lines:
            _execute(connection, lines)
        for table in tables:
            connection.execute(sql.SQL("ANALYZE longpole.{}").format(sql.Identifier(table)))


def _settings(url: str) -> dict[str, str]:
    """Parse the URL. libpq's complaints about a malformed one would quote pieces of the password."""
    malformed = BackupError(
        "The database URL is malformed. Write postgresql://user:password@host:port/database, "
        "with special characters percent-encoded, or give the password in PGPASSWORD."
    )
    try:
        settings = {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except psycopg.Error:
        raise malformed from None
    # A bare @ or / in the password spills its rest into the host or the path.
    if re.match(r"\w+://([^/?]*@[^/?]*@|[^/?]*/[^?]*@)", url):
        raise malformed
    return settings


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except (BackupError, psycopg.Error) as error:
        raise BackupError(f"{failure}: {error}") from error
    except OSError as error:
        raise BackupError(f"{failure}: {error.strerror}.") from error


def _tables(connection: Connection) -> list[str]:
    rows = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'longpole' ORDER BY 1")
    return [name for (name,) in rows]


def _pg_dump_for(connection: Connection) -> Path:
    """The bundled pg_dump, unless the connection needs what it lacks: TLS is never dropped silently."""
    version = connection.info.server_version // 10_000
    if connection.pgconn.ssl_in_use:
        lack = "has no TLS (sslmode=disable in the URL does without)"
    elif version > int(MAJOR_VERSION):
        lack = "is older than the server"
    else:
        return binaries() / "pg_dump"
    if installed := shutil.which("pg_dump"):
        return Path(installed)
    raise BackupError(f"the bundled pg_dump {lack}. Put pg_dump {version} or later on the PATH.")


def _pg_restore_for(file: Path) -> Path:
    """The bundled pg_restore, unless the file is from a later pg_dump and the one on the PATH can read it."""
    bundled = binaries() / "pg_restore"
    try:
        _run([bundled, "--list", file.absolute()])
    except BackupError as error:
        if installed := shutil.which("pg_restore"):
            with suppress(BackupError):
                _run([installed, "--list", file.absolute()])
                return Path(installed)
        raise BackupError(
            f"{error}\nLongpole reads the files of pg_dump up to {MAJOR_VERSION}. "
            "For a later pg_dump, put its pg_restore on the PATH."
        ) from None
    return bundled


@contextmanager
def _new_file(file: Path) -> Iterator[str]:
    """A file that takes its name only once it is whole and on disk."""
    with tempfile.NamedTemporaryFile(dir=file.parent, prefix=".longpole-backup-") as draft:
        yield draft.name
        os.fsync(draft.fileno())
        os.link(draft.name, file)  # Unlike a rename, this never replaces a file.
    folder = os.open(file.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def _run(command: list[Path | str], environment: dict[str, str] | None = None) -> None:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment)
    if result.returncode:
        said = result.stderr.decode(errors="replace").strip()
        raise BackupError(said or f"{command[0]} ended with status {result.returncode}.")


def _clear_schema(connection: Connection) -> None:
    """Leave the schema `longpole` with nothing in it. Refuses if it holds data."""
    connection.execute("SET LOCAL lock_timeout = '10s'")
    for name in _tables(connection):
        if name in _NOT_DATA:
            continue
        table = sql.Identifier("longpole", name)
        # Locked first, so that no row arrives between the look and the drop.
        connection.execute(sql.SQL("LOCK TABLE {}").format(table))
        if connection.execute(sql.SQL(_DATA_ROW).format(table)).fetchone():
            raise BackupError(
                f"the database already holds Longpole data (table {name}). "
                "Restore into a new --data-dir or an empty database."
            )
    if dependent := connection.execute(_OUTSIDE_DEPENDENTS).fetchone():
        raise BackupError(f"{dependent[0]} depends on Longpole's tables and would be lost. Drop it first.")
    # The schema itself stays, since a role that owns nothing else could not make it again.
    for kind, name in connection.execute(_OWN_OBJECTS).fetchall():
        connection.execute(f"DROP {kind} IF EXISTS {name} CASCADE".encode())
    if connection.execute("SELECT 1 WHERE to_regnamespace('longpole') IS NULL").fetchone():
        connection.execute("CREATE SCHEMA longpole")


@contextmanager
def _script(pg_restore: Path, file: Path, section: str) -> Iterator[Iterator[bytes]]:
    """The lines of SQL for one section of the backup, spooled to disk since they may not fit in memory."""
    options = ["--schema=longpole", "--no-owner", "--no-privileges", "--no-tablespaces", "--no-publications"]
    options += [f"--section={section}", "--restrict-key=longpole"]
    with tempfile.NamedTemporaryFile() as script:
        _run([pg_restore, *options, "--file", script.name, file.absolute()])
        yield script


def _load_rows(connection: Connection, lines: Iterator[bytes]) -> None:
    """Run the data section, where every statement is one line and a COPY is followed by its rows."""
    for line in lines:
        if line.startswith(b"COPY "):
            rows = takewhile(lambda row: row != b"\\.\n", lines)
            with connection.cursor().copy(line) as copy:
                while batch := b"".join(islice(rows, 100)):
                    copy.write(batch)
        elif line.strip() and not line.startswith(b"--"):
            _execute(connection, [line])


def _execute(connection: Connection, lines: Iterable[bytes]) -> None:
    connection.execute(b"".join(line for line in lines if not _OMITTED_LINE.match(line)))
