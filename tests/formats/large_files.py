"""A synthetic file of N tasks in each plan format. Most tasks wait for two of the ten before them."""

import json
from collections.abc import Callable

_TEXT = "Build the part, cover it with tests and describe it in the manual."
_TASKS_A_PHASE = 50


def _needs(n: int) -> list[int]:
    return [need for need in (n - 10, n - 7) if need > 0]


def _markdown(size: int) -> bytes:
    sections = (
        f"## T{n}: Build part {n}\n- Complexity: {n % 10 + 1}\n"
        f"- Depends on: {', '.join(f'T{need}' for need in _needs(n)) or 'None'}\n\n{_TEXT}\n"
        for n in range(1, size + 1)
    )
    return "\n".join(["# Plan\n", *sections]).encode()


def _handoff(size: int) -> bytes:
    tasks = [
        {
            "id": f"T{n}",
            "name": f"Build part {n}",
            "complexity": n % 10 + 1,
            "dependencies": [f"T{need}" for need in _needs(n)],
        }
        for n in range(1, size + 1)
    ]
    return json.dumps({"planning": {"tasks_extracted": tasks}}, indent=2).encode()


def _taskmaster(size: int) -> bytes:
    tasks = [
        {
            "id": n,
            "title": f"Build part {n}",
            "description": _TEXT,
            "status": "pending",
            "priority": ("high", "medium", "low")[n % 3],
            "dependencies": _needs(n),
            "subtasks": [],
        }
        for n in range(1, size + 1)
    ]
    return json.dumps({"master": {"tasks": tasks}}, indent=2).encode()


def _beads(size: int) -> bytes:
    issues = (
        {
            "id": f"bd-{n}",
            "title": f"Build part {n}",
            "description": _TEXT,
            "status": "open",
            "priority": n % 5,
            "issue_type": "task",
            "dependencies": [
                {"issue_id": f"bd-{n}", "depends_on_id": f"bd-{need}", "type": "blocks"} for need in _needs(n)
            ],
        }
        for n in range(1, size + 1)
    )
    return "".join(f"{json.dumps(issue)}\n" for issue in issues).encode()


def _speckit(size: int) -> bytes:
    lines = ["# Tasks: Parts"]
    for n in range(1, size + 1):
        if n % _TASKS_A_PHASE == 1:
            lines.append(f"\n## Phase {n // _TASKS_A_PHASE + 1}: Parts from {n}\n")
        needs = ", ".join(f"T{need:03}" for need in _needs(n))
        stated = f" (depends on {needs})" if needs and n % 2 else ""
        lines.append(f"- [ ] T{n:03} {'[P] ' if n % 5 else ''}Build part {n} in src/part_{n}.py{stated}")
    return "\n".join(lines).encode()


FILES: dict[str, Callable[[int], bytes]] = {
    "markdown": _markdown,
    "handoff": _handoff,
    "taskmaster": _taskmaster,
    "beads": _beads,
    "speckit": _speckit,
}
