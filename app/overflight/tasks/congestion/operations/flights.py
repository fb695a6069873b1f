"""The `flights` operation: the flights that make up each count."""

import numpy as np

from overflight.aviation.tracks.continuity import expand_ranges
from overflight.schema.batch import RecordBatch
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.validation import InputError, suggest_names
from overflight.tasks.base import OperationResult
from overflight.tasks.congestion.operations import tables
from overflight.tasks.congestion.operations.indicators.measurement import (
    INTERVAL_S,
    Traffic,
    find_intervals,
    find_peak_occupancy,
    measure_traffic,
)
from overflight.tasks.congestion.schema import SEGMENT, TIME

OPTIONS = (
    FieldSpec("segment", FieldType.TEXT, "Only this segment"),
    FieldSpec("at", FieldType.TIME, "Only the interval that contains this time", needs_zone=True),
)
RESULT = Schema(
    (
        SEGMENT,
        TIME,
        FieldSpec("icao24", FieldType.TEXT, "The aircraft"),
        FieldSpec("callsign", FieldType.TEXT, "The flight"),
        FieldSpec("direction", FieldType.TEXT, "forward (from the segment's start) or backward"),
        FieldSpec("altitude_m", FieldType.NUMBER, "Its altitude on entering", decimals=0),
        FieldSpec("entry_time", FieldType.TIME, "When it entered the segment"),
        FieldSpec("gate_time", FieldType.TIME, "When it crossed the midpoint, if it did"),
        FieldSpec("exit_time", FieldType.TIME, "When it left"),
        FieldSpec("in_flow", FieldType.FLAG, "Whether it counts in this interval's flow"),
        FieldSpec("in_entries", FieldType.FLAG, "Whether it counts in this interval's entries"),
        FieldSpec("in_peak_occupancy", FieldType.FLAG, "Whether it counts in this interval's peak"),
    )
)


def run_flights(context: tables.Context) -> OperationResult:
    """Return a row for each passage and each interval that it overlaps."""
    segments, name = tables.get_segments(context), context.options["segment"]
    if name is not None:
        if name not in (names := segments["segment"].tolist()):
            template = "segment must be one of the segments{suggestions}; got {name!r}"
            suggestions = suggest_names(name, names)
            raise InputError("unknown_segment", template, suggestions=suggestions, name=name)
        segments = segments.take(segments["segment"] == name)
    tracks = tables.prepare_tracks(context)
    traffic = measure_traffic(tracks.positions, segments, context.progress)
    rows = RecordBatch.concat(
        [_list_flights(traffic, index, tracks.positions) for index in range(len(segments))]
    )
    if context.options["at"] is not None:
        start = context.options["at"] // INTERVAL_S * INTERVAL_S
        if start not in traffic.interval_starts:
            raise InputError("time_not_covered", "at must be in the period that the tracks cover")
        rows = rows.take(rows["time"] == start)
    return tables.build_result(rows, RESULT, tracks, traffic)


def _list_flights(traffic: Traffic, segment_index: int, positions: RecordBatch) -> RecordBatch:
    passages, starts = traffic.passages[segment_index], traffic.interval_starts
    _, peak_times = find_peak_occupancy(passages, starts)
    first, last = (find_intervals(passages[name], starts) for name in ("entry_time", "exit_time"))
    intervals, indices = expand_ranges(first, last - first + 1)
    order = np.lexsort((passages["entry_time"][indices], intervals))
    intervals, rows = intervals[order], passages.take(indices[order])
    is_gate_interval = find_intervals(rows["gate_time"], starts) == intervals
    peak_time = peak_times[intervals]
    flags = {
        "in_flow": rows.is_present("gate_time") & is_gate_interval,
        "in_entries": find_intervals(rows["entry_time"], starts) == intervals,
        "in_peak_occupancy": (rows["entry_time"] <= peak_time) & (peak_time <= rows["exit_time"]),
    }
    return RecordBatch(
        {
            "segment": np.full(len(rows), traffic.segments["segment"][segment_index], dtype=object),
            "time": starts[intervals],
            "direction": np.where(rows["forward"], "forward", "backward").astype(object),
        }
        | {name: positions[name][rows["position"]] for name in ("icao24", "callsign", "altitude_m")}
        | {name: np.floor(rows[name]) for name in ("entry_time", "gate_time", "exit_time")}
        | {name: flag.astype(float) for name, flag in flags.items()}
    )
