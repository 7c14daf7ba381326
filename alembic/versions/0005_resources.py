"""A version for each thing that plans share, so that a dispatch can check it in place of locking it."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "resources",
        sa.Column("name", sa.Text(collation="C"), primary_key=True),
        sa.Column("version", sa.BigInteger(), nullable=False),
        schema="longpole",
    )
