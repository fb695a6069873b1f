"""Segment corridors, and a spatial index that finds the parts of tracks near them."""

from dataclasses import dataclass

import numpy as np

from overflight.aviation.geodesy import (
    GreatCircle,
    SpatialIndex,
    compute_cartesian_m,
    compute_distance_m,
)
from overflight.aviation.tracks.continuity import find_joined_steps
from overflight.schema.batch import Array, Mask, RecordBatch

_COURSE_KNOT_COUNT = 33
_SECTION_LENGTH_M = 20_000
_CHUNK_ROWS = 1 << 16
_RADIUS_FACTOR = 1.02  # a margin, because corridor coordinates are not exactly planar


@dataclass(frozen=True)
class Corridor:
    centreline: GreatCircle
    length_m: float
    half_width_m: float
    floor_m: float
    ceiling_m: float
    one_way: bool

    @property
    def midpoint_m(self) -> Array:
        return self.centreline.compute_point_m(self.length_m / 2)

    def interpolate_course_deg(self, along_m: Array) -> Array:
        """Return the centreline's course. It changes slowly, so a few knots suffice."""
        knots_m = np.linspace(0, self.length_m, _COURSE_KNOT_COUNT)
        return np.interp(along_m, knots_m, self.centreline.compute_course_deg(knots_m))

    def contains(self, along_m: Array, across_m: Array, altitude_m: Array) -> Mask:
        is_between_ends = (along_m >= 0) & (along_m <= self.length_m)
        is_in_band = (altitude_m >= self.floor_m) & (altitude_m <= self.ceiling_m)
        return is_between_ends & is_in_band & (np.abs(across_m) <= self.half_width_m)

    def compute_distance_m(self, points_m: Array) -> Array:
        """Return the horizontal distance to `points_m`, (points, 3), or 0 for a point inside."""
        along_m, across_m = self.centreline.project_points(points_m)
        beyond_m = np.maximum(np.abs(along_m - self.length_m / 2) - self.length_m / 2, 0)
        beside_m = np.maximum(np.abs(across_m) - self.half_width_m, 0)
        return np.sqrt(beyond_m**2 + beside_m**2)


def build_corridors(segments: RecordBatch) -> list[Corridor]:
    """Return the corridor of each row of `segments`."""
    start = segments["from_lat"], segments["from_lon"]
    end = segments["to_lat"], segments["to_lon"]
    return list(
        map(
            Corridor,
            map(GreatCircle, compute_cartesian_m(*start), compute_cartesian_m(*end)),
            compute_distance_m(*start, *end),
            segments["half_width_km"] * 1000,
            np.nan_to_num(segments["floor_m"], nan=-np.inf),
            np.nan_to_num(segments["ceiling_m"], nan=np.inf),
            segments["one_way"] == 1,
        )
    )


class TrackSections:
    """Tracks split into sections of about 20 km, so that a segment reads only nearby positions.

    `positions` must be sorted by `flight` and time. `first` and `last` hold each section's end
    positions. A section lies within its bounding radius of its middle position.
    """

    def __init__(self, positions: RecordBatch) -> None:
        self.positions = positions
        starts = range(0, len(positions) + 1, _CHUNK_ROWS)
        sections = RecordBatch.concat([_split_chunk(positions, start) for start in starts])
        self.first, self.last = sections["first"], sections["last"]
        self._radii_m = _RADIUS_FACTOR * sections["radius_m"]
        self._max_radius_m = self._radii_m.max(initial=0)
        self._centres_m = self.compute_points_m(sections["middle"])
        self._index = SpatialIndex(self._centres_m)

    def __len__(self) -> int:
        return len(self.first)

    def compute_points_m(self, position_indices: Array) -> Array:
        """Return the Cartesian coordinates of these positions, (positions, 3)."""
        latitude, longitude = self.positions["latitude"], self.positions["longitude"]
        return compute_cartesian_m(latitude[position_indices], longitude[position_indices])

    def find_near_point(self, point_m: Array, radius_m: float) -> Array:
        """Return the indices of the sections that may come within `radius_m` of `point_m`."""
        return self._index.query_radius(point_m, _RADIUS_FACTOR * radius_m + self._max_radius_m)

    def find_near_corridor(self, corridor: Corridor, margin_m: float = 0) -> tuple[Array, Array]:
        """Return the sections that may come within `margin_m`, and those that may enter."""
        radius_m = corridor.length_m / 2 + corridor.half_width_m + margin_m
        indices = self.find_near_point(corridor.midpoint_m, radius_m)
        distance_m = corridor.compute_distance_m(self._centres_m.take(indices, axis=0))
        distance_m -= self._radii_m[indices]
        return indices[distance_m <= margin_m], indices[distance_m <= 0]

    def find_runs(self, indices: Array) -> tuple[Array, Array]:
        """Return the first and the last section of each contiguous run among `indices`."""
        return _find_run_ends(indices, self.first[indices[1:]] != self.last[indices[:-1]])


def _split_chunk(positions: RecordBatch, start: int) -> RecordBatch:
    """Return the sections of one chunk, whose last position is the next chunk's first."""
    chunk = positions.take(slice(start, start + _CHUNK_ROWS + 1))
    latitude, longitude = chunk["latitude"], chunk["longitude"]
    is_joined = find_joined_steps(chunk)
    lengths_m = compute_distance_m(latitude[:-1], longitude[:-1], latitude[1:], longitude[1:])
    path_m = np.concatenate([[0], np.cumsum(lengths_m * is_joined)])
    steps = np.flatnonzero(is_joined)
    is_break = (np.diff(steps) != 1) | (np.diff(path_m[steps] // _SECTION_LENGTH_M) != 0)
    first, last_step = _find_run_ends(steps, is_break)
    last = last_step + 1
    middle = (first + last) // 2
    radius_m = np.maximum(path_m[middle] - path_m[first], path_m[last] - path_m[middle])
    indices = {"first": start + first, "last": start + last, "middle": start + middle}
    return RecordBatch(indices | {"radius_m": radius_m})


def _find_run_ends(values: Array, is_break: Mask) -> tuple[Array, Array]:
    """Return the first and last of `values` in each run, given the breaks between neighbours."""
    is_edge = np.ones(len(values) + 1, dtype=bool)
    is_edge[1:-1] = is_break
    return values[is_edge[:-1]], values[is_edge[1:]]
