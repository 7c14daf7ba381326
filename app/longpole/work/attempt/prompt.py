"""The prompt: the task, how to work on it unattended, and what has happened to it so far."""

import json
from pathlib import Path
from typing import Any

from longpole.work.attempt.state import Job

_NOTES = {
    "question": "You asked",
    "review": "You asked for a review",
    "answer": "{by} answered",
    "accepted": "{by} accepted the work",
    "retry": "{by} asked for another try",
    "reopen": "{by} reopened the task",
    "approval": "{by} approved the task",
}


def text(job: Job, instructions: str = "", situation: str = "") -> str:
    sections = [job["context"], f"# Your task: {job['id']}" + (f" ({job['title']})" if job["title"] else "")]
    sections.append(job["description"])
    for task, output in job["inputs"].items():
        given = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
        sections += [f"## Output of {task}, which came before", given]
    if omitted := job.get("inputs_omitted"):
        sections.append(f"Outputs left out for their size: {', '.join(omitted)}.")
    sections.append(instructions)
    if notes := [note for note in job["notes"] if note["text"]]:
        sections += ["## Notes on this task, oldest first", *map(_note, notes)]
    if situation:
        sections += ["## Where things stand", situation]
    if job["last_error"]:
        sections += ["## How the last attempt ended", job["last_error"]]
    return "\n\n".join(filter(None, sections)).replace("\0", "") + "\n"


def _note(note: dict[str, Any]) -> str:
    who = _NOTES.get(note["kind"], "{by} wrote").format(by=note["by"] or "A person")
    return f"{who}: {note['text']}"


def instructions(result_file: Path, check: str | None, check_script: str | None = None) -> str:
    """`check_script` is another way to run the check, for an agent that may not be allowed the check's own words."""
    lines = [
        "## How to work",
        "",
        "- This run is unattended: nobody reads your messages or grants permissions while you work.",
        "- Do this task only, in the current folder. Other agents do the rest of the plan.",
        "- Leave the plan file and its checkboxes or statuses alone. They are updated for you. You need not commit.",
    ]
    if check:
        lines.append(f"- Your work is accepted only if this check passes, so run it before you finish: `{check}`")
    if check_script:
        lines.append(f"  If that is denied, `{check_script}` runs the same check.")
    lines += [
        "- End with a short summary. The tasks that depend on this one are given it.",
        "",
        f"Before you end, write one of these to the file {result_file}:",
        "",
        '- `{"status": "succeeded"}` if the task is done, also if it needed no change.',
        '- `{"question": "..."}` if you are blocked, or need a decision that only a person can make.',
        "  Your work is kept, and you go on once there is an answer.",
        '- `{"status": "failed", "error": "..."}` if you tried and could not do it.',
    ]
    return "\n".join(lines)
