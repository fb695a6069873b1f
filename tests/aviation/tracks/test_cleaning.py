import numpy as np
import pytest

from overflight.aviation.geodesy import LocalProjection
from overflight.aviation.tracks import cleaning
from overflight.aviation.tracks.cleaning import clean_tracks
from overflight.aviation.tracks.fields import POSITIONS
from overflight.formats.table import Table
from overflight.schema.batch import RecordBatch, build_object_array

PROJECTION = LocalProjection(47.0, 8.0)


def build_flight(east_m, north_m=0.0, *, step_s=10.0, start_s=0.0, **columns):
    count = len(east_m)
    latitude, longitude = PROJECTION.unproject(np.asarray(east_m, float), north_m)
    columns = {"icao24": "abc123", "altitude_m": 10_000.0} | columns
    arrays = {
        name: build_object_array([value] * count)
        if isinstance(value, str)
        else np.array(np.broadcast_to(value, count))
        for name, value in columns.items()
    }
    time = 1.7e9 + start_s + step_s * np.arange(count)
    return POSITIONS.build_batch(
        arrays | {"time": time, "latitude": latitude, "longitude": longitude}
    )


def build_cruise_m(count=60, step_s=10.0):
    return 230.0 * step_s * np.arange(count)


def clean_flights(*flights):
    rows = RecordBatch.concat(flights)
    return clean_tracks(Table(rows, POSITIONS.validate_batch(rows)))


def compute_east_m(tracks):
    return PROJECTION.project(tracks.positions["latitude"], tracks.positions["longitude"])[0]


@pytest.mark.parametrize("step_s", [1, 10, 30, 60, 120])
def test_a_holding_pattern_is_kept_at_any_sampling_rate(step_s):
    seconds = np.arange(0, 1500, step_s)
    turn = np.radians(1.5 * seconds)
    tracks = clean_flights(build_flight(4500 * np.sin(turn), 4500 * np.cos(turn), step_s=step_s))
    assert tracks.dropped == {}


def test_a_flight_that_turns_back_is_kept():
    assert (
        clean_flights(build_flight(np.r_[build_cruise_m(30), build_cruise_m(29)[::-1]])).dropped
        == {}
    )


def test_repeated_and_stale_positions_are_dropped_after_the_first():
    east = build_cruise_m()
    east[20:25] = east[19]
    tracks = clean_flights(build_flight(east), build_flight(east[:3]))
    assert tracks.dropped == {"stale": 5, "repeated": 3}
    assert 1.7e9 + 190 in tracks.positions["time"]
    assert tracks.dropped_share == 8 / 63


@pytest.mark.parametrize("indices", [slice(0, 1), slice(30, 31), slice(30, 36), slice(57, 60)])
def test_only_the_positions_of_a_jump_are_dropped(indices):
    north = np.zeros(60)
    north[indices] = 80_000
    tracks = clean_flights(build_flight(build_cruise_m(), north))
    assert tracks.dropped == {"jump": np.count_nonzero(north)}
    np.testing.assert_allclose(compute_east_m(tracks), build_cruise_m()[north == 0], atol=0.01)
    assert set(tracks.positions["flight"]) == {0}


def test_two_long_fragments_that_cannot_be_joined_are_two_flights():
    tracks = clean_flights(build_flight(build_cruise_m(), np.repeat([0, 500_000.0], 30)))
    assert tracks.dropped == {}
    assert np.bincount(tracks.positions["flight"]).tolist() == [30, 30]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("step_s", [1, 5])
def test_reports_with_wrong_times_never_make_a_track_cross_a_line_twice(seed, step_s):
    rng = np.random.default_rng(seed)
    east = build_cruise_m(200, step_s)
    late = (rng.random(200) < 0.2) & (np.arange(200) > 5)
    east[late] -= 230 * step_s * rng.uniform(1.1, 3.5, late.sum())
    tracks = clean_flights(build_flight(east, step_s=step_s))
    assert (np.diff(compute_east_m(tracks)) > 0).all()
    assert len(tracks.positions) > 140


@pytest.mark.parametrize(("step_s", "spike_m"), [(1, 150), (10, -400), (10, 8000), (60, 2000)])
def test_an_altitude_spike_in_a_climb_is_dropped(step_s, spike_m):
    altitude = 1000 + 60 * np.arange(60.0) * min(step_s / 6, 1)
    altitude[30] += spike_m
    tracks = clean_flights(
        build_flight(build_cruise_m(60, step_s), step_s=step_s, altitude_m=altitude)
    )
    assert tracks.dropped == {"altitude spike": 1}
    assert (np.diff(tracks.positions["altitude_m"]) > 0).all()


def test_a_long_spoofed_run_is_dropped_and_a_balloon_is_kept():
    east, north = build_cruise_m(300), np.zeros(300)
    east[60:240], north[60:240] = 250 * np.arange(180), 300_000
    balloon = build_flight(100 * np.arange(50), icao24="ba1100")
    assert clean_flights(build_flight(east, north), balloon).dropped == {"spoofed": 180}


def test_flagged_and_slow_ground_positions_are_dropped():
    east = np.cumsum(np.r_[[700.0] * 10, [80] * 10])
    height = np.r_[np.linspace(400, 0, 10), np.zeros(10)]
    flagged = np.arange(20) >= 10
    reported = build_flight(
        east, altitude_m=np.where(flagged, np.nan, height), on_ground=flagged * 1.0
    )
    tracks = clean_flights(reported, build_flight(east, altitude_m=height, icao24="def456"))
    assert tracks.dropped == {"on the ground": 20}
    assert np.flatnonzero(tracks.positions["by_ground"]).tolist() == [9, 19]


def test_flights_split_at_a_long_gap_or_a_new_callsign_and_fill_missing_callsigns():
    names = build_object_array([None, "ONE", None, "ONE", None])
    tracks = clean_flights(
        build_flight(build_cruise_m(5), callsign=names),
        build_flight(build_cruise_m(5) + 3e4, start_s=3000, icao24="ABC123", callsign="ONE"),
        build_flight(build_cruise_m(5) + 6e4, start_s=3300, callsign="TWO"),
        build_flight(build_cruise_m(5), start_s=9000),
    )
    assert tracks.positions["flight"].tolist() == np.repeat(range(4), 5).tolist()
    assert tracks.positions["callsign"].tolist() == ["ONE"] * 10 + ["TWO"] * 5 + [None] * 5


def test_invalid_rows_are_counted_and_one_is_shown():
    tracks = clean_flights(build_flight(build_cruise_m(4), altitude_m=[1e4, np.nan, 9e4, 1e4]))
    assert (tracks.received_row_count, tracks.dropped["altitude_m is required"]) == (4, 1)
    assert tracks.notes[0].code == "invalid_position"
    assert "got 90000" in str(tracks.notes[0])


@pytest.mark.parametrize("seed", range(30))
def test_random_positions_are_cleaned_equally_in_any_order_and_chunk_size(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    flights = [
        build_flight(
            np.cumsum(rng.normal(0, rng.choice([1, 1e3, 1e5]), count)),
            icao24=f"a{number}",
            altitude_m=rng.normal(5000, rng.choice([1, 3000]), count),
            on_ground=(rng.random(count) < rng.choice([0, 0.3, 1])) * 1.0,
        )
        for number, count in enumerate(rng.integers(0, 12, 6))
    ]
    rows = RecordBatch.concat(flights)
    tracks = clean_flights(rows)
    monkeypatch.setattr(cleaning, "_CHUNK_ROWS", 3)
    shuffled = clean_flights(rows.take(rng.permutation(len(rows))))
    assert tracks.received_row_count == len(rows)
    assert shuffled.dropped == tracks.dropped
    for name, column in tracks.positions.columns.items():
        np.testing.assert_array_equal(shuffled.positions[name], column)
    steps = np.diff(tracks.positions["flight"])
    assert set(steps) <= {0, 1}
    assert (np.diff(tracks.positions["time"])[steps == 0] > 0).all()


def test_no_positions_make_no_tracks():
    assert clean_flights(build_flight([])).received_row_count == 0
