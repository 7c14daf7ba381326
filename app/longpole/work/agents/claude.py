"""Claude Code, through `claude --print --output-format stream-json`."""

import json
import signal
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from longpole.core.wording import clip
from longpole.work.agents.adapter import Access, Adapter, Refusal, excerpt, has_flag

_COUNTED = ("input_tokens", "cache_creation_input_tokens", "output_tokens")
_COUNTED_IN_TOTALS = ("inputTokens", "cacheCreationInputTokens", "outputTokens")
_SUBJECTS = ("command", "file_path", "pattern", "url", "query", "description")  # the argument that says most of a call
_NEEDS_A_PERSON = ("authentication_failed", "billing_error", "oauth_org_not_allowed")
_BUSY = (429, 503, 529)


@dataclass
class Claude(Adapter):
    name = "Claude Code"
    stop_signal = signal.SIGINT  # it then prints its result, with the cost; on SIGTERM it does not

    _usage: dict[str, dict[str, int]] = field(default_factory=dict)  # by message, since the last result
    _settled: int = 0  # tokens up to the last result
    _streaming: str = ""  # the message whose parts are arriving
    _reset: datetime | None = None

    def command(self, given: Sequence[str], access: Access | None) -> list[str]:
        # Ours go last, since a flag that takes a list would swallow a prompt that came after it.
        end = given.index("--") if "--" in given else len(given)
        ours = [] if has_flag(given, "-p", "--print") else ["--print"]
        # Partial messages carry the count of output tokens, and show life during a long reply.
        ours += ["--output-format", "stream-json", "--verbose", "--include-partial-messages"]
        if access is None:
            ours += ["--tools", "Read,Glob,Grep", "--strict-mcp-config"]
        else:
            if not has_flag(given, "--permission-mode", "--dangerously-skip-permissions"):
                ours += ["--permission-mode", "acceptEdits"]
            ours += ["--add-dir", str(access.folder)]
            for command in access.commands:
                ours += ["--allowedTools", f"Bash({command})", f"Bash({command} *)"]
        if self.resume and not has_flag(given, "-r", "--resume", "-c", "--continue", "--session-id"):
            ours += ["--resume", self.resume]
        return [*given[:end], *ours, *given[end:]]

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
        if kind in _NEEDS_A_PERSON:
            return Refusal("login")
        busy = event.get("api_error_status") in _BUSY or event.get("api_error") == "connection_failed"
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
        if event.get("is_error"):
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
