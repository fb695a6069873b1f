"""`RawTable`: a file's cells under their headers, before any column is matched to a field."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from overflight.errors import Message
from overflight.formats.cells import cast_to_text
from overflight.formats.table import TableFormat
from overflight.schema.batch import Array, Mask

ColumnTypes = Mapping[str, pl.DataType]
# Some writers omit trailing empty cells. From this fraction of rows on, short lines are valid.
_MIN_VALID_SHORT_FRACTION = 0.1


@dataclass(frozen=True)
class RawTable:
    """Unconverted cells. A column's name is its header, made unique."""

    frame: pl.DataFrame
    lines: Array  # each row's number in the file, from 1
    format: TableFormat
    headers: Mapping[str, str]  # column -> its header as written
    units: Mapping[str, str] = field(default_factory=dict)  # column -> its cell in a units row
    line_errors: Mapping[int, Message] = field(default_factory=dict)  # of malformed lines
    short_lines: Mapping[int, Message] = field(default_factory=dict)  # fewer cells than headers
    unterminated_line: int | None = None  # the last line, if it has no line end
    all_columns: Sequence[str] = ()  # of text formats, including empty ones with no header
    skipped_lines: Sequence[int] = ()  # neither blank nor rows, such as totals
    notes: Sequence[Message] = ()
    separator: str = ""  # of delimited text
    numbering: str = "line"  # what `lines` counts: "line" or "row"
    # In a text column, the cells that the file stores as numbers, which no locale affects.
    numeric_masks: Mapping[str, Mask] = field(default_factory=dict)
    is_scalar_only: bool = False  # the columns that cannot hold a scalar field are null

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, table_format: TableFormat = "parquet") -> "RawTable":
        """Return the table of a frame whose column names are its headers."""
        headers = {name: name for name in frame.columns}
        return cls(frame, np.arange(1, frame.height + 1), table_format, headers, numbering="row")

    def describe_location(self, row: int) -> str:
        return f"{self.numbering} {self.lines[row]}"

    def find_malformed_lines(self) -> dict[int, Message]:
        """Return `line_errors`, and the short lines if they are rare or indicate truncation."""
        lines = np.fromiter(self.short_lines, int)
        lines = lines[np.isin(lines, self.lines)] if len(lines) else lines
        is_common = len(lines) >= _MIN_VALID_SHORT_FRACTION * len(self.lines)
        if is_common and lines.tolist() != [self.unterminated_line]:
            return dict(self.line_errors)
        return {**self.line_errors, **{line: self.short_lines[line] for line in lines.tolist()}}


def name_columns(headers: Sequence[str]) -> dict[str, str]:
    """Return each header, including empty and repeated ones, under a unique column name."""
    reserved = set(headers)
    columns: dict[str, str] = {}
    for number, header in enumerate(headers, 1):
        name = header
        while not name or name in columns or (name != header and name in reserved):
            name = f"{name or 'column'}_{number}"
        columns[name] = header
    return columns


def find_common_types(parts: Iterable[ColumnTypes]) -> ColumnTypes:
    """Return one type per column: Float64 for integers and floats, and text for other mixtures."""
    dtypes: dict[str, set[pl.DataType]] = {}
    for part in parts:
        for name, dtype in part.items():
            dtypes.setdefault(name, set()).add(dtype)
    return {name: _find_supertype(column_dtypes) for name, column_dtypes in dtypes.items()}


def _find_supertype(dtypes: set[pl.DataType]) -> pl.DataType:
    if len(dtypes := dtypes - {pl.Null()} or dtypes) == 1:
        return next(iter(dtypes))
    return pl.Float64() if dtypes == {pl.Int64(), pl.Float64()} else pl.String()


def cast_frame(frame: pl.DataFrame, types: ColumnTypes, height: int) -> pl.DataFrame:
    """Return `frame` with exactly the columns of `types`. Absent ones are `height` nulls."""

    def cast_column(name: str, dtype: pl.DataType) -> pl.Series:
        if name not in frame.columns:
            return pl.Series(name, dtype=dtype).clear(height)
        return cast_to_text(frame[name]) if dtype == pl.String else frame[name].cast(dtype)

    return pl.DataFrame([cast_column(name, dtype) for name, dtype in types.items()])


def concat_frames(frames: Sequence[pl.DataFrame], heights: Iterable[int]) -> pl.DataFrame:
    """Return `frames` as one. `heights` is needed because a frame with no column has none."""
    types = find_common_types(frame.schema for frame in frames)
    pairs = zip(frames, heights, strict=True)
    return pl.concat([cast_frame(frame, types, height) for frame, height in pairs])


def concat_raw_tables(chunks: Sequence[RawTable]) -> RawTable:
    """Return the `chunks` of one file as one table."""
    if len(chunks) == 1:
        return chunks[0]
    frame = concat_frames([c.frame for c in chunks], (len(c.lines) for c in chunks))
    mixed = [c.name for c in frame if c.dtype == pl.String] if chunks[0].format == "jsonl" else []
    headers = {column: header for chunk in chunks for column, header in chunk.headers.items()}
    return replace(
        chunks[0],
        frame=frame,
        lines=np.concatenate([chunk.lines for chunk in chunks]),
        headers={n: headers[n] for n in chunks[0].all_columns or headers if n in headers},
        line_errors={line: error for c in chunks for line, error in c.line_errors.items()},
        short_lines={line: error for c in chunks for line, error in c.short_lines.items()},
        unterminated_line=chunks[-1].unterminated_line,
        skipped_lines=[line for chunk in chunks for line in chunk.skipped_lines],
        numeric_masks={n: np.concatenate([_get_numeric_mask(c, n) for c in chunks]) for n in mixed},
    )


def _get_numeric_mask(raw: RawTable, column: str) -> Mask:
    if column in raw.numeric_masks:
        return raw.numeric_masks[column]
    return np.full(len(raw.lines), raw.frame.schema.get(column) == pl.Float64)
