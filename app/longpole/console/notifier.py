"""`--notify CMD`: a shell command that is run when a plan needs a person, or ends."""

import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, Self

from longpole.client import Client, Refused, Unreachable, path
from longpole.console import summaries
from longpole.core.wording import printable

if TYPE_CHECKING:
    from longpole.schemas.history import EventView

_GATHER_SECONDS = 1  # news that comes together, such as a failure and the stuck plan, makes one notice
_COMMAND_SECONDS = 30
_MOST_SHOWN = 10


class Notifier:
    """While it is open, it follows the plan in the background. With no `command` it does nothing.

    With no `plan`, it follows nothing, and its caller passes on the events of all plans.
    """

    def __init__(self, client: Client, plan: str | None, command: str | None, say: Callable[[str], None]) -> None:
        """`say` is given what the command prints, and its failures."""
        self._plan, self._command, self._say = plan, command, say
        self._closed = Event()
        self._client = client.patient(until=self._closed)
        self._seen = 0
        self._lock = Lock()
        self._news: SimpleQueue[tuple[str, tuple[str | None, str | None]] | None] = SimpleQueue()
        self._sender = Thread(target=self._send_all, daemon=True)

    def __enter__(self) -> Self:
        if self._command:
            self._sender.start()
        if self._command and self._plan:
            now = self._client.plan(self._plan)
            self._seen = now["last_seq"]
            if now["state"] in ("succeeded", "cancelled", "stuck"):
                self.send(summaries.standing(now))
            self.tell_inbox()
            Thread(target=self._follow, args=[self._plan], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        """Waits until all that has happened so far has been sent."""
        if self._command:
            self._closed.set()
            with suppress(Refused, Unreachable):
                for event in self._client.events(self._plan, after=self._seen) if self._plan else ():
                    self._hear_once(event)
            self._news.put(None)
            self._sender.join()

    def send(self, news: str, task: str | None = None, plan: str | None = None) -> None:
        """This does not wait for the command."""
        if self._command:
            self._news.put((news, (plan or self._plan, task)))

    def tell_inbox(self, workspace: str | None = None) -> None:
        """Send what waits for a person already."""
        items = self._client.inbox(self._plan)["items"] if self._command else []
        if items and workspace:
            plans = {plan["id"] for plan in self._client.plans(workspace=workspace)}
            items = [item for item in items if item["plan"] in plans]
        for item in items:
            if not (self._plan and item["reason"]["code"] == "accepted"):  # the run that is starting will merge it
                message = ": ".join(filter(None, [item["task"], item["reason"]["message"]]))
                self._need(item["plan"], message, item["task"])

    def hear(self, plan: str, event: "EventView") -> None:
        if event["type"] == "plan.needs_person":
            self._need(plan, event["data"]["message"], event["task"])
        elif event["type"] in ("plan.finished", "plan.stuck") and self._command:
            try:
                self.send(summaries.standing(self._client.plan(plan)), plan=plan)
            except Refused:  # it has been deleted since
                self.send(f"{plan} has ended: {event['data']['state']}.", plan=plan)

    def _follow(self, plan: str) -> None:
        try:
            for event in self._client.follow(plan, after=self._seen, keep=True):
                if self._closed.is_set():
                    return
                self._hear_once(event)
        except (Refused, Unreachable):
            pass  # the caller meets the same error, and reports it
        except Exception:
            if not self._closed.is_set():  # after that, the caller may have closed the client
                raise

    def _hear_once(self, event: "EventView") -> None:
        with self._lock:
            if self._plan and event["seq"] > self._seen:
                self.hear(self._plan, event)
                self._seen = event["seq"]

    def _need(self, plan: str, message: str, task: str | None) -> None:
        self.send(f"{plan} needs a person. {message}", task, plan)

    def _send_all(self) -> None:
        while True:
            gathered = [self._news.get()]
            self._closed.wait(_GATHER_SECONDS)
            gathered += [self._news.get() for _ in range(self._news.qsize())]
            if about := dict(filter(None, gathered)):
                news, plans = list(about), {plan for plan, _ in about.values()}
                tasks = {task for _, task in about.values() if task}
                task = ["tasks", *tasks] if len(tasks) == 1 else []
                page = path("plans", str(*plans), *task) if len(plans) == 1 else "/"
                if len(news) > _MOST_SHOWN:  # the last may say that the plan has ended
                    news[_MOST_SHOWN - 2 : -1] = [f"… {len(news) - _MOST_SHOWN + 1:,} more"]
                self._run(printable("\n".join([*news, f"{self._client.url}/#{page}"])) + "\n")
            if None in gathered:
                return

    def _run(self, message: str) -> None:
        assert self._command
        # A file and not a pipe, which a command that leaves a process behind would hold open.
        with tempfile.TemporaryFile() as log:
            try:
                data = message.encode(errors="replace")
                done = subprocess.run(
                    self._command, shell=True, input=data, stdout=log, stderr=log, timeout=_COMMAND_SECONDS
                )
                trouble = done.returncode and f"exited with {done.returncode}"
            except subprocess.TimeoutExpired:
                trouble = f"took over {_COMMAND_SECONDS} s"
            log.seek(0)
            for line in log.read(4_000).decode(errors="replace").splitlines():
                self._say(printable(line))
        if trouble:
            self._say(f"The --notify command {trouble}.")
