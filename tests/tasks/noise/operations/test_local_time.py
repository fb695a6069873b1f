"""The local time zone, and the days that tracks cover."""

import numpy as np
import pytest

HOUR_S = 3600


def get_area(result):
    return result["bands"][0]["area_km2"]


def strip_zone(rows):
    return [row | {"time": row["time"].removesuffix("Z")} for row in rows]


@pytest.mark.parametrize(
    ("options", "zone", "is_night"),
    [
        ("--timezone UTC", "Europe/Zurich", True),
        ("--timezone UTC --local-timezone Europe/London", "Europe/London", False),
    ],
)
def test_lnight_follows_the_airports_clock(run_command, zurich, options, zone, is_night):
    tracks = strip_zone(zurich.build_landing("IN", 9.5 * HOUR_S, runway_m=432))  # 21:30 UTC
    result = run_command(f"contours --metric lnight --hours 24 --levels 40 {options}", tracks)
    sel = run_command(f"contours --metric sel --levels 84.594 {options}", tracks)
    assert result["local_timezone"] == zone
    assert get_area(result) == pytest.approx(get_area(sel) * is_night, rel=0.01)
    assert get_area(sel) > 1


def test_events_are_written_on_each_monitors_clock(run_command, zurich, create_scene):
    heathrow = create_scene(51.4706, -0.46194)
    tracks = zurich.build_landing("ONE", runway_m=432) + heathrow.build_landing(
        "TWO", 60, runway_m=25
    )
    monitors = [
        zurich.build_monitor("ZRH", -4000, 0, 432),
        heathrow.build_monitor("LHR", -4000, 0, 25),
    ]
    result = run_command("events --timezone UTC", strip_zone(tracks), monitors=monitors)
    times = [event["time"] for event in result["events"]]
    assert times == ["2025-06-16T13:59:10+02:00", "2025-06-16T13:00:10+01:00"]
    assert result["local_timezone"] == "Europe/London, Europe/Zurich"


def test_measured_times_in_another_zone_are_an_error(run_command, scene):
    times_s = np.random.default_rng(0).uniform(60, 140, 80).cumsum().round()
    tracks = [
        p for n, s in enumerate(times_s) for p in scene.build_flight(f"F{n}", s, span_s=(-7, 7))
    ]

    def run_events(shift_s, status):
        measured = [
            {"monitor": "M", "time": scene.format_time(s + shift_s), "sel_db": 80} for s in times_s
        ]
        monitors = [scene.build_monitor("M", 0, 0)]
        return run_command("events", tracks, status=status, monitors=monitors, measured=measured)

    assert "if -1 h is added" in run_events(HOUR_S, status=1)
    assert len(run_events(20, status=0)["training"]) == 80


@pytest.mark.parametrize(
    ("metric", "recorded_h"),
    [
        ("lden", [(0, 32)]),
        ("lnight", [(18, 58)]),
        ("wecpnl", [(0, 29)]),
        ("lden", [(0, 24), (168, 192)]),
        ("laeq", [(0, 24), (168, 192)]),
    ],
)
def test_any_recording_of_a_repeated_day_gives_that_days_level(
    run_command, scene, metric, recorded_h
):
    def compute_area_km2(intervals_h, options=""):
        hours = np.concatenate([np.arange(start, end) for start, end in intervals_h]) + 0.5
        tracks = [p for h in hours for p in scene.build_flight(f"F{h}", HOUR_S * h, span_s=(-7, 7))]
        level_db = 45 if metric == "wecpnl" else 32
        line = f"contours --elevation-m 0 --timezone UTC --metric {metric} --levels {level_db}"
        return get_area(run_command(f"{line} --cells 20 {options}", tracks))

    expected = compute_area_km2([(0, 24)], "--hours 24")
    assert expected > 1
    assert compute_area_km2(recorded_h) == pytest.approx(expected, rel=0.04)


def test_a_curfew_counts_as_quiet(run_command, scene):
    hours = [h for h in range(-6, 42) if (h + 6) % 24 < 17]  # from 06:00 to 22:00, on two days
    tracks = [p for h in hours for p in scene.build_flight(f"F{h}", HOUR_S * h, span_s=(-7, 7))]
    line = "contours --elevation-m 0 --qnh-hpa 1013 --timezone UTC --metric lden --levels 32"
    result = run_command(line, tracks)
    assert (result["hours"], result["warnings"]) == (48, [])
    assert result["bands"] == run_command(f"{line} --hours 48", tracks)["bands"]


@pytest.mark.parametrize(("metric", "hours"), [("lnight", 8), ("lden", 17)])
def test_a_part_of_a_day_is_not_scaled_up_to_a_whole_day(run_command, zurich, metric, hours):
    tracks = zurich.build_landing("IN", 9.5 * HOUR_S, runway_m=432)
    error = run_command(f"contours --metric {metric} --hours {hours}", tracks, status=1)
    assert "24 for each day or night" in error
