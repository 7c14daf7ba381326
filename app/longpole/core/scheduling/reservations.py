"""A place kept for a task that waits for a pool or a path, and what others may take in the meantime."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from longpole.core.model import Claims, Task
from longpole.core.state.holdings import Holder
from longpole.core.state.queue import Order

MOST_PLACES = 8  # in one plan, since each later task is checked against them all
_STALL_SECONDS = 5


class Reservation(Struct, frozen=True, eq=False, gc=False):
    plan: str
    task: Task
    claims: Claims
    since: float
    order: Order | None = None  # its plan's `Queue.order`; None if it is of the plan being decided


class Leeway(NamedTuple):
    """What others may take without delaying a reservation's task."""

    until: float  # they may take anything that they give back by then; 0 if no such time is known
    spare: dict[str, int]  # and for any length of time, these units of its pools


def leeway(
    claims: Claims,
    in_use: Mapping[str, int],
    capacity: Mapping[str, int],
    holders: Callable[[str], list[Holder]],
    now: float,
) -> Leeway:
    """The task can start once the holders of its paths have ended, and enough of those of its pools.

    If they are overdue or have no estimate, that can be at any moment, so nothing is lent for a time.
    """
    awaited = [holder for name in claims.clashes if in_use[name] for holder in holders(name)]
    spare = {name: capacity.get(name, 0) - in_use[name] - units for name, units in claims.pools}
    pools = {name: holders(name) for name in spare}
    for name, left in spare.items():
        for holder in sorted(pools[name], key=_soonest) if left < 0 else ():
            awaited.append(holder)
            if (left := left + holder.units) >= 0:
                break
    until = max([holder.until for holder in awaited], default=0)
    until = until if until > now else 0
    ending = {(holder.plan, holder.task) for holder in awaited}
    for name, found in pools.items():
        spare[name] += sum(
            [each.units for each in found if 0 < each.until <= until or (each.plan, each.task) in ending]
        )
    return Leeway(until, spare)


def has_stalled(
    reservation: Reservation,
    capacity: Mapping[str, int],
    holders: Callable[[str], Iterable[Holder]],
    grown_at: float,
    now: float,
) -> bool:
    """Whether the holders that it waits for may themselves be waiting, for a task that the reservation holds back.

    That would be a deadlock, so such a reservation lets others by. A holder is suspected once it has run for a while,
    if a task has been added since it began. That while grows the later the holder began, so holders that do end soon
    stop being suspected, and the reservation's task cannot starve.
    """

    def stalled(name: str) -> int:
        return sum(
            holder.units
            for holder in holders(name)
            if holder.since < grown_at
            if now > reservation.since + _STALL_SECONDS + 3 * max(holder.since - reservation.since, 0)
        )

    if now <= reservation.since + _STALL_SECONDS:
        return False
    pools, clashes, _ = reservation.claims
    return any(stalled(name) + units > capacity.get(name, 0) for name, units in pools) or any(map(stalled, clashes))


def _soonest(holder: Holder) -> tuple[bool, float, int, str]:
    """Among equals the largest is first. Whoever takes spare units is smaller, so it is never waited for instead."""
    return not holder.until, holder.until, -holder.units, holder.task
