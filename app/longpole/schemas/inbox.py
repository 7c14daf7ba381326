"""All that waits for a person."""

from typing import NotRequired

from typing_extensions import TypedDict

from longpole.core.explain.reasons import Reason
from longpole.schemas.paging import Page


class InboxItem(TypedDict):
    """`task` is null where the reason holds for the whole plan, and `title` is then the plan's.

    `attempt` is the number of the task's latest attempt. `holds_up` counts the tasks that wait for it.
    A task that needs approval has a `digest`, to send with `approve`.
    """

    plan: str
    task: str | None
    title: str
    attempt: int | None
    digest: NotRequired[str]
    holds_up: int
    reason: Reason


class Inbox(Page):
    """`more` says that there may be further items than `total`, which show once these are settled."""

    items: list[InboxItem]
    more: bool
