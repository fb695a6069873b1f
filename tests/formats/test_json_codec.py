import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overflight.formats.json_codec import (
    build_record_type,
    parse_json,
    read_records,
    validate_options,
)
from overflight.formats.writers import build_frame
from overflight.schema.fields import FieldSpec, FieldType, Schema
from tests.support.tables import (
    EVENTS,
    expect_error,
)


def test_records_become_normalized_columns():
    rows, row_errors = read_records(
        [{"aircraft_type": " b738", "operation": "ARR", "rain": True}], EVENTS
    )
    assert [rows[name][0] for name in ("aircraft_type", "operation", "rain")] == [
        "B738",
        "arrival",
        1,
    ]
    assert not row_errors
    assert not rows.is_present("time").any()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("fuel_kg", "5"),
        ("fuel_kg", True),
        ("fuel_kg", float("nan")),
        ("fuel_kg", 10**400),
        ("passengers", 1.5),
        ("rain", 1),
        ("monitor", 7),
        ("monitor", "a\nb"),
        ("time", "soon"),
        ("hieght_m", 1),
    ],
    ids=range(10),
)
def test_json_is_not_coerced_and_a_row_error_names_its_row_and_field(name, value):
    _, row_errors = read_records([{}, {name: value}], EVENTS)
    assert [(error.row, error.field) for error in row_errors] == [(1, name)]


def test_row_must_be_an_object():
    assert str(read_records([[1]], EVENTS)[1][0]) == "a row must be a JSON object; got [1]"


def test_row_error_in_a_list_names_the_item():
    schema = Schema(
        (
            FieldSpec(
                "xs", FieldType.LIST, "", items=(FieldSpec("x", FieldType.NUMBER, "", maximum=5),)
            ),
        )
    )
    rows, row_errors = read_records([{"xs": [{"x": 1}]}, {}, {"xs": [{"x": 2}, {"x": 9}]}], schema)
    assert rows["xs"].tolist()[2]["x"].tolist() == [2, 9]
    assert [(error.row, error.field) for error in row_errors] == [(2, "xs[1].x")]


def test_options_are_plain_values_with_their_defaults():
    fields = (
        FieldSpec("seed", FieldType.INTEGER, "", minimum=0, default=7),
        FieldSpec("name", FieldType.TEXT, ""),
    )
    assert repr(validate_options({}, fields)) == "{'seed': 7, 'name': None}"
    with expect_error("invalid_rows", "seed", "a whole number of at least 0"):
        validate_options({"seed": -1}, fields)


ITEMS = (
    FieldSpec("time", FieldType.TIME, "", required=True),
    FieldSpec("x", FieldType.NUMBER, "", maximum=5),
)
ALL_TYPES = Schema(
    (
        *(
            FieldSpec(kind.value, kind, "", minimum=0)
            for kind in (FieldType.NUMBER, FieldType.INTEGER, FieldType.FLAG)
        ),
        FieldSpec("code", FieldType.CODE, "", default="A"),
        FieldSpec("list", FieldType.LIST, "", items=ITEMS, minimum=1),
    )
)
ITEM = st.fixed_dictionaries(
    {}, optional={"time": st.sampled_from(["2025-01-01T10:00Z", "soon"]), "x": st.integers(0, 6)}
)
TYPED = {
    "number": st.none() | st.floats(-1, 9) | st.integers(0, 10**30),
    "integer": st.integers(-1, 9) | st.just(1.5),
    "flag": st.booleans(),
    "code": st.text("a ", max_size=2),
    "list": st.none() | st.lists(ITEM, max_size=2),
}
MISTYPED = st.sampled_from([{"number": "1"}, {"flag": 1}, {"other": 1}, {"list": [3]}, 7])


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.fixed_dictionaries({}, optional=TYPED), max_size=4), st.lists(MISTYPED, max_size=1)
)
def test_typed_records_are_read_as_the_standard_librarys_objects_are(well_typed, mistyped):
    def convert_records(records):
        rows, row_errors = read_records(records, ALL_TYPES)
        return build_frame(rows, ALL_TYPES).to_dicts(), sorted(map(repr, row_errors))

    typed = [
        parse_json(json.dumps(record), build_record_type(ALL_TYPES.fields))
        for record in well_typed + mistyped
    ]
    assert not any(isinstance(record, dict) for record in typed[: len(well_typed)])
    assert convert_records(typed) == convert_records(well_typed + mistyped)
