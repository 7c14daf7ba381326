"""Runs an agent on one prompt, and says what came of it."""

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import IO, Annotated, Any, Literal

import msgspec

from longpole.client import credentials
from longpole.core import limits
from longpole.core.wording import clip, last_line, listing
from longpole.work import agents, environment, processes
from longpole.work.agents import handover, prompt
from longpole.work.agents.adapter import Access, Adapter
from longpole.work.attempt import Ended, LocalAttempt
from longpole.work.options import Halt, Options
from longpole.work.processes import Command, Exit

_MESSAGE_CHARACTERS = 8_000  # a task's inputs share 16 KB
_DEPTH = limits.JSON_DEPTH - 6  # an output travels inside a dispatch, and in evidence
_FOLLOW_UPS = 20
_ASKED_SILENCE_SECONDS = 1_800
_VERDICT = re.compile(rb"\b(status|question)\b")


class FollowUp(msgspec.Struct):
    title: Annotated[str, msgspec.Meta(pattern=r"\S")]
    description: str = ""


class ResultFile(msgspec.Struct):
    """The file in which a command says how it ended."""

    status: Literal["succeeded", "failed", "blocked"] | None = None
    question: str | None = None
    error: str | None = None
    output: Any = msgspec.UNSET
    tokens: Annotated[int, msgspec.Meta(ge=0, le=limits.EXACT)] | None = None
    cost: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None = None
    follow_ups: Annotated[list[FollowUp], msgspec.Meta(max_length=_FOLLOW_UPS)] | None = None


@dataclass(slots=True)
class Conversation:
    """What it spends is added to the attempt's tokens and cost, also if it is stopped."""

    attempt: LocalAttempt
    command: Sequence[str]
    options: Options
    cwd: Path
    env: Mapping[str, str]
    to_guard: IO[bytes]
    folder: Path  # for its prompt and result file
    access: Access
    result: ResultFile = field(default_factory=ResultFile)
    words: str = ""  # its final message
    denied: list[str] = field(default_factory=list)  # the calls that it was not allowed to make

    @property
    def kind(self) -> type[Adapter]:
        return agents.find(self.command) or Adapter

    def hold(self, text: str, session: tuple[str, str] | None = None) -> Ended | None:
        """None if the agent is done. `session` is an earlier conversation to go on with. Raises Stopped."""
        attempt, result_file = self.attempt, self.folder / handover.RESULT
        tokens, cost = attempt.tokens, attempt.cost
        attempt.command_started = time.monotonic()
        adapter, done = self._run(text, session[1] if session and session[0] == self.kind.name else None)
        if adapter.resume and done.code and not (adapter.answered or adapter.refusal):
            attempt.remarks.append("Its earlier conversation could not be resumed, so it began a new one.")
            adapter, done = self._run(text, None)
        self.words = environment.hide(adapter.last_words)[:_MESSAGE_CHARACTERS].encode(errors="replace").decode()
        self.result, remark = _load(result_file)
        ended = self._ending(adapter, done)
        if not ended and not self._has_said_so(adapter) and adapter.session:
            adapter, done = self._run(prompt.reminder(result_file), adapter.session)
            self.result, remark = _load(result_file)
            if (ended := self._ending(adapter, done)) and ended.status == "failed" and not self.result.status:
                ended = None  # only the reminder failed

        attempt.remarks += filter(None, [remark, f"It was denied {listing(self.denied)}." if self.denied else None])
        if (attempt.tokens, adapter.tokens) == (tokens, None):
            attempt.tokens = _sum(tokens, self.result.tokens)
        if (attempt.cost, adapter.cost) == (cost, None):
            attempt.cost = _sum(cost, self.result.cost)
        # A gateway that passes no usage on makes an agent report 0 for a model's reply.
        unreported = attempt.tokens == tokens or (adapter.answered and not attempt.tokens)
        attempt.unmetered |= done.code == 0 and unreported and self.result.tokens is None
        if done.code is None:
            attempt.proceed()
        if not ended and not self._has_said_so(adapter):
            return self.unanswered("It did not report a success, even when it was asked once more.")
        return ended

    def unanswered(self, why: str) -> Ended:
        """The agent's last words become a question."""
        denied = f" It was denied {listing(self.denied)}." if self.denied else ""
        return Ended(self.attempt, "released", question=f"{self.words or 'The agent said nothing.'}\n\n({why}{denied})")

    def _has_said_so(self, adapter: Adapter) -> bool:
        """Claude Code and Codex exit with 0 also when they give up, or when their stream breaks off."""
        return self.kind is Adapter or (adapter.completed and self.result.status == "succeeded")

    def _run(self, text: str, session: str | None) -> tuple[Adapter, Exit]:
        attempt, options, kind = self.attempt, self.options, self.kind
        adapter = kind({**self.env, **kind.variables, "PWD": str(self.cwd)}, session)
        argv, stdin = handover.fill(adapter.command(self.command, self.access), attempt.job, self.folder, text)
        bounds = options.timeout, options.silence
        command = Command(
            argv, self.cwd, adapter.env, stdin, attempt.log, *bounds, kind.stop_signal, kind is not Adapter
        )
        tokens, cost = attempt.tokens, attempt.cost

        def remember(session: str | None) -> None:
            if self.access.edits and session:
                attempt.note(session=(kind.name, session))

        def read(line: str) -> str:
            answered, text = adapter.answered, adapter.read(line)
            if adapter.answered and not answered:  # at once, so that it outlasts a crash of the run
                remember(adapter.session)
            attempt.tokens, attempt.cost = _sum(tokens, adapter.tokens), _sum(cost, adapter.cost)
            return text

        def show(line: str) -> None:
            attempt.last_line = clip(adapter.step or line, 200) or attempt.last_line

        remember(session)
        attempt.proceed()
        attempt.step, attempt.last_line = "running" if self.access.edits else "in review", ""
        done = processes.run(command, self.to_guard, attempt.stopped, show, read)
        adapter.finish()
        attempt.tokens, self.denied = _sum(tokens, adapter.tokens), self.denied + adapter.denied
        return adapter, done

    def _ending(self, adapter: Adapter, done: Exit) -> Ended | None:
        attempt, result, name = self.attempt, self.result, adapter.name
        if (refusal := adapter.refusal) and (adapter.error or done.code):
            said = clip(environment.hide(adapter.error or done.tail), 500)
            if refusal.kind == "limit":
                return Ended(attempt, "released", f"{name} has to wait: {said}", limited=True, reset=refusal.reset)
            advice = "Put that right, then run this command again. No try was spent."
            return Ended(attempt, "released", f"{name} cannot use its account: {said}\n{advice}", halts=True)
        if done.code is not None and ((result.question or "").strip() or result.status == "blocked"):
            question = (result.question or "").strip() or result.error or self.words
            return Ended(attempt, "released", question=question or "The agent is blocked, and did not say why.")
        if result.status == "failed":
            return Ended(attempt, "failed", f"{name} reported a failure.\n{result.error or self.words}")
        if done.code != 0 or adapter.error:
            error = done.error(name) if done.code != 0 else f"{name} failed.\n{adapter.error}"
            quick = done.code is not None and done.seconds < self.options.quick_seconds
            return Ended(attempt, "failed", error, quick=quick, symptom=_symptom(done))
        return None


def ask(command: Sequence[str], prompt: str, cwd: Path, show: Callable[[str], None] = lambda _: None) -> str:
    """Put one question to an agent, outside any plan. Claude Code and Codex may only read. Raises Halt.

    Returns their final message, or all that another command printed. `show` is told each step.
    """
    handover.vet(command)
    env = {name: value for name, value in os.environ.items() if not name.startswith("LONGPOLE_")}
    env |= {"PWD": str(cwd), credentials.RUN: "1"}  # so that a `longpole` that it runs does not act as the owner
    adapter, printed, shown = (agents.find(command) or Adapter)(env), [], ""

    def read(line: str) -> str:
        nonlocal shown
        printed.append(line)
        text = adapter.read(line)
        if adapter.step != shown:
            show(clip(shown := adapter.step, 200))
        return text

    with TemporaryDirectory(prefix="longpole-") as name, processes.guarding(()) as to_guard:
        argv, stdin = handover.fill(adapter.command(command, None), {}, Path(name), prompt)
        run = Command(argv, cwd, env, stdin, Path(name, "log"), None, _ASKED_SILENCE_SECONDS)
        done = processes.run(run, to_guard, Event(), lambda _: None, read)
    if adapter.error or done.code != 0:
        raise Halt(f"{adapter.name} failed: {adapter.error}" if adapter.error else done.error(adapter.name))
    return adapter.message if adapter.session else "".join(printed)


def _sum(before: Any, more: Any) -> Any:
    """None stands for "not reported"."""
    return before if more is None else (before or 0) + more


def _symptom(done: Exit) -> str:
    """How it ended and its last line, without the times and ids that differ each time. Empty if it said nothing."""
    if not done.tail and done.code is not None:
        return ""
    return done.how + re.sub(r"\w*\d\w*", "0", last_line(done.tail))


def _load(file: Path) -> tuple[ResultFile, str | None]:
    """The result, and a remark if some of the file was ignored.

    A file that cannot be read counts as a failure if it may hold a status or a question.
    """
    raw = b""
    try:
        if file.is_file():
            with file.open("rb") as opened:
                raw = opened.read(limits.TEXT_BYTES + 1)
        return _parse(raw) if raw.strip() else (ResultFile(), None)
    except (ValueError, OSError, RecursionError) as error:
        if _VERDICT.search(raw):
            return ResultFile("failed", error=f"Its result file could not be read: {error}."), None
        return ResultFile(), f'Its result file was ignored: {error}. Write {{"output": ..., "tokens": 123}}.'


def _parse(raw: bytes) -> tuple[ResultFile, str | None]:
    """Raises ValueError for anything that the service would refuse."""
    if len(raw) > limits.TEXT_BYTES:
        raise ValueError("it is over 256 KiB")
    fields = msgspec.json.decode(environment.hide(raw.decode("utf-8-sig")), type=dict[str, Any])
    result = msgspec.convert(fields, ResultFile)
    if limits.depth_of(result.output) > _DEPTH:
        raise ValueError(f"it is nested over {_DEPTH} deep")
    unknown = ", ".join(name for name in fields if name not in ResultFile.__struct_fields__)
    return result, f"Unknown fields of its result file were ignored: {unknown[:200]}." if unknown else None
