"""Progress: a line for each thing that happens and, on a terminal, a live table below them."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Lock, Thread
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from longpole.cli.client import Refused, Unreachable
from longpole.core.wording import clip, duration, printable
from longpole.work.attempt.run import Ended
from longpole.work.ending import Cause
from longpole.work.leases import Attempt

_LABELS = {"succeeded": ("succeeded", "green"), "failed": ("failed", "red"), "released": ("given back", "yellow")}
_INDENT = " " * 11
_ERROR_LINES = 3


class Screen:
    """All text goes through `printable` and is never read as markup."""

    def __init__(self) -> None:
        self._console = Console()
        self._lock = Lock()
        self._attempts: list[Attempt] = []
        self._counts: dict[str, int] = {}
        self._waiting = ""

    def say(self, text: str, style: str = "", label: str = "") -> None:
        """With a label, the style is the label's."""
        text, label = printable(text.encode(errors="replace").decode()), label and label.ljust(len(_INDENT))
        with self._lock, suppress(OSError):  # the work must be put away even if the terminal has gone
            if self._console.is_terminal:
                line = Text.assemble((label, style), text) if label else Text(text, style)
                self._console.print(line, soft_wrap=True)
            else:
                print(label + text, flush=True)

    def started(self, attempt: Attempt) -> None:
        self._attempts.append(attempt)
        number = attempt.job["attempt"]
        self.say(_name(attempt) + (f" (attempt {number})" if number > 1 else ""), "dim", "started")

    def ended(self, ended: Ended, answer: dict[str, Any]) -> None:
        attempt = ended.attempt
        self._attempts.remove(attempt)
        label, style = _LABELS[ended.status] if answer["accepted"] else ("lost", "yellow")
        if answer.get("status") == "skipped":
            label, style = "skipped", "yellow"
        self.say(f"{_name(attempt)} ({duration(round(ended.at - attempt.started, 1))})", style, label)
        cause, *output = (ended.error or "").split("\n")
        details = [cause, *(clip(line, 200) for line in output[-_ERROR_LINES:])] if not ended.halts else []
        if not answer["accepted"] and ended.status == "succeeded":
            details.append(f"It finished, but the service refused the result: {answer['detail']}")
        elif answer.get("status") == "skipped" and ended.status == "succeeded":
            details.append("It finished just as the task was skipped.")
        elif ended.status == "failed" and answer.get("status") == "ready":
            details.append("It will be tried again.")
        for line in filter(None, details):
            self.say(_INDENT + line)
        for note in filter(None, [*attempt.notes, attempt.kept]):
            self.say(_INDENT + note, "yellow")
        if ended.status != "succeeded" and attempt.log.exists():
            self.say(f"{_INDENT}Log: {attempt.log}", "dim")

    def waiting(self, message: str, *, again: bool) -> None:
        self._waiting = message
        if not (again or self._console.is_terminal):
            self.say(message, "dim", "waiting")

    def causes(self, causes: Iterable[Cause]) -> None:
        for cause in causes:
            self.say(f"  {cause.message}")
            self.say(f"    {cause.remedy}", "cyan")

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


def _name(attempt: Attempt) -> str:
    return f"{clip(attempt.job['id'], 40)}  {clip(attempt.job['title'], 70)}".rstrip()
