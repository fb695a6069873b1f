"""Which consecutive positions may be joined by a straight path.

A position's `max_gap_s` is how long after it the path is known. A dense feed reports every
few seconds, so a step of over `JOIN_S` is a data gap. A thinned format omits positions on purpose.
"""

import numpy as np

from overflight.aviation.geodesy import compute_bearing_deg, compute_destination, compute_distance_m
from overflight.aviation.tracks.outliers import JOIN_S, SortedPositions
from overflight.schema.batch import Array, Mask, RecordBatch
from overflight.schema.validation import TooLargeError

# OpenSky's tracks have a waypoint at least every 15 minutes. The extra minute is for late reports.
THINNED_GAP_S = 960
MAX_GAP_S = 14_400
MAX_INTERPOLATED_POSITIONS = 20_000_000

_INTERPOLATION_STEP_S = 60
_MAX_INFERRED_GAP_S = 1860
_MIN_CHORD_SPEED_MPS = 15
_MIN_CHORD_FRACTION = 0.6  # of the reported speed; a lower chord speed means a hold or a stop
_STEADY_CLIMB_M, _STEADY_TURN_DEG = 100, 1
_MAX_STEADY_STEPS_PER_LONG_STEP = 5
_MIN_LONG_TIME_FRACTION = 0.25
_EN_ROUTE_ALTITUDE_M = 3000


def find_joined_steps(positions: RecordBatch) -> Mask:
    """Return a mask of shape (n - 1,): whether each cleaned position is joined to the next."""
    max_gap_s = np.fmax(positions["max_gap_s"][:-1], JOIN_S)
    return (np.diff(positions["flight"]) == 0) & (np.diff(positions["time"]) <= max_gap_s)


def propagate_max_gaps(aircraft: Array, time: Array, max_gap_s: Array) -> Array:
    """Return `max_gap_s`, extended to the later positions that each one's period contains.

    The arrays are sorted by `aircraft` and `time`. A thinned track thus stays joined when positions
    from another file fall between its waypoints.
    """
    is_thinned = max_gap_s > JOIN_S
    if not is_thinned.any():
        return max_gap_s
    # Complex numbers are ordered by their real part first, so the maximum restarts per aircraft.
    keys = aircraft + 1j * np.where(is_thinned, time + max_gap_s.clip(max=MAX_GAP_S), time)
    # A second report for the same instant counts for the first one too.
    instants = aircraft + 1j * time
    end_time = np.maximum.accumulate(keys).imag[instants.searchsorted(instants, "right") - 1]
    return np.where(end_time - time > JOIN_S, end_time - time, max_gap_s)


def resolve_max_gaps(track: SortedPositions, max_gap_s: Array, has_landed: Mask) -> Array:
    """Return each position's final `max_gap_s`, inferred from the sampling where it is NaN.

    `has_landed` marks the steps that contain a ground report. Those are not joined beyond
    `JOIN_S`, nor are steps too slow to have been flown in a straight line.
    """
    is_long = track.is_same_aircraft & (track.step_s > JOIN_S)
    if not is_long.any():
        return np.fmax(max_gap_s, JOIN_S)
    is_flown = ~has_landed & (track.step_m >= _MIN_CHORD_SPEED_MPS * track.step_s)
    reported_m = np.minimum(track.speed_mps[:-1], track.speed_mps[1:]) * track.step_s
    is_straight = is_flown & ~(track.step_m < _MIN_CHORD_FRACTION * reported_m)
    inferred_s = _infer_max_gaps(
        track, is_long & is_straight & (track.step_s <= _MAX_INFERRED_GAP_S)
    )
    is_declared = ~np.isnan(max_gap_s)
    resolved_s = np.fmax(np.where(is_declared, max_gap_s, inferred_s), JOIN_S)
    resolved_s[:-1][is_long & ~np.where(is_declared[:-1], is_flown, is_straight)] = JOIN_S
    return resolved_s


def interpolate_long_steps(positions: RecordBatch) -> RecordBatch:
    """Return cleaned `positions` with great-circle positions added to each long joined step.

    The column `interpolated` marks them. A chord of 200 km would pass 785 m below the flight path.
    """
    step_s = np.diff(positions["time"])
    long_steps = np.flatnonzero(find_joined_steps(positions) & (step_s > JOIN_S))
    if not len(long_steps):
        return positions.replace(interpolated=np.broadcast_to(False, len(positions)))
    counts = np.ones(len(positions), dtype=np.intp)
    counts[long_steps] = np.ceil(step_s[long_steps] / _INTERPOLATION_STEP_S)
    if (added_count := counts.sum() - len(positions)) > MAX_INTERPOLATED_POSITIONS:
        raise TooLargeError(
            "too_many_interpolated_positions",
            "joining the tracks needs {count:,} interpolated positions, and the limit is "
            "{maximum:,}: send a shorter period",
            count=int(added_count),
            maximum=MAX_INTERPOLATED_POSITIONS,
        )
    offsets, source = expand_ranges(np.zeros_like(counts), counts)
    fraction = offsets / counts[source]
    result = positions.take(source).replace(interpolated=fraction > 0)
    indices = np.flatnonzero(counts[source] > 1)
    start, end = positions.take(source[indices]), positions.take(source[indices] + 1)
    for name, values in _interpolate_step(start, end, fraction[indices]).items():
        result[name][indices] = values
    return result.replace(by_ground=result["by_ground"] & (fraction == 0))


def _interpolate_step(start: RecordBatch, end: RecordBatch, fraction: Array) -> dict[str, Array]:
    origin, target = ((rows["latitude"], rows["longitude"]) for rows in (start, end))
    length_m, duration_s = compute_distance_m(*origin, *target), end["time"] - start["time"]
    latitude, longitude = compute_destination(
        *origin, compute_bearing_deg(*origin, *target), fraction * length_m
    )
    return {
        "time": start["time"] + fraction * duration_s,
        "latitude": latitude,
        "longitude": longitude,
        "altitude_m": start["altitude_m"] + fraction * (end["altitude_m"] - start["altitude_m"]),
        "track_deg": compute_bearing_deg(latitude, longitude, *target),
        "speed_mps": length_m / duration_s,
    }


def _infer_max_gaps(track: SortedPositions, is_long: Mask) -> Array:
    """Return a `max_gap_s` for each position of a sparsely sampled aircraft, and 0 for the others.

    A dense feed has many short steps in steady flight for each long one, and a thinned or slowly
    sampled one does not. A single long step is accepted only en route.
    """
    aircraft = np.cumsum(np.r_[0, ~track.is_same_aircraft])

    def sum_by_aircraft(step_values: Array) -> Array:
        return np.bincount(aircraft[:-1], step_values, aircraft[-1] + 1)

    vectors_m = np.diff(track.points_m, axis=0)
    products_m2 = np.einsum("ij,ij->i", vectors_m[:-1], vectors_m[1:])
    min_products_m2 = np.cos(np.radians(_STEADY_TURN_DEG)) * track.step_m[:-1] * track.step_m[1:]
    is_steady = (
        track.is_joined
        & np.append(products_m2 >= min_products_m2, True)
        & (np.abs(np.diff(track.altitude_m)) <= _STEADY_CLIMB_M)
    )
    is_en_route = np.minimum(track.altitude_m[:-1], track.altitude_m[1:]) >= _EN_ROUTE_ALTITUDE_M
    long_count, long_s = sum_by_aircraft(is_long), sum_by_aircraft(is_long * track.step_s)
    total_s = long_s + sum_by_aircraft(track.is_joined * track.step_s)
    is_sparse = (
        (sum_by_aircraft(is_steady) <= _MAX_STEADY_STEPS_PER_LONG_STEP * long_count)
        & (long_s >= _MIN_LONG_TIME_FRACTION * total_s)
        & ((long_count > 1) | (sum_by_aircraft(is_long & is_en_route) > 0))
    )
    max_step_s = np.zeros(len(is_sparse))
    np.maximum.at(max_step_s, aircraft[:-1][is_long], track.step_s[is_long])
    return (max_step_s * is_sparse)[aircraft]


def expand_ranges(starts: Array, counts: Array) -> tuple[Array, Array]:
    """Return each `range(start, start + count)`, concatenated, and each value's range index."""
    range_indices = np.repeat(np.arange(len(counts)), counts)
    offsets = starts - np.cumsum(counts) + counts
    return np.arange(len(range_indices)) + offsets[range_indices], range_indices
