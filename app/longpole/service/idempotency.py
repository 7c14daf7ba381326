"""`Idempotency-Key`: a repeat gets the first reply.

The reply is written in the transaction that does the work, and its key is unique. So of two
concurrent requests one commits, and the other fails, looks again and finds that reply.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Any, TypeVar, cast

import msgspec
from pydantic import BaseModel

from longpole.core.model import Actor
from longpole.core.problems import Problem
from longpole.store.database import Database, as_json
from longpole.store.queries import stored_replies
from longpole.store.queries.stored_replies import Reply

T = TypeVar("T")
_MARK = "2:"  # a digest without it was made another way, by 0.1.0, and cannot be compared


@dataclass(frozen=True, slots=True)
class Key:
    name: str
    request: str  # a digest of the body

    def reply(self, value: Any, now: datetime) -> Reply:
        return Reply(self.name, now, self.request, as_json(value))

    def check(self, earlier: Reply) -> Reply:
        if earlier.request != self.request and earlier.request.startswith(_MARK):
            detail = "This Idempotency-Key was used for a different request. Give each new request a new key."
            raise Problem("idempotency_mismatch", detail)
        return earlier


def key_of(header: str | None, actor: Actor, agent: str | None, *request: Any) -> Key | None:
    """A key belongs to its token and agent."""
    if not header:
        return None
    name = sha256(msgspec.json.encode([actor.name, agent, header])).hexdigest()
    return Key(name, _MARK + sha256(msgspec.json.encode(request, enc_hook=_stated, order="sorted")).hexdigest())


def _stated(body: BaseModel) -> dict[str, Any]:
    """Without defaults, so that a repeat still matches after an upgrade has added a field."""
    fields, values = type(body).model_fields, vars(body)
    return {name: values[name] for name in body.model_fields_set if values[name] != fields[name].default}


async def _earlier(db: Database, key: Key) -> Reply | None:
    async with db.connection() as conn:
        found = await stored_replies.find(conn, key.name)
    return found and key.check(found)


async def once(db: Database, key: Key | None, act: Callable[[], Awaitable[T]]) -> T:
    """`act` must store `key.reply(its result)` in its transaction."""
    if key is None:
        return await act()
    if not (found := await _earlier(db, key)):
        try:
            return await act()
        except Exception as error:
            # A concurrent repeat that committed first either takes the key, or makes the work itself a conflict.
            lost_race = isinstance(error, Problem) or stored_replies.is_taken(error)
            if not (lost_race and (found := await _earlier(db, key))):
                raise
    return cast(T, msgspec.json.decode(found.reply))
