"""The database's tables. Alembic owns the schema: a change here needs a migration."""

import sqlalchemy as sa

metadata = sa.MetaData()

# An id begins with its time, so the primary key orders the history and serves time filters.
ID = sa.String(32).with_variant(sa.String(32, collation="C"), "postgresql")

records = sa.Table(
    "records",
    metadata,
    sa.Column("id", ID, primary_key=True),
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
    sa.Index("records_by_task", "task", "id"),
    sa.Index("records_by_version", "version", "id"),
    sa.Index(
        "records_by_retry_key",
        "retry_key",
        unique=True,
        sqlite_where=sa.text("retry_key IS NOT NULL"),
        postgresql_where=sa.text("retry_key IS NOT NULL"),
    ),
)

# An outcome holds all that monitoring and retraining need, so it outlives a pruned record.
outcomes = sa.Table(
    "outcomes",
    metadata,
    sa.Column("record_id", ID, primary_key=True),
    sa.Column("row", sa.Integer, primary_key=True),
    sa.Column("task", sa.Text, nullable=False),
    sa.Column("version", sa.Text, nullable=False),
    sa.Column("day", sa.Date, nullable=False),  # of the prediction, in UTC
    sa.Column("error", sa.Double),
    sa.Column("margin", sa.Double),  # the interval's half-width on the side of the measurement
    sa.Column("names", sa.JSON, nullable=False),  # the request's categorical inputs
    sa.Column("measured", sa.JSON, nullable=False),
    sa.Column("lessons", sa.JSON, nullable=False),  # a list of one training row
    # The range of `outcome_readings` that a forecast's request supplied.
    sa.Column("first_reading_s", sa.Double),
    sa.Column("last_reading_s", sa.Double),
    sa.Index("outcomes_by_version", "task", "version", "record_id", "row"),
)

# Outcomes that were corrected or deleted, so that retraining can find them in a model's rows.
retracted_outcomes = sa.Table(
    "retracted_outcomes",
    metadata,
    sa.Column("record_id", ID, primary_key=True),
    sa.Column("row", sa.Integer, primary_key=True),
    sa.Column("task", sa.Text, nullable=False),
    sa.Column("lessons", sa.JSON, nullable=False),
    sa.Column(
        "replacement", sa.JSON
    ),  # the corrected outcome's `lessons`, once that has been pruned
)

# The readings of the forecast requests that have an outcome, each stored once.
outcome_readings = sa.Table(
    "outcome_readings",
    metadata,
    sa.Column("monitor", sa.Text, primary_key=True),
    sa.Column("time_s", sa.Double, primary_key=True),
    sa.Column("utc_offset_s", sa.Double),
    sa.Column("level_db", sa.Double, nullable=False),
    sqlite_with_rowid=False,
)

# A copy of each large batch that has been read by row. It can always be rebuilt from `records`.
record_chunks = sa.Table(
    "record_chunks",
    metadata,
    sa.Column("record_id", ID, primary_key=True),
    sa.Column("first_row", sa.Integer, primary_key=True),
    sa.Column("row_count", sa.Integer, nullable=False),
    sa.Column("request", sa.LargeBinary, nullable=False),
    sa.Column("answer", sa.LargeBinary, nullable=False),
)

api_keys = sa.Table(
    "api_keys",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("sha256", sa.Text, nullable=False),
    sa.Column("role", sa.Text, nullable=False),
)

# Holds one row from the first key until `reopen_database`. Without it, losing the last key would
# give every local program admin access.
key_requirement = sa.Table(
    "key_requirement",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
)

idempotency_keys = sa.Table(
    "idempotency_keys",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),  # a digest of the caller and the header's value
    sa.Column("request_digest", sa.Text, nullable=False),
    sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    sa.Column("status", sa.Integer),  # the response's columns are null until it is complete
    sa.Column("headers", sa.JSON),
    sa.Column("body", sa.LargeBinary),
    sa.Index("idempotency_keys_by_created_at", "created_at"),
)

# Written to test whether the database accepts writes again.
probe = sa.Table("probe", metadata, sa.Column("padding", sa.LargeBinary))
