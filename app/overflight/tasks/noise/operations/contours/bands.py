"""The polygons and the area of each noise band, from a grid or from scattered samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from overflight.aviation.geodesy import LocalProjection, compute_turn_deg
from overflight.schema.batch import Array
from overflight.tasks.noise.operations.contours.quadtree import Samples

_PRECISION_DEG = 1e-6


@dataclass(frozen=True)
class Band:
    """The region above `from_db` and at most `to_db`, which is None for the loudest band."""

    from_db: float
    to_db: float | None
    # Closed rings (points, 2) in metres: first the outline, anticlockwise, then holes, clockwise.
    polygons: list[list[Array]]
    clipped: bool = False  # it reaches the edge of the mapped area, so its area is a lower bound

    @property
    def area_km2(self) -> float:
        rings = (ring for polygon in self.polygons for ring in polygon)
        return sum(float(r[:-1, 0] @ r[1:, 1] - r[1:, 0] @ r[:-1, 1]) for r in rings) / 2e6

    def describe(self) -> dict[str, Any]:
        """Return the band's response fields."""
        return {
            "from_db": self.from_db,
            "to_db": self.to_db,
            "area_km2": round(self.area_km2, 3),
            "clipped": self.clipped,
        }


def trace_grid_bands(
    east_m: Array, north_m: Array, level_db: Array, edges_db: Sequence[float]
) -> list[Band]:
    """Return the band above each of `edges_db`, from `level_db` (north, east) on ascending axes."""
    from contourpy import contour_generator

    contours: Any = contour_generator(east_m, north_m, level_db, fill_type="OuterOffset")
    edge_db = float(max(level_db[[0, -1]].max(), level_db[:, [0, -1]].max()))
    bands = []
    for low, high in zip(edges_db, [*edges_db[1:], None], strict=True):
        filled = zip(*contours.filled(low, np.inf if high is None else high), strict=True)
        polygons = [np.split(points, ends[1:-1]) for points, ends in filled]
        bands.append(Band(low, high, polygons, clipped=edge_db > low))
    return bands


def trace_bands(samples: Samples, levels_db: Sequence[float]) -> list[Band]:
    """Return the band above each of the ascending `levels_db`, by marching triangles."""
    import shapely
    from scipy.spatial import Delaunay

    low_m, high_m = samples.corners_m
    window = shapely.box(*low_m, *high_m)
    # Four points of 0 dB far outside the window close every contour.
    padding_m = (low_m + high_m) / 2 + 2 * (high_m - low_m).max() * np.r_[np.eye(2), -np.eye(2)]
    points_m, level_db = np.r_[samples.points_m, padding_m], np.r_[samples.level_db, np.zeros(4)]
    triangles = Delaunay(points_m).simplices
    regions = [_trace_region(points_m, level_db, triangles, db) & window for db in levels_db]

    on_edge = ((samples.points_m == low_m) | (samples.points_m == high_m)).any(axis=1)
    edge_db = samples.level_db[on_edge].max()
    uppers_db, inner_regions = [*levels_db[1:], None], [*regions[1:], shapely.Polygon()]
    return [
        Band(low_db, high_db, _list_polygons(outer - inner), clipped=bool(edge_db > low_db))
        for low_db, high_db, outer, inner in zip(
            levels_db, uppers_db, regions, inner_regions, strict=True
        )
    ]


def _trace_region(points_m: Array, level_db: Array, triangles: Array, threshold_db: float) -> Any:
    """Return the Shapely geometry in which the interpolated level exceeds `threshold_db`."""
    import shapely

    is_above = level_db > threshold_db
    start, end = triangles.ravel(), np.roll(triangles, -1, axis=1).ravel()
    crossed = is_above[start] != is_above[end]  # two edges of a triangle, or none
    if not crossed.any():
        return shapely.Polygon()
    # With its ends in index order, an edge gives the same point in both of its triangles.
    start, end = np.sort([start[crossed], end[crossed]], axis=0)
    fraction = (threshold_db - level_db[start]) / (level_db[end] - level_db[start])
    # A contour through a vertex would touch itself.
    fraction = fraction.clip(1e-4, 1 - 1e-4)[:, None]
    crossings_m = points_m[start] + fraction * (points_m[end] - points_m[start])
    rings = shapely.line_merge(shapely.multilinestrings(crossings_m.reshape(-1, 2, 2)))
    return shapely.build_area(rings)


def _list_polygons(geometry: Any) -> list[list[Array]]:
    """Return the rings of the polygons in a Shapely `geometry`, oriented as in `Band`."""
    import shapely

    parts = shapely.get_parts(shapely.get_parts(shapely.orient_polygons(geometry)))
    return [
        [shapely.get_coordinates(ring) for ring in shapely.get_rings(part)]
        for part in parts
        if part.area > 0
    ]


def build_geojson_feature(
    band: Band, projection: LocalProjection, **properties: Any
) -> dict[str, Any]:
    """Return the band as a GeoJSON feature, cut at the antimeridian (RFC 7946, section 3.1.9)."""
    import shapely
    from shapely.affinity import translate

    def unproject_ring(ring: Array) -> Array:
        latitude, longitude = projection.unproject(ring[:, 0], ring[:, 1])
        return np.column_stack(
            [projection.longitude + compute_turn_deg(projection.longitude, longitude), latitude]
        )

    rings = ([*map(unproject_ring, polygon)] for polygon in band.polygons)
    unwrapped = shapely.make_valid(
        shapely.MultiPolygon([(shell, holes) for shell, *holes in rings]), method="structure"
    )
    world = shapely.box(-180, -90, 180, 90)
    coordinates = [
        [ring.round(6).tolist() for ring in polygon]
        for shift_deg in (0, -360, 360)
        for polygon in _list_polygons(
            shapely.set_precision(translate(unwrapped, shift_deg) & world, _PRECISION_DEG)
        )
    ]
    return {
        "type": "Feature",
        "properties": properties | band.describe(),
        "geometry": {"type": "MultiPolygon", "coordinates": coordinates},
    }
