"""Retracted outcomes, forecast readings stored once, and chunks of large batches."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql, sqlite

revision = "0004"
down_revision = "0003"

_OUTCOMES = sa.table(
    "outcomes",
    *map(sa.column, ("record_id", "row", "task", "first_reading_s", "last_reading_s")),
    sa.column("names", sa.JSON),
    sa.column("lessons", sa.JSON),
)
_MIN_LEVEL_DB, _MAX_LEVEL_DB = 10, 150


def upgrade() -> None:
    record_id = sa.String(32).with_variant(sa.String(32, collation="C"), "postgresql")
    op.create_table(
        "record_chunks",
        sa.Column("record_id", record_id, primary_key=True),
        sa.Column("first_row", sa.Integer, primary_key=True),
        sa.Column("row_count", sa.Integer, nullable=False),
        sa.Column("request", sa.LargeBinary, nullable=False),
        sa.Column("answer", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "retracted_outcomes",
        sa.Column("record_id", record_id, primary_key=True),
        sa.Column("row", sa.Integer, primary_key=True),
        sa.Column("task", sa.Text, nullable=False),
        sa.Column("lessons", sa.JSON, nullable=False),
        sa.Column("replacement", sa.JSON),
    )
    readings = op.create_table(
        "outcome_readings",
        sa.Column("monitor", sa.Text, primary_key=True),
        sa.Column("time_s", sa.Double, primary_key=True),
        sa.Column("utc_offset_s", sa.Double),
        sa.Column("level_db", sa.Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.add_column("outcomes", sa.Column("first_reading_s", sa.Double))
    op.add_column("outcomes", sa.Column("last_reading_s", sa.Double))
    _move_readings(op.get_bind(), readings)


def _move_readings(connection: sa.Connection, readings: sa.Table) -> None:
    """A forecast outcome's `lessons` were its request's readings, followed by the measurement."""
    dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
    insert = dialect.insert(readings).on_conflict_do_nothing()
    columns = _OUTCOMES.c
    keys = sa.select(columns.record_id, columns.row).where(columns.task == "forecast")
    previous_times: dict[str, set[float]] = {}  # consecutive requests share most of their readings
    # Newest first, so that the latest value of a reading is the one that is kept.
    for record_id, row in connection.execute(keys.order_by(columns.record_id.desc())).all():
        condition = sa.and_(columns.record_id == record_id, columns.row == row)
        query = sa.select(columns.names, columns.lessons).where(condition)
        names, lessons = connection.execute(query).one()
        monitor, by_time = names["monitor"], _parse_readings(lessons[:-1], lessons[-1])
        new_readings = [
            {"monitor": monitor, "time_s": time_s, **by_time[time_s]}
            for time_s in sorted(by_time.keys() - previous_times.get(monitor, set()))
        ]
        if new_readings:
            connection.execute(insert, new_readings)
        previous_times[monitor] = set(by_time)
        connection.execute(
            _OUTCOMES.update()
            .where(condition)
            .values(
                lessons=lessons[-1:],
                first_reading_s=min(by_time, default=None),
                last_reading_s=max(by_time, default=None),
            )
        )


def _parse_readings(
    readings: list[dict[str, Any]], measurement: dict[str, Any]
) -> dict[float, dict[str, float | None]]:
    """Return the valid readings by time. One without an offset takes that of `measurement`."""
    by_time = {}
    for reading in readings:
        with suppress(ValueError, TypeError, KeyError):
            timestamp = datetime.fromisoformat(reading["time"])
            zone = timestamp.tzinfo or datetime.fromisoformat(measurement["time"]).tzinfo
            if _MIN_LEVEL_DB <= reading["level_db"] <= _MAX_LEVEL_DB:
                by_time[timestamp.replace(tzinfo=zone or UTC).timestamp()] = {
                    "utc_offset_s": zone and zone.utcoffset(None).total_seconds(),
                    "level_db": reading["level_db"],
                }
    return by_time
