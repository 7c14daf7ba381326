"""The tables, in the Postgres schema `longpole`.

Rows that are written in bulk name their plan without a foreign key, which would double the time to
create a plan. They are only ever written together with the plan's row, and deleted with it.

No index covers a column that a dispatch or an outcome changes, so Postgres can update those rows in place.
"""

from datetime import datetime
from typing import Any, get_args

from pydantic.alias_generators import to_snake
from sqlalchemy import ARRAY, JSON, BigInteger, CheckConstraint, Identity, Index, MetaData, Text, text
from sqlalchemy.orm import declared_attr
from sqlmodel import Field, SQLModel

from longpole.core import model

SCHEMA = "longpole"


class Table(SQLModel):
    metadata = MetaData(schema=SCHEMA)

    @declared_attr.directive
    def __tablename__(cls) -> str:
        return to_snake(cls.__name__.removesuffix("Table"))


def _one_of(column: str, choices: Any) -> CheckConstraint:
    return CheckConstraint(f"{column} IN {get_args(choices)!r}", name=f"known_{column}")


def _big(**options: Any) -> Any:
    return Field(sa_type=BigInteger, **options)


def _json() -> Any:
    return Field(sa_type=JSON)


class PlansTable(Table, table=True):
    """Rewritten by every round, so it holds no long text."""

    __table_args__ = (
        _one_of("control", model.Control),
        _one_of("state", model.State),
        Index("plans_unfinished", "key", postgresql_where=text("state NOT IN ('succeeded', 'cancelled')")),
    )
    key: int = _big(primary_key=True, sa_column_args=[Identity()])
    id: str = Field(unique=True)
    created_at: datetime
    secret: str
    control: str
    state: str
    policy: str
    max_running: int | None
    priority: int
    workspace: str
    token_budget: int | None = _big()
    revision: int = _big()
    version: int = _big()
    running: int
    pools: list[str] = Field(sa_type=ARRAY(Text))
    has_paths: bool
    ledger: dict[str, Any] = _json()


class PlanSpecsTable(Table, table=True):
    plan: int = _big(primary_key=True, foreign_key="plans.key", ondelete="CASCADE")
    title: str
    description: str
    defaults: str  # JSON text
    source: str | None  # JSON text: what its file said at the last import


class TasksTable(Table, table=True):
    __table_args__ = (
        _one_of("status", model.Status),
        CheckConstraint("status <> 'running' OR due_at IS NOT NULL", name="running_has_lease"),
    )
    plan: int = _big(primary_key=True)
    n: int = Field(primary_key=True)
    due_at: datetime | None
    id: str
    status: str = Field(sa_type=Text(collation="C"))
    terms: dict[str, Any] = _json()
    measures: list[float] = _json()
    tally: dict[str, Any] = _json()


class SpecsTable(Table, table=True):
    # `plan + 0` hides this index from lookups by `n`. On a small table the planner would choose it, and keep to that.
    __table_args__ = (Index("specs_by_id", text("(plan + 0)"), "id", unique=True),)
    plan: int = _big(primary_key=True)
    n: int = Field(primary_key=True)
    created_at: datetime
    id: str = Field(sa_type=Text(collation="C"))
    title: str
    description: str
    meta: str | None  # JSON text
    given: dict[str, Any] = _json()
    notes: list[Any] = Field(sa_type=JSON, sa_column_kwargs={"server_default": "[]"})


class EdgesTable(Table, table=True):
    """`added_in` and `revoked_in` are revisions. The view `effective_edges` shows those in force."""

    __table_args__ = (CheckConstraint("(revoked_in IS NULL) = (revoked_at IS NULL)", name="revoked_has_time"),)
    plan: int = _big(primary_key=True)
    task: int = Field(primary_key=True)
    depends_on: int = Field(primary_key=True)
    added_in: int = _big(primary_key=True)
    added_at: datetime
    reason: str | None
    revoked_in: int | None = _big()
    revoked_at: datetime | None
    revoke_reason: str | None


class AttemptsTable(Table, table=True):
    __table_args__ = (
        CheckConstraint("(ending IS NULL) = (ended_at IS NULL)", name="ended_has_time"),
        Index("attempts_by_topic", "topic", "started_at", postgresql_where=text("topic IS NOT NULL")),
    )
    plan: int = _big(primary_key=True)
    task: int = Field(primary_key=True)
    serial: int = Field(primary_key=True)
    started_at: datetime
    seen_at: datetime
    expires_at: datetime
    ended_at: datetime | None
    lease_seconds: float
    tokens: int | None = _big()
    number: int
    parent: int | None
    why: str
    agent: str | None = Field(sa_type=Text(collation="C"))
    actor: str | None
    delegated: dict[str, Any] | None = _json()
    ending: str | None
    report: str | None
    topic: str | None = Field(sa_type=Text(collation="C"))
    output: str | None
    evidence: str | None
    error: str | None
    tokens_so_far: bool | None
    cost: float | None
    progress: str | None
    progress_at: datetime | None


class EventsTable(Table, table=True):
    """Several events of one transaction. `seq` is that of the last, and `tasks` are all that it names."""

    __table_args__ = (Index("events_by_version", "version"),)
    plan: int = _big(primary_key=True)
    seq: int = _big(primary_key=True)
    at: datetime
    tasks: list[str] = Field(sa_type=ARRAY(Text))
    events: list[Any] = _json()
    version: int | None = _big()  # of its commit, which orders the events of all plans


class RoundsTable(Table, table=True):
    """The records of several rounds of one transaction. `number` is that of the last."""

    plan: int = _big(primary_key=True)
    number: int = _big(primary_key=True)
    at: datetime
    records: list[Any] = _json()


class RepliesTable(Table, table=True):
    """What an idempotency key was answered."""

    key: str = Field(primary_key=True, sa_type=Text(collation="C"))
    at: datetime = Field(index=True)
    request: str
    reply: str  # JSON text


class PoolsTable(Table, table=True):
    __table_args__ = (CheckConstraint("capacity >= 0", name="capacity_fits"),)
    name: str = Field(primary_key=True)
    capacity: int
    per_seconds: float | None
    paused_until: datetime | None


class AgentsTable(Table, table=True):
    name: str = Field(primary_key=True)
    capabilities: list[str] = Field(sa_type=ARRAY(Text))
    description: str
    max_running: int


class SpendsTable(Table, table=True):
    """Units that were taken of a pool with a rate. They outlast their plan, until they have come back."""

    id: int = _big(primary_key=True, sa_column_args=[Identity()])
    version: int = _big(index=True)
    pool: str
    at: datetime
    units: int
    workspace: str


class TurnsTable(Table, table=True):
    """How many tasks each workspace has started, which keeps shares even. See `model.Turn`."""

    workspace: str = Field(primary_key=True)
    pool: str = Field(primary_key=True)
    count: int = _big()
    last: int = _big()
    asked_at: datetime | None
    version: int | None = Field(sa_type=BigInteger)


class CommitsTable(Table, table=True):
    """Names the rows that each version changed."""

    version: int = _big(primary_key=True, sa_column_kwargs={"autoincrement": False})
    stamp: int = _big()
    plans: list[int] = Field(sa_type=ARRAY(BigInteger))  # keys
    tasks: list[int] = Field(sa_type=ARRAY(BigInteger))  # by `task_number`; their live attempts count as part of them
    edges: list[int] = Field(sa_type=ARRAY(BigInteger))  # the tasks whose prerequisites changed
    whole: list[int] = Field(sa_type=ARRAY(BigInteger))  # the plans that are new, or changed too much to list
    shared: bool  # a pool, an agent or a token changed


class TokensTable(Table, table=True):
    __table_args__ = (_one_of("role", model.Role),)
    name: str = Field(primary_key=True)
    role: str
    digest: str = Field(unique=True)
    created_at: datetime
    revoked_at: datetime | None
    plan: int | None = _big(foreign_key="plans.key", ondelete="CASCADE")  # the one that it is limited to
    owner: bool = Field(sa_column_kwargs={"server_default": "false"})  # `serve` made it, and saved it in a file
    workspaces: list[str] | None = Field(sa_type=ARRAY(Text))  # those that it is limited to
    max_priority: int | None


class TemporaryTokensTable(Table, table=True):
    """`kind` is link, session or run. `issuer` is the digest of the token that made it."""

    __table_args__ = (_one_of("role", model.Role),)
    digest: str = Field(primary_key=True)
    kind: str
    name: str = Field(index=True)
    role: str
    plan: int | None = _big(foreign_key="plans.key", ondelete="CASCADE")
    issuer: str
    expires_at: datetime = Field(index=True)


class DiffsTable(Table, table=True):
    """This and `logs` refer to `plan_specs`, so that checking the reference locks no row that a dispatch writes."""

    plan: int = _big(primary_key=True, foreign_key="plan_specs.plan", ondelete="CASCADE")
    task: int = Field(primary_key=True)
    attempt: int = Field(primary_key=True)
    outline: str  # JSON text, without the changed lines
    whole: str  # JSON text


class LogsTable(Table, table=True):
    """A piece of an attempt's log. `ends` counts the log's characters up to the end of this piece."""

    plan: int = _big(primary_key=True, foreign_key="plan_specs.plan", ondelete="CASCADE")
    task: int = Field(primary_key=True)
    attempt: int = Field(primary_key=True)
    ends: int = _big(primary_key=True)
    text: str


class ClockTable(Table, table=True):
    """Empty, except in tests: a row here stops the view `now` at its time."""

    at: datetime = Field(primary_key=True)
