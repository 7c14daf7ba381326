"""The owner's token, tokens limited to a plan, and tokens that expire."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    def plan() -> sa.Column[int]:
        return sa.Column("plan", sa.BigInteger(), sa.ForeignKey("longpole.plans.key", ondelete="CASCADE"))

    op.add_column("tokens", plan(), schema="longpole")
    op.add_column("tokens", sa.Column("owner", sa.Boolean(), nullable=False, server_default="false"), schema="longpole")
    op.create_table(
        "temporary_tokens",
        sa.Column("digest", sa.String(), primary_key=True),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
        plan(),
        sa.Column("issuer", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.CheckConstraint("role IN ('viewer', 'worker', 'planner', 'admin')", name="known_role"),
        schema="longpole",
    )
    op.create_index("ix_longpole_temporary_tokens_name", "temporary_tokens", ["name"], schema="longpole")
    op.create_index("ix_longpole_temporary_tokens_expires_at", "temporary_tokens", ["expires_at"], schema="longpole")
