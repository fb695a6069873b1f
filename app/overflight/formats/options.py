"""The read options, declared once for the command line and for HTTP queries."""

from collections.abc import Mapping, Sequence
from typing import Any

from overflight.errors import Joined, Message, Option
from overflight.formats.json_codec import validate_options
from overflight.formats.table import ReadOptions
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.validation import InputError, RowError, suggest_names

PAIR_OPTIONS = {
    "column": ("FIELD=HEADER[:UNIT]", "The column that holds a field, and its unit."),
    "set": ("FIELD=VALUE", "One value of a field for every row."),
    "map": ("FIELD=FROM:TO", "Replaces a value as it is read, such as operation=Landung:arrival."),
}
TIMEZONE = FieldSpec(
    "timezone", FieldType.TEXT, "The zone of times that have none, such as Europe/Paris."
)
LOCAL_TIMEZONE = FieldSpec(
    "local_timezone",
    FieldType.TEXT,
    "The airport's zone, which sets the hour of day and the day, evening and night periods. "
    "The default is the zone of the airport if it is known, else timezone.",
)
READ_OPTION_FIELDS = (
    FieldSpec("sheet", FieldType.TEXT, "The Excel sheet to read."),
    TIMEZONE,
    LOCAL_TIMEZONE,
    FieldSpec("encoding", FieldType.TEXT, "The encoding of a text file.", default="utf-8"),
    FieldSpec(
        "date_order", FieldType.CHOICE, "The order within a date.", choices=("dmy", "mdy", "ymd")
    ),
    FieldSpec("decimal", FieldType.CHOICE, "The decimal separator.", choices=(".", ",")),
)
READ_OPTION_NAMES = frozenset({*PAIR_OPTIONS, *(field.name for field in READ_OPTION_FIELDS)})
JSON_READ_OPTION_NAMES = (
    "timezone",
    "local_timezone",
    "date_order",
    "map",
)  # apply to JSON rows too
_NOT_STRINGS = Message("invalid_value", "must be a list of FIELD=FROM:TO strings")


def parse_read_options(values: Mapping[str, Any], **limits: Any) -> ReadOptions:
    """Return the options in `values`. `PAIR_OPTIONS` hold lists, and unknown names are ignored."""
    scalars = {f.name: values[f.name] for f in READ_OPTION_FIELDS if values.get(f.name) is not None}
    scalars = scalars and validate_options(scalars, READ_OPTION_FIELDS)
    columns, constants = (_parse_pairs(name, values.get(name) or ()) for name in ("column", "set"))
    value_maps = _parse_value_maps(values.get("map") or [])
    return ReadOptions(columns, constants, value_maps, **scalars | limits)


def check_field_names(schema: Schema, options: ReadOptions) -> None:
    """Raise InputError if `options` name a field that `schema` does not have."""
    by_option = {"column": options.columns, "set": options.constants, "map": options.value_maps}
    for option, names in by_option.items():
        if unknown := [name[:80] for name in names if name not in schema.all_names]:
            raise InputError(
                "unknown_field",
                "{option}: {name!r} is not a field{suggestions}; the fields are {fields}",
                option=Option(option),
                name=unknown[0],
                suggestions=suggest_names(unknown[0], schema.all_names),
                fields=Joined(schema.all_names),
            )
    if conflicts := [name for name in options.constants if options.columns.get(name)]:
        template = "{field} has both {options}: give one"
        both = Joined([Option("column"), Option("set")], " and ")
        raise InputError("conflicting_options", template, field=conflicts[0], options=both)


def _parse_pairs(option: str, texts: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise _build_syntax_error(option, text)
        if pairs.setdefault(name.strip(), value) != value:
            raise _build_duplicate_error(option, name[:80])
    return pairs


def _parse_value_maps(texts: Any) -> dict[str, dict[str, str]]:
    """Parse a list of FIELD=FROM:TO. FROM may contain colons, and an empty TO means no value."""
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise InputError.from_row_errors([RowError(0, "map", _NOT_STRINGS, texts)])
    value_maps: dict[str, dict[str, str]] = {}
    for text in texts:
        name, _, pair = text.partition("=")
        old, colon, new = pair.rpartition(":")
        if not colon:
            raise _build_syntax_error("map", text)
        if value_maps.setdefault(name.strip(), {}).setdefault(old, new) != new:
            raise _build_duplicate_error("map", f"{name[:80]}={old[:80]}")
    return value_maps


def _build_syntax_error(name: str, text: str) -> InputError:
    template, syntax = "{name} must be {syntax}; got {text!r}", PAIR_OPTIONS[name][0]
    return InputError("invalid_option_syntax", template, name=name, syntax=syntax, text=text[:80])


def _build_duplicate_error(name: str, key: str) -> InputError:
    return InputError("duplicate_option", "{name} is given twice for {key}", name=name, key=key)
