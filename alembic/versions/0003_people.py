"""Notes, progress and cost, and what a plan's row must know of the tasks that wait for a person."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_APPROVAL_LANE = "674595317efb4cf6"
_GATED = "status = 'ready' AND terms->>'needs_approval' = 'true' AND tally->>'approved' IS NULL"
_NOT_DRAFT = "plan IN (SELECT key FROM longpole.plans WHERE control <> 'draft')"


def _add_to_tally(fields: str, where: str) -> None:
    op.execute(f"UPDATE longpole.tasks SET tally = (tally::jsonb || jsonb_build_object({fields}))::json WHERE {where}")


def upgrade() -> None:
    op.add_column("specs", sa.Column("notes", sa.JSON(), nullable=False, server_default="[]"), schema="longpole")
    for column in (
        sa.Column("tokens_so_far", sa.Boolean()),
        sa.Column("cost", sa.Float()),
        sa.Column("progress", sa.String()),
        sa.Column("progress_at", sa.DateTime(timezone=True)),
    ):
        op.add_column("attempts", column, schema="longpole")

    # The stored reply to a plan's creation is its view, which now has a cost.
    op.execute("""
        UPDATE longpole.replies SET reply = '{"cost": 0, ' || substr(reply, 2) WHERE starts_with(reply, '{"id"')""")
    _add_to_tally("'left_file', true", "status = 'skipped' AND tally->>'note' = 'it left the file'")
    _add_to_tally("'need', 'failed'", f"status = 'failed' AND {_NOT_DRAFT}")
    _add_to_tally("'need', 'awaiting_approval'", f"{_GATED} AND {_NOT_DRAFT}")
    op.execute(f"UPDATE longpole.tasks SET lane = '{_APPROVAL_LANE}' WHERE {_GATED}")
    op.execute("""
        UPDATE longpole.plans p SET
            version = version + 1,
            lanes = (
                SELECT coalesce(json_object_agg(lane, json_build_array(size, floor)), '{}') FROM (
                    SELECT lane, count(*) AS size, min(rank) AS floor FROM longpole.tasks
                    WHERE plan = p.key AND status = 'ready' GROUP BY lane) l),
            ledger = (ledger::jsonb || (
                SELECT jsonb_strip_nulls(jsonb_build_object(
                    'needs', nullif(count(tally->'need'), 0),
                    'has_requirements', bool_or(coalesce(terms->'assignee', terms->'requires') IS NOT NULL)))
                FROM longpole.tasks WHERE plan = p.key))::json""")
