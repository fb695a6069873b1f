"""A flight path as Doc 29 defines it: straight segments, with a speed and a power at each node."""

from dataclasses import dataclass

import numpy as np

from overflight.aviation.acoustics.anp import Aircraft
from overflight.aviation.acoustics.single_event import (
    HEIGHTS_M,
    MIN_SPEED_MPS,
    compute_typical_powers,
    compute_typical_speeds_mps,
)
from overflight.schema.batch import Array

# Tolerances of the simplified path. Those of lengths grow by a fraction of the height.
_LATERAL_TOLERANCE_M, _VERTICAL_TOLERANCE_M, _HEIGHT_FRACTION = 15, 8, 0.02
_SPEED_TOLERANCE, _POWER_TOLERANCE = 0.1, 0.02
# Ground attenuation changes fast at a low height, so Doc 29 uses short segments there.
_LOG_HEIGHT_TOLERANCE, _LOG_HEIGHT_OFFSET_M = 0.02, 30
MIN_GROUND_LENGTH_M = 1.0  # the ground length of a shorter segment, as in a hover

_GLIDE_SLOPE = np.tan(np.radians(3))
_DRAG_OVER_LIFT = 0.075  # typical of the ANP jets with take-off flap
_CLIMB_GRADIENT_RANGE = 0.04, 0.2
_GRAVITY_MPS2 = 9.80665
# In the standard troposphere, pressure = 1013.25 hPa (1 - altitude / 44,330.8 m) ^ 5.25588.
_STANDARD_HPA, _PRESSURE_SCALE_M, _PRESSURE_EXPONENT = 1013.25, 44_330.8, 5.25588


@dataclass(frozen=True)
class FlightPath:
    aircraft: Aircraft
    operation: str
    points_m: Array  # (nodes, 3): east, north and height above the ground
    speed_mps: Array  # (nodes,)
    power: Array  # (nodes,), in the unit of the aircraft's NPD tables
    # (nodes - 1,): a segment's true duration, over its length divided by its speed.
    duration_factor: Array | float = 1.0


def build_flight_path(
    aircraft: Aircraft,
    operation: str,
    points_m: Array,
    speed_mps: Array,
    time_s: Array | None = None,
) -> FlightPath:
    """Return the simplified path through a track's `points_m` (n, 3), at the typical power.

    Speeds are raised to `MIN_SPEED_MPS`. With `time_s`, a slower step keeps its duration, so that
    the energy of a hover is proportional to its duration.
    """
    power = np.interp(points_m[:, 2], HEIGHTS_M, compute_typical_powers(aircraft, operation))
    step_m = np.hypot(*np.diff(points_m[:, :2], axis=0).T)
    is_slow = np.zeros(len(step_m), dtype=bool)
    if time_s is not None:
        is_slow = np.maximum(speed_mps[:-1], speed_mps[1:]) < MIN_SPEED_MPS
        step_m = np.where(is_slow, MIN_SPEED_MPS * np.diff(time_s), step_m)
    along_m, speed_mps = np.r_[0, np.cumsum(step_m)], np.maximum(speed_mps, MIN_SPEED_MPS)
    nodes = _select_nodes(points_m, along_m, speed_mps, power)

    east_m, north_m, up_m = np.diff(points_m[nodes], axis=0).T
    length_m = np.hypot(np.hypot(east_m, north_m).clip(MIN_GROUND_LENGTH_M), up_m)
    has_slow_step = np.logical_or.reduceat(is_slow, nodes[:-1])
    factor = np.where(has_slow_step, np.diff(along_m[nodes]) / length_m, 1.0)
    return FlightPath(aircraft, operation, points_m[nodes], speed_mps[nodes], power[nodes], factor)


def build_standard_path(aircraft: Aircraft, operation: str, top_m: float = 7500) -> FlightPath:
    """Return a straight climb eastward from lift-off to `top_m`, or a 3° descent to touchdown.

    A departure converts its thrust, less drag, to height and speed. Its weight is taken to be the
    maximum for landing, which is about that of a short flight.
    """
    height_m = np.arange(0.0, top_m + 1, 5)
    typical_mps = compute_typical_speeds_mps(aircraft, operation)
    speed_mps = np.interp(height_m, HEIGHTS_M[1:], typical_mps[1:])
    if operation == "arrival":
        east_m = height_m / _GLIDE_SLOPE
    else:
        # Thrust falls with the air's pressure, and NPD power is thrust divided by that pressure.
        thrust = np.interp(height_m[1:], HEIGHTS_M, compute_typical_powers(aircraft, operation))
        thrust *= (1 - height_m[1:] / _PRESSURE_SCALE_M) ** _PRESSURE_EXPONENT
        gradient = thrust / aircraft.landing_weight - _DRAG_OVER_LIFT
        energy_height_m = np.diff(height_m + speed_mps**2 / (2 * _GRAVITY_MPS2))
        east_m = np.r_[0, np.cumsum(energy_height_m / gradient.clip(*_CLIMB_GRADIENT_RANGE))]
    points_m = np.column_stack([east_m, np.zeros_like(east_m), height_m])
    direction = -1 if operation == "arrival" else 1
    return build_flight_path(aircraft, operation, points_m[::direction], speed_mps[::direction])


def compute_pressure_altitude_m(pressure_hpa: float) -> float:
    """Return the altitude at which the standard atmosphere has `pressure_hpa`."""
    return _PRESSURE_SCALE_M * (1 - (pressure_hpa / _STANDARD_HPA) ** (1 / _PRESSURE_EXPONENT))


def subdivide_steps(values: Array, length_m: Array, max_length_m: Array | float) -> Array:
    """Return `values` (n, k), interpolated so that none of the n - 1 steps is too long."""
    part_counts = np.append(np.ceil(length_m / max_length_m).clip(1), 1).astype(np.intp)
    index = np.repeat(np.arange(len(part_counts)), part_counts)
    first = np.cumsum(part_counts) - part_counts
    fraction = (np.arange(len(index)) - first[index]) / part_counts[index]
    start, end = values[index], values[index + (fraction > 0)]
    return start + fraction[:, None] * (end - start)


def _select_nodes(points_m: Array, along_m: Array, speed_mps: Array, power: Array) -> Array:
    """Return the indices that Douglas-Peucker keeps. Each iteration splits every bad segment."""
    east_m, north_m, height_m = points_m.T
    slack_m = _HEIGHT_FRACTION * height_m
    tolerances = (
        (east_m, _LATERAL_TOLERANCE_M + slack_m),
        (north_m, _LATERAL_TOLERANCE_M + slack_m),
        (height_m, _VERTICAL_TOLERANCE_M + slack_m),
        (np.log(height_m + _LOG_HEIGHT_OFFSET_M), _LOG_HEIGHT_TOLERANCE),
        (speed_mps, _SPEED_TOLERANCE * speed_mps),
        (power, _POWER_TOLERANCE * power.max()),
    )
    nodes = np.array([0, len(along_m) - 1])
    while True:
        error = np.maximum.reduce(
            [abs(np.interp(along_m, along_m[nodes], x[nodes]) - x) / tol for x, tol in tolerances]
        )
        error[nodes] = 0
        largest = np.repeat(np.maximum.reduceat(error, nodes), np.diff(nodes, append=len(along_m)))
        new_nodes = np.flatnonzero((error > 1) & (error == largest))
        if not len(new_nodes):
            return nodes
        nodes = np.union1d(nodes, new_nodes)
