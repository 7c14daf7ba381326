"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "agents",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("capabilities", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("description", sa.String(), nullable=False),
        sa.Column("max_running", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
        schema="longpole",
    )
    op.create_table(
        "attempts",
        sa.Column("plan", sa.BigInteger(), nullable=False),
        sa.Column("task", sa.Integer(), nullable=False),
        sa.Column("serial", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("lease_seconds", sa.Float(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=True),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("parent", sa.Integer(), nullable=True),
        sa.Column("why", sa.String(), nullable=False),
        sa.Column("agent", sa.Text(collation="C"), nullable=True),
        sa.Column("actor", sa.String(), nullable=True),
        sa.Column("delegated", sa.JSON(), nullable=True),
        sa.Column("ending", sa.String(), nullable=True),
        sa.Column("report", sa.String(), nullable=True),
        sa.Column("topic", sa.Text(collation="C"), nullable=True),
        sa.Column("output", sa.String(), nullable=True),
        sa.Column("evidence", sa.String(), nullable=True),
        sa.Column("error", sa.String(), nullable=True),
        sa.CheckConstraint("(ending IS NULL) = (ended_at IS NULL)", name="ended_has_time"),
        sa.PrimaryKeyConstraint("plan", "task", "serial"),
        schema="longpole",
    )
    op.create_index(
        "attempts_by_topic",
        "attempts",
        ["topic", "ended_at"],
        unique=False,
        schema="longpole",
        postgresql_where=sa.text("topic IS NOT NULL"),
    )
    op.create_index(
        "attempts_live",
        "attempts",
        ["agent"],
        unique=False,
        schema="longpole",
        postgresql_where=sa.text("ending IS NULL"),
    )
    op.create_table(
        "clock",
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("at"),
        schema="longpole",
    )
    op.create_table(
        "edges",
        sa.Column("plan", sa.BigInteger(), nullable=False),
        sa.Column("task", sa.Integer(), nullable=False),
        sa.Column("depends_on", sa.Integer(), nullable=False),
        sa.Column("added_in", sa.BigInteger(), nullable=False),
        sa.Column("added_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("reason", sa.String(), nullable=True),
        sa.Column("revoked_in", sa.BigInteger(), nullable=True),
        sa.Column("revoked_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("revoke_reason", sa.String(), nullable=True),
        sa.CheckConstraint("(revoked_in IS NULL) = (revoked_at IS NULL)", name="revoked_has_time"),
        sa.PrimaryKeyConstraint("plan", "task", "depends_on", "added_in"),
        schema="longpole",
    )
    op.create_index(
        "edges_down",
        "edges",
        [
            sa.literal_column("(plan + 0)"),
            sa.literal_column("(depends_on + 0)"),
            sa.literal_column("(task + 0)"),
            sa.literal_column("(revoked_in + 0)"),
        ],
        unique=True,
        schema="longpole",
        postgresql_nulls_not_distinct=True,
    )
    op.create_table(
        "events",
        sa.Column("plan", sa.BigInteger(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("tasks", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("events", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("plan", "seq"),
        schema="longpole",
    )
    op.create_table(
        "holdings",
        sa.Column("plan", sa.BigInteger(), nullable=False),
        sa.Column("task", sa.Integer(), nullable=False),
        sa.Column("serial", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("units", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("plan", "task", "serial", "name"),
        schema="longpole",
    )
    op.create_index(
        "holdings_by_name", "holdings", [sa.literal_column("(name || ''::text)")], unique=False, schema="longpole"
    )
    op.create_table(
        "plans",
        sa.Column("key", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("secret", sa.String(), nullable=False),
        sa.Column("control", sa.String(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("policy", sa.String(), nullable=False),
        sa.Column("max_running", sa.Integer(), nullable=True),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("workspace", sa.String(), nullable=False),
        sa.Column("token_budget", sa.BigInteger(), nullable=True),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("running", sa.Integer(), nullable=False),
        sa.Column("offering", sa.Boolean(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("pools", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("has_paths", sa.Boolean(), nullable=False),
        sa.Column("lanes", sa.JSON(), nullable=False),
        sa.Column("ledger", sa.JSON(), nullable=False),
        sa.CheckConstraint("control IN ('draft', 'active', 'paused', 'draining', 'cancelled')", name="known_control"),
        sa.CheckConstraint(
            "state IN ('draft', 'active', 'paused', 'draining', 'cancelled', 'succeeded', 'stuck')", name="known_state"
        ),
        sa.PrimaryKeyConstraint("key"),
        sa.UniqueConstraint("id"),
        schema="longpole",
    )
    op.create_index(
        "plans_due",
        "plans",
        ["due_at"],
        unique=False,
        schema="longpole",
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index(
        "plans_offering",
        "plans",
        [sa.literal_column("priority DESC"), "running", "key"],
        unique=False,
        schema="longpole",
        postgresql_where=sa.text("offering"),
    )
    op.create_index(
        "plans_open",
        "plans",
        ["workspace"],
        unique=False,
        schema="longpole",
        postgresql_where=sa.text("state NOT IN ('succeeded', 'cancelled')"),
    )
    op.create_table(
        "pools",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("capacity", sa.Integer(), nullable=False),
        sa.CheckConstraint("capacity >= 0", name="capacity_fits"),
        sa.PrimaryKeyConstraint("name"),
        schema="longpole",
    )
    op.create_table(
        "replies",
        sa.Column("key", sa.Text(collation="C"), nullable=False),
        sa.Column("part", sa.Integer(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("request", sa.String(), nullable=False),
        sa.Column("last", sa.Boolean(), nullable=False),
        sa.Column("reply", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("key", "part"),
        schema="longpole",
    )
    op.create_index(op.f("ix_longpole_replies_at"), "replies", ["at"], unique=False, schema="longpole")
    op.create_table(
        "rounds",
        sa.Column("plan", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("records", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("plan", "number"),
        schema="longpole",
    )
    op.create_table(
        "specs",
        sa.Column("plan", sa.BigInteger(), nullable=False),
        sa.Column("n", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("id", sa.Text(collation="C"), nullable=False),
        sa.Column("title", sa.String(), nullable=False),
        sa.Column("description", sa.String(), nullable=False),
        sa.Column("meta", sa.String(), nullable=True),
        sa.Column("given", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("plan", "n"),
        schema="longpole",
    )
    op.create_index("specs_by_id", "specs", [sa.literal_column("(plan + 0)"), "id"], unique=True, schema="longpole")
    op.create_table(
        "tasks",
        sa.Column("plan", sa.BigInteger(), nullable=False),
        sa.Column("n", sa.Integer(), nullable=False),
        sa.Column("unmet", sa.Integer(), nullable=False),
        sa.Column("dead", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("status", sa.Text(collation="C"), nullable=False),
        sa.Column("lane", sa.Text(collation="C"), nullable=False),
        sa.Column("rank", sa.ARRAY(sa.Double()), nullable=False),
        sa.Column("terms", sa.JSON(), nullable=False),
        sa.Column("place", sa.JSON(), nullable=False),
        sa.Column("tally", sa.JSON(), nullable=False),
        sa.CheckConstraint("dead BETWEEN 0 AND unmet AND (status <> 'ready' OR unmet = 0)", name="counts_fit"),
        sa.CheckConstraint("status <> 'running' OR due_at IS NOT NULL", name="running_has_lease"),
        sa.CheckConstraint(
            "status IN ('blocked', 'ready', 'running', 'succeeded', 'failed', 'skipped', 'stranded')",
            name="known_status",
        ),
        sa.PrimaryKeyConstraint("plan", "n"),
        schema="longpole",
    )
    op.create_index(
        "tasks_by_status",
        "tasks",
        [sa.literal_column("(plan + 0)"), "status", sa.literal_column("(n + 0)")],
        unique=False,
        schema="longpole",
    )
    op.create_index(
        "tasks_due",
        "tasks",
        [sa.literal_column("(plan + 2)"), "due_at"],
        unique=False,
        schema="longpole",
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index(
        "tasks_ready",
        "tasks",
        [sa.literal_column("(plan + 1)"), "lane", "rank"],
        unique=False,
        schema="longpole",
        postgresql_where=sa.text("status = 'ready'"),
    )
    op.create_table(
        "tokens",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revoked_at", sa.DateTime(timezone=True), nullable=True),
        sa.CheckConstraint("role IN ('viewer', 'worker', 'planner', 'admin')", name="known_role"),
        sa.PrimaryKeyConstraint("name"),
        sa.UniqueConstraint("digest"),
        schema="longpole",
    )
    op.create_table(
        "plan_specs",
        sa.Column("plan", sa.BigInteger(), nullable=False),
        sa.Column("title", sa.String(), nullable=False),
        sa.Column("description", sa.String(), nullable=False),
        sa.Column("defaults", sa.String(), nullable=False),
        sa.Column("source", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(["plan"], ["longpole.plans.key"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("plan"),
        schema="longpole",
    )
    op.execute(
        "CREATE VIEW longpole.effective_edges AS "
        "SELECT plan, task, depends_on FROM longpole.edges WHERE revoked_in IS NULL"
    )
    op.execute("CREATE VIEW longpole.now AS SELECT coalesce((SELECT at FROM longpole.clock), clock_timestamp()) AS at")
    # These churn like a queue. By default a vacuum would wait until a fifth of all history is dead.
    for table in ("tasks", "attempts"):
        op.execute(
            f"ALTER TABLE longpole.{table} "
            "SET (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 50000)"
        )
    # Every query on these has one possible plan, so gathering statistics would only take time from rounds.
    for table in ("tasks", "specs", "edges", "attempts", "events", "rounds"):
        op.execute(f"ALTER TABLE longpole.{table} SET (autovacuum_analyze_threshold = 2000000000)")
    # Room on the page lets a round rewrite the plan's row without touching its indexes.
    op.execute("ALTER TABLE longpole.plans SET (fillfactor = 30)")
