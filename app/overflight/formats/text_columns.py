"""Text, choice and flag columns, spelling variants of names, and the `map` option."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from unicodedata import normalize

import numpy as np
import polars as pl

from overflight.errors import Joined, Message
from overflight.formats.cells import (
    PADDING,
    ParsedColumn,
    cast_to_text,
    is_missing_text,
    map_distinct,
)
from overflight.formats.column_matching import is_quantity, normalize_header
from overflight.formats.table import Table
from overflight.schema.fields import FieldSpec, FieldType
from overflight.schema.validation import MAX_VALUES_SHOWN

_TRUE_WORDS = "true t yes y on x ja j oui si sim wahr waar vrai verdadero"
_FALSE_WORDS = "false f no n off nein nee non nao falsch onwaar faux falso"
_FLAGS = dict.fromkeys(_TRUE_WORDS.split(), 1.0) | dict.fromkeys(_FALSE_WORDS.split(), 0.0)
_MAX_NAMES_COMPARED = 200  # a column with more holds identifiers, not names
_NADI_AIRPORT = "NAN"  # not a missing value, which programs write as NaN or nan
_TEXT_FORMULA = re.compile(r'="\d\w*"')  # how exports keep Excel from dropping a leading zero
_INTEGRAL_FLOAT = re.compile(r"\d+\.0")  # runway 27, saved as a number


def parse_text_column(cells: pl.Series, field: FieldSpec) -> ParsedColumn:
    """Return normalized text. Equal cells share one str; invalid choices are left to validation."""
    names: set[str] = set()

    def parse_cell(text: str) -> str | None:
        if name := normalize_text(field, text):
            names.add(name)
        return name

    values = map_distinct(cast_to_text(cells), parse_cell, object)
    variants = _find_variants(names) if field.field_type is FieldType.TEXT else None
    return ParsedColumn(values, np.zeros(len(values), bool), variants=variants)


def normalize_text(field: FieldSpec, text: str) -> str | None:
    """Return the canonical spelling of a CSV cell or a JSON string, or None if it is missing."""
    if text in field.choices:
        return text
    choices, is_code = _index_choices(field), field.field_type is FieldType.CODE
    if not (text.isascii() and text.isalnum()):
        text = text.strip(PADDING).replace("\xa0", " ")
        text = text[2:-1] if _TEXT_FORMULA.fullmatch(text) else text
        if is_code:
            text = normalize("NFKC", text).removesuffix(".")
            text = text.removesuffix(".0") if _INTEGRAL_FLOAT.fullmatch(text) else text
    if choices and normalize_header(text) in choices:
        return choices[normalize_header(text)]
    is_airport = is_code and text == _NADI_AIRPORT
    if (is_missing_text(text) and not is_airport) or text.upper() in field.placeholders:
        return None
    return field.normalize_text(text)


@lru_cache(maxsize=256)
def _index_choices(field: FieldSpec) -> dict[str, str]:
    """Return the choice for each normalized spelling."""
    if field.field_type is not FieldType.CHOICE:
        return {}
    spellings = [*field.spellings.items(), *((choice, choice) for choice in field.choices)]
    return {normalize_header(word): choice for word, choice in spellings}


def parse_flag_column(cells: pl.Series, field: FieldSpec, *, accept_amounts: bool) -> ParsedColumn:
    """Return 0 or 1. With `accept_amounts`, any positive number, such as mm of rain, is 1."""

    def parse_cell(text: str) -> float:
        if is_missing_text(text := text.strip(PADDING)):
            return np.nan
        if re.fullmatch(r"\d+(?:[.,]\d+)?", text):
            number = float(text.replace(",", "."))
            return float(number > 0) if accept_amounts or number in (0, 1) or number % 1 else np.inf
        return _FLAGS.get(normalize_header(field.spellings.get(text.lower(), text)), np.inf)

    values = map_distinct(cast_to_text(cells), parse_cell, float)
    is_unparsable = np.isinf(values)
    return ParsedColumn(np.where(is_unparsable, np.nan, values), is_unparsable)


def fold_name(name: str) -> str:
    """Return `name` without differences in case, character width or a final period."""
    return normalize("NFKC", name).casefold().rstrip(".")


def _find_variants(names: set[str]) -> tuple[str, str] | None:
    """Return two `names` that `fold_name` makes equal."""
    by_key: dict[str, str] = {}
    for name in sorted(names) if len(names) <= _MAX_NAMES_COMPARED else ():
        if (other := by_key.setdefault(fold_name(name), name)) != name:
            return other, name
    return None


def merge_name_variants(table: Table, field_names: Iterable[str]) -> Table:
    """Return `table` with each name in these fields replaced by its most frequent spelling."""
    for field in field_names:
        names = table.rows[field].tolist()
        spellings: dict[str, str] = {}
        replacements = {
            name: spelling
            for name, _ in Counter(filter(None, names)).most_common()
            if (spelling := spellings.setdefault(fold_name(name), name)) != name
        }
        if not replacements:
            continue
        merged = np.fromiter(map(replacements.get, names, names), object, len(names))
        pairs = [f"{old!r} as {new!r}" for old, new in replacements.items()][:MAX_VALUES_SHOWN]
        template = "Spellings of one {field} were merged, such as {pairs}"
        warning = Message("name_variants_merged", template, field=field, pairs=Joined(pairs))
        table = replace(table, rows=table.rows.replace(**{field: merged})).with_warnings([warning])
    return table


def build_lookup(field: FieldSpec, value_map: Mapping[str, str]) -> Callable[[str], str | None]:
    """Return a function that gives a text's replacement, or None if `value_map` has none.

    An exact match has priority. Otherwise case and padding are ignored, and in a numeric field
    equal numbers match, such as -99 and -99.0.
    """

    def get_key(text: str) -> str:
        if is_quantity(field):
            with suppress(ValueError):
                return repr(float(text.replace(",", ".")))
        return normalize("NFKC", text).strip(PADDING).casefold()

    by_key = {get_key(text): replacement for text, replacement in value_map.items()}
    return lambda text: value_map.get(text, by_key.get(get_key(text)))


def map_cells(cells: pl.Series, field: FieldSpec, value_map: Mapping[str, str]) -> pl.Series:
    """Return `cells` with `value_map` applied. A null cell matches the empty string."""
    lookup, texts = build_lookup(field, value_map), cast_to_text(cells).fill_null("")
    replacements = {text: new for text in texts.unique() if (new := lookup(text)) is not None}
    return texts.replace(replacements).replace("", None) if replacements else cells
