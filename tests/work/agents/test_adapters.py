"""The adapters alone: the flags that they add, and what they make of events that the real programs printed."""

import json
import shlex
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from longpole.work import agents
from longpole.work.agents.adapter import Access, Refusal
from longpole.work.agents.claude import Claude
from longpole.work.agents.codex import Codex
from longpole.work.agents.conversation import ask
from longpole.work.options import Halt

ACCESS = Access(Path("/r"), ["make t"])
STREAM = "--output-format stream-json --verbose --include-partial-messages"
GRANT = "--add-dir /r --allowedTools 'Bash(make t)' 'Bash(make t *)'"
EXEC = "exec --json --skip-git-repo-check"


@pytest.mark.parametrize(
    ("given", "access", "resume", "expected"),
    [
        ("claude", ACCESS, None, f"claude --print {STREAM} --permission-mode acceptEdits {GRANT}"),
        ("claude", None, None, f"claude --print {STREAM} --tools Read,Glob,Grep --strict-mcp-config"),
        (
            "/bin/claude -p --permission-mode=auto -- {prompt}",
            ACCESS,
            "S",
            f"/bin/claude -p --permission-mode=auto {STREAM} {GRANT} --resume S -- {{prompt}}",
        ),
        ("codex", ACCESS, None, f"codex {EXEC} --sandbox workspace-write --add-dir /r"),
        ("codex -m big --search", None, None, f"codex --search {EXEC} --sandbox read-only -m big"),
        (
            "codex -m big exec {prompt} -s danger-full-access",
            ACCESS,
            "S",
            f"codex -m big {EXEC} --add-dir /r -s danger-full-access resume S {{prompt}}",
        ),
    ],
)
def test_a_command_gets_the_flags_that_it_lacks_and_keeps_its_own(given, access, resume, expected):
    command = shlex.split(given)
    assert agents.find(command)({}, resume).command(command, access) == shlex.split(expected)


@pytest.mark.parametrize("trusted", [False, True])
def test_a_worktree_gets_the_permissions_of_the_checkout_and_no_more(tmp_path, trusted):
    top = tmp_path / "shop"
    files = {
        ".claude.json": json.dumps({"projects": {str(top): {"hasTrustDialogAccepted": trusted}}}),
        "shop/.claude/settings.json": '{"permissions": {"allow": ["Bash(npm *)"], "deny": ["Edit(~/shop/keys/**)"]}}',
        ".codex/config.toml": f'[projects."{top}"]\ntrust_level = "{"trusted" if trusted else "untrusted"}"',
        ".codex/careful.config.toml": 'sandbox_mode = "read-only"',
        "shop/.codex/config.toml": 'sandbox_mode = "read-only"',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    env = {"HOME": str(tmp_path), "PWD": "/w", "LONGPOLE_WORKTREE": "/w", "LONGPOLE_CHECKOUT": str(top)}
    claude, codex = Claude(env).command(["claude"], ACCESS), Codex(env).command(["codex"], ACCESS)
    assert ("Bash(npm *)" in claude) == trusted and claude[-2:] == ["--disallowedTools", "Edit(//w/keys/**)"]
    assert ('projects={"/w"={trust_level="trusted"}}' in codex) == ("--sandbox" not in codex) == trusted
    assert "--sandbox" not in Codex(env).command(["codex", "--profile", "careful"], ACCESS)


def test_a_reviewer_may_write_only_its_answer_whatever_the_agent_may():
    access = Access(Path("/r"), edits=False)
    claude = Claude({}).command(["claude", "--dangerously-skip-permissions", "--permission-mode", "auto"], access)
    assert shlex.join(claude).endswith("--permission-mode dontAsk --add-dir /r --allowedTools 'Edit(//r/**)'")
    assert claude[1] == "--print" and "Read,Glob,Grep,Write" in claude
    codex = Codex({}).command(["codex", "-s", "danger-full-access", "-m", "big"], access)
    assert codex == shlex.split(f"codex {EXEC} --sandbox workspace-write --cd /r -m big")


def fed(adapter, *events):
    for event in events:
        adapter.read(json.dumps(event))
    return adapter


@pytest.mark.parametrize(
    ("fields", "refusal"),
    [
        ({"error": "rate_limit", "api_error_status": 429}, Refusal("limit")),
        ({"error": "server_error", "api_error_status": 529}, Refusal("limit")),
        ({"error": "server_error", "api_error": "connection_failed"}, Refusal("limit")),
        ({"error": "authentication_failed", "api_error": "no_credential"}, Refusal("login")),
        ({"error": "billing_error", "api_error_status": 400}, Refusal("login")),
        ({"error": "server_error", "api_error_status": 502}, Refusal("limit")),
        (
            {"error": "rate_limit", "message": {"content": [{"text": "You've hit your monthly spend limit"}]}},
            Refusal("login"),
        ),
        ({"error": "invalid_request", "api_error_status": 400}, None),
    ],
)
def test_claudes_errors_are_told_apart(fields, refusal):
    warning = {"type": "rate_limit_event", "rate_limit_info": {"status": "allowed_warning", "resetsAt": 2_000_000_000}}
    claude = fed(
        Claude({}), warning, {"type": "assistant", **fields}, {"type": "result", "is_error": True, "result": "No"}
    )
    assert (claude.refusal, claude.error) == (refusal, "No")


def test_a_limit_that_claude_got_past_or_only_talks_about_is_none():
    claude = fed(
        Claude({}),
        {"type": "assistant", "error": "rate_limit"},
        {"type": "result", "is_error": False, "result": "I added a rate limit, 429.", "total_cost_usd": 0.5},
    )
    assert (claude.refusal, claude.error, claude.cost) == (None, None, 0.5)


def local(*parts):
    return datetime(*parts).astimezone()


@pytest.mark.parametrize(
    ("message", "refusal"),
    [
        ("You’ve hit your usage limit. … try again at Jan 4th, 2031 11:59 PM.", Refusal("limit", local(2031, 1, 5))),
        ("You’ve hit your usage limit. Try again later.", Refusal("limit")),
        ("exceeded retry limit, last status: 429 Too Many Requests", Refusal("limit")),
        ("unexpected status 529 <unknown status code>: Overloaded, url: http://x/v1/responses", Refusal("limit")),
        ("unexpected status 401 Unauthorized: Missing bearer", Refusal("login")),
        ("Your access token could not be refreshed. Please log out and sign in again.", Refusal("login")),
        ("unexpected status 502 Bad Gateway: Not now.", Refusal("limit")),
        ("You hit your spend cap set in your workspace. Increase your spend cap to continue.", Refusal("login")),
        ("Codex ran out of room in the model's context window.", None),
    ],
)
def test_codexs_errors_are_told_apart(message, refusal):
    assert fed(Codex({}), {"type": "turn.failed", "error": {"message": message}}).refusal == refusal


def test_codexs_reset_without_a_date_is_today():
    failed = {"type": "turn.failed", "error": {"message": "You’ve hit your usage limit. Try again at 4:18 PM."}}
    reset = fed(Codex({}), failed).refusal.reset
    assert (reset.hour, reset.minute) == (16, 19) and abs(reset - datetime.now(UTC)).days == 0


@pytest.mark.parametrize("kind", [Claude, Codex])
def test_a_line_that_is_no_event_goes_to_the_log_and_an_unknown_event_does_not(kind):
    adapter, broken = kind({}), '{"type": "assistant", "message": 5, "item": 5}\n{'
    assert [adapter.read(line) for line in ("hello\n", '{"a": 1}\n', broken)] == ["hello\n", '{"a": 1}\n', broken]
    assert adapter.read('{"type": "new"}\n') == ""


def test_asking_another_command_gives_all_that_it_printed_or_its_error(tmp_path):
    echo = [sys.executable, "-S", "-c", "import sys; print('noise', file=sys.stderr); print(sys.stdin.read() * 9000)"]
    assert ask(echo, "line\n", tmp_path) == "line\n" * 9000 + "\n"
    with pytest.raises(Halt, match=r"exited with 3.\nno key"):
        ask(["sh", "-c", "echo no key >&2; exit 3"], "?", tmp_path)
