"""What every page of a list has."""

from typing_extensions import TypedDict


class Page(TypedDict):
    total: int
    next_cursor: str | None
