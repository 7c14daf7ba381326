"""The service's settings: a command's options, else the LONGPOLE_* variables, else the defaults."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl

import psycopg
from psycopg.conninfo import conninfo_to_dict
from pydantic import AfterValidator, Field, StringConstraints, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from longpole.core import limits

_PREFIX = "LONGPOLE_"


class SettingsError(Exception):
    """A setting cannot be used. The message names it, and never quotes its value, which may be a secret."""


def _for_libpq(url: str) -> str:
    """Accepts SQLAlchemy's `postgresql+driver://` too."""
    url = re.sub(r"^postgres(ql)?\+\w+://", "postgresql://", url.strip())
    if _parses(url):
        return url
    # The driver's own message could quote the password, as could anything before the last `@`.
    for name, value in parse_qsl(url.rpartition("@")[2].partition("?")[2]):
        if name.isidentifier() and not _parses(f"postgresql://?{name}={value if name == 'ssl' else ''}"):
            raise ValueError(f"Postgres has no connection parameter `{name}`. Remove it from the database URL.")
    raise ValueError("The database URL is not of the form postgresql://user:password@host/name.")


def _parses(url: str) -> bool:
    try:
        conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        return False
    return True


DatabaseUrl = Annotated[str, AfterValidator(_for_libpq)]


class DatabaseSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True)

    database_url: DatabaseUrl | None = None  # None for the embedded Postgres
    data_dir: Path | None = None

    @classmethod
    def load(cls, **options: Any) -> Self:
        """An option that is None or empty was not given."""
        given = {name: value for name, value in options.items() if value not in (None, "")}
        try:
            return cls(**given)
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            source = f"--{name.replace('_', '-')}" if name in given else _PREFIX + name.upper()
            raise SettingsError(f"{source}: {fault['msg'].removeprefix('Value error, ')}") from None


class ServiceSettings(DatabaseSettings):
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    log_level: Literal["debug", "info", "warning"] = "info"
    token: Annotated[str, StringConstraints(strip_whitespace=True)] = Field("", repr=False)
    max_tasks: int = Field(limits.UNFINISHED_TASKS, ge=1)
