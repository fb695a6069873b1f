"""One flight's level on flat ground, segment by segment.

ECAC Doc 29, "Report on Standard Method of Computing Noise Contours around Civil Airports",
volume 2, chapter 4, for airborne segments with wings level. Each segment contributes a fraction of
the energy of an infinite path. LAmax is the loudest segment's level at its nearest point.

Levels are computed in single precision, which is twice as fast and good to 0.001 dB.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from overflight.aviation.acoustics import doc29
from overflight.aviation.acoustics.flight_path import MIN_GROUND_LENGTH_M, FlightPath
from overflight.schema.batch import Array, Mask

UNMODELLED_EFFECTS = "terrain, buildings, the roll on the runway, banking, and the day's weather"
MAX_RANGE_M = 15_000  # a segment is skipped at points further than this outside its bounding box
_SCALED_DISTANCE_M = 2 / math.pi * doc29.REFERENCE_SPEED_MPS  # d0, for SEL's 1 s
_STANDARD_IMPEDANCE_DB = doc29.compute_impedance_adjustment_db(np.array(15.0))
_NEPERS_PER_DB = math.log(10) / 10
_MAX_SERIES_TANGENT = 0.25  # up to which six terms of arctan are exact in single precision
_BLOCK_SIZE = 24_000  # segments times points, so that the temporaries stay in the CPU cache
# NPD curves are looked up at this many distances, evenly spaced in log10: at most 0.04 dB a step.
_DISTANCE_STEPS = 4096
_LOG10_MIN_DISTANCE, _LOG10_MAX_DISTANCE = math.log10(doc29.MIN_DISTANCE_M), 5.0
_STEPS_PER_DECADE = (_DISTANCE_STEPS - 1) / (_LOG10_MAX_DISTANCE - _LOG10_MIN_DISTANCE)
# The terms that vary with an angle are looked up too, to 0.003 dB. The angles are evenly spaced in
# height / (height + lateral distance), which needs no trigonometry.
_ANGLE_STEPS = 16_384
_ANGLES_DEG = np.degrees(np.arctan2(np.arange(_ANGLE_STEPS + 1), np.arange(_ANGLE_STEPS, -1, -1)))


def get_energy_combiner(metric: str) -> np.ufunc:
    """Return the ufunc that combines the energies of segments or of flights."""
    return np.maximum if metric == "lamax" else np.add


def convert_energy_to_db(energy: Array) -> Array:
    """Return 10 log10(`energy`), and at least 0 dB."""
    return 10 * np.log10(np.maximum(energy, 1.0))


class PathNoise:
    """A path's `sel`, `epnl` or `lamax` on the ground, as energy: 10^(level / 10)."""

    def __init__(self, path: FlightPath, metric: str) -> None:
        self._metric = metric
        self._segments = _build_segments(path)
        ends_m = np.array([path.points_m[:-1, :2], path.points_m[1:, :2]], dtype=np.float32)
        low_m, high_m = ends_m.min(axis=0), ends_m.max(axis=0)
        self._boxes_m = np.hstack([low_m - MAX_RANGE_M, high_m + MAX_RANGE_M])
        self._installation_db = _tabulate_installation_db(path.aircraft.mounting)
        level_db = _compute_npd_db(path, metric) + _STANDARD_IMPEDANCE_DB
        level_db += path.aircraft.offset_db[path.operation]
        if metric != "lamax":
            level_db += doc29.compute_duration_correction_db(path.speed_mps)[:, None]
        self._level_db = _resample_curves(level_db)
        duration_db = _compute_npd_db(path, "sel") - _compute_npd_db(path, "lamax")
        midway_db = (duration_db[:-1] + duration_db[1:]) / 2
        self._ln_scale = _resample_curves(math.log(_SCALED_DISTANCE_M) + _NEPERS_PER_DB * midway_db)

    def compute_energy(self, east_m: Array, north_m: Array) -> Array:
        """Return the energy at points (n,)."""
        total = np.zeros(len(east_m))
        nearby = np.flatnonzero(_is_within(_merge_boxes(self._boxes_m), east_m, north_m))
        east_m, north_m = east_m[nearby].astype(np.float32), north_m[nearby].astype(np.float32)
        # Few points are computed against several segments at once, to amortise numpy's fixed cost.
        segment_count = min(2 * _BLOCK_SIZE // max(len(nearby), 1) + 1, len(self._boxes_m))
        point_count, combine = _BLOCK_SIZE // segment_count + 1, get_energy_combiner(self._metric)
        for first in range(0, len(self._boxes_m), segment_count):
            segments = slice(first, first + segment_count)
            boxes_m = self._boxes_m[segments]
            inside = np.flatnonzero(_is_within(_merge_boxes(boxes_m), east_m, north_m))
            for start in range(0, len(inside), point_count):
                block = inside[start : start + point_count]
                points_m, indices = (east_m[block], north_m[block]), nearby[block]
                energy = self._compute_segment_energy(segments, *points_m)
                energy *= _is_within(boxes_m.T[:, :, None], *points_m)
                total[indices] = combine(total[indices], combine.reduce(energy))
        return total

    def compute_grid_energy(self, east_m: Array, north_m: Array) -> Array:
        """Return the energy on a grid (rows, columns) with coordinates (columns,) and (rows,)."""
        east_m, north_m = np.meshgrid(east_m, north_m)
        return self.compute_energy(east_m.ravel(), north_m.ravel()).reshape(east_m.shape)

    def _compute_segment_energy(self, segments: slice, east_m: Array, north_m: Array) -> Array:
        """Return the energy (segments, points)."""
        block = _Segments(*self._segments[:, segments, None])
        geometry = _compute_geometry(block, east_m, north_m)
        if self._metric == "lamax":
            geometry = geometry.convert_to_point_source()
        square_m2 = np.maximum(geometry.lateral_m**2 + geometry.below_m**2, doc29.MIN_DISTANCE_M**2)
        steps = (np.log(square_m2) / math.log(100) - _LOG10_MIN_DISTANCE) * _STEPS_PER_DECADE
        step = (steps.clip(0, _DISTANCE_STEPS - 1) + 0.5).astype(np.intp)
        step += _DISTANCE_STEPS * np.arange(len(step))[:, None]  # into the flattened table
        start_db = self._level_db[:-1][segments].take(step, mode="clip")
        end_db = self._level_db[1:][segments].take(step, mode="clip")
        level_db = start_db + geometry.fraction * (end_db - start_db)
        level_db += _get_angle_term(self._installation_db, geometry.below_m, geometry.lateral_m)
        lateral_db = _get_angle_term(_tabulate_lateral_db(), geometry.rise_m, geometry.lateral_m)
        level_db -= doc29.compute_lateral_distance_factor(geometry.lateral_m) * lateral_db
        energy = np.exp(_NEPERS_PER_DB * level_db)
        if self._metric == "lamax":
            return energy
        scale_m = np.exp(self._ln_scale[segments].take(step, mode="clip"))
        energy *= _compute_energy_fraction(-geometry.foot_m / scale_m, block.length_m / scale_m)
        return energy * block.duration_factor


def _merge_boxes(boxes_m: Array) -> Array:
    """Return the box around `boxes_m` (n, 4). A box is west, south, east and north."""
    return np.concatenate([boxes_m[:, :2].min(axis=0), boxes_m[:, 2:].max(axis=0)])


def _is_within(box_m: Array, east_m: Array, north_m: Array) -> Mask:
    west, south, east, north = box_m
    return (west <= east_m) & (east_m < east) & (south <= north_m) & (north_m < north)


class _Segments(NamedTuple):
    """Arrays of (segments, 1)."""

    east_m: Array  # of the start
    north_m: Array
    height_m: Array
    up_m: Array  # from the start to the end
    ground_m: Array  # its length on the ground
    length_m: Array
    sin_heading: Array
    cos_heading: Array
    sin_climb: Array
    cos_climb: Array
    duration_factor: Array


def _build_segments(path: FlightPath) -> Array:
    """Return an array (fields of `_Segments`, segments)."""
    east_m, north_m, up_m = np.diff(path.points_m, axis=0).T
    heading, ground_m = np.arctan2(east_m, north_m), np.hypot(east_m, north_m)
    ground_m = ground_m.clip(MIN_GROUND_LENGTH_M)
    length_m = np.hypot(ground_m, up_m)
    directions = np.sin(heading), np.cos(heading), up_m / length_m, ground_m / length_m
    factor = np.broadcast_to(path.duration_factor, len(up_m))
    columns = *path.points_m[:-1].T, up_m, ground_m, length_m, *directions, factor
    return np.array(columns, dtype=np.float32)


class _Geometry(NamedTuple):
    """The position of each segment relative to each receiver, (segments, points)."""

    ground_m: Array  # its length on the ground
    ahead_m: Array  # on the ground, from its start
    lateral_m: Array
    below_m: Array  # under its infinite line, at right angles to that
    foot_m: Array  # Doc 29's q: along that line, to the foot of the perpendicular
    fraction: Array  # of the way along the segment, to its nearest point
    alongside: Mask  # whether that point is the foot, rather than an end
    rise_m: Array  # to that point

    def convert_to_point_source(self) -> "_Geometry":
        """Return the geometry of a point source at each segment's nearest point."""
        to_end_m = np.sqrt(self.lateral_m**2 + (self.ahead_m - self.fraction * self.ground_m) ** 2)
        lateral_m = np.where(self.alongside, self.lateral_m, to_end_m)
        return self._replace(lateral_m=lateral_m, below_m=self.rise_m)


def _compute_geometry(segments: _Segments, east_m: Array, north_m: Array) -> _Geometry:
    x, y, height_m = east_m - segments.east_m, north_m - segments.north_m, segments.height_m
    ahead_m = x * segments.sin_heading + y * segments.cos_heading
    lateral_m = np.abs(x * segments.cos_heading - y * segments.sin_heading)
    below_m = ahead_m * segments.sin_climb + height_m * segments.cos_climb
    foot_m = ahead_m * segments.cos_climb - height_m * segments.sin_climb
    fraction = (foot_m / segments.length_m).clip(0, 1)
    alongside = (fraction > 0) & (fraction < 1)
    rise_m = np.where(alongside, below_m, height_m + fraction * segments.up_m)
    return _Geometry(
        segments.ground_m, ahead_m, lateral_m, below_m, foot_m, fraction, alongside, rise_m
    )


def _compute_energy_fraction(start: Array, length: Array) -> Array:
    """Return the finite segment's energy fraction, [f(start + length) - f(start)] / pi.

    f(a) = a / (1 + a^2) + atan(a). Each difference is taken in closed form, since the two values
    of f agree in nearly every digit far from the segment.
    """
    end = start + length
    product = start * end
    rational = length * (1 - product) / ((1 + start**2) * (1 + end**2))
    return np.maximum(rational + _compute_arctan2(length, 1 + product), 0) / math.pi


def _compute_arctan2(y: Array, x: Array) -> Array:
    """`np.arctan2` for `y` > 0. Most angles are small, and their series is several times faster."""
    large = np.flatnonzero(y > _MAX_SERIES_TANGENT * x)
    tangent = y / np.maximum(x, y)
    z = tangent**2
    angle = tangent * (1 - z * (1 / 3 - z * (1 / 5 - z * (1 / 7 - z * (1 / 9 - z / 11)))))
    angle.put(large, np.arctan2(y.take(large), x.take(large)))
    return angle


def _get_angle_term(table: Array, height_m: Array, lateral_m: Array) -> Array:
    """Return the nearest entry of a `table` at `_ANGLES_DEG`. A negative angle counts as 0."""
    index = _ANGLE_STEPS * height_m / (abs(height_m) + lateral_m + 1e-6)
    return table.take((index + 0.5).astype(np.intp), mode="clip")


@cache
def _tabulate_installation_db(mounting: str) -> Array:
    coefficients = np.array(doc29.MOUNTINGS[mounting])
    return doc29.compute_installation_effect_db(_ANGLES_DEG, coefficients).astype(np.float32)


@cache
def _tabulate_lateral_db() -> Array:
    return doc29.compute_lateral_attenuation_db(np.array(np.inf), _ANGLES_DEG).astype(np.float32)


def _compute_npd_db(path: FlightPath, metric: str) -> Array:
    """Return the NPD curve at each node's power, (nodes, 10)."""
    table = path.aircraft.npd[metric, path.operation]
    return doc29.interpolate_npd_db(*table, path.power[:, None], doc29.NPD_DISTANCES_M)


def _resample_curves(curves_db: Array) -> Array:
    """Return NPD curves (n, 10) as (n, steps)."""
    return curves_db.astype(np.float32) @ _build_resampling_weights()


@cache
def _build_resampling_weights() -> Array:
    """Return the weight of each NPD distance's level at each step, (10, steps)."""
    log10_distances = np.linspace(_LOG10_MIN_DISTANCE, _LOG10_MAX_DISTANCE, _DISTANCE_STEPS)
    lower, fraction = doc29.locate_intervals(np.log10(doc29.NPD_DISTANCES_M), log10_distances)
    identity = np.eye(len(doc29.NPD_DISTANCES_M))
    weights = identity[:, lower] * (1 - fraction) + identity[:, lower + 1] * fraction
    return weights.astype(np.float32)
