"""What a plan must know of the places that others keep, and the unfinished plans in the order that they are read."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("holdings", sa.Column("until", sa.Double(), nullable=False, server_default="0"), schema="longpole")
    op.add_column("plans", sa.Column("kept_until", sa.DateTime(timezone=True)), schema="longpole")
    op.execute("CREATE INDEX plans_keeping ON longpole.plans (kept_until) WHERE kept_until IS NOT NULL")
    op.execute("DROP INDEX longpole.plans_open")
    op.execute(
        "CREATE INDEX plans_open ON longpole.plans ((running = 0), key) WHERE state NOT IN ('succeeded', 'cancelled')"
    )
