"""Great circles on a spherical Earth. Angles are degrees, and all arguments broadcast."""

from dataclasses import dataclass

import numpy as np

from overflight.schema.batch import Array

EARTH_RADIUS_M = 6_371_008.8
_POLAR_AXIS = 1  # the axis of `compute_cartesian_m` that points north

Numbers = Array | float


def compute_distance_m(lat1: Numbers, lon1: Numbers, lat2: Numbers, lon2: Numbers) -> Array:
    """Return the great-circle distance, by the haversine formula, which is precise near 0."""
    north = np.sin(np.radians(lat2 - lat1) / 2)
    east = np.sin(np.radians(lon2 - lon1) / 2)
    haversine = north**2 + np.cos(np.radians(lat1)) * np.cos(np.radians(lat2)) * east**2
    return 2 * EARTH_RADIUS_M * np.arcsin(np.sqrt(np.minimum(haversine, 1)))


def compute_bearing_deg(lat1: Numbers, lon1: Numbers, lat2: Numbers, lon2: Numbers) -> Array:
    """Return the initial bearing from the first point to the second, clockwise from north."""
    east, north, _ = _compute_local_vector(lat1, lon1, lat2, lon2)
    return np.degrees(np.arctan2(east, north)) % 360


def compute_turn_deg(from_deg: Numbers, to_deg: Numbers) -> Array:
    """Return the shorter turn between two directions: -180 to 180, positive to the right."""
    return (np.subtract(to_deg, from_deg) + 180) % 360 - 180


def compute_destination(
    lat: Numbers, lon: Numbers, course_deg: Numbers, length_m: Numbers
) -> tuple[Array, Array]:
    """Return the latitude and longitude after `length_m` on the initial course `course_deg`."""
    start, course, arc = np.radians(lat), np.radians(course_deg), length_m / EARTH_RADIUS_M
    east, north, up = np.sin(arc) * np.sin(course), np.sin(arc) * np.cos(course), np.cos(arc)
    outward = up * np.cos(start) - north * np.sin(start)
    poleward = up * np.sin(start) + north * np.cos(start)
    return (
        np.degrees(np.arctan2(poleward, np.hypot(outward, east))),
        compute_turn_deg(0.0, lon + np.degrees(np.arctan2(east, outward))),
    )


def compute_cartesian_m(lat: Numbers, lon: Numbers) -> Array:
    """Return points at sea level as (points, 3) metres from the Earth's centre.

    The axes point to 90 E on the equator, to the North Pole, and to 0 E on the equator.
    """
    north, east = np.radians(lat), np.radians(lon)
    from_axis = np.cos(north)
    axes = from_axis * np.sin(east), np.sin(north), from_axis * np.cos(east)
    return EARTH_RADIUS_M * np.stack(axes, axis=-1)


class GreatCircle:
    """The great circle from `start_m` through `end_m`, both from `compute_cartesian_m`."""

    def __init__(self, start_m: Array, end_m: Array) -> None:
        self._start_m, self._up = start_m, start_m / EARTH_RADIUS_M
        tangent_m = end_m - (end_m @ self._up) * self._up
        self._ahead = tangent_m / np.linalg.norm(tangent_m)
        self._right = np.cross(self._ahead, self._up)
        self._axes = np.array([self._ahead, self._right, self._up])

    def project_points(self, points_m: Array) -> tuple[Array, Array]:
        """Return the along-track and cross-track distances in metres. Right is positive."""
        ahead, right, up = self._axes @ (points_m - self._start_m).T
        along = np.arctan2(ahead, EARTH_RADIUS_M + up)
        across = np.arcsin((right / EARTH_RADIUS_M).clip(-1, 1))
        return EARTH_RADIUS_M * along, EARTH_RADIUS_M * across

    def compute_point_m(self, along_m: float) -> Array:
        """Return the point at `along_m` from the start, (3,)."""
        arc = along_m / EARTH_RADIUS_M
        return EARTH_RADIUS_M * (np.cos(arc) * self._up + np.sin(arc) * self._ahead)

    def compute_course_deg(self, along_m: Array) -> Array:
        """Return the course at the distances `along_m` from the start, clockwise from north.

        It runs from -180 to 180, and so never wraps: a great circle goes only east or only west.
        """
        arc = along_m / EARTH_RADIUS_M
        # Both are multiplied by the cosine of the latitude, which makes `east` constant (Clairaut).
        north = np.cos(arc) * self._ahead[_POLAR_AXIS] - np.sin(arc) * self._up[_POLAR_AXIS]
        east = -self._right[_POLAR_AXIS]
        return np.degrees(np.arctan2(east, north))


class SpatialIndex:
    """Points sorted from south to north, so that a radius query reads one band of latitude."""

    def __init__(self, points_m: Array) -> None:
        self._order = np.argsort(points_m[:, _POLAR_AXIS])
        self._axes_m = np.ascontiguousarray(points_m[self._order].T)

    def query_radius(self, point_m: Array, radius_m: float) -> Array:
        """Return the sorted indices of the points within a chord of `radius_m` of `point_m`."""
        limits_m = point_m[_POLAR_AXIS] - radius_m, point_m[_POLAR_AXIS] + radius_m
        band = slice(*self._axes_m[_POLAR_AXIS].searchsorted(limits_m))
        near = point_m @ self._axes_m[:, band] >= EARTH_RADIUS_M**2 - radius_m**2 / 2
        return np.sort(self._order[band][near])


@dataclass(frozen=True)
class LocalProjection:
    """Metres east and north of a centre, in the azimuthal equidistant projection.

    Within 100 km of the centre, lengths are true to 1 part in 20,000.
    """

    latitude: float
    longitude: float

    @classmethod
    def from_points(cls, lat: Array, lon: Array) -> "LocalProjection":
        """Return the projection at the median point. Points may straddle the antimeridian."""
        middle = lon[0] + np.median(compute_turn_deg(lon[0], lon))
        return cls(float(np.median(lat)), float(compute_turn_deg(0.0, middle)))

    def project(self, lat: Numbers, lon: Numbers) -> tuple[Array, Array]:
        east, north, up = _compute_local_vector(self.latitude, self.longitude, lat, lon)
        arc = np.arctan2(np.hypot(east, north), up)
        scale = EARTH_RADIUS_M / np.sinc(arc / np.pi)
        return east * scale, north * scale

    def unproject(self, east_m: Numbers, north_m: Numbers) -> tuple[Array, Array]:
        course_deg = np.degrees(np.arctan2(east_m, north_m))
        return compute_destination(
            self.latitude, self.longitude, course_deg, np.hypot(east_m, north_m)
        )


def _compute_local_vector(
    lat1: Numbers, lon1: Numbers, lat2: Numbers, lon2: Numbers
) -> tuple[Array, Array, Array]:
    """Return the second point's unit vector on the first point's east, north and up axes."""
    first, second, longitude_difference = (
        np.radians(lat1),
        np.radians(lat2),
        np.radians(lon2 - lon1),
    )
    from_axis, poleward = np.cos(second), np.sin(second)
    outward = from_axis * np.cos(longitude_difference)
    return (
        from_axis * np.sin(longitude_difference),
        poleward * np.cos(first) - outward * np.sin(first),
        poleward * np.sin(first) + outward * np.cos(first),
    )
