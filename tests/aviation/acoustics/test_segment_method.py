import numpy as np
import pytest

from overflight.aviation.acoustics import doc29
from overflight.aviation.acoustics.anp import load_fleet
from overflight.aviation.acoustics.flight_path import FlightPath, build_flight_path
from overflight.aviation.acoustics.segment_method import PathNoise, convert_energy_to_db

# From phonometry 3.3.0's noise_contour, for the turning departure below.
PHONOMETRY_DB = {
    "sel": [[73.83, 85.95, 63.27], [72.2, 91.01, 67.19]],
    "lamax": [[68.78, 74.05, 46.9], [63.98, 81.15, 51.68]],
}


def compute_level_db(path, metric, east_m, north_m):
    return convert_energy_to_db(
        PathNoise(path, metric).compute_energy(np.atleast_1d(east_m), np.atleast_1d(north_m))
    )


@pytest.mark.parametrize("metric", ["sel", "epnl", "lamax"])
@pytest.mark.parametrize("cuts", [0, 1, 7, 300])
@pytest.mark.parametrize("height_m", [61, 457.2, 2000])
def test_a_long_straight_track_gives_the_npd_level_however_it_is_cut(metric, cuts, height_m):
    aircraft, rng = load_fleet()["B738"], np.random.default_rng(cuts)
    along_m = np.r_[-80_000, np.sort(rng.normal(0, 3000, cuts)), 80_000]
    points = np.column_stack([0.6 * along_m, 0.8 * along_m, np.full(len(along_m), height_m)])
    ones = np.ones(len(along_m))
    path = FlightPath(aircraft, "arrival", points, doc29.REFERENCE_SPEED_MPS * ones, 4258 * ones)
    npd_db = doc29.interpolate_npd_db(
        *aircraft.npd[metric, "arrival"], np.array(4258), np.array(height_m)
    )
    expected = (
        npd_db + doc29.compute_impedance_adjustment_db(np.array(15)) + aircraft.offset_db["arrival"]
    )
    assert compute_level_db(path, metric, 0, 0) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("metric", PHONOMETRY_DB)
def test_a_turning_departure_agrees_with_an_independent_implementation(metric):
    points = np.array([[0, 0, 10], [2000, 0, 300], [5000, 1500, 600], [8000, 5000, 600.0]])
    speed, power = np.array([80, 85, 100, 120.0]), np.array([21, 21, 17, 15]) * 1000.0
    noise = PathNoise(FlightPath(load_fleet()["B738"], "departure", points, speed, power), metric)
    grid_db = convert_energy_to_db(
        noise.compute_grid_energy(np.array([-500, 3000, 9000]), np.array([-600, 1000]))
    )
    np.testing.assert_allclose(grid_db, PHONOMETRY_DB[metric], atol=0.25)


def test_simplifying_a_track_keeps_its_levels():
    seconds = np.arange(240.0)
    turn = np.radians(seconds.clip(60, 150) - 60)
    speed = 80 + seconds / 5
    east, north = np.cumsum(speed * np.cos(turn)), np.cumsum(speed * np.sin(turn))
    points = np.column_stack([east, north, 10 * seconds])
    simplified = build_flight_path(load_fleet()["A320"], "departure", points, speed)
    power = np.interp(points[:, 2], simplified.points_m[:, 2], simplified.power)
    original = FlightPath(simplified.aircraft, "departure", points, speed, power)
    receivers_m = np.random.default_rng(0).uniform(-1000, 12_000, (2, 300))
    assert len(simplified.power) < 40
    np.testing.assert_allclose(
        *(compute_level_db(p, "sel", *receivers_m) for p in (simplified, original)), atol=0.3
    )
