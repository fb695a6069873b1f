"""Match columns to fields by their headers, which hold a name and possibly a unit or a zone."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from overflight.errors import Joined, Message, Option
from overflight.formats.cells import cast_to_text
from overflight.formats.raw_table import RawTable
from overflight.formats.table import ReadOptions
from overflight.formats.time_columns import TIME_UNITS
from overflight.schema.batch import build_category_index
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.units import AMBIGUOUS_UNITS, PRIMES, RATE_PATTERN, find_unit
from overflight.schema.validation import InputError, suggest_names

DATE_NAMES = ("date", "flightdate", "eventdate", "startdate", "day", "datum", "fecha", "data")
CLOCK_NAMES = ("time", "timeofday", "starttime", "uhrzeit", "zeit", "tijd", "heure", "hora", "hour")
# The header words of a column that gives another column's unit, or the period of its rate.
UNIT_WORDS = frozenset({"unit", "units", "uom", "einheit", "unite", "unidad", "eenheid"})
PERIOD_WORDS = frozenset(
    {"period", "interval", "window", "periode", "periodo", "intervall", "intervalle", "intervalo"}
)
_TIME_NAMES = ("datetime", "timestamp", "dateandtime", *DATE_NAMES)
_UTC_NAMES = ("utc", "gmt", "z", "zulu")
_ZONE = r"(?i)(?<![a-z])(?:utc|gmt|zulu)(?![a-z])( ?[+-] ?\d[\d:]*)?"
_TIMESTAMP = r"\d[-./]\w+[-./]\d+[T ]+\d\d?:\d\d"
_UNIT_ONLY_WORDS = ("ft", "feet", "kt", "kts", "knots", "lb", "lbs")  # have no other meaning
_MAX_HEADER_LENGTH = 200  # longer text is not a name, and must not fill the caches
_MAX_UNIT_WORDS = 3  # as in "metres per second"
_MULTIPLIER = re.compile(
    r"(?i)(?<![a-z\d])(?:thousands?|hundreds?|millions?|tausend|[x\u00d7*] ?10+|'?000s?)(?![a-z\d])"
)
_DIVISOR = re.compile(
    r"(?i)(?<![a-z])(?:per|pro)[ _](?!flight|leg|sector|trip|event|movement|interval|15)[^)\]]+"
    r"|/ ?(?:h|hr|hour|s|min|km|nm|pax|seat)(?![a-z])"
)
# What a sound level meter adds to a level's header: its channel, time weighting or interval.
_METER_SETTING = re.compile(r"main|(?:ch|channel|p|profile)\d|slow|fast|[asf]|\d+(?:s|sec|min|h)")
_QUALIFIED_RANK = 1000  # "Distance (planned)" ranks after every name with no qualifier
_UNNAMED_RANK = 10_000  # after every header

_HeaderPairs = tuple[tuple[str, str], ...]  # each column with its header, as a cache key


@dataclass(frozen=True)
class ColumnMatch:
    """A column that may hold a field."""

    column: str
    rank: int  # -1 if the user named it, 0 for the field's name, and higher for aliases
    unit: str | None = None  # as written
    clock: str | None = None  # the column with the time of day, if `column` has only the date

    @property
    def header(self) -> str:
        """The header in the syntax of the `column` option."""
        return f"{self.column}+{self.clock}" if self.clock else self.column

    @property
    def is_explicit(self) -> bool:
        return self.rank < 0

    @property
    def is_field_name(self) -> bool:
        return self.rank == 0


class HeaderSplit(NamedTuple):
    """One way to split a header."""

    name: str  # normalized
    suffix: str | None = None  # the text after the name, which may be a unit
    is_bracketed: bool = False


def split_words(header: str) -> list[str]:
    """Return lower-case words, the same for `Altitude (ft)`, `altitude_ft` and `AltitudeFt`."""
    text = unicodedata.normalize("NFKD", header[:_MAX_HEADER_LENGTH].replace("º", "°"))
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", re.sub("[\u0300-\u036f]", "", text))
    return re.findall(r"[^\W_]+", text.replace("°", " deg ").replace("%", " pct").casefold())


def normalize_header(header: str) -> str:
    """Return `header` without case, spacing, accents and punctuation."""
    if header.isascii() and header.isalnum():
        return header[:_MAX_HEADER_LENGTH].lower()
    return "".join(split_words(header))


def split_header(header: str) -> tuple[HeaderSplit, ...]:
    """Return every split of `header`. In the first, the whole header is the name."""
    return _split_short_header(header[:_MAX_HEADER_LENGTH])


@lru_cache(maxsize=8192)
def _split_short_header(header: str) -> tuple[HeaderSplit, ...]:
    words = split_words(header)
    splits = [HeaderSplit("".join(words))]
    for index in range(max(len(words) - _MAX_UNIT_WORDS, 1), len(words)):
        name = words[: index - 1] if index > 1 and words[index - 1] == "in" else words[:index]
        splits.append(HeaderSplit("".join(name), "".join(words[index:])))
    text = " ".join(split_words(header.replace("/", " per ")))
    if rate := re.search(rf"(?:\b|(?<=\D)(?=\d))(?:{RATE_PATTERN})\b", text):
        name_text = text[: rate.start()] + text[rate.end() :]
        splits.insert(1, HeaderSplit(name_text.replace(" ", ""), rate[0].strip()))
    if parts := re.fullmatch(r"([^(\[]+)[(\[](.+)[)\]]", header.strip(), re.DOTALL):
        splits.append(HeaderSplit(normalize_header(parts[1]), parts[2].strip(), is_bracketed=True))
    elif parts := re.fullmatch(f"([^{PRIMES}]+)([{PRIMES}])", header.strip()):
        splits.append(HeaderSplit(normalize_header(parts[1]), parts[2], is_bracketed=True))
    return tuple(splits)


def is_quantity(field: FieldSpec) -> bool:
    """Return whether `field` is a number or an integer, and so may have a unit."""
    return field.field_type in (FieldType.NUMBER, FieldType.INTEGER)


def _is_valid_unit(text: str, field: FieldSpec) -> bool:
    if field.field_type is FieldType.TIME:
        return normalize_header(text) in (*TIME_UNITS, *_UTC_NAMES)
    return is_quantity(field) and field.declared_unit.find_convertible(text) is not None


def parse_time_unit(text: str | None) -> str | None:
    """Return the member of `TIME_UNITS` that `text` spells, or None."""
    unit = normalize_header(text or "")
    return "utc" if unit in _UTC_NAMES else unit if unit in TIME_UNITS else None


def _extract_unit(header: str, field: FieldSpec) -> str | None:
    """Return the unit that `header` ends with, equals (`Flight level`) or unambiguously contains.

    A qualifier that scales the values, such as "thousands" or "per seat", is returned instead of
    a unit, so that the column is rejected unless the user states one.
    """
    quantity = field.declared_unit.quantity if is_quantity(field) else None
    if quantity and (multiplier := _MULTIPLIER.search(header)):
        return multiplier[0]
    divisor = _DIVISOR.search(header)
    if divisor and quantity in ("mass", "length"):
        return divisor[0]
    splits = sorted(split_header(header), key=lambda split: not split.is_bracketed)
    suffixes = [(suffix, is_bracketed) for _, suffix, is_bracketed in splits if suffix]
    for text, is_bracketed in [*suffixes, (header[:_MAX_HEADER_LENGTH], False)]:
        key = normalize_header(text)
        multiple = re.fullmatch(r"x?1?000?s?(\D+)", key)  # "1000 lb" is not pounds
        is_unusable = key in AMBIGUOUS_UNITS or (multiple and _is_valid_unit(multiple[1], field))
        is_other_unit = is_unusable or (is_bracketed and find_unit(text))
        if _is_valid_unit(text, field) or (field.unit and is_other_unit):
            return text
    if divisor and quantity == "rate":
        return divisor[0]
    units = (word for word in split_words(header) if word in _UNIT_ONLY_WORDS)
    return next((unit for unit in units if _is_valid_unit(unit, field)), None)


def is_same_quantity(unit: str, field: FieldSpec) -> bool:
    """Return whether an inconvertible `unit`, such as "miles" or "1000 lb", measures `field`."""
    words = re.findall(r"[^\W\d_]+", unit.casefold())
    has_unit = any(w in AMBIGUOUS_UNITS or (len(w) > 1 and _is_valid_unit(w, field)) for w in words)
    return (has_unit or bool(_MULTIPLIER.search(unit))) and not _DIVISOR.search(unit)


def extract_zone(header: str) -> str | None:
    """Return the `UTC` or `UTC+1` in `header`. `CET` is ignored: people write it in summer too."""
    match = re.search(_ZONE, header.replace("\u2212", "-"))
    return match and "UTC" + (match[1] or "").replace(" ", "")


@lru_cache(maxsize=1024)
def _rank_names(field: FieldSpec) -> dict[str, int]:
    """Return the `ColumnMatch.rank` of each normalized name of `field`."""
    splits = split_header(field.name)
    stems = [name for name, unit, _ in splits if unit and _is_valid_unit(unit, field)]
    generic = _TIME_NAMES if field.field_type is FieldType.TIME else ()
    names = [normalize_header(field.name), *stems, *map(normalize_header, field.aliases), *generic]
    return build_category_index(dict.fromkeys(names))


def _match_header(column: str, header: str, field: FieldSpec) -> ColumnMatch | None:
    """Return the best match of `header` with a name of `field`."""
    ranks, matches = _rank_names(field), []
    for name, suffix, is_bracketed in split_header(header):
        if (rank := ranks.get(name)) is None:
            continue
        if (
            suffix is None
            or _is_valid_unit(suffix, field)
            or (field.unit and suffix in AMBIGUOUS_UNITS)
        ):
            matches.append(ColumnMatch(column, rank, _extract_unit(header, field) or suffix))
        elif not is_bracketed:
            continue
        elif field.unit == "dB" and _METER_SETTING.fullmatch(normalize_header(suffix)):
            matches.append(ColumnMatch(column, rank + _QUALIFIED_RANK, field.unit))
        elif rank == 0:
            unit = _extract_unit(header, field) or _extract_unit(field.name, field)
            matches.append(ColumnMatch(column, 1, unit))
        else:
            unit = suffix if field.unit else None
            matches.append(ColumnMatch(column, rank + _QUALIFIED_RANK, unit))
    return min(matches, key=lambda match: match.rank, default=None)


def find_candidates(raw: RawTable, field: FieldSpec) -> list[ColumnMatch]:
    """Return the columns whose headers are names of `field`, best first."""
    return [_apply_units_row(m, raw, field) for m in _match_field(_get_header_pairs(raw), field)]


def _get_header_pairs(raw: RawTable) -> _HeaderPairs:
    return tuple(pair for pair in raw.headers.items() if len(pair[0]) <= _MAX_HEADER_LENGTH)


@lru_cache(maxsize=256)
def _match_field(headers: _HeaderPairs, field: FieldSpec) -> list[ColumnMatch]:
    matches = (_match_header(column, header, field) for column, header in headers)
    return sorted(filter(None, matches), key=lambda match: match.rank)


@lru_cache(maxsize=32)
def _match_schema(headers: _HeaderPairs, schema: Schema) -> list[tuple[ColumnMatch, FieldSpec]]:
    """Return every field's candidates, in order of priority."""
    pairs = [(match, field) for field in schema.fields for match in _match_field(headers, field)]
    return sorted(pairs, key=lambda pair: (pair[0].rank, not pair[1].required))


def _apply_units_row(match: ColumnMatch, raw: RawTable, field: FieldSpec) -> ColumnMatch:
    unit = raw.units.get(match.column)
    if unit and (_is_valid_unit(unit, field) or (is_quantity(field) and field.unit)):
        return replace(match, unit=unit)
    return match


def match_columns(raw: RawTable, schema: Schema, options: ReadOptions) -> dict[str, ColumnMatch]:
    """Return each field's column. A header that names several fields goes to the best match."""
    matches = {
        name: _match_explicit_column(raw, schema.by_name[name], text)
        for name, text in options.columns.items()
        if text and name in schema.by_name
    }
    configured = options.columns.keys() | options.constants.keys()
    candidates = [
        (_apply_units_row(match, raw, field), field)
        for match, field in _match_schema(_get_header_pairs(raw), schema)
        if field.name not in configured
    ]
    used = {column for match in matches.values() for column in (match.column, match.clock)}
    used |= {column for column, header in raw.headers.items() if header in schema.by_name}
    for match, field in candidates:
        if field.name in matches or (not match.is_field_name and match.column in used):
            continue
        ties = (m for m, f in candidates if f is field and m.rank == match.rank and m is not match)
        for tie in ties:
            if tie.is_field_name or tie.column not in used:
                _check_duplicate_columns(raw, field, match, tie)
        matches[field.name] = match
        used.add(match.column)
    time = next(iter(schema.offset_columns), None)
    is_missing = time and time.required and time.name not in {*matches, *configured}
    if time and is_missing and len(columns := _find_unnamed_times(raw)) == 1:
        matches[time.name] = ColumnMatch(columns[0], _UNNAMED_RANK)
    return matches


def _check_duplicate_columns(
    raw: RawTable, field: FieldSpec, first: ColumnMatch, second: ColumnMatch
) -> None:
    """Raise InputError for two matches of equal rank, unless their columns are identical."""
    is_loaded = not (raw.is_scalar_only and field.field_type is FieldType.LIST)
    columns = [first.column, second.column]
    if (
        is_loaded
        and first.unit == second.unit
        and raw.frame[first.column].equals(raw.frame[second.column])
    ):
        return
    raise InputError(
        "ambiguous_column",
        "the columns {columns} could both be {field}. Choose with {options}",
        columns=Joined(list(map(repr, columns)), " and "),
        field=field.name,
        options=Joined([build_column_option(field, column) for column in columns], " or "),
    )


def _match_explicit_column(raw: RawTable, field: FieldSpec, text: str) -> ColumnMatch:
    """Match `HEADER[:UNIT]` or `DATE+CLOCK[:UNIT]`. A header may itself contain `:` or `+`."""
    before, _, after = text.rpartition(":")
    is_time, option = field.field_type is FieldType.TIME, Option("column", field.name)
    for header, unit in ((text, None), (before, after.strip() or None)):
        date, _, clock = header.partition("+")
        if column := find_column(raw, header):
            match = ColumnMatch(column, -1, _extract_unit(raw.headers[column], field))
            match = _apply_units_row(match, raw, field)
        elif is_time and (column := find_column(raw, date)) and find_column(raw, clock):
            match = ColumnMatch(column, -1, clock=find_column(raw, clock))
        else:
            continue
        if unit and not _is_valid_unit(unit, field) and not is_quantity(field):
            template = "{option}: the unit must be {allowed}; got {unit!r}"
            allowed = f"one of {', '.join(TIME_UNITS)}" if is_time else "none"
            raise InputError("unknown_unit", template, option=option, allowed=allowed, unit=unit)
        return replace(match, unit=unit or match.unit)
    raise InputError(
        "unknown_column",
        "{option}: there is no column {header!r}{suggestions}. {headers}",
        option=option,
        header=text,
        suggestions=suggest_names(text[:200], raw.headers),
        headers=describe_headers(raw),
    )


def find_column(raw: RawTable, header: str) -> str | None:
    """Return the column `header`, or else the only one with the same normalized header."""
    if header in raw.headers:
        return header
    key = normalize_header(header)
    columns = [column for column in raw.headers if key and split_header(column)[0].name == key]
    return columns[0] if len(columns) == 1 else None


def find_named_columns(raw: RawTable, names: tuple[str, ...]) -> list[str]:
    """Return the columns with one of `names`, which a zone or a bracketed suffix may follow."""
    return _match_names(_get_header_pairs(raw), names)


@lru_cache(maxsize=64)
def _match_names(headers: _HeaderPairs, names: tuple[str, ...]) -> list[str]:
    def has_name(header: str, name: str) -> bool:
        splits = (split for split in split_header(header) if split.name == name)
        return any(s.is_bracketed or s.suffix in (None, "local", *_UTC_NAMES) for s in splits)

    return [column for name in names for column, header in headers if has_name(header, name)]


def _find_unnamed_times(raw: RawTable) -> list[str]:
    """Return the timestamp columns whose header has no letter, such as a data frame's index."""
    unnamed = (c for c, header in raw.headers.items() if not any(map(str.isalpha, header)))
    samples = (cast_to_text(raw.frame[column].drop_nulls().head(50)) for column in unnamed)
    return [s.name for s in samples if 2 * s.str.contains(_TIMESTAMP).sum() > len(s)]


def find_scalar_columns(raw: RawTable, schema: Schema, options: ReadOptions) -> set[str]:
    """Return every column that may hold a scalar field or a list's item, or give its unit."""
    fields = [item for field in schema.fields for item in field.items or [field]]
    columns = {match.column for field in fields for match in find_candidates(raw, field)}
    columns.update(find_named_columns(raw, DATE_NAMES + CLOCK_NAMES), _find_unnamed_times(raw))
    patterns = [f.header_pattern for group in schema.decisive_fields for f in group]
    columns.update(c for c in raw.headers for p in patterns if p and re.search(p, c, re.IGNORECASE))
    unit_words = UNIT_WORDS | PERIOD_WORDS
    columns.update(c for c, header in raw.headers.items() if unit_words & set(split_words(header)))
    headers = _list_explicit_headers(options.columns.get(field.name, "") for field in fields)
    return columns | {column for header in headers if (column := find_column(raw, header))}


def _list_explicit_headers(texts: Iterable[str]) -> set[str]:
    """Return every possible header in values of the `column` option."""
    headers = {header for text in texts for header in (text, text.rpartition(":")[0])}
    return {part for header in headers for part in (header, *header.split("+", 1))} - {""}


def count_known_headers(cells: Sequence[str], schema: Schema, options: ReadOptions) -> int:
    """Return how many distinct `cells` name a field of `schema` or a column in `options`."""
    names = _list_field_names(schema)
    explicit = set(map(normalize_header, _list_explicit_headers(options.columns.values()))) - {""}

    def is_known(cell: str) -> bool:
        if cell in schema.by_name or (explicit and split_header(cell)[0].name in explicit):
            return True
        return not cell[0].isdigit() and any(split.name in names for split in split_header(cell))

    return sum(map(is_known, set(cells) - {""}))


@lru_cache(maxsize=64)
def _list_field_names(schema: Schema) -> frozenset[str]:
    fields = [item for field in schema.fields for item in (field, *field.items)]
    return frozenset(name for field in fields for name in _rank_names(field))


def count_required_fields(raw: RawTable, schema: Schema, options: ReadOptions) -> int:
    """Return how many required fields have a column, among those that `options` do not set."""
    fields = [item for field in schema.fields for item in (field, *field.items) if item.required]
    return sum(
        bool(
            find_candidates(raw, f) or (f.field_type is FieldType.TIME and _find_unnamed_times(raw))
        )
        for f in fields
        if f.name not in {*options.columns, *options.constants}
    )


def build_column_option(field: FieldSpec, column: str, unit: str = "") -> Option:
    """Return the option that reads `field` from `column`, in `unit` if one is given."""
    return Option("column", f"{field.name}={column}:{unit}" if unit else f"{field.name}={column}")


def describe_headers(raw: RawTable) -> Message:
    """Return a sentence that lists the headers."""
    headers = quote_names(list(raw.headers)) or "missing"
    return Message("headers", "The headers are {headers}", headers=headers)


def quote_names(names: Sequence[str]) -> str:
    """Return the first 80 `names`, quoted, truncated and separated by commas."""
    return ", ".join(repr(name[:60]) for name in names[:80]) + (", ..." if len(names) > 80 else "")
