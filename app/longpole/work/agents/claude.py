"""Claude Code, through `claude --print --output-format stream-json`."""

import json
import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar

from longpole.core.wording import clip
from longpole.work.agents.adapter import Access, Adapter, Refusal, excerpt, has_flag, read_settings, without

_COUNTED = ("input_tokens", "cache_creation_input_tokens", "output_tokens")
_COUNTED_IN_TOTALS = ("inputTokens", "cacheCreationInputTokens", "outputTokens")
_SUBJECTS = ("command", "file_path", "pattern", "url", "query", "description")  # the argument that says most of a call
_NEEDS_A_PERSON = ("authentication_failed", "billing_error", "oauth_org_not_allowed")
_OWN_SETTINGS = ("--setting-sources", "--bare", "--restricted")
_SPEND_CAP = re.compile(r"spend (limit|cap)|API usage limits", re.I)


@dataclass
class Claude(Adapter):
    name = "Claude Code"
    stop_signal = signal.SIGINT  # it then prints its result, with the cost; on SIGTERM it does not
    # It would wait for a server that it has put in the background, and take a command that is still running as done.
    variables: ClassVar = {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"}
    settings = (".claude/settings.json", ".claude/settings.local.json")

    _usage: dict[str, dict[str, int]] = field(default_factory=dict)  # by message, since the last result
    _settled: int = 0  # tokens up to the last result
    _streaming: str = ""  # the message whose parts are arriving
    _reset: datetime | None = None

    def command(self, given: Sequence[str], access: Access | None) -> list[str]:
        # Ours go last, since a flag that takes a list would swallow a prompt that came after it.
        if not (access and access.edits):
            given = without(given, ["--dangerously-skip-permissions"], ["--permission-mode"])
        end = given.index("--") if "--" in given else len(given)
        ours = [] if has_flag(given, "-p", "--print") else ["--print"]
        # Partial messages carry the count of output tokens, and show life during a long reply.
        ours += ["--output-format", "stream-json", "--verbose", "--include-partial-messages"]
        if access is None:
            ours += ["--tools", "Read,Glob,Grep", "--strict-mcp-config"]
        elif not access.edits:
            ours += ["--tools", "Read,Glob,Grep,Write", "--strict-mcp-config", "--permission-mode", "dontAsk"]
            ours += ["--add-dir", str(access.folder), "--allowedTools", f"Edit(/{access.folder}/**)"]
        else:
            if not has_flag(given, "--permission-mode", "--dangerously-skip-permissions"):
                ours += ["--permission-mode", "acceptEdits"]
            ours += ["--add-dir", str(access.folder)]
            for command in access.commands:
                ours += ["--allowedTools", f"Bash({command})", f"Bash({command} *)"]
        if "LONGPOLE_WORKTREE" in self.env:
            ours += self._as_in_checkout(allowing=bool(access and access.edits) and not has_flag(given, *_OWN_SETTINGS))
        if self.resume and not has_flag(given, "-r", "--resume", "-c", "--continue", "--session-id"):
            ours += ["--resume", self.resume]
        return [*given[:end], *ours, *given[end:]]

    def _as_in_checkout(self, *, allowing: bool) -> list[str]:
        """Flags for the rules that a worktree would lose, though it has the checkout's settings files.

        Claude Code heeds what a project allows only in a folder that the user has trusted. And a rule that names the
        checkout by its full path says nothing about the worktree.
        """
        folders, home = self.project_folders(), Path(self.env.get("HOME", "/"))
        moved = self.env.get("CLAUDE_CONFIG_DIR")
        files = [folders[0] / self.settings[0], *(each / self.settings[1] for each in folders)]
        files.append(Path(moved or home / ".claude", "settings.json"))
        shared, *others = (read_settings(file, json.loads).get("permissions") or {} for file in files)
        projects = read_settings(Path(moved or home, ".claude.json"), json.loads).get("projects") or {}
        flags = []
        if allowing and any(projects.get(str(each), {}).get("hasTrustDialogAccepted") for each in folders):
            flags += [word for rule in shared.get("allow", ()) for word in ("--allowedTools", rule)]
            for folder in shared.get("additionalDirectories", ()):
                flags += ["--add-dir", str(folders[0] / Path(folder).expanduser())]
        for rule in (rule for each in (shared, *others) for kind in ("deny", "ask") for rule in each.get(kind, ())):
            tool, _, path = rule.replace("(~/", f"(/{home}/").partition(f"(/{folders[-1]}/")
            flags += ["--disallowedTools", f"{tool}(/{self.env['LONGPOLE_WORKTREE']}/{path}"] if path else []
        return flags

    def take(self, event: dict[str, Any]) -> str | None:
        match event:
            case {"type": "system", "subtype": "init"}:
                self.session = event["session_id"]
            case {"type": "system", "subtype": "api_retry"}:
                self.step = f"Retrying the request, try {event['attempt']} ({event['error']})"
                return self.step
            case {"type": "rate_limit_event", "rate_limit_info": info}:
                rejected = info["status"] == "rejected" and info.get("resetsAt")
                self._reset = datetime.fromtimestamp(info["resetsAt"], UTC) if rejected else None
            case {"type": "stream_event", "event": {"type": "message_start", "message": message}}:
                self._streaming = message["id"]
            case {"type": "stream_event", "event": {"type": "message_delta", "usage": usage}}:
                self._count(self._streaming, usage)
            case {"type": "assistant", "error": str(kind)}:  # made by Claude Code, for a request that failed
                self.refusal = self._refusal(kind, event)
            case {"type": "assistant", "message": message}:
                self.refusal = None
                self._count(message.get("id", ""), message.get("usage") or {})
                return "\n".join(filter(None, map(self._block, message["content"])))
            case {"type": "user", "message": {"content": list(blocks)}}:
                return "\n".join(excerpt(_text(b.get("content"))) for b in blocks if b["type"] == "tool_result")
            case {"type": "result"}:
                return self._result(event)
        return "" if "type" in event else None

    def _block(self, block: dict[str, Any]) -> str:
        if block["type"] == "tool_use":
            return self.did(_call(block["name"], block["input"]))
        return self.said(block["text"]) if block["type"] == "text" else ""

    def _count(self, message: str, usage: dict[str, Any]) -> None:
        """A message's usage comes again with each of its blocks, and only grows."""
        seen = self._usage.setdefault(message, dict.fromkeys(_COUNTED, 0))
        before = sum(seen.values())
        seen.update({name: max(seen[name], usage.get(name) or 0) for name in _COUNTED})
        self.tokens = (self.tokens or 0) + sum(seen.values()) - before

    def _refusal(self, kind: str, event: dict[str, Any]) -> Refusal | None:
        words = event.get("result") or _text(event.get("message", {}).get("content"))
        if kind in _NEEDS_A_PERSON or (_SPEND_CAP.search(words) and not self._reset):
            return Refusal("login")
        status = event.get("api_error_status") or 0
        busy = status == 429 or status >= 500 or event.get("api_error") == "connection_failed"
        return Refusal("limit", self._reset) if busy or kind in ("rate_limit", "overloaded") else None

    def _result(self, event: dict[str, Any]) -> str:
        # In a resumed conversation, the totals include the earlier attempts.
        if (models := event.get("model_usage_since_last_result")) is not None:
            self.cost = (self.cost or 0) + sum(each["costUSD"] for each in models.values())
        else:
            models, self._settled, self.cost = event.get("modelUsage"), 0, event.get("total_cost_usd")
        if models:  # unlike `usage`, this includes subagents
            self._settled += sum(each.get(name, 0) for each in models.values() for name in _COUNTED_IN_TOTALS)
        else:
            self._settled += sum(event.get("usage", {}).get(name, 0) for name in _COUNTED)
        self.tokens, self._usage = max(self._settled, 0 if models else self.tokens or 0), {}
        self.denied += [_call(each["tool_name"], each["tool_input"]) for each in event.get("permission_denials", ())]
        self.completed = not event.get("is_error")
        if not self.completed:
            self.error = event.get("result") or "\n".join(event.get("errors", ())) or event["subtype"]
            self.refusal = self.refusal or self._refusal("", event)
            return self.error
        self.error = self.refusal = None
        final = event.get("result") or self.message
        return "" if final == self.message else self.said(final)


def _call(tool: str, arguments: dict[str, Any]) -> str:
    subject = next((arguments[name] for name in _SUBJECTS if name in arguments), None)
    return f"{tool}: {clip(str(subject or json.dumps(arguments, ensure_ascii=False)), 500)}"


def _text(content: str | list[dict[str, Any]] | None) -> str:
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content or ())
