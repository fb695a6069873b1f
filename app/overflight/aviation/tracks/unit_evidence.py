"""Plausibility checks that detect the units of altitudes and speeds from the positions.

Each misfit is scaled so that 1 is the limit of real traffic, and is NaN without evidence.
"""

import numpy as np

from overflight.aviation.geodesy import compute_distance_m
from overflight.errors import Message
from overflight.schema.batch import Array, RecordBatch, build_category_index, encode_categories
from overflight.schema.fields import UnitEvidence
from overflight.schema.units import FOOT_M

_MAX_SAMPLE_ROWS = 2000
_WINDOW_S = 30  # over a shorter step, late and repeated reports distort the speed
_MIN_STEP_S, _MAX_STEP_S = 5, 960
_MIN_FLYING_MPS, _MAX_FLYING_MPS = 10, 450
_MAX_SPEED_RATIO = 1.14  # below the ratio of a knot to a mile per hour

_ALTITUDE_STEP_FT, _MIN_DISTINCT_ALTITUDES = 25, 6
_MAX_STEP_FRACTION = 0.9
_CEILING_M, _MAX_TAIL_FRACTION = 16_000, 0.02
_HIGH_ALTITUDE_M, _MIN_HIGH_AIRSPEED_MPS = 7500, 70
_LOW_ALTITUDE_M, _MAX_LOW_AIRSPEED_MPS = 5000, 180
_DENSITY_SCALE_HEIGHT_M = 9400
_AEROPLANE_MPS, _LEVEL_GRADIENT = 55, 0.02
_MAX_DESCENT_GRADIENT, _MAX_CLIMB_GRADIENT = 0.13, 0.27
_MIN_STEP_COUNT = 3
_MIN_CLIMB_M = 30
_MAX_FLIGHT_LEVEL = 999


def sample_steps(positions: RecordBatch) -> RecordBatch:
    """Return a sample of `positions`, each with the step to a later one of the same aircraft.

    `speed_mps` and `vertical_rate` become the step's means. The added columns are `step_s` and
    `flown_mps`, which are NaN without a step, and `climb_ratio`, the climb over the altitude, which
    holds in any unit.
    """
    is_usable = positions.is_present("time") & (positions["on_ground"] != 1)
    is_usable &= (np.abs(positions["latitude"]) <= 90) & (np.abs(positions["longitude"]) <= 180)
    positions = positions.take(is_usable & ~np.isinf(positions["altitude_m"]))
    aircraft = encode_categories(
        positions["icao24"], build_category_index(dict.fromkeys(positions["icao24"].tolist()))
    )
    order = np.lexsort((positions["time"], aircraft))
    aircraft = aircraft[order]
    keys = aircraft + 1j * positions["time"][order]  # ordered by aircraft, then by time
    starts = np.arange(0, len(keys), len(keys) // _MAX_SAMPLE_ROWS + 1)
    last = aircraft.searchsorted(aircraft[starts], "right") - 1
    ends = np.minimum(keys.searchsorted(keys[starts] + 1j * _WINDOW_S), last)
    start, end = positions.take(order[starts]), positions.take(order[ends])
    step_s = end["time"] - start["time"]
    step_s[(step_s < _MIN_STEP_S) | (step_s > _MAX_STEP_S)] = np.nan
    length_m = compute_distance_m(
        start["latitude"], start["longitude"], end["latitude"], end["longitude"]
    )
    flown_mps = length_m / step_s
    flown_mps[(flown_mps < _MIN_FLYING_MPS) | (flown_mps > _MAX_FLYING_MPS)] = np.nan
    altitude_m = np.where(start["altitude_m"] == 0, np.nan, start["altitude_m"])
    means = {name: start[name] / 2 + end[name] / 2 for name in ("speed_mps", "vertical_rate")}
    return start.replace(
        step_s=step_s, flown_mps=flown_mps, climb_ratio=end["altitude_m"] / altitude_m - 1, **means
    )


def compute_speed_misfit(sample: RecordBatch) -> float:
    """Compare `speed_mps` with the distance flown, in rows from `sample_steps`."""
    ratios = sample["speed_mps"] / sample["flown_mps"]
    ratios = ratios[ratios > 0]
    return abs(np.log(_compute_median(ratios, 1))) / np.log(_MAX_SPEED_RATIO)


def compute_altitude_misfit(sample: RecordBatch) -> float:
    """Compare `altitude_m` with what aircraft fly and report, in rows from `sample_steps`."""
    altitude_m, flown_mps = sample["altitude_m"], sample["flown_mps"]
    if not (altitude_count := np.count_nonzero(sample.is_present("altitude_m"))):
        return np.nan
    # The equivalent airspeed in still air, which an aircraft's structure and wing both limit.
    airspeed_mps = flown_mps * np.exp(-altitude_m.clip(0, 50_000) / (2 * _DENSITY_SCALE_HEIGHT_M))
    is_high, is_low = altitude_m > _HIGH_ALTITUDE_M, altitude_m < _LOW_ALTITUDE_M
    gradients = _compute_climbs_m(sample) / (flown_mps * sample["step_s"])
    gradients = gradients[flown_mps > _AEROPLANE_MPS]
    misfits = [
        np.count_nonzero(altitude_m > _CEILING_M) / max(_MAX_TAIL_FRACTION * altitude_count, 1),
        compute_step_fraction(altitude_m, _ALTITUDE_STEP_FT) / _MAX_STEP_FRACTION,
        _MIN_HIGH_AIRSPEED_MPS / _compute_median(airspeed_mps[is_high]),
        _compute_median(airspeed_mps[is_low]) / _MAX_LOW_AIRSPEED_MPS,
        _compute_median(-gradients[gradients < -_LEVEL_GRADIENT]) / _MAX_DESCENT_GRADIENT,
        _compute_median(gradients[gradients > _LEVEL_GRADIENT]) / _MAX_CLIMB_GRADIENT,
    ]
    return float(np.nanmax(misfits))


def compute_step_fraction(altitudes: Array, step: float) -> float:
    """Return the fraction of distinct `altitudes` that are multiples of `step`, or NaN if few.

    Transponders report in steps of 25 ft, so feet are multiples of 25 and metres of 7.62.
    """
    distinct = np.unique(altitudes[np.isfinite(altitudes)])
    if len(distinct) < _MIN_DISTINCT_ALTITUDES:
        return np.nan
    # The tolerance allows for metres that were rounded to one decimal.
    return float(np.mean(np.abs(distinct - step * np.round(distinct / step)) <= 0.051))


def infer_altitude_unit(sample: RecordBatch, expected_unit: str | None) -> str | None:
    """Return "ft" or "m" for the numbers in `altitude_m`, or None without evidence.

    `sample` is from `sample_steps`. Its column `vertical_rate` is in ft/min beside feet, and in m/s
    beside metres. `expected_unit` is what the speed's unit suggests. Fast flight at a low altitude
    is possible, so implausible feet alone do not overrule "ft".
    """
    numbers, climbs = sample["altitude_m"], _compute_climbs_m(sample)
    if _has_metric_steps(numbers):
        return "m"
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = sample["vertical_rate"] * sample["step_s"] / climbs
    ratio = _compute_median(ratios[np.abs(climbs) > _MIN_CLIMB_M])
    for unit, expected_ratio in (("m", 1), ("ft", 60)):
        if 1 / 1.5 < ratio / expected_ratio < 1.5:
            return unit
    fits_metres, fits_feet = (
        compute_altitude_misfit(sample.replace(altitude_m=numbers * size_m)) <= 1
        for size_m in (1, FOOT_M)
    )
    if fits_metres == fits_feet or expected_unit == "ft":
        return expected_unit
    return "m" if fits_metres else "ft"


def compute_low_limit_misfit(segments: RecordBatch) -> float:
    """Test whether all floors and ceilings are so low that they may be flight levels."""
    highest_m = _find_highest_limit_m(segments)
    return (_MAX_FLIGHT_LEVEL + 0.5) / highest_m if highest_m > 0 else np.nan


def compute_high_limit_misfit(segments: RecordBatch) -> float:
    """Test whether a floor or a ceiling is above all traffic, as one in feet would be."""
    return _find_highest_limit_m(segments) / _CEILING_M


def _find_highest_limit_m(segments: RecordBatch) -> float:
    return float(np.fmax.reduce(np.fmax(segments["floor_m"], segments["ceiling_m"]), initial=0))


def _has_metric_steps(altitudes: Array) -> bool:
    """Return whether `altitudes` are 25 ft steps in metres. One exact fraction is enough."""
    step_m = _ALTITUDE_STEP_FT * FOOT_M
    altitudes = altitudes[np.isfinite(altitudes)]
    is_exact = np.abs(altitudes - step_m * np.round(altitudes / step_m)) < 0.002
    has_fraction = np.abs(altitudes - np.round(altitudes)) > 0.01
    return bool(is_exact.all() and has_fraction.any()) or (
        compute_step_fraction(altitudes, step_m) > _MAX_STEP_FRACTION
    )


def _compute_climbs_m(sample: RecordBatch) -> Array:
    return sample["altitude_m"] * sample["climb_ratio"]


def _compute_median(values: Array, min_count: int = _MIN_STEP_COUNT) -> float:
    values = values[np.isfinite(values)]
    return float(np.median(values)) if len(values) >= min_count else np.nan


POSITION_EVIDENCE = (
    UnitEvidence(
        ("altitude_m",),
        ("ft",),
        compute_altitude_misfit,
        Message(
            "flight_envelope",
            "the altitudes, speeds and gradients that aircraft fly, and their 25 ft steps",
        ),
    ),
    UnitEvidence(
        ("speed_mps",),
        ("kt", "km/h", "mph"),
        compute_speed_misfit,
        Message("distance_flown", "the distance flown"),
    ),
)
_ROUTE_ALTITUDES = Message("route_altitudes", "the altitudes of air routes")
LIMIT_EVIDENCE = tuple(
    UnitEvidence(("floor_m", "ceiling_m"), (unit,), compute_misfit, _ROUTE_ALTITUDES)
    for unit, compute_misfit in (
        ("FL", compute_low_limit_misfit),
        ("ft", compute_high_limit_misfit),
    )
)
