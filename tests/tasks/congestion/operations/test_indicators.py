from itertools import combinations

import numpy as np
import pytest

from overflight.aviation.geodesy import (
    GreatCircle,
    compute_bearing_deg,
    compute_cartesian_m,
    compute_destination,
    compute_distance_m,
)
from overflight.aviation.tracks.fields import POSITIONS, SEGMENTS
from overflight.aviation.tracks.simulation import MIDNIGHT, generate_segments, generate_tracks
from overflight.schema.batch import RecordBatch, build_object_array
from overflight.schema.validation import TooLargeError
from overflight.tasks.congestion.operations.indicators import geometry, passages
from overflight.tasks.congestion.operations.indicators.measurement import measure_traffic

DEGREE_KM = 111.195
INDICATOR_COLUMNS = ("flow", "density", "proximity", "entries", "peak_occupancy")


def build_segment(**overrides):
    """Return a segment that runs 100 km north from 0 N, 0 E."""
    values = {"from_lat": 0, "from_lon": 0, "to_lat": 100 / DEGREE_KM, "to_lon": 0} | overrides
    columns = {name: np.array([value], dtype=float) for name, value in values.items()}
    return SEGMENTS.build_batch(columns | {"segment": build_object_array(["A"])})


def build_flight(at_gate_s=450, east_km=0.0, course=0, altitude_m=10_000, step_s=10):
    """Return a track at 250 m/s for a quarter of an hour."""
    time = np.arange(0, 900.0, step_s)
    gate = 50 / DEGREE_KM, east_km / DEGREE_KM
    latitude, longitude = compute_destination(*gate, course, 250 * (time - at_gate_s - 0.5))
    return {
        "time": MIDNIGHT + time,
        "latitude": latitude,
        "longitude": longitude,
        "altitude_m": np.full(len(time), float(altitude_m)),
    }


def build_positions(*flights):
    parts = [
        POSITIONS.build_batch(columns).replace(flight=np.full(len(columns["time"]), number))
        for number, columns in enumerate(flights)
    ]
    return RecordBatch.concat(parts)


def measure_first_cell(*flights, **overrides):
    cells = measure_traffic(build_positions(*flights), build_segment(**overrides)).cells
    return {name: values[0, 0] for name, values in cells.items()}


@pytest.fixture(scope="module")
def tracks():
    return generate_tracks(hours=5, step_s=30)


@pytest.fixture(scope="module")
def traffic(tracks):
    return measure_traffic(tracks, generate_segments())


@pytest.mark.parametrize("step_s", [1, 10, 47, 120])
def test_a_pair_in_trail_gives_the_analytic_indicators_at_any_reporting_rate(step_s):
    cell = measure_first_cell(
        build_flight(400, step_s=step_s), build_flight(440, step_s=step_s), capacity=8
    )
    assert (cell["flow"], cell["entries"], cell["peak_occupancy"]) == (2, 2, 2)
    assert cell["saturation"] == 0.25
    assert cell["density"] == pytest.approx(2 * 400 / 900, rel=1e-4)
    assert cell["proximity"] == pytest.approx(360 / 900 * np.exp(-1) / 2, rel=1e-4)


@pytest.mark.parametrize(
    ("flight_options", "segment_fields", "flow"),
    [
        ({"east_km": 9.9}, {}, 1),
        ({"east_km": 10.1}, {}, 0),
        ({"east_km": 6}, {"half_width_km": 5}, 0),
        ({"course": 19}, {}, 1),
        ({"course": 21}, {}, 0),
        ({"course": 180}, {}, 1),
        ({"course": 180}, {"one_way": 1}, 0),
        ({"course": 0}, {"one_way": 1}, 1),
        ({}, {"floor_m": 9000, "ceiling_m": 10_000}, 1),
        ({}, {"floor_m": 10_001}, 0),
        ({}, {"ceiling_m": 9999}, 0),
    ],
)
def test_an_aircraft_counts_only_within_the_corridor_its_direction_and_band(
    flight_options, segment_fields, flow
):
    cell = measure_first_cell(build_flight(**flight_options), **segment_fields)
    assert (cell["flow"], cell["entries"], cell["density"] > 0) == (flow, flow, flow)


def test_a_reported_track_overrides_the_bearing_between_positions():
    assert measure_first_cell(build_flight() | {"track_deg": np.full(90, 30.0)})["flow"] == 0


def test_positions_over_two_minutes_apart_are_not_joined():
    gapped = {name: np.delete(values, slice(39, 52)) for name, values in build_flight().items()}
    cell = measure_first_cell(gapped, build_flight(east_km=25))
    assert (cell["flow"], cell["status"]) == (0, "covered")


def test_a_track_that_zigzags_across_the_gate_counts_once():
    jittery = build_flight() | {"track_deg": np.zeros(90)}
    jittery["latitude"][47] = jittery["latitude"][44]
    assert measure_first_cell(jittery)["flow"] == 1


def test_a_crossing_is_timed_between_positions():
    late = build_flight(at_gate_s=320, step_s=120)
    late["time"] += 600  # received at 840 s and 960 s, and at the gate at 920 s
    assert measure_traffic(build_positions(late), build_segment()).cells["flow"].tolist() == [
        [0, 1]
    ]


@pytest.mark.parametrize(
    "ends", [(10, 179.6, 10.2, -179.5), (89.5, 0, 89.5, 170), (60, -50, 60, 0)]
)
def test_great_circles_hold_over_the_antimeridian_by_the_pole_and_across_an_ocean(ends):
    time = np.arange(0, compute_distance_m(*ends) / 250 + 200, 60)
    path = compute_destination(*ends[:2], compute_bearing_deg(*ends), 250 * (time - 100))
    ahead = compute_destination(*ends[:2], compute_bearing_deg(*ends), 250 * (time - 99))
    columns = dict(zip(("latitude", "longitude"), path, strict=True))
    columns |= {
        "time": time,
        "altitude_m": time * 0,
        "track_deg": compute_bearing_deg(*path, *ahead),
    }
    coordinates = dict(zip(("from_lat", "from_lon", "to_lat", "to_lon"), ends, strict=True))
    cells = measure_traffic(build_positions(columns), build_segment(**coordinates)).cells
    assert (cells["flow"].sum(), cells["entries"].sum()) == (1, 1)
    assert cells["density"].sum() == pytest.approx(400 / 900, rel=0.1)


def test_density_and_proximity_equal_a_brute_force_count(tracks, traffic):
    ends = [generate_segments()[n][1] for n in ("from_lat", "from_lon", "to_lat", "to_lon")]
    centreline = GreatCircle(compute_cartesian_m(*ends[:2]), compute_cartesian_m(*ends[2:]))
    ticks = traffic.interval_starts[8] + np.arange(0, 900, 10)
    aircraft_by_tick = {tick: [] for tick in ticks}
    for number in np.unique(tracks["flight"]):
        track = tracks.take(tracks["flight"] == number)
        for tick in ticks[(ticks >= track["time"][0]) & (ticks < track["time"][-1])]:
            point = [np.interp(tick, track["time"], track[n]) for n in ("latitude", "longitude")]
            along_m, across_m = centreline.project_points(compute_cartesian_m(*point))
            angle = np.radians(
                track["track_deg"][track["time"] <= tick][-1] - compute_bearing_deg(*ends)
            )
            aligned = abs(np.cos(angle)) >= np.cos(np.radians(20))
            if aligned and 0 <= along_m <= compute_distance_m(*ends) and abs(across_m) <= 10_000:
                aircraft_by_tick[tick].append((point, track["altitude_m"][0]))
    proximity_terms = [
        np.exp(-np.hypot(compute_distance_m(*a, *b) / 10_000, (a_m - b_m) / 300)) / len(aircraft)
        for aircraft in aircraft_by_tick.values()
        for (a, a_m), (b, b_m) in combinations(aircraft, 2)
    ]
    mean_occupancy = np.mean([len(aircraft) for aircraft in aircraft_by_tick.values()])
    assert mean_occupancy > 1
    assert traffic.cells["density"][1, 8] == pytest.approx(
        mean_occupancy / compute_distance_m(*ends) * 1e5
    )
    assert traffic.cells["proximity"][1, 8] == pytest.approx(sum(proximity_terms) / 90, rel=1e-3)


def test_segments_are_measured_independently(tracks, traffic):
    single_segment = measure_traffic(tracks, generate_segments().take(slice(2, 3)))
    for name, cells in single_segment.cells.items():
        np.testing.assert_array_equal(cells[0], traffic.cells[name][2])


def test_indicators_do_not_depend_on_chunk_sizes(tracks, traffic, monkeypatch):
    monkeypatch.setattr(passages, "_WINDOW_POINTS", 300)
    monkeypatch.setattr(geometry, "_CHUNK_ROWS", 101)
    chunked = measure_traffic(tracks, generate_segments())
    assert chunked.on_segment_count == traffic.on_segment_count
    for name in INDICATOR_COLUMNS:
        np.testing.assert_allclose(chunked.cells[name], traffic.cells[name])


def test_an_hours_outage_is_unknown_and_changes_no_other_interval(tracks, traffic):
    in_outage = (tracks["time"] > traffic.interval_starts[8] + 30) & (
        tracks["time"] < traffic.interval_starts[12] - 30
    )
    cells = measure_traffic(tracks.take(~in_outage), generate_segments()).cells
    assert (traffic.cells["status"] == "covered").all()
    assert (cells["status"][:, 9:11] == "unknown").all()
    assert np.isnan(cells["density"][:, 8:12]).all()
    assert not (cells["flow"][:, 8:12] == 0).any()
    for name in ("flow", "density", "status"):
        np.testing.assert_array_equal(
            *(np.delete(c[name], range(8, 12), 1) for c in (cells, traffic.cells))
        )


@pytest.mark.parametrize(("since_s", "until_s"), [(300, 600), (300, np.inf)])
def test_a_truncated_interval_never_has_zero_flow(tracks, traffic, since_s, until_s):
    offset_s = tracks["time"] - traffic.interval_starts[8]
    cells = measure_traffic(
        tracks.take((offset_s < since_s) | (offset_s > until_s)), generate_segments()
    ).cells
    assert set(cells["status"][:, 8]) == {"partial", "unknown"}
    assert not (cells["flow"][:, 8] == 0).any()
    assert np.isnan(cells["density"][:, 8]).all()
    assert cells["coverage"][0, 8] == pytest.approx(1 - (min(until_s, 900) - 300) / 900, abs=0.02)


def test_one_receivers_outage_affects_only_its_segments(tracks, traffic):
    in_period = (tracks["time"] >= traffic.interval_starts[6]) & (
        tracks["time"] < traffic.interval_starts[14]
    )
    cells = measure_traffic(
        tracks.take(~(in_period & (tracks["longitude"] < 9.5))), generate_segments()
    ).cells
    assert (cells["status"][0, 6:14] == "unknown").all()
    np.testing.assert_array_equal(cells["flow"][2], traffic.cells["flow"][2])


@pytest.mark.parametrize("segment_index", [0, 1, 4])
def test_a_short_outage_around_one_gate_is_unknown(tracks, traffic, segment_index):
    ends = generate_segments().take(segment_index)
    gate = (ends["from_lat"] + ends["to_lat"]) / 2, (ends["from_lon"] + ends["to_lon"]) / 2
    in_period = (tracks["time"] >= traffic.interval_starts[7]) & (
        tracks["time"] < traffic.interval_starts[9]
    )
    is_nearby = compute_distance_m(tracks["latitude"], tracks["longitude"], *gate) < 25_000
    cells = measure_traffic(tracks.take(~(in_period & is_nearby)), generate_segments()).cells
    assert traffic.cells["flow"][segment_index, 7:9].all()
    assert (cells["status"][segment_index, 7:9] == "unknown").all()
    assert (np.delete(cells["status"], range(6, 10), axis=1) == "covered").all()


def test_an_airway_unused_for_half_an_hour_has_zero_flow(tracks, traffic):
    flights, gate_time = (traffic.passages[0][name] for name in ("flight", "gate_time"))
    in_period = (gate_time >= traffic.interval_starts[7]) & (gate_time < traffic.interval_starts[9])
    is_removed = np.isin(tracks["flight"], flights[in_period])
    cells = measure_traffic(tracks.take(~is_removed), generate_segments()).cells
    assert cells["flow"][0, 7:9].tolist() == [0, 0]


def test_a_segment_that_no_receiver_reaches_is_unknown(tracks):
    assert (measure_traffic(tracks, build_segment()).cells["status"] == "unknown").all()


def test_positions_too_sparse_to_join_give_unknown_flow():
    cells = measure_traffic(generate_tracks(hours=1, step_s=300), generate_segments()).cells
    assert np.isnan(cells["flow"]).all()


def test_a_position_in_the_wrong_year_adds_a_day_of_rows_at_most():
    outlier = {name: values[:1] for name, values in build_flight().items()} | {"time": np.zeros(1)}
    assert (
        len(
            measure_traffic(
                build_positions(outlier, build_flight()), build_segment()
            ).interval_starts
        )
        == 98
    )


def test_too_many_segment_intervals_are_rejected():
    daily = build_flight() | {"time": np.arange(90.0) * 86_400}
    with pytest.raises(TooLargeError) as raised:
        measure_traffic(build_positions(daily), RecordBatch.concat([build_segment()] * 600))
    assert raised.value.message.code == "too_many_intervals"
    assert raised.value.message.parameters["segment_count"] == 600
