"""Fuel from physics alone: precomputed missions, stored as tables and interpolated.

Every estimate is non-decreasing in the distance and in each kind of mass. The trained model
inherits that guarantee.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from overflight.aviation.performance.aircraft_types import FUEL_FACTORS, SCALED_TYPES
from overflight.aviation.performance.mission import (
    Aircraft,
    load_openap_aircraft,
    simulate_missions,
)
from overflight.aviation.performance.routes import Routes
from overflight.estimators.preprocessing import fill_nan
from overflight.schema.batch import Array, RecordBatch

# The distance flown, from the great circle: equation 6 of Seymour, Held, Georges and Boulouchos,
# "Fuel Estimation in Air Transportation" (2020).
DETOUR_FACTOR = 1.0387
DETOUR_KM = 40.5

# Round figures, not fitted.
PASSENGER_KG = 100.0  # with baggage
LOAD_FACTOR = 0.8
UNBURNT_FRACTION = 0.11  # reserves, crew and catering, as a fraction of the empty mass
GLIDE_RATIO = 17.0  # landing a metre higher than the start costs as much as flying this many
SOUND_MPS = 295.0  # at cruise altitudes
TIME_WEIGHT = 0.75  # of a known flight time; the distance has the rest
# Limits on a flight time's effect on the fuel: a track may be truncated, or a clock wrong.
MIN_TIME_FACTOR, MAX_TIME_FACTOR = 0.75, 3.0
SIZE_KM = 1000.0  # an airframe's size is its fuel for an empty flight of this length


class PhysicsEstimate(NamedTuple):
    """One value per flight. Fuel is from gate to gate."""

    fuel_kg: Array  # the weighted geometric mean of the next two
    planned_kg: Array  # from the distance
    timed_kg: Array  # from the flight time, or else `planned_kg`
    typical_kg: Array  # `planned_kg` at a typical load
    takeoff_kg: Array
    empty_kg: Array
    load: Array  # the landing mass above the empty mass, as a fraction of the empty mass
    log_size: Array  # see `SIZE_KM`
    typical_min: Array  # the time in the air for the distance


class _AxisPosition(NamedTuple):
    knot: Array  # the index of the knot below
    fraction: Array  # of the way to the next knot


class _Axis:
    def __init__(self, knots: Array) -> None:
        self._knots, self._indices = knots, np.arange(len(knots), dtype=float)
        self._max_position = np.nextafter(len(knots) - 1, 0)  # so that there is a next knot

    def locate_values(self, values: Array) -> _AxisPosition:
        """Values beyond the knots are at the nearer end, and missing values at the last."""
        position = np.fmin(np.interp(values, self._knots, self._indices), self._max_position)
        index = position.astype(np.intp)
        return _AxisPosition(index, position - index)


class _InterpolationTable:
    """A table of (airframes, altitude caps, knots, quantities), interpolated bilinearly."""

    def __init__(self, table: Array, knots: Array) -> None:
        airframe_count, cap_count, knot_count, quantity_count = table.shape
        self._axis = _Axis(knots)
        self._cells = table.reshape(-1, quantity_count).T.copy()
        self._offsets = knot_count * np.arange(airframe_count * cap_count).reshape(-1, cap_count)

    def interpolate(self, airframe: Array, cap: _AxisPosition | None, values: Array) -> Array:
        """Return (quantities, rows). With no `cap`, all flights have the highest."""
        position = self._axis.locate_values(values)

        def interpolate_at_cap(cap_index: Array | int) -> Array:
            cell = self._offsets[airframe, cap_index] + position.knot
            before, after = self._cells.take(cell, axis=1), self._cells.take(cell + 1, axis=1)
            return before + position.fraction * (after - before)

        if cap is None:
            return interpolate_at_cap(-1)
        low, high = interpolate_at_cap(cap.knot), interpolate_at_cap(cap.knot + 1)
        return low + cap.fraction * (high - low)


@dataclass(frozen=True)
class FuelTables:
    """Missions by airframe and altitude cap, and by air distance or minutes in the air.

    A cell holds the airborne fuel in kg when landing empty, and the extra fuel per kg of load.
    A cell of `by_distance` also holds the minutes. An airframe is an index into `types`.
    """

    types: tuple[str, ...]
    openap_types: tuple[str, ...]  # the others are scaled from these
    caps_m: Array
    air_km: Array
    minutes: Array
    by_distance: Array  # (airframes, caps, distances, 3)
    by_time: Array  # (airframes, caps, minutes, 2)
    empty_kg: Array  # (airframes,), like the rest
    seats: Array
    taxi_kg: Array
    mach: Array

    def estimate_fuel(self, airframe: Array, rows: RecordBatch, routes: Routes) -> PhysicsEstimate:
        """Return the estimates for `rows`, which have the columns of a fuel request."""
        empty_kg, taxi_kg = self.empty_kg[airframe], self.taxi_kg[airframe]
        typical_payload_kg = LOAD_FACTOR * PASSENGER_KG * self.seats[airframe]
        unburnt_kg = UNBURNT_FRACTION * empty_kg
        payload_kg = fill_nan(rows["payload_kg"], PASSENGER_KG * rows["passengers"])
        stated_load_kg = fill_nan(payload_kg, typical_payload_kg) + unburnt_kg
        has_takeoff_mass = rows.is_present("takeoff_mass_kg")

        def compute_load_kg(base_kg: Array, slope: Array) -> Array:
            """Return the landing mass above the empty mass. A take-off mass has precedence."""
            if not np.count_nonzero(has_takeoff_mass):
                return stated_load_kg
            load_kg = (rows["takeoff_mass_kg"] - empty_kg - base_kg) / (1 + slope)
            return np.where(has_takeoff_mass, np.maximum(load_kg, 0.0), stated_load_kg)

        cap = None
        if np.count_nonzero(rows.is_present("cruise_altitude_m")):
            cap = self._cap_axis.locate_values(rows["cruise_altitude_m"])
        air_km = _compute_air_km(SOUND_MPS * self.mach[airframe], rows, routes)
        base_kg, slope, typical_min = self._distance_table.interpolate(airframe, cap, air_km)
        load_kg = compute_load_kg(base_kg, slope)
        airborne_kg = base_kg + slope * load_kg
        typical_kg = taxi_kg + base_kg + slope * (typical_payload_kg + unburnt_kg)
        fuel_kg = timed_kg = planned_kg = taxi_kg + airborne_kg
        if np.count_nonzero(has_time := rows.is_present("flight_time_min")):
            base_kg, slope = self._time_table.interpolate(airframe, cap, rows["flight_time_min"])
            factor = (taxi_kg + base_kg + slope * compute_load_kg(base_kg, slope)) / planned_kg
            factor = np.where(has_time, factor.clip(MIN_TIME_FACTOR, MAX_TIME_FACTOR), 1.0)
            timed_kg, fuel_kg = planned_kg * factor, planned_kg * factor**TIME_WEIGHT
        return PhysicsEstimate(
            fuel_kg=fuel_kg,
            planned_kg=planned_kg,
            timed_kg=timed_kg,
            typical_kg=typical_kg,
            takeoff_kg=fill_nan(rows["takeoff_mass_kg"], empty_kg + load_kg + airborne_kg),
            empty_kg=empty_kg,
            load=load_kg / empty_kg,
            log_size=self._log_sizes[airframe],
            typical_min=typical_min,
        )

    @cached_property
    def _cap_axis(self) -> _Axis:
        return _Axis(self.caps_m)

    @cached_property
    def _distance_table(self) -> _InterpolationTable:
        return _InterpolationTable(self.by_distance, self.air_km)

    @cached_property
    def _time_table(self) -> _InterpolationTable:
        return _InterpolationTable(self.by_time, self.minutes)

    @cached_property
    def _log_sizes(self) -> Array:
        airframes = np.arange(len(self.types))
        base_kg = self._distance_table.interpolate(airframes, None, np.array([SIZE_KM]))[0]
        return np.log(self.taxi_kg + base_kg)


@cache
def build_fuel_tables() -> FuelTables:
    """Return the tables of OpenAP's types and of `SCALED_TYPES`."""
    openap = load_openap_aircraft()
    fleet = openap | {
        name: openap[source].scale_to_mass(empty_kg)
        for name, (source, empty_kg) in SCALED_TYPES.items()
    }
    caps_m = np.arange(1000.0, 13_001.0, 1500.0)
    air_km = np.append(0.0, np.geomspace(30, 50_000, 56))
    minutes = np.append(0.0, np.geomspace(6, 1500, 48))
    tables = [
        _tabulate_missions(aircraft, FUEL_FACTORS.get(name, 1.0), caps_m, air_km, minutes)
        for name, aircraft in fleet.items()
    ]
    return FuelTables(
        types=tuple(fleet),
        openap_types=tuple(openap),
        caps_m=caps_m,
        air_km=air_km,
        minutes=minutes,
        by_distance=np.array([by_distance for by_distance, _ in tables]),
        by_time=np.array([by_time for _, by_time in tables]),
        empty_kg=np.array([aircraft.empty_kg for aircraft in fleet.values()]),
        seats=np.array([aircraft.seats for aircraft in fleet.values()]),
        taxi_kg=np.array([aircraft.taxi_kg for aircraft in fleet.values()]),
        mach=np.array([aircraft.mach for aircraft in fleet.values()]),
    )


def _tabulate_missions(
    aircraft: Aircraft, factor: float, caps_m: Array, air_km: Array, minutes: Array
) -> tuple[Array, Array]:
    base_kg, _ = simulate_missions(aircraft, air_km, aircraft.empty_kg, caps_m)
    loaded_kg, flown_min = simulate_missions(aircraft, air_km, aircraft.max_landing_kg, caps_m)
    slope = (loaded_kg - base_kg) / (aircraft.max_landing_kg - aircraft.empty_kg)
    cells = np.stack([factor * base_kg, factor * np.maximum(slope, 0), flown_min], axis=-1)
    by_distance = np.maximum.accumulate(cells, axis=1)
    by_time = [[np.interp(minutes, cap[:, 2], cap[:, i]) for i in (0, 1)] for cap in by_distance]
    return by_distance, np.swapaxes(by_time, 1, 2)


def _compute_air_km(cruise_mps: Array, rows: RecordBatch, routes: Routes) -> Array:
    ground_km = DETOUR_FACTOR * routes.distance_km + DETOUR_KM
    headwind_mps = fill_nan(rows["headwind_mps"], fill_nan(routes.typical_headwind_mps, 0.0))
    climb_km = GLIDE_RATIO / 1000 * fill_nan(routes.elevation_gain_m, 0.0)
    return ground_km * cruise_mps / (cruise_mps - headwind_mps) + climb_km
