"""Codex, through `codex exec --json`."""

import json
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

from longpole.core.wording import clip
from longpole.work.agents.adapter import Access, Adapter, Refusal, excerpt, has_flag, read_settings, without

_SANDBOX = ("-s", "--sandbox")
_LOOSENING = ("--full-auto", "--approve-for-me", "--dangerously-bypass-approvals-and-sandbox", "--yolo")
_SANDBOX_SETTINGS = ("sandbox_mode", "default_permissions")
# Its errors have no codes, so they are told apart by their words.
_LOGIN = re.compile(
    r"status:? 401|sign in again|missing environment variable|quota exceeded\. check|out of credits|upgrade to plus:"
    r"|spend (cap|limit)",
    re.I,
)
_LIMIT = re.compile(
    r"usage limit|rate limit|status:? (429|5\d\d)|internal server error|at capacity|high demand|overloaded"
    r"|stream disconnected|connection failed|error sending request",
    re.I,
)
_RESET = re.compile(r"try again at (?:(\w{3} \d+)\w\w, (\d{4}) )?(\d+:\d\d [AP]M)", re.I)


@dataclass
class Codex(Adapter):
    name = "Codex"
    settings = (".codex/config.toml", ".codex/rules/*")

    _record: Path | None = None  # the file in which Codex keeps the conversation
    _record_read: int = 0  # bytes
    _earlier: int = 0  # tokens of the conversation before this run

    def __post_init__(self) -> None:
        if self.resume:
            self._earlier = self._recorded_tokens(self.resume) or 0

    def command(self, given: Sequence[str], access: Access | None) -> list[str]:
        edits = bool(access and access.edits)
        program, *arguments = given if edits else without(given, _LOOSENING, (*_SANDBOX, "-C", "--cd"))
        at = next((n for n, argument in enumerate(arguments) if argument in ("exec", "e")), None)
        if at is None:  # `exec` refuses --search, which is valid before it
            before, after = [a for a in arguments if a == "--search"], [a for a in arguments if a != "--search"]
        else:
            before, after = arguments[:at], arguments[at + 1 :]
        ours = [flag for flag in ("--json", "--skip-git-repo-check") if flag not in after]
        if not (edits and self._has_sandbox(arguments)):
            ours += ["--sandbox", "workspace-write" if access else "read-only"]
        if access:  # inside the sandbox it may run any command, and read any file
            ours += ["--add-dir" if edits else "--cd", str(access.folder)]
        if edits and (worktree := self.env.get("LONGPOLE_WORKTREE")) and self._is_trusted():
            ours += ["-c", f'projects={{{json.dumps(worktree, ensure_ascii=False)}={{trust_level="trusted"}}}}']
        if self.resume:  # `resume` takes the prompt, but few of the flags
            flags = [argument for argument in after if "{prompt}" not in argument and argument not in ("-", "--")]
            after = [*flags, "resume", self.resume, *(argument for argument in after if "{prompt}" in argument)]
        return [program, *before, "exec", *ours, *after]

    @property
    def _home(self) -> Path:
        return Path(self.env.get("CODEX_HOME") or Path(self.env.get("HOME", "")) / ".codex")

    def _is_trusted(self) -> bool:
        """Whether Codex reads the project's own settings in the user's checkout."""
        projects = read_settings(self._home / "config.toml", tomllib.loads).get("projects", {})
        levels = (projects.get(str(folder), {}).get("trust_level") for folder in self.project_folders())
        return next(filter(None, levels), None) == "trusted"

    def _has_sandbox(self, arguments: Sequence[str]) -> bool:
        """Whether one is chosen by a flag, by the profile that a flag names, or by the project."""
        words = [part for each in arguments for part in (each.split("=", 1) if each.startswith("--") else [each])]
        files = [folder / self.settings[0] for folder in self.project_folders()] if self._is_trusted() else []
        profiles = [name for flag, name in pairwise(words) if flag in ("-p", "--profile")]
        files += [self._home / f"{name}.config.toml" for name in profiles]
        inline = read_settings(self._home / "config.toml", tomllib.loads).get("profiles", {})
        chosen = [*(read_settings(file, tomllib.loads) for file in files), *(inline.get(name, ()) for name in profiles)]
        return has_flag([*words, *(key for each in chosen for key in each)], *_SANDBOX, *_LOOSENING, *_SANDBOX_SETTINGS)

    def take(self, event: dict[str, Any]) -> str | None:
        self._count()
        match event:
            case {"type": "thread.started"}:
                self.session = event["thread_id"]
            case {"type": "item.started", "item": item}:
                return self.did(step) if (step := _step(item)) else ""
            case {"type": "item.completed", "item": item}:
                return self._completed(item)
            case {"type": "turn.completed", "usage": usage}:
                self.completed = True
                self.tokens = max(_tokens(usage) - self._earlier, 0)
            case {"type": "error"}:
                self.step = str(event["message"])
                return self.step
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                self.error, self.refusal = message, _refusal(message)
                return "" if message == self.step else message
        return "" if "type" in event else None

    def finish(self) -> None:
        self._count()

    def _completed(self, item: dict[str, Any]) -> str:
        if item["type"] == "agent_message":
            return self.said(item["text"])
        if item.get("status") == "declined":
            self.denied.append(_step(item))
        problem = item.get("message") or (item.get("error") or {}).get("message")
        return problem or excerpt(item.get("aggregated_output", ""))

    def _count(self) -> None:
        """Its events give tokens only at the end of a run that went well. Its record has them after every reply."""
        if self.session and (total := self._recorded_tokens(self.session)):
            self.tokens = max(total - self._earlier, self.tokens or 0)

    def _recorded_tokens(self, session: str) -> int | None:
        """The conversation's total, if the record has gained one since the last call."""
        total = None
        with suppress(OSError, ValueError, StopIteration):
            self._record = self._record or next(self._home.glob(f"sessions/*/*/*/rollout-*-{session}.jsonl"))
            with self._record.open("rb") as record:
                record.seek(self._record_read)
                for line in record:
                    if not line.endswith(b"\n"):  # it is still being written
                        break
                    self._record_read += len(line)
                    match b'"token_count"' in line and json.loads(line):
                        case {"payload": {"type": "token_count", "info": {"total_token_usage": usage}}}:
                            total = _tokens(usage)
        return total


def _tokens(usage: dict[str, int]) -> int:
    return usage["input_tokens"] - usage.get("cached_input_tokens", 0) + usage["output_tokens"]


def _step(item: dict[str, Any]) -> str:
    match item["type"]:
        case "command_execution":
            return f"Run: {clip(item['command'], 500)}"
        case "file_change":
            return f"Edit: {clip(', '.join(change['path'] for change in item['changes']), 500)}"
        case "mcp_tool_call":
            return f"Call: {item['server']}.{item['tool']}"
        case "web_search":
            return f"Search: {clip(item['query'], 500)}"
    return ""


def _refusal(message: str) -> Refusal | None:
    if _LOGIN.search(message):
        return Refusal("login")
    return Refusal("limit", _reset(message)) if _LIMIT.search(message) else None


def _reset(message: str) -> datetime | None:
    """Codex gives a local time without its seconds, and a date unless that is today."""
    if not (found := _RESET.search(message)):
        return None
    day = f"{found[1]} {found[2]}" if found[1] else datetime.now().astimezone().strftime("%b %d %Y")
    return datetime.strptime(f"{day} {found[3]}", "%b %d %Y %I:%M %p").astimezone() + timedelta(minutes=1)
