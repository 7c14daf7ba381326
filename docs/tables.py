"""Writes the manual's reference tables from the code: python docs/tables.py

A page holds a table between `<!-- NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import typer
from pydantic import TypeAdapter

from longpole.api import access, application
from longpole.api.mcp.tools import TOOLS
from longpole.cli.main import cli
from longpole.core.explain.reasons import MEANINGS
from longpole.core.model import Terms
from longpole.core.problems import ERRORS
from longpole.schemas import plans, work

Rows = Iterator[Sequence[str]]  # the first is the head
_BLOCK = re.compile(r"^(<!-- ([a-z ]+) -->\n).*?^(<!-- end -->)", re.MULTILINE | re.DOTALL)
_DEFAULT = re.compile(r" ?Default: `.*`\.$")


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _commands() -> dict[str, Any]:
    found = {}
    for name, command in typer.main.get_command(cli).commands.items():
        within = getattr(command, "commands", None)
        found |= {f"{name} {each}": within[each] for each in within} if within else {name: command}
    return found


COMMANDS = _commands()


def commands() -> Rows:
    yield "Command", "Does"
    for name, command in COMMANDS.items():
        yield f"`{name}`", re.split(r"\.(?:\s|$)", command.help)[0]


def options(command: str) -> Rows:
    yield "Option", "Meaning"
    for option in COMMANDS[command].params:
        if option.param_type_name == "option" and option.name != "url":
            default = option.show_default if isinstance(option.show_default, str) else option.default
            said = f" Default: {default}." if default and not option.is_flag else ""
            yield _code([*option.opts, *option.secondary_opts]), option.help + said


def fields(body: Any, defaults: dict[str, Any] | None = None) -> Rows:
    """The fields that have a description. The others, such as `title`, need none."""
    yield "Field", "Meaning"
    for name, field in TypeAdapter(body).json_schema()["properties"].items():
        said = field.get("description", "").replace(" Default: `false`.", "")
        if default := (defaults or {}).get(name):
            said += f" Default: `{default:g}`."
        if _DEFAULT.sub("", said):
            yield f"`{name}`", said


def calls() -> Rows:
    yield "Subject", "Least role", "Calls"
    groups: dict[str, dict[str, dict[str, list[str]]]] = {}
    for route in (route for module in application.ROUTES for route in module.routes.routes):
        if route.include_in_schema and route.tags != ["Dashboard"]:
            path = route.path.replace("/plans/{id}/tasks/{task}", "TASK").replace("/plans/{id}", "PLAN")
            role = "none" if path in access.PROBES else route.role
            groups.setdefault(route.tags[0], {}).setdefault(role, {}).setdefault(min(route.methods), []).append(path)
    for subject, roles in groups.items():
        for role, methods in roles.items():
            yield subject, role, "; ".join(f"{method} {_code(paths)}" for method, paths in methods.items())


def reasons() -> Rows:
    yield "Reason", "Meaning"
    for codes, meaning in MEANINGS.items():
        yield _code(codes), meaning


def errors() -> Rows:
    yield "Status", "Code", "Meaning"
    for status, codes, meaning in ERRORS:
        yield str(status), _code(codes), meaning


def tools() -> Rows:
    yield "Least role", "Tools"
    for role in dict.fromkeys(tool.role for tool in TOOLS.values()):
        yield role, _code(name for name, tool in TOOLS.items() if tool.role == role)


TABLES: dict[str, Callable[[], Rows]] = {
    "commands": commands,
    "options of work": partial(options, "work"),
    "plan fields": partial(fields, plans.PlanIn),
    "task fields": partial(fields, plans.NewTask, msgspec.structs.asdict(Terms())),
    "dispatch fields": partial(fields, work.Dispatch),
    "outcome fields": partial(fields, work.Outcome),
    "calls": calls,
    "reasons": reasons,
    "errors": errors,
    "tools": tools,
}


def current(page: str) -> str:
    """The page, with each of its tables as the code has it now."""

    def table(block: re.Match[str]) -> str:
        head, *rows = (f"| {' | '.join(' '.join(cell.split()) for cell in row)} |\n" for row in TABLES[block[2]]())
        return "".join([block[1], head, "|---" * (head.count(" | ") + 1), "|\n", *rows, block[3]])

    return _BLOCK.sub(table, page)


if __name__ == "__main__":
    for file in Path(__file__).parent.rglob("*.md"):
        file.write_text(current(file.read_text()))
