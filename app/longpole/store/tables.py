"""The tables, in the Postgres schema `longpole`.

Rows that are written in bulk name their plan without a foreign key, which would double the time to
create a plan. They are only ever written together with the plan's row, and deleted with it.

A second index of a table is on expressions such as `plan + 0`, which only its own queries spell out.
On a small table the planner finds any index that mentions `plan` as good as the right one, and a
prepared statement would keep that choice when a large plan arrives.
"""

from datetime import datetime
from typing import Any, get_args

from sqlalchemy import ARRAY, JSON, BigInteger, CheckConstraint, Double, Identity, Index, MetaData, Text, text
from sqlmodel import Field, SQLModel

from longpole.core import model

SCHEMA = "longpole"


class Table(SQLModel):
    metadata = MetaData(schema=SCHEMA)


def _one_of(column: str, choices: Any) -> CheckConstraint:
    return CheckConstraint(f"{column} IN {get_args(choices)!r}", name=f"known_{column}")


def _big(**options: Any) -> Any:
    return Field(sa_type=BigInteger, **options)


def _json() -> Any:
    return Field(sa_type=JSON)


class Plans(Table, table=True):
    """Rewritten by every round, so it holds no long text."""

    __table_args__ = (
        _one_of("control", model.Control),
        _one_of("state", model.State),
        Index("plans_offering", text("priority DESC"), "running", "key", postgresql_where=text("offering")),
        Index("plans_due", "due_at", postgresql_where=text("due_at IS NOT NULL")),
        Index("plans_keeping", "kept_until", postgresql_where=text("kept_until IS NOT NULL")),
        Index(
            "plans_open", text("(running = 0)"), "key", postgresql_where=text("state NOT IN ('succeeded', 'cancelled')")
        ),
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
    offering: bool
    due_at: datetime | None
    pools: list[str] = Field(sa_type=ARRAY(Text))
    has_paths: bool
    lanes: dict[str, Any] = _json()
    ledger: dict[str, Any] = _json()
    kept_until: datetime | None  # when the places that it keeps lapse


class PlanSpecs(Table, table=True):
    __tablename__ = "plan_specs"
    plan: int = _big(primary_key=True, foreign_key="plans.key", ondelete="CASCADE")
    title: str
    description: str
    defaults: str  # JSON text
    source: str | None  # JSON text: what its file said at the last import


class Tasks(Table, table=True):
    __table_args__ = (
        _one_of("status", model.Status),
        CheckConstraint("dead BETWEEN 0 AND unmet AND (status <> 'ready' OR unmet = 0)", name="counts_fit"),
        CheckConstraint("status <> 'running' OR due_at IS NOT NULL", name="running_has_lease"),
        Index("tasks_by_status", text("(plan + 0)"), "status", text("(n + 0)")),
        Index("tasks_ready", text("(plan + 1)"), "lane", "rank", postgresql_where=text("status = 'ready'")),
        Index("tasks_due", text("(plan + 2)"), "due_at", postgresql_where=text("due_at IS NOT NULL")),
    )
    plan: int = _big(primary_key=True)
    n: int = Field(primary_key=True)
    unmet: int
    dead: int
    due_at: datetime | None
    id: str
    status: str = Field(sa_type=Text(collation="C"))
    lane: str = Field(sa_type=Text(collation="C"))
    rank: list[float] = Field(sa_type=ARRAY(Double))
    terms: dict[str, Any] = _json()
    place: list[float] = _json()
    tally: dict[str, Any] = _json()


class Specs(Table, table=True):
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


class Edges(Table, table=True):
    """`added_in` and `revoked_in` are revisions. The view `effective_edges` shows those in force."""

    __table_args__ = (
        CheckConstraint("(revoked_in IS NULL) = (revoked_at IS NULL)", name="revoked_has_time"),
        # Not partial, or a scan of all of it would tempt the planner. Still, one edge at most is in force.
        Index(
            "edges_down",
            *(text(f"({column} + 0)") for column in ("plan", "depends_on", "task", "revoked_in")),
            unique=True,
            postgresql_nulls_not_distinct=True,
        ),
    )
    plan: int = _big(primary_key=True)
    task: int = Field(primary_key=True)
    depends_on: int = Field(primary_key=True)
    added_in: int = _big(primary_key=True)
    added_at: datetime
    reason: str | None
    revoked_in: int | None = _big()
    revoked_at: datetime | None
    revoke_reason: str | None


class Attempts(Table, table=True):
    __table_args__ = (
        CheckConstraint("(ending IS NULL) = (ended_at IS NULL)", name="ended_has_time"),
        Index("attempts_by_topic", "topic", "ended_at", postgresql_where=text("topic IS NOT NULL")),
        Index("attempts_live", "agent", postgresql_where=text("ending IS NULL")),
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


class Holdings(Table, table=True):
    """The pool units and path locks of live attempts."""

    __table_args__ = (Index("holdings_by_name", text("(name || ''::text)")),)
    plan: int = _big(primary_key=True)
    task: int = Field(primary_key=True)
    serial: int = Field(primary_key=True)
    name: str = Field(primary_key=True, sa_type=Text(collation="C"))
    units: int
    until: float = Field(sa_type=Double, sa_column_kwargs={"server_default": "0"})  # its expected end, in epoch seconds


class Events(Table, table=True):
    """A run of one transaction's events. `seq` is that of the last, and `tasks` are all that it names."""

    plan: int = _big(primary_key=True)
    seq: int = _big(primary_key=True)
    at: datetime
    tasks: list[str] = Field(sa_type=ARRAY(Text))
    events: list[Any] = _json()


class Rounds(Table, table=True):
    """The records of a run of one transaction's rounds. `number` is that of the last."""

    plan: int = _big(primary_key=True)
    number: int = _big(primary_key=True)
    at: datetime
    records: list[Any] = _json()


class Replies(Table, table=True):
    """What an idempotency key was answered. A dispatch that spans plans has one part for each."""

    key: str = Field(primary_key=True, sa_type=Text(collation="C"))
    part: int = Field(primary_key=True)
    at: datetime = Field(index=True)
    request: str
    last: bool
    reply: str  # JSON text


class Pools(Table, table=True):
    __table_args__ = (CheckConstraint("capacity >= 0", name="capacity_fits"),)
    name: str = Field(primary_key=True)
    capacity: int


class Agents(Table, table=True):
    name: str = Field(primary_key=True)
    capabilities: list[str] = Field(sa_type=ARRAY(Text))
    description: str
    max_running: int


class Resources(Table, table=True):
    """What plans share: a pool, a registered agent, or the paths of a workspace.

    Whoever may take some of one, or changes it, raises its version. A missing row counts as version 0, so no row is
    ever deleted: its version would come round again.
    """

    name: str = Field(primary_key=True, sa_type=Text(collation="C"))
    version: int = _big()


class Tokens(Table, table=True):
    __table_args__ = (_one_of("role", model.Role),)
    name: str = Field(primary_key=True)
    role: str
    digest: str = Field(unique=True)
    created_at: datetime
    revoked_at: datetime | None
    plan: int | None = _big(foreign_key="plans.key", ondelete="CASCADE")  # the one that it is limited to
    owner: bool = Field(sa_column_kwargs={"server_default": "false"})  # `serve` made it, and saved it in a file


class TemporaryTokens(Table, table=True):
    """`kind` is link, session or run. `issuer` is the digest of the token that made it."""

    __tablename__ = "temporary_tokens"
    __table_args__ = (_one_of("role", model.Role),)
    digest: str = Field(primary_key=True)
    kind: str
    name: str = Field(index=True)
    role: str
    plan: int | None = _big(foreign_key="plans.key", ondelete="CASCADE")
    issuer: str
    expires_at: datetime = Field(index=True)


class Diffs(Table, table=True):
    """This and `logs` refer to `plan_specs`, so that checking the reference locks no row that a dispatch writes."""

    plan: int = _big(primary_key=True, foreign_key="plan_specs.plan", ondelete="CASCADE")
    task: int = Field(primary_key=True)
    attempt: int = Field(primary_key=True)
    outline: str  # JSON text, without the changed lines
    whole: str  # JSON text


class Logs(Table, table=True):
    """A piece of an attempt's log. `ends` counts the log's characters up to the end of this piece."""

    plan: int = _big(primary_key=True, foreign_key="plan_specs.plan", ondelete="CASCADE")
    task: int = Field(primary_key=True)
    attempt: int = Field(primary_key=True)
    ends: int = _big(primary_key=True)
    text: str


class Clock(Table, table=True):
    """Empty, except in tests: a row here stops the view `now` at its time."""

    at: datetime = Field(primary_key=True)
