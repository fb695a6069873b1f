import pytest

from overflight.aviation.acoustics.fields import TRAINING
from overflight.formats.json_codec import read_records
from overflight.schema.validation import InputError
from overflight.tasks.noise.operations import EVENTS


def extract_events(scene, tracks, monitors=None, **options):
    monitors = monitors or [scene.build_monitor("M", 0, 0)]
    return scene.run_operation(EVENTS, tracks=tracks, monitors=monitors, **options)


def test_the_closest_approach_is_found_between_positions(scene):
    tracks = scene.build_flight("ONE", north_m=300, altitude_m=450)
    (event,) = (
        extract_events(scene, tracks, [scene.build_monitor("M", 0, 0, 50)])
        .body["events"]
        .to_dicts()
    )
    assert (event["time"], event["aircraft_type"]) == (scene.format_time(0), "A320")
    assert (event["distance_m"], event["height_m"], event["speed_mps"]) == (500, 400, 80)


def test_one_flight_departs_over_one_monitor_and_arrives_over_another(scene):
    tracks = scene.build_flight("ONE")
    for index, position in enumerate(tracks):
        position["altitude_m"] = 100 + 50 * min(index, 57 - index, 20)
    monitors = [scene.build_monitor("W", -12_000, 0), scene.build_monitor("E", 12_000, 0)]
    events = extract_events(scene, tracks, [*monitors, scene.build_monitor("far", 0, 9000)]).body[
        "events"
    ]
    assert events.select("monitor", "operation").rows() == [("W", "departure"), ("E", "arrival")]


def test_types_come_from_the_tracks_then_the_airframe_then_the_callsign(scene):
    tracks = scene.build_flight("A1")
    for number in (2, 3, 4):
        tracks += scene.build_flight(f"A{number}", 100 * number, aircraft_type=None)
    types = [{"icao24": name, "aircraft_type": "B738"} for name in ("A1", "A2")]
    types += [{"callsign": name, "aircraft_type": "E190"} for name in ("a2", "a3")]
    result = extract_events(scene, tracks, types=types)
    assert result.body["events"]["aircraft_type"].to_list() == ["A320", "B738", "E190", None]
    warning = result.warnings[-1]
    assert (warning.code, warning.parameters["count"]) == ("missing_aircraft_types", 1)


@pytest.mark.parametrize("error_m", [-120, 90])
def test_a_landing_shows_the_altimeters_error(zurich, error_m):
    tracks = zurich.build_flight("IN", altitude_m=432 + error_m, climb=-0.05, span_s=(-140, 0))
    tracks += zurich.build_flight("IN", span_s=(3, 3), on_ground=True)
    monitors = [zurich.build_monitor("M", -4000, 0, 432)]
    assert extract_events(zurich, tracks, monitors).body["events"]["height_m"][0] == pytest.approx(
        200, abs=2
    )


def test_a_track_that_ends_above_an_airport_gives_no_altitude_correction(zurich):
    tracks = zurich.build_flight("IN", altitude_m=432 + 150, climb=-0.05, span_s=(-140, 0))
    assert extract_events(zurich, tracks).body["altitude_correction_m"] == 0
    assert extract_events(zurich, tracks, qnh_hpa=1025).body["altitude_correction_m"] == 97


def test_measured_events_are_matched_or_listed_with_the_reason(scene):
    tracks = [
        *scene.build_flight("ONLY", 0),
        *scene.build_flight("FAR", 5, north_m=4000),
        *scene.build_flight("TWIN1", 1000),
        *scene.build_flight("TWIN2", 1010, north_m=300),
        *scene.build_flight("ECHO", 2000),
        *scene.build_flight("LOST", 3000, span_s=(-200, -15)),
    ]
    measured_times = [
        ("M", 6),
        ("M", 500),
        ("M", 1005),
        ("M", 1995),
        ("M", 2010),
        ("M", 2990),
        ("X", 0),
    ]
    measured = [
        {
            "monitor": name,
            "time": scene.format_time(s),
            "sel_db": 80 + n,
            "rain": True,
            "route": "N1",
        }
        for n, (name, s) in enumerate(measured_times)
    ]
    body = extract_events(scene, tracks, measured=[{"monitor": "M", "sel_db": 70}, *measured]).body
    assert body["training"].select("callsign", "sel_db", "distance_m").rows() == [("ONLY", 80, 400)]
    assert body["training"].select("rain", "route").rows() == [(True, "N1")]
    assert body["ambiguous"]["flights"].to_list() == ["TWIN1 TWIN2", "ECHO", "ECHO"]
    causes = "time is required", "no flight", "does not cover", "not in the list"
    for reason, cause in zip(body["unmatched"]["reason"], causes, strict=True):
        assert cause in reason
    assert not read_records(body["training"].drop("icao24", "callsign").to_dicts(), TRAINING)[1]


def test_no_flight_near_a_monitor_gives_empty_tables_and_a_warning(scene):
    measured = [{"monitor": "M", "time": scene.format_time(0), "sel_db": 80}]
    result = extract_events(scene, scene.build_flight("HIGH", altitude_m=9000), measured=measured)
    assert [len(result.body[name]) for name in ("training", "events", "unmatched")] == [0, 0, 1]
    assert {w.code: w.parameters for w in result.warnings}["no_passes"] == {"distance_m": 5000}


def test_a_monitor_named_twice_is_an_error(scene):
    with pytest.raises(InputError, match="monitor is named twice"):
        extract_events(
            scene,
            scene.build_flight("ONE"),
            [scene.build_monitor("M", 0, 0), scene.build_monitor("M", 9, 9)],
        )


def test_the_example_has_an_arrival_and_a_departure(scene):
    events = scene.run_operation(EVENTS, **EVENTS.build_example()).body["events"]
    assert set(events["operation"]) == {"arrival", "departure"}


def test_each_monitor_gets_the_altimeter_error_of_its_own_region(run_command, zurich, create_scene):
    geneva = create_scene(46.2381, 6.10895)
    tracks = zurich.build_landing("ONE", runway_m=432 - 100) + geneva.build_landing(
        "TWO", runway_m=430 + 60
    )
    monitors = [
        zurich.build_monitor("ZRH", -4000, 0, 432),
        geneva.build_monitor("GVA", -4000, 0, 430),
    ]
    for subset in (monitors, monitors[:1], monitors[1:]):
        result = run_command("events", tracks, monitors=subset)
        heights_m = [event["height_m"] for event in result["events"]]
        assert heights_m == pytest.approx([200] * len(subset), abs=2)
        assert result["warnings"] == []


def test_a_monitor_with_no_runway_contact_in_its_region_is_named(run_command, zurich, scene):
    tracks = zurich.build_landing("ONE", runway_m=332) + scene.build_flight("TWO")
    monitors = [zurich.build_monitor("ZRH", -4000, 0, 432), scene.build_monitor("SEA", 0, 0)]
    result = run_command("events", tracks, monitors=monitors)
    assert result["events"][1]["height_m"] == 400
    assert "runway near SEA," in result["warnings"][0]


def test_a_pass_across_the_antimeridian_is_found(run_command, create_scene):
    taveuni = create_scene(-16.8, 180.0)
    tracks, monitors = taveuni.build_flight("ONE", north_m=300), [taveuni.build_monitor("M", 0, 0)]
    (event,) = run_command("events", tracks, monitors=monitors)["events"]
    assert (event["distance_m"], event["height_m"], event["speed_mps"]) == (500, 400, 80)


def test_monitor_elevations_in_feet_are_an_error_unless_the_header_states_metres(
    run_command, zurich
):
    def run_events(column, status=0):
        monitors = [{"monitor": "M"} | zurich.locate_point(-4000, 0) | column]
        tracks = zurich.build_landing("IN", runway_m=432)
        return run_command("events", tracks, monitors=monitors, status=status)

    assert "Elevation:ft" in run_events({"Elevation": 1400}, status=1)
    assert run_events({"Elevation": 580})["events"][0]["height_m"] == pytest.approx(52, abs=2)
    assert run_events({"elevation_m": 1400})["events"][0]["height_m"] == 0


def test_a_table_of_types_with_no_type_column_is_an_error(run_command, scene):
    tables = {
        "monitors": [scene.build_monitor("M", 0, 0)],
        "types": [{"icao24": "one", "Muster": "B738"}],
    }
    assert "aircraft_type" in run_command("events", scene.build_flight("ONE"), status=1, **tables)


def test_implausible_measured_levels_are_listed_and_not_matched(run_command, scene):
    levels_db = 82, 158, 45
    tracks = [p for n in range(3) for p in scene.build_flight(f"F{n}", 600 * n)]
    measured = [
        {"monitor": "M", "time": scene.format_time(600 * n), "sel_db": level_db}
        for n, level_db in enumerate(levels_db)
    ]
    result = run_command(
        "events", tracks, monitors=[scene.build_monitor("M", 0, 0)], measured=measured
    )
    assert [row["sel_db"] for row in result["training"]] == [82]
    high, low = (row["reason"] for row in result["unmatched"])
    assert "implausibly high" in high
    assert "implausibly low" in low


def test_an_unread_level_column_of_measured_events_is_an_error(run_command, scene):
    measured = [{"monitor": "M", "time": scene.format_time(0), "lamax_db": 72.5, "LAeq_SEL": 82.1}]
    tables = {"monitors": [scene.build_monitor("M", 0, 0)], "measured": measured}
    assert "sel_db=LAeq_SEL" in run_command("events", scene.build_flight("ONE"), status=1, **tables)
