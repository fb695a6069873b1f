"""Adaptive sampling of a level on the ground: a quadtree that is refined until areas converge.

Each pass splits three kinds of cell: those that are too large to resolve a source above them,
those on a contour that exceed the requested cell size, and those that contribute most to the
estimated error of a band's area.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from overflight.aviation.acoustics import doc29
from overflight.schema.batch import Array, Mask
from overflight.tasks.noise.operations.columnar import Columnar

# For each contour: the sum of its cells' error estimates, over the band's area. With many cells
# the tolerance is higher, because errors of opposite sign cancel.
_CELL_COUNTS, _AREA_TOLERANCES = (4000, 16_000), (0.02, 0.07)
_MIN_BAND_AREA_M2 = 300_000  # a smaller band gets the absolute tolerance of a band of this area
_MAX_SAMPLE_COUNT = 250_000  # refinement stops after the pass that exceeds it
_ROOT_CELL_M, _MIN_ROOT_COUNT = 3125, 8  # the largest root cell, and the fewest along a side
_ROOT_SIZE = 2**9  # in lattice units, which are at most 6.1 m
_ROOT_ERROR_DB = 5.0  # assumed, because a root cell has no parent to estimate it from
_MAX_SIZE_PER_DISTANCE = 2.0  # of a cell, over the slant distance from its centre to a source
_MIN_SOURCE_DISTANCE_M = 40
_SOURCE_MARGIN_DB = 3

# Lattice points are complex numbers, east + j north, so that numpy sorts and searches them as keys.
_CORNERS = np.array([0, 1, 1j, 1 + 1j])
_SUBGRID = (np.arange(3) + 1j * np.arange(3)[:, None]).ravel() / 2
_CHILD_CORNERS = np.array([0, 1, 3, 4])[:, None] + np.array([0, 1, 3, 4])  # indices in _SUBGRID
_BILINEAR = np.kron(*[np.array([[1, 0.5, 0], [0, 0.5, 1]])] * 2)  # (_CORNERS, _SUBGRID)


@dataclass(frozen=True)
class Window:
    """The square about the origin that is sampled.

    A side that the lowest contour reaches moves out from `half_width_m` to `max_half_width_m`.
    """

    half_width_m: float
    max_half_width_m: float

    @property
    def is_fixed(self) -> bool:
        return self.half_width_m == self.max_half_width_m


@dataclass(frozen=True)
class Samples:
    points_m: Array  # (n, 2): east and north. They fill a rectangle
    level_db: Array  # (n,)
    max_cell_m: float  # the upper bound on the size of a cell that a contour crosses

    @property
    def corners_m(self) -> Array:
        """The south-west and north-east corners (2, 2) of the rectangle."""
        return np.array([self.points_m.min(axis=0), self.points_m.max(axis=0)])


@dataclass(frozen=True)
class _Cells(Columnar):
    origin: Array  # the south-west lattice point
    size: Array  # in lattice units
    corner_db: Array  # (cells, 4), in the order of `_CORNERS`
    error_db: Array  # the estimated interpolation error
    is_new: Mask  # created by the latest split


def sample_levels(
    compute_level_db: Callable[[Array, Array], Array],
    sources_m: Array,
    levels_db: Sequence[float],
    window: Window,
    side_point_count: int,
) -> Samples:
    """Sample `compute_level_db(east_m, north_m)` until the bands between `levels_db` converge.

    `sources_m` (n, 3) are the points in the air under which the level may peak. Cells on a contour
    are no larger than those of a uniform grid with `side_point_count` points along a fixed
    `window`, or else along the longer side of the lowest contour.
    """
    from scipy.spatial import KDTree

    tree, source_index = _Quadtree(compute_level_db, window), KDTree(sources_m)
    while True:
        tree.extend_window(levels_db[0])
        cells = tree.leaves
        side_m = 2 * window.half_width_m if window.is_fixed else tree.measure_side_m(levels_db[0])
        max_cell_m = side_m / (side_point_count - 1)
        size_m = tree.unit_m * cells.size
        selected = _find_inaccurate_cells(cells, size_m, levels_db, max_cell_m)

        centre_m = tree.unit_m * cells.origin + size_m * (0.5 + 0.5j)
        new = np.flatnonzero(cells.is_new)
        distance_m, nearest = source_index.query(
            np.column_stack([centre_m[new].real, centre_m[new].imag, np.zeros(len(new))]),
            distance_upper_bound=size_m[new].max(initial=0) / _MAX_SIZE_PER_DISTANCE,
        )
        coarse = size_m[new] > _MAX_SIZE_PER_DISTANCE * distance_m.clip(_MIN_SOURCE_DISTANCE_M)
        new, height_m = new[coarse], sources_m[nearest[coarse], 2]
        peak_db = cells.corner_db[new].max(axis=1) + _bound_peak_db(size_m[new], height_m)
        selected[new] |= peak_db > levels_db[0]

        selected &= cells.size > 1
        if not selected.any() or len(tree.points) > _MAX_SAMPLE_COUNT:
            points_m = tree.unit_m * np.column_stack([tree.points.real, tree.points.imag])
            return Samples(points_m, tree.level_db, max_cell_m)
        tree.split_cells(selected)


def _bound_peak_db(size_m: Array, height_m: Array) -> Array:
    """Return how far the level under a source at `height_m` may exceed a cell's corners."""
    radius_m, height_m = size_m / np.sqrt(2), height_m.clip(doc29.MIN_DISTANCE_M)
    spreading_db = 30 * np.log10(np.hypot(radius_m, height_m) / height_m)  # with air absorption
    lateral_db = doc29.compute_lateral_attenuation_db(
        radius_m, np.degrees(np.arctan2(height_m, radius_m))
    )
    return spreading_db + lateral_db + _SOURCE_MARGIN_DB


def _find_inaccurate_cells(
    cells: _Cells, size_m: Array, levels_db: Sequence[float], max_cell_m: float
) -> Mask:
    """Select the cells on a contour that exceed `max_cell_m` or their part of its tolerance."""
    low_db, high_db = cells.corner_db.min(axis=1), cells.corner_db.max(axis=1)
    range_db, error_db, area_m2 = np.maximum(high_db - low_db, 1e-9), cells.error_db, size_m**2
    enclosed_m2 = [(area_m2 * ((high_db - db) / range_db).clip(0, 1)).sum() for db in levels_db]
    band_m2 = np.maximum(-np.diff(enclosed_m2, append=0), _MIN_BAND_AREA_M2)
    # A contour bounds the band above it and the band below it.
    tolerance = np.interp(len(cells), _CELL_COUNTS, _AREA_TOLERANCES)
    tolerances_m2 = tolerance * np.minimum(band_m2, np.r_[np.inf, band_m2[:-1]])
    # An error in the level moves a contour across this much of the cell.
    error_m2 = area_m2 * np.minimum(error_db / range_db, 1)

    selected = np.zeros(len(cells), dtype=bool)
    for level_db, tolerance_m2 in zip(levels_db, tolerances_m2, strict=True):
        on_contour = (low_db - 2 * error_db <= level_db) & (level_db < high_db + 2 * error_db)
        selected |= on_contour & (size_m > max_cell_m)
        if error_m2[on_contour].sum() > tolerance_m2:
            selected |= on_contour & (error_m2 > tolerance_m2 / on_contour.sum())
    return selected


class _Quadtree:
    def __init__(self, compute_level_db: Callable[[Array, Array], Array], window: Window) -> None:
        self._compute_level_db = compute_level_db
        half_count = max(int(np.ceil(window.half_width_m / _ROOT_CELL_M)), _MIN_ROOT_COUNT // 2)
        self.unit_m = window.half_width_m / half_count / _ROOT_SIZE
        self._limit = _ROOT_SIZE * round(half_count * window.max_half_width_m / window.half_width_m)
        self._extent = np.full(4, half_count * _ROOT_SIZE)  # to the west, south, east and north
        self.points, self.level_db = np.zeros(0, dtype=complex), np.zeros(0)
        self.leaves = self._build_roots(self._list_root_origins())

    def extend_window(self, lowest_db: float) -> None:
        """Move each side on which a sample exceeds `lowest_db` out to the window's limit."""
        loud = self.points[self.level_db > lowest_db]
        outward = np.array([-loud.real, -loud.imag, loud.real, loud.imag]).max(axis=1, initial=0)
        reached = (outward == self._extent) & (self._extent < self._limit)
        if reached.any():
            present = self._list_root_origins()
            self._extent[reached] = self._limit
            added = self._build_roots(np.setdiff1d(self._list_root_origins(), present))
            self.leaves = self.leaves.concat(added)
            self.extend_window(lowest_db)

    def measure_side_m(self, lowest_db: float) -> float:
        """Return the longer side of the cells above `lowest_db`, or of the window if none is."""
        loud = self.leaves.corner_db.max(axis=1) > lowest_db
        cells = self.leaves.take(loud) if loud.any() else self.leaves
        corners = cells.origin[:, None] + cells.size[:, None] * _CORNERS
        return self.unit_m * float(max(np.ptp(corners.real), np.ptp(corners.imag)))

    def split_cells(self, selected: Mask) -> None:
        parents, kept = self.leaves.take(selected), self.leaves.take(~selected)
        points = parents.origin[:, None] + parents.size[:, None] * _SUBGRID
        level_db = self._get_level_db(points)
        # The error of linear interpolation falls with the square of the cell size. The triangles
        # that contours are traced on also miss the bilinear term.
        error_db = abs(level_db - parents.corner_db @ _BILINEAR).max(axis=1) / 4
        corner_db = level_db[:, _CHILD_CORNERS].reshape(-1, 4)
        twist_db = abs(corner_db @ np.array([1, -1, -1, 1])) / 4
        children = _Cells(
            origin=points[:, _CHILD_CORNERS[:, 0]].ravel(),
            size=np.repeat(parents.size // 2, 4),
            corner_db=corner_db,
            error_db=np.maximum(np.repeat(error_db, 4), twist_db),
            is_new=np.ones(len(corner_db), dtype=bool),
        )
        self.leaves = replace(kept, is_new=np.zeros(len(kept), bool)).concat(children)

    def _list_root_origins(self) -> Array:
        west, south, east, north = self._extent
        columns, rows = np.arange(-west, east, _ROOT_SIZE), np.arange(-south, north, _ROOT_SIZE)
        return (columns + 1j * rows[:, None]).ravel()

    def _build_roots(self, origins: Array) -> _Cells:
        return _Cells(
            origin=origins,
            size=np.full(len(origins), _ROOT_SIZE),
            corner_db=self._get_level_db(origins[:, None] + _ROOT_SIZE * _CORNERS),
            error_db=np.full(len(origins), _ROOT_ERROR_DB),
            is_new=np.ones(len(origins), dtype=bool),
        )

    def _get_level_db(self, points: Array) -> Array:
        """Return the level at lattice `points`. Each point is computed once."""
        new = np.setdiff1d(points, self.points)
        new_db = self._compute_level_db(self.unit_m * new.real, self.unit_m * new.imag)
        indices = self.points.searchsorted(new)
        self.points = np.insert(self.points, indices, new)
        self.level_db = np.insert(self.level_db, indices, new_db)
        return self.level_db[self.points.searchsorted(points)]
