"""Joins posted measurements to their predictions, validates them and stores them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite
from typing import Any

import numpy as np

from overflight.errors import Joined, Message, Option
from overflight.formats.json_codec import read_records
from overflight.formats.plausibility import find_outliers
from overflight.formats.table import Table
from overflight.schema.batch import RecordBatch
from overflight.schema.fields import FieldType
from overflight.schema.validation import InputError, RowError, compute_valid_mask
from overflight.services.outcomes.contradictions import find_contradictions, is_misordered
from overflight.services.outcomes.tables import (
    ID_FIELD,
    ROW_FIELD,
    Options,
    TableReader,
    check_measurement_units,
    get_measurement_fields,
    read_fields,
    read_outcome_table,
)
from overflight.storage.history import MAX_INLINE_BYTES, HistoryRecord, HistoryRepository
from overflight.storage.outcomes import OutcomeRepository, store_readings
from overflight.storage.record_contents import read_rows
from overflight.storage.record_ids import get_record_time
from overflight.tasks.base import Json, Task
from overflight.tasks.registry import TASKS

_CATEGORICAL_TYPES = (FieldType.TEXT, FieldType.CODE, FieldType.CHOICE)
_KEYS_PER_QUERY = 500
_UNKNOWN_RECORD = Message("unknown_record", "is not in the history")
_NOT_SCORED = Message("row_not_scored", "was not scored, so has no outcome")

IndicesById = dict[str, list[int]]  # record id -> the indices of its rows in the posted table


@dataclass
class PostResult:
    tables: list[Table]  # as it was read for each task
    stored_count: int = 0
    row_errors: list[RowError] = field(default_factory=list)


@dataclass(slots=True)
class _JoinedRow:
    index: int  # in the posted table
    record: HistoryRecord  # without its payloads
    row: int
    request: Json  # as a training row, without a measurement
    response: Json
    readings: RecordBatch | None
    measured: dict[str, float]
    previous: dict[str, float] = field(default_factory=dict)  # the stored measurements


def post_record_outcomes(
    history: HistoryRepository, record: HistoryRecord, read_table: TableReader, options: Options
) -> PostResult:
    """Store outcomes of one record. Without `row`, a line for each row joins by position."""
    if (task := TASKS[record.task]).outcome is None:
        template = "{task} has no outcome: its prediction cannot be measured"
        raise InputError("task_has_no_outcomes", template, task=record.task)
    table = read_outcome_table(read_table, options, task, [ROW_FIELD])
    is_positional = len(table.rows) == record.row_count and not table.rows.is_present("row").any()
    if is_positional:
        table = replace(table, rows=table.rows.replace(row=np.arange(len(table.rows), dtype=float)))
    result = PostResult([table], row_errors=list(table.row_errors))
    indices = {record.id: list(range(len(table.rows)))}
    joined = _join_and_validate(
        history, task, table, indices, options, result.row_errors, is_positional
    )
    result.stored_count = _store_rows(history, joined)
    result.row_errors.sort(key=lambda error: error.row)
    return result


def post_outcomes(
    history: HistoryRepository, read_table: TableReader, options: Options
) -> PostResult:
    """Store outcomes of any records, by `id`. A value that is posted again replaces the first."""
    addresses = read_fields(read_table, options, [ID_FIELD, ROW_FIELD])
    row_errors = [error for error in addresses.row_errors if error.field in ("", ID_FIELD.name)]
    indices_by_id: IndicesById = defaultdict(list)
    for index in np.flatnonzero(compute_valid_mask(len(addresses.rows), row_errors)).tolist():
        indices_by_id[addresses.rows["id"][index]].append(index)
    by_task: dict[str, IndicesById] = defaultdict(dict)
    for record in _find_records(history, list(indices_by_id), max_bytes=0):
        by_task[record.task][record.id] = indices_by_id.pop(record.id)
    for record_id, indices in indices_by_id.items():
        row_errors += [RowError(index, "id", _UNKNOWN_RECORD, record_id) for index in indices]

    tables, joined = [], []
    for name, task_indices in by_task.items():
        tables.append(
            table := read_outcome_table(read_table, options, TASKS[name], [ID_FIELD, ROW_FIELD])
        )
        if len(table.rows) != len(addresses.rows):
            template = "the header row is ambiguous: put the headers on the first line"
            raise InputError("ambiguous_header", template)
        task_rows = set().union(*task_indices.values())
        row_errors += [error for error in table.row_errors if error.row in task_rows]
        joined += _join_and_validate(history, TASKS[name], table, task_indices, options, row_errors)
    row_errors.sort(key=lambda error: error.row)
    return PostResult(tables or [addresses], _store_rows(history, joined), row_errors)


def _find_records(
    history: HistoryRepository, ids: list[str], max_bytes: int
) -> Iterator[HistoryRecord]:
    ids = sorted(ids)
    for start in range(0, len(ids), _KEYS_PER_QUERY):
        yield from history.find_records(ids[start : start + _KEYS_PER_QUERY], max_bytes)


def _join_and_validate(
    history: HistoryRepository,
    task: Task[Any],
    table: Table,
    indices_by_id: IndicesById,
    options: Options,
    row_errors: list[RowError],
    is_positional: bool = False,
) -> list[_JoinedRow]:
    """Return the rows that may be stored. The errors of the others are added to `row_errors`."""
    is_valid = compute_valid_mask(len(table.rows), table.row_errors)
    joined: list[_JoinedRow] = []
    for record in _find_records(history, list(indices_by_id), MAX_INLINE_BYTES):
        indices = indices_by_id[record.id]
        _check_row_numbering(record, table.rows["row"][indices].tolist())
        valid_indices = [index for index in indices if is_valid[index]]
        joined += _join_record(history, record, table.rows, valid_indices, row_errors)
    if not joined:
        return []
    _load_previous_measurements(history, joined)
    training_rows = [{**row.request, **row.previous, **row.measured} for row in joined]
    stored, invalid = read_records(training_rows, task.training)
    posted = table.rows.take(np.array([row.index for row in joined]))
    assert task.outcome is not None
    has_wrong_order = is_positional and is_misordered(
        task.outcome, [(row.request, row.response, row.measured) for row in joined]
    )
    rejected = find_contradictions(task, posted, stored, is_positional, has_wrong_order)
    consistent = stored.take(compute_valid_mask(len(stored), [*invalid, *rejected]))
    if len(consistent):
        check_measurement_units(task, consistent, table, options)
    rejected += find_outliers(task.training, stored, [*invalid, *rejected])
    row_errors += [error.with_row(joined[error.row].index) for error in rejected]
    return [
        joined[index]
        for index in np.flatnonzero(compute_valid_mask(len(joined), rejected)).tolist()
    ]


def _check_row_numbering(record: HistoryRecord, rows: list[float]) -> None:
    count = record.row_count
    if len(rows) == count > 1 and sorted(rows) == list(range(1, count + 1)):
        raise InputError(
            "rows_counted_from_one",
            "row runs from 1 to {count}, but a batch's rows are counted from 0. Subtract 1, or "
            "add {option} to join the rows of one batch by position",
            count=count,
            option=Option("column", "row="),
        )


def _join_record(
    history: HistoryRepository,
    record: HistoryRecord,
    posted: RecordBatch,
    indices: list[int],
    row_errors: list[RowError],
) -> Iterator[_JoinedRow]:
    task = TASKS[record.task]
    if (outcome := task.outcome) is None or not record.addressable_rows:
        template = "is a {task} {kind} record, which has no outcome"
        reason = Message("record_has_no_outcome", template, task=record.task, kind=record.kind)
        row_errors += [RowError(index, "id", reason, record.id) for index in indices]
        return
    names = [measurement.name for measurement in get_measurement_fields(task)]
    indices_by_row = _group_by_row(posted, indices, record.row_count, row_errors)
    rows, summary = sorted(indices_by_row), record.drop_payloads()
    for row, (stored_request, response) in zip(rows, read_rows(history, record, rows), strict=True):
        if "error" in response:
            row_errors += [
                RowError(index, "row", _NOT_SCORED, row) for index in indices_by_row[row]
            ]
            continue
        request = {
            name: value
            for name, value in outcome.build_training_row(stored_request, response).items()
            if value is not None and name in task.training.by_name
        }
        readings = (
            outcome.extract_readings(stored_request, response) if outcome.extract_readings else None
        )
        for index in indices_by_row[row]:
            values = {name: float(posted[name][index]) for name in names}
            if measured := {name: value for name, value in values.items() if isfinite(value)}:
                yield _JoinedRow(index, summary, row, request, response, readings, measured)
            else:
                reason = Message(
                    "required", "is missing: give {names}", names=Joined(names, " or ")
                )
                row_errors.append(RowError(index, names[0], reason))


def _group_by_row(
    posted: RecordBatch, indices: list[int], row_count: int, row_errors: list[RowError]
) -> dict[int, list[int]]:
    """Group `indices` by the record's row that they name. Its only row need not be named."""
    indices_by_row = defaultdict(list)
    for index, number in zip(indices, posted["row"][indices].tolist(), strict=True):
        row = int(number) if isfinite(number) else 0 if row_count == 1 else None
        if row is not None and row < row_count:
            indices_by_row[row].append(index)
        else:
            template = "must be a row of the batch, from 0 to {max_row}"
            reason = Message("row_out_of_range", template, max_row=row_count - 1)
            row_errors.append(RowError(index, "row", reason, row))
    return indices_by_row


def _load_previous_measurements(history: HistoryRepository, joined: Sequence[_JoinedRow]) -> None:
    for start in range(0, len(joined), _KEYS_PER_QUERY):
        group = joined[start : start + _KEYS_PER_QUERY]
        ids, rows = list({row.record.id for row in group}), list({row.row for row in group})
        measured = OutcomeRepository(history.database).load_measurements(ids, rows)
        for row in group:
            row.previous = measured.get(row.record.id, {}).get(row.row, {})


def _store_rows(history: HistoryRepository, joined: Sequence[_JoinedRow]) -> int:
    """Store the outcomes, and return their number. Of two values for one row, the later counts."""
    merged: dict[tuple[str, int], _JoinedRow] = {}
    for row in joined:
        earlier = merged.get(key := (row.record.id, row.row))
        row.measured = (earlier.measured if earlier else row.previous) | row.measured
        merged[key] = row
    values = [_build_outcome(row) for row in merged.values()]
    logs = [
        (outcome["names"]["monitor"], row.readings)
        for row, outcome in zip(merged.values(), values, strict=True)
        if row.readings
    ]
    store_readings(history.database, logs)
    corrected_keys = {key for key, row in merged.items() if row.previous not in ({}, row.measured)}
    OutcomeRepository(history.database).upsert(values, corrected_keys)
    return len(values)


def _build_outcome(joined: _JoinedRow) -> dict[str, Any]:
    """Return the row of the outcomes table."""
    record, request, task = joined.record, joined.request, TASKS[joined.record.task]
    assert task.outcome is not None
    prediction_error = task.outcome.compute_error(request, joined.response, joined.measured)
    error, margin = prediction_error or (None, None)
    categorical = [
        f for f in task.training.fields if f.field_type in _CATEGORICAL_TYPES and f.name in request
    ]
    request_time = get_record_time(record.id)
    times_s = joined.readings["time"] if joined.readings else None
    return {
        "record_id": record.id,
        "row": joined.row,
        "task": record.task,
        "version": record.version,
        "day": request_time.date(),
        "error": error,
        "margin": margin,
        "names": {f.name: f.normalize_text(request[f.name]) for f in categorical},
        "measured": joined.measured,
        # A request with no time is taken to be about the time at which it was made.
        "lessons": [{"time": request_time.isoformat(), **request, **joined.measured}],
        "first_reading_s": None if times_s is None else float(times_s[0]),
        "last_reading_s": None if times_s is None else float(times_s[-1]),
    }
