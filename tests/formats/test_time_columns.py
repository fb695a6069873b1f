from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overflight.errors import Option
from overflight.schema.fields import Schema
from overflight.schema.timestamps import UTC_OFFSET
from tests.support.tables import (
    EVENTS,
    assert_message,
    expect_error,
    get_values,
    load_contents,
)

EXPECTED_S = datetime(2025, 3, 23, 14, 5, tzinfo=UTC).timestamp()
AMSTERDAM = ZoneInfo("Europe/Amsterdam")


def build_csv(*values):
    return "monitor;time\n" + "".join(f"A;{value}\n" for value in values)


@pytest.mark.parametrize(
    ("written", "offset"),
    [
        ("2025-03-23T14:05:00Z", 0),
        ("2025-03-23T19:35:00+05:30", 19800),
        ("2025-03-23 09:05:00.000-0500", -18000),
        ("2025-03-23 15:05 CET", 3600),
        ("2025-03-23 15:05:00 GMT+1", 3600),
        ("2025-03-23 14:05:00", None),
        (" 2025/3/23 14:05 ", None),
        ("23.03.2025 14.05.00", None),
        ("23/03/2025, 14h05", None),
        ("3/23/25 2:05 PM", None),
        ("23-Mar-25 14:05", None),
        ("23MAR2025 14:05", None),
        ("23. März 2025 14:05", None),
        ("March 23rd, 2025 at 2:05 p.m.", None),
        ("Sun, 23 Mar 2025 14:05:00 GMT", 0),
        ("Sun Mar 23 14:05:00 2025", None),
        ("20250323T140500Z", 0),
        ("202503231405", None),
        ("2025-03-23 1405Z", 0),
        ("1742738700", 0),
        ("1742738700000", 0),
        ("1742738700000000000", 0),
    ],
)
def test_times_read_in_common_formats(written, offset):
    table = load_contents(build_csv(written))
    assert (get_values(table, "time"), get_values(table, UTC_OFFSET)) == ([EXPECTED_S], [offset])


@pytest.mark.parametrize(
    "written",
    [
        "2025-02-30T00:00:00Z",
        "2025-03-23 25:00",
        "2025-03-23 14:05 IST",
        "14:05",
        "2025-03",
        "7",
        "0001-01-01T00:00:00Z",
        "2025-03-23T14:05:00+99:00",
        "2025-03-23 13:05 PM",
        "soon",
        "2025-03-23-05:00",
        "2025-03-23T14:05:00#Z",
        "1.74274E+12",
    ],
)
def test_invalid_time_is_a_row_error(written):
    table = load_contents(build_csv("2025-03-23T14:05:00Z", "2025-03-23T14:05:00Z", written))
    assert [(error.row, error.value) for error in table.row_errors] == [(2, written)]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Date,Time\n23/03/2025,14:05\n", {}),
        ("Date,Time\n2025-03-23 00:00:00,2:05:00 PM\n", {}),
        ("Datum;Uhrzeit\n23.03.2025;14:05\n", {}),
        ("date,time\n20250323,1405\n", {}),
        ("On,At\n2025-03-23,14:05\n", {"columns": {"time": "On+At"}}),
        ("When\n45739.5868055556\n", {"columns": {"time": "When:excel"}}),
    ],
)
def test_time_may_be_in_two_columns_or_be_a_count(text, options):
    assert get_values(load_contents(text, **options), "time") == [EXPECTED_S]


def test_hours_join_their_dates_and_the_day_ends_at_24():
    table = load_contents("Date,Hour\n2025-03-23,5\n2025-03-23,24\n2025-03-23,\n")
    assert (table.rows["time"][:2] - EXPECTED_S + 50_700).tolist() == [5 * 3600, 86_400]
    assert [error.row for error in table.row_errors] == [2]


def test_count_that_excel_has_rounded_is_a_row_error():
    assert len(load_contents(build_csv("1.74274E+12", "1.74275E+12")).row_errors) == 2


def test_header_may_state_utc():
    for text in ("Time (UTC)\n2025-03-23 14:05\n", "Date,Time UTC\n2025-03-23,14:05\n"):
        assert get_values(load_contents(text, timezone="Asia/Tokyo"), "time") == [EXPECTED_S]


def test_day_and_month_that_are_ambiguous_need_the_option():
    text = build_csv("01/01/2024", "01/02/2024")
    with expect_error(
        "ambiguous_date_order",
        "line 3",
        "01/02/2024",
        Option("date_order", "dmy"),
        Option("date_order", "mdy"),
    ):
        load_contents(text)
    assert np.diff(load_contents(text, date_order="dmy").rows["time"]) == 31 * 86_400
    assert np.diff(load_contents(text, date_order="mdy").rows["time"]) == 86_400


def test_one_unambiguous_date_determines_the_column_and_two_orders_do_not():
    assert (
        load_contents(build_csv("01/02/2024", "13/02/2024")).mappings[1].conversion == "day first"
    )
    with expect_error("mixed_date_orders", "02/15/2024"):
        load_contents(build_csv("13/02/2024", "14/02/2024", "02/15/2024"))


def test_short_year_is_distinguished_from_the_day_only_by_a_run_of_days():
    assert load_contents(build_csv("23/03/25", "24/03/25")).mappings[1].conversion == "day first"
    with expect_error("ambiguous_date_order", Option("date_order", "ymd")):
        load_contents(build_csv("25/03/23", "25/03/24"))
    with expect_error("ambiguous_date_order"):
        load_contents(build_csv("23/03/25"))


def test_zone_is_required_only_where_the_result_depends_on_it():
    schema = Schema((replace(EVENTS.by_name["time"], needs_zone=True),))
    with expect_error("zone_required", "line 2", Option("timezone")):
        load_contents(build_csv("2025-03-23 14:05"), schema=schema)
    assert not load_contents(build_csv("2025-03-23 14:05Z"), schema=schema).row_errors


def test_time_that_the_clocks_skipped_is_a_row_error():
    table = load_contents(build_csv("2025-03-30 01:30", "2025-03-30 02:30"), timezone=AMSTERDAM.key)
    assert [(e.row, e.reason.code) for e in table.row_errors] == [(1, "nonexistent_time")]


@pytest.mark.parametrize("minutes", [1, 30, 60])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("by_monitor", [False, True])
def test_repeated_hour_follows_the_order_of_the_log(minutes, direction, by_monitor):
    start = datetime(2025, 10, 25, 21, tzinfo=UTC)
    lines = [(start + timedelta(minutes=m), name) for m in range(0, 480, minutes) for name in "AB"]
    lines = (sorted(lines, key=lambda line: line[1]) if by_monitor else lines)[::direction]
    text = "".join(f"{name},{t.astimezone(AMSTERDAM):%F %T}\n" for t, name in lines)
    table = load_contents("monitor,time\n" + text, timezone=AMSTERDAM.key)
    assert table.rows["time"].tolist() == [t.timestamp() for t, _ in lines]
    assert not table.notes


def test_repeated_hour_that_is_ambiguous_is_reported():
    table = load_contents(build_csv("2025-10-26 02:30"), timezone=AMSTERDAM.key)
    assert get_values(table, UTC_OFFSET) == [7200]
    assert_message(table.notes[0], "ambiguous_times", 1)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.integers(4 * 10**8, 4 * 10**9), min_size=1, max_size=5),
    st.sampled_from(["%d/%m/%Y %H:%M:%S%z", "%b %d %Y %I:%M:%S %p %z", "%Y%m%dT%H%M%S%z"]),
    st.sampled_from(["Australia/Lord_Howe", "America/St_Johns", "Europe/Dublin"]),
)
def test_zoned_times_agree_with_the_standard_library(stamps, spelling, zone):
    written = [datetime.fromtimestamp(s, AMSTERDAM).strftime(spelling) for s in stamps]
    rows = load_contents(build_csv(*written), timezone=zone, date_order="dmy").rows
    offsets = [datetime.fromtimestamp(s, ZoneInfo(zone)).utcoffset() for s in stamps]
    assert rows["time"].tolist() == stamps
    assert rows[UTC_OFFSET].tolist() == [offset.total_seconds() for offset in offsets]


def test_excels_count_of_days_is_not_guessed_but_the_option_is_named():
    with expect_error("ambiguous_time_unit", Option("column", "time=HEADER:excel")):
        load_contents(build_csv("45739.5", "45740"))


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("Date (UTC),Time\n2025-03-23,14:05", None),
        ("Date,Time (UTC)\n2025-03-23,14:05", "Date+Time (UTC)"),
        ("Time (UTC-5)\n2025-03-23 09:05", None),
        ("Time [GMT+05:30]\n2025-03-23 19:35", None),
        ("UTC of peak\n2025-03-23 14:05", "UTC of peak"),
        ("Time (UTC)\n45739.586805556", "Time (UTC):excel"),
        ("Time (UTC-5)\n2025-03-23T14:05Z", None),
    ],
)
def test_zone_in_either_header_comes_before_the_option(text, column):
    table = load_contents(text, timezone="Asia/Tokyo", columns={"time": column} if column else {})
    assert get_values(table, "time") == [EXPECTED_S]


def test_zero_among_numeric_times_is_missing_though_the_unit_is_given():
    table = load_contents(
        build_csv(int(EXPECTED_S), 0, int(EXPECTED_S)), columns={"time": "time:s"}
    )
    assert get_values(table, "time") == [EXPECTED_S, None, EXPECTED_S]
