"""What a worker stores of an attempt for people to read: its diff and its log."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, with_config
from pydantic_core import PydanticCustomError
from typing_extensions import TypedDict

from longpole.core import limits
from longpole.schemas.fields import NO_NUL, STRICT, Body, Count, Lease, Text


@with_config(STRICT)
class ChangedFile(TypedDict):
    """`text` is its part of a unified diff, and `cut` says that its end is missing. `test` says that it holds tests."""

    path: Annotated[str, Field(min_length=1, max_length=4_096)]
    change: Literal["added", "deleted", "renamed", "changed"]
    added: Count
    removed: Count
    test: bool
    text: str
    cut: bool


def _fit(files: list[ChangedFile]) -> list[ChangedFile]:
    if sum(len(file["text"]) for file in files) > limits.DIFF_CHARACTERS:
        raise PydanticCustomError("too_large", f"Over {limits.DIFF_CHARACTERS:,} characters. Cut the files' `text`")
    return sorted(files, key=lambda file: not file["test"])


Files = Annotated[list[ChangedFile], Field(max_length=limits.DIFF_FILES, fail_fast=True), AfterValidator(_fit)]


@with_config(STRICT)
class CheckResult(TypedDict):
    """`summary` says in a line what was run and what it found. `output` is the end of what it printed."""

    passed: bool
    summary: Text
    output: Text


@with_config(STRICT)
class Since(TypedDict):
    """What changed since an earlier attempt, such as one that was sent back."""

    attempt: Count
    files: Files


class DiffIn(Body):
    lease: Lease
    files: Files
    check: CheckResult | None = None
    since: Since | None = None


class Diff(TypedDict):
    """Changed tests come first. `attempt` is null if no diff is stored."""

    attempt: int | None
    files: list[ChangedFile]
    check: CheckResult | None
    since: Since | None


class LogIn(Body):
    lease: Lease
    start: int = Field(ge=0, le=limits.EXACT // 2, description="How many characters of the log come before `text`.")
    text: str = Field(max_length=limits.LOG_CHARACTERS, pattern=NO_NUL)


class Log(TypedDict):
    """`text` ends at character `end` of the log. `cut` says that something is missing before it.

    `attempt` is null if no log is stored and none is running.
    """

    attempt: int | None
    running: bool
    text: str
    end: int
    cut: bool
