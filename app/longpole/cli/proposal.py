"""What `plan` and `refine` ask of an agent, and how its answers are checked."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import Field, ValidationError

from longpole.cli import output
from longpole.core import limits
from longpole.core.problems import Problem
from longpole.formats import reading
from longpole.formats.assembly.outline import slug
from longpole.schemas import parsing
from longpole.schemas.fields import Body, Id, Ids, Paths, Text, Title
from longpole.schemas.imports import RefinedTask
from longpole.schemas.plans import TaskIn
from longpole.work.agents.conversation import ask
from longpole.work.options import Halt

T = TypeVar("T")
B = TypeVar("B", bound=Body)

_PLAN = """\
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
_REFINE = """\
The plan below runs mostly in the order of its file, because its author did not say what each task needs. Find out which
tasks can safely run side by side. Read the plan, its design documents and the repository, and change nothing. Nobody
can answer a question.

Each task goes to an agent in a checkout of its own. That holds the work of the tasks in its `depends_on`, and of those
that they depend on, and perhaps of no other. The project's tests must pass on each task's result.

For each task, give:
- `depends_on`: every task whose code, files, decisions or effects it needs. Its `stated` prerequisites stay whatever
  you say, and those under `by_order` go unless you repeat them.
- `writes`: every file or folder that it will create or change, from the top of the repository. Tasks that share a path
  never run at once, but may run in either order. If the order matters, use `depends_on` too.
- `needs_approval`: true, only for a step that a person must do, such as a check by hand, a sign-off or a secret.
- `complexity`, if you like: from 1, a mechanical change in one place, to 10.

These are easy to miss:
- Shared files that no task names: package manifests, lock files, migrations and their numbers, registries, route
  tables, index files that export modules, generated code, the changelog. List them in `writes`. A task that uses a
  package depends on the task that adds it.
- State outside git: databases, deployed services, installed tools, accounts, caches. Tasks that touch it keep their
  order.
- Steps by hand. What needs their result depends on them.
- Tasks between which the tests fail: a test that is written before its code, or a rename or a changed interface whose
  callers a later task repairs. Keep these in one chain, with nothing else that depends on its middle.
- Tasks that verify, review, document, clean up or release. They depend on all that they cover.

A missing wait breaks the work, and a needless one only costs time. Where you are unsure, the order stays: leave the
task out, and it waits for all that it waits for now.

End your reply with one JSON object like this:

{"tasks": [{"id": "3", "depends_on": ["1"], "writes": ["src/a.py", "package.json"]}]}

"""
_AGAIN = "\n\nYour last reply was refused: {error}\nCorrect it, and send the whole answer again. It was:\n\n{answer}"
_TEXT_CHARACTERS = 60_000  # a prompt may have to fit a command line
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


class _Refinement(Body):
    tasks: list[RefinedTask] = Field(min_length=1)


class _Dumper(yaml.SafeDumper):
    """Writes text of several lines as a block, which is how people edit it."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def id_for(goal: str) -> str:
    return "-".join(slug(goal).split("-")[:5])


def obtain(command: Sequence[str], prompt: str, root: Path, tries: int, check: Callable[[str], T]) -> T:
    """What `check` makes of the agent's answer. If it raises a Problem, the agent is told and answers again."""
    correction = ""
    while True:
        try:
            answer = ask(
                command, prompt + correction, root, lambda step: output.say(f"  {step}", "bright_black", err=True)
            )
        except Halt as halt:
            output.fail(str(halt))
        try:
            return check(answer)
        except Problem as problem:
            if not (tries := tries - 1):
                output.say(answer[-2000:], "bright_black", err=True)
                output.fail(f"The agent gave no valid plan, so nothing was saved. {problem.detail}")
            output.say(f"Asking again: {problem.detail}", "yellow", err=True)
            correction = _AGAIN.format(error=problem.detail, answer=answer[-_TEXT_CHARACTERS:])


def plan_prompt(goal: str) -> str:
    return _PLAN + goal


def refine_prompt(snapshot: Mapping[str, Any], file: Path | None, root: Path) -> str:
    source, statuses = snapshot["source"], {task["id"]: task["status"] for task in snapshot["tasks"]}
    room, lines = _TEXT_CHARACTERS // (len(source["tasks"]) + 1), []
    for task in source["tasks"]:
        filed = (source.get("unrefined") or {}).get(task["id"], task)
        by_order = source["implied"].get(task["id"], [])
        fields = {name: task.get(name) for name in ("id", "title", "milestone", "needs_approval")} | {
            "finished": statuses[task["id"]] in ("succeeded", "skipped"),
            "stated": [id for id in filed.get("depends_on") or () if id not in by_order],
            "by_order": by_order,
            "writes": filed.get("writes"),
            "description": _start(task.get("description"), room),
        }
        lines.append(json.dumps({name: value for name, value in fields.items() if value}, ensure_ascii=False))
    origin = f"Its file, with the whole text, is {os.path.relpath(file, root)}.\n" if file else ""
    about = f"The plan: {snapshot['plan']['title']}\n{origin}\n{_start(snapshot['plan']['description'], room)}".strip()
    heading = "Its tasks. Answer for none that is finished or a milestone, which only stands for its prerequisites:"
    return _REFINE + "\n".join([about, "", heading, *lines])


def _start(text: str | None, characters: int) -> str:
    return text[:characters] + "…" * (len(text) > characters) if text else ""


def refined_tasks(answer: str) -> list[RefinedTask]:
    tasks = _parsed(answer, _Refinement).tasks
    for task in tasks:
        _require_inside(task["id"], task["writes"])
    return tasks


def as_file(answer: str, id: str, goal: str, defaults: Mapping[str, object]) -> tuple[str, list[TaskIn]]:
    """The YAML of a draft, and its tasks. A Problem says what the agent has to correct."""
    plan, tasks = _parsed(answer, _Plan), []
    for task in plan.tasks:
        _require_inside(task.id, task.writes)
        criteria = "".join(f"- {line}\n" for line in task.acceptance)
        description = f"{task.description.strip()}\n\nAcceptance criteria:\n{criteria}"
        tasks.append(task.model_dump(exclude={"acceptance", "description"}) | {"description": description})
    description = f"Goal: {goal.strip()}\n\n{plan.description.strip()}".strip() + "\n"
    root = {"id": id, "title": plan.title, "description": description, "state": "draft", "defaults": defaults}
    text = yaml.dump(root | {"tasks": tasks}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
    return text, reading.read(text.encode(errors="replace"), "longpole").tasks


def _parsed(answer: str, shape: type[B]) -> B:
    try:
        return shape.model_validate(_last_object(answer))
    except ValidationError as error:
        # Each answer costs a try, so the agent hears of several errors at once.
        details = (parsing.refusal([each], shape).detail for each in error.errors()[: limits.IDS_SHOWN])
        raise Problem("invalid_file", " ".join(details)) from None


def _require_inside(id: str, writes: Sequence[str]) -> None:
    if outside := [path for path in writes if path.startswith(("/", "~", ".."))]:
        raise Problem("invalid_file", f"{id} writes {outside[0]!r}. Give paths from the top of the repository.")


def _last_object(answer: str) -> Any:
    """Agents put words and code fences around their JSON, and may quote an earlier version first."""
    found, error, at = None, "The reply holds no JSON object with `tasks`.", 0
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
