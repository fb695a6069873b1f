import numpy as np

from overflight.errors import Message, Option
from overflight.formats.json_codec import read_records
from overflight.schema.batch import RecordBatch, build_object_array
from overflight.schema.fields import CrossFieldConstraint, FieldSpec, FieldType, Schema
from overflight.schema.validation import (
    RowError,
    count_by_reason,
    find_unknown_names,
    summarize_row_errors,
)
from tests.support.tables import (
    FLIGHTS,
    assert_message,
)

LOW = FieldSpec("low", FieldType.NUMBER, "", minimum=0, maximum=10, required=True)
HIGH = FieldSpec("high", FieldType.NUMBER, "", default=5.0)
ODD = Message("odd", "is odd")
SPAN = Schema(
    (LOW, HIGH),
    constraints=(
        CrossFieldConstraint(
            "low", Message("inverted_range", "is above high"), lambda r: r["low"] > r["high"]
        ),
    ),
)


def test_both_ends_of_a_range_are_allowed_and_a_blank_is_not_outside():
    values = np.array([0, 10, np.nan, -0.1, 10.1, np.inf])
    assert LOW.find_invalid(values).tolist() == [False] * 3 + [True] * 3


def test_defaults_fill_missing_values_without_mutating_the_callers_column():
    high = np.array([np.nan, 2])
    assert SPAN.build_batch({"high": high})["high"].tolist() == [5, 2]
    assert np.isnan(high[0])


def test_constraint_reports_only_otherwise_valid_rows():
    row_errors = SPAN.validate_batch(SPAN.build_batch({"low": np.array([1.0, 7, 11])}))
    assert sorted((e.row, str(e.reason)) for e in row_errors) == [
        (1, "is above high"),
        (2, "must be a number from 0 to 10"),
    ]


def test_unparsable_cell_is_not_also_reported_as_missing():
    parse_errors = [RowError(0, "low", LOW.invalid_reason, "x")]
    assert SPAN.validate_batch(SPAN.build_batch({}, 1), parse_errors) == parse_errors


def test_required_groups_name_the_missing_field_of_the_most_complete_group():
    records = [{}, {"origin": "AMS"}, {"distance_km": 5}]
    _, row_errors = read_records(
        [{"aircraft_type": "A320", **record} for record in records], FLIGHTS
    )
    assert [(e.row, e.field) for e in row_errors] == [(0, "distance_km"), (1, "destination")]


def test_row_counts_under_its_first_error():
    row_errors = [RowError(0, "a", ODD), RowError(0, "b", ODD), RowError(1, "a", ODD)]
    assert count_by_reason(row_errors) == {"a is odd": 2}


def test_unknown_names_count_as_one_reason_whatever_their_close_matches():
    rows = RecordBatch({"type": build_object_array(["B739", "A320", None, "A322", "ZZZZ"])})
    row_errors = find_unknown_names(
        rows, "type", {"A320", "B738"}, Message("unknown_type", "is not known")
    )
    assert [(error.row, str(error.reason)) for error in row_errors] == [
        (0, "is not known (close matches: B738)"),
        (3, "is not known (close matches: A320)"),
        (4, "is not known"),
    ]
    assert count_by_reason(row_errors) == {"type is not known": 3}


def test_summary_names_the_rejected_values_and_the_map_option():
    errors = [RowError(row, "type", ODD, value) for row, value in enumerate(["x", "y", "y"])]
    ((message, count),) = summarize_row_errors(errors).items()
    assert count == 3
    assert_message(message, "odd", "'x'", "'y'", Option("map", "type=y:VALUE"))


def test_reasons_with_different_parameters_are_counted_separately():
    reasons = [Message("too_high", "exceeds {limit}", limit=limit) for limit in (1, 2, 2)]
    errors = [RowError(row, "low", reason) for row, reason in enumerate(reasons)]
    assert list(count_by_reason(errors).items()) == [("low exceeds 2", 2), ("low exceeds 1", 1)]
