"""What a handler is given, what it may raise, and the outcome that comes of it."""

import json
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from pydantic_core import to_jsonable_python

from longpole.client.calls import Client
from longpole.client.lease import Lease
from longpole.client.loop import Outcome
from longpole.core import limits

if TYPE_CHECKING:
    from longpole.schemas.plans import NewTask
    from longpole.schemas.work import Inputs, Job

_ERROR_CHARACTERS = limits.TEXT_BYTES // 4  # a character has at most 4 bytes


class Failure(Exception):
    """Fail the task with this message and no traceback."""

    # Also here, for a subclass with an `__init__` of its own.
    retryable = True
    retry_after_seconds: float | None = None

    def __init__(self, error: str, *, retryable: bool = True, retry_after_seconds: float | None = None) -> None:
        super().__init__(error)
        self.retryable, self.retry_after_seconds = retryable, retry_after_seconds


class Release(Exception):
    """Give the task back without spending a try. It runs again after the delay, once `wait_for` have succeeded.

    With `pause_pools`, no task starts on this one's pools during the delay: for a rate limit that they all share.
    """

    retry_after_seconds: float | None = None
    wait_for: Sequence[str] = ()
    pause_pools = False

    def __init__(
        self,
        why: str = "",
        *,
        retry_after_seconds: float | None = None,
        wait_for: Sequence[str] = (),
        pause_pools: bool = False,
    ):
        super().__init__(why)
        self.retry_after_seconds, self.pause_pools = retry_after_seconds, pause_pools
        self.wait_for = [wait_for] if isinstance(wait_for, str) else list(wait_for)


class Question(Exception):
    """Give the task back until a person answers. With `review`, they may accept the work instead."""

    review = False

    def __init__(self, text: str, *, review: bool = False) -> None:
        super().__init__(text)
        self.review = review


class Task:
    """One attempt at a task. `job` is all that the dispatch said of it, and `client` rides out a restart."""

    def __init__(self, client: Client, lease: Lease) -> None:
        self.client = client
        self.job = job = lease.job
        self.plan = job["plan"]
        self.id = job["id"]
        self.title = job["title"]
        self.description = job["description"]
        self.context = job["context"]
        self.metadata = job["metadata"]
        self.attempt = job["attempt"]
        self.last_error = job["last_error"]
        self.notes = job["notes"]
        self.cost: float | None = None
        self.saw_stop = False  # if so, what the handler returns may be half done
        self._lease = lease
        self.added: list[NewTask] = []
        self._inputs: Inputs | Job = job
        self._fetched = "inputs_omitted" not in job

    def __repr__(self) -> str:
        return f"<Task {self.id!r} of {self.plan!r}, attempt {self.attempt}>"

    @property
    def inputs(self) -> dict[str, Any]:
        """The outputs of its prerequisites, by id. Those too large for the dispatch are fetched on first use."""
        self.fetch_inputs()
        return self._inputs["inputs"]

    @property
    def failed_inputs(self) -> dict[str, str]:
        """The errors of its prerequisites that have `allow_failure` and failed, by id."""
        self.fetch_inputs()
        return self._inputs["failed_inputs"]

    def fetch_inputs(self) -> None:
        if not self._fetched:
            self._inputs, self._fetched = self.client.inputs(self.plan, self.id), True

    def add(self, **task: "Unpack[NewTask]") -> None:
        """Add a task to the plan together with this one's success, or not at all. So a retry adds nothing twice."""
        self.added.append(json.loads(_json(task)))

    @property
    def answer(self) -> str | None:
        """A person's answer to its latest question, until the task is reopened."""
        notes = [note for note in self.notes if note["kind"] not in ("retry", "approval")]
        return notes[-1]["text"] if notes and notes[-1]["kind"] == "answer" else None

    @property
    def accepted(self) -> bool:
        """Whether the last word on the task is that a person accepted the work that it put up for review."""
        return bool(self.notes) and self.notes[-1]["kind"] == "accepted"

    @property
    def tokens(self) -> int | None:
        return self._lease.tokens

    @property
    def stopping(self) -> bool:
        """True once the handler should stop. What it returns after seeing that is dropped."""
        self.saw_stop = self._lease.stopped.is_set()
        return self.saw_stop

    def sleep(self, seconds: float) -> None:
        """Wait, but raise Stopped as soon as the handler should stop."""
        self.saw_stop = self._lease.stopped.wait(seconds)
        if self.saw_stop:
            self._lease.proceed()

    def progress(self, line: str) -> None:
        """Say what it is doing now. This does not block: the line goes with the next heartbeat."""
        self._lease.progress = str(line)

    def spend(self, tokens: int | None = None, cost: float | None = None) -> None:
        """Add to the attempt's tokens, and to its cost in dollars."""
        if not (0 <= (tokens or 0) <= 1e12 and 0 <= (cost or 0) <= 1e6):  # or the whole outcome would be refused
            raise ValueError(f"{tokens} tokens and {cost} dollars cannot have been spent.")
        if tokens is not None:
            self._lease.tokens = (self._lease.tokens or 0) + round(tokens)
        if cost is not None:
            self.cost = (self.cost or 0) + float(cost)


def outcome_of_value(value: Any) -> Outcome:
    """An output that cannot be stored fails the task for good: another try would pay for the same result."""
    try:
        stored = _json(value)
        size, output = len(stored.encode()), json.loads(stored)
    except Exception as error:  # it may come from the value's own code
        cause = f"is not JSON: {_text(error, most=1_000)}"
    else:
        if size > limits.TEXT_BYTES:
            cause = f"has {size:,} bytes, over the limit of {limits.TEXT_BYTES:,}. Store it elsewhere and link to it."
        elif limits.depth_of(output) >= limits.JSON_DEPTH:  # the outcome around it is one more level
            cause = f"is too deep: JSON may be nested at most {limits.JSON_DEPTH} deep. Flatten it."
        else:
            return {"status": "succeeded", "output": output}
    return {"status": "failed", "error": f"The handler's output {cause}", "retryable": False}


def outcome_of_error(error: BaseException) -> Outcome:
    if isinstance(error, Question):
        return {"status": "released", "question": _text(error, most=limits.NOTE_CHARACTERS), "review": error.review}
    if isinstance(error, Release):
        when = {"retry_after_seconds": error.retry_after_seconds, "wait_for": error.wait_for or None}
        pause = bool(error.pause_pools and error.retry_after_seconds)  # a provider's 429 need not name a delay
        return {"status": "released", "error": _text(error) or None, "pause_pools": pause or None} | when
    if isinstance(error, Failure):
        retry = {"retryable": error.retryable, "retry_after_seconds": error.retry_after_seconds}
        return {"status": "failed", "error": _text(error)} | retry
    return {"status": "failed", "error": _text(error, _traceback)}


def _json(value: Any) -> str:
    return json.dumps(value, default=to_jsonable_python, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def _traceback(error: BaseException) -> str:
    frames = error.__traceback__ and error.__traceback__.tb_next  # the first frame is the worker's own
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _text(error: BaseException, show: Callable[[BaseException], str] = str, most: int = _ERROR_CHARACTERS) -> str:
    """The start and the end of its message, with no NUL and no lone surrogate."""
    try:
        text = show(error)
    except BaseException:  # from the exception's own code
        text = f"{type(error).__name__}, whose message could not be read."
    text = text.replace("\x00", "\\0").encode(errors="backslashreplace").decode()
    half = (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[-half:]}"
