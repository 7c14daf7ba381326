"""A psycopg connection, with what `store.prepared` keeps on it."""

from collections.abc import Mapping
from typing import Any

import psycopg
from psycopg.rows import TupleRow

Statement = tuple[str, Mapping[str, Any]]


class Connection(psycopg.AsyncConnection[TupleRow]):
    prepared: set[str] | None = None  # None where nothing may be prepared
    ahead: tuple[Statement, ...] = ()  # these go out with the next statement

    async def wait(self, *args: Any, **options: Any) -> Any:
        assert not self.ahead, "this statement would run outside its transaction"
        return await super().wait(*args, **options)
