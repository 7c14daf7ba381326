"""What to read for a batch of calls before the core asks for it. A wrong guess only costs a read."""

from collections.abc import Sequence
from itertools import chain, islice

from msgspec.structs import replace

from longpole.core.board import Board, Want
from longpole.core.execution import leases
from longpole.core.scheduling.holdings import AGENT
from longpole.service.dispatch import calls
from longpole.service.dispatch.calls import Call

# A carried board reads ahead for as many tasks as it has served, within these bounds.
_LEAST_AHEAD, _MOST_AHEAD = 16, 400
_FEW_PATHS = 4


def first(batch: Sequence[Call]) -> Want:
    """For a new board, so that most transactions read once."""
    leased, below, page = set(), set(), 0
    for call in batch:
        page += call.limit
        if call.heartbeat and (at := leases.address(call.heartbeat.lease)):
            leased.add((at.task, at.serial))
        for report in call.reports:
            if at := leases.address(report.lease):
                leased.add((at.task, at.serial))
                if report.status == "succeeded":
                    below.add(at.task)
    return Want(attempts=leased, down=below, page=page and page + 1, agents=calls.asking_agents(batch))


def on_carried(board: Board, batch: Sequence[Call]) -> Want | None:
    """What a carried board lacks of that."""
    usual = first(batch)
    want = Want(
        attempts=[(n, serial) for n, serial in usual.attempts if serial not in board.attempts.get(n, ())],
        down=[n for n in usual.down if n not in board.down],
        agents=[name for name in usual.agents if AGENT + name not in board.held.versions],
    )
    return want if want.attempts or want.down or want.agents else None


def with_more(board: Board, want: Want) -> Want:
    """Widen a read of a carried board, so that its next transactions need none."""
    most = min(max(len(board.attempts), _LEAST_AHEAD), _MOST_AHEAD)
    if want.page:
        want = replace(want, page=max(want.page, most))
    if want.down:
        next_to_end = chain(islice(reversed(board.by_status["running"].values()), 2 * most), board.ready()[:most])
        want = replace(want, down_ahead={task.n for task in next_to_end if task.n not in board.down} - {*want.down})
    if want.held and board.plan.has_paths and not board.plan.ledger.kept:
        next_to_start = chain(board.ready()[:most], islice(reversed(board.by_status["blocked"].values()), most))
        small = (task for task in next_to_start if len(task.terms.reads) + len(task.terms.writes) <= _FEW_PATHS)
        want = replace(want, held=board.held.unknown(small).union(want.held))
    return want
