"""Pages of a list. A default page also stays small enough for a model to read."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

import msgspec
from pydantic import BaseModel, Field

from longpole.core import limits
from longpole.core.problems import Problem
from longpole.schemas.fields import NO_CONTROL

T = TypeVar("T")
_ENVELOPE = 1_500  # characters kept for what surrounds the items


class Paging(BaseModel):
    page_size: int | None = Field(None, ge=1, le=limits.PAGE, description="Default 50.")
    cursor: Annotated[str, Field(max_length=200, pattern=NO_CONTROL)] | None = Field(
        None, description="The `next_cursor` of the page before."
    )

    @property
    def size(self) -> int:
        return self.page_size or 50

    @property
    def room(self) -> int:
        """The characters that the items of a default page may take."""
        return limits.REPLY_CHARACTERS - _ENVELOPE

    def numbers(self, *start: float) -> tuple[Any, ...]:
        """The cursor as numbers of the same kinds as `start`, which stands in where there is none."""
        if not self.cursor:
            return start
        try:
            found = tuple(type(s)(part) for s, part in zip(start, self.cursor.split("_"), strict=True))
            if all(abs(number) <= (2**31 - 1 if type(number) is int else 1e300) for number in found):
                return found
        except ValueError:
            pass
        raise Problem("invalid", "`cursor` is not the `next_cursor` of this list. Leave it out to start over.")

    def cut(self, entries: Sequence[tuple[T, Any]], taken: int = 0) -> tuple[list[T], str | None]:
        """The items of this page, and the cursor of the next.

        `entries` are items with their cursors, one more than `size` if the list goes on.
        """
        kept = list(entries[: self.size])
        if self.page_size is None:
            room = self.room - taken
            for at, (item, _) in enumerate(kept):
                room -= len(msgspec.json.encode(item).decode()) + 1
                if room < 0:
                    del kept[max(at, 1) :]
                    break
        if len(kept) == len(entries):
            return [item for item, _ in kept], None
        last = kept[-1][1]
        return [item for item, _ in kept], "_".join(map(str, last)) if isinstance(last, tuple) else str(last)
