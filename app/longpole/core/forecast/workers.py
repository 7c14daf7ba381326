"""How many tasks the workers of a plan can run at once, judged by the latest rounds."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from longpole.core.explain.past_rounds import Round
from longpole.core.model import Agent, Plan
from longpole.core.state.world import World

# A worker that runs nothing counts if it asked this shortly before the latest round: once, or more than once.
# Some callers take a new name for every task, and those names must not add up.
_SEEN_ONCE, _SEEN_AGAIN = timedelta(minutes=1), timedelta(hours=1)
_LATELY = timedelta(days=7)

SlotsFrom = Literal["request", "workers", "workspace", "registered", "max_running", "unlimited"]


class Workers(NamedTuple):
    slots: int
    source: Literal["workers", "workspace", "registered"]


def rounds_needed(running: int) -> int:
    return min(50 + 3 * running, 1_000)


def are_shared(world: World, plan: Plan) -> bool:
    """Whether a dispatch that named no plan has ever asked for work of this plan's workspace."""
    return any(world.queue.turn(workspace, "").asked_at for workspace in (plan.workspace, ""))


def could_serve(record: Round, plan: Plan, workspace: str, at: datetime, now: datetime) -> bool:
    """Whether the worker of a round in another plan, in this `workspace`, also asks for the work of `plan`."""
    across = record.request.get("across")
    return now - at < _LATELY and (across == "workspaces" or (across == "plans" and workspace == plan.workspace))


def last_worked(plans: Iterable[Plan], now: datetime) -> Plan | None:
    """The plan whose workers stand in for those of one that nobody has asked yet."""
    asked = {at: plan for plan in plans if (at := plan.ledger.asked_at) and plan.ledger.rounds and now - at < _LATELY}
    return asked[max(asked)] if asked else None


def count(
    rounds: Sequence[tuple[datetime, Round]], runners: Collection[str | None], registered: Mapping[str, Agent]
) -> Workers | None:
    """`rounds` are newest first, and `runners` has the agent of each running task. None if there is no sign of any."""
    if not rounds:
        slots = sum(agent.max_running or 0 for agent in registered.values())
        return Workers(slots, "registered") if slots else None
    asks: dict[str | None, list[tuple[datetime, Round]]] = {}
    for at, record in rounds:
        earlier = asks.setdefault(record.request.get("agent"), [])
        # Rounds with other `slots` than its latest come from an earlier run of that worker.
        if not earlier or earlier[0][1].request.get("slots") == record.request.get("slots"):
            earlier.append((at, record))
    total, peak, busy = 0, len(runners), set(runners)
    for name, found in asks.items():
        since = rounds[0][0] - (_SEEN_AGAIN if len(found) > 1 else _SEEN_ONCE)
        if name in busy or found[0][0] >= since:
            recent = [record for at, record in found if at >= since] or [found[0][1]]
            total += max(_room(record, registered) for record in recent)
            peak = max(peak, *(_together(record, registered) for record in recent))
    return Workers(max(total, peak, 1), "workers")


def _cap(record: Round, registered: Mapping[str, Agent]) -> int | None:
    names = record.request.get("agents") or [record.request.get("agent")]
    return sum(registered[name].max_running or 0 for name in names) if set(names) <= registered.keys() else None


def _room(record: Round, registered: Mapping[str, Agent]) -> int:
    """The slots of the worker that asked: as many as it said, else as many as it asked for."""
    said: int = record.request.get("slots") or record.request.get("wanted") or record.request.get("limit", 1)
    cap = _cap(record, registered)
    return said if cap is None else min(said, cap)


def _together(record: Round, registered: Mapping[str, Agent]) -> int:
    """How many tasks all workers could run at this round. Unlike a sum by name, it counts workers that share a name."""
    bounded = "slots" in record.request or _cap(record, registered) is not None
    return record.running + (len(record.picks) if bounded else record.request.get("limit", 1))
