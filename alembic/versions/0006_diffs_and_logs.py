"""The diffs and logs of attempts."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def _of_an_attempt():
    plan = sa.ForeignKey("longpole.plan_specs.plan", ondelete="CASCADE")
    return [
        sa.Column("plan", sa.BigInteger(), plan, primary_key=True),
        sa.Column("task", sa.Integer(), primary_key=True),
        sa.Column("attempt", sa.Integer(), primary_key=True),
    ]


def upgrade() -> None:
    op.create_table(
        "diffs",
        *_of_an_attempt(),
        sa.Column("outline", sa.String(), nullable=False),
        sa.Column("whole", sa.String(), nullable=False),
        schema="longpole",
    )
    op.create_table(
        "logs",
        *_of_an_attempt(),
        sa.Column("ends", sa.BigInteger(), primary_key=True),
        sa.Column("text", sa.String(), nullable=False),
        schema="longpole",
    )
