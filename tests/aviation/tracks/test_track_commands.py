"""Track formats, units and continuity, through the commands and routes, on simulated flights."""

import gzip
import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from fastapi.testclient import TestClient

from overflight.api.app import create_app
from overflight.aviation.geodesy import compute_destination
from overflight.formats import chunks
from overflight.settings import Settings

START = 1_741_860_000  # 2025-03-13T10:00:00Z
FOOT_M, KNOT_MPS = 0.3048, 1852 / 3600
SEGMENT_ENDS = "from_lat,from_lon,to_lat,to_lon"


def format_time(seconds, pattern="%Y-%m-%dT%H:%M:%SZ"):
    return datetime.fromtimestamp(seconds, UTC).strftime(pattern)


def simulate_flight(offsets_s, speed_mps, altitude_ft, origin=(52.0, 5.0), crossing_s=120):
    """Return an eastbound flight that is over `origin` at `crossing_s` after START."""
    offsets_s = np.asarray(offsets_s)
    latitude, longitude = compute_destination(*origin, 90, speed_mps * (offsets_s - crossing_s))
    columns = {"time": START + offsets_s, "lat": latitude, "lon": longitude}
    return pl.DataFrame(columns).with_columns(
        ft=altitude_ft, kt=speed_mps / KNOT_MPS, icao24=pl.lit("4ca123")
    )


def format_csv(flight, **columns):
    return flight.select("time", "icao24", "lat", "lon", **columns).write_csv()


def format_native_csv(flight):
    return format_csv(flight, altitude_m=pl.col("ft") * FOOT_M)


def format_lines(flight, format_line, header=""):
    return header + "".join(format_line(**row) + "\n" for row in flight.to_dicts())


def format_opensky_track(flight):
    path = [[t, lat, lon, ft * FOOT_M, 90, False] for t, lat, lon, ft, *_ in flight.rows()]
    return json.dumps({"icao24": flight["icao24"][0], "callsign": "TST1", "path": path})


def format_trace(flight, flags=0):
    trace = [[t - START, lat, lon, ft, kt, 90, flags] for t, lat, lon, ft, kt, _ in flight.rows()]
    return json.dumps({"icao": "4ca123", "timestamp": START, "trace": trace})


def format_so6(flight):
    return "".join(
        f"A_B EGLL EDDF A320 {format_time(a[0], '%H%M%S')} {format_time(b[0], '%H%M%S')} "
        f"{a[3] // 100} {b[3] // 100} 2 TST1 250313 250313 "
        f"{60 * a[1]:.4f} {60 * a[2]:.4f} {60 * b[1]:.4f} {60 * b[2]:.4f} 900001 1 7.39 0\n"
        for a, b in zip(flight.rows(), flight.rows()[1:], strict=False)
    )


def format_playback(flight):
    track = [
        {"latitude": lat, "longitude": lon, "timestamp": t}
        | {"altitude": {"feet": ft}, "speed": {"kts": kt}, "heading": 90}
        for t, lat, lon, ft, kt, _ in flight.rows()
    ]
    details = {"identification": {"callsign": "TST1"}, "aircraft": None, "track": track}
    return json.dumps({"result": {"request": {}, "response": {"data": {"flight": details}}}})


def format_kml(flight):
    times = format_lines(flight, lambda time, **_: f"<when>{format_time(time)}</when>")
    coordinates = format_lines(
        flight, lambda lat, lon, ft, **_: f"<gx:coord>{lon} {lat} {ft * FOOT_M}</gx:coord>"
    )
    return (
        '<?xml version="1.0"?><kml xmlns:gx="http://www.google.com/kml/ext/2.2"><Document>'
        "<Placemark><name>EHAM Airport</name><Point/></Placemark><Placemark><name>TST1</name>"
        f"<gx:Track>{times}{coordinates}</gx:Track></Placemark></Document></kml>"
    )


def format_gpx(flight):
    points = format_lines(
        flight,
        lambda time, lat, lon, ft, **_: (
            f'<trkpt lat="{lat}" lon="{lon}"><ele>{ft * FOOT_M}</ele>'
            f"<time>{format_time(time)}</time></trkpt>"
        ),
    )
    return f"<gpx><trk><trkseg>{points}</trkseg></trk></gpx>"


def format_flightradar24(flight):
    return format_lines(
        flight,
        lambda time, lat, lon, ft, kt, **_: f'{time},TST1,"{lat},{lon}",{ft},{kt},90',
        "Timestamp,Callsign,Position,Altitude,Speed,Direction\n",
    )


def format_granular(flight):
    return format_lines(
        flight,
        lambda time, lat, lon, ft, kt, **_: (
            f"{format_time(time + 2, '%F %TZ.400')},{format_time(time, '%F %TZ.000')},"
            f"0x4ca123,{lat},{lon},{ft},{kt},A"
        ),
        "network_time,receiver_time,hex,latitude,longitude,altitude,speed,on_ground\n",
    )


def format_json_port(flight):
    return format_lines(
        flight,
        lambda time, lat, lon, ft, kt, **_: json.dumps(
            {"now": time + 3, "hex": "4ca123", "type": "adsb_icao", "alt_baro": ft, "gs": kt}
            | {"lat": lat, "lon": lon, "seen_pos": 3, "mlat": [], "tisb": []}
        ),
    )


def format_mlat(flight):
    return format_lines(
        flight,
        lambda time, lat, lon, ft, kt, **_: (
            f"MLAT,3,1,1,4CA123,1,{format_time(time, '%Y/%m/%d,%T.000')},,,,{ft},{kt},90,"
            f"{lat},{lon},0,,5,120,,"
        ),
    )


def format_traffic(flight, altitude_size=1.0, speed_size=1.0):
    return flight.select(
        "icao24",
        timestamp="time",
        latitude="lat",
        longitude="lon",
        altitude=(pl.col("ft") * altitude_size).round(),
        groundspeed=pl.col("kt") * speed_size,
    ).write_csv()


def format_pyopensky(flight):
    return format_traffic(flight, FOOT_M, KNOT_MPS)


THINNED_FORMATS = (
    *(format_opensky_track, format_trace, format_so6, format_playback, format_kml, format_gpx),
    *(format_flightradar24, format_native_csv),
)
DENSE_FORMATS = (format_granular, format_json_port, format_mlat, format_traffic, format_pyopensky)
LOW_FLIGHT = simulate_flight(range(0, 250, 10), 80, 3000)
THINNED_FLIGHT = simulate_flight([0, 900, 1800, 2700], 230, 35_000, crossing_s=1350)


@pytest.fixture
def run_events(overflight):
    def run(tracks, options="", monitor="52,5,0", status=0):
        if tracks is not None:
            Path("tracks").write_text(tracks)
        Path("monitors.csv").write_text(f"monitor,latitude,longitude,elevation_m\nM,{monitor}\n")
        result = overflight(f"events tracks --monitors monitors.csv --out e.csv {options}", status)
        return " ".join(result.output.split()) if status else pl.read_csv("e.csv")

    return run


@pytest.fixture(scope="module")
def shared_client(default_models, tmp_path_factory):
    """One application for the module, because each starts its own worker process."""
    database_url = f"sqlite:///{tmp_path_factory.mktemp('tracks')}/history.db"
    app = create_app(Settings(models_dir=default_models, database_url=database_url))
    with TestClient(app, base_url="http://127.0.0.1") as client:
        yield client


@pytest.fixture
def request_rows(shared_client):
    def request(*tracks, segments=f"segment,{SEGMENT_ENDS}\nA,52,4.5,52,5.5\n", route="indicators"):
        files = [("tracks", (f"track{index}", text)) for index, text in enumerate(tracks)]
        files.append(("segments", ("segments", segments)))
        return shared_client.post(f"/v1/congestion/{route}", files=files).json()

    return request


def sum_flow(response):
    return sum(row["flow"] or 0 for row in response["rows"])


def assert_one_pass(events):
    (time,) = events["time"]
    assert time in ("2025-03-13T10:02:00Z", "2025-03-13T10:02:01Z")  # later in a descent
    assert events["height_m"][0] == pytest.approx(914.4, abs=3)


@pytest.mark.parametrize("format_tracks", [*THINNED_FORMATS, *DENSE_FORMATS])
def test_each_format_gives_the_same_event(format_tracks, run_events):
    events = run_events(format_tracks(LOW_FLIGHT), "--timezone UTC")
    assert_one_pass(events)
    assert events["speed_mps"][0] == pytest.approx(80, abs=1)


def test_a_readsb_directory_is_read_without_its_other_files(run_events):
    other_files = {
        "status.json": b'{"now": 1, "uptime": 5, "aircraft_with_pos": 1}',
        "receivers.json": b'{"now": 1, "receivers": [["a", 1]]}',
        "outline.json": b'{"multiRange": [[[52, 5, 100]]]}',
        "stats.prom": b"readsb_aircraft_total 1\n",
        "aircraft.binCraft.zst": b"\x28\xb5\x2f\xfd\0",
        "trace_full_4ca123.json": gzip.compress(format_trace(LOW_FLIGHT).encode()),
    }
    Path("tracks").mkdir()
    for name, content in other_files.items():
        Path("tracks", name).write_bytes(content)
    assert_one_pass(run_events(None))


@pytest.mark.parametrize("options", ["", "--column altitude_m=alt_baro --column speed_mps=gs"])
def test_alt_baro_is_in_feet_and_ground_is_a_state(options, run_events):
    tracks = format_csv(LOW_FLIGHT, alt_baro="ft", gs="kt").replace("time", "now")
    tracks += f"{START},4ca999,52,5,ground,80\n{START + 10},4ca999,52,5.01,ground,80\n"
    assert_one_pass(run_events(tracks, options))


def test_basestation_times_need_their_own_zone(run_events):
    message = run_events(format_mlat(LOW_FLIGHT), "--local-timezone Europe/Paris", status=1)
    assert "readsb writes UTC" in message


@pytest.mark.parametrize(
    ("tracks", "expected"),
    [
        ('{"positions": [{"latitude": 52, "longitude": 5}]}', "The track formats are"),
        ("<?xml version='1.0'?><flight/>", "The track formats are"),
        ('<!DOCTYPE gpx [<!ENTITY a "b">]><gpx>&a;</gpx>', "DOCTYPE"),
        ("<kml><Placemark><LineString/></Placemark></kml>", "no track with times"),
        (format_gpx(LOW_FLIGHT)[:-30], "truncated"),
        (format_so6(LOW_FLIGHT)[:-60], "line 24 is not"),
    ],
    ids=["nested", "xml", "doctype", "no times", "truncated gpx", "truncated so6"],
)
def test_an_unreadable_format_gets_no_column_advice(tracks, expected, run_events):
    message = run_events(tracks, status=1)
    assert expected in message
    assert "--column" not in message


def simulate_descent(step_ft):
    flight = simulate_flight(range(0, 250, 10), 80, 0)
    return flight.with_columns(ft=3000 + step_ft * (12 - pl.int_range(pl.len())))


@pytest.mark.parametrize("block_bytes", [chunks.BLOCK_BYTES, 1000])
@pytest.mark.parametrize(
    ("flight", "columns", "expected"),
    [
        (simulate_descent(25), {"Altitude": "ft"}, "altitude_m=Altitude:ft"),
        (simulate_descent(137), {"Altitude": "ft"}, "altitude_m=Altitude:ft"),
        (simulate_descent(47), {"Altitude": "ft", "vertical_rate": -282}, "altitude_m=Altitude:ft"),
        (LOW_FLIGHT, {"altitude_ft": "ft", "Speed": "kt"}, "speed_mps=Speed:kt"),
        (LOW_FLIGHT, {"altitude_m": 914.4, "Speed": 288}, "speed_mps=Speed:km/h"),
    ],
)
def test_an_unstated_unit_is_named_and_then_read(
    flight, columns, expected, block_bytes, run_events, monkeypatch
):
    monkeypatch.setattr(chunks, "BLOCK_BYTES", block_bytes)
    tracks = format_csv(flight, **columns)
    assert f"--column {expected}" in run_events(tracks, status=1)
    assert_one_pass(run_events(tracks, f"--column {expected}"))


def test_metric_values_under_plain_headers_are_read(run_events):
    flight = simulate_descent(137)
    assert_one_pass(run_events(format_csv(flight, Altitude=pl.col("ft") * FOOT_M, Speed=80)))


def test_pyopensky_units_hold_in_every_chunk(run_events, monkeypatch):
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 500)
    assert_one_pass(run_events(format_pyopensky(LOW_FLIGHT)))


def test_thinned_formats_are_joined_alone_and_beside_a_dense_file(request_rows):
    dense = simulate_flight(range(0, 2700, 10), 200, 30_000).with_columns(icao24=pl.lit("abc"))
    for format_tracks in THINNED_FORMATS:
        response = request_rows(format_tracks(THINNED_FLIGHT))
        crossings = [row["time"] for row in response["rows"] if row["flow"]]
        assert crossings == ["2025-03-13T10:15:00Z"], format_tracks
        assert sum_flow(request_rows(format_tracks(THINNED_FLIGHT), format_native_csv(dense))) == 2


def test_a_thinned_track_gives_the_indicators_of_the_dense_one(request_rows):
    dense = simulate_flight(range(0, 2710, 10), 230, 35_000, crossing_s=1350)
    expected = request_rows(format_native_csv(dense))["rows"]
    assert request_rows(format_opensky_track(THINNED_FLIGHT))["rows"] == expected
    # Dense positions of the same aircraft between two waypoints leave those joined.
    partial = format_native_csv(dense.slice(95, 10))
    assert request_rows(format_opensky_track(THINNED_FLIGHT), partial)["rows"] == expected


def test_a_long_step_keeps_its_altitude_over_a_monitor(run_events):
    flight = simulate_flight([-330, 570], 200, 3000)
    assert_one_pass(run_events(format_opensky_track(flight)))


def test_a_data_gap_is_not_joined_and_its_crossing_is_reported(request_rows):
    dense = simulate_flight([*range(0, 300, 10), *range(600, 900, 10)], 230, 35_000, crossing_s=450)
    for tracks in (format_native_csv(dense), format_trace(THINNED_FLIGHT, flags=1)):
        response = request_rows(tracks)
        assert sum_flow(response) == 0
        assert any("about 1 crossings" in warning for warning in response["warnings"])
    declared = format_csv(dense, altitude_ft="ft", max_gap_s=400)
    assert sum_flow(request_rows(declared)) == 1


def test_a_crossing_beyond_a_slowly_sampled_track_is_reported(request_rows):
    flight = simulate_flight([0, 300, 600], 230, 35_000, crossing_s=700)
    warnings = request_rows(format_native_csv(flight))["warnings"]
    assert any("about 1 crossings" in warning for warning in warnings)


def test_look_ahead_extrapolates_from_an_old_waypoint(overflight):
    flight = simulate_flight([-600, 300, 1200], 230, 35_000, (0, 5), crossing_s=1350)
    Path("tracks").write_text(format_opensky_track(flight))
    Path("segments").write_text(f"segment,{SEGMENT_ENDS}\nA,0,4.5,0,5.5\n")
    overflight("look-ahead tracks --segments segments --at 2025-03-13T10:15Z --out next.csv")
    assert pl.read_csv("next.csv")["inbound"].to_list() == [1]


@pytest.mark.parametrize("origin", [(52.3, 4.7), (52.0, 5.0)], ids=["airport", "countryside"])
@pytest.mark.parametrize("speed_mps", [12, 0])
def test_a_slow_or_hovering_helicopter_gives_an_event(origin, speed_mps, run_events):
    flight = simulate_flight(range(0, 250, 10), speed_mps, 150 / FOOT_M, origin)
    tracks = format_csv(flight, altitude_ft="ft", speed_kt="kt")
    events = run_events(tracks, monitor=f"{origin[0]},{origin[1]},0")
    assert events["height_m"].to_list() == [pytest.approx(150, abs=1)]


@pytest.mark.parametrize(
    ("origin", "altitude_m", "aircraft_type"),
    [((4.70, -74.145), 2560, ""), ((31.43, 104.74), 530, ""), ((52.31, 4.76), 150, "A320")],
    ids=["Bogota", "Mianyang", "low pressure"],
)
def test_taxiing_is_on_the_ground(origin, altitude_m, aircraft_type, request_rows):
    taxi = simulate_flight(range(0, 250, 10), 8, altitude_m / FOOT_M, origin)
    tracks = format_csv(taxi, altitude_ft="ft", aircraft_type=pl.lit(aircraft_type))
    response = request_rows(tracks, format_so6(THINNED_FLIGHT))
    assert response["dropped"] == {"on the ground": 25}


def test_taxiing_before_a_takeoff_is_on_the_ground_at_low_pressure(request_rows):
    east_m = np.cumsum([80] * 12 + [300, 500] + [700] * 12)
    latitude, longitude = compute_destination(52.31, 4.76, 90, east_m)
    flight = simulate_flight(range(0, 260, 10), 0, 0).with_columns(lat=latitude, lon=longitude)
    altitude_m = pl.Series(200 + np.cumsum([0] * 14 + [60] * 12))
    assert request_rows(format_csv(flight, altitude_m=altitude_m))["dropped"] == {
        "on the ground": 11
    }


def format_geojson(properties, coordinates=((4.5, 52), (5.5, 52))):
    geometry = {"type": "LineString", "coordinates": coordinates}
    return json.dumps({"type": "Feature", "properties": properties, "geometry": geometry})


def test_an_hourly_capacity_raises_its_alert(request_rows):
    for segments in (
        f"segment,{SEGMENT_ENDS},Capacity (per hour)\nA,52,4.5,52,5.5,2\n",
        format_geojson({"capacity_per_hour": 2, "floor_ft": 34_000, "ceiling": "FL360"}),
    ):
        response = request_rows(format_so6(THINNED_FLIGHT), segments=segments, route="alerts")
        assert [(row["alert"], row["capacity"]) for row in response["rows"]] == [("peak", 0.5)]


def test_an_unread_or_unlabelled_segment_limit_is_an_error(request_rows):
    cases = {
        "capacity=Agreed%20Capacity": {"Agreed Capacity": 12},
        "floor_m=FL": {"FL": 245},
        "floor_m=fl_min": {"fl_min": 245},
        "floor_m=floor:FL": {"floor": 245, "ceiling": 460},
        "ceiling_m=ceiling:ft": {"floor": 9500, "ceiling": 19_500},
    }
    for expected, properties in cases.items():
        response = request_rows(format_so6(THINNED_FLIGHT), segments=format_geojson(properties))
        assert f"?column={expected}" in response["detail"]


def test_a_segment_across_the_antimeridian_equals_one_elsewhere(request_rows):
    def measure_at(longitude, geometry):
        flight = simulate_flight([0, 900, 1800], 230, 35_000, (0, longitude), crossing_s=1350)
        segments = json.dumps({"type": "Feature", "properties": {}, "geometry": geometry})
        return request_rows(format_opensky_track(flight), segments=segments)["rows"]

    expected = measure_at(0, {"type": "LineString", "coordinates": [[-0.5, 0], [0.5, 0]]})
    assert sum(row["flow"] or 0 for row in expected) == 1
    whole = {"type": "LineString", "coordinates": [[179.5, 0], [-179.5, 0]]}
    cut = {
        "type": "MultiLineString",
        "coordinates": [[[179.5, 0], [180, 0]], [[-180, 0], [-179.5, 0]]],
    }
    unwrapped = {"type": "LineString", "coordinates": [[179.5, 0], [180.5, 0]]}
    for geometry in (whole, cut, unwrapped):
        assert measure_at(180, geometry) == expected


def test_hourly_rates_in_a_request_file_equal_its_saturation(overflight):
    Path("hourly.csv").write_text("Flow (per hour),Hourly capacity,density,proximity\n12,8,1,0\n")
    Path("plain.csv").write_text("flow,saturation,density,proximity\n3,1.5,1,0\n")
    for name in ("hourly", "plain"):
        overflight(f"predict congestion {name}.csv --out {name}_levels.csv")
    actual, expected = (
        pl.read_csv(f"{name}_levels.csv").select("^probabilities.*$")
        for name in ("hourly", "plain")
    )
    assert actual.width == 4
    assert actual.equals(expected)


def test_a_band_far_below_all_received_flights_is_unknown(request_rows):
    flights = pl.concat(
        THINNED_FLIGHT.with_columns(pl.col("time") + 120 * index, icao24=pl.lit(f"a{index}"))
        for index in range(20)
    )
    segments = (
        f"segment,{SEGMENT_ENDS},ceiling_ft\nLOW,52,4.5,52,5.5,9500\nHIGH,52,4.5,52,5.5,34500"
    )
    rows = request_rows(format_native_csv(flights), segments=segments)["rows"]
    flows = {row["segment"]: row["flow"] for row in rows if row["time"] == "2025-03-13T10:30:00Z"}
    assert flows == {"LOW": None, "HIGH": 0}


@pytest.mark.parametrize(
    ("header", "options"), [("Speed (kt)", ""), ("Speed", "--column speed_mps=Speed:kt")]
)
def test_a_speed_in_knots_makes_an_unstated_altitude_unit_an_error(header, options, run_events):
    tracks = format_csv(LOW_FLIGHT, **{"Altitude": "ft", header: "kt"})
    assert "--column altitude_m=Altitude:ft" in run_events(tracks, options, status=1)


@pytest.mark.parametrize("header", ["gs", "speed_gnd"])
def test_an_unused_speed_in_knots_suggests_feet(header, run_events):
    tracks = format_csv(LOW_FLIGHT, **{"alt": "ft", header: "kt"})
    assert "--column altitude_m=alt:ft" in run_events(tracks, status=1)


def test_an_unused_speed_in_metres_per_second_leaves_the_altitude_in_metres(run_events):
    events = run_events(format_csv(LOW_FLIGHT, alt="ft", gs=80))
    assert events["height_m"].to_list() == [pytest.approx(3000, abs=3)]
