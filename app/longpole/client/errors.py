"""What the library raises."""

from typing import Any


class Refused(Exception):
    """The service answered with an error. `code` is stable, and `problem` is the whole reply."""

    def __init__(self, status: int, problem: dict[str, Any]) -> None:
        super().__init__(status, problem)
        self.status, self.problem = status, problem
        self.code: str = problem["code"]

    def __str__(self) -> str:
        return str(self.problem["detail"])


class Unreachable(Exception):
    """No answer came, or the service said to try later. If `sent`, the request may have been applied."""

    def __init__(self, message: str, sent: bool = True) -> None:
        super().__init__(message)
        self.sent = sent


class Stopped(Exception):
    """The attempt was told to stop."""
