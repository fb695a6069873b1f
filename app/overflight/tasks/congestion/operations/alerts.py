"""The `alerts` operation: peak and sustained alerts against declared capacities.

Alerts have hysteresis: one is raised immediately, and cleared only well below its threshold.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from overflight.errors import Message
from overflight.schema.batch import Array, Mask, RecordBatch
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.validation import InputError
from overflight.tasks.base import OperationResult
from overflight.tasks.congestion.operations import tables
from overflight.tasks.congestion.operations.indicators.measurement import (
    COVERED,
    UNKNOWN,
    Traffic,
    measure_traffic,
)
from overflight.tasks.congestion.schema import CAPACITY, SEGMENT

_CLEAR_FRACTION = 0.9  # of the threshold
_CLEAR_INTERVALS = 2
_TIMEOUT_INTERVALS = 4  # an alert that is unconfirmed for longer expires

_build_threshold = partial(FieldSpec, minimum=0.1, maximum=10)
OPTIONS = (
    _build_threshold(
        "peak",
        FieldType.NUMBER,
        "A peak alert is raised when saturation is above this",
        default=1.0,
    ),
    _build_threshold(
        "sustained",
        FieldType.NUMBER,
        "A sustained alert is raised when saturation stays at or above this",
        default=0.8,
    ),
    FieldSpec(
        "sustained_intervals",
        FieldType.INTEGER,
        "For how many consecutive intervals",
        minimum=2,
        maximum=48,
        default=3,
    ),
)
RESULT = Schema(
    (
        SEGMENT,
        FieldSpec("alert", FieldType.TEXT, "peak or sustained"),
        FieldSpec("start", FieldType.TIME, "The start of the interval that raised it"),
        FieldSpec("end", FieldType.TIME, "When it was cleared; empty while it is active"),
        FieldSpec("highest_flow", FieldType.INTEGER, "The highest flow while it was active"),
        CAPACITY,
    )
)


def run_alerts(context: tables.Context) -> OperationResult:
    """Return a row for each alert. Raise InputError if no segment declares a capacity."""
    segments = tables.get_segments(context)
    count = int((~segments.is_present("capacity")).sum())
    if count == len(segments):
        raise InputError("no_capacity", "alerts need a declared capacity, and no segment has one")
    template = "{count} segments have no declared capacity, and so no alerts"
    warnings = [Message("undeclared_capacity", template, count=count)] if count else []
    tracks = tables.prepare_tracks(context)
    traffic = measure_traffic(tracks.positions, segments, context.progress)
    rows = list_alerts(traffic, context.options)
    return tables.build_result(rows, RESULT, tracks, traffic, warnings)


def add_alerts(traffic: Traffic, options: Mapping[str, Any]) -> RecordBatch:
    """Return the rows of `traffic` with the most severe `alert`: None without capacity or count."""
    is_active = _find_active_alerts(traffic, options)
    cells = np.full(traffic.cells["flow"].shape, "none", dtype=object)
    cells[np.isnan(traffic.cells["capacity"]) | (traffic.cells["status"] == UNKNOWN)] = None
    cells[is_active["sustained"]] = "sustained"
    cells[is_active["peak"]] = "peak"
    return traffic.to_rows().replace(alert=cells.ravel())


def list_alerts(traffic: Traffic, options: Mapping[str, Any]) -> RecordBatch:
    """Return a row of `RESULT` for each alert, sorted by `start`."""
    batches, flow = [], traffic.cells["flow"]
    for alert_type, is_active in _find_active_alerts(traffic, options).items():
        changes = np.diff(is_active.astype(int), prepend=0, append=0)
        (segment, start), (_, stop) = np.nonzero(changes > 0), np.nonzero(changes < 0)
        spans = zip(segment, map(slice, start, stop), strict=True)
        columns = {
            "segment": traffic.segments["segment"][segment],
            "alert": np.full(len(segment), alert_type, dtype=object),
            "start": traffic.interval_starts[start],
            "end": np.append(traffic.interval_starts, np.nan)[stop],
            "highest_flow": np.array([np.nanmax(flow[span]) for span in spans]),
            "capacity": traffic.segments["capacity"][segment],
        }
        batches.append(RecordBatch(columns))
    rows = RecordBatch.concat(batches)
    return rows.take(np.argsort(rows["start"], kind="stable"))


def _find_active_alerts(traffic: Traffic, options: Mapping[str, Any]) -> dict[str, Mask]:
    """Return where each type of alert is active, (segments, intervals)."""
    saturation = traffic.cells["saturation"]
    run_lengths = _compute_run_lengths(saturation >= options["sustained"])
    raised = {
        "peak": saturation > options["peak"],
        "sustained": run_lengths >= options["sustained_intervals"],
    }
    return {name: _apply_hysteresis(mask, options[name], traffic) for name, mask in raised.items()}


def _apply_hysteresis(is_raised: Mask, threshold: float, traffic: Traffic) -> Mask:
    # A partial count can prove an overload, but not its end.
    is_covered = traffic.cells["status"] == COVERED
    # Unrounded, 0.9 * 0.8 slightly exceeds 0.72, and 18 aircraft of 25 would be below it.
    is_low = is_covered & (traffic.cells["saturation"] < round(_CLEAR_FRACTION * threshold, 12))
    is_cleared = _compute_run_lengths(is_low) >= _CLEAR_INTERVALS
    is_cleared |= _compute_run_lengths(~is_covered & ~is_raised) > _TIMEOUT_INTERVALS
    return _find_last_true(is_raised) > _find_last_true(is_cleared)


def _find_last_true(mask: Mask) -> Array:
    """Return, for each interval, the index of the last true one up to it, or -1."""
    return np.maximum.accumulate(np.where(mask, np.arange(mask.shape[1]), -1), axis=1)


def _compute_run_lengths(mask: Mask) -> Array:
    """Return, for each interval, the number of consecutive true intervals that end with it."""
    return np.arange(mask.shape[1]) - _find_last_true(~mask)
