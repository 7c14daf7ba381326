"""Pools and agents, which all plans share."""

from datetime import datetime

from typing_extensions import TypedDict

from longpole.schemas.fields import Body, Count, Names, Title, example
from longpole.schemas.paging import Page


class PoolView(TypedDict):
    name: str
    capacity: int
    in_use: int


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


class AgentIn(Body):
    model_config = example({"capabilities": ["python"], "description": "Writes back-end code"})
    capabilities: Names = []
    description: Title = ""
    max_running: Count = 1
