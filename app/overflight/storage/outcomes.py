"""Outcomes: what was measured after a prediction.

The readings of forecast requests are stored once, and an outcome refers to them by a time range.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from math import inf, isnan
from typing import Any

import numpy as np
import sqlalchemy as sa

from overflight.errors import NotFoundError, Option
from overflight.schema.batch import Mask, RecordBatch, build_object_array
from overflight.schema.timestamps import UTC_OFFSET
from overflight.schema.validation import InputError
from overflight.storage.database import Database
from overflight.storage.history import delete_older_rows
from overflight.storage.record_ids import ID_PATTERN, compute_id_bound
from overflight.storage.tables import outcome_readings, outcomes, retracted_outcomes
from overflight.tasks.base import Json

Measurements = dict[str, dict[int, dict[str, float]]]  # record -> row -> field -> value

MAX_ROW_INDEX = 10**9
# An error of over this many interval half-widths is an outlier, unless such errors are common.
OUTLIER_HALF_WIDTHS = 4
MAX_OUTLIER_FRACTION = 0.1
_RETRACTED_COLUMNS = ("record_id", "row", "task", "lessons")
_ROWS_PER_TRANSACTION = 2000  # short transactions do not block the history's writer
_READINGS_PER_TRANSACTION = 5000


class OutcomeRepository:
    def __init__(self, database: Database) -> None:
        self.database = database

    def load_measurements(
        self, ids: Sequence[str], rows: Sequence[int] | None = None
    ) -> Measurements:
        """Return the measurements of these records: of every row, or only of `rows`."""
        query = sa.select(*outcomes.c["record_id", "row", "measured"]).order_by(outcomes.c.row)
        query = query.where(outcomes.c.record_id.in_(ids))
        if isinstance(rows, range):
            query = query.where(outcomes.c.row.between(rows.start, rows.stop - 1))
        elif rows is not None:
            query = query.where(outcomes.c.row.in_(rows))
        measurements: Measurements = defaultdict(dict)
        with self.database.transaction() as connection:
            for record_id, row, values in connection.execute(query):
                measurements[record_id][row] = values
        return dict(measurements)

    def load_training_rows(self, task: str) -> dict[tuple[str, int], Json]:
        """Return the training row of each outcome, by record and row, in prediction order."""
        query = sa.select(*outcomes.c["record_id", "row", "lessons"]).where(outcomes.c.task == task)
        with self.database.transaction() as connection:
            rows = connection.execute(query.order_by(*outcomes.primary_key))
            return {(record_id, row): values[-1] for record_id, row, values in rows}

    def load_retractions(self, task: str) -> tuple[list[Json], list[Json]]:
        """Return the training rows of retracted outcomes, and of their pruned replacements."""
        columns = retracted_outcomes.c
        query = sa.select(columns.lessons, columns.replacement).where(columns.task == task)
        with self.database.transaction() as connection:
            rows = connection.execute(query).all()
        replacements = [row.replacement[-1] for row in rows if row.replacement]
        return [row.lessons[-1] for row in rows], replacements

    def load_daily_metrics(self, task: str) -> list[dict[str, Any]]:
        """Return the error metrics of each `day` and `version`, oldest first."""
        keys = outcomes.c["day", "version"]
        query = sa.select(*keys, *_build_accuracy_columns(outcomes)).where(outcomes.c.task == task)
        with self.database.transaction() as connection:
            rows = connection.execute(query.group_by(*keys).order_by(*keys))
            return [row._asdict() for row in rows]

    def load_latest_errors(
        self, task: str, version: str, limit: int
    ) -> tuple[dict[str, Any], list[tuple[float, dict[str, str]]]]:
        """Return the latest outcomes' metrics, and their errors and categories, oldest first."""
        latest = (
            sa.select(*outcomes.c["error", "margin", "names"])
            .where(outcomes.c.task == task, outcomes.c.version == version)
            .where(outcomes.c.error.is_not(None))
            .order_by(outcomes.c.record_id.desc(), outcomes.c.row.desc())
            .limit(limit)
        )
        with self.database.transaction() as connection:
            metrics = connection.execute(sa.select(*_build_accuracy_columns(latest.subquery())))
            summary, rows = metrics.one()._asdict(), connection.execute(latest).all()
        return summary, [(error, categories) for error, _, categories in reversed(rows)]

    def upsert(self, values: list[dict[str, Any]], corrected_keys: set[tuple[str, int]]) -> None:
        """Store rows of the table. Those in `corrected_keys` replace a different measurement."""
        insert = self.database.insert(outcomes)
        upsert = insert.on_conflict_do_update(
            index_elements=list(outcomes.primary_key),
            set_={c.name: insert.excluded[c.name] for c in outcomes.c if not c.primary_key},
        )
        retract = self.database.insert(retracted_outcomes).on_conflict_do_nothing()
        for start in range(0, len(values), _ROWS_PER_TRANSACTION):
            group = values[start : start + _ROWS_PER_TRANSACTION]
            retractions = [
                {name: outcome[name] for name in _RETRACTED_COLUMNS}
                for outcome in group
                if (outcome["record_id"], outcome["row"]) in corrected_keys
            ]
            with self.database.transaction() as connection:
                connection.execute(upsert, group)
                if retractions:
                    connection.execute(retract, retractions)

    def delete(self, record_id: str, row: int | None, all_rows: bool) -> int:
        """Delete the outcome of `row`, or of `all_rows`. The record may have been pruned.

        With neither, the record must have no outcome beyond row 0, like a single prediction.
        """
        options = {name: Option(name) for name in ("row", "all")}
        if all_rows and row is not None:
            raise InputError("conflicting_options", "give {row} or {all}, not both", **options)
        condition = outcomes.c.record_id == (record_id if ID_PATTERN.fullmatch(record_id) else "")
        if row is not None:
            condition &= outcomes.c.row == row
        selected = sa.select(*outcomes.c[_RETRACTED_COLUMNS]).where(condition)
        retract = self.database.insert(retracted_outcomes).from_select(_RETRACTED_COLUMNS, selected)
        with self.database.transaction() as connection:
            connection.execute(retract.on_conflict_do_nothing())
            later_rows = selected.where(outcomes.c.row > 0).limit(1)
            if row is None and not all_rows and connection.execute(later_rows).first():
                raise InputError(
                    "row_required",
                    "record {id} is a batch: give {row} to delete one outcome, or {all} to "
                    "delete every one",
                    id=record_id,
                    **options,
                )
            count = connection.execute(outcomes.delete().where(condition)).rowcount
        if not count:
            template = "record {id!r} has no outcome" + " for row {row}" * (row is not None)
            raise NotFoundError("unknown_outcome", template, id=record_id[:80], row=row)
        return count

    def prune(self, before: datetime) -> int:
        """Delete the outcomes of older predictions. Models keep their training rows."""
        retracted = retracted_outcomes.c
        update = retracted_outcomes.update().values(replacement=outcomes.c.lessons)
        with self.database.transaction() as connection:
            connection.execute(
                update.where(
                    retracted.record_id < compute_id_bound(before),
                    retracted.record_id == outcomes.c.record_id,
                    retracted.row == outcomes.c.row,
                )
            )
        count = delete_older_rows(self.database, outcomes.c.record_id, before)
        _delete_unreferenced_readings(self.database)
        return count


def _build_accuracy_columns(table: sa.FromClause) -> list[sa.Label[Any]]:
    """Return the SQL aggregates of the error metrics, under their public names."""
    error, margin = table.c.error, table.c.margin
    absolute_error = sa.func.abs(error)
    is_covered = sa.case((absolute_error <= margin, 1.0), (absolute_error > margin, 0.0))
    is_outlier = sa.and_(margin > 0, absolute_error > OUTLIER_HALF_WIDTHS * margin)
    outlier_count = sa.func.count(sa.case((is_outlier, 1)))
    are_rare = outlier_count <= MAX_OUTLIER_FRACTION * sa.func.count(error)

    def average_inliers(values: sa.ColumnElement[Any]) -> sa.Case[Any]:
        inliers = sa.case((is_outlier, sa.null()), else_=values)
        return sa.case((are_rare, sa.func.avg(inliers)), else_=sa.func.avg(values))

    return [
        sa.func.count(error).label("outcomes"),
        sa.case((are_rare, outlier_count), else_=0).label("outliers"),
        average_inliers(absolute_error).label("error"),
        average_inliers(error).label("bias"),
        sa.func.avg(is_covered).label("coverage"),
        average_inliers(margin).label("margin"),
        sa.func.avg(sa.case((error > 0, 1.0), (error < 0, -1.0), (error == 0, 0.0))).label("lean"),
    ]


def store_readings(database: Database, logs: Iterable[tuple[str, RecordBatch]]) -> None:
    """Store each monitor's readings. One at the time of a stored reading replaces it."""
    by_key: dict[tuple[str, float], tuple[float | None, float]] = {}
    for monitor, readings in logs:
        columns = (readings[name].tolist() for name in ("time", UTC_OFFSET, "level_db"))
        for time_s, offset_s, level_db in zip(*columns, strict=True):
            by_key[monitor, time_s] = None if isnan(offset_s) else offset_s, level_db
    insert = database.insert(outcome_readings)
    upsert = insert.on_conflict_do_update(
        index_elements=list(outcome_readings.primary_key),
        set_={"level_db": insert.excluded.level_db},
        where=outcome_readings.c.level_db != insert.excluded.level_db,
    )
    names = outcome_readings.c.keys()
    keys = sorted(by_key)  # replicas that lock rows in one order cannot deadlock
    for start in range(0, len(keys), _READINGS_PER_TRANSACTION):
        group = keys[start : start + _READINGS_PER_TRANSACTION]
        values = [dict(zip(names, (*key, *by_key[key]), strict=True)) for key in group]
        with database.transaction() as connection:
            connection.execute(upsert, values)


def load_readings(database: Database) -> tuple[RecordBatch, Mask]:
    """Return all readings as training rows, and which of them an outcome still refers to."""
    query = sa.select(outcome_readings).order_by(*outcome_readings.primary_key)
    with database.transaction() as connection:
        stored = connection.execute(query).all()
        gaps = _find_unreferenced_ranges(connection)
    monitors = build_object_array(reading.monitor for reading in stored)
    times_s, offsets_s, levels_db = np.array([r[1:] for r in stored], float).reshape(-1, 3).T
    is_referenced = np.zeros(len(stored), bool)
    for monitor, ranges in gaps.items():
        starts_s, ends_s = np.array(ranges).T
        is_monitor = monitors == monitor
        preceding_gap = starts_s.searchsorted(times_s[is_monitor]) - 1
        is_referenced[is_monitor] = times_s[is_monitor] >= ends_s[preceding_gap]
    columns = {"monitor": monitors, "time": times_s, UTC_OFFSET: offsets_s, "level_db": levels_db}
    return RecordBatch(columns), is_referenced


def _delete_unreferenced_readings(database: Database) -> None:
    columns = outcome_readings.c
    with database.transaction() as connection:
        monitors = connection.scalars(sa.select(columns.monitor).distinct()).all()
        gaps = _find_unreferenced_ranges(connection)
    for monitor in monitors:
        delete = outcome_readings.delete().where(columns.monitor == monitor)
        with database.transaction() as connection:
            for start_s, end_s in gaps.get(monitor, [(-inf, inf)]):
                connection.execute(delete.where(columns.time_s > start_s, columns.time_s < end_s))


def _find_unreferenced_ranges(connection: sa.Connection) -> dict[str, list[tuple[float, float]]]:
    """Return, for each monitor with an outcome, the open time ranges that none of them covers."""
    query = sa.select(*outcomes.c["names", "first_reading_s", "last_reading_s"])
    query = query.where(outcomes.c.first_reading_s.is_not(None))
    gaps: dict[str, list[tuple[float, float]]] = defaultdict(lambda: [(-inf, inf)])
    for names, first_s, last_s in connection.execute(query.order_by(outcomes.c.first_reading_s)):
        ranges = gaps[names["monitor"]]
        covered_until_s, _ = ranges.pop()
        if first_s > covered_until_s:
            ranges.append((covered_until_s, first_s))
        ranges.append((max(covered_until_s, last_s), inf))
    return dict(gaps)
