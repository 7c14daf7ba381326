"""Stands in for Claude Code or Codex, whichever its first argument names, and prints the events that they do.

A task's title says what each of its attempts does, such as `limit work`. The last word holds for all later attempts.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path


class Claude:
    def __init__(self, session, earlier):
        self.replies, self.earlier, self.denied = 0, earlier, []
        emit(type="system", subtype="init", session_id=session)
        signal.signal(signal.SIGINT, lambda *_: self.end(is_error=True, subtype="error_during_execution"))

    def reply(self, block):
        self.replies += 1
        usage = {"input_tokens": 900, "cache_read_input_tokens": 7000, "output_tokens": 1}
        message = {"id": f"msg_{self.replies}", "content": [block], "usage": usage}
        emit(type="stream_event", event={"type": "message_start", "message": message})
        emit(type="assistant", message=message)
        emit(type="stream_event", event={"type": "message_delta", "usage": {"output_tokens": 100}})

    def run(self, command, denied=False):
        self.reply({"type": "tool_use", "name": "Bash", "input": {"command": command}})
        emit(type="user", message={"content": [{"type": "tool_result", "content": "3 passed"}]})
        self.denied += [{"tool_name": "Bash", "tool_input": {"command": command}}] * denied

    def say(self, text):
        self.reply({"type": "text", "text": text})
        self.end(is_error=False, result=text)

    def refuse(self, reset):
        if reset:
            emit(type="rate_limit_event", rate_limit_info={"status": "rejected", "resetsAt": reset})
        kind, text = ("rate_limit", "You've hit your limit") if reset else ("authentication_failed", "Not logged in")
        emit(type="assistant", error=kind, message={"content": [{"type": "text", "text": text}]})
        self.end(is_error=True, result=text)

    def end(self, **fields):
        def totals(replies):
            return {"m": {"inputTokens": 900 * replies, "outputTokens": 100 * replies, "costUSD": 0.25 * replies}}

        whole, since = totals(self.earlier + self.replies), totals(self.replies)
        fields |= {"total_cost_usd": whole["m"]["costUSD"], "permission_denials": self.denied}
        emit(type="result", modelUsage=whole, model_usage_since_last_result=since, **fields)
        sys.exit(fields["is_error"])


class Codex:
    def __init__(self, session, earlier):
        self.replies = earlier
        self.record = Path.home() / f".codex/sessions/2030/01/01/rollout-2030-01-01T00-00-00-{session}.jsonl"
        self.record.parent.mkdir(parents=True, exist_ok=True)
        print("Reading prompt from stdin...", file=sys.stderr)
        emit(type="thread.started", thread_id=session)

    def reply(self):
        self.replies += 1
        each = {"input_tokens": 7900, "cached_input_tokens": 7000, "output_tokens": 100}
        usage = {name: tokens * self.replies for name, tokens in each.items()}
        with self.record.open("a") as record:
            print(json.dumps({"payload": {"type": "token_count", "info": {"total_token_usage": usage}}}), file=record)
        return usage

    def run(self, command, denied=False):
        self.reply()
        item = {"type": "command_execution", "command": command}
        emit(type="item.started", item=item)
        ending = {"aggregated_output": "3 passed", "status": "declined" if denied else "completed"}
        emit(type="item.completed", item=item | ending)

    def say(self, text):
        emit(type="item.completed", item={"type": "agent_message", "text": text})
        emit(type="turn.completed", usage=self.reply())

    def refuse(self, reset):
        message = "exceeded retry limit, last status: 429 Too Many Requests" if reset else "unexpected status 401"
        emit(type="turn.failed", error={"message": message})
        sys.exit(1)


def emit(**event):
    print(json.dumps(event), flush=True)


def main(name, *arguments):
    task, number, out = os.environ["LONGPOLE_TASK_ID"], int(os.environ["LONGPOLE_ATTEMPT"]), Path(os.environ["OUT"])
    does = (os.environ["LONGPOLE_TASK_TITLE"].split() or ["work"])[:number][-1]
    resume = "--resume" if name == "claude" else "resume"
    resumed = resume in arguments and arguments[arguments.index(resume) + 1]
    with (out / "runs").open("a") as runs:
        print(json.dumps({"task": task, "resumed": resumed, "prompt": sys.stdin.read(), "at": time.time()}), file=runs)
    if resumed and does == "forget":
        sys.exit("No conversation found")
    session = resumed or f"{task}-{number}"
    replies = out / f"replies-{session}"
    agent = (Claude if name == "claude" else Codex)(session, int(replies.read_text()) if resumed else 0)
    try:
        if does == "login":
            agent.refuse(None)
        if "LONGPOLE_DIFF_FILE" in os.environ:
            verdict = {"status": "succeeded"} if task == "right" else {"status": "failed", "error": "It hides a fault."}
            Path(os.environ["LONGPOLE_RESULT_FILE"]).write_text(json.dumps(verdict))
            agent.say("Judged.")
            return
        agent.run("pytest -q", denied=does == "idle")
        if does != "idle":
            Path(f"{task}-{number}").write_text(does)
        if does == "limit":
            agent.refuse(time.time() + 3)
        if does == "ask":
            Path(os.environ["LONGPOLE_RESULT_FILE"]).write_text('{"question": "Which colour?"}')
        if does in ("work", "forget", "daemon", "retest") or (does == "shy" and resumed):
            Path(os.environ["LONGPOLE_RESULT_FILE"]).write_text('{"status": "succeeded"}')
        if does == "retest":
            Path("tests/one").write_text("true\n")
        if does == "daemon":
            quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
            daemon = subprocess.Popen(["sleep", "600"], start_new_session=True, **quiet)
            (out / "pids").write_text(f"{daemon.pid}\n")
        if does == "cut":
            Path(os.environ["LONGPOLE_RESULT_FILE"]).write_text('{"status": "succeeded"}')
            return
        if does == "hang":
            time.sleep(600)
        agent.say(f"Last words of {task}.")
    finally:
        replies.write_text(str(agent.replies + getattr(agent, "earlier", 0)))


if __name__ == "__main__":
    main(*sys.argv[1:])
