"""Pools and agents, which all plans share."""

from datetime import datetime

from pydantic import Field
from typing_extensions import TypedDict

from longpole.schemas.fields import Body, Count, LeaseSeconds, Names, Page, Title, example


class PoolView(TypedDict):
    name: str
    capacity: int
    in_use: int
    per_seconds: float | None
    paused_until: datetime | None


class Pools(Page):
    pools: list[PoolView]


class HeldTask(TypedDict):
    plan: str
    id: str
    attempt: int
    delegated: bool
    started_at: datetime
    lease_expires_at: datetime


class AgentView(TypedDict):
    name: str
    registered: bool
    capabilities: list[str]
    description: str
    max_running: int | None
    running: int
    tasks: list[HeldTask]


class Agents(Page):
    agents: list[AgentView]


class PoolIn(Body):
    model_config = example({"capacity": 2})
    capacity: Count
    per_seconds: LeaseSeconds | None = Field(
        None, description="Makes it a rate: units come back this long after they were taken, whenever the task ends."
    )


class AgentIn(Body):
    model_config = example({"capabilities": ["python"], "description": "Writes back-end code"})
    capabilities: Names = []
    description: Title = ""
    max_running: Count = 1
