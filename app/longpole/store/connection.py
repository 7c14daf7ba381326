"""The types that every query takes."""

from collections.abc import Mapping
from typing import Any

import psycopg
from psycopg.rows import TupleRow

Connection = psycopg.AsyncConnection[TupleRow]
Statement = tuple[str, Mapping[str, Any]]
