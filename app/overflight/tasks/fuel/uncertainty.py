"""Interval widths, and warnings for requests that are implausible or unlike the training rows."""

import math
from functools import partial, reduce
from operator import or_

import numpy as np

from overflight.aviation.performance import envelopes
from overflight.aviation.performance.aircraft_types import MEASURED_FACTORS
from overflight.aviation.performance.routes import AIRPORT_FIELDS
from overflight.errors import Message
from overflight.estimators.conformal import NORMAL_90
from overflight.estimators.inference.error_scale import ErrorScaleParameters
from overflight.estimators.inference.random_effects import build_term
from overflight.schema.batch import Array, Mask, build_object_array
from overflight.tasks.fuel.features import Flights
from overflight.tasks.fuel.parameters import EncoderParameters, TrainingCoverage

# Standard deviations are of log fuel.
# Fitted: the physics' errors on the flights of 2017 that Brazilian airlines reported to ANAC.
PHYSICS_SD, TIMED_PHYSICS_SD = 0.105, 0.09  # at REFERENCE_KM
PHYSICS_SD_SLOPE = -0.25  # of log sd against log distance, within PHYSICS_LOG_KM_RANGE
PHYSICS_LOG_KM_RANGE = (math.log(150), math.log(2500))
REFERENCE_KM = 700.0
# Round figures for what calibration cannot measure.
NEW_TYPE_SD = 0.07
SUBSTITUTE_TYPE_SD = 0.15
NEW_VALUE_SD = 0.02
EXTRAPOLATION_SD = 0.1  # per factor of e beyond the type's training distances
MAX_EXTRAPOLATION = 2.0  # in log distance: the interval widens no further
IMPLAUSIBLE_SD = 0.15

# What the size of a trained model's error depends on. A missing field cannot lower it.
_MISSING_COLUMNS = ("missing_masses", "no_route", "no_headwind", "no_altitude")
_term = partial(build_term, ("type", "airline", "route", "hour", "log_km", *_MISSING_COLUMNS))
ERROR_SCALE_TERMS = (
    *(_term(name) for name in ("type", "airline", "route", "hour")),
    _term(slope="log_km", penalty=5.0),
    *(_term(slope=name, lower=0.0, penalty=5.0) for name in _MISSING_COLUMNS),
)

RANGE_CHECKED_FIELDS = (
    "payload_kg", "takeoff_mass_kg", "passengers", "cruise_altitude_m", "headwind_mps",
    "aircraft_age_years",
)  # fmt: skip
MIN_TYPE_FLIGHTS = 10
DISTANCE_MARGIN = 0.1  # in log distance
MIN_TIME_RATIO, MAX_TIME_RATIO = 0.7, 2.0  # of the flight time to the typical one
TAKEOFF_MARGIN = 1.1  # times the maximum take-off mass, for a mass that is derived from the load
VARIANT_MARGIN = 1.03  # times the maximum take-off mass or the fuel capacity
SEAT_MARGIN = 1.15  # for denser cabins, and infants
SURPLUS_KM, SURPLUS_FRACTION = 50.0, 0.3  # a distance may exceed the airports' by their sum
SHORTFALL_KM, SHORTFALL_FRACTION = 15.0, 0.1  # and fall short of it by the sum of these

LIMIT_WARNINGS = (  # in the order of the limits in `RequestChecker`
    Message(
        "required_mass_above_limit",
        "the distance and the load need more than this type's maximum take-off mass",
    ),
    Message(
        "takeoff_mass_above_limit", "takeoff_mass_kg is above this type's maximum take-off mass"
    ),
    Message("fuel_above_capacity", "the flight needs more fuel than this type's tanks hold"),
    Message("payload_above_limit", "payload_kg is more than this type can carry"),
    Message("passengers_above_limit", "passengers is more than this type has seats for"),
    Message("altitude_above_ceiling", "cruise_altitude_m is above this type's ceiling"),
)
LOW_ALTITUDE = Message("altitude_too_low", "cruise_altitude_m is implausibly low for the distance")
LOW_MASS = Message(
    "takeoff_mass_too_low", "takeoff_mass_kg is too low for this type to fly this far"
)
TIME_MISMATCH = Message("flight_time_mismatch", "flight_time_min does not fit the distance")
DISTANCE_MISMATCH = Message(
    "distance_mismatch", "distance_km is far from the distance between origin and destination"
)
SUBSTITUTE_TYPE = Message(
    "substitute_type", "aircraft_type has no performance data: a substitute type is used"
)
NEW_TYPE = Message(
    "untrained_aircraft_type",
    "aircraft_type is not in the training data: the prediction relies on the physics",
)
RARE_TYPE = Message(
    "rare_aircraft_type",
    "aircraft_type has under {count} training flights: the prediction relies on the physics",
    count=MIN_TYPE_FLIGHTS,
)
EXTRAPOLATED_DISTANCE = Message(
    "extrapolated_distance",
    "distance_km is outside this type's training flights: the prediction relies on the physics",
)
UNKNOWN_AIRPORTS = {
    field: Message(
        "unknown_airport",
        "{field} is not a known IATA or ICAO airport code, so distance_km is used alone",
        field=field,
    )
    for field in AIRPORT_FIELDS
}
NEW_ROUTE, NEW_AIRLINE, NEW_TAIL = (
    Message("untrained_category", "{field} is not in the training data", field=field)
    for field in ("route", "airline", "tail")
)


def build_error_scale_matrix(flights: Flights) -> Array:
    """Return (flights, columns) for `ERROR_SCALE_TERMS`."""
    columns = (
        flights.type_code, flights.airline_code, flights.route_code, flights.hour_code,
        flights.log_km, flights.missing_mass_count, ~flights.has_route,
        np.isnan(flights.rows["headwind_mps"]), np.isnan(flights.rows["cruise_altitude_m"]),
    )  # fmt: skip
    return np.array(columns).T


def compute_half_width(
    error_scale: ErrorScaleParameters | None,
    flights: Flights,
    model_variance: Array,
    extra_variance: Array,
) -> Array:
    """Return the half-width of each flight's 90 % interval in log fuel.

    With no `error_scale`, it is that of the physics. `extra_variance` is from `check_requests`.
    """
    if error_scale is None:
        sd = np.where(flights.rows.is_present("flight_time_min"), TIMED_PHYSICS_SD, PHYSICS_SD)
        log_ratio = flights.log_km.clip(*PHYSICS_LOG_KM_RANGE) - math.log(REFERENCE_KM)
        sd *= np.exp(PHYSICS_SD_SLOPE * log_ratio)
        return NORMAL_90 * np.sqrt(sd * sd + model_variance + extra_variance)
    half_width = error_scale.predict_half_width(build_error_scale_matrix(flights), model_variance)
    return np.sqrt(half_width * half_width + NORMAL_90**2 * extra_variance)


def compute_training_coverage(flights: Flights, type_count: int) -> TrainingCoverage:
    """Return the counts and ranges of the training `flights`."""
    log_km_range, rows = np.full((2, type_count), np.nan), flights.rows
    np.fmin.at(log_km_range[0], flights.type_code, flights.log_km)
    np.fmax.at(log_km_range[1], flights.type_code, flights.log_km)
    field_ranges = {
        name: (float(np.nanmin(rows[name])), float(np.nanmax(rows[name])))
        for name in RANGE_CHECKED_FIELDS
        if rows.is_present(name).any()
    }
    flight_counts = np.bincount(flights.type_code, minlength=type_count)
    return TrainingCoverage(flight_counts, log_km_range, field_ranges)


class RequestChecker:
    """Compares requests with the types' envelopes and with the training rows."""

    def __init__(self, encoder: EncoderParameters, coverage: TrainingCoverage) -> None:
        types, counts = encoder.types, coverage.flight_counts
        self._encoder, self._is_trained = encoder, bool(counts.any())
        limits = envelopes.get_envelopes(build_object_array(types))
        self._has_masses = np.isin(types, encoder.tables.types)  # not those of a substitute
        self._has_envelope = ~np.isnan(limits.max_takeoff_kg)
        self._limits = np.array(  # NaN for a type with no envelope
            [
                np.where(self._has_masses, TAKEOFF_MARGIN * limits.max_takeoff_kg, np.nan),
                VARIANT_MARGIN * limits.max_takeoff_kg,
                VARIANT_MARGIN * limits.max_fuel_kg,
                envelopes.compute_max_payload_kg(limits),
                SEAT_MARGIN * limits.max_seats,
                envelopes.CEILING_MARGIN_M + limits.ceiling_m,
            ]
        )
        is_in_openap = np.isin(types, encoder.tables.openap_types)
        self._is_new, self._is_rare = counts == 0, (counts > 0) & (counts < MIN_TYPE_FLIGHTS)
        self._is_substituted = ~is_in_openap & self._is_new
        type_sd = np.where(is_in_openap, NEW_TYPE_SD, SUBSTITUTE_TYPE_SD)
        if not self._is_trained:  # PHYSICS_SD was measured on these types
            type_sd[np.isin(types, list(MEASURED_FACTORS))] = 0.0
        self._type_variance = (type_sd / (1 + counts)) ** 2
        self._min_log_km, self._max_log_km = coverage.log_km_range
        self._range_checks = [
            (_build_range_warning(field, low, high), field, low, high)
            for field, (low, high) in coverage.field_ranges.items()
        ]

    def check_requests(self, flights: Flights) -> tuple[dict[Message, Mask], Array]:
        """Return the warnings with their rows, and the variance of log fuel that they add."""
        rows, types, warnings = flights.rows, flights.type_code, self._find_implausible(flights)
        variance = self._type_variance[types] + IMPLAUSIBLE_SD**2 * reduce(or_, warnings.values())
        warnings[SUBSTITUTE_TYPE] = self._is_substituted[types]
        if np.count_nonzero(flights.has_route) < len(flights):
            airport_codes = flights.origin_code, flights.destination_code
            for field, codes in zip(AIRPORT_FIELDS, airport_codes, strict=True):
                if np.count_nonzero(rows[field]):
                    warnings[UNKNOWN_AIRPORTS[field]] = (codes < 0) & rows.is_present(field)
        if not self._is_trained:
            return warnings, variance

        below = self._min_log_km[types] - flights.log_km
        extrapolation = np.fmax(np.maximum(below, flights.log_km - self._max_log_km[types]), 0.0)
        new_values = self._find_new_values(flights)
        variance += (EXTRAPOLATION_SD * np.minimum(extrapolation, MAX_EXTRAPOLATION)) ** 2
        variance += NEW_VALUE_SD**2 * np.add.reduce(list(new_values.values()))
        warnings |= new_values
        warnings[NEW_TYPE] = self._is_new[types]
        warnings[RARE_TYPE] = self._is_rare[types]
        warnings[EXTRAPOLATED_DISTANCE] = extrapolation > DISTANCE_MARGIN
        return warnings, variance

    def _find_new_values(self, flights: Flights) -> dict[Message, Mask]:
        """Return the values that the training rows lack, in the fields that they have."""
        rows, warnings = flights.rows, {}
        if len(self._encoder.route_keys):
            warnings[NEW_ROUTE] = (flights.route_code < 0) & flights.has_route
        if self._encoder.airlines:
            warnings[NEW_AIRLINE] = (flights.airline_code < 0) & rows.is_present("airline")
        if self._encoder.tails:
            warnings[NEW_TAIL] = (flights.tail_code < 0) & rows.is_present("tail")
        for warning, field, low, high in self._range_checks:
            warnings[warning] = (rows[field] < low) | (rows[field] > high)
        return warnings

    def _find_implausible(self, flights: Flights) -> dict[Message, Mask]:
        rows, physics, types = flights.rows, flights.physics, flights.type_code
        distance_km, route_km = flights.routes.distance_km, flights.routes.route_km
        warnings: dict[Message, Mask] = {}
        values = (
            physics.takeoff_kg, rows["takeoff_mass_kg"], physics.fuel_kg, rows["payload_kg"],
            rows["passengers"], rows["cruise_altitude_m"],
        )  # fmt: skip
        if np.count_nonzero(is_exceeded := np.array(values) > self._limits.take(types, axis=1)):
            warnings.update(zip(LIMIT_WARNINGS, is_exceeded, strict=True))
        if np.count_nonzero(rows.is_present("cruise_altitude_m")):
            lowest_m = envelopes.compute_min_cruise_altitude_m(distance_km)
            is_low = rows["cruise_altitude_m"] < lowest_m
            warnings[LOW_ALTITUDE] = is_low & self._has_envelope[types]
        warnings[LOW_MASS] = self._has_masses[types] & (physics.load == 0)
        time_ratio = rows["flight_time_min"] / physics.typical_min
        warnings[TIME_MISMATCH] = (time_ratio < MIN_TIME_RATIO) | (time_ratio > MAX_TIME_RATIO)
        is_too_long = distance_km > SURPLUS_KM + (1 + SURPLUS_FRACTION) * route_km
        is_too_long &= route_km > 0  # a round trip may have any length
        is_too_short = distance_km < (1 - SHORTFALL_FRACTION) * route_km - SHORTFALL_KM
        warnings[DISTANCE_MISMATCH] = is_too_long | is_too_short
        return warnings


def _build_range_warning(field: str, low: float, high: float) -> Message:
    template = "{field} is outside the training data's range, {low:.6g} to {high:.6g}"
    return Message("outside_training_range", template, field=field, low=low, high=high)
