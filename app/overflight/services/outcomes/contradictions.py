"""Detects outcomes that were joined to the wrong request, by their other columns or their order."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from overflight.errors import Message
from overflight.formats.writers import build_frame
from overflight.schema.batch import Array, Mask, RecordBatch, build_object_array
from overflight.schema.fields import NUMERIC_TYPES, FieldSpec, FieldType, Schema
from overflight.schema.timestamps import DAY_S, UTC_OFFSET, compute_local_seconds
from overflight.schema.units import Unit, get_field_unit, list_convertible_units
from overflight.schema.validation import RowError, abbreviate_value
from overflight.services.outcomes.tables import get_request_fields
from overflight.tasks.base import Json, OutcomeSpec, Task

RELATIVE_TOLERANCE = 0.005  # for rounded conversion factors
MAX_ROUNDING_FRACTION = 0.05  # of a value; rounding to its own unit is always allowed
TIME_TOLERANCE_S = 60
_ROUNDING_STEPS = np.array([100, 10, 1, 0.1, 0.01])
_ROUNDING_SAMPLE_SIZE = 1000
# Above this fraction of contradicting rows, the join itself is wrong, not just those rows.
MAX_FRACTION_BY_POSITION, MAX_FRACTION_BY_INDEX = 0.02, 0.5
MIN_ORDERED_ROWS = 4
MAX_RANK_CORRELATION = 0.5  # between predictions and measurements in a wrong order
MIN_SPREAD_RATIO = 2  # of the errors as joined, over the errors when both sides are sorted
_ORDER_SAMPLE_SIZE = 5000

_CONTRADICTION = Message("contradicts_request", "contradicts the stored request")
_WRONG_ORDER = Message("wrong_row_order", "is missing, and the rows are not in the batch's order")
_WRONG_INDEX = Message(
    "wrong_row_index",
    "does not count this batch's rows from 0, since most rows contradict their request",
)


def find_contradictions(
    task: Task[Any],
    posted: RecordBatch,
    stored: RecordBatch,
    is_positional: bool,
    has_wrong_order: bool,
) -> list[RowError]:
    """Return an error for each `posted` row that is not known to describe its `stored` row.

    `has_wrong_order` says that the measurements themselves show a join by position to be wrong.
    """
    row_errors: dict[int, RowError] = {}
    fields = get_request_fields(task)
    compared = [f for f in fields if f.name in posted and _has_both(f, posted, stored).any()]
    tolerances = task.outcome.plan_tolerances if task.outcome else {}
    # An actual value may differ from the planned one only where something else proves the join.
    is_addressed = np.full(len(posted), not is_positional or len(posted) == 1)
    if is_positional:
        fixed_fields = [field for field in compared if field.name not in tolerances]
        is_addressed |= _is_identified(fixed_fields, posted, stored)
    for field in compared:
        indices = np.flatnonzero(_has_both(field, posted, stored))
        indices = indices[~_match_values(field, posted.take(indices), stored.take(indices))]
        if tolerance := tolerances.get(field.name):
            actual, planned = posted[field.name][indices], stored[field.name][indices]
            is_near = np.abs(actual - planned) <= tolerance.absolute + tolerance.relative * planned
            indices = indices[~(is_near & is_addressed[indices])]
        values = build_frame(posted.take(indices), Schema((field,))).to_series().to_list()
        reason = _CONTRADICTION
        if len(posted) == 1 and values:  # in a table, errors are counted by their reason
            expected = abbreviate_value(build_frame(stored, Schema((field,))).item())
            reason = Message(reason.code, reason.template + ", which has {value}", value=expected)
        for index, value in zip(indices.tolist(), values, strict=True):
            row_errors.setdefault(index, RowError(index, field.name, reason, value))
    max_fraction = MAX_FRACTION_BY_POSITION if is_positional else MAX_FRACTION_BY_INDEX
    if has_wrong_order or len(row_errors) > max(1, max_fraction * len(posted)):
        reason = _WRONG_ORDER if is_positional else _WRONG_INDEX
        for index in np.flatnonzero(~_is_identified(compared, posted, stored)).tolist():
            row_errors.setdefault(index, RowError(index, "row", reason))
    return list(row_errors.values())


def _has_both(field: FieldSpec, posted: RecordBatch, stored: RecordBatch) -> Mask:
    return posted.is_present(field.name) & stored.is_present(field.name)


def _is_identified(fields: Sequence[FieldSpec], posted: RecordBatch, stored: RecordBatch) -> Mask:
    """Return which `posted` rows equal their `stored` row in `fields`, and no other row does."""
    if not fields:
        return np.zeros(len(posted), bool)
    posted_keys, stored_keys = (
        build_frame(rows.drop_column(UTC_OFFSET), Schema(tuple(fields))).hash_rows()
        for rows in (posted, stored)
    )
    return ((posted_keys == stored_keys) & stored_keys.is_unique()).to_numpy()


def _match_values(field: FieldSpec, posted: RecordBatch, stored: RecordBatch) -> Mask:
    if field.field_type is FieldType.TIME:
        return _match_times(posted, stored)
    if field.field_type in NUMERIC_TYPES:
        return _match_numbers(field, posted[field.name], stored[field.name])
    return _match_texts(field, posted[field.name], stored[field.name])


def _match_times(posted: RecordBatch, stored: RecordBatch) -> Mask:
    """A time without an offset may be UTC or local, and a column of midnights holds dates."""
    local_times_s = compute_local_seconds(posted), compute_local_seconds(stored)
    is_naive = ~(posted.is_present(UTC_OFFSET) & stored.is_present(UTC_OFFSET))
    matches: Mask = np.abs(posted["time"] - stored["time"]) < TIME_TOLERANCE_S
    matches |= is_naive & (np.abs(local_times_s[0] - local_times_s[1]) < TIME_TOLERANCE_S)
    if any((times_s % DAY_S == 0).all() for times_s in local_times_s):
        matches |= local_times_s[0] // DAY_S == local_times_s[1] // DAY_S
    return matches


def _match_numbers(field: FieldSpec, posted: Array, stored: Array) -> Mask:
    """Compare in the unit that fits most rows: the request may have been read with `--column`."""
    unit = get_field_unit(field.unit)
    units = [
        unit,
        *(other for other in list_convertible_units(unit) if field.unit and other.size > 0),
    ]
    max_rounding = np.maximum(MAX_ROUNDING_FRACTION * np.abs(stored), 0.5)
    stored_step = _find_rounding_step(stored, unit, units)
    candidates = []
    for values in (other.to(unit, posted) for other in units):
        rounding = max(stored_step, _find_rounding_step(values, unit, units)) / 2
        tolerance = np.minimum(rounding, max_rounding) + RELATIVE_TOLERANCE * np.abs(stored)
        candidates.append(np.abs(values - stored) <= tolerance)
    best = max(candidates, key=np.count_nonzero)
    return best if 2 * np.count_nonzero(best) > len(best) else candidates[0]


def _find_rounding_step(values: Array, unit: Unit, source_units: Sequence[Unit]) -> float:
    """Return, in `unit`, the largest step to which `values` are rounded in any `source_units`."""
    sample, steps = values[:_ROUNDING_SAMPLE_SIZE], [0.0]
    for source in source_units:
        multiples = unit.to(source, sample)[:, None] / _ROUNDING_STEPS
        is_rounded = (np.abs(multiples - multiples.round()) < 1e-6).all(axis=0)
        steps += (_ROUNDING_STEPS[is_rounded] * source.size / unit.size).tolist()
    return max(steps)


def _match_texts(field: FieldSpec, posted: Array, stored: Array) -> Mask:
    posted, stored = _normalize_texts(posted), _normalize_texts(stored)
    posted_lengths, stored_lengths = (set(map(len, texts.tolist())) for texts in (posted, stored))
    if field.field_type is FieldType.CODE and posted_lengths.isdisjoint(stored_lengths):
        # Two code systems, such as IATA and ICAO: each code must stand for one stored code.
        pairs = Counter(zip(posted.tolist(), stored.tolist(), strict=True)).most_common()
        translation = dict(pair for pair, _ in reversed(pairs))
        posted = build_object_array(map(translation.get, posted.tolist()))
    return np.equal(posted, stored)


def _normalize_texts(texts: Array) -> Array:
    """Remove case, punctuation and leading zeros, which spreadsheets and exports change."""
    normalized = {
        text: re.sub(r"[\W_]", "", text).casefold().lstrip("0") for text in set(texts.tolist())
    }
    return build_object_array(map(normalized.get, texts.tolist()))


def is_misordered(outcome: OutcomeSpec, rows: Sequence[tuple[Json, Json, Json]]) -> bool:
    """Return whether the measurements in `rows` fit the predictions far better in another order.

    Each row is (request, response, measured). A constant bias does not count, and similar
    predictions fit any order, so neither gives True.
    """
    rows = rows[:_ORDER_SAMPLE_SIZE]
    frame = pl.DataFrame([measured for _, _, measured in rows], infer_schema_length=None)
    if len(rows) < MIN_ORDERED_ROWS:
        return False
    name = min(frame.columns, key=lambda name: frame[name].null_count())
    rows = [row for row in rows if name in row[2]]
    measured = [values for _, _, values in rows]

    def compute_errors(measurements: Sequence[Json]) -> Array:
        """Return each row's error and margin, as (2, n). NaN marks a missing one."""
        pairs = zip(rows, measurements, strict=True)
        errors = [
            outcome.compute_error(request, response, values)
            for (request, response, _), values in pairs
        ]
        return np.array([error or (None, None) for error in errors], dtype=float).T

    # Against one fixed measurement, the errors rank the predictions.
    predictions = compute_errors([frame.median().row(0, named=True)] * len(rows))[0]
    values = frame[name].drop_nulls().to_numpy()
    sorted_indices = values.argsort()[predictions.argsort().argsort()]
    errors, margins = compute_errors(measured)
    sorted_errors = compute_errors([measured[index] for index in sorted_indices])[0]
    is_scored = ~np.isnan(errors + sorted_errors + predictions)
    if is_scored.sum() < MIN_ORDERED_ROWS:
        return False
    scored = pl.DataFrame({"prediction": predictions, "value": values}).filter(is_scored)
    correlation = scored.select(pl.corr("prediction", "value", method="spearman")).item()
    spread, sorted_spread = (_measure_spread(e[is_scored]) for e in (errors, sorted_errors))
    # Among few rows, errors within the model's own intervals reorder predictions by chance.
    min_spread = np.median(np.nan_to_num(margins[is_scored], nan=1)) * 5 / np.sqrt(len(scored))
    return bool(
        correlation < MAX_RANK_CORRELATION
        and spread > max(MIN_SPREAD_RATIO * sorted_spread, min_spread)
    )


def _measure_spread(errors: Array) -> float:
    """Return the upper quartile of the distances of `errors` from their median."""
    return float(np.quantile(np.abs(errors - np.median(errors)), 0.75))
