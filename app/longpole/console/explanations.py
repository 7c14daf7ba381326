"""Explanations as plain text for a terminal."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from longpole.core import wording
from longpole.core.explain.explanation import Explained
from longpole.core.explain.reasons import Reason, Remedy
from longpole.schemas.explain import Explanation, PastExplanation, TaskExplanation


def _text(lines: Iterator[str]) -> str:
    return "".join(wording.printable(line).replace("\n", " ").rstrip() + "\n" for line in lines)


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    rows = [[wording.printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))


def sentence(reason: Reason) -> str:
    """A reason's message, followed by what its other fields say."""
    parts = [reason["message"]]
    if "last_seen_at" in reason:
        parts.append(
            f"Last seen {wording.moment(reason['last_seen_at'])}, lease until {wording.moment(reason['until'])}."
        )
    elif "until" in reason:
        parts.append(f"It may start again at {wording.moment(reason['until'])}.")
    if "when_chosen" in reason:
        parts.append(f"When chosen: {reason['when_chosen']}")
    return " ".join(parts)


def _progress(task: Explained) -> Iterator[str]:
    if progress := task.get("progress"):
        yield f"Progress, {wording.duration(round(task['progress_age_seconds'] or 0))} ago: {progress}"


def _why(task: Explained) -> str:
    parts = [sentence(each) for each in task["reasons"]]
    parts += _progress(task)
    if task["chosen"] and task["unlocks"]:
        parts.append(f"It unlocks {wording.listing(task['unlocks'], task['unlocks_total'])}.")
    return " ".join(parts)


def heading(found: Explanation) -> Iterator[str]:
    yield f"{found['plan']} ({found['state']}): {found['summary']}"
    chains = found["longest_chains"]
    if chains["shown"]:
        many = f" (1 of {'' if chains['total_is_exact'] else 'over '}{chains['total']:,})" * (chains["total"] > 1)
        yield f"Longest chain (*){many}: {' -> '.join(chains['shown'][0])}"
    yield ""


def rows(found: Explanation) -> Iterator[list[str]]:
    """The names of the columns, then a row a task."""
    titled = any(task["title"] for task in found["tasks"])
    yield ["TASK", *["TITLE"] * titled, "STATUS", "CHAIN", "WHY"]
    for task in found["tasks"]:
        yield [
            task["id"] + " *" * task["on_longest_chain"],
            *[wording.clip(task["title"], 32)] * titled,
            "chosen" if task["chosen"] and "stage" not in task else wording.status(task),
            str(task["chain"] or "-"),
            _why(task),
        ]


def remedies(found: Explanation, remedy: Remedy) -> list[str]:
    needs = (each for task in found["tasks"] for each in task["reasons"] if "action" in each)
    calls = dict.fromkeys(remedy(each["action"]) for each in needs)
    return ["", "To move on:", *(f"  {call}" for call in calls)] if calls else []


def explanation(found: Explanation, remedy: Remedy) -> str:
    def lines() -> Iterator[str]:
        yield from heading(found)
        yield from _table(list(rows(found)))
        if found["next_cursor"]:
            yield f"... {len(found['tasks'])} of {found['total']:,} shown. Next page: cursor={found['next_cursor']}"
        yield from remedies(found, remedy)

    return _text(lines())


def _reasons(reasons: list[Reason], remedy: Remedy) -> Iterator[str]:
    for each in reasons:
        yield f"  {each['code']}: {sentence(each)}"
        if "action" in each:
            yield f"    {remedy(each['action'])}"


def task_explanation(found: TaskExplanation | PastExplanation, remedy: Remedy) -> str:
    def lines() -> Iterator[str]:
        status = "chosen" if found["chosen"] else wording.status(found) if found["status"] else "not in the plan"
        if "round" in found:
            yield f"{found['id']} in round {found['round']}, {wording.moment(found['at'])}: {status}"  # type: ignore[typeddict-item]
            yield from _reasons(found["reasons"], remedy)
            return
        yield f"{' '.join(filter(None, [found['id'], found['title']]))}: {status}"
        yield from _reasons(found["reasons"], remedy)
        yield from (f"  {line}" for line in _progress(found))
        if found["unlocks"]:
            yield f"It unlocks {wording.listing(found['unlocks'], found['unlocks_total'])}."
        for root in found["root_blockers"]:
            yield f"Behind it: {root['id']} ({root['status']})"
            yield from _reasons(root["reasons"], remedy)

    return _text(lines())
