"""Fields are declared once. Validation, file reading, OpenAPI and the CLI all derive from them."""

from collections.abc import Callable, Container, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from functools import cached_property, reduce
from typing import Any
from unicodedata import normalize

import numpy as np

from overflight.errors import Message
from overflight.schema.batch import Array, ListColumn, Mask, RecordBatch, is_present
from overflight.schema.timestamps import UTC_OFFSET
from overflight.schema.units import Unit, get_field_unit
from overflight.schema.validation import RowError, build_row_errors

MAX_TEXT_LENGTH = 200
_MAX_FLOAT = np.finfo(float).max
_REQUIRED = Message("required", "is required")


class FieldType(StrEnum):
    NUMBER = "number"
    INTEGER = "integer"
    FLAG = "flag"
    TIME = "time"  # has a companion column: see `Schema.offset_columns`
    TEXT = "text"
    CODE = "code"  # case-insensitive text, stored in upper case
    CHOICE = "choice"
    LIST = "list"  # of `items`
    SHARES = "shares"  # responses only: a (rows, choices) array, written as {choice: probability}
    OBJECT = "object"  # responses only: any JSON object


NUMERIC_TYPES = frozenset({FieldType.NUMBER, FieldType.INTEGER, FieldType.FLAG, FieldType.TIME})


@dataclass(frozen=True, eq=False)
class FieldSpec:
    """The declaration of one field of a request, a response or a training row."""

    name: str
    field_type: FieldType
    description: str
    _: KW_ONLY
    unit: str = ""  # as `units` spells it: m, km, m/s, kg, min, s, deg, degC, dB, years
    minimum: float | None = None  # inclusive; the limits of a list apply to its length
    maximum: float | None = None
    choices: tuple[str, ...] = ()
    items: tuple["FieldSpec", ...] = ()
    required: bool = False
    default: Any = None
    decimals: int | None = None  # the precision in responses
    private: bool = False  # the value reveals training rows: see `Prediction.private`

    # How the field appears in files.
    aliases: tuple[str, ...] = ()  # other headers, most likely first
    spellings: Mapping[str, str] = field(default_factory=dict)  # lower-case word -> choice
    missing_values: tuple[float, ...] = ()  # sentinel numbers, such as 0 dB
    placeholders: tuple[str, ...] = ()  # sentinel text in upper case, such as UNK
    typical_range: tuple[float, float] | None = None  # a median outside it implies another unit
    feet_beside_knots: bool = False  # a speed in knots is evidence that this length is in feet
    needs_zone: bool = False  # the result depends on this time's zone
    header_pattern: str = ""  # regular expression: see `Schema.decisive_groups`

    @cached_property
    def declared_unit(self) -> Unit:
        return get_field_unit(self.unit)

    @cached_property
    def item_schema(self) -> "Schema":
        return Schema(self.items)

    def build_empty_column(self, row_count: int) -> Any:
        """Return a column of `row_count` missing values."""
        if self.field_type is FieldType.LIST:
            items, lengths = self.item_schema.build_batch({}, 0), np.zeros(row_count, np.intp)
            return ListColumn.from_lengths(items, lengths, np.zeros(row_count, bool))
        is_numeric = self.field_type in NUMERIC_TYPES
        return np.full(row_count, np.nan) if is_numeric else np.empty(row_count, object)

    def normalize_text(self, text: str) -> str | None:
        """Return the canonical spelling of `text`, or None if it is blank."""
        text = normalize("NFC", text.strip())
        if self.field_type is FieldType.CODE:
            text = text.upper()
        elif self.field_type is FieldType.CHOICE:
            word = text.lower()
            text = word if word in self.choices else self.spellings.get(word, text)
        return text or None

    @cached_property
    def allowed(self) -> str:
        """A description of the valid values, such as "a number from 0 to 10 m"."""
        if self.field_type in (FieldType.NUMBER, FieldType.INTEGER):
            noun = "a number" if self.field_type is FieldType.NUMBER else "a whole number"
            return f"{noun} {self._range_text} {self.unit}".strip()
        if self.field_type is FieldType.LIST:
            names = ", ".join(item.name for item in self.items)
            length = self._range_text and f", and a length {self._range_text}"
            return f"a list of objects with {names}{length}"
        return {
            FieldType.FLAG: "true or false",
            FieldType.TIME: "a time such as 2025-03-23T14:05:00Z",
            FieldType.CHOICE: f"one of {', '.join(self.choices)}",
        }.get(self.field_type, f"text of at most {MAX_TEXT_LENGTH} printable characters")

    @cached_property
    def invalid_reason(self) -> Message:
        """The `RowError.reason` of an invalid value."""
        return Message("invalid_value", "must be {allowed}", allowed=self.allowed)

    @property
    def _range_text(self) -> str:
        if self.minimum is not None and self.maximum is not None:
            return f"from {self.minimum:.10g} to {self.maximum:.10g}"
        if self.minimum is not None:
            return f"of at least {self.minimum:.10g}"
        return "" if self.maximum is None else f"of at most {self.maximum:.10g}"

    def find_invalid(self, column: Array | ListColumn) -> Mask:
        """Return a mask of the cells whose value is present and invalid."""
        if isinstance(column, ListColumn):
            return self._find_out_of_range(column.lengths) & column.present
        if self.field_type in NUMERIC_TYPES:
            return self._find_out_of_range(column)
        cells = column.tolist()
        invalid = {text for text in set(cells) if text is not None and not self._is_valid(text)}
        return np.array([c in invalid for c in cells]) if invalid else np.zeros(len(cells), bool)

    def _find_out_of_range(self, numbers: Array) -> Mask:
        mask = numbers < (-_MAX_FLOAT if self.minimum is None else self.minimum)
        mask |= numbers > (_MAX_FLOAT if self.maximum is None else self.maximum)
        if self.field_type is FieldType.INTEGER:
            mask |= np.floor(numbers) < numbers
        return mask

    def _is_valid(self, text: str) -> bool:
        if self.field_type is FieldType.CHOICE:
            return text in self.choices
        return len(text) <= MAX_TEXT_LENGTH and text.isprintable()


@dataclass(frozen=True)
class CrossFieldConstraint:
    """A condition between fields. `reason` continues a sentence that starts with `field`."""

    field: str
    reason: Message
    find_violations: Callable[[RecordBatch], Mask]


@dataclass(frozen=True)
class RequiredGroups:
    """A row needs every field of at least one of `groups`."""

    groups: tuple[tuple[str, ...], ...]

    def __str__(self) -> str:
        return ", or else ".join(" and ".join(group) for group in self.groups)

    def validate_batch(self, rows: RecordBatch) -> list[RowError]:
        """Return an error for each row with no complete group, on its most complete group."""
        present: dict[str, Mask] = {}
        is_satisfied = np.zeros(len(rows), dtype=bool)
        for group in self.groups:
            present |= {name: rows.is_present(name) for name in group}
            is_satisfied |= reduce(np.logical_and, (present[name] for name in group))
            if is_satisfied.all():
                return []
        reason = Message("missing_field_group", "is missing: give {groups}", groups=str(self))
        return [
            RowError(row, self._find_missing_field(present, row), reason)
            for row in np.flatnonzero(~is_satisfied).tolist()
        ]

    def _find_missing_field(self, present: Mapping[str, Mask], row: int) -> str:
        best_group = max(self.groups, key=lambda group: sum(present[name][row] for name in group))
        return next(name for name in best_group if not present[name][row])


@dataclass(frozen=True)
class UnitEvidence:
    """A domain check that tests whether `fields` are in one of `units` instead of the declared one.

    `compute_misfit` returns how far a sample of rows is from what the domain expects, scaled so
    that 1 is the limit of real data, or NaN if the rows hold no evidence. It must tolerate missing
    and out-of-range values, because a wrong unit causes them.
    """

    fields: tuple[str, ...]  # converted together
    units: tuple[str, ...]
    compute_misfit: Callable[[RecordBatch], float]
    # What the values are compared with, such as "the distance between airports".
    description: Message
    overrules_header: bool = False  # also test a header that states the declared unit


@dataclass(frozen=True, eq=False)
class Schema:
    """The fields of one kind of row, and the constraints between them."""

    fields: tuple[FieldSpec, ...]
    required_groups: tuple[RequiredGroups, ...] = ()
    constraints: tuple[CrossFieldConstraint, ...] = ()
    # The members below are applied by `formats.plausibility`.
    unit_evidence: tuple[UnitEvidence, ...] = ()
    # Returns an error for each implausible measurement among valid rows. It must work on one row.
    find_outliers: Callable[[RecordBatch], list[RowError]] | None = None
    # Groups of optional fields that change the result. If no field of a group is read, an unused
    # column that matches a member's `header_pattern` and range is an error. A member is a name,
    # or a copy of the field with another pattern.
    decisive_groups: tuple[tuple[str | FieldSpec, ...], ...] = ()
    # Text fields by which rows are grouped. Spelling variants of their values are merged.
    group_keys: tuple[str, ...] = ()

    @cached_property
    def by_name(self) -> dict[str, FieldSpec]:
        return {field.name: field for field in self.fields}

    @cached_property
    def decisive_fields(self) -> list[list[FieldSpec]]:
        return [
            [self.by_name[m] if isinstance(m, str) else m for m in g] for g in self.decisive_groups
        ]

    @cached_property
    def all_names(self) -> list[str]:
        """The names of the fields and of their list items."""
        return [item.name for field in self.fields for item in (field, *field.items)]

    @cached_property
    def offset_columns(self) -> dict[FieldSpec, str]:
        """Each time field's column of UTC offsets. The first field's is `UTC_OFFSET`."""
        times = (field for field in self.fields if field.field_type is FieldType.TIME)
        return {f: f"{f.name}_{UTC_OFFSET}" if i else UTC_OFFSET for i, f in enumerate(times)}

    def build_batch(self, columns: Mapping[str, Any], count: int | None = None) -> RecordBatch:
        """Return `count` rows with a column for every field, and defaults for missing values."""
        count = len(RecordBatch(dict(columns))) if count is None else count
        all_columns = {}
        for spec in self.fields:
            all_columns[spec.name] = _fill_default(spec, columns.get(spec.name), count)
            if spec.field_type is FieldType.TIME:
                offsets = columns.get(name := self.offset_columns[spec])
                all_columns[name] = spec.build_empty_column(count) if offsets is None else offsets
        return RecordBatch(all_columns)

    def validate_batch(
        self,
        rows: RecordBatch,
        parse_errors: list[RowError] | None = None,
        populated_fields: Container[str] | None = None,
    ) -> list[RowError]:
        """Return `parse_errors`, followed by an error for every violated constraint.

        `populated_fields`, if known, names the only fields that have values, which saves time.
        """
        parse_errors = parse_errors or []
        errors: list[RowError] = []
        for spec in self.fields:
            if populated_fields is None or spec.name in populated_fields:
                is_invalid = spec.find_invalid(rows[spec.name])
                errors += build_row_errors(is_invalid, rows, spec.name, spec.invalid_reason)
            if spec.required:
                errors += build_row_errors(~rows.is_present(spec.name), rows, spec.name, _REQUIRED)
        for groups in self.required_groups:
            errors += groups.validate_batch(rows)
        for constraint in self.constraints:
            # A cross-field violation adds nothing to a row that already has an error.
            invalid_rows = {error.row for error in errors}
            is_violated = constraint.find_violations(rows)
            violations = build_row_errors(is_violated, rows, constraint.field, constraint.reason)
            errors += [error for error in violations if error.row not in invalid_rows]
        # A cell that failed to parse is blank, but must not also be reported as missing.
        reported = {(error.row, error.field) for error in parse_errors}
        return parse_errors + [e for e in errors if (e.row, e.field) not in reported]


def _fill_default(field: FieldSpec, column: Any, row_count: int) -> Any:
    if column is None:
        column = field.build_empty_column(row_count)
        if field.default is not None:
            column.fill(field.default)
    elif field.default is not None:
        column = column.copy()
        column[~is_present(column)] = field.default
    return column
