"""Filters for impossible positions and ground positions. Each returns a mask of those to drop."""

import math
import re
from dataclasses import dataclass, fields
from functools import cache, cached_property
from itertools import product
from typing import Any

import numpy as np

from overflight.aviation.airports import load_airports
from overflight.aviation.geodesy import compute_cartesian_m
from overflight.schema.batch import Array, Mask

JOIN_S = 120  # in a dense feed, a longer step is a data gap
TAXI_MPS = 15


@dataclass(frozen=True)
class SpeedLimit:
    """A bound on the distance flown. `tolerance_m` allows for late and rounded reports."""

    speed_mps: float
    tolerance_m: float

    def is_exceeded(self, length_m: Array | float, time_s: Array | float) -> Mask | bool:
        return length_m > self.speed_mps * time_s + self.tolerance_m


HORIZONTAL_LIMIT = SpeedLimit(450, 1000)
VERTICAL_LIMIT = SpeedLimit(50, 75)

_HOVER_MPS = 3
_STALL_MPS, _HIGH_ALTITUDE_M = 50, 6000
_SPIKE_M, _SPIKE_MPS = 100, 10
_SHARP_DEG, _TURN_DEG_PER_S = 120, 2.5
_TREND_STEPS = 6  # even, so that the lag between two interleaved receivers cancels
_MAX_ZIGZAG_ITERATIONS = 30
_JUMP_COST_S = 120  # an unreachable fragment is kept only if its weight exceeds this
_WEIGHT_RANGE_S = (1, 10)  # the limits of a weight, the time since the previous position
_MAX_LINK_DISTANCE = 32  # how many earlier fragments a fragment may be linked to

_MAX_AIRPORT_ELEVATION_M = 4500
_AIRPORT_RADIUS_M = 7000
_NEIGHBOUR_COUNT = 3
_MIN_HEIGHT_M = 30
# On the ground, a pressure altitude is 100 m too high at 1001 hPa, and 400 m at 966 hPa.
_MIN_AIRPORT_HEIGHT_M, _MAX_ALTIMETER_ERROR_M = 100, 400
_MAX_ROTORCRAFT_MPS, _MIN_FAST_TIME_S = 100, 30
_ROLL_OFFSETS_S, _ROLL_MPS, _ROLL_TOLERANCE_M = (15, 30, 45), 22, 25
_CLIMB_S, _CLIMB_M = 120, 60
_AIRLINER_TYPE = re.compile(
    r"A3\d\w|A\d\d[NK]|B7\d\w|B3\wM|BCS\d|CRJ\w|E[12]\d[05]|E7\d\w|AT[47]\d|DH8\w|MD[189]\d"
)


@dataclass(frozen=True)
class SortedPositions:
    """Positions sorted by aircraft and time. Step i leads from position i to position i + 1."""

    row: Array  # the index in the source batch
    aircraft: Array
    time: Array
    points_m: Array  # (positions, 3), from the Earth's centre, at sea level
    altitude_m: Array
    speed_mps: Array  # as reported, or NaN
    aircraft_type: Array

    def take(self, indices: Array) -> "SortedPositions":
        return SortedPositions(*(getattr(self, column.name)[indices] for column in fields(self)))

    @cached_property
    def is_same_aircraft(self) -> Mask:
        return np.diff(self.aircraft) == 0

    @cached_property
    def step_s(self) -> Array:
        return np.diff(self.time)

    @cached_property
    def step_m(self) -> Array:
        return _compute_norms(np.diff(self.points_m, axis=0))

    @cached_property
    def is_joined(self) -> Mask:
        return self.is_same_aircraft & (self.step_s <= JOIN_S)

    @cached_property
    def run(self) -> Array:
        """The index of each position's run of joined positions."""
        return np.cumsum(_mark_step_ends(~self.is_joined))

    @cached_property
    def is_jump(self) -> Mask:
        return self.is_same_aircraft & HORIZONTAL_LIMIT.is_exceeded(self.step_m, self.step_s)


def find_repeated_positions(track: SortedPositions) -> Mask:
    """Return the second and later reports for the same instant."""
    return _mark_step_ends(track.is_same_aircraft & (track.step_s == 0))


def find_stale_positions(track: SortedPositions) -> Mask:
    """Return the repeats of a location at a later time, unless `speed_mps` indicates a hover."""
    is_hovering = track.speed_mps < _HOVER_MPS
    return _mark_step_ends(track.is_same_aircraft & (track.step_m == 0)) & ~is_hovering


def find_spoofed_positions(track: SortedPositions) -> Mask:
    """Return the runs at cruise altitude below stall speed, of an aircraft whose track jumps.

    A spoofed satellite receiver reports these for so long that they would outweigh the real track.
    Balloons and gliders are as slow, but do not jump.
    """
    is_flown = track.is_joined & ~track.is_jump
    run_ids = np.cumsum(_mark_step_ends(~is_flown))
    length_m = np.bincount(run_ids[1:], track.step_m * is_flown, minlength=1)
    time_s = np.bincount(run_ids[1:], track.step_s * is_flown, minlength=1)
    has_jump = np.isin(track.aircraft, track.aircraft[1:][track.is_jump])
    is_slow = (length_m < _STALL_MPS * time_s)[run_ids]
    return has_jump & is_slow & (track.altitude_m > _HIGH_ALTITUDE_M)


def find_position_jumps(track: SortedPositions) -> Mask:
    """Return the locations that are unreachable from the rest of the track."""
    return _find_unreachable(track, track.points_m, HORIZONTAL_LIMIT)


def find_altitude_jumps(track: SortedPositions) -> Mask:
    """Return the altitudes that are unreachable from the rest of the track."""
    return _find_unreachable(track, track.altitude_m[:, None], VERTICAL_LIMIT)


def find_altitude_spikes(track: SortedPositions) -> Mask:
    """Return the positions between a steep climb and a steep descent, in either order."""
    climb_m = np.diff(track.altitude_m)
    is_steep = track.is_joined & (np.abs(climb_m) > np.maximum(_SPIKE_M, _SPIKE_MPS * track.step_s))
    up, down = is_steep & (climb_m > 0), is_steep & (climb_m < 0)
    is_peak = _mark_step_ends(up) & _mark_step_starts(down)
    return is_peak | (_mark_step_ends(down) & _mark_step_starts(up))


def find_zigzags(track: SortedPositions) -> Mask:
    """Return the positions at which a track reverses, as it does at a report with a wrong time."""
    dropped = np.zeros(len(track.time), dtype=bool)
    remaining = np.arange(len(track.time))
    for _ in range(_MAX_ZIGZAG_ITERATIONS):
        corners = _find_impossible_turns(track)
        if not len(corners):
            break
        dropped[remaining[corners]] = True
        is_retested = np.isin(track.run, track.run[corners])
        is_retested[corners] = False
        track, remaining = track.take(is_retested), remaining[is_retested]
    return dropped


def _find_impossible_turns(track: SortedPositions) -> Array:
    """Return the indices of turns too sharp to fly, after which the track resumes its course."""
    step = np.diff(track.points_m, axis=0)
    dot_products = _compute_dots(step[:-1], step[1:])
    is_hover = (track.step_m < TAXI_MPS * track.step_s) & (track.altitude_m[1:] < _HIGH_ALTITUDE_M)
    is_tested = track.is_joined[:-1] & track.is_joined[1:] & ~(is_hover[:-1] & is_hover[1:])
    corners = np.flatnonzero(is_tested & (dot_products < 0)) + 1
    cosine = dot_products[corners - 1] / (track.step_m[corners - 1] * track.step_m[corners])
    span_s = track.time[corners + 1] - track.time[corners - 1]
    flyable_deg = np.maximum(_SHARP_DEG, _TURN_DEG_PER_S * span_s / 2)
    corners = corners[np.degrees(np.arccos(cosine.clip(-1, 1))) > flyable_deg]

    points_m, run = track.points_m, track.run
    first = np.maximum(corners - 1 - _TREND_STEPS, run.searchsorted(run[corners]))
    last = np.minimum(corners + 1 + _TREND_STEPS, run.searchsorted(run[corners], "right") - 1)
    trends_m = points_m[corners - 1] - points_m[first], points_m[last] - points_m[corners + 1]
    return _select_worse_of_pairs(track, corners[_compute_dots(*trends_m) >= 0])


def _select_worse_of_pairs(track: SortedPositions, corners: Array) -> Array:
    """Return `corners`, keeping of each backward step only the end further from the course."""
    order = np.arange(len(corners))
    starts_run = np.diff(corners, prepend=-2) > 1
    second = (order - np.maximum.accumulate(order * starts_run)) % 2 == 1
    pair = corners[second, None] + np.array([-1, 0])
    before, after = pair[:, :1] - 1, pair[:, 1:] + 1
    time, points_m = track.time, track.points_m
    fractions = (time[pair] - time[before]) / (time[after] - time[before])
    interpolated_m = points_m[before] + fractions[..., None] * (points_m[after] - points_m[before])
    kept = pair[:, 0] + _compute_norms(points_m[pair] - interpolated_m).argmin(axis=1)
    return np.setdiff1d(corners, kept)


def _find_unreachable(track: SortedPositions, points_m: Array, limit: SpeedLimit) -> Mask:
    """Split tracks at impossible steps, and return the positions outside the best chain."""
    step_m = _compute_norms(np.diff(points_m, axis=0))
    cut = _mark_step_ends(track.is_same_aircraft & limit.is_exceeded(step_m, track.step_s))
    affected_aircraft = np.unique(track.aircraft[cut])
    weights_s = np.r_[0, track.step_s * track.is_same_aircraft].clip(*_WEIGHT_RANGE_S)
    dropped = np.zeros(len(cut), dtype=bool)
    for start, end in np.searchsorted(track.aircraft, affected_aircraft[:, None] + [0, 1]).tolist():
        # An outlier may be reachable from one neighbour, so each position near a cut is a fragment.
        near_cuts = np.flatnonzero(cut[start:end])[:, None] + np.arange(-2, 3)
        edges = np.union1d((start + near_cuts).clip(start, end), [start, end])
        firsts, lasts = edges[:-1], edges[1:] - 1
        kept = _find_best_chain(
            list(zip(track.time[firsts].tolist(), points_m[firsts].tolist(), strict=True)),
            list(zip(track.time[lasts].tolist(), points_m[lasts].tolist(), strict=True)),
            np.add.reduceat(weights_s[start:end], firsts - start).tolist(),
            limit,
        )
        dropped[start:end] = np.repeat(~kept, np.diff(edges))
    return dropped


_Fix = tuple[float, list[float]]  # a time and a point, as floats: the loop below is plain Python


def _find_best_chain(
    starts: list[_Fix], ends: list[_Fix], weights_s: list[float], limit: SpeedLimit
) -> Mask:
    """Return the fragments with the largest weight, less a cost per impossible step (Viterbi)."""
    # Entry 0 is the empty chain, and entry k the best chain that ends with fragment k - 1.
    score, parent, best_entries = [0.0], [0], [0]
    for fragment, (time, point) in enumerate(starts):
        best, link = max((0.0, 0), (score[best_entries[-1]] - _JUMP_COST_S, best_entries[-1]))
        for entry in range(fragment, max(fragment - _MAX_LINK_DISTANCE, 0), -1):
            if score[best_entries[entry]] <= best:
                break
            end_time, end_point = ends[entry - 1]
            step_s = time - end_time
            if score[entry] > best and not limit.is_exceeded(math.dist(end_point, point), step_s):
                best, link = score[entry], entry
        score.append(best + weights_s[fragment])
        parent.append(link)
        best_entries.append(max(best_entries[-1], fragment + 1, key=score.__getitem__))
    kept = np.zeros(len(starts), dtype=bool)
    entry = best_entries[-1]
    while entry:
        kept[entry - 1], entry = True, parent[entry]
    return kept


def find_ground_positions(track: SortedPositions) -> Mask:
    """Return the positions at taxi speed, except those of an aircraft clearly above the ground."""
    is_slow_step = track.is_joined & (track.step_m < TAXI_MPS * track.step_s)
    is_slow = _mark_both_ends(is_slow_step) & ~_mark_both_ends(track.is_joined & ~is_slow_step)
    is_ground = is_slow & (track.altitude_m < _MAX_AIRPORT_ELEVATION_M)
    if is_ground.any() and len(indices := np.flatnonzero(is_ground & ~_find_aeroplanes(track))):
        is_ground[indices] = ~_find_airborne(track, indices)
    return is_ground


def _find_aeroplanes(track: SortedPositions) -> Mask:
    """Return the positions of aircraft that cannot hover, judged by their speed or their type."""
    is_fast = track.is_joined & (track.step_m > _MAX_ROTORCRAFT_MPS * track.step_s)
    fast_s = np.bincount(track.aircraft[:-1], is_fast * track.step_s, track.aircraft[-1] + 1)
    is_aeroplane = fast_s >= _MIN_FAST_TIME_S
    types = track.aircraft_type.tolist()
    if airliners := {name for name in set(types) if name and _AIRLINER_TYPE.fullmatch(name)}:
        is_airliner = np.fromiter(map(airliners.__contains__, types), bool, len(types))
        is_aeroplane[track.aircraft[is_airliner]] = True
    return is_aeroplane[track.aircraft]


def _find_airborne(track: SortedPositions, indices: Array) -> Mask:
    """Return which of the slow positions at `indices` are above the ground.

    The ground is at the elevation of the airport that a position is at, or else of the lowest of
    the nearest airports. At an airport of unknown elevation, no slow position is airborne.
    """
    elevations_m, tree = _build_airport_index()
    distances_m, neighbours = tree.query(track.points_m[indices], _NEIGHBOUR_COUNT)
    heights_m = track.altitude_m[indices, None] - elevations_m[neighbours]
    is_nearby = distances_m < _AIRPORT_RADIUS_M
    is_at_airport = is_nearby[:, 0]
    airport_height_m = np.where(is_nearby, heights_m, np.inf).min(axis=1)
    # A ground roll at a slow position's altitude shows that its height is an altimeter error.
    rolls = indices[is_at_airport & _find_ground_rolls(track, indices)]
    has_rolled = np.isin(track.aircraft[indices], track.aircraft[rolls])
    min_height_m = np.where(has_rolled, _MAX_ALTIMETER_ERROR_M, _MIN_AIRPORT_HEIGHT_M)
    return np.where(
        is_at_airport, airport_height_m > min_height_m, (heights_m > _MIN_HEIGHT_M).any(axis=1)
    )


def _find_ground_rolls(track: SortedPositions, indices: Array) -> Mask:
    """Return which `indices` are next to a level run that precedes a climb or follows a descent."""
    clock_s = np.r_[0, np.cumsum(track.step_s * track.is_joined + ~track.is_joined)]
    speed_mps = np.r_[0, track.step_m * track.is_joined / np.diff(clock_s)]
    run = track.run[indices]
    run_limits_s = clock_s[[track.run.searchsorted(run), track.run.searchsorted(run + 1) - 1]]

    def sample_column(column: Array, offset_s: float) -> Array:
        return np.interp((clock_s[indices] + offset_s).clip(*run_limits_s), clock_s, column)

    altitude_m, is_roll = track.altitude_m[indices], np.zeros(len(indices), dtype=bool)
    for sign, offset_s in product((1, -1), _ROLL_OFFSETS_S):
        roll_height_m = sample_column(track.altitude_m, sign * offset_s) - altitude_m
        is_roll |= (
            (sample_column(speed_mps, sign * offset_s) > _ROLL_MPS)
            & (abs(roll_height_m) < _ROLL_TOLERANCE_M)
            & (sample_column(track.altitude_m, sign * _CLIMB_S) - altitude_m > _CLIMB_M)
        )
    return is_roll


def _mark_both_ends(steps: Mask) -> Mask:
    return _mark_step_starts(steps) | _mark_step_ends(steps)


@cache
def _build_airport_index() -> tuple[Array, Any]:
    """Return the airports' elevations, and a k-d tree of their locations."""
    from scipy.spatial import KDTree

    airports = load_airports()
    points_m = compute_cartesian_m(airports["latitude"], airports["longitude"])
    return airports["elevation_m"], KDTree(points_m)


def _mark_step_ends(steps: Mask) -> Mask:
    """Return the mask of the positions at which `steps` end."""
    return np.concatenate([[False], steps])


def _mark_step_starts(steps: Mask) -> Mask:
    return np.concatenate([steps, [False]])


def _compute_dots(first: Array, second: Array) -> Array:
    return np.einsum("...k,...k->...", first, second)


def _compute_norms(vectors: Array) -> Array:
    return np.sqrt(_compute_dots(vectors, vectors))
