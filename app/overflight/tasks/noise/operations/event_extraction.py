"""`events`: each flight's closest approach to each monitor, matched to any measured events.

Xu, Su and Yang (2016) build their training set in this way, from monitors' events and radar
tracks that are joined by time.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from overflight.aviation.acoustics import fields as noise
from overflight.aviation.acoustics.plausibility import find_level_outliers
from overflight.errors import Joined, Message, Option
from overflight.formats.table import Table
from overflight.schema.batch import (
    Array,
    RecordBatch,
    build_category_index,
    build_object_array,
    encode_categories,
    is_present,
)
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.timestamps import HOUR_S, format_times
from overflight.schema.validation import InputError, RowError, compute_valid_mask
from overflight.tasks.base import Operation, OperationContext, OperationInput, OperationResult
from overflight.tasks.noise.operations.local_time import compute_utc_offsets_s, select_local_zone
from overflight.tasks.noise.operations.movements import preparation, schema
from overflight.tasks.noise.operations.movements.passes import Passes, find_passes

_TEXT_COLUMNS = "monitor", "icao24", "callsign", "aircraft_type", "operation"
_GEOMETRY_COLUMNS = "distance_m", "height_m", "speed_mps"
_WEATHER = noise.WIND_SPEED, noise.WIND_DIRECTION, noise.TEMPERATURE, noise.RAIN
# The fields that are copied from a measured event to its training row.
_COPIED_FIELDS = (*_WEATHER, noise.RUNWAY, noise.AIRLINE, noise.ROUTE, noise.MTOW, *noise.LEVELS)
_MAX_NAMED_MONITORS = 5
_UNMATCHED = (
    "Of {total} measured events, {unmatched} are unmatched and {ambiguous} ambiguous. They are"
    " listed, and not in the training rows."
)
_TRUNCATED = (
    "{count} events are cut_short: the track ends or starts in the air at that point, so the"
    " aircraft may have come closer."
)

SOUND_SPEED_MPS = 340.0
_MASKING_RATIO = 3  # an aircraft this many times as far as another is 10 dB or more quieter
_ZONE_SHIFTS_S = HOUR_S * np.arange(-14, 14.1, 0.25)  # between the clocks of two zones
_COINCIDENCE_S = 10  # short, so that few events coincide with a pass by chance
_MIN_COINCIDENCES, _MIN_COINCIDENT_FRACTION = 10, 0.6  # for a shift to be evidence

_UNKNOWN_MONITOR = Message("unknown_monitor", "the monitor is not in the list of monitors")
_TRUNCATED_TRACK = Message("truncated_track", "the track does not cover the closest approach")
_SEVERAL_FLIGHTS = Message("several_flights", "several flights passed")
_SEVERAL_EVENTS = Message("several_events", "several events fit this flight")

Zones = Mapping[str, ZoneInfo | None]  # by monitor


def extract_events(context: OperationContext[Any]) -> OperationResult:
    """Return the table `events` and, with `measured`, `training`, `unmatched` and `ambiguous`."""
    monitors, movements = schema.get_monitors(context), preparation.prepare_movements(context)
    airports, nearest = movements.visits.find_regional_airports(
        monitors["latitude"], monitors["longitude"]
    )
    zones = {
        name: select_local_zone(context, airports.timezone[index] if index >= 0 else None)
        for name, index in zip(monitors["monitor"], nearest, strict=True)
    }
    max_distance_m = context.options["max_distance_m"]
    passes = find_passes(movements.positions, monitors, max_distance_m, context.progress)
    warnings = []
    if (uncorrected := np.isnan(passes.altitude_correction_m)).any():
        names = Joined(sorted(set(passes.monitor[uncorrected]))[:_MAX_NAMED_MONITORS])
        location = "" if uncorrected.all() else Message("near", " near {names}", names=names)
        warnings.append(preparation.build_altitude_warning(location))
    if not len(passes):
        template = "No flight came within {distance_m:g} m of a monitor."
        warnings.append(Message("no_passes", template, distance_m=max_distance_m))

    events = _build_event_frame(RecordBatch(vars(passes)), zones)
    tables = {"events": events.with_columns(cut_short=passes.is_truncated)}
    if measured := context.tables.get("measured"):
        tables = _match_measured(measured, passes, zones, context.options["tolerance_s"]) | tables
        counts = {name: len(tables[name]) for name in ("unmatched", "ambiguous")}
        if any(counts.values()):
            warnings.append(
                Message("unmatched_events", _UNMATCHED, total=len(measured.rows), **counts)
            )
    elif count := int(passes.is_truncated.sum()):
        warnings.append(Message("truncated_passes", _TRUNCATED, count=count))
    if count := tables.get("training", events)["aircraft_type"].null_count():
        template = "{count} events have no aircraft_type: give a table of types."
        warnings.append(Message("missing_aircraft_types", template, count=count))
    zone_names = ", ".join(sorted({zone.key for zone in zones.values() if zone}))
    body = tables | movements.cleaning_summary
    body |= preparation.summarize_altitude_correction(passes.altitude_correction_m)
    return OperationResult(body | {"local_timezone": zone_names or None}, warnings)


def _build_event_frame(events: RecordBatch, zones: Zones) -> pl.DataFrame:
    return pl.DataFrame(
        {"time": _format_local_times(events["time"].round(), events["monitor"], zones)}
        | {name: _build_text_series(events[name]) for name in _TEXT_COLUMNS}
        | {name: events[name].round(1) for name in _GEOMETRY_COLUMNS}
    )


def _match_measured(
    table: Table, passes: Passes, zones: Zones, tolerance_s: float
) -> dict[str, pl.DataFrame]:
    """Return the `training` rows, and the measured events that are `unmatched` or `ambiguous`."""
    reasons = {e.row: e.build_message() for e in reversed(table.row_errors)}  # each row's first
    valid = np.setdiff1d(np.arange(len(table.rows)), list(reasons))
    _check_clocks(table.rows.take(valid), passes)
    matching = _match_events(table.rows.take(valid), passes, set(zones), tolerance_s)
    reasons |= {int(valid[row]): reason for row, reason in matching.unmatched.items()}

    matched = valid[list(matching.matched)]
    measured = table.rows.take(matched)
    flights = passes.take(np.array(list(matching.matched.values()), dtype=np.intp))
    types = np.where(
        is_present(flights.aircraft_type), flights.aircraft_type, measured["aircraft_type"]
    )
    events = RecordBatch(vars(flights) | measured.columns | {"aircraft_type": types})
    outliers = _find_measured_outliers(events)  # again, since the geometry is further evidence
    reasons |= {int(matched[error.row]): error.build_message() for error in reversed(outliers)}
    events = events.take(compute_valid_mask(len(events), outliers))
    fields = [field for field in _COPIED_FIELDS if table.rows.is_present(field.name).any()]
    copied = {field.name: _build_series(field, events[field.name]) for field in fields}

    def list_events(rows: list[int], causes: Iterable[Message]) -> pl.DataFrame:
        monitors = table.rows["monitor"][rows]
        return pl.DataFrame(
            {
                "source": _build_text_series(map(table.describe_location, rows)),
                "monitor": _build_text_series(monitors),
                "time": _format_local_times(table.rows["time"][rows], monitors, zones),
                "reason": _build_text_series(map(str, causes)),
            }
        )

    unmatched, ambiguous = sorted(reasons), sorted(matching.ambiguous)
    ambiguities = [matching.ambiguous[row] for row in ambiguous]
    names = np.where(is_present(passes.callsign), passes.callsign, passes.icao24)
    candidates = _build_text_series(" ".join(names[a.candidates]) for a in ambiguities)
    ambiguous_events = list_events(valid[ambiguous].tolist(), (a.reason for a in ambiguities))
    return {
        "training": _build_event_frame(events, zones).with_columns(**copied),
        "unmatched": list_events(unmatched, (reasons[row] for row in unmatched)),
        "ambiguous": ambiguous_events.with_columns(flights=candidates),
    }


class _Ambiguity(NamedTuple):
    reason: Message
    candidates: list[int]  # indices of passes


@dataclass(frozen=True)
class _Matching:
    """The result for each measured event, by its row."""

    matched: dict[int, int]  # the index of its pass
    unmatched: dict[int, Message]  # the reason
    ambiguous: dict[int, _Ambiguity]


def _check_clocks(measured: RecordBatch, passes: Passes) -> None:
    """Raise InputError if the `measured` times fit the `passes` clearly better in another zone.

    At a busy airport, events that are an hour out would be matched to the wrong flights.
    """
    if min(len(measured), len(passes)) < _MIN_COINCIDENCES:
        return
    arrival_s = passes.time + passes.distance_m / SOUND_SPEED_MPS
    # Complex numbers sort by their real part first, so they are a key of two columns.
    codes = build_category_index(dict.fromkeys(passes.monitor))
    pass_keys = np.sort(encode_categories(passes.monitor, codes) + 1j * arrival_s)
    measured = measured.take(np.array([name in codes for name in measured["monitor"]]))
    event_keys = np.sort(encode_categories(measured["monitor"], codes) + 1j * measured["time"])

    def count_coincidences(shift_s: float) -> int:
        first = pass_keys.searchsorted(event_keys + 1j * (shift_s - _COINCIDENCE_S))
        end = pass_keys.searchsorted(event_keys + 1j * (shift_s + _COINCIDENCE_S))
        return int(np.count_nonzero(end > first))

    unshifted_count = count_coincidences(0)
    if 2 * unshifted_count > min(len(measured), len(passes)):
        return
    count, shift_s = max((count_coincidences(shift_s), shift_s) for shift_s in _ZONE_SHIFTS_S)
    shifted_s = measured["time"] + shift_s
    covered_count = np.count_nonzero(
        (arrival_s.min() <= shifted_s) & (shifted_s <= arrival_s.max())
    )
    if count >= max(
        _MIN_COINCIDENCES, _MIN_COINCIDENT_FRACTION * covered_count, 2 * unshifted_count
    ):
        raise InputError(
            "zone_mismatch",
            "the times of measured and of tracks are in different zones: {unshifted_count} events"
            " coincide with a pass, but {count} do if {shift_h:+g} h is added to them. {option}"
            " applies to every time that has no offset: correct it, or write the offset in the"
            " times of measured",
            unshifted_count=unshifted_count,
            count=count,
            shift_h=shift_s / HOUR_S,
            option=Option("timezone"),
        )


def _match_events(
    measured: RecordBatch, passes: Passes, monitors: set[str], tolerance_s: float
) -> _Matching:
    """Match an event if exactly one pass explains it, and that pass explains no other event."""
    arrival_s = passes.time + passes.distance_m / SOUND_SPEED_MPS
    by_monitor: dict[str, list[int]] = {name: [] for name in monitors}
    for index in np.argsort(arrival_s).tolist():
        by_monitor[passes.monitor[index]].append(index)
    times_s = {name: arrival_s[indices] for name, indices in by_monitor.items()}
    no_flight = Message("no_flight", "no flight passed within {seconds:g} s", seconds=tolerance_s)

    result = _Matching({}, {}, {})
    for row, (monitor, time) in enumerate(zip(measured["monitor"], measured["time"], strict=True)):
        if monitor not in monitors:
            result.unmatched[row] = _UNKNOWN_MONITOR
            continue
        first = times_s[monitor].searchsorted(time - tolerance_s)
        end = times_s[monitor].searchsorted(time + tolerance_s, "right")
        candidates = by_monitor[monitor][first:end]
        audible_m = _MASKING_RATIO * min((passes.distance_m[i] for i in candidates), default=0)
        candidates = [index for index in candidates if passes.distance_m[index] < audible_m]
        if not candidates:
            result.unmatched[row] = no_flight
        elif len(candidates) > 1:
            result.ambiguous[row] = _Ambiguity(_SEVERAL_FLIGHTS, candidates)
        elif passes.is_truncated[candidates[0]]:
            result.unmatched[row] = _TRUNCATED_TRACK
        else:
            result.matched[row] = candidates[0]

    event_counts = Counter(result.matched.values())
    for row in [row for row, index in result.matched.items() if event_counts[index] > 1]:
        result.ambiguous[row] = _Ambiguity(_SEVERAL_EVENTS, [result.matched.pop(row)])
    return result


def _find_measured_outliers(events: RecordBatch) -> list[RowError]:
    """Check the levels of `events` as `train` does. Any training column may be missing."""
    return find_level_outliers(noise.TRAINING.build_batch(events.columns, len(events)))


def _build_text_series(values: Iterable[str | None]) -> pl.Series:
    return pl.Series(list(values), dtype=pl.String)


def _build_series(field: FieldSpec, values: Array) -> pl.Series:
    if values.dtype == object:
        return _build_text_series(values)
    series = pl.Series(values, nan_to_null=True)
    return series.cast(pl.Boolean) if field.field_type is FieldType.FLAG else series


def _format_local_times(seconds: Array, monitors: Array, zones: Zones) -> pl.Series:
    """Format each time on its monitor's clock. Many share a second, so each is formatted once."""
    zone_indices = {zone: index for index, zone in enumerate({None, *zones.values()})}
    by_monitor = {name: zone_indices[zone] for name, zone in zones.items()}
    row_zones = np.array([by_monitor.get(name, zone_indices[None]) for name in monitors.tolist()])
    offsets_s = np.full(len(seconds), np.nan)
    for zone, index in zone_indices.items():
        rows = is_present(seconds) & (row_zones == index)
        offsets_s[rows] = compute_utc_offsets_s(seconds[rows], zone)
    texts = np.empty(len(seconds), dtype=object)
    for offset_s in np.unique(offsets_s[is_present(offsets_s)]):
        rows = offsets_s == offset_s
        distinct, indices = np.unique(seconds[rows], return_inverse=True)
        texts[rows] = build_object_array(format_times(distinct, offset_s))[indices]
    return _build_text_series(texts)


_MEASURED = OperationInput(
    "measured",
    "The monitors' own events: monitor, time, and any of epnl_db, sel_db, lamax_db.",
    Schema(
        (
            replace(noise.MONITOR, required=True),
            replace(noise.TIME, required=True, needs_zone=True),
            replace(noise.AIRCRAFT_TYPE, required=False),
            *_COPIED_FIELDS,
        ),
        (noise.ANY_LEVEL,),
        find_outliers=_find_measured_outliers,
        decisive_groups=noise.DECISIVE_LEVELS,
    ),
    required=False,
    tolerant=True,
)
EVENTS: Operation[Any] = Operation(
    "events",
    "/v1/noise/events",
    "Find each flight's closest approach to each monitor, and match measured events to them.",
    extract_events,
    inputs=(schema.TRACKS, schema.MONITORS, schema.TYPES, _MEASURED),
    options=(
        FieldSpec(
            "max_distance_m",
            FieldType.NUMBER,
            "The maximum slant distance of an event.",
            unit="m",
            minimum=100,
            maximum=20_000,
            default=5000.0,
        ),
        FieldSpec(
            "tolerance_s",
            FieldType.NUMBER,
            "How far a measured event's time may be from the arrival of the flight's sound.",
            unit="s",
            minimum=1,
            maximum=600,
            default=30.0,
        ),
        schema.QNH,
    ),
    build_example=lambda: {
        "tracks": schema.build_example_tracks(),
        "monitors": schema.build_example_monitors(),
    },
)
