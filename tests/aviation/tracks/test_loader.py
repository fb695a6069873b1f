"""One simulated flight, in the format of each supported program."""

import gzip
import io
import json
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from overflight.aviation.tracks.loader import load_tracks
from overflight.formats import chunks
from overflight.formats.table import InputFile, ReadOptions
from overflight.schema.validation import InputError, TooLargeError

START, ADDRESS = 1_700_000_000, "004e21"  # the address also reads as a number
FIXES = [(START + 10 * i, 47.0, round(8 + 0.03 * i, 2), 30_000 + 100 * i) for i in range(6)]
KNOTS, MPS, FOOT = 450, 231.5, 0.3048
IN_UTC = ReadOptions(timezone="UTC")


def format_time(seconds, pattern="%Y-%m-%dT%H:%M:%SZ"):
    return datetime.fromtimestamp(seconds, UTC).strftime(pattern)


def encode_lines(header, rows):
    return "\n".join([*filter(None, [header]), *rows, ""]).encode()


def encode_json(*documents):
    return "\n".join(map(json.dumps, documents)).encode()


def encode_parquet(frame):
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


NATIVE_CSV = encode_lines(
    "time,icao24,callsign,latitude,longitude,altitude_m,track_deg,speed_mps",
    (
        f"{format_time(t)},{ADDRESS},SIM1,{lat},{lon},{ft * FOOT},90,{MPS}"
        for t, lat, lon, ft in FIXES
    ),
)
OPENSKY = encode_lines(
    "time,icao24,lat,lon,velocity,heading,callsign,onground,baroaltitude,geoaltitude,lastposupdate",
    (
        f"{t + age},{ADDRESS},{lat},{lon},{MPS},90,SIM1  ,False,{ft * FOOT},1,{t}"
        for t, lat, lon, ft in FIXES
        for age in (2, 5)
    ),
)
TRAFFIC = [
    {"timestamp": 1000 * t, "icao24": ADDRESS, "callsign": "SIM1", "latitude": lat}
    | {"longitude": lon, "altitude": ft, "groundspeed": KNOTS, "track": 90}
    for t, lat, lon, ft in FIXES
]
SBS = encode_lines(
    "STA,,5,179,400AE7,10103,2023/11/14,22:13:00.000,2023/11/14,22:13:00.000,RM",
    (
        f"MSG,{message_type},1,1,{ADDRESS.upper()},1,"
        f"{format_time(t, '%Y/%m/%d,%H:%M:%S.000')},,,{cells}\r"
        for t, lat, lon, ft in FIXES
        for message_type, cells in (
            (1, "SIM1    ,,,,,,,,,,,"),
            (4, f",,{KNOTS},90,,,0,,,,,"),
            (3, f",{ft},,,{lat},{lon},,,0,0,0,0"),
        )
    ),
)


def build_snapshots(altitude, speed, key="aircraft", units_per_second=1):
    return [
        {
            "now": (t + age) * units_per_second,
            key: [
                {"hex": ADDRESS, "flight": "SIM1 ", "lat": lat, "lon": lon, "seen_pos": age}
                | {altitude: ft, speed: KNOTS, "track": 90, "type": "adsb_icao"},
                {"hex": "aaaaaa", "lat": lat, "lon": lon, "seen_pos": 0, altitude: "ground"},
                {"hex": "bbbbbb", altitude: 5000},
            ],
        }
        for t, lat, lon, ft in FIXES
        for age in (0.3, 1.3)
    ]


def build_state(t, lat, lon, ft):
    return [ADDRESS, "SIM1  ", "Nowhere", t, t + 1, lon, lat, ft * FOOT, False, MPS, 90, 0, None, 1]


TRACE = {
    "icao": ADDRESS,
    "t": "B738",
    "timestamp": START - 100,
    "trace": [[0, 47.0, 7.9, "ground", 5, 90, 0, 0, None]]
    + [
        [t - START + 100, lat, lon, ft, KNOTS, 90, 1, 0, {"flight": "SIM1 "} if t > START else None]
        for t, lat, lon, ft in FIXES
    ],
}
FILES = {
    "native": NATIVE_CSV,
    "opensky csv": OPENSKY,
    "opensky parquet": encode_parquet(pl.read_csv(OPENSKY, schema_overrides={"icao24": pl.String})),
    "opensky rest": encode_json(
        {"time": START, "states": None},
        *({"time": f[0] + 4, "states": [build_state(*f)]} for f in FIXES),
    ),
    "traffic records": encode_json(TRAFFIC),
    "traffic lines": encode_json(*TRAFFIC),
    "traffic columns": encode_json({k: dict(enumerate(r[k] for r in TRAFFIC)) for k in TRAFFIC[0]}),
    "traffic parquet": encode_parquet(pl.DataFrame(TRAFFIC).cast({"timestamp": pl.Datetime("ms")})),
    "readsb trace": encode_json(TRACE),
    "readsb api": encode_json(build_snapshots("alt_baro", "gs", "ac", 1000)),
    "dump1090": encode_json(*build_snapshots("alt_baro", "gs")),
    "old dump1090": encode_json(*build_snapshots("altitude", "speed")),
    "sbs": SBS,
    "flightradar24": encode_lines(
        "Timestamp,UTC,Callsign,Position,Altitude,Speed,Direction\n"
        f'{START - 99},,SIM1,"47,7.9",0,5,0',
        (f'{t},{format_time(t)},SIM1,"{lat},{lon}",{ft},{KNOTS},90' for t, lat, lon, ft in FIXES),
    ),
}


def load_contents(*contents, options=IN_UTC):
    return load_tracks([InputFile(f"file{n}", data) for n, data in enumerate(contents)], options)


def assert_equals_simulated_flight(tracks):
    positions = tracks.positions
    actual = np.column_stack(
        [positions[n] for n in ("time", "latitude", "longitude", "altitude_m")]
    )
    np.testing.assert_allclose(actual, np.array(FIXES) * [1, 1, 1, FOOT], rtol=1e-13)
    assert (set(positions["callsign"]), set(positions["flight"])) == ({"SIM1"}, {0})
    np.testing.assert_allclose(
        [positions["speed_mps"], positions["track_deg"]], [[MPS] * 6, [90] * 6]
    )


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_flight(name, compress):
    tracks = load_contents(compress(FILES[name]))
    assert_equals_simulated_flight(tracks)
    assert set(tracks.positions["icao24"]) == {"sim1" if name == "flightradar24" else ADDRESS}


def test_files_of_different_formats_make_one_flight():
    receiver = encode_json({"version": "9", "refresh": 1000, "history": 120})
    snapshot_files = map(encode_json, build_snapshots("alt_baro", "gs"))
    assert_equals_simulated_flight(
        load_contents(SBS, receiver, *snapshot_files, OPENSKY, FILES["readsb trace"])
    )


def test_aircraft_type_is_a_designator_and_never_a_message_type():
    assert set(load_contents(FILES["readsb trace"]).positions["aircraft_type"]) == {"B738"}
    assert set(load_contents(FILES["dump1090"]).positions["aircraft_type"]) == {None}


def test_an_opensky_track_has_latitude_first():
    path = [[t, lat, lon, ft * FOOT, 90, False] for t, lat, lon, ft in FIXES]
    positions = load_contents(
        encode_json({"icao24": ADDRESS, "callsign": "SIM1", "path": path})
    ).positions
    assert (positions["latitude"][0], positions["longitude"][0], len(positions)) == (47, 8, 6)


def test_read_options_override_the_format():
    options = ReadOptions({"altitude_m": "altitude:FL"}, {"aircraft_type": "a320"})
    positions = load_contents(
        encode_json([row | {"altitude": 100} for row in TRAFFIC]), options=options
    ).positions
    assert (positions["altitude_m"][0], positions["aircraft_type"][0]) == (3048, "A320")


def test_feet_under_unknown_headers_are_rejected_with_the_option_to_add():
    rows = (f"{t},{ADDRESS},{lat},{lon},{ft}" for t, lat, lon, ft in FIXES)
    with pytest.raises(InputError, match="altitude_m=alt:ft"):
        load_contents(encode_lines("time,hex,lat,lon,alt", rows))


def test_basestation_times_need_a_zone_and_take_it():
    with pytest.raises(InputError, match="timezone") as raised:
        load_contents(SBS, options=ReadOptions())
    assert raised.value.message.code == "zone_required"
    assert (
        load_contents(SBS, options=ReadOptions(timezone="Europe/Paris")).rows["time"][0]
        == START - 3600
    )


def test_a_basestation_line_truncated_in_its_longitude_is_dropped():
    assert load_contents(SBS[: SBS.rindex(b"8.15") + 3]).dropped == {"the line is cut short": 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"MSG,3,,,4B1908,,,,,,,2525,,,33.9,-118.2,,,0,0,0,0\n", "no dates or times"),
        (b"", "is empty"),
        (b"a,b\n1,2\n", "no column for"),
        (gzip.compress(NATIVE_CSV)[:-20], "gzip"),
        (FILES["readsb trace"][:-20], "corrupt or truncated"),
        (b'{"aircraft": [{"hex": "a"}]}', "it has no 'now'"),
        (b'{"time": 1, "states": [["a", 1]]}', "structure of OpenSky"),
    ],
)
def test_an_unreadable_file_is_rejected_with_its_cause(content, cause):
    with pytest.raises(InputError, match=f"^file0: .*{cause}"):
        load_contents(content)


@pytest.mark.parametrize("limit", [{"max_rows": 9}, {"max_bytes": 300}])
@pytest.mark.parametrize("name", ["native", "sbs", "readsb trace"])
def test_limits_hold_across_files_and_through_gzip(name, limit):
    with pytest.raises(TooLargeError):
        load_contents(
            *[gzip.compress(FILES[name])] * 2, options=ReadOptions(timezone="UTC", **limit)
        )


@pytest.mark.parametrize("name", [name for name in FILES if name != "sbs"])
def test_a_file_read_in_small_chunks_gives_the_same_flight(name, monkeypatch, tmp_path):
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 250)
    (path := tmp_path / "tracks").write_bytes(FILES[name])
    assert_equals_simulated_flight(load_contents(path))


def test_an_error_in_a_later_chunk_has_its_line_number(monkeypatch):
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 200)
    assert "file0, line 7: longitude" in str(
        load_contents(NATIVE_CSV.replace(b"8.15", b"815")).notes[0]
    )


@pytest.mark.parametrize("name", [name for name in FILES if "parquet" not in name])
def test_a_corrupt_file_gives_tracks_or_an_input_error(name):
    rng = np.random.default_rng(0)
    for _ in range(15):
        data = bytearray(FILES[name])
        for index in rng.integers(0, len(data), 2):
            data[index] = rng.choice(list(b'\0\xff\n",e9-[{ '))
        with suppress(InputError):
            positions = load_contents(bytes(data[: len(data) - rng.integers(0, 2) * 30])).positions
            assert np.isfinite([positions[n] for n in ("time", "latitude", "altitude_m")]).all()


def test_flightradar24_altitudes_are_whole_feet_with_any_thousands_separator():
    assert_equals_simulated_flight(load_contents(FILES["flightradar24"].replace(b'",30', b'",30.')))


def test_an_address_that_was_saved_as_a_number_is_the_same_aircraft():
    mixed = NATIVE_CSV.replace(ADDRESS.encode(), b"484506.0", 3).replace(
        ADDRESS.encode(), b"484506"
    )
    assert_equals_simulated_flight(tracks := load_contents(mixed))
    assert set(tracks.positions["icao24"]) == {"484506"}


@pytest.fixture
def load_in_chunks(monkeypatch):
    """Return a loader of (row, count) runs in small chunks. Each row is a separate aircraft."""
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 150)
    monkeypatch.setattr(chunks, "_SAMPLE_STRIDE", 2)

    def load_in_chunks(*runs):
        rows = [row for row, count in runs for _ in range(count)]
        named = (f"a{n:03};47;8;{row}" for n, row in enumerate(rows))
        return load_contents(encode_lines("icao24;lat;lon;time;altitude;direction", named))

    return load_in_chunks


def test_date_order_and_decimal_separator_apply_to_all_chunks(load_in_chunks):
    tracks = load_in_chunks(("12/11/2023 00:00;9.000;90", 20), ("13/11/2023 00:00;9.000,5;90", 20))
    assert tracks.positions["time"].tolist() == [1_699_747_200] * 20 + [1_699_833_600] * 20
    assert tracks.positions["altitude_m"].tolist() == [9000] * 20 + [9000.5] * 20


def test_chunks_cannot_differ_in_date_order(load_in_chunks):
    with pytest.raises(InputError, match=r"line 2[23]: .* 11/14/2023, which is not day first"):
        load_in_chunks(("13/11/2023 00:00;9000;90", 20), ("11/14/2023 00:00;9000;90", 20))


def test_a_unit_and_a_columns_meaning_are_judged_on_the_whole_file(load_in_chunks):
    tracks = load_in_chunks((f"{START};15000;90", 10), (f"{START};9000;NE", 30))
    assert tracks.positions["altitude_m"].tolist() == [15_000] * 10 + [9000] * 30
    assert np.isnan(tracks.positions["track_deg"]).all()
    assert "'direction' was not read as track_deg" in str(tracks.notes[0])
    with pytest.raises(InputError, match="altitude:ft"):
        load_in_chunks((f"{START};3000;90", 10), (f"{START};35000;90", 30))


def test_missing_columns_are_reported_before_a_missing_timezone():
    with pytest.raises(InputError, match="no column for icao24"):
        load_contents(b"time,level\n2025-03-23 14:05,60\n", options=ReadOptions())


def test_a_key_may_be_absent_from_a_whole_chunk(monkeypatch):
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 200)
    without_callsign = [{k: v for k, v in row.items() if k != "callsign"} for row in TRAFFIC[1:]]
    assert_equals_simulated_flight(load_contents(encode_json(TRAFFIC[0], *without_callsign)))
