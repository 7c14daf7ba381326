"""Why a task was or was not chosen in a past round, from the round's record and the events before it."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from longpole.core import wording
from longpole.core.explain import reasons
from longpole.core.explain.explanation import waits_for
from longpole.core.explain.reasons import Reason, reason
from longpole.core.model import STATUS_AFTER, Event, Status


class Round(Struct, omit_defaults=True):
    """What a round saw and did. Its size does not depend on the plan's."""

    seq: int  # the last event before it
    revision: int
    size: int
    request: dict[str, Any]
    running: int
    ready: int
    max_running: int | None = None
    picks: list[tuple[str, int, str | None]] = []  # task, serial, agent
    stops: list[Reason] = []
    passed: dict[str, list[Reason]] = {}
    cut: bool = False  # more were passed over than `passed` holds
    idle: str | None = None


def naming_plans(records: Iterable[Round]) -> list[tuple[Round, Reason]]:
    """The reasons that name other plans' tasks."""
    groups = ((record, found) for record in records for found in (record.stops, *record.passed.values()))
    return [(record, each) for record, found in groups for each in found if "plans" in each]


def withhold(record: Round, found: Reason) -> None:
    """Take out what a reason says of other plans."""
    words = "What it needed was held by a plan outside your workspaces."
    record.idle = record.idle and words
    found["message"], found["tasks"], found["tasks_total"] = words, [], 0
    del found["plans"]


def statuses(events: Iterable[Event]) -> dict[str, Status]:
    """Where these events left each task. A task that they never moved is blocked."""
    return {e.task: STATUS_AFTER[e.type] for e in events if e.task and e.type in STATUS_AFTER}


def allowed_failures(events: Iterable[Event]) -> set[str]:
    """The tasks that these events left failed, with their dependents free to go on."""
    last = {e.task: e for e in events if e.task and e.type in STATUS_AFTER}
    return {name for name, event in last.items() if (event.data or {}).get("allow_failure")}


def explain(record: Round, task: str, status: Status, above: Mapping[str, Status], why: str | None) -> list[Reason]:
    """`above` holds its prerequisites at the time, and `why` the reason of its attempt, if it was picked."""
    if why is not None:
        return [reason("chosen", why)]
    if status == "ready":
        return _ready(record, task)
    if status not in ("blocked", "stranded"):
        return [reason(status, f"It was {status} at the time.")]
    found = []
    if failed := [name for name, state in above.items() if state == "failed"]:
        found.append(reason("upstream_failed", f"{wording.listing(failed)} had failed.", failed))
    if skipped := [name for name, state in above.items() if state == "skipped"]:
        found.append(reason("upstream_skipped", f"{wording.listing(skipped)} had been skipped.", skipped))
    if unmet := [name for name, state in above.items() if state not in ("succeeded", "failed", "skipped")]:
        found.append(waits_for(unmet))
    return found


def _ready(record: Round, task: str) -> list[Reason]:
    if task in record.passed:
        return record.stops + record.passed[task]
    winners = [name for name, _, _ in record.picks]
    if record.cut:
        message = (
            f"It was ready and not picked. The record keeps only the first {len(record.passed)} tasks that were "
            "passed over, so it cannot tell whether a rule held this one back or it was outranked."
        )
        return [*record.stops, reason("not_recorded", message)]
    return record.stops + ([reasons.outranked(winners)] if winners else [])
