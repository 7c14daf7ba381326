"""How a task reaches its command: files, variables, placeholders and the prompt."""

import json
import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from longpole.work.options import Halt

Job = dict[str, Any]
PROMPT, TASK, RESULT = "prompt.md", "task.json", "result.json"
_PLACEHOLDER = re.compile(r"\{(plan|id|title|description|attempt|prompt|prompt_file|task_file|result_file)\}")
_TEXT = re.compile(r"\{(id|title|description|prompt)\}")
_ARGUMENT_BYTES = 100_000  # Linux allows 128 KiB


def vet(command: Sequence[str]) -> None:
    if _PLACEHOLDER.search(command[0]):
        raise Halt("The program's name cannot hold a placeholder: a task must not choose what runs.")
    for argument in command[1:]:
        if argument.startswith("-") and _TEXT.match(argument.lstrip("-")):
            raise Halt(f"In {argument}, a task's text would be an option. Name the option, as in --title={{title}}.")


def runs_text_as_code(command: Sequence[str]) -> bool:
    shell = Path(command[0]).name in ("sh", "bash", "dash", "zsh")
    pairs = pairwise(command)
    return shell and any(re.fullmatch(r"-\w*c", flag) and _TEXT.search(script) for flag, script in pairs)


def prompt(job: Job) -> str:
    sections = [job["context"], f"# Your task: {job['id']}" + (f" ({job['title']})" if job["title"] else "")]
    sections.append(job["description"])
    for task, output in job["inputs"].items():
        text = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
        sections += [f"## Output of {task}, which came before", text]
    if omitted := job.get("inputs_omitted"):
        sections.append(f"Outputs left out for their size: {', '.join(omitted)}.")
    if job["last_error"]:
        sections += ["## How the last attempt ended", job["last_error"]]
    return "\n\n".join(filter(None, sections)).replace("\0", "") + "\n"


def write(job: Job, folder: Path) -> dict[str, str]:
    """Write the task's files. Returns the variables that lead to them."""
    public = {name: value for name, value in job.items() if not name.startswith("lease")}
    (folder / TASK).write_bytes(json.dumps(public, ensure_ascii=False).encode())
    (folder / PROMPT).write_bytes(prompt(job).encode())
    return {
        "LONGPOLE_PLAN": job["plan"],
        "LONGPOLE_TASK_ID": job["id"],
        "LONGPOLE_TASK_TITLE": job["title"],
        "LONGPOLE_ATTEMPT": str(job["attempt"]),
        "LONGPOLE_TASK_FILE": str(folder / TASK),
        "LONGPOLE_PROMPT_FILE": str(folder / PROMPT),
        "LONGPOLE_RESULT_FILE": str(folder / RESULT),
    }


def fill(command: Sequence[str], job: Job, folder: Path) -> tuple[list[str], Path]:
    """The arguments, and the file for standard input."""
    values = {name: str(job[name]) for name in ("plan", "id", "title", "description", "attempt")}
    values |= {"prompt": prompt(job), "prompt_file": str(folder / PROMPT)}
    values |= {"task_file": str(folder / TASK), "result_file": str(folder / RESULT)}
    pointer = f"Your task is too long to give here. It is on standard input, and in the file {folder / PROMPT}."
    argv, piped = [], not any("{prompt}" in argument for argument in command)
    for template in command:
        argument = _substitute(template, values)
        if len(os.fsencode(argument)) > _ARGUMENT_BYTES:
            argument, piped = _substitute(template, values | {"prompt": pointer, "description": pointer}), True
        # Programs read `-x` and `+x` as options, and `@x` as a file of further arguments.
        poses = argument.startswith(("-", "+", "@")) and not template.startswith(argument[0])
        argv.append(f" {argument}" if poses else argument)
    return argv, folder / PROMPT if piped else Path(os.devnull)


def _substitute(template: str, values: dict[str, str]) -> str:
    """One pass, so braces in a task's text stay as they are."""
    return _PLACEHOLDER.sub(lambda found: values[found[1]], template)
