import json
from xml.etree import ElementTree

import numpy as np
import pytest

from overflight.errors import Message
from overflight.schema.timestamps import compute_local_seconds
from overflight.schema.validation import InputError, TooLargeError
from overflight.tasks.base import Prediction, TrainingContext
from overflight.tasks.noise import TASK
from overflight.tasks.noise.operations import CONTOURS, FOOTPRINT
from overflight.tasks.noise.operations.contours import noise_field
from overflight.tasks.noise.operations.contours.bands import trace_grid_bands
from overflight.tasks.noise.operations.contours.noise_field import Corrections

SIDE_M = np.linspace(-5000, 5000, 201)


def run_contours(scene, tracks, **options):
    defaults = {"elevation_m": 0, "qnh_hpa": 1013.25, "cells": 40, "width_km": 8}
    return scene.run_operation(
        CONTOURS, tracks=tracks, **defaults | scene.locate_point(0, 0) | options
    )


def compute_area_km2(scene, tracks, metric, level_db, **options):
    result = run_contours(scene, tracks, metric=metric, levels=f"{level_db:.4f}", **options)
    return result.body["bands"]["area_km2"][0]


def test_the_bands_of_a_cone_are_rings():
    level_db = 90 - np.hypot(SIDE_M, SIDE_M[:, None]) / 100
    outer, inner = trace_grid_bands(SIDE_M, SIDE_M, level_db, [50, 70])
    assert (outer.area_km2, inner.area_km2) == pytest.approx((12 * np.pi, 4 * np.pi), rel=1e-3)


@pytest.mark.parametrize(
    ("metric", "event_metric", "gain_db"),
    [
        ("sel", "sel", 10 * np.log10(3)),
        ("lamax", "lamax", 0),
        ("laeq", "sel", 10 * np.log10(3 / 86_400)),
        ("lden", "sel", 10 * np.log10((1 + 10**0.5 + 10) / 86_400)),
        ("ldn", "sel", 10 * np.log10((1 + 1 + 10) / 86_400)),
        ("lnight", "sel", 10 * np.log10(1 / 28_800)),
        ("wecpnl", "epnl", 10 * np.log10(1 + 3 + 10) - 39.4),
    ],
)
def test_a_flight_by_day_evening_and_night_sum_as_worked_by_hand(
    scene, metric, event_metric, gain_db
):
    # At 14:00, 20:00 and 23:30 in Paris.
    tracks = [
        p for n, hour in enumerate((0, 6, 9.5)) for p in scene.build_flight(f"F{n}", 3600 * hour)
    ]
    expected = compute_area_km2(scene, scene.build_flight("ONE"), event_metric, 66)
    assert 0 < expected < 60
    actual = compute_area_km2(
        scene, tracks, metric, 66 + gain_db, hours=24, timezone="Europe/Paris"
    )
    assert actual == pytest.approx(expected, rel=2e-3)


def test_one_flight_can_be_selected_and_its_geojson_lies_along_its_track(scene):
    tracks = scene.build_flight("ONE", north_m=2000) + scene.build_flight("TWO", north_m=-2000)
    result = run_contours(
        scene, tracks, flight="one", metric="sel", levels="75", width_km=None, cells=80
    )
    (feature,) = json.loads(result.documents["geojson"]())["features"]
    ((ring,),) = feature["geometry"]["coordinates"]
    east, north = scene.projection.project(*np.array(ring).T[::-1])
    assert (ring[0], result.warnings) == (ring[-1], [])
    assert (north.min() + north.max()) / 2 == pytest.approx(2000, abs=30)
    anticlockwise_km2 = (east[:-1] @ north[1:] - east[1:] @ north[:-1]) / 2e6
    assert anticlockwise_km2 == pytest.approx(feature["properties"]["area_km2"], rel=1e-3)


def test_the_ground_is_the_airports_unless_it_is_given(zurich):
    tracks = zurich.build_flight("IN", altitude_m=432, climb=-0.05, span_s=(-140, 0))
    actual = compute_area_km2(zurich, tracks, "sel", 80, elevation_m=None)
    assert actual == pytest.approx(
        compute_area_km2(zurich, tracks, "sel", 80, elevation_m=432), rel=0.02
    )
    assert actual > 0


def test_a_hop_between_two_airports_climbs_from_the_first_ones_ground(zurich):
    to_basel_m = np.array(zurich.projection.project(47.5896, 7.52991))
    hop = zurich.build_flight("HOP", span_s=(0, 980))
    for fraction, position in zip(np.linspace(0, 1, len(hop)), hop, strict=True):
        position |= zurich.locate_point(*fraction * to_basel_m)
        position["altitude_m"] = float(np.interp(fraction, [0, 0.5, 1], [440, 3500, 280]))
    actual = compute_area_km2(zurich, hop, "sel", 90, elevation_m=None)
    assert actual == pytest.approx(
        compute_area_km2(zurich, hop, "sel", 90, elevation_m=432), rel=0.02
    )
    assert actual > 0


def test_substitute_types_are_named_and_a_slow_flight_is_a_light_aircraft(scene):
    tracks = scene.build_flight("ONE", aircraft_type="ZZZZ")
    tracks += scene.build_flight("TWO", aircraft_type=None, speed_mps=45)
    warning = run_contours(scene, tracks).warnings[0]
    assert warning.code == "substitute_types"
    assert warning.parameters["types"].items == ["1 of ZZZZ as A320", "1 of no type as C172"]


class ConstantModel:
    """A model that predicts 95 dB, with a warning above 900 m."""

    def describe(self):
        return {"monitors": ["M&M", "rare"]}

    def validate_requests(self, rows):
        return []

    def predict(self, rows):
        warnings = {Message("extrapolated", "height_m is extrapolated"): rows["height_m"] > 900}
        return Prediction({"level_db": np.full(len(rows), 95.0)}, warnings)


def test_a_correction_needs_a_known_monitor_and_enough_predictions_without_warnings(scene):
    tracks = [
        p
        for n in range(5)
        for p in scene.build_flight(f"F{n}", 600 * n, altitude_m=500, climb=0.03)
    ]
    east_by_monitor = {"M&M": 0, "other": -3000, "rare": 15_000}
    monitors = [scene.build_monitor(name, east, 0) for name, east in east_by_monitor.items()]
    at_monitor_db = 95 + 10 * np.log10(5)
    levels = f"{at_monitor_db - 0.3},{at_monitor_db + 0.3}"
    result = run_contours(
        scene,
        tracks,
        monitors=monitors,
        model=ConstantModel(),
        metric="sel",
        levels=levels,
        cells=81,
    )
    assert result.body["corrections"].select("monitor", "flights").rows() == [("M&M", 5)]
    assert (result.body["bands"]["area_km2"] > 0).to_list() == [True, False]
    svg = result.documents["svg"]()
    assert {"M&M", "1 km"} <= set(ElementTree.fromstring(svg).itertext())
    assert "href" not in svg


def test_the_model_receives_the_true_time_of_each_pass(scene):
    class RecordingModel(ConstantModel):
        def predict(self, rows):
            self.bogota_h = compute_local_seconds(rows, -5 * 3600) / 3600 % 24
            return super().predict(rows)

    model = RecordingModel()
    run_contours(
        scene, scene.build_flight("NOON"), monitors=[scene.build_monitor("M&M", 0, 0)], model=model
    )
    assert model.bogota_h == pytest.approx([7])


def test_a_correction_decays_and_neighbours_do_not_add_up():
    east_m, north_m = (axis.ravel() for axis in np.meshgrid(SIDE_M, SIDE_M))
    corrections = Corrections(np.array(["A", "B"]), np.array([[0, 0], [50, 0]]), np.full(2, 3.0))
    field = corrections.interpolate_db(east_m, north_m)
    assert field.max() == pytest.approx(3)
    assert not field[np.hypot(east_m, north_m) > 3050].any()


def test_the_default_model_corrects_nothing(scene):
    model = TASK.load_model(TASK.build_physics_parameters(TrainingContext({})))
    result = run_contours(
        scene, scene.build_flight("ONE"), monitors=[scene.build_monitor("M", 0, 0)], model=model
    )
    assert result.body["corrections"].is_empty()
    assert result.warnings[0].code == "no_correction"


@pytest.mark.parametrize(
    ("options", "code", "pattern"),
    [
        ({"elevation_m": None}, "no_airport", "elevation.m"),
        ({"metric": "lden", "timezone": "UTC"}, "short_span", "Lden"),
        ({"metric": "lden", "hours": 24}, "missing_timezone", "lden"),
        ({"levels": "loud"}, "invalid_levels", "'loud'"),
        ({"levels": "nan"}, "invalid_levels", "'nan'"),
        ({"cells": 501}, None, "from 20 to 500"),
        ({"default_type": "A32O"}, "unknown_aircraft_type", "'A32O'.*A320"),
        ({"flight": "ONF"}, "unknown_flight", "'ONF'.*ONE"),
        ({"latitude": 10}, "no_flight_paths", "100 km"),
        ({"latitude": None}, "incomplete_centre", "latitude.*longitude"),
    ],
)
def test_invalid_options_raise_an_error_with_the_cause(scene, options, code, pattern):
    with pytest.raises(InputError, match=pattern) as raised:
        run_contours(scene, scene.build_flight("ONE"), **options)
    assert code in (None, raised.value.message.code)


def test_the_work_limit_is_enforced(scene, monkeypatch):
    monkeypatch.setattr(noise_field, "MAX_WORK", 1000)
    with pytest.raises(TooLargeError) as raised:
        run_contours(scene, scene.build_flight("ONE"))
    assert raised.value.message.code == "too_many_segments"


def test_the_example_draws_contours_with_no_warning(scene):
    result = scene.run_operation(CONTOURS, **CONTOURS.build_example())
    assert result.body["bands"]["area_km2"][0] > 0
    assert (result.body["basis"], result.warnings) == ("physics", [])


def test_the_a319_has_the_smallest_footprint_as_in_the_paper(scene):
    areas = scene.run_operation(FOOTPRINT).body["areas"]
    for _, table in areas.group_by("operation"):
        totals = dict(
            table.select("aircraft_type", "area_km2").group_by("aircraft_type").sum().rows()
        )
        assert (min(totals, key=totals.get), len(totals)) == ("A319", 4)


def test_the_footprint_of_a_loud_type_is_closed(scene):
    result = scene.run_operation(FOOTPRINT, aircraft_types="B722,B744")
    assert not result.body["areas"]["clipped"].any()
    assert result.warnings == []


def test_a_footprint_of_an_unknown_type_is_an_error(scene):
    with pytest.raises(InputError, match=r"'B73'.*close matches"):
        scene.run_operation(FOOTPRINT, aircraft_types="A320, b73")
