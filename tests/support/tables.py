"""Schemas and assertions for the tests of table reading."""

from contextlib import contextmanager

import pytest

from overflight.errors import Joined, Message
from overflight.formats.loader import load_table
from overflight.formats.table import InputFile, ReadOptions
from overflight.schema.fields import FieldSpec, FieldType, RequiredGroups, Schema
from overflight.schema.validation import InputError

# These schemas keep the tests independent of what the tasks declare.
EVENTS = Schema(
    (
        FieldSpec(
            "aircraft_type",
            FieldType.CODE,
            "",
            aliases=("icao type", "type"),
            placeholders=("UNK",),
        ),
        FieldSpec(
            "operation",
            FieldType.CHOICE,
            "",
            choices=("arrival", "departure"),
            aliases=("direction",),
            spellings={"arr": "arrival", "landing": "arrival", "take-off": "departure"},
        ),
        FieldSpec("monitor", FieldType.TEXT, "", aliases=("nmt",)),
        FieldSpec(
            "height_m",
            FieldType.NUMBER,
            "",
            unit="m",
            minimum=-500,
            maximum=20_000,
            aliases=("altitude", "flight level"),
            typical_range=(-500, 15_000),
        ),
        FieldSpec("distance_km", FieldType.NUMBER, "", unit="km"),
        FieldSpec("speed_mps", FieldType.NUMBER, "", unit="m/s"),
        FieldSpec("fuel_kg", FieldType.NUMBER, "", unit="kg"),
        FieldSpec("flight_time_min", FieldType.NUMBER, "", unit="min"),
        FieldSpec("temperature_c", FieldType.NUMBER, "", unit="degC"),
        FieldSpec("saturation", FieldType.NUMBER, ""),
        FieldSpec(
            "sel_db", FieldType.NUMBER, "", unit="dB", minimum=20, maximum=160, missing_values=(0,)
        ),
        FieldSpec("passengers", FieldType.INTEGER, "", minimum=0),
        FieldSpec("rain", FieldType.FLAG, "", aliases=("rainfall",)),
        FieldSpec("time", FieldType.TIME, ""),
    )
)
FLIGHTS = Schema(
    (
        FieldSpec(
            "aircraft_type",
            FieldType.CODE,
            "",
            required=True,
            aliases=("type",),
            placeholders=("UNK",),
        ),
        FieldSpec("distance_km", FieldType.NUMBER, "", unit="km"),
        FieldSpec("origin", FieldType.CODE, ""),
        FieldSpec("destination", FieldType.CODE, ""),
    ),
    (RequiredGroups((("distance_km",), ("origin", "destination"))),),
)


def load_contents(*contents, schema=EVENTS, **options):
    """Return the table in `contents`, which become the sources file1, file2 and so on."""
    sources = [
        InputFile(f"file{number}", content.encode() if isinstance(content, str) else content)
        for number, content in enumerate(contents, 1)
    ]
    return load_table(sources, schema, ReadOptions(**options))


def get_values(table, name):
    """Return a column as a list, with None for missing values."""
    return [None if value != value else value for value in table.rows[name].tolist()]


def iterate_parameters(value):
    """Yield the plain values and options in a message, at any depth."""
    if isinstance(value, Message | Joined):
        for item in value.parameters.values() if isinstance(value, Message) else value.items:
            yield from iterate_parameters(item)
    else:
        yield value


def assert_message(message, code, *expected_parameters):
    assert message.code == code, str(message)
    parameters = list(iterate_parameters(message))
    assert all(value in parameters for value in expected_parameters), parameters
    assert str(message)  # the template and its parameters agree


@contextmanager
def expect_error(code, *expected_parameters):
    with pytest.raises(InputError) as caught:
        yield
    assert_message(caught.value.message, code, *expected_parameters)
