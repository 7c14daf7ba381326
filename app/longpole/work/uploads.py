"""Sends an attempt's log and diff to the service, so that they can be read in the page and on any machine."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Any

from longpole.client import Client, Refused, Unreachable
from longpole.core import limits
from longpole.work import environment
from longpole.work.attempt import LocalAttempt
from longpole.work.git import Git, GitError
from longpole.work.processes import plain_text

_LOG_SECONDS = 1
_CHECK = {
    "passed": "passed",
    "flaky": "failed once, and then passed",
    "failed": "failed",
    "put off": "failed, and is put off",
}


@contextmanager
def sending_log(client: Client, attempt: LocalAttempt) -> Iterator[None]:
    """The log goes as it grows. The service takes it only until the outcome, so the rest goes when the block ends."""
    over, read, sent = Event(), 0, 0
    job: Any = attempt.job

    def send() -> None:
        nonlocal read, sent
        with suppress(Refused, Unreachable, FileNotFoundError), attempt.log.open("rb") as log:
            log.seek(read)
            while lines := log.readlines(limits.LOG_CHARACTERS):
                text = "".join(plain_text(line.decode(errors="replace")) + "\n" for line in lines)
                sent, read = client.append_log(job, text, sent), log.tell()

    def keep_sending() -> None:
        while not over.wait(_LOG_SECONDS):
            send()

    thread = Thread(target=keep_sending, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        send()


def send_diff(
    client: Client, git: Git, attempt: LocalAttempt, check: str | None, since: tuple[int, str] | None
) -> None:
    """`since` is the number of the attempt that this one went on from, and the commit with that one's work."""
    state = attempt.state
    job: Any = attempt.job
    result: Any = None
    if not (state.base and (work := state.work or state.base)):
        return
    if state.check:
        summary = f"`{environment.hide(check or '')[:200]}`"
        if state.check not in ("passed", "failed") or state.changed_tests:  # otherwise `passed` says it all
            summary += f" {_CHECK[state.check]}"
        if state.changed_tests:
            summary += f", but only with its own changes to {', '.join(state.changed_tests)}"
        passed = state.check in ("passed", "flaky") and not state.changed_tests
        result = {"passed": passed, "summary": summary, "output": state.check_error or ""}
    with suppress(Refused, Unreachable, GitError):
        earlier = (since[0], environment.hide(git.patch(since[1], work, "-M"))) if since else None
        client.store_diff(job, environment.hide(git.patch(state.base, work, "-M")), check=result, since=earlier)
