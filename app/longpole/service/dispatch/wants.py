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


def on_carried(board: Board, batch: Sequence[Call], *, outside: bool = False) -> Want:
    """What a carried board lacks of that. With `outside`, also the agents, and what the next tasks would take."""
    usual = first(batch)
    want = Want(
        attempts=[(n, serial) for n, serial in usual.attempts if serial not in board.attempts.get(n, ())],
        down=[n for n in usual.down if n not in board.down],
    )
    if outside and usual.page:
        want.agents = usual.agents
        names = {AGENT + name for name in usual.agents}
        for task in board.ready()[: min(usual.page, _LEAST_AHEAD)]:
            if len(task.terms.reads) + len(task.terms.writes) <= _FEW_PATHS:
                names.update(board.held.claims(task).names)
        want.held = names
        addresses = (leases.address(report.lease) for call in batch for report in call.reports)
        want.ending = {(at.task, at.serial) for at in addresses if at}
    return want


def with_more(board: Board, want: Want) -> Want:
    """Widen a read of a carried board, so that its next transactions need none."""
    most = min(max(len(board.attempts), _LEAST_AHEAD), _MOST_AHEAD)
    if want.page:
        want = replace(want, page=max(want.page, most))
    if want.down:
        next_to_end = chain(islice(reversed(board.by_status["running"].values()), 2 * most), board.ready()[:most])
        want = replace(want, down_ahead={task.n for task in next_to_end if task.n not in board.down} - {*want.down})
    return want
