"""Brings a database to this version's schema."""

from pathlib import Path
from typing import Any

import psycopg
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Engine, NullPool, create_engine, text
from sqlalchemy.exc import DBAPIError

from longpole.store.database import LOCKS, options
from longpole.store.tables import SCHEMA

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the scripts inside the package; a checkout has them beside it.
_SCRIPTS = _PACKAGE / "alembic" if (_PACKAGE / "alembic").is_dir() else _PACKAGE.parents[1] / "alembic"


class SchemaError(Exception):
    """The database cannot be used by this version. The message says why."""


def engine(url: str) -> Engine:
    try:
        settings: dict[str, Any] = options(url) | {"autocommit": False}
    except psycopg.ProgrammingError:
        # The driver's own message would quote the URL, password and all.
        raise SchemaError("The database URL is not of the form postgresql://user:password@host/name.") from None
    return create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(**settings), poolclass=NullPool)


def config() -> Config:
    settings = Config()
    settings.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    return settings


def upgrade(url: str, *, older: bool = True) -> None:
    """Migrate in one transaction. Of replicas that start together, one migrates while the others wait.

    Without `older`, a database of an earlier schema is refused: its service may still be running.
    """
    try:
        _upgrade(url, older)
    except DBAPIError as error:
        raise SchemaError(f"Cannot use the database: {str(error.orig).strip()}") from None


def _upgrade(url: str, older: bool) -> None:
    settings = config()
    with engine(url).begin() as conn:
        if (conn.dialect.server_version_info or ()) < (15,):
            raise SchemaError("Longpole needs PostgreSQL 15 or later.")
        if conn.scalar(text("SHOW server_encoding")) != "UTF8":
            raise SchemaError("The database's encoding must be UTF8. Create one with ENCODING 'UTF8'.")
        conn.execute(text(f"SELECT pg_advisory_xact_lock({LOCKS}, 0)"))
        if conn.scalar(text(f"SELECT to_regnamespace('{SCHEMA}')")) is None:
            conn.execute(text(f"CREATE SCHEMA {SCHEMA}"))
        found = MigrationContext.configure(conn, opts={"version_table_schema": SCHEMA}).get_current_revision()
        scripts = ScriptDirectory.from_config(settings)
        if found not in (None, *(script.revision for script in scripts.walk_revisions())):
            raise SchemaError(f"The database's schema ({found}) is newer than this Longpole. Upgrade Longpole.")
        if not older and found not in (None, scripts.get_current_head()):
            raise SchemaError(
                "This database is from an earlier Longpole. Stop that service, take a `longpole backup` if you may "
                "want to go back, and start `longpole serve`, which migrates it."
            )
        settings.attributes["connection"] = conn
        command.upgrade(settings, "head")
