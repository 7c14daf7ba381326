"""Progress: a line for each thing that happens and, on a terminal, a live table below them."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from threading import Event, Lock, Thread
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from longpole.client import Refused, Unreachable
from longpole.console.commands import for_reason
from longpole.core.wording import clip, duration, moment, printable
from longpole.work.attempt import Ended, LocalAttempt
from longpole.work.ending import Cause

_LABELS = {"succeeded": ("succeeded", "green"), "failed": ("failed", "red"), "released": ("given back", "yellow")}
_INDENT = " " * 11
_ERROR_LINES, _QUESTION_LINES = 3, 20


class Screen:
    """All text goes through `printable` and is never read as markup."""

    def __init__(self) -> None:
        self._console = Console()
        self._lock = Lock()
        self._attempts: list[LocalAttempt] = []
        self._counts: dict[str, int] = {}
        self._waiting = ""
        self._paused_until = 0.0

    def say(self, text: str, style: str = "", label: str = "") -> None:
        """With a label, the style is the label's."""
        text, label = printable(text.encode(errors="replace").decode()), label and label.ljust(len(_INDENT))
        with self._lock, suppress(OSError):  # the work must be saved even if the terminal has gone
            if self._console.is_terminal:
                line = Text.assemble((label, style), text) if label else Text(text, style)
                self._console.print(line, soft_wrap=True)
            else:
                print(label + text, flush=True)

    def started(self, attempt: LocalAttempt) -> None:
        self._attempts.append(attempt)
        number = attempt.job["attempt"]
        accepted = [note["kind"] for note in attempt.job["notes"][-1:]] == ["accepted"]
        which = " (its accepted work)" if accepted else f" (attempt {number})" if number > 1 else ""
        self.say(_name(attempt) + which, "dim", "started")

    def ended(self, ended: Ended, reply: dict[str, Any], url: str) -> None:
        """`reply` is the service's, to the outcome."""
        attempt = ended.attempt
        if attempt not in self._attempts:  # it was given back before it started
            return
        self._attempts.remove(attempt)
        label, style = _label(ended, reply)
        spent = [duration(round(ended.at - attempt.started, 1))]
        spent += [f"{attempt.tokens:,} tokens"] if attempt.tokens else []
        spent += [f"${attempt.cost:.2f}"] if round(attempt.cost or 0, 2) else []
        self.say(f"{_name(attempt)} ({', '.join(spent)})", style, label)
        for line in filter(None, _details(ended, reply)):
            self.say(_INDENT + line)
        for remark in filter(None, [*attempt.remarks, attempt.whereabouts]):
            self.say(_INDENT + remark, "yellow")
        if ended.status != "succeeded" and attempt.log.exists():
            self.say(f"{_INDENT}Log: {attempt.log}", "dim")
        if ended.question and reply["accepted"]:
            answer = {"verb": "answer", "plan": attempt.job["plan"], "task": attempt.job["id"]}
            for line in for_reason(url, {"action": answer, "review": attempt.state.review}, attempt.job["attempt"]):
                self.say(_INDENT + line, "cyan")

    def paused(self, until: float) -> None:
        if until == self._paused_until:  # attempts that ran side by side met the same limit
            return
        self._paused_until = until
        when = f"{moment(datetime.fromtimestamp(until, UTC))}, in {duration(round(max(until - time.time(), 0)))}"
        self._waiting = f"Nothing starts until {when}. No try was spent, and the run goes on by itself."
        self.say(self._waiting, "yellow", "waiting")

    def waiting(self, message: str, *, again: bool) -> None:
        self._waiting = message
        if not (again or self._console.is_terminal):
            self.say(message, "dim", "waiting")

    def causes(self, causes: Iterable[Cause]) -> None:
        for cause in causes:
            self.say(f"  {cause.message}")
            for line in cause.commands:
                self.say(f"    {line}", "cyan")

    @contextmanager
    def live(self, counts: Callable[[], dict[str, int]]) -> Iterator[None]:
        if not self._console.is_terminal:
            yield
            return
        over = Event()

        def count() -> None:
            while not over.is_set():
                with suppress(Refused, Unreachable):
                    self._counts = counts()
                over.wait(1)

        Thread(target=count, daemon=True).start()
        live = Live(get_renderable=self._table, console=self._console, transient=True)
        live.start()
        try:
            yield
        finally:
            over.set()
            with suppress(OSError):
                live.stop()

    def _table(self) -> Group:
        table = Table.grid(padding=(0, 2), expand=True)
        for ratio in (None, None, 1, 1):
            table.add_column(no_wrap=True, overflow="ellipsis", ratio=ratio)
        for attempt in tuple(self._attempts):
            minutes, seconds = divmod(int(time.monotonic() - attempt.started), 60)
            name, line = (printable(clip(text, 200)) for text in (_name(attempt), attempt.last_line))
            step = "stopping" if attempt.stopped.is_set() else attempt.step
            table.add_row(Text(step, "cyan"), Text(f"{minutes}:{seconds:02}"), Text(name), Text(line, "dim"))
        counts = self._counts
        done = counts.get("succeeded", 0) + counts.get("skipped", 0)
        rest = (f", {n:,} {status}" for status, n in counts.items() if n and status not in ("succeeded", "skipped"))
        total = Text(f"{done:,} of {sum(counts.values()):,} done{''.join(rest)}" if counts else "", "bold")
        return Group(Text(), table if table.row_count else Text(printable(self._waiting), "dim"), total)


def _label(ended: Ended, reply: dict[str, Any]) -> tuple[str, str]:
    """The word for how an attempt ended, and its colour."""
    if reply.get("status") == "skipped":
        return "skipped", "yellow"
    if not reply["accepted"]:
        return "lost", "yellow"
    if ended.question:
        return "to review" if ended.attempt.state.review else "asks", "magenta"
    return _LABELS[ended.status]


def _details(ended: Ended, reply: dict[str, Any]) -> Iterator[str]:
    if ended.question:
        yield from ended.question.split("\n")[-_QUESTION_LINES:]
    elif ended.error and not ended.halts:  # what halts the run is said at its end
        cause, *output = ended.error.split("\n")
        yield cause
        yield from (clip(line, 200) for line in output[-_ERROR_LINES:])
    if ended.status == "succeeded" and not reply["accepted"]:
        yield f"It finished, but the service refused the result: {reply['detail']}"
    elif ended.status == "succeeded" and reply["status"] == "skipped":
        yield "It finished just as the task was skipped."
    elif ended.status == "succeeded":
        yield from (f"It proposes, for approval: {clip(each['title'])}" for each in ended.attempt.state.follow_ups)
    elif ended.status == "failed" and reply.get("status") == "ready":
        yield "It will be tried again."


def _name(attempt: LocalAttempt) -> str:
    return f"{clip(attempt.job['id'], 40)}  {clip(attempt.job['title'], 70)}".rstrip()
