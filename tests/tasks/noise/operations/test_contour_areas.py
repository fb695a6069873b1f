"""Areas and polygons of the `contours` command, against values that are computed separately."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely

from overflight.aviation.acoustics.anp import load_fleet
from overflight.aviation.acoustics.flight_path import build_flight_path
from overflight.aviation.acoustics.segment_method import PathNoise, convert_energy_to_db
from overflight.aviation.airports import load_airports

FLAT = "contours --elevation-m 0 --qnh-hpa 1013.25"


def get_areas(result):
    return [band["area_km2"] for band in result["bands"]]


def count_areas_km2(metric, levels_db):
    """Count points 10 m apart across the track of `build_descent`, and 40 m apart along it."""
    east_m = np.arange(-28_000, 1.0, 80)
    points_m = np.column_stack([east_m, 0 * east_m, 10 - 0.05 * east_m])
    noise = PathNoise(
        build_flight_path(load_fleet()["A320"], "arrival", points_m, np.full(len(east_m), 80)),
        metric,
    )
    level_db = convert_energy_to_db(
        noise.compute_grid_energy(np.arange(-29_980, 2000, 40), np.arange(5, 2500, 10))
    )
    return -np.diff([2 * 400e-6 * (level_db > db).sum() for db in levels_db], append=0)


def build_descent(scene, name="ONE", **columns):
    return scene.build_flight(name, altitude_m=10, climb=-0.05, span_s=(-350, 0), **columns)


@pytest.mark.parametrize(
    ("metric", "levels_db", "options"),
    [
        ("sel", (75, 80, 85, 88), ""),
        ("sel", (75, 80, 85, 88), "--cells 20 --width-km 200"),
        ("lamax", (60, 65, 70, 75), "--cells 20"),
        ("epnl", (88,), ""),
    ],
)
def test_areas_equal_those_of_a_fine_uniform_grid(run_command, scene, metric, levels_db, options):
    levels = ",".join(map(str, levels_db))
    line = f"{FLAT} --metric {metric} --levels {levels} {options}"
    expected = count_areas_km2(metric, levels_db)
    assert expected.min() > 0.4
    assert get_areas(run_command(line, build_descent(scene))) == pytest.approx(expected, rel=0.02)


def test_a_small_contour_far_from_the_loudest_one_is_found(run_command, scene):
    tracks = build_descent(scene) + build_descent(scene, "TWO", north_m=41_234)
    result = run_command(f"{FLAT} --metric sel --levels 90 --cells 20", tracks)
    assert get_areas(result) == pytest.approx(2 * count_areas_km2("sel", [90]), rel=0.02)


def test_the_default_window_grows_until_the_contour_closes(run_command, scene):
    tracks, line = (
        scene.build_flight("LONG", span_s=(-900, 900)),
        f"{FLAT} --metric sel --levels 75",
    )
    fitted, wide = run_command(line, tracks), run_command(f"{line} --width-km 200", tracks)
    assert get_areas(fitted) == pytest.approx(get_areas(wide), rel=0.02)
    assert (fitted["bands"][0]["clipped"], fitted["warnings"]) == (False, [])


def test_only_the_bands_that_reach_the_edge_are_marked_clipped(run_command, scene):
    line = f"{FLAT} --metric sel --levels 75,92 --width-km 12 --latitude 55 --longitude 3"
    result = run_command(line, build_descent(scene))
    assert [band["clipped"] for band in result["bands"]] == [True, False]
    assert "lower bounds" in result["warnings"][0]


def test_an_airport_outside_the_default_window_is_named(run_command, zurich, create_scene):
    tracks = zurich.build_landing("ONE", runway_m=432) + zurich.build_landing(
        "TWO", 300, runway_m=432
    )
    tracks += create_scene(47.5896, 7.52991).build_landing("BASEL", runway_m=270)
    (warning,) = run_command("contours --metric sel --levels 85", tracks)["warnings"]
    assert "exclude the contours at LFSB" in warning


def test_contours_at_the_antimeridian_are_cut_and_keep_their_area(run_command, create_scene):
    matei, line = create_scene(-16.6906, -179.877), f"{FLAT} --metric sel --levels 70,75"
    features = run_command(line, build_descent(matei), out="map.geojson")["features"]
    for feature, expected in zip(features, count_areas_km2("sel", [70, 75]), strict=True):
        geometry = shapely.geometry.shape(feature["geometry"])
        assert geometry.is_valid
        assert geometry.bounds[::2] == (-180, 180)
        assert all(part.exterior.is_ccw for part in geometry.geoms)
        area_km2 = geometry.area * 111.195**2 * np.cos(np.radians(16.69))
        assert area_km2 == pytest.approx(expected, rel=0.02)
    svg = ElementTree.fromstring(run_command(line, build_descent(matei), out="map.svg"))
    labels = [float(text[:-1]) for text in svg.itertext() if re.fullmatch(r"[-\d.]+°", text)]
    assert -180 <= min(labels) < -179
    assert 179 < max(labels) <= 180


def test_a_sparse_track_gives_the_areas_of_a_dense_one(run_command, scene):
    dense, line = build_descent(scene), f"{FLAT} --metric sel --levels 80,85,90"
    expected = get_areas(run_command(line, dense))
    assert get_areas(run_command(line, dense[::10])) == pytest.approx(expected, rel=0.02)


def test_a_hover_of_ten_times_the_duration_is_10_db_louder(run_command, scene):
    def compute_area_km2(duration_s, level_db):
        hover = scene.build_flight(
            "HELI", span_s=(0, duration_s), speed_mps=0, aircraft_type="EC35"
        )
        hover = [row | {"speed_mps": 0} for row in hover]
        return get_areas(run_command(f"{FLAT} --metric sel --levels {level_db}", hover))[0]

    assert compute_area_km2(700, 80) == pytest.approx(compute_area_km2(70, 70), rel=0.02)
    assert compute_area_km2(700, 80) > 0.5


@pytest.fixture
def unlisted_elevation(create_scene):
    """A scene at an airport whose elevation is unknown."""
    airports = load_airports()
    index = np.flatnonzero(~airports.is_present("elevation_m"))[0]
    return create_scene(airports["latitude"][index], airports["longitude"][index])


def test_an_unknown_elevation_is_read_from_the_runway(run_command, scene, unlisted_elevation):
    options = "--metric sel --levels 85"
    expected = get_areas(run_command(f"{FLAT} {options}", scene.build_landing("IN", runway_m=0)))
    result = run_command(
        f"contours {options}", unlisted_elevation.build_landing("IN", runway_m=1519)
    )
    assert result["elevation_m"] == 1519
    assert get_areas(result) == pytest.approx(expected, rel=0.01)


def test_an_unknown_elevation_with_no_runway_contact_is_an_error(run_command, unlisted_elevation):
    tracks = unlisted_elevation.build_landing("IN", runway_m=519, ground_report=False)
    assert re.search("is unknown.*give.*elevation.m", run_command("contours", tracks, status=1))


def test_mianyang_has_contours(run_command, create_scene):
    tracks = create_scene(31.4281, 104.741).build_landing("IN", runway_m=530, ground_report=False)
    result = run_command("contours --metric sel --levels 85", tracks)
    assert result["elevation_m"] == pytest.approx(519, abs=10)
    assert get_areas(result)[0] > 1
