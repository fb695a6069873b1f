from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overflight.formats.json_codec import read_records
from overflight.formats.table import ReadOptions
from overflight.schema.timestamps import (
    UTC_OFFSET,
    compute_local_seconds,
    find_modal_offset,
    format_times,
    load_zone,
    parse_times,
)
from tests.support.tables import (
    EVENTS,
    expect_error,
)


@pytest.mark.parametrize("zone", ["Z", "+05:30", "-03:00", ""])
def test_time_is_written_as_it_was_read(zone):
    seconds, (offset,) = parse_times([f"2025-03-23T14:05:00{zone}"])
    assert format_times(seconds, offset) == [f"2025-03-23T14:05:00{zone}"]


def test_only_times_with_a_fraction_of_a_second_are_written_with_one():
    written = ["1969-12-31T23:59:59.750000Z", "2025-03-23T14:05:00Z", "2025-03-23T14:05:00.000001Z"]
    assert format_times(parse_times(written)[0]) == written
    assert format_times([]) == []


def test_zone_localizes_naive_times_and_converts_zoned_ones():
    records = [{"time": "2025-07-01T02:00"}, {"time": "2025-07-01T00:00Z"}]
    rows, _ = read_records(records, EVENTS, ReadOptions(timezone="Europe/Amsterdam"))
    assert (rows["time"].tolist(), rows[UTC_OFFSET].tolist()) == ([1751328000] * 2, [7200] * 2)


def test_unparsable_or_out_of_range_time_is_nan_and_affects_no_other():
    texts = ["noon", "", "0001-01-01T00:00+14:00", "9999-12-31T23:59Z", "1970-01-02T00:00Z"]
    np.testing.assert_array_equal(parse_times(texts)[0], [np.nan] * 4 + [86_400])


@pytest.mark.parametrize("name", ["Mars/Olympus", "", "../UTC", "Europe"])
def test_unknown_zone_is_rejected(name):
    with expect_error("unknown_zone", name):
        load_zone(name)


def test_one_instant_has_one_hour_on_a_models_clock():
    written = ["2025-01-01T13:00+01:00", "2025-01-01T13:00+01:00", "2025-01-01T12:00Z"]
    rows, _ = read_records([{"time": time} for time in written], EVENTS)
    assert (compute_local_seconds(rows, find_modal_offset(rows)) % 86_400 / 3600).tolist() == [
        13,
        13,
        13,
    ]
    assert (compute_local_seconds(rows, np.nan) % 86_400 / 3600).tolist() == [13, 13, 12]


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.datetimes(datetime(1901, 1, 1), datetime(2198, 1, 1)), min_size=1, max_size=3),
    st.sampled_from("T "),
    st.sampled_from(["minutes", "seconds", "milliseconds", "microseconds"]),
    st.sampled_from([[""], ["Z"], ["+01:00", "+02:00"], ["-00:00", "-09:30"], ["+01:00", "Z", ""]]),
)
def test_many_times_are_read_as_python_reads_each(datetimes, separator, precision, suffixes):
    texts = [
        value.isoformat(separator, precision) + suffix for value in datetimes for suffix in suffixes
    ]
    parsed = list(map(datetime.fromisoformat, texts))
    seconds, offsets = parse_times(texts * 50)
    assert seconds.tolist() == [m.replace(tzinfo=m.tzinfo or UTC).timestamp() for m in parsed] * 50
    expected = [m.utcoffset().total_seconds() if m.tzinfo else np.nan for m in parsed]
    np.testing.assert_array_equal(offsets, expected * 50)


@pytest.mark.parametrize(
    "invalid_text",
    [
        "2025-02-30T10:00:00+01:00",
        "2025-13-01T10:00:00+01:00",
        "2025-02-01T10:00:61+01:00",
        "2025-02-01T10:00:00+24:00",
        "0000-02-01T10:00:00+01:00",
        "2025-02-01T10:00:00+01:00\n2025-02-01T10:00:00+01:00",
        "\ud800",
        None,
    ],
    ids=range(8),
)
def test_one_invalid_time_among_many_affects_no_other(invalid_text):
    seconds, _ = parse_times(["1970-01-01T01:00:07+01:00"] * 50 + [invalid_text])
    np.testing.assert_array_equal(seconds, [7] * 50 + [np.nan])
