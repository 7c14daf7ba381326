"""Serves a plan's calls under locks: when others write to it too, and to find which call made a transaction fail."""

from longpole.service.dispatch import calls
from longpole.service.dispatch.calls import Call
from longpole.service.dispatch.transaction import TooLarge, Transaction
from longpole.service.dispatch.waiting_line import Entry, Line
from longpole.store import locks
from longpole.store.board.writes import TextIncomplete
from longpole.store.connection import Connection
from longpole.store.database import OUTAGES, Conflict


async def serve(conn: Connection, line: Line) -> None:
    """Serve the calls at the head of the line, in one transaction if it can be done."""
    entries, batch = line.take_calls()
    with line.failing(entries):
        try:
            if batch:
                await _commit(conn, line, entries, batch, may_grow=True)
        except OUTAGES:
            raise
        except Exception:
            for entry, call in zip(entries, batch, strict=True):
                await _alone(conn, line, entry, call)


async def _alone(conn: Connection, line: Line, entry: Entry, call: Call) -> None:
    with line.failing([entry]):
        while not entry.result.done():
            try:
                await _commit(conn, line, [entry], [call])
            except TooLarge as error:
                call = error.lower(call)


async def _commit(
    conn: Connection, line: Line, entries: list[Entry], batch: list[Call], *, may_grow: bool = False
) -> None:
    """With `may_grow`, the calls that come during the wait for the lock are added to both lists.

    They bring agents of their own, so then no agent is locked ahead, and the write checks them all by version.
    """
    agents = () if may_grow else calls.asking_agents(batch)
    lock = locks.everything(line.plan_id, agents) if any(call.limit for call in batch) else locks.plan(line.plan_id)
    try:
        async with locks.holding(conn, lock) as resources:
            if may_grow:
                more_entries, more = line.take_calls(sum(call.weight for call in batch))
                entries += more_entries
                batch += more
            transaction = await Transaction.begin(conn, line.plan_id, batch, text_first=bool(line.text_first))
            changes = await transaction.write(locked=resources) if transaction.has_changes else None
    except (Conflict, TextIncomplete) as error:
        if isinstance(error, TextIncomplete):
            line.text_first.give()
        return await _commit(conn, line, entries, batch)
    for entry, answer in zip(entries, transaction.answers, strict=True):
        entry.succeed(answer)
    return line.committed(changes) if changes else None
