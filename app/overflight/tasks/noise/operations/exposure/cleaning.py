"""Selects the events that can be counted, and reports the excluded values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from overflight.aviation.acoustics.plausibility import LEVEL_NAMES, stack_levels
from overflight.errors import Joined, Message
from overflight.estimators.preprocessing import fill_nan
from overflight.formats.plausibility import find_outliers
from overflight.formats.table import Table
from overflight.schema.batch import Array, Mask, RecordBatch
from overflight.schema.validation import (
    InputError,
    RowError,
    compute_valid_mask,
    summarize_row_errors,
)
from overflight.tasks.noise.operations.exposure.schema import EVENTS

_MAX_REASONS, _MAX_EXAMPLES = 10, 3
_MIN_LOST_ROWS = 5


@dataclass(frozen=True)
class CleanedEvents:
    events: RecordBatch  # those with a time and a monitor, in time order
    has_invalid_count: Mask  # (events,): such an event counts as one movement
    unassigned: RecordBatch  # those without a time or a monitor
    excluded_values: pl.DataFrame  # the source and the error of each
    warnings: list[Message]


def clean_events(table: Table) -> CleanedEvents:
    """Return the events of `table`, with invalid cells cleared and duplicates removed."""
    rows, errors = _clear_invalid_cells(table)
    _check_levels_remain(table, rows, errors)
    has_invalid_count = ~rows.is_present("count")
    rows = rows.replace(count=fill_nan(rows["count"], 1.0))
    rows, has_invalid_count = rows.take(rows["count"] > 0), has_invalid_count[rows["count"] > 0]
    is_assigned = rows.is_present("time") & rows.is_present("monitor")
    if not is_assigned.any():
        cause = Message(
            "no_events", "events has no row with a time and a monitor, and a count over 0"
        )
        raise InputError.from_messages([cause, *describe_event_errors(errors)])
    is_duplicate = _find_duplicates(rows) & is_assigned
    kept = np.flatnonzero(is_assigned & ~is_duplicate)
    kept = kept[np.argsort(rows["time"][kept], kind="stable")]

    warnings = []
    if is_duplicate.any():
        template = "{count} events are exact copies of others, and are excluded."
        warnings.append(Message("duplicate_events", template, count=int(is_duplicate.sum())))
    # `run_operation` adds the warnings about rejected text.
    if other_errors := [error for error in errors if not isinstance(error.value, str)]:
        warnings += describe_event_errors(other_errors)[:_MAX_REASONS]
        examples = Joined([_locate_error(table, e) for e in other_errors[:_MAX_EXAMPLES]], ". ")
        template = "The table faults lists every excluded value. {examples}."
        warnings.append(Message("excluded_values", template, examples=examples))
    if not is_assigned.all():
        template = "{count} events have no time or no monitor, so their days are not complete."
        warnings.append(
            Message("unassigned_events", template, count=format_count(rows, ~is_assigned))
        )
    listing = [(table.describe_location(error.row), str(error)) for error in errors]
    excluded = pl.DataFrame(listing, {"source": str, "fault": str}, orient="row")
    unassigned = rows.take(~is_assigned)
    return CleanedEvents(rows.take(kept), has_invalid_count[kept], unassigned, excluded, warnings)


def format_count(events: RecordBatch, selection: Array) -> str:
    """Return the number of movements in `events` at `selection` (a mask or indices), as text."""
    return f"{events['count'][selection].sum():.10g}"


def describe_event_errors(errors: Sequence[RowError]) -> list[Message]:
    """Return a sentence for each reason among `errors`, most frequent first."""
    return [
        Message("invalid_rows", "In {count} rows, {reason}.", count=count, reason=reason)
        for reason, count in summarize_row_errors(errors).items()
    ]


def _locate_error(table: Table, error: RowError) -> Message:
    cause, location = error.build_message(), table.describe_location(error.row)
    return Message(cause.code, "{location}: {cause}", location=location, cause=cause)


def _clear_invalid_cells(table: Table) -> tuple[RecordBatch, list[RowError]]:
    """Return the rows with each invalid or implausible cell blank, and all errors in row order.

    The event itself stays, because excluding it would make its day quieter.
    """
    fields = EVENTS.schema.by_name
    if unknown_fields := [e for e in table.row_errors if e.field and e.field not in fields]:
        raise InputError.from_row_errors(unknown_fields)
    if not table.row_errors:
        return table.rows, []
    rows = _clear_cells(table.rows, table.row_errors)
    # The reader looks for outliers only in valid rows, but the others are counted here too.
    is_checked = compute_valid_mask(len(rows), table.row_errors)
    outliers = [error for error in find_outliers(EVENTS.schema, rows) if not is_checked[error.row]]
    return _clear_cells(rows, outliers), sorted([*table.row_errors, *outliers], key=lambda e: e.row)


def _check_levels_remain(table: Table, rows: RecordBatch, errors: Sequence[RowError]) -> None:
    """Raise InputError if most measured rows have no level left, as when columns are swapped."""
    level_errors = [error for error in errors if error.field in LEVEL_NAMES]
    has_level = ~np.isnan(stack_levels(rows)).all(axis=1)
    lost_count = np.count_nonzero(~compute_valid_mask(len(rows), level_errors) & ~has_level)
    if lost_count >= _MIN_LOST_ROWS and lost_count > np.count_nonzero(has_level):
        raise InputError(
            "mostly_invalid_levels",
            "the measured levels of {count} of {total} rows are invalid or implausible: check which"
            " columns are read as epnl_db, sel_db, lamax_db, and the units of distance_m and"
            " height_m. {example}",
            count=lost_count,
            total=len(rows),
            example=_locate_error(table, level_errors[0]),
        )


def _clear_cells(rows: RecordBatch, errors: Sequence[RowError]) -> RecordBatch:
    for name in {error.field for error in errors} - {""}:
        is_valid = compute_valid_mask(len(rows), (error for error in errors if error.field == name))
        blank = EVENTS.schema.by_name[name].build_empty_column(len(rows))
        rows = rows.replace(**{name: np.where(is_valid, rows[name], blank)})
    return rows


def _find_duplicates(rows: RecordBatch) -> Mask:
    """Mark the events that repeat an earlier row, as where two exports overlap.

    If times have a resolution of a minute, two equal rows may be two flights, so none is marked.
    """
    if np.mean(rows["time"] % 60 > 0) < 0.5:
        return np.zeros(len(rows), dtype=bool)
    # Only rows that share their time can be duplicates, and most do not.
    mask = pl.Series(rows["time"]).is_duplicated().to_numpy(writable=True)
    if mask.any():
        candidates = {name: rows[name][mask] for name in EVENTS.schema.by_name}
        cells = {name: c.tolist() if c.dtype == object else c for name, c in candidates.items()}
        mask[mask] = ~pl.DataFrame(cells).to_struct().is_first_distinct().to_numpy()
    return mask
