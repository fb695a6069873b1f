"""The history of requests, their outcomes, and API keys."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    record_id = sa.String(32).with_variant(sa.String(32, collation="C"), "postgresql")
    op.create_table(
        "records",
        sa.Column("id", record_id, primary_key=True),
        sa.Column("task", sa.Text, nullable=False),
        sa.Column("version", sa.Text),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("row_count", sa.Integer, nullable=False),
        sa.Column("caller", sa.Text),
        sa.Column("request_id", sa.Text, nullable=False),
        sa.Column("retry_key", sa.Text),
        sa.Column("digest", sa.Text),
        sa.Column("request", sa.LargeBinary, nullable=False),
        sa.Column("answer", sa.LargeBinary, nullable=False),
    )
    op.create_index("records_by_task", "records", ["task", "id"])
    op.create_index("records_by_version", "records", ["version", "id"])
    has_key = sa.text("retry_key IS NOT NULL")
    op.create_index(
        "records_by_retry_key",
        "records",
        ["retry_key"],
        unique=True,
        sqlite_where=has_key,
        postgresql_where=has_key,
    )
    op.create_table(
        "outcomes",
        sa.Column("record_id", record_id, primary_key=True),
        sa.Column("row", sa.Integer, primary_key=True),
        sa.Column("task", sa.Text, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("day", sa.Date, nullable=False),
        sa.Column("error", sa.Double),
        sa.Column("margin", sa.Double),
        sa.Column("names", sa.JSON, nullable=False),
        sa.Column("measured", sa.JSON, nullable=False),
        sa.Column("lessons", sa.JSON, nullable=False),
    )
    op.create_index("outcomes_by_version", "outcomes", ["task", "version", "record_id", "row"])
    op.create_table(
        "api_keys",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
    )
    op.create_table("probe", sa.Column("padding", sa.LargeBinary))
