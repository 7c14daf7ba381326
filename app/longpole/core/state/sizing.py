"""What a task weighs in a chain: its estimate if the plan has any, else its complexity, else 1."""

from collections.abc import Sequence
from statistics import median

from longpole.core.model import Sizing, Task, Terms


def class_of(terms: Terms) -> str:
    """The key of a learned duration."""
    return f"{terms.kind or ''}\t{terms.complexity or ''}"


def _seconds(terms: Terms, learned: dict[str, float]) -> float | None:
    if terms.estimate_seconds is not None or not learned:
        return terms.estimate_seconds
    return learned.get(class_of(terms))


def sizing_of(tasks: Sequence[Task], learned: dict[str, float]) -> Sizing:
    work = [task.terms for task in tasks if not task.terms.milestone]
    if known := [value for terms in work if (value := _seconds(terms, learned)) is not None]:
        return Sizing("estimate_seconds", median(known) if len(known) < len(work) else None, learned)
    if known := [terms.complexity for terms in work if terms.complexity is not None]:
        return Sizing("complexity", median(known) if len(known) < len(work) else None, learned)
    return Sizing(learned=learned)


def size_of(terms: Terms, sizing: Sizing) -> float:
    if terms.milestone:
        return 0
    if sizing.basis == "count":
        return 1
    value = terms.complexity if sizing.basis == "complexity" else _seconds(terms, sizing.learned)
    return (sizing.fill or 0) if value is None else value


def keeps_sizing(terms: Terms, sizing: Sizing) -> bool:
    """Whether one more task with these terms leaves every other task's size as it is."""
    if terms.milestone:
        return True
    if _seconds(terms, sizing.learned) is not None:
        return sizing.basis == "estimate_seconds" and sizing.fill is None
    if terms.complexity is not None and sizing.basis != "estimate_seconds":
        return sizing.basis == "complexity" and sizing.fill is None
    return sizing.basis == "count" or sizing.fill is not None


def topic_of(terms: Terms, workspace: str) -> str | None:
    """Which finished attempts a task learns from: those of its kind in any plan, else those of its workspace."""
    if terms.kind is not None:
        return f"kind\t{terms.kind}"
    if terms.estimate_seconds is not None or terms.complexity is not None:
        return f"workspace\t{workspace}"
    return None
