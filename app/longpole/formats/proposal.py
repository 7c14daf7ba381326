"""What an agent is asked when it plans for a goal, and its answer as a file in Longpole's own format."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any

import yaml
from pydantic import Field, ValidationError

from longpole.core import limits
from longpole.core.problems import Problem
from longpole.formats import reading
from longpole.formats.assembly.outline import slug
from longpole.schemas import parsing
from longpole.schemas.fields import Body, Id, Ids, Paths, Text, Title
from longpole.schemas.plans import TaskIn

_PROMPT = """\
Plan the goal below for this repository. Read what you need, and change nothing. Nobody can answer a question, so
state your assumptions in the plan's description.

Other agents will do the tasks side by side, each in its own checkout. Each sees only the plan's description, its own
task, and the code of the tasks that it depends on.

- Make each task one reviewable change that leaves the project's tests passing. Tests go with their code. In a new
  project, the first task sets it up and includes one test.
- Depend on a task only if you need its code. Settle shared interfaces early, so that the rest can run at once.
- `writes` lists every file or folder that the task will create or change, from the top of the repository. Tasks that
  share a path cannot run together, so be exact.
- `acceptance` lists facts that a test or a command can check.
- `complexity` is 1 or 2 for a mechanical change in one place, 3 or 4 for a few files on an existing pattern, 5 or 6
  for a new part with some design, and 7 or 8 for a change across parts or with real unknowns. Split anything larger.

End your reply with one JSON object that has exactly these fields:

{"title": "...", "description": "What every task should know.", "tasks": [
  {"id": "short-name", "title": "...", "description": "What to do, and where.", "acceptance": ["..."],
   "depends_on": ["another-id"], "writes": ["src/a.py"], "complexity": 3}]}

The goal:
"""
_AGAIN = "\n\nYour last reply was refused: {error}\nCorrect it, and send the whole plan again. It was:\n\n{answer}"
_ANSWER_CHARACTERS = 60_000  # a prompt may have to fit a command line
_OPENING = re.compile(r'\{\s*+"(?:title|description|tasks)"')


class _Task(Body):
    id: Id
    title: Annotated[Title, Field(min_length=1)]
    description: Text
    acceptance: list[Title] = Field(min_length=1)
    depends_on: Ids = []
    writes: Paths
    complexity: Annotated[int, Field(ge=1, le=10)]


class _Plan(Body):
    title: Title
    description: Text = ""
    tasks: list[_Task] = Field(min_length=1)


class _Dumper(yaml.SafeDumper):
    """Writes text of several lines as a block, which is how people edit it."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def id_for(goal: str) -> str:
    return "-".join(slug(goal).split("-")[:5])


def prompt(goal: str, answer: str = "", error: str = "") -> str:
    return _PROMPT + goal + (_AGAIN.format(error=error, answer=answer[-_ANSWER_CHARACTERS:]) if error else "")


def as_file(answer: str, id: str, goal: str, defaults: Mapping[str, object]) -> tuple[str, list[TaskIn]]:
    """The YAML of a draft, and its tasks. A Problem says what the agent has to correct."""
    try:
        plan = _Plan.model_validate(_last_object(answer))
    except ValidationError as error:
        # Each answer costs a try, so the agent hears of several errors at once.
        details = (parsing.refusal([each], _Plan).detail for each in error.errors()[: limits.IDS_SHOWN])
        raise Problem("invalid_file", " ".join(details)) from None
    tasks = []
    for task in plan.tasks:
        if outside := [path for path in task.writes if path.startswith(("/", "~", ".."))]:
            raise Problem(
                "invalid_file", f"{task.id} writes {outside[0]!r}. Give paths from the top of the repository."
            )
        criteria = "".join(f"- {line}\n" for line in task.acceptance)
        description = f"{task.description.strip()}\n\nAcceptance criteria:\n{criteria}"
        tasks.append(task.model_dump(exclude={"acceptance", "description"}) | {"description": description})
    description = f"Goal: {goal.strip()}\n\n{plan.description.strip()}".strip() + "\n"
    root = {"id": id, "title": plan.title, "description": description, "state": "draft", "defaults": defaults}
    text = yaml.dump(root | {"tasks": tasks}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
    return text, reading.read(text.encode(errors="replace"), "longpole").tasks


def _last_object(answer: str) -> Any:
    """Agents put words and code fences around their JSON, and may quote an earlier version first."""
    found, error, at = None, "The reply holds no JSON object with `title` and `tasks`.", 0
    while opening := _OPENING.search(answer, at):
        try:
            value, at = json.JSONDecoder(strict=False).raw_decode(answer, opening.start())
        except json.JSONDecodeError as broken:
            found, error, at = None, f"The reply is not valid JSON: {broken}.", max(broken.pos, opening.end())
        except RecursionError:
            break
        else:
            found = value if "tasks" in value else found
    if found is None:
        raise Problem("invalid_file", error)
    return found
