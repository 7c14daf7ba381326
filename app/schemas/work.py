"""Requests that take and report work, and that set up pools and agents."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from app.core import limits
from app.core.model import Assignment
from app.schemas.fields import (
    Body,
    Count,
    Id,
    Lease,
    LeaseSeconds,
    Name,
    Names,
    Seconds,
    Title,
    Tokens,
)
from app.schemas.plans import NewTask


def _example(example: dict[str, Any]) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [example]})


class Outcome(Body):
    model_config = _example({"lease": "<from the dispatch>", "status": "succeeded", "output": {"pr": 12}})
    status: Literal["succeeded", "failed", "released", "done_elsewhere"]
    lease: Lease | None = Field(None, description="Needed for all but `done_elsewhere`.")
    output: Any = Field(None, description="Any JSON up to 256 KiB; dependents get it as an input.")
    error: str | None = Field(None, description="Up to 256 KiB; the next attempt gets it as `last_error`.")
    retryable: bool = True
    retry_after_seconds: Seconds | None = None
    wait_for: Annotated[list[Id], Field(max_length=limits.PAGE)] | None = Field(
        None, description="With `released`: tasks that become its prerequisites."
    )
    evidence: Any = Field(None, description="Needed for `done_elsewhere`: text or any JSON.")
    tokens: Tokens | None = None


class Weights(Body):
    fit: float = Field(0.7, ge=0, le=1_000)
    load: float = Field(0.3, ge=0, le=1_000)


class Dispatch(Body):
    model_config = _example({"plan": "upload", "agent": "worker-1", "limit": 1})
    plan: Id | None = None
    workspace: Name | None = None
    limit: int = Field(1, ge=0, le=limits.DISPATCH, description="Most tasks wanted; 0 only reports.")
    agent: Id | None = None
    capabilities: Names | None = None
    agents: Annotated[list[Id], Field(max_length=limits.DISPATCH)] | None = Field(
        None, description="Registered agents to assign the tasks among."
    )
    assignment: Assignment = "dependency_first"
    weights: Weights | None = None
    outcomes: Annotated[list[Outcome], Field(max_length=limits.DISPATCH)] | None = Field(
        None, description="Applied first, so that a worker needs one call a task."
    )
    wait_seconds: float = Field(0, ge=0, le=limits.WAIT_SECONDS)
    lease_seconds: LeaseSeconds | None = None
    dry_run: bool = False


class Heartbeat(Body):
    model_config = _example({"lease": "<from the dispatch>"})
    lease: Lease
    lease_seconds: LeaseSeconds | None = None


class Delegate(Body):
    model_config = _example({"lease": "<the parent's>", "task": {"title": "Review it"}, "agent": "critic"})
    lease: Lease
    task: NewTask
    agent: Id | None = None


class PoolIn(Body):
    model_config = _example({"capacity": 2})
    capacity: Count


class AgentIn(Body):
    model_config = _example({"capabilities": ["python"], "description": "Writes back-end code"})
    capabilities: Names = []
    description: Title = ""
    max_running: Count = 1
