"""The `look-ahead` operation: each segment's indicators in the next interval.

Every airborne aircraft is extrapolated by dead reckoning, and those tracks are measured like real
ones. Some aircraft will turn, and others are not yet in range. So the same is done for each earlier
interval, and a regression per segment gives: forecast = slope * extrapolated + intercept.
"""

import math

import numpy as np

from overflight.aviation.geodesy import compute_bearing_deg, compute_destination, compute_distance_m
from overflight.aviation.tracks.continuity import (
    expand_ranges,
    find_joined_steps,
    interpolate_long_steps,
)
from overflight.aviation.tracks.outliers import JOIN_S
from overflight.errors import Message
from overflight.schema.batch import Array, RecordBatch
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.validation import InputError
from overflight.tasks.base import OperationResult, ProgressReporter, skip_progress
from overflight.tasks.congestion import schema
from overflight.tasks.congestion.operations import tables
from overflight.tasks.congestion.operations.indicators.geometry import (
    TrackSections,
    build_corridors,
)
from overflight.tasks.congestion.operations.indicators.measurement import (
    COVERED,
    INTERVAL_S,
    measure_segment,
    measure_traffic,
)
from overflight.tasks.congestion.operations.levels import add_levels

_HISTORY_INTERVALS = 96
_HALF_LIFE_INTERVALS = 16
_PRIOR_WEIGHT = 6.0  # of a slope of 1, in squared crossings
_GRACE_PERIOD_S = 60  # an interval that started no longer ago than this is still the next
_STEP_S = 60
_LANDING_ALTITUDE_M = 3000  # a track that ends lower is assumed to have landed
_MAX_OUTLIER_FRACTION = 0.01  # of the positions: more than this after a day's gap are valid
_FORECAST_COLUMNS = ("flow", "density", "proximity")

OPTIONS = (
    FieldSpec(
        "at", FieldType.TIME, "Forecast from this time, not the tracks' end", needs_zone=True
    ),
)
RESULT = Schema(
    (
        *(schema.SEGMENT, schema.TIME, schema.FLOW, schema.DENSITY, schema.SATURATION),
        *(schema.PROXIMITY, schema.LEVEL, schema.LABEL),
        FieldSpec(
            "inbound", FieldType.INTEGER, "Airborne aircraft on course to cross the midpoint"
        ),
        *(schema.CAPACITY, schema.CAPACITY_BASIS),
    )
)


def run_look_ahead(context: tables.Context) -> OperationResult:
    """Return each segment's forecast indicators and level."""
    segments, tracks = tables.get_segments(context), tables.prepare_tracks(context)
    times = tracks.rows["time"]  # an interpolated position would depend on a later report
    at = context.options["at"]
    now = _find_end_time(times) if at is None else at
    positions = tracks.rows.take(times <= now)
    if not len(positions):
        template = "at must not be before the first position in the tracks"
        raise InputError("time_not_covered", template)
    rows = forecast_indicators(positions, segments, now, context.progress)
    rows, warnings = add_levels(rows, context.load_model())
    if at is None and (count := len(times) - len(positions)):
        template = "{count} positions are dated over a day after the rest, and are not used"
        warnings.append(Message("future_positions", template, count=count))
    if count := int((~rows.is_present("flow")).sum()):
        template = (
            "{count} segments are unknown: no aircraft has a current position, "
            "or none is inbound and their last intervals were not covered"
        )
        warnings.append(Message("unknown_forecast", template, count=count))
    return tables.build_result(rows, RESULT, tracks, warnings=warnings)


def forecast_indicators(
    positions: RecordBatch,
    segments: RecordBatch,
    now: float,
    progress: ProgressReporter = skip_progress,
) -> RecordBatch:
    """Return a row for each segment, from reported `positions` up to `now`. NaN is unknown."""
    start = math.ceil((now - _GRACE_PERIOD_S) / INTERVAL_S) * INTERVAL_S
    starts = start + INTERVAL_S * np.arange(-_HISTORY_INTERVALS, 1.0)
    since = min(starts[0] - INTERVAL_S, positions["time"].max())
    positions = positions.take(positions["time"] >= since)
    states = _find_aircraft_states(positions, now + (starts - start))
    extrapolated = _measure_extrapolated(states, segments, starts, progress)
    current_states = states.take(states["interval"] == len(starts) - 1)
    history = _extend_thinned_tracks(positions, current_states, now)
    actual = _measure_actual(history, segments, starts, progress)

    has_aircraft = np.bincount(states["interval"], minlength=len(starts)) > 0
    recency = 0.5 ** (np.arange(len(starts))[::-1] / _HALF_LIFE_INTERVALS)
    weights = recency * has_aircraft * ~np.isnan(actual["flow"])
    slope = _fit_slopes(extrapolated["flow"], actual["flow"], weights)
    # The interval in progress is seldom covered yet, so coverage of the previous one suffices.
    is_in_range = weights[:, -3:-1].any(axis=1) | (extrapolated["density"][:, -1] > 0)
    is_known = has_aircraft[-1] & is_in_range
    columns = {"inbound": extrapolated["flow"][:, -1]}
    for name in _FORECAST_COLUMNS:
        intercept = _compute_means(actual[name] - slope * extrapolated[name], weights).clip(0)
        columns[name] = (slope * extrapolated[name] + intercept)[:, -1]
    columns = {name: np.where(is_known, column, np.nan) for name, column in columns.items()}
    return RecordBatch(columns).replace(
        segment=segments["segment"],
        time=np.full(len(segments), float(start)),
        capacity=segments["capacity"],
        saturation=columns["flow"] / segments["capacity"],
    )


def _find_end_time(times: Array) -> float:
    """Return the latest of `times`, ignoring a few outliers that follow a gap of over a day."""
    latest = np.sort(times)[-1 - math.ceil(_MAX_OUTLIER_FRACTION * len(times)) :]
    return float(latest[np.append(np.diff(latest) > 86_400, True).argmax()])


def _find_aircraft_states(positions: RecordBatch, instants: Array) -> RecordBatch:
    """Return each aircraft's last position and velocity at each instant, from no later report."""
    time = positions["time"]
    is_last = np.append(np.diff(positions["flight"]) != 0, True)
    max_age_s = np.fmax(positions["max_gap_s"], JOIN_S)
    max_age_s[is_last & (positions["altitude_m"] < _LANDING_ALTITUDE_M)] = JOIN_S
    first = instants.searchsorted(time)
    superseded = np.where(is_last, len(instants), np.roll(first, -1))
    counts = np.minimum(superseded, instants.searchsorted(time + max_age_s, "right")) - first
    candidates = np.flatnonzero(counts)
    intervals, candidate_indices = expand_ranges(first[candidates], counts[candidates])
    states = _estimate_velocities(positions, candidates[candidate_indices])
    states = states.replace(interval=intervals)
    return states.take(states.is_present("track_deg") & states.is_present("speed_mps"))


def _estimate_velocities(positions: RecordBatch, indices: Array) -> RecordBatch:
    """Return the positions at `indices`, with a missing track or speed from earlier positions."""
    time, flight = positions["time"], positions["flight"]
    # Positions are noisy, so a velocity is taken over up to three steps.
    origins = indices - np.append(False, find_joined_steps(positions))[indices]
    for step_count in (2, 3):
        earlier = (indices - step_count).clip(0)
        is_usable = (flight[earlier] == flight[indices]) & (time[indices] - time[earlier] <= JOIN_S)
        origins = np.where(is_usable, earlier, origins)
    rows, origin, has_origin = positions.take(indices), positions.take(origins), origins < indices
    ends = rows["latitude"], rows["longitude"], origin["latitude"], origin["longitude"]
    track_deg = np.where(has_origin, compute_bearing_deg(*ends) + 180, np.nan)
    duration_s = np.where(has_origin, rows["time"] - origin["time"], np.nan)
    speed_mps = compute_distance_m(*ends) / duration_s
    return rows.replace(
        track_deg=np.where(rows.is_present("track_deg"), rows["track_deg"], track_deg),
        speed_mps=np.where(rows.is_present("speed_mps"), rows["speed_mps"], speed_mps),
    )


def _extrapolate_states(states: RecordBatch, time: Array) -> RecordBatch:
    """Return `states` at `time`, with constant course, speed and altitude."""
    distance_m = states["speed_mps"] * (time - states["time"])
    latitude, longitude = compute_destination(
        states["latitude"], states["longitude"], states["track_deg"], distance_m
    )
    return states.replace(time=time, latitude=latitude, longitude=longitude)


def _extend_thinned_tracks(positions: RecordBatch, states: RecordBatch, now: float) -> RecordBatch:
    """Return interpolated `positions`, with each thinned track in `states` extrapolated to `now`.

    Otherwise the crossings since its last waypoint would be missing from the history.
    """
    states = states.take(now - states["time"] > JOIN_S).drop_column("interval")
    if len(states):
        ends = _extrapolate_states(states, np.full(len(states), now))
        positions = RecordBatch.concat([positions, ends])
        positions = positions.take(np.argsort(positions["flight"], kind="stable"))
    return interpolate_long_steps(positions)


def _measure_extrapolated(
    states: RecordBatch, segments: RecordBatch, starts: Array, progress: ProgressReporter
) -> dict[str, Array]:
    """Return the indicators by dead reckoning from `states`, (segments, intervals)."""
    offsets_s = np.arange(0, INTERVAL_S + 1, _STEP_S)
    flight = np.repeat(np.arange(len(states)), len(offsets_s))
    time = starts[states["interval"][flight]] + np.tile(offsets_s, len(states))
    positions = _extrapolate_states(states.take(flight), time)
    sections = TrackSections(positions.replace(flight=flight, track_deg=np.full(len(time), np.nan)))
    columns = [
        measure_segment(
            sections, sections.find_near_corridor(corridor)[1], corridor, starts
        ).columns
        for corridor in progress(build_corridors(segments), "Extrapolating tracks")
    ]
    return {name: np.array([segment[name] for segment in columns]) for name in _FORECAST_COLUMNS}


def _measure_actual(
    positions: RecordBatch, segments: RecordBatch, starts: Array, progress: ProgressReporter
) -> dict[str, Array]:
    """Return the measured indicators, (segments, intervals), with NaN unless covered."""
    traffic = measure_traffic(positions, segments, progress)
    _, targets, sources = np.intersect1d(starts[:-1], traffic.interval_starts, return_indices=True)
    is_covered = traffic.cells["status"] == COVERED
    actual = {name: np.full((len(segments), len(starts)), np.nan) for name in _FORECAST_COLUMNS}
    for name, cells in actual.items():
        cells[:, targets] = np.where(is_covered, traffic.cells[name], np.nan)[:, sources]
    return actual


def _fit_slopes(extrapolated: Array, actual: Array, weights: Array) -> Array:
    """Return the slope of `actual` on `extrapolated` flow, (segments, 1), shrunk towards 1."""
    deviations = extrapolated - _compute_means(extrapolated, weights)
    covariance = np.nansum(weights * deviations * actual, axis=1, keepdims=True)
    variance = np.sum(weights * deviations**2, axis=1, keepdims=True)
    return ((covariance + _PRIOR_WEIGHT) / (variance + _PRIOR_WEIGHT)).clip(0, 1)


def _compute_means(cells: Array, weights: Array) -> Array:
    """Return the weighted means over intervals, (segments, 1), or 0 where all weights are 0."""
    total = weights.sum(axis=1, keepdims=True)
    return np.nansum(cells * weights, axis=1, keepdims=True) / np.where(total > 0, total, 1)
