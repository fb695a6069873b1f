from math import log10

import numpy as np
import pytest

from overflight.errors import Message
from overflight.formats.table import InputFile, ReadOptions
from overflight.schema.validation import InputError, RowError
from overflight.services.operations import OperationRequest, prepare_operation
from overflight.tasks.base import Prediction
from overflight.tasks.noise import TASK
from overflight.tasks.noise.operations import EXPOSURE, WHAT_IF
from overflight.tasks.training import train_default_model

pytestmark = pytest.mark.filterwarnings("error")

LEVELS = ("wecpnl_db", "lden_db", "ldn_db", "lnight_db")
LOUD = {"aircraft_type": "LOUD", "operation": "arrival"}
REVERSED_DOWNTIME = {"monitor": "A", "start": "2025-06-03", "end": "2025-06-02"}


class FixedLevelModel:
    """A stub noise model, so that the sums follow from the formulas alone."""

    def validate_requests(self, rows):
        types = enumerate(rows["aircraft_type"])
        return [
            RowError(n, "aircraft_type", Message("unknown_type", "is unknown"))
            for n, t in types
            if t not in ("LOUD", "SOFT")
        ]

    def predict(self, rows):
        by_metric = [{"epnl": 93, "sel": 90, "lamax": 80}[name] for name in rows["metric"]]
        return Prediction(
            {"level_db": np.array(by_metric) - 10.0 * (rows["aircraft_type"] == "SOFT")}
        )


def run_exposure(
    events, operation=EXPOSURE, downtime=None, files=None, model=FixedLevelModel, **options
):
    records = {"events": events} | ({"downtime": downtime} if downtime else {})
    request = OperationRequest(
        files or {}, records, options, ReadOptions(timezone="Europe/Amsterdam")
    )
    return operation.run(prepare_operation(operation, request, model))


def get_rows(*args, **options):
    return run_exposure(*args, **options).body["rows"].to_dicts()


def build_event(clock, sel_db=90, date="2025-06-02", monitor="A", **columns):
    levels = {"sel_db": sel_db, "epnl_db": sel_db + 3, "lamax_db": sel_db - 10} if sel_db else {}
    return {"time": f"{date}T{clock}", "monitor": monitor, **levels, **columns}


def build_traffic(monitor="A", dates=(2, 3, 4), hours=range(6, 24), sel_db=70):
    return [
        build_event(f"{hour:02}:{minute}", sel_db, f"2025-06-{day:02}", monitor)
        for day in dates
        for hour in hours
        for minute in (10, 40)
    ]


def approximate_db(value):
    return pytest.approx(value, abs=0.01)


def test_a_day_equals_the_sums_worked_by_hand():
    clocks = {"06:59:59": 80, "07:00": 90, "19:00": 90, "22:00": 80, "23:00": 70}
    (day,) = get_rows([build_event(*pair) for pair in clocks.items()], model=None, above_db=70)
    mean_epnl = 3 + 10 * log10((2e9 + 2e8 + 1e7) / 5)
    assert day["wecpnl_db"] == approximate_db(mean_epnl + 10 * log10(1 + 3 + 30) - 39.4)
    assert day["lden_db"] == approximate_db(
        10 * log10((1e9 + 10**0.5 * 1.1e9 + 10 * 1.1e8) / 86400)
    )
    assert day["ldn_db"] == approximate_db(10 * log10((2e9 + 10 * 2.1e8) / 86400))
    assert day["lnight_db"] == approximate_db(10 * log10(1.1e8 / 28800))
    assert (day["date"], day["events"], day["events_above"]) == ("2025-06-02", 5, 4)
    assert (day["complete"], day["lden_verdict"]) == (True, "within")


@pytest.mark.parametrize(("date", "hours"), [("2025-03-30", 23), ("2025-10-26", 25)])
def test_a_day_with_a_clock_change_has_its_true_length(date, hours):
    (day,) = get_rows(
        [build_event(clock, date=date) for clock in ("00:30", "06:30", "07:30", "23:30")]
    )
    assert day["lden_db"] == approximate_db(10 * log10(31e9 / (hours * 3600)))
    assert day["lnight_db"] == approximate_db(10 * log10(3e9 / ((hours - 16) * 3600)))


def test_days_and_periods_are_local_whatever_zone_the_times_are_in():
    first, second = get_rows([build_event("05:30Z"), build_event("22:30Z")])
    assert (first["lnight_db"], first["lnight_verdict"]) == (None, "within")
    assert (second["date"], second["lnight_db"]) == (
        "2025-06-03",
        approximate_db(90 - 10 * log10(28800)),
    )


def test_periods_and_limits_can_be_set():
    (day,) = get_rows([build_event("22:45")], lden_periods="6,18,22:30", lden_limit_db=50)
    assert day["lden_db"] == approximate_db(100 - 10 * log10(86400))
    assert day["lnight_db"] == approximate_db(90 - 10 * log10(7.5 * 3600))
    assert (day["lden_verdict"], day["ldn_verdict"]) == ("above", "within")


def test_measured_levels_take_precedence_and_the_rest_are_predicted_and_counted():
    only_sel = build_event("11:00", None, **LOUD) | {"sel_db": 70}
    (day,) = get_rows(
        [build_event("10:00", 80, **LOUD), only_sel, build_event("12:00", None, **LOUD)]
    )
    assert day["ldn_db"] == approximate_db(10 * log10((1e8 + 1e7 + 1e9) / 86400))
    assert day["wecpnl_db"] == approximate_db(3 + 10 * log10(1e8 + 1e7 + 1e9) - 39.4)
    counts = ("events_measured", "events_predicted", "epnl_measured", "epnl_predicted")
    assert [day[name] for name in counts] == [2, 1, 1, 2]


def test_every_rejected_event_is_counted_however_many_the_reasons():
    class RejectingModel(FixedLevelModel):
        def validate_requests(self, rows):
            reasons = [Message("invalid", "has error {n}", n=n) for n in range(len(rows))]
            return [RowError(row, "monitor", reason) for row, reason in enumerate(reasons)]

    events = [build_event("09:00"), *(build_event(f"1{n}:00", None, **LOUD) for n in range(7))]
    warnings = run_exposure(events, model=RejectingModel).warnings
    assert [w.parameters["count"] for w in warnings if w.code == "unpredicted_events"] == [
        1,
        1,
        1,
        4,
    ]


def test_a_level_that_no_event_has_is_left_empty():
    result = run_exposure([build_event("12:00", None, epnl_db=90)], model=None)
    (day,) = result.body["rows"].to_dicts()
    assert [day[name] for name in LEVELS] == [approximate_db(50.6), None, None, None]
    assert (day["wecpnl_verdict"], day["lden_verdict"]) == ("within", "unknown")
    assert "sel" in [w.parameters["metric"] for w in result.warnings if w.code == "missing_levels"]


def test_a_missing_level_follows_from_the_events_that_have_both():
    events = build_traffic(dates=[2])
    partial = [*events[:20], *({**event, "epnl_db": None} for event in events[20:])]
    assert get_rows(partial)[0]["wecpnl_db"] == get_rows(events)[0]["wecpnl_db"]


@pytest.mark.parametrize(
    "overrides", [{}, {"sel_db": 800}, {"sel_db": "loud"}, LOUD | {"aircraft_type": "ZZZZ"}]
)
def test_an_event_with_no_level_makes_its_day_neither_quieter_nor_compliant(overrides):
    (expected,) = get_rows([build_event("10:00"), build_event("03:00")])
    (day,) = get_rows([build_event("10:00"), build_event("03:00", None) | overrides])
    assert [day[name] for name in LEVELS] == [expected[name] for name in LEVELS]
    assert (day["events_unknown"], day["complete"], day["ldn_verdict"]) == (1, False, "unknown")


@pytest.mark.parametrize(
    ("overrides", "complete"),
    [
        ({"time": "noon"}, [False, False, True, True]),
        ({"monitor": None}, [False, True, False, True]),
    ],
)
def test_an_event_with_no_time_or_monitor_makes_its_possible_days_incomplete(overrides, complete):
    result = run_exposure(
        [*build_traffic("A", (2, 3)), *build_traffic("B", (2, 3)), build_event("12:00") | overrides]
    )
    assert result.body["rows"]["complete"].to_list() == complete
    assert len(result.body["faults"]) == 1


def test_a_day_of_outage_has_no_level_and_does_not_dilute_the_period():
    body = run_exposure(build_traffic("A", (2, 4)) + build_traffic("B")).body
    before, outage, after = body["rows"].to_dicts()[:3]
    assert [outage[name] for name in (*LEVELS, "events_above")] == [None] * 5
    assert [day["lden_verdict"] for day in (before, outage, after)] == [
        "within",
        "unknown",
        "within",
    ]
    interrupted, expected = body["period"].to_dicts()
    assert [interrupted[name] for name in LEVELS] == [expected[name] for name in LEVELS]
    assert (interrupted["lden_verdict"], expected["lden_verdict"]) == ("unknown", "within")


@pytest.mark.parametrize("dates", [(2,), (2, 3, 4)])
def test_a_silence_is_flagged_while_other_monitors_record_traffic(dates):
    events_at_a = [
        event
        for event in build_traffic("A", dates)
        if not "06-02T11" < event["time"][5:] < "06-02T16"
    ]
    body = run_exposure(events_at_a + build_traffic("B", dates)).body
    assert body["rows"]["silence_h"].to_list() == [5.5] + [0] * (2 * len(dates) - 1)
    assert body["rows"]["lden_verdict"][0] == "unknown"
    assert body["silences"].select("monitor", "heard_elsewhere").rows() == [("A", 10)]


def test_a_runway_that_closes_every_night_is_no_outage():
    week = range(2, 9)
    assert all(
        d["complete"]
        for d in get_rows(build_traffic("A", week) + build_traffic("B", week, range(24)))
    )


def test_a_file_that_stops_at_noon_has_an_incomplete_last_day():
    events = build_traffic(dates=(2, 3)) + build_traffic(dates=[4], hours=range(6, 12))
    assert [day["complete"] for day in get_rows(events)] == [True, True, False]


def test_an_incomplete_day_can_still_be_above_a_limit():
    events = build_traffic(dates=(2, 3)) + build_traffic(dates=[4], hours=[8], sel_db=110)
    assert (get_rows(events)[2]["complete"], get_rows(events)[2]["lden_verdict"]) == (
        False,
        "above",
    )


def test_known_downtime_is_extrapolated_from_the_rest_of_its_period():
    all_events = build_traffic(dates=[2])
    recorded = [event for event in all_events if not "09" < event["time"][11:] < "12"]
    text = b"""monitor,start,end
A,2025-06-02 09:00,2025-06-02 11:00
A,2025-06-02 10:00,2025-06-02 12:00
"""
    files = {"downtime": [InputFile("down.csv", text)]}
    for events in (recorded, all_events):
        (day,) = get_rows(events, files=files)
        assert [day[name] for name in LEVELS] == [
            approximate_db(get_rows(all_events)[0][name]) for name in LEVELS
        ]
        assert (day["downtime_h"], day["silence_h"], day["lden_verdict"]) == (3, 0, "unknown")


def test_the_start_and_end_of_downtime_may_have_different_offsets():
    text = b"monitor,start,end\nA,2025-06-02T07:00Z,2025-06-02 12:00\n"
    (day,) = get_rows(build_traffic(dates=[2]), files={"downtime": [InputFile("down.csv", text)]})
    assert day["downtime_h"] == 3


def test_a_period_that_was_down_throughout_leaves_no_level():
    down = [{"monitor": "A", "start": "2025-06-02T07:00", "end": "2025-06-02T19:00"}]
    (day,) = get_rows([build_event("05:00"), build_event("20:00")], downtime=down)
    assert [day[name] for name in LEVELS] == [
        None,
        None,
        None,
        approximate_db(90 - 10 * log10(28800)),
    ]


def test_a_period_that_is_above_its_limit_never_shows_a_level_within_it():
    down = [{"monitor": "A", "start": "2025-06-03T13:00", "end": "2025-06-03T14:00"}]
    events = [build_event("12:00", 80), build_event("12:00", 115, "2025-06-03")]
    (period,) = run_exposure(events, downtime=down).body["period"].to_dicts()
    assert period["lden_verdict"] == "above"
    assert period["lden_db"] == approximate_db(10 * log10((1e8 + 10**11.5) / 172800))


def test_the_period_is_an_energy_mean_of_its_days():
    (period,) = (
        run_exposure([build_event("12:00", 90), build_event("12:00", 100, "2025-06-03")])
        .body["period"]
        .to_dicts()
    )
    assert period["lden_db"] == approximate_db(10 * log10(11e9 / 172800))
    assert period["wecpnl_db"] == approximate_db(3 + 10 * log10(11e9 / 2) - 39.4)


def test_an_event_that_two_exports_both_list_counts_once():
    events = [build_event("10:00:07"), build_event("11:00:31"), build_event("11:00:31", 80)]
    result = run_exposure(events + events[:2] + [build_event("10:00:07", monitor="B")])
    day, other = result.body["rows"].to_dicts()
    assert (day["events"], other["events"]) == (3, 1)
    assert day["ldn_db"] == approximate_db(10 * log10(2.1e9 / 86400))
    assert {w.code: w.parameters for w in result.warnings}["duplicate_events"] == {"count": 2}


def test_events_that_are_alike_to_the_minute_are_all_counted():
    assert get_rows([build_event("10:00")] * 2)[0]["ldn_db"] == approximate_db(
        10 * log10(2e9 / 86400)
    )


def test_an_outlying_date_adds_one_day_and_not_decades():
    assert len(get_rows([build_event("12:00"), build_event("12:00", date="1970-01-01")])) == 2


@pytest.mark.parametrize(("share", "remaining"), [(1, 0.1), (0.5, 0.55)])
def test_a_swap_moves_measured_levels_by_the_predicted_difference(share, remaining):
    events = [
        build_event("12:00", 100, **LOUD),
        build_event("13:00", 90),
        build_event("12:00", monitor="B"),
    ]
    first, second = get_rows(events, WHAT_IF, swap="loud=soft", share=share)
    assert first["lden_change_db"] == approximate_db(10 * log10((remaining * 1e10 + 1e9) / 11e9))
    assert first["wecpnl_change_db"] == first["lden_change_db"]
    assert (first["events_swapped"], second["lden_change_db"]) == (share, 0)


@pytest.mark.parametrize(("period", "lden", "wecpnl"), [("day", 2, 2), ("evening", 1 + 10**0.5, 4)])
def test_moving_the_night_removes_its_penalty(period, lden, wecpnl):
    (row,) = get_rows([build_event("03:00"), build_event("12:00")], WHAT_IF, move_night=period)
    assert row["lden_change_db"] == approximate_db(10 * log10(lden / 11))
    assert row["wecpnl_change_db"] == approximate_db(10 * log10(wecpnl / 11))
    assert (row["lnight_after_db"], row["events_moved"]) == (None, 1)


def test_a_swap_and_a_move_add_up():
    (row,) = get_rows([build_event("03:00", **LOUD)], WHAT_IF, swap="LOUD=SOFT", move_night="day")
    assert row["ldn_change_db"] == approximate_db(-20)


@pytest.mark.parametrize(
    ("options", "code", "pattern"),
    [
        ({}, "no_change", "swap.*move.night"),
        ({"swap": "LOUD"}, "invalid_swap", "'LOUD'"),
        ({"swap": "LOUT=SOFT"}, "unknown_swap_type", "LOUT.*LOUD"),
        ({"swap": "LOUD=ZZZZ"}, "incomparable_types", "ZZZZ.*aircraft_type is unknown"),
        ({"move_night": "evening", "lden_periods": "6,22,22"}, "empty_period", "evening"),
        ({"move_night": "day", "lden_periods": "19,7,23"}, "invalid_periods", "lden.periods"),
        ({"move_night": "day", "downtime": [REVERSED_DOWNTIME]}, "reversed_downtime", "row"),
    ],
)
def test_an_invalid_scenario_raises_an_error_with_the_cause(options, code, pattern):
    with pytest.raises(InputError, match=pattern) as raised:
        run_exposure([build_event("12:00", **LOUD)], WHAT_IF, **options)
    assert raised.value.message.code == code


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        ([], "no row with a time and a monitor"),
        ([build_event("12:00", sel=9)], "sel is not a field"),
    ],
)
def test_events_that_cannot_be_read_raise_an_error(events, reason):
    with pytest.raises(InputError, match=reason):
        run_exposure(events)


@pytest.mark.parametrize("operation", [EXPOSURE, WHAT_IF])
def test_the_example_works_with_the_default_model(operation):
    example = dict(operation.build_example())
    model = TASK.load_model(train_default_model(TASK).parameters)
    del example["timezone"]
    rows = get_rows(example.pop("events"), operation, model=lambda: model, **example)
    assert [row["monitor"] for row in rows] == ["NMT1", "NMT2"]
    if operation is WHAT_IF:
        assert all(row["lden_change_db"] < -5 for row in rows)
    else:
        assert [(row["events_predicted"], row["complete"]) for row in rows] == [
            (0, True),
            (4, True),
        ]
