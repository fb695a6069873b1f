"""Doc 29 for one event, of which only the closest approach is known.

The height determines the phase of flight, and so the thrust and the speed. Each type's NPD curves
are tabulated by height and distance once; the tables are plain data, stored in every model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from overflight.aviation.acoustics import doc29
from overflight.aviation.acoustics.anp import METRICS, OPERATIONS, Aircraft, load_fleet
from overflight.estimators.preprocessing import fill_nan
from overflight.schema.batch import Array
from overflight.schema.units import KNOT_MPS

# The phases: on the runway, just off it, the initial climb or final approach, thrust cutback,
# acceleration or joining the glide path, and flight at the 250 kt limit.
HEIGHTS_M = np.array([0.0, 15, 300, 450, 900, 1500, 3000])
CLIMB = 3  # the phase by which types are compared
JET_SPEEDS_KT = {
    "arrival": (80, 140, 140, 150, 180, 210, 250),
    "departure": (120, 160, 165, 165, 205, 250, 250),
}
PROPELLER_SPEED_FRACTION = 0.75
# Thrust on a 3° approach over maximum landing weight: the median of the ANP jets' own profiles.
APPROACH_THRUST_FRACTION = 0.072
# Airlines seldom use the full rated thrust. These are typical reductions, not fitted.
TAKEOFF_THRUST_FRACTION = 0.85
CLIMB_THRUST_FRACTION = 0.9
REVERSE_THRUST_DB = 5.0  # Doc 29's provisional increment for the landing roll

# The loss of an event's level for ten times the distance, without the air's absorption.
SPREADING_DB = {"epnl": 12.5, "sel": 12.5, "lamax": 20.0}
ANCHOR_M = 304.8  # curves are measured near here, and extended from there by calculation
# The minimum slope of a curve, in dB per decade of distance. A fitted correction may rise by this
# much before the level would increase with distance.
MIN_LOSS_DB = 12.0

MAX_DISTANCE_M = 50_000
DISTANCES_M = np.array([doc29.MIN_DISTANCE_M, *doc29.NPD_DISTANCES_M, MAX_DISTANCE_M])
LOG10_DISTANCES = np.log10(DISTANCES_M)
MIN_SPEED_MPS = 25.0
SINE_STEPS = 8192  # the terms that vary with the elevation are tabulated, to 0.005 dB
STANDARD_TEMPERATURE_C = 15.0
GENERIC_TYPE = "A320"  # the substitute for types that occur only in measurements
SEL, LAMAX = METRICS.index("sel"), METRICS.index("lamax")

# The fraction of the NPD tables' absorption that is applied: damp air absorbs less than their
# atmosphere. These are the only fitted constants of the level. `benchmarks/noise_starter.py` fits
# them to the earlier 70 % of a day and a half of Sensornet's events at Schiphol; EPNL, which was
# not measured there, takes SEL's. LAmax fits better still with less, but that is the monitors'
# background noise and not the air, so it is held at 0.4.
ABSORPTION_FRACTIONS = {"epnl": 0.6, "sel": 0.6, "lamax": 0.4}
STANDARD_ABSORPTION = dict.fromkeys(METRICS, 1.0)


@dataclass(frozen=True)
class SingleEventTables:
    """Doc 29 by aircraft type, as plain data that an artifact can hold."""

    curves_db: Array  # (types, operations, metrics, heights, distances), at 160 kt
    source_db: Array  # (types, operations): the SEL at `CLIMB`, by which types are compared
    speeds_mps: Array  # (types, operations, heights): typical ground speeds
    mountings: Array  # (types,): indices into `doc29.MOUNTINGS`


class SingleEvents(NamedTuple):
    """Closest approaches, as arrays (events,). `height_m` must not exceed `distance_m`."""

    aircraft_type: Array  # index into the `types` of `build_tables`
    operation: Array  # index into `OPERATIONS`
    distance_m: Array
    height_m: Array
    speed_mps: Array  # NaN selects the typical speed
    temperature_c: Array  # NaN selects `STANDARD_TEMPERATURE_C`


def build_tables(
    types: Sequence[str], absorption: Mapping[str, float] = ABSORPTION_FRACTIONS
) -> SingleEventTables:
    """Return the tables of the ICAO `types`. An unknown type has those of `GENERIC_TYPE`."""
    names = [name if name in load_fleet() else GENERIC_TYPE for name in types]
    aircraft = [load_fleet()[name] for name in names]
    curves = [
        [
            [_build_curves_db(name, operation, m, absorption[m]) for m in METRICS]
            for operation in OPERATIONS
        ]
        for name in names
    ]
    speeds = [
        [compute_typical_speeds_mps(a, operation) for operation in OPERATIONS] for a in aircraft
    ]
    return SingleEventTables(
        curves_db=np.array(curves),
        source_db=np.array(curves)[:, :, SEL, CLIMB, len(DISTANCES_M) // 2],
        speeds_mps=np.array(speeds),
        mountings=np.array([list(doc29.MOUNTINGS).index(a.mounting) for a in aircraft]),
    )


class Levels(NamedTuple):
    total_db: Array
    # Without the installation effect: the only term that can rise as the distance grows.
    monotone_db: Array


def compute_levels(tables: SingleEventTables, events: SingleEvents, metric: Array | int) -> Levels:
    """Return the levels of `events`. `metric` indexes `METRICS`, and broadcasts with (events,)."""
    distance_m, height_m = events.distance_m, events.height_m
    flight = events.aircraft_type * len(OPERATIONS) + events.operation
    clipped_m = np.minimum(np.maximum(distance_m, doc29.MIN_DISTANCE_M), MAX_DISTANCE_M)
    interval, distance_fraction = doc29.locate_intervals(LOG10_DISTANCES, np.log10(clipped_m))
    phase, height_fraction = doc29.locate_intervals(HEIGHTS_M, np.minimum(height_m, HEIGHTS_M[-1]))
    curve = (flight * len(METRICS) + metric) * len(HEIGHTS_M) + phase
    cell = curve * len(DISTANCES_M) + interval
    below_db = _interpolate_cells(tables.curves_db, cell, distance_fraction)
    above_db = _interpolate_cells(tables.curves_db, cell + len(DISTANCES_M), distance_fraction)

    speed_cell = flight * len(HEIGHTS_M) + phase
    typical_mps = _interpolate_cells(tables.speeds_mps, speed_cell, height_fraction)
    speed_mps = np.maximum(fill_nan(events.speed_mps, typical_mps), MIN_SPEED_MPS)
    installations_db, far_lateral_db = _tabulate_angle_terms_db()
    elevation = (height_m / distance_m * SINE_STEPS + 0.5).astype(np.intp)
    lateral_fraction = doc29.compute_lateral_distance_factor(np.sqrt(distance_m**2 - height_m**2))
    path_db = doc29.compute_impedance_adjustment_db(
        fill_nan(events.temperature_c, STANDARD_TEMPERATURE_C)
    )
    path_db -= lateral_fraction * far_lateral_db[elevation]
    monotone_db = below_db + height_fraction * (above_db - below_db) + path_db
    monotone_db += doc29.compute_duration_correction_db(speed_mps) * (metric != LAMAX)
    mounting = tables.mountings[events.aircraft_type]
    return Levels(monotone_db + installations_db[mounting, elevation], monotone_db)


def _interpolate_cells(table: Array, cell: Array, fraction: Array) -> Array:
    """Return the value at `fraction` between each `cell` of the flattened `table` and the next."""
    first = table.take(cell)
    return first + fraction * (table.take(cell + 1) - first)


@cache
def _tabulate_angle_terms_db() -> tuple[Array, Array]:
    """Return each mounting's installation effect and the long-range lateral term, by sine."""
    elevation_deg = np.degrees(np.arcsin(np.linspace(0, 1, SINE_STEPS + 1)))
    mountings = np.array(list(doc29.MOUNTINGS.values())).T[..., None]
    far_db = doc29.compute_lateral_attenuation_db(np.array(np.inf), elevation_deg)
    return doc29.compute_installation_effect_db(elevation_deg, mountings), far_db


def compute_typical_speeds_mps(aircraft: Aircraft, operation: str) -> Array:
    """Return the ground speed at each of `HEIGHTS_M`."""
    fraction = PROPELLER_SPEED_FRACTION if aircraft.mounting == "propeller" else 1.0
    return np.array(JET_SPEEDS_KT[operation]) * fraction * KNOT_MPS


def compute_typical_powers(aircraft: Aircraft, operation: str) -> Array:
    """Return the power at each of `HEIGHTS_M`, clipped to the range of the NPD table."""
    npd_powers = aircraft.npd["sel", operation].powers
    if operation == "arrival":
        final = APPROACH_THRUST_FRACTION * aircraft.landing_weight
        powers = np.interp(HEIGHTS_M, [450, 900], [final, npd_powers[0]])
    else:
        climb = CLIMB_THRUST_FRACTION * aircraft.climb_power
        takeoff = max(TAKEOFF_THRUST_FRACTION * aircraft.takeoff_power, climb)
        powers = np.interp(HEIGHTS_M, [300, 450], [takeoff, climb])
    return np.clip(powers, npd_powers[0], npd_powers[-1])


@cache
def _build_curves_db(name: str, operation: str, metric: str, absorption_fraction: float) -> Array:
    """Return levels at 160 kt, (heights, distances), that are non-increasing along both axes."""
    aircraft = load_fleet()[name]
    npd, powers = (
        aircraft.npd[metric, operation],
        compute_typical_powers(aircraft, operation)[:, None],
    )
    levels_db = doc29.interpolate_npd_db(*npd, powers, DISTANCES_M)
    spread_db = SPREADING_DB[metric] * np.log10(DISTANCES_M / ANCHOR_M)
    absorbed_db = levels_db[:, DISTANCES_M.searchsorted(ANCHOR_M - 1), None] - spread_db - levels_db
    levels_db += (1 - absorption_fraction) * absorbed_db * (DISTANCES_M > ANCHOR_M)
    levels_db += aircraft.offset_db[operation]
    if operation == "arrival":
        levels_db[0] += REVERSE_THRUST_DB
    min_loss_db = MIN_LOSS_DB * LOG10_DISTANCES
    levels_db = np.minimum.accumulate(levels_db + min_loss_db, axis=1) - min_loss_db
    return np.minimum.accumulate(levels_db, axis=0)
