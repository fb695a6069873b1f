"""Checks of a table against the airports and each type's envelope, which need no model.

They find implausible measurements, and evidence that a column is in another unit. A
`_compute_*_ratios` function returns a value per row that is near 1, or between stated limits, if
the units are right, and NaN if the row holds no evidence.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from overflight.aviation.performance.envelopes import (
    compute_max_payload_kg,
    compute_min_cruise_altitude_m,
    compute_route_km,
    compute_timed_distance_km,
    compute_typical_fuel_kg,
    compute_typical_minutes,
    get_envelopes,
    select_distance_km,
)
from overflight.aviation.performance.fuel_tables import (
    MAX_TIME_FACTOR,
    MIN_TIME_FACTOR,
    TIME_WEIGHT,
)
from overflight.errors import Message
from overflight.estimators.preprocessing import fill_nan
from overflight.schema.batch import Array, Mask, RecordBatch
from overflight.schema.fields import UnitEvidence
from overflight.schema.validation import RowError, build_row_errors

MAX_RATIO = 2.0  # of fuel_kg to the typical fuel, and of the typical fuel to fuel_kg
# Pounds among kg lie 2.2 times off, and the nearer of them are within MAX_RATIO. If enough ratios
# lie between MAX_RATIO and MAX_POUND_RATIO, the rows mix units, and MAX_MIXED_RATIO is the limit.
MAX_POUND_RATIO, MAX_MIXED_RATIO = 2.7, 1.5
MIN_MIXED_ROWS, MIN_MIXED_FRACTION = 3, 0.02
MAX_SPEED_KMH = 1500.0
TANK_MARGIN = 1.3  # some variants have auxiliary tanks
MAX_FUEL_KG = 300_000
MIN_KG_PER_KM = 0.02  # less than any aeroplane burns

# A type with no envelope is compared with its own other flights.
MIN_PEER_ROWS = 3
MAX_FIXED_KM = 400.0  # taxi, take-off and landing cost at most as much as this distance
MIN_KM_PER_MIN = 4.0

MILES = ("mi", "nm")
FUEL_UNITS = ("lb", "usgal", "t")
# Fewer rows may be outliers, so they do not overrule a header such as fuel_kg.
MIN_OVERRULING_ROWS = 3
MIN_FLEET_ROWS = 20  # for a difference as small as that between litres and kg
MIN_ROUTE_KM = 50.0  # on a shorter route, the procedures decide the distance flown
MAX_GROUND_MIN = 25.0  # a flight time may be a block time
MIN_TIME_SPREAD_MIN = 20.0  # between the shorter and the longer flights, to estimate a slope
MIN_PAYLOAD_KG_PER_PASSENGER = 75.0
MAX_PAYLOAD_KG_PER_PASSENGER = 175.0  # on a narrow-body that is at least half full
MAX_NARROW_BODY_SEATS = 300

TIME_TOO_SHORT = Message("flight_time_too_short", "is too short for the distance")
FUEL_TOO_LOW = Message("fuel_too_low", "is implausibly low for this type and distance")
FUEL_TOO_HIGH = Message("fuel_too_high", "is implausibly high for this type and distance")


def find_training_outliers(rows: RecordBatch) -> list[RowError]:
    """Return an error for each impossible flight_time_min and each implausible fuel_kg."""
    shortest_km, longest_km = _compute_distance_range_km(rows)
    is_too_fast = shortest_km > MAX_SPEED_KMH * rows["flight_time_min"] / 60
    return [
        *build_row_errors(is_too_fast, rows, "flight_time_min", TIME_TOO_SHORT),
        *_find_outliers(rows, shortest_km, longest_km, None),
    ]


def find_fuel_outliers(rows: RecordBatch, predicted_kg: Array | None = None) -> list[RowError]:
    """Return an error for each implausible fuel_kg.

    `predicted_kg` is a model's estimate for each row. It is used for the types with no envelope.
    """
    if not rows.is_present("fuel_kg").any():
        return []
    return _find_outliers(rows, *_compute_distance_range_km(rows), predicted_kg)


def _compute_distance_range_km(rows: RecordBatch) -> tuple[Array, Array]:
    """Return the smaller and the larger of distance_km and the distance between the airports."""
    route_km = compute_route_km(rows)
    return np.fmin(rows["distance_km"], route_km), np.fmax(rows["distance_km"], route_km)


def _find_outliers(
    rows: RecordBatch, shortest_km: Array, longest_km: Array, predicted_kg: Array | None
) -> list[RowError]:
    fuel_kg, envelopes = rows["fuel_kg"], get_envelopes(rows["aircraft_type"])
    timed_km = compute_timed_distance_km(envelopes, rows["flight_time_min"])
    # A flight time accounts for holding. It does not lower the limit: a track may be truncated.
    low_kg = compute_typical_fuel_kg(envelopes, fill_nan(shortest_km, fill_nan(timed_km, 0.0)))
    high_kg = compute_typical_fuel_kg(envelopes, np.fmax(longest_km, timed_km))
    if predicted_kg is not None:
        low_kg, high_kg = fill_nan(low_kg, predicted_kg), fill_nan(high_kg, predicted_kg)
    if (unlisted := np.isnan(low_kg)).any():
        length_km = np.fmax(longest_km, MIN_KM_PER_MIN * rows["flight_time_min"])
        peer_low_kg, peer_high_kg = _estimate_from_peers(rows, length_km, unlisted)
        low_kg, high_kg = fill_nan(low_kg, peer_low_kg), fill_nan(high_kg, peer_high_kg)
    with np.errstate(divide="ignore"):
        is_too_low = _exceeds_limit(low_kg / fuel_kg) | (fuel_kg < MIN_KG_PER_KM * shortest_km)
    is_too_high = _exceeds_limit(fuel_kg / high_kg)
    is_too_high |= fuel_kg > np.fmin(TANK_MARGIN * envelopes.max_fuel_kg, MAX_FUEL_KG)
    return [
        *build_row_errors(is_too_low, rows, "fuel_kg", FUEL_TOO_LOW),
        *build_row_errors(is_too_high, rows, "fuel_kg", FUEL_TOO_HIGH),
    ]


def _exceeds_limit(ratios: Array) -> Mask:
    pound_count = np.count_nonzero((ratios > MAX_RATIO) & (ratios < MAX_POUND_RATIO))
    min_count = max(MIN_MIXED_ROWS, MIN_MIXED_FRACTION * np.count_nonzero(ratios > 0))
    return ratios > (MAX_MIXED_RATIO if pound_count >= min_count else MAX_RATIO)


def _estimate_from_peers(rows: RecordBatch, length_km: Array, selected: Mask) -> Array:
    """Return (2, rows): the lower and the higher fuel that the type's other flights suggest.

    One estimate is proportional to `length_km`, and the other has the largest fixed part.
    """
    estimates_kg = np.full((2, len(rows)), np.nan)
    indices = np.flatnonzero(selected & (length_km > 0) & rows.is_present("fuel_kg"))
    peer_indices: dict[str, list[int]] = {}
    for index, name in zip(indices.tolist(), rows["aircraft_type"][indices].tolist(), strict=True):
        peer_indices.setdefault(name, []).append(index)
    for peers in peer_indices.values():
        if len(peers) >= MIN_PEER_ROWS:
            lengths_km = length_km[peers] + np.array([[0.0], [MAX_FIXED_KM]])
            kg_per_km = np.median(rows["fuel_kg"][peers] / lengths_km, axis=1, keepdims=True)
            estimates_kg[:, peers] = np.sort(kg_per_km * lengths_km, axis=0)
    return estimates_kg


@dataclass(frozen=True)
class _Misfit:
    """The median of the rows' log ratios, scaled so that it is 1 at `low` and at `high`."""

    compute_ratios: Callable[[RecordBatch], Array]
    low: float
    high: float
    min_row_count: int = 1
    max_row_count: float = np.inf

    def __call__(self, rows: RecordBatch) -> float:
        with np.errstate(all="ignore"):
            logs = np.log(self.compute_ratios(rows))
            misfits = np.maximum(logs / np.log(self.low), logs / np.log(self.high))
        misfits = misfits[np.isfinite(logs)]
        is_applicable = self.min_row_count <= len(misfits) <= self.max_row_count
        return float(np.median(misfits)) if is_applicable else np.nan


def _declare_evidence(
    field_name: str,
    units: tuple[str, ...],
    compute_ratios: Callable[[RecordBatch], Array],
    limits: tuple[float, float],
    description: Message,
) -> tuple[UnitEvidence, UnitEvidence]:
    """Return the evidence for a few rows, and for enough rows to overrule the field's own name."""
    few = _Misfit(compute_ratios, *limits, max_row_count=MIN_OVERRULING_ROWS - 1)
    many = _Misfit(compute_ratios, *limits, min_row_count=MIN_OVERRULING_ROWS)
    return (
        UnitEvidence((field_name,), units, few, description),
        UnitEvidence((field_name,), units, many, description, overrules_header=True),
    )


def _compute_route_ratios(rows: RecordBatch) -> Array:
    if not rows.is_present("distance_km").any():
        return rows["distance_km"]
    route_km = compute_route_km(rows)
    return np.where(route_km > MIN_ROUTE_KM, rows["distance_km"] / route_km, np.nan)


def _compute_time_ratios(rows: RecordBatch) -> Array:
    envelopes = get_envelopes(rows["aircraft_type"])
    return rows["flight_time_min"] / compute_typical_minutes(envelopes, select_distance_km(rows))


def _compute_time_slope_ratios(rows: RecordBatch) -> Array:
    """Return the flight time against the typical one, discounting any time on the ground.

    It is the slope between the shorter and the longer flights, if their distances differ enough.
    """
    typical_min = compute_typical_minutes(get_envelopes(rows["aircraft_type"]), rows["distance_km"])
    minutes = np.column_stack([typical_min, rows["flight_time_min"]])
    minutes = minutes[np.isfinite(minutes).all(axis=1) & np.isnan(compute_route_km(rows))]
    typical_min, actual_min = minutes.T
    ratios = np.maximum((actual_min - MAX_GROUND_MIN) / typical_min, 1.0)
    if len(minutes) < MIN_FLEET_ROWS:
        return ratios
    shorter, _, longer = np.array_split(minutes[typical_min.argsort()], 3)
    typical_spread, actual_spread = np.median(longer, axis=0) - np.median(shorter, axis=0)
    if typical_spread < MIN_TIME_SPREAD_MIN:
        return ratios
    # Winds can steepen the slope, but they do not also lengthen most flights.
    return np.maximum(np.minimum(actual_spread / typical_spread, actual_min / typical_min), 1.0)


def _compute_fuel_ratios(rows: RecordBatch) -> Array:
    """Return fuel_kg against the typical fuel for the distance and the flight time."""
    envelopes = get_envelopes(rows["aircraft_type"])
    planned_kg = compute_typical_fuel_kg(envelopes, select_distance_km(rows))
    timed_km = compute_timed_distance_km(envelopes, rows["flight_time_min"])
    timed_kg = compute_typical_fuel_kg(envelopes, timed_km)
    time_factor = fill_nan(timed_kg / planned_kg, 1.0).clip(MIN_TIME_FACTOR, MAX_TIME_FACTOR)
    ratios = rows["fuel_kg"] / fill_nan(planned_kg * time_factor**TIME_WEIGHT, timed_kg)
    if "count" not in rows:
        return ratios
    # The total of a row's flights is not in another unit: `flight_estimates` reports it.
    per_flight = ratios / rows["count"]
    return np.where(abs(np.log(per_flight)) < abs(np.log(ratios)), per_flight, ratios)


def _compute_distance_fuel_ratios(rows: RecordBatch) -> Array:
    """Return fuel_kg against the typical fuel for the distance, unless the flight time is lower."""
    untimed = rows.replace(flight_time_min=np.full(len(rows), np.nan))
    ratios = np.minimum(_compute_fuel_ratios(untimed), fill_nan(_compute_time_ratios(rows), np.inf))
    return np.maximum(ratios, 1.0)


def _compute_takeoff_ratios(rows: RecordBatch) -> Array:
    envelopes = get_envelopes(rows["aircraft_type"])
    return _compare_with_range(
        rows["takeoff_mass_kg"], envelopes.empty_kg, envelopes.max_takeoff_kg
    )


def _compute_payload_ratios(rows: RecordBatch) -> Array:
    envelopes = get_envelopes(rows["aircraft_type"])
    seats, passengers = envelopes.max_seats, rows["passengers"]
    has_little_cargo = (seats < MAX_NARROW_BODY_SEATS) & (2 * passengers > seats)
    cabin_kg = np.where(has_little_cargo, MAX_PAYLOAD_KG_PER_PASSENGER * passengers, np.inf)
    max_payload_kg = np.minimum(compute_max_payload_kg(envelopes), cabin_kg)
    min_payload_kg = fill_nan(MIN_PAYLOAD_KG_PER_PASSENGER * passengers, 0.0)
    return _compare_with_range(rows["payload_kg"], min_payload_kg, max_payload_kg)


def _compute_altitude_ratios(rows: RecordBatch) -> Array:
    if not rows.is_present("cruise_altitude_m").any():
        return rows["cruise_altitude_m"]
    lowest_m = compute_min_cruise_altitude_m(select_distance_km(rows))
    ceiling_m = get_envelopes(rows["aircraft_type"]).ceiling_m
    return _compare_with_range(rows["cruise_altitude_m"], lowest_m, ceiling_m)


def _compare_with_range(values: Array, low: Array, high: Array) -> Array:
    """Return 1 for a value within the range, and otherwise its ratio to the nearer end."""
    return values / np.clip(values, low, high)


_ROUTE_EVIDENCE = Message("route_evidence", "the distance between the airports")
_TIME_EVIDENCE = Message("time_evidence", "the flight time")
_DISTANCE_EVIDENCE = Message("distance_evidence", "the distance")
_MASS_EVIDENCE = Message("mass_evidence", "these types' masses")
_PAYLOAD_EVIDENCE = Message("payload_evidence", "what these types can carry")
_CEILING_EVIDENCE = Message("ceiling_evidence", "the distance and these types' ceilings")
_FUEL_EVIDENCE = Message("fuel_evidence", "the fuel")
_TYPICAL_FUEL = Message(
    "typical_fuel_evidence", "the fuel that these aircraft burn on such flights"
)

REQUEST_UNIT_EVIDENCE = (
    # A distance flown may exceed the great circle.
    *_declare_evidence(
        "distance_km",
        MILES,
        _compute_route_ratios,
        (0.9, 1.35),
        _ROUTE_EVIDENCE,
    ),
    UnitEvidence(
        ("distance_km",), MILES, _Misfit(_compute_time_slope_ratios, 0.5, 1.3), _TIME_EVIDENCE
    ),
    *_declare_evidence(
        "flight_time_min", ("h", "s"), _compute_time_ratios, (0.4, 2.5), _DISTANCE_EVIDENCE
    ),
    *_declare_evidence(
        "takeoff_mass_kg", ("lb", "t"), _compute_takeoff_ratios, (0.8, 1.1), _MASS_EVIDENCE
    ),
    *_declare_evidence(
        "payload_kg",
        ("lb", "t"),
        _compute_payload_ratios,
        (0.85, 1.05),
        _PAYLOAD_EVIDENCE,
    ),
    *_declare_evidence(
        "cruise_altitude_m",
        ("FL", "ft", "km"),
        _compute_altitude_ratios,
        (0.5, 1.1),
        _CEILING_EVIDENCE,
    ),
)
FUEL_UNIT_EVIDENCE = (
    UnitEvidence(("fuel_kg",), FUEL_UNITS, _Misfit(_compute_fuel_ratios, 0.6, 1.6), _TYPICAL_FUEL),
    # Trip fuel in pounds is about 1.87 times the typical fuel from gate to gate.
    UnitEvidence(
        ("fuel_kg",),
        FUEL_UNITS,
        _Misfit(_compute_fuel_ratios, 0.5, 1.75, MIN_OVERRULING_ROWS),
        _TYPICAL_FUEL,
        overrules_header=True,
    ),
    UnitEvidence(
        ("fuel_kg",), ("L",), _Misfit(_compute_fuel_ratios, 0.1, 1.2, MIN_FLEET_ROWS), _TYPICAL_FUEL
    ),
    # With no airports, the fuel shows that the distances are too short.
    *_declare_evidence(
        "distance_km", MILES, _compute_distance_fuel_ratios, (0.5, 1.6), _FUEL_EVIDENCE
    ),
    UnitEvidence(
        ("distance_km",),
        MILES,
        _Misfit(_compute_distance_fuel_ratios, 0.5, 1.3, MIN_FLEET_ROWS),
        _FUEL_EVIDENCE,
    ),
)
