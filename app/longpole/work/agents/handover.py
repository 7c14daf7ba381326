"""How a task reaches its command: files, variables and placeholders."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import msgspec

from longpole.work.agents import prompt
from longpole.work.attempt import TASK_FILE, Job
from longpole.work.options import Halt

PROMPT = "prompt.md"
RESULT = "result/result.json"  # in a folder of its own, which is all that a sandboxed agent is let into
_PLACEHOLDER = re.compile(
    r"\{(plan|id|title|description|attempt|prompt|prompt_file|task_file|result_file|result_dir)\}"
)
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


def variables(job: Job, folder: Path, slot: int) -> dict[str, str]:
    """Write the task's files. Returns the variables that lead to them."""
    public = {name: value for name, value in job.items() if not name.startswith("lease")}
    (folder / TASK_FILE).write_bytes(msgspec.json.encode(public))
    (folder / PROMPT).write_bytes(prompt.text(job).encode())
    (folder / RESULT).parent.mkdir(exist_ok=True)
    return {
        "LONGPOLE_PLAN": job["plan"],
        "LONGPOLE_TASK_ID": job["id"],
        "LONGPOLE_TASK_TITLE": job["title"],
        "LONGPOLE_ATTEMPT": str(job["attempt"]),
        "LONGPOLE_SLOT": str(slot),
        "LONGPOLE_TASK_FILE": str(folder / TASK_FILE),
        "LONGPOLE_PROMPT_FILE": str(folder / PROMPT),
        "LONGPOLE_RESULT_FILE": str(folder / RESULT),
    }


def fill(command: Sequence[str], job: Job, folder: Path, text: str) -> tuple[list[str], Path]:
    """Write the prompt `text` to its file. Returns the arguments, and the file for standard input."""
    (folder / PROMPT).write_bytes(text.encode(errors="replace"))
    values = {name: str(job.get(name, "")) for name in ("plan", "id", "title", "description", "attempt")}
    values |= {"prompt": text, "prompt_file": str(folder / PROMPT)}
    values |= {"task_file": str(folder / TASK_FILE), "result_file": str(folder / RESULT)}
    values["result_dir"] = str((folder / RESULT).parent)
    pointer = f"Your task is too long to give here. It is on standard input, and in the file {folder / PROMPT}."
    argv, piped = [], not any("{prompt}" in argument for argument in command)
    for template in command:
        argument = _substitute(template, values)
        if len(os.fsencode(argument)) > _ARGUMENT_BYTES:
            argument, piped = _substitute(template, values | {"prompt": pointer, "description": pointer}), True
        # Programs read `-x` and `+x` as options, and `@x` as a file of further arguments.
        like_an_option = argument.startswith(("-", "+", "@")) and not template.startswith(argument[0])
        argv.append(f" {argument}" if like_an_option else argument)
    return argv, folder / PROMPT if piped else Path(os.devnull)


def _substitute(template: str, values: dict[str, str]) -> str:
    """One pass, so braces in a task's text stay as they are."""
    return _PLACEHOLDER.sub(lambda found: values[found[1]], template)
