"""Plausibility checks against Doc 29: measured levels, requests, and the units of columns.

The limits leave room for real extremes. The loudest events in the benchmark files are Boeing 727s
with an SEL of 119 dB, and an event with the wrong flight's geometry can lie 34 dB above Doc 29.
"""

from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from overflight.aviation.acoustics import single_event
from overflight.aviation.acoustics.anp import LOOSE_SIMILARITIES, METRICS, OPERATIONS, load_fleet
from overflight.aviation.acoustics.doc29 import NPD_DISTANCES_M
from overflight.aviation.acoustics.single_event import HEIGHTS_M, SingleEvents, SingleEventTables
from overflight.errors import Message
from overflight.estimators.preprocessing import fill_nan
from overflight.schema.batch import (
    Array,
    Mask,
    RecordBatch,
    build_category_index,
    encode_categories,
)
from overflight.schema.fields import UnitEvidence
from overflight.schema.validation import RowError, build_row_errors

LEVEL_NAMES = tuple(f"{metric}_db" for metric in METRICS)
DEFAULT_ELEVATION_SINE = 0.7
# Arrays of three values are in the order of `LEVEL_NAMES`: EPNL, SEL, LAmax.
MAX_LEVELS_DB = np.array([128.0, 125.0, 120.0])
MIN_LEVELS_DB = np.array([40.0, 40.0, 30.0])  # for events with no geometry
# A level is too high if it is within the first figure of `MAX_LEVELS_DB`, and more than the second
# above its expected level.
EXCESS_LIMITS_DB = ((15.0, 25.0), (25.0, 35.0))
MAX_DEFICIT_DB = 30.0
NO_GEOMETRY_MARGIN_DB, SUBSTITUTE_TYPE_MARGIN_DB = 5.0, 15.0
NOMINAL_DISTANCE_M = 600.0
MIN_MONITOR_EVENTS = 5
# The first level of each pair minus the second. Measured ranges are -9 to 8, 2 to 19 and -1 to 19.
DIFFERENCE_LIMITS_DB = ((-12.0, 15.0), (-3.0, 32.0), (-1.0, 25.0))
SENTINELS_DB = (99.0, 99.9, 99.99)
MIN_SENTINEL_COUNT, SENTINEL_WINDOW_DB = 3, 3.0

# field -> the lowest and highest value that an arrival or a departure plausibly has
REQUEST_RANGES = {
    "distance_m": (10, 20_000),
    "height_m": (0, 6000),
    "speed_mps": (0, 180),
    "wind_speed_mps": (0, 30),
    "temperature_c": (-55, 52),
}
_RANGE_TEMPLATE = (
    "{field} is implausible for an arrival or departure (expected {low} to {high}): check its unit"
)
_REQUEST_WARNINGS = [
    Message("implausible_input", _RANGE_TEMPLATE, field=name, low=low, high=high)
    for name, (low, high) in REQUEST_RANGES.items()
]
_REQUEST_LOWS, _REQUEST_HIGHS = np.array(list(REQUEST_RANGES.values()), float).T[..., None]
_OUTLIER_REASONS = (
    Message("level_too_high", "is implausibly high for this event"),
    Message("level_too_low", "is implausibly low for this event"),
    Message("placeholder_level", "is a repeated placeholder value, not a measurement"),
    Message("inconsistent_levels", "contradicts the event's other levels"),
)


class _Reference(NamedTuple):
    levels_db: Array  # (rows, metrics); NaN where there is no distance
    has_type_curves: Mask  # the type is known, and its curves are not those of a loose substitute


def stack_levels(rows: RecordBatch) -> Array:
    """Return the measured levels, (rows, metrics)."""
    return np.column_stack([rows[name] for name in LEVEL_NAMES])


def find_request_warnings(rows: RecordBatch) -> dict[Message, Mask]:
    """Return each warning about an implausible input, with the rows that it applies to."""
    values = np.array([rows[name] for name in REQUEST_RANGES])
    implausible = (values < _REQUEST_LOWS) | (values > _REQUEST_HIGHS)
    if not np.count_nonzero(implausible):
        return {}
    return dict(zip(_REQUEST_WARNINGS, implausible, strict=True))


def find_level_outliers(rows: RecordBatch) -> list[RowError]:
    """Return an error for each implausible level in `rows`, which may be a single row."""
    levels_db = stack_levels(rows)
    if np.isnan(levels_db).all():
        return []
    expected_db, margin_db = _compute_expected_levels(rows, levels_db)
    residuals_db = levels_db - expected_db
    too_high = levels_db > MAX_LEVELS_DB
    for headroom_db, excess_db in EXCESS_LIMITS_DB:
        is_loud = levels_db > MAX_LEVELS_DB - headroom_db
        too_high |= is_loud & (residuals_db > excess_db + margin_db)
    too_low = np.where(
        rows.is_present("distance_m")[:, None],
        residuals_db < -MAX_DEFICIT_DB - margin_db,
        levels_db < MIN_LEVELS_DB,
    )
    sentinels = _find_sentinels(levels_db) & ~too_high
    remaining_db = np.where(too_high | too_low | sentinels, np.nan, levels_db)
    masks = too_high, too_low, sentinels, _find_contradictions(remaining_db, residuals_db)
    return [
        row_error
        for reason, mask in zip(_OUTLIER_REASONS, masks, strict=True)
        for name, column in zip(LEVEL_NAMES, mask.T, strict=True)
        for row_error in build_row_errors(column, rows, name, reason)
    ]


def _compute_expected_levels(rows: RecordBatch, levels_db: Array) -> tuple[Array, Array]:
    """Return each row's expected levels (rows, metrics), and their uncertainty margin (rows, 1).

    With no distance, Doc 29 is shifted to the monitor's median level; NaN if it has too few events.
    """
    has_distance = rows.is_present("distance_m")
    reference = _compute_reference(
        rows,
        fill_nan(rows["distance_m"], NOMINAL_DISTANCE_M),
        np.where(has_distance, rows["height_m"], np.nan),
    )
    offsets_db = np.zeros(levels_db.shape)
    offsets_db[~has_distance] = np.nan
    monitor = encode_categories(
        rows["monitor"], build_category_index(set(rows["monitor"].tolist()) - {None})
    )
    for metric, residuals_db in enumerate((levels_db - reference.levels_db).T):
        indices = np.flatnonzero(~has_distance & (monitor >= 0) & ~np.isnan(residuals_db))
        offsets_db[indices, metric] = _compute_group_medians(
            monitor[indices], residuals_db[indices]
        )
    margin_db = NO_GEOMETRY_MARGIN_DB * ~has_distance
    margin_db += SUBSTITUTE_TYPE_MARGIN_DB * (
        rows.is_present("aircraft_type") & ~reference.has_type_curves
    )
    return reference.levels_db + offsets_db, margin_db[:, None]


def _compute_group_medians(groups: Array, values: Array) -> Array:
    """Return the median of each value's group, or NaN below `MIN_MONITOR_EVENTS` values."""
    _, group, counts = np.unique(groups, return_inverse=True, return_counts=True)
    middles = np.lexsort((values, group))[np.cumsum(counts) - (counts + 1) // 2]
    return np.where(counts >= MIN_MONITOR_EVENTS, values[middles], np.nan)[group]


def _find_sentinels(levels_db: Array) -> Mask:
    """Mark each of `SENTINELS_DB` that outnumbers all the levels near it, in a varied column."""
    sentinels = np.zeros(levels_db.shape, dtype=bool)
    for sentinel_db in SENTINELS_DB:
        gaps_db = np.abs(levels_db - sentinel_db)
        is_equal = gaps_db < 1e-4
        counts = is_equal.sum(axis=0)
        near_counts = (gaps_db < SENTINEL_WINDOW_DB).sum(axis=0) - counts
        far_counts = (gaps_db >= SENTINEL_WINDOW_DB).sum(axis=0)
        is_spike = (counts >= MIN_SENTINEL_COUNT + near_counts) & (far_counts >= MIN_MONITOR_EVENTS)
        sentinels |= is_equal & is_spike
    return sentinels


def _find_contradictions(levels_db: Array, residuals_db: Array) -> Mask:
    """Mark both levels of an impossible pair, except one that is much nearer its expected level."""
    contradictions = np.zeros(levels_db.shape, dtype=bool)
    errors_db = np.abs(residuals_db)
    pairs = combinations(range(len(LEVEL_NAMES)), 2)
    for (first, second), (low_db, high_db) in zip(pairs, DIFFERENCE_LIMITS_DB, strict=True):
        difference_db = levels_db[:, first] - levels_db[:, second]
        impossible = (difference_db < low_db) | (difference_db > high_db)
        for metric, other in ((first, second), (second, first)):
            is_supported = 2 * errors_db[:, metric] < errors_db[:, other]
            contradictions[:, metric] |= impossible & ~is_supported
    return contradictions


def _compute_reference(rows: RecordBatch, distance_m: Array, height_m: Array) -> _Reference:
    """Return Doc 29's levels for the types and operations of unvalidated `rows` at a geometry."""
    tables, type_index, operation, has_type_curves = _encode_flights(rows)
    has_distance = distance_m > 0
    distance_m = np.where(has_distance, distance_m, 1.0).clip(max=single_event.MAX_DISTANCE_M)
    height_m = fill_nan(height_m, DEFAULT_ELEVATION_SINE * distance_m).clip(0, distance_m)
    missing = np.full(len(rows), np.nan)
    events = SingleEvents(type_index, operation, distance_m, height_m, missing, missing)
    levels = single_event.compute_levels(tables, events, np.arange(len(METRICS))[:, None])
    return _Reference(np.where(has_distance, levels.total_db, np.nan).T, has_type_curves)


def _encode_flights(rows: RecordBatch) -> tuple[SingleEventTables, Array, Array, Mask]:
    """Return tables for the types in `rows`, type and operation indices, and `has_type_curves`.

    An unknown type is `GENERIC_TYPE`, and an unknown operation a departure: both are at index -1.
    """
    types = sorted(load_fleet().keys() & set(rows["aircraft_type"].tolist()))
    type_index = encode_categories(rows["aircraft_type"], build_category_index(types))
    operation = encode_categories(rows["operation"], build_category_index(OPERATIONS))
    has_curves = [load_fleet()[name].similarity not in LOOSE_SIMILARITIES for name in types]
    return (
        single_event.build_tables([*types, single_event.GENERIC_TYPE]),
        type_index % (len(types) + 1),
        operation % len(OPERATIONS),
        np.array([*has_curves, False])[type_index],
    )


# Evidence of units, for headers that state none. A misfit above 1 contradicts the unit.
# Limits of the lower quartile of measured minus Doc 29. Feet read as metres raise every event's
# residual by 9 to 13 dB. Background noise and trigger thresholds raise only those of faint events.
MAX_RESIDUAL_DB, MIN_RESIDUAL_DB = 6.0, -15.0
SINGLE_EVENT_MARGIN_DB = 4.0  # divided by the number of events
SUBSTITUTE_TYPE_MARGIN_DB = 1.0
LAMAX_MARGIN_DB = 3.0  # LAmax falls faster with distance than SEL, and background lifts it more
MAX_HEIGHT_EXCESS_FRACTION = 0.1  # of the rows, besides one: height_m above distance_m
# Of height_m over distance_m. Heights in km give at most 0.001, and rounding a little over 1.
MIN_ELEVATION_SINE, MAX_ELEVATION_SINE = 0.002, 1.05
SPEED_RATIO_LIMIT = 1.45  # to the typical speed; knots read as m/s give 1.94


def compute_geometry_misfit(rows: RecordBatch) -> float:
    """Compare the geometry with the measured levels or, without any, with Doc 29's range."""
    distance_m, height_m = rows["distance_m"], rows["height_m"]
    level_misfit = _compute_level_misfit(rows) if LEVEL_NAMES[0] in rows else np.nan
    if np.isnan(level_misfit):
        extents = np.fmax(distance_m / NPD_DISTANCES_M[-1], height_m / HEIGHTS_M[-1])
        level_misfit = _compute_quantile(extents, 0.95)
    pair_count = int(np.count_nonzero(~np.isnan(distance_m + height_m)))
    excess_count = np.count_nonzero(height_m > MAX_ELEVATION_SINE * distance_m)
    allowed_count = min(1 + MAX_HEIGHT_EXCESS_FRACTION * pair_count, max(pair_count, 1) / 2)
    return float(np.fmax(level_misfit, excess_count / allowed_count))


def compute_elevation_misfit(rows: RecordBatch) -> float:
    """Compare the highest elevation angles with those of aircraft that are airborne."""
    distance_m = np.where(rows["distance_m"] > 0, rows["distance_m"], np.nan)
    sine = _compute_quantile(rows["height_m"] / distance_m, 0.95)
    return max(MIN_ELEVATION_SINE / sine, sine / MAX_ELEVATION_SINE) if sine > 0 else np.nan


def compute_speed_misfit(rows: RecordBatch) -> float:
    """Compare the median ground speed with the typical one for the type, operation and height."""
    tables, type_index, operation, _ = _encode_flights(rows)
    phase = HEIGHTS_M[:-1].searchsorted(fill_nan(rows["height_m"], HEIGHTS_M[single_event.CLIMB]))
    typical_mps = tables.speeds_mps[type_index, operation, phase]
    ratio = _compute_quantile(rows["speed_mps"] / typical_mps, 0.5)
    return abs(float(np.log(ratio) / np.log(SPEED_RATIO_LIMIT))) if ratio > 0 else np.nan


def compute_weather_misfit(
    name: str, max_median: float, max_percentile_95: float, rows: RecordBatch
) -> float:
    """Compare the column's median and 95th percentile with their limits.

    A few rows may all be from one extreme hour, so their median may approach `max_percentile_95`.
    """
    values = rows[name]
    max_median += (max_percentile_95 - max_median) / max(int(rows.is_present(name).sum()), 1) ** 0.5
    return max(
        _compute_quantile(values, 0.5) / max_median,
        _compute_quantile(values, 0.95) / max_percentile_95,
    )


def _compute_level_misfit(rows: RecordBatch) -> float:
    reference = _compute_reference(rows, rows["distance_m"], rows["height_m"])
    epnl_db, sel_db, lamax_db = (stack_levels(rows) - reference.levels_db).T
    residuals_db = fill_nan(sel_db, fill_nan(epnl_db, lamax_db - LAMAX_MARGIN_DB))
    usable = np.isfinite(residuals_db)
    if not usable.any():
        return np.nan
    limit_db = MAX_RESIDUAL_DB
    if (usable & reference.has_type_curves).any():
        usable &= reference.has_type_curves
    else:
        limit_db += SUBSTITUTE_TYPE_MARGIN_DB
    limit_db += SINGLE_EVENT_MARGIN_DB / np.count_nonzero(usable)
    residual_db = _compute_quantile(residuals_db[usable], 0.25)
    return max(residual_db / limit_db, residual_db / MIN_RESIDUAL_DB)


def _compute_quantile(values: Array, quantile: float) -> float:
    """Return the quantile of the finite `values`, or NaN if there are none."""
    finite = values[np.isfinite(values)]
    return float(np.quantile(finite, quantile)) if len(finite) else np.nan


_GEOMETRY = Message(
    "doc29", "Doc 29 (its levels and range, and a height within the slant distance)"
)
_DISTANCE = Message("slant_distance", "the slant distance")
_SPEEDS = Message("typical_speeds", "the aircraft's typical speeds")
_CLIMATE = Message("typical_weather", "the typical weather at airports")
_compute_wind_misfit = partial(compute_weather_misfit, "wind_speed_mps", 9.0, 18.0)
_compute_temperature_misfit = partial(compute_weather_misfit, "temperature_c", 38.0, 50.0)
UNIT_EVIDENCE = (
    UnitEvidence(("distance_m", "height_m"), ("ft",), compute_geometry_misfit, _GEOMETRY),
    UnitEvidence(("distance_m",), ("ft",), compute_geometry_misfit, _GEOMETRY),
    UnitEvidence(("height_m",), ("ft",), compute_geometry_misfit, _GEOMETRY),
    UnitEvidence(("height_m",), ("km",), compute_elevation_misfit, _DISTANCE),
    UnitEvidence(("speed_mps",), ("kt", "km/h"), compute_speed_misfit, _SPEEDS),
    UnitEvidence(("wind_speed_mps",), ("kt", "km/h"), _compute_wind_misfit, _CLIMATE),
    UnitEvidence(("temperature_c",), ("degF",), _compute_temperature_misfit, _CLIMATE),
)
