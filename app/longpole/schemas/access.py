"""Who a caller is, and how it is refused."""

from typing import NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from longpole.core.model import Role
from longpole.core.problems import Code
from longpole.schemas.fields import Body


class Identity(TypedDict):
    name: str
    role: Role
    plan: str | None
    workspaces: NotRequired[list[str]]
    max_priority: NotRequired[int]


class SignInLink(TypedDict):
    path: str


class RunToken(TypedDict):
    name: str
    token: str


class RunHeartbeat(Body):
    wait_seconds: float = Field(0, ge=0, le=30)


class ProblemView(TypedDict):
    """An error, as in RFC 9457. Where `detail` ends with advice in HTTP's terms, `cause` is the rest of it."""

    type: str
    title: str
    status: int
    code: Code
    detail: str
    cause: NotRequired[str]
    cycle: NotRequired[list[str]]
