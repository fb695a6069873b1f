import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from overflight.aviation import geodesy
from overflight.aviation.geodesy import (
    EARTH_RADIUS_M,
    GreatCircle,
    LocalProjection,
    SpatialIndex,
    compute_cartesian_m,
)

RNG = np.random.default_rng(0)
LAT, LON = RNG.uniform(-85, 85, 200), RNG.uniform(-180, 180, 200)
COURSE, LENGTH_M = RNG.uniform(0, 360, 200), RNG.uniform(10, 5e6, 200)


def test_los_angeles_to_new_york_is_as_in_williams_aviation_formulary():
    ends = 33 + 57 / 60, -118.4, 40 + 38 / 60, -73 - 47 / 60
    assert geodesy.compute_distance_m(*ends) / EARTH_RADIUS_M == pytest.approx(0.623585, abs=1e-6)
    assert geodesy.compute_bearing_deg(*ends) == pytest.approx(66, abs=0.2)


def test_destination_equals_a_rotation_of_the_sphere():
    turns = np.column_stack([LON, -LAT, -COURSE, -np.degrees(LENGTH_M / EARTH_RADIUS_M)])
    heading = Rotation.from_euler("ZYX", turns[:, :3], degrees=True)
    x, y, z = (heading * Rotation.from_euler("Y", turns[:, 3:], degrees=True)).apply([1, 0, 0]).T
    lat, lon = geodesy.compute_destination(LAT, LON, COURSE, LENGTH_M)
    np.testing.assert_allclose(lat, np.degrees(np.arcsin(z)), atol=1e-8)
    np.testing.assert_allclose(lon, np.degrees(np.arctan2(y, x)), atol=1e-8)


def test_distance_and_bearing_invert_destination():
    destination = geodesy.compute_destination(LAT, LON, COURSE, LENGTH_M)
    np.testing.assert_allclose(geodesy.compute_distance_m(LAT, LON, *destination), LENGTH_M)
    np.testing.assert_allclose(
        geodesy.compute_bearing_deg(LAT, LON, *destination), COURSE, atol=1e-6
    )


def test_along_and_across_are_signed_and_cross_the_antimeridian():
    circle = GreatCircle(compute_cartesian_m(0, 179), compute_cartesian_m(0, -175))
    points_m = compute_cartesian_m(np.array([-1.0, 2.0]), np.array([-179.0, 178.0]))
    along, across = circle.project_points(points_m)
    degree_m = EARTH_RADIUS_M * np.pi / 180
    np.testing.assert_allclose(along / degree_m, [2, -1])
    np.testing.assert_allclose(across / degree_m, [1, -2])


def test_a_great_circle_runs_through_its_destinations_on_their_bearings():
    for lat, lon, course, length_m in zip(LAT, LON, COURSE, LENGTH_M, strict=True):
        destination, beyond = (
            geodesy.compute_destination(lat, lon, course, m) for m in (length_m, 6e6)
        )
        circle = GreatCircle(compute_cartesian_m(lat, lon), compute_cartesian_m(*beyond))
        np.testing.assert_allclose(
            circle.compute_point_m(length_m), compute_cartesian_m(*destination), atol=1e-3
        )
        expected_deg = geodesy.compute_bearing_deg(*destination, *beyond)
        assert geodesy.compute_turn_deg(
            expected_deg, circle.compute_course_deg(length_m)
        ) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("radius_m", [1e3, 2e6, 2e7])
def test_spatial_index_equals_brute_force_search(radius_m):
    points_m = compute_cartesian_m(LAT, LON)
    index = SpatialIndex(points_m)
    for point_m in points_m:
        is_near = np.linalg.norm(points_m - point_m, axis=1) <= radius_m
        np.testing.assert_array_equal(
            index.query_radius(point_m, radius_m), np.flatnonzero(is_near)
        )


def test_local_projection_preserves_distances_and_is_invertible():
    projection = LocalProjection.from_points(
        np.array([-17.0, -17.2, -17.4]), np.array([179.9, -179.9, -179.8])
    )
    assert (projection.latitude, projection.longitude) == pytest.approx((-17.2, -179.9))
    east, north = np.array([0, 30e3, -40e3]), np.array([0, 40e3, 40e3])
    lat, lon = projection.unproject(east, north)
    np.testing.assert_allclose(projection.project(lat, lon), [east, north], atol=1e-6)
    assert geodesy.compute_distance_m(lat[1], lon[1], lat[2], lon[2]) == pytest.approx(
        70e3, rel=5e-5
    )
