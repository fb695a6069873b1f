"""The input tables of every operation, and its result table with data-quality warnings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from overflight.aviation.tracks.cleaning import Tracks, clean_tracks
from overflight.aviation.tracks.fields import POSITIONS, SEGMENTS
from overflight.aviation.tracks.loader import load_tracks
from overflight.aviation.tracks.outliers import JOIN_S
from overflight.aviation.tracks.segments import read_segments
from overflight.aviation.tracks.simulation import MIDNIGHT, generate_segments, generate_tracks
from overflight.errors import Message
from overflight.formats.writers import build_frame
from overflight.schema.batch import RecordBatch
from overflight.schema.fields import Schema
from overflight.schema.timestamps import UTC_OFFSET, format_times
from overflight.schema.validation import InputError
from overflight.tasks.base import OperationContext, OperationInput, OperationResult
from overflight.tasks.congestion.model import CongestionModel
from overflight.tasks.congestion.operations.indicators.measurement import PARTIAL, UNKNOWN, Traffic
from overflight.tasks.congestion.operations.indicators.passages import count_missed_crossings

Context = OperationContext[CongestionModel]

INPUTS = (
    OperationInput(
        "tracks",
        "Aircraft positions",
        POSITIONS,
        read=load_tracks,
        tolerant=True,
        chunked=True,
        generate_sample=partial(generate_tracks, hours=8, step_s=60),
    ),
    OperationInput(
        "segments",
        "The route segments to measure",
        SEGMENTS,
        read=read_segments,
        generate_sample=generate_segments,
    ),
)

_MAX_DROPPED_FRACTION = 0.1
_STATUS_TEMPLATES = {
    UNKNOWN: "{count} of {total} segment intervals are unknown, not empty: "
    "the receivers had an outage, or do not cover the segment",
    PARTIAL: "{count} of {total} segment intervals are partial: "
    "tracks were not received throughout, so the values are lower bounds",
}
_NO_POSITION_ON_SEGMENT = Message(
    "no_position_on_segment",
    "no position is on a segment: check the segments' coordinates and altitudes",
)


def build_example() -> dict[str, Any]:
    """Return a simulated request that is small enough to read: three aircraft on one segment."""
    # The altitude, and the minutes of the first position, the gate crossing and the last position.
    aircraft = {
        "f00001": (10_360, 0, 3, 6),
        "f00002": (10_970, 4, 7, 14),
        "f00003": (10_360, 12, 21, 14),
    }
    tracks = [
        {
            "time": format_times([MIDNIGHT + 8 * 3600 + 60 * minute])[0],
            "icao24": icao24,
            "latitude": 50 + 0.125 * (minute - gate_minute),  # 450 kt
            "longitude": 10.0,
            "altitude_m": altitude_m,
        }
        for icao24, (altitude_m, first_minute, gate_minute, last_minute) in aircraft.items()
        for minute in range(first_minute, last_minute + 1, 2)
    ]
    segment = {"from_lat": 49.6, "from_lon": 10.0, "to_lat": 50.4, "to_lon": 10.0, "capacity": 1}
    return {"tracks": tracks, "segments": [{"segment": "SOUTH-NORTH", **segment}]}


def get_segments(context: Context) -> RecordBatch:
    """Return the segments. Raise InputError if there are none, or a name is not unique."""
    segments = context.tables["segments"].rows
    if not len(segments):
        raise InputError("no_segments", "segments has no rows")
    name, count = Counter(segments["segment"].tolist()).most_common(1)[0]
    if count > 1:
        template = "segment names must be unique; {name!r} is used {count} times"
        raise InputError("duplicate_segment", template, name=name, count=count)
    return segments


def prepare_tracks(context: Context) -> Tracks:
    """Return the cleaned tracks. Raise InputError if no position is usable."""
    tracks = clean_tracks(context.tables["tracks"])
    tracks.require_positions()
    return tracks


def round_columns(rows: RecordBatch, schema: Schema) -> RecordBatch:
    """Return `rows` as they are written: rounded to the decimals of `schema`, and in UTC."""
    rounded = {
        field.name: rows[field.name].round(field.decimals)
        for field in schema.fields
        if field.name in rows and field.decimals is not None
    }
    return RecordBatch(rows.columns | rounded | {UTC_OFFSET: np.zeros(len(rows))})


def build_result(
    rows: RecordBatch,
    schema: Schema,
    tracks: Tracks,
    traffic: Traffic | None = None,
    warnings: Sequence[Message] = (),
) -> OperationResult:
    """Return `rows` with statistics and warnings on the quality of `tracks` and `traffic`."""
    body: dict[str, Any] = {
        "rows": build_frame(round_columns(rows, schema), schema),
        "positions": tracks.received_row_count,
        "dropped": tracks.dropped,
        "dropped_share": round(tracks.dropped_share, 6),
    }
    if traffic is not None:
        body["on_segment_share"] = round(traffic.on_segment_count / len(tracks.positions), 6)
    return OperationResult(body, [*_iterate_quality_warnings(tracks, traffic), *warnings])


def _iterate_quality_warnings(tracks: Tracks, traffic: Traffic | None) -> Iterator[Message]:
    if tracks.dropped_share > _MAX_DROPPED_FRACTION:
        template = "{fraction:.0%} of the positions were dropped as unusable"
        yield Message("positions_dropped", template, fraction=tracks.dropped_share)
    if traffic is None:
        return
    statuses = traffic.cells["status"]
    for status, template in _STATUS_TEMPLATES.items():
        if count := int((statuses == status).sum()):
            yield Message(f"{status}_intervals", template, count=count, total=statuses.size)
    if not traffic.on_segment_count:
        yield _NO_POSITION_ON_SEGMENT
    if count := count_missed_crossings(tracks.rows, traffic.segments):
        yield Message(
            "missed_crossings",
            "flow is a lower bound: about {count:,} crossings lie in data gaps of over {gap_s} s, "
            "or just beyond the ends of slowly sampled tracks. If the positions were thinned on "
            "purpose, give their max_gap_s",
            count=count,
            gap_s=JOIN_S,
        )
