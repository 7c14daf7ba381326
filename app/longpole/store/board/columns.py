"""Rows travel to Postgres a column at a time, which it parses in a quarter of the time of JSON objects."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from sqlalchemy.dialects.postgresql.psycopg import dialect

from longpole.store.tables import Table

_JSON = msgspec.json.Encoder()


def array(values: Sequence[Any]) -> bytes:
    """An array literal of numbers, times and nulls, which JSON and Postgres spell alike. Not for text."""
    return b"{%s}" % _JSON.encode(values)[1:-1]


def _lines(values: Sequence[Any]) -> bytes:
    return _JSON.encode_lines(values)[:-1]


def _encoding(kind: str, param: str) -> tuple[Callable[[Sequence[Any]], bytes], str]:
    """How a column of this type is sent, and the SQL that gives its values back one by one."""
    texts, lines = f"json_array_elements_text({param}::json)", f"unnest(string_to_array({param}, chr(10), 'null'))"
    if kind in ("INTEGER", "BIGINT", "DOUBLE PRECISION", "FLOAT", "BOOLEAN", "TIMESTAMP WITH TIME ZONE"):
        return array, f"unnest({param}::{kind}[])"
    if kind == "JSON":
        return _lines, f"{lines}::json"
    if kind == "DOUBLE PRECISION[]":
        return _lines, f"translate({lines}, '[]', '{{}}')::{kind}"
    if kind == "TEXT[]":  # each value is one text, with an item on each line
        return _JSON.encode, f"string_to_array({texts}, chr(10))"
    return _JSON.encode, f"{texts}::{kind}"


class Columns:
    """Some columns of a table. A row is anything that has them as attributes."""

    def __init__(self, name: str, table: type[Table], fields: Sequence[str]) -> None:
        self.table, self.fields = f"longpole.{table.__tablename__}", fields
        self._cells, self._params, selected = attrgetter(*fields), [], []
        for field in fields:
            kind = table.__table__.columns[field].type.compile(dialect())  # type: ignore[attr-defined, no-untyped-call]
            encode, sql = _encoding(kind.partition(" COLLATE")[0], f"%({name}_{field})s")
            self._params.append((f"{name}_{field}", encode))
            selected.append(f"{sql} AS {field}")
        self.sql = f"(SELECT {', '.join(selected)}) r"

    def params(self, rows: Iterable[Any]) -> dict[str, bytes | None]:
        """The parameters of `sql`. A column of nulls is sent as one NULL, which Postgres pads to full length."""
        columns = zip(self._params, zip(*map(self._cells, rows), strict=True), strict=True)
        return {
            name: encode(values) if values[0] is not None or values.count(None) < len(values) else None
            for (name, encode), values in columns
        }
