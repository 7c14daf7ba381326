"""The statements that run all day: read from the folder `sql`, and prepared once on each connection.

Postgres sets up every step of a statement each time it runs, so a statement is sent without the parts that it does
not need. In a file, a line `-- [name]` begins the part `name`, and `-- []` what is always sent.
`{name}` stands for the file name.sql, and `{NAME}` for that constant of `core.limits`.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from psycopg import AsyncRawCursor

from longpole.core import limits
from longpole.store.connection import Connection

# Read now, so that an upgrade on disk cannot give a running service another version's SQL.
_FILES = {file.name: file.read_text() for file in files("longpole.store").joinpath("sql").iterdir()}


@cache
def statement(file: str, parts: tuple[str, ...] = ()) -> str:
    def insert(found: re.Match[str]) -> str:
        return str(getattr(limits, found[1])) if found[1].isupper() else statement(found[1], parts)

    pieces = ["", *re.split(r"^-- \[(\w*)\].*", _FILES[f"{file}.sql"], flags=re.MULTILINE)]
    sql = "".join(piece for name, piece in zip(pieces[::2], pieces[1::2], strict=True) if name in ("", *parts))
    return " ".join(re.sub(r"\{(\w+)\}", insert, re.sub("--.*", "", sql)).split())


@cache
def numbered(sql: str) -> tuple[bytes, tuple[str, ...]]:
    """The statement with $1 for `%(name)s`, and the names in order. psycopg would parse a long one at every run."""
    names: dict[str, int] = {}
    query = re.sub(r"%\(([\w.]+)\)s", lambda found: f"${names.setdefault(found[1], len(names) + 1)}", sql)
    return query.encode(), tuple(names)


def array(values: Sequence[Any]) -> str:
    """An array literal of numbers, times, nulls or hex digests, which JSON and Postgres spell alike."""
    return f"{{{msgspec.json.encode(values).decode()[1:-1]}}}"


async def text(conn: Connection, sql: str, params: Mapping[str, Any]) -> bytes | None:
    """The first column of the first row. Parameters go as text, and Postgres infers their types."""
    query, names = numbered(sql)
    values = [None if (value := params[name]) is None else str(value) for name in names]
    result = (await AsyncRawCursor(conn).execute(query, values, prepare=True)).pgresult
    return result.get_value(0, 0) if result and result.ntuples and result.nfields else None
