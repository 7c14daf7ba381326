"""Writes what a board has changed, with sql/write.sql. An ordinary transaction is one statement, and so one commit."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from operator import attrgetter
from typing import Any, Literal

import msgspec
from msgspec import Struct

from longpole.core.board import Board
from longpole.core.model import Event
from longpole.store import prepared
from longpole.store.board.task_context import Query, TaskText
from longpole.store.connection import Connection
from longpole.store.database import Conflict, as_json
from longpole.store.queries.stored_replies import KeyUsed, Reply

RUN = 200  # the most events, or rounds, in one row
# How far the database's clock may be ahead of a board's that was not read for this transaction.
CLOCK_LAG = timedelta(seconds=0.5)
_ROWS_A_STATEMENT = 5_000

_Rows = dict[str, Sequence[Any]]  # by part
_JSON = msgspec.json.Encoder()


class TextIncomplete(Exception):
    """The text of the tasks was too large, or needs further reads. Nothing was written."""


class Extras(Struct):
    """What the write of a dispatch does besides, to spare round trips."""

    replies: Sequence[Reply] = ()  # to store
    keys: Sequence[str] = ()  # no reply may be stored under these Idempotency-Keys yet
    text: Query | None = None  # to read
    resources: Mapping[str, int] = {}  # the versions that they must still have
    unregistered: Collection[str] = ()  # the agents that must still be so
    carried: bool = False  # the board's time was not read for this transaction, and must still be near


class Saved(Struct, array_like=True):
    result: Literal["written", "conflict", "key_used", "text_incomplete"]
    now: datetime
    texts: list[TaskText] = []
    bytes_sent: int = 0


_REFUSALS = {"conflict": Conflict, "key_used": KeyUsed, "text_incomplete": TextIncomplete}
_decode = msgspec.json.Decoder(Saved).decode


class Edge(Struct, gc=False):
    task: int
    depends_on: int
    reason: str | None


class PastEdge(Struct, gc=False):
    """An edge that brings its own history."""

    task: int
    depends_on: int
    added_in: int
    added_at: datetime
    reason: str | None = None
    revoked_in: int | None = None
    revoked_at: datetime | None = None
    revoke_reason: str | None = None


class _Events(Struct, gc=False):
    seq: int
    tasks: str
    events: list[Event]


class _Rounds(Struct, gc=False):
    number: int
    records: list[Any]


def _runs(items: list[Any], total: int) -> Iterator[tuple[int, list[Any]]]:
    """Cut `items` into runs, one for each row, with the number of each run's last item. `total` numbers the newest."""
    for at in range(0, len(items), RUN):
        run = items[at : at + RUN]
        yield total - len(items) + at + len(run), run


def _rows(board: Board, replies: Sequence[Reply]) -> _Rows:
    plan, stored, reranked = board.plan, board.stored, board.reranked
    return {
        "new_tasks": [board.tasks[n] for n in range(stored, plan.ledger.size)],
        "moved": [task for n, task in board.changed.items() if n < stored and n not in reranked],
        "reranked": [board.tasks[n] for n in reranked if n < stored],
        "new_specs": [board.specs[n] for n in range(stored, plan.ledger.size)],
        "specs": [spec for n, spec in board.changed_specs.items() if n < stored],
        "unlinked": [Edge(*pair, reason) for pair, reason in board.unlinked.items()],
        "linked": [Edge(*pair, reason) for pair, reason in board.linked.items()],
        "begun": [board.changed_attempts[at] for at in board.begun],
        "attempts": [attempt for at, attempt in board.changed_attempts.items() if at not in board.begun],
        "ended": board.ended if plan.pools or plan.has_paths else (),
        "taken": board.taken,
        "events": [
            _Events(last, "\n".join({event.task for event in run if event.task}), run)
            for last, run in _runs(board.events, plan.ledger.events)
        ],
        "rounds": [_Rounds(*run) for run in _runs(board.rounds, plan.ledger.rounds)],
        "replies": replies,
    }


def is_large(board: Board) -> bool:
    """Whether its write may take several statements, and so go on using its tasks after it has begun."""
    return 2 * (len(board.changed) + len(board.changed_attempts) + len(board.taken)) > _ROWS_A_STATEMENT


async def save(conn: Connection, board: Board, extras: Extras | None = None) -> Saved:
    """Raises Conflict if what was read has changed since, KeyUsed or TextIncomplete, having written nothing."""
    plan, extras = board.plan, extras or Extras()
    rows = {part: items for part, items in _rows(board, extras.replies).items() if items}
    parts = ["first"]
    params = {"key": plan.key, "now": board.now, "revision": plan.revision, "version": plan.version}
    plan.version += 1
    params["plan"] = as_json(plan)
    if extras.keys:
        parts.append("keys")
        params["keys"] = prepared.array(extras.keys)
    if extras.resources:
        parts.append("resources")
        params |= {"resources": as_json(extras.resources), "resource_count": len(extras.resources)}
    if extras.unregistered:
        parts.append("unregistered")
        params["agents"] = as_json(extras.unregistered)
    if extras.carried:
        parts.append("carried")
        params["latest"] = board.now + CLOCK_LAG
    if extras.text:
        parts += extras.text.parts
        params |= extras.text.params

    async def send_first(rows: _Rows) -> Saved:
        columns = _columns(rows)
        saved = _decode(await prepared.text(conn, prepared.statement("write", (*parts, *rows)), params | columns) or "")
        if saved.result != "written":
            raise _REFUSALS[saved.result]
        saved.bytes_sent = _size(columns)
        return saved

    # The parts of one statement run in no set order, and an edge must be revoked before it is added again.
    if "unlinked" not in rows and sum(map(len, rows.values())) <= _ROWS_A_STATEMENT:
        return await send_first(rows)
    async with conn.transaction():
        saved = await send_first({})
        saved.bytes_sent = await _send_further(conn, params, rows)
    return saved


async def _send_further(conn: Connection, params: dict[str, Any], rows: _Rows) -> int:
    sent = 0
    for part, items in rows.items():
        step = _ROWS_A_STATEMENT // RUN if part == "events" else _ROWS_A_STATEMENT
        for at in range(0, len(items), step):
            columns = _columns({part: items[at : at + step]})
            await prepared.text(conn, prepared.statement("write", ("further", part)), params | columns)
            sent += _size(columns)
    return sent


async def restore_edges(conn: Connection, key: int, edges: Sequence[PastEdge]) -> None:
    await _send_further(conn, {"key": key}, {"past_edges": edges})


def _columns(rows: _Rows) -> dict[str, str | None]:
    found = {}
    for part, items in rows.items():
        cells, encoders = _layout(part)
        for (name, encode), values in zip(encoders, zip(*map(cells, items), strict=True), strict=True):
            found[name] = encode(values) if values[0] is not None or values.count(None) < len(values) else None
    return found


def _size(columns: dict[str, str | None]) -> int:
    return sum(map(len, filter(None, columns.values())))


@cache
def _layout(part: str) -> tuple[Callable[[Any], Any], list[tuple[str, Callable[[Sequence[Any]], str]]]]:
    """The attributes of a row that a part names, as in `%(moved.status)s`. What follows each says how it is sent."""
    encoders = {"::json": as_json, "[]": prepared.array, ", chr(10)": _lines}
    found = re.findall(
        rf"%\({part}\.(\w+)\)s(?:::\w+)??(::json|\[\]|, chr\(10\))", prepared.statement("write", (part,))
    )
    return attrgetter(*(name for name, _ in found)), [(f"{part}.{name}", encoders[use]) for name, use in found]


def _lines(values: Sequence[Any]) -> str:
    return _JSON.encode_lines(values).decode()[:-1]
