"""longpole.toml: the options of `work` that a repository keeps, and the proposal of them on a first run."""

import json
import shlex
import shutil
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from longpole.cli import disk, output
from longpole.core.problems import Problem, suggestion

FILE = "longpole.toml"
# The file's `agent` is the command after `--`, so the option --agent has another name there.
_PARAMETERS = {"agent": "command", "agent_name": "agent"}
# The first file that the repository has gives the setup and the check.
_NODE = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun"}
_BY_FILE = {
    "uv.lock": ("uv sync --frozen", "uv run pytest -q"),
    "poetry.lock": ("poetry install", "poetry run pytest -q"),
    "Cargo.toml": (None, "cargo test"),
    "go.mod": (None, "go test ./..."),
}


def path() -> Path:
    """In the user's checkout, and never in a worktree, where an agent could have changed it."""
    return (disk.repository(Path.cwd()) or Path.cwd()) / FILE


def settings() -> dict[str, Any]:
    if not (file := path()).exists():
        return {}
    with disk.about(file):
        try:
            return tomllib.loads(disk.contents(file).decode("utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise Problem("invalid_file", f"This is not valid TOML: {error}.") from None


class Configured(TyperCommand):
    """A command whose options default to the file's."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["words"] = list(args)
        own = args[: args.index("--")] if "--" in args else args
        ctx.default_map = defaults = {} if "--help" in own else self._defaults()
        if "--in-place" in own:
            defaults.pop("setup", None)
            defaults.pop("worktrees", None)
        elif defaults.get("setup"):
            defaults.setdefault("worktrees", True)
        # In `run -- claude`, the agent must not be taken for the plan. In `run -- -p`, a plan's id is no agent.
        if len(own) < len(args) - 1 and not (self.params[0].required or args[len(own) + 1].startswith("-")):
            defaults["command"], args = args[len(own) + 1 :], own
        try:
            return super().parse_args(ctx, args)
        except typer.BadParameter as error:
            if error.param and error.param.name in defaults and not {*error.param.opts} & {*own}:
                output.fail(f"{FILE}: {error.format_message()}")
            raise

    def _defaults(self) -> dict[str, Any]:
        known = {param.name: param for param in self.params[1:] if param.name not in ("id", "tag", "detach")}
        defaults = {}
        for key, value in settings().items():
            name = _PARAMETERS.get(plain := key.replace("-", "_"), plain)
            if not (param := known.get(name)):
                output.fail(f"{FILE}: `{key}` is no option of `longpole work`.{suggestion(key, map(str, known))}")
            is_list = param.multiple or name in ("command", "reviewer", "strong")
            is_flag = getattr(param, "is_flag", False)
            if isinstance(value, list) and is_list and all(isinstance(each, str) for each in value):
                value = value if param.multiple or name == "command" else shlex.join(value)
            elif isinstance(value, str) and name == "command":
                output.fail(f"{FILE}: `{key}` is a list of arguments, such as {json.dumps(value.split())}.")
            elif isinstance(value, str) and is_list:
                value = [value] if param.multiple else value
            elif is_list or not isinstance(value, str | int | float) or isinstance(value, bool) != is_flag:
                output.fail(f"{FILE}: `{key}` cannot be {json.dumps(value, default=str)}. See `longpole work --help`.")
            defaults[name] = value if is_list or is_flag else str(value)  # checked as if it had been typed
        return defaults


def found(root: Path) -> dict[str, Any]:
    """The agent that is installed, and the setup and the check that this repository seems to have."""
    agent = next(([name] for name in ("claude", "codex") if shutil.which(name)), None)
    setup, check = _commands(root)
    return {"agent": agent, "setup": setup, "check": check}


def _commands(root: Path) -> tuple[str | None, str | None]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        package = json.loads((root / "package.json").read_bytes())
        if "no test specified" not in package["scripts"]["test"]:  # the stand-in that `npm init` writes
            if tool := next((tool for lock, tool in _NODE.items() if (root / lock).exists()), None):
                return f"{tool} install --frozen-lockfile", f"{tool} run test"
            if (root / "package-lock.json").exists():
                return "npm ci", "npm test"
            needs = package.get("dependencies") or package.get("devDependencies")
            return "npm install --no-package-lock" if needs else None, "npm test"
    for name, commands in _BY_FILE.items():
        if (root / name).exists():
            return commands
    installs = {"requirements.txt": "-r requirements.txt", "pyproject.toml": "-e .", "setup.py": "-e ."}
    install = next((words for name, words in installs.items() if (root / name).exists()), None)
    if install or any(root.glob("test_*.py")) or any(root.glob("test*/test_*.py")):
        if shutil.which("pytest"):
            return None, "pytest -q"
        return (
            f"python3 -m venv .venv && .venv/bin/pip install -q pytest {install or ''}".strip(),
            ".venv/bin/pytest -q",
        )
    with suppress(OSError):
        if b"\ntest:" in b"\n" + (root / "Makefile").read_bytes():
            return None, "make test"
    return None, None


def text(values: Mapping[str, Any]) -> str:
    # Strings, numbers and lists of strings are spelled in TOML as in JSON.
    lines = (f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in values.items() if value)
    return "# Any option of `longpole work`, under its name.\n" + "".join(lines)
