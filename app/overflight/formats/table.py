"""The input and the result of loading a table: `InputFile`, `ReadOptions` and `Table`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from zoneinfo import ZoneInfo

from overflight.errors import Message
from overflight.schema.batch import Array, RecordBatch
from overflight.schema.timestamps import load_zone
from overflight.schema.validation import RowError, compute_valid_mask

if TYPE_CHECKING:
    import polars as pl

TableFormat = Literal["csv", "tsv", "parquet", "jsonl", "xlsx"]


@dataclass(frozen=True)
class InputFile:
    """A file or an upload. Its format is detected from `content`; `name` is for messages."""

    name: str
    content: Path | bytes

    @classmethod
    def from_path(cls, path: Path) -> "InputFile":
        return cls(str(path), path)


@dataclass(frozen=True)
class ReadOptions:
    """The user's options for reading a table, and the size limits."""

    columns: Mapping[str, str] = field(default_factory=dict)  # field -> HEADER[:UNIT]
    constants: Mapping[str, str] = field(default_factory=dict)  # field -> value for every row
    value_maps: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # field -> from -> to
    sheet: str | None = None
    timezone: str | None = None  # of the times that have no zone
    local_timezone: str | None = None  # the airport's, where it differs from `timezone`
    encoding: str = "utf-8"
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal[".", ","] | None = None
    max_bytes: int | None = None  # after decompression; exceeding it raises TooLargeError
    max_rows: int | None = None
    keep_raw: bool = True  # `Table.raw` takes more memory than the rows do
    keep_placeholders: bool = False  # for option values, among which "none" and "." are not blank

    @property
    def source_zone(self) -> ZoneInfo | None:
        """The zone in which times without an offset are read."""
        name = self.timezone or self.local_timezone
        return load_zone(name) if name else None

    @property
    def target_zone(self) -> ZoneInfo | None:
        """The zone to which all times are converted."""
        name = self.local_timezone or self.timezone
        return load_zone(name) if name else None


class UnitSource(StrEnum):
    """The origin of a column's unit."""

    STATED = "stated"  # an option, a header or the cells; also for fields that have no unit
    FIELD_NAME = "field_name"  # a header that is the field's name and unit, such as distance_km
    ASSUMED = "assumed"


@dataclass(frozen=True)
class ColumnMapping:
    """How one field was read."""

    field: str
    header: str | None  # None for a constant
    conversion: str = ""  # such as "ft to m", "day first" or "skipped: not numbers"
    unit_source: UnitSource = UnitSource.STATED


@dataclass(frozen=True)
class Table:
    """All rows of one or more sources, in order, including the invalid ones."""

    rows: RecordBatch
    row_errors: Sequence[RowError] = ()
    raw: "pl.DataFrame | None" = None  # the unconverted cells, aligned with `rows`
    format: TableFormat = "csv"
    mappings: Sequence[ColumnMapping] = ()
    notes: Sequence[Message] = ()
    origins: Sequence[tuple[str, Array]] = ()  # each source's name, and its rows' line numbers
    grouped_field: str | None = None  # the list field that was built from long-format lines
    unused: Sequence[str] = ()  # the columns that matched no field
    row_numbered_sources: frozenset[str] = frozenset()  # whose `origins` are not lines
    outliers: Sequence[RowError] = ()  # the `row_errors` that are implausible measurements
    warnings: Sequence[Message] = ()  # may affect the result

    @property
    def received_row_count(self) -> int:
        """The number of rows read, which exceeds `len(rows)` if a reader dropped some."""
        return len(self.rows)

    def with_warnings(self, warnings: Sequence[Message]) -> "Table":
        """Return this table with `warnings` added to both its notes and its warnings."""
        return replace(self, notes=[*self.notes, *warnings], warnings=[*self.warnings, *warnings])

    def get_valid_rows(self) -> RecordBatch:
        """Return the rows that have no error."""
        if not self.row_errors:
            return self.rows
        return self.rows.take(compute_valid_mask(len(self.rows), self.row_errors))

    def describe_location(self, row: int) -> str:
        """Return the source and the line of `row`, such as "events.csv, line 7"."""
        for name, lines in self.origins:
            if row < len(lines):
                return (
                    f"{name}, {'row' if name in self.row_numbered_sources else 'line'} {lines[row]}"
                )
            row -= len(lines)
        return f"row {row}"


def add_source(source: str, cause: Message) -> Message:
    """Return `cause`, with the same code, prefixed with the file or line that it is about."""
    return Message(cause.code, "{source}: {cause}", source=source, cause=cause)
