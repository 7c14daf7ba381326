"""Runs the agent once, and says what came of it."""

import os
import re
import shlex
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import IO, Any, Literal

import msgspec

from longpole.core.wording import clip, last_line, listing
from longpole.work import agents
from longpole.work.agents.adapter import Access, Adapter
from longpole.work.attempt import environment, handover, processes, prompt, results
from longpole.work.attempt.processes import Command, Exit
from longpole.work.attempt.results import Result
from longpole.work.attempt.state import Attempt, Ended
from longpole.work.options import Options

_CONVERSATION, _CHECK = "conversation.json", "check.sh"
_MESSAGE_CHARACTERS = 8_000  # a task's inputs share 16 KB
_PLAIN_WORDS = re.compile(r"[\w ./:=@+-]+")


@dataclass(frozen=True, slots=True)
class Report:
    verdict: Literal["done", "failed", "question", "limit", "login"]
    message: str  # by verdict: its last words, the error, the question, or what its provider said
    output: Any = None
    tokens: int | None = None
    cost: float | None = None
    says_succeeded: bool = False  # in the result file
    denied: tuple[str, ...] = ()  # the calls that it was not allowed to make
    reset: datetime | None = None
    quick: bool = False
    symptom: str = ""


class _Conversation(msgspec.Struct):
    """What an attempt leaves for the next one."""

    agent: str = ""
    session: str | None = None


def run(
    attempt: Attempt,
    options: Options,
    cwd: Path,
    env: Mapping[str, str],
    to_guard: IO[bytes],
    previous: Path | None = None,
    situation: str = "",
) -> Report:
    """`previous` is the folder of the attempt whose work is in `cwd`, and `situation` goes into the prompt.

    The attempt has the output, tokens and cost afterwards, also if this raises Stopped.
    """
    kind, earlier = agents.find(options.command) or Adapter, _conversation(previous)
    result_file, check = attempt.folder / handover.RESULT, options.check and environment.hide(options.check)
    script = _check_script(attempt.folder, check) if kind is not Adapter else None
    text = prompt.text(attempt.job, prompt.instructions(result_file, check, script), situation)
    access = Access(result_file.parent, [command for command in (check, script) if command])

    def start(session: str | None) -> tuple[Adapter, Exit]:
        adapter = kind({**env, "PWD": str(cwd)}, session)
        argv, stdin = handover.fill(adapter.command(options.command, access), attempt.job, attempt.folder, text)
        bounds = options.timeout, options.silence
        command = Command(argv, cwd, adapter.env, stdin, attempt.log, *bounds, kind.stop_signal)
        return adapter, _follow(attempt, adapter, command, to_guard)

    attempt.command_started = time.monotonic()
    adapter, done = start(earlier.session if earlier.agent == kind.name else None)
    if adapter.resume and done.code and not (adapter.answered or adapter.refusal):
        attempt.remarks.append("Its earlier conversation could not be resumed, so it began a new one.")
        adapter, done = start(None)

    result, remark = results.load(result_file)
    attempt.remarks += filter(None, [remark, f"It was denied {listing(adapter.denied)}." if adapter.denied else None])
    report = _report(adapter, done, result, options)
    attempt.output, attempt.tokens, attempt.cost = report.output, report.tokens, report.cost
    # A gateway that passes no usage on makes an agent report 0 for a model's reply.
    attempt.unmetered = done.code == 0 and (report.tokens is None or (adapter.answered and not report.tokens))
    if done.code is None:
        attempt.proceed()
    return report


def ended(attempt: Attempt, report: Report) -> Ended:
    """For any verdict but `done`."""
    match report.verdict:
        case "question":
            return Ended(attempt, "released", question=report.message)
        case "limit":
            return Ended(attempt, "released", report.message, limited=True, reset=report.reset)
        case "login":
            return Ended(attempt, "released", report.message, halts=True)
    return Ended(attempt, "failed", report.message, quick=report.quick, symptom=report.symptom)


def unchanged(attempt: Attempt, report: Report) -> Ended:
    """For an agent that changed nothing and did not say that it had succeeded."""
    parts = [report.message or "The agent said nothing.", "(It changed no file, and did not report a success."]
    if report.denied:
        parts[1] += f" It was denied {listing(report.denied)}."
    return Ended(attempt, "released", question="\n\n".join(parts) + ")")


def _conversation(folder: Path | None) -> _Conversation:
    try:
        return msgspec.json.decode((folder / _CONVERSATION).read_bytes() if folder else b"{}", type=_Conversation)
    except (OSError, ValueError):
        return _Conversation()


def _check_script(folder: Path, check: str | None) -> str | None:
    """Claude Code allows a command by its words, and never one with a loop or a subshell. A script has plain words."""
    if not check or _PLAIN_WORDS.fullmatch(check):
        return None
    (folder / _CHECK).write_bytes(os.fsencode(check + "\n"))
    return shlex.join(["sh", str(folder / _CHECK)])


def _follow(attempt: Attempt, adapter: Adapter, command: Command, to_guard: IO[bytes]) -> Exit:
    """Run the command, and keep the attempt's progress up to date."""

    def remember(session: str | None) -> None:
        (attempt.folder / _CONVERSATION).write_bytes(msgspec.json.encode(_Conversation(adapter.name, session)))

    def read(line: str) -> str:
        answered, text = adapter.answered, adapter.read(line)
        if adapter.answered and not answered:  # at once, so that it outlasts a crash of the run
            remember(adapter.session)
        attempt.tokens, attempt.cost = adapter.tokens, adapter.cost
        return text

    def show(line: str) -> None:
        attempt.last_line = clip(adapter.step or line, 200) or attempt.last_line

    remember(adapter.resume)
    attempt.proceed()
    attempt.step, attempt.last_line = "running", ""
    done = processes.run(command, to_guard, attempt.stopped, show, read)
    adapter.finish()
    return done


def _report(adapter: Adapter, done: Exit, result: Result, options: Options) -> Report:
    words = environment.hide(adapter.last_words)[:_MESSAGE_CHARACTERS].encode(errors="replace").decode()
    report = Report(
        "done",
        words,
        output=(words or None) if result.output is msgspec.UNSET else result.output,
        tokens=result.tokens if adapter.tokens is None else adapter.tokens,
        cost=result.cost if adapter.cost is None else adapter.cost,
        says_succeeded=result.status == "succeeded",
        denied=tuple(adapter.denied),
    )
    if (refusal := adapter.refusal) and (adapter.error or done.code):
        said = clip(environment.hide(adapter.error or done.tail), 500)
        if refusal.kind == "limit":
            return replace(report, verdict="limit", message=f"{adapter.name} has to wait: {said}", reset=refusal.reset)
        advice = "Put that right, then run this command again. No try was spent."
        return replace(report, verdict="login", message=f"{adapter.name} cannot use its account: {said}\n{advice}")
    if done.code is not None and ((result.question or "").strip() or result.status == "blocked"):
        question = (result.question or "").strip() or result.error or words
        return replace(report, verdict="question", message=question or "The agent is blocked, and did not say why.")
    if result.status == "failed":
        return replace(report, verdict="failed", message=f"{adapter.name} reported a failure.\n{result.error or words}")
    if done.code != 0 or adapter.error:
        error = done.error(adapter.name) if done.code != 0 else f"{adapter.name} failed.\n{adapter.error}"
        quick = done.code is not None and done.seconds < options.quick_seconds
        return replace(report, verdict="failed", message=error, quick=quick, symptom=_symptom(done))
    return report


def _symptom(done: Exit) -> str:
    """How it ended and its last line, without the times and ids that differ each time. Empty if it said nothing."""
    if not done.tail and done.code is not None:
        return ""
    return done.how + re.sub(r"\w*\d\w*", "0", last_line(done.tail))
