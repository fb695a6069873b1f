"""Convert a `RecordBatch` to a frame, and write frames as files that spreadsheets open safely."""

import gzip
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from traceback import clear_frames
from typing import IO, Any, cast

import numpy as np
import polars as pl

from overflight.formats.cells import cast_to_text, escape_formulas, format_json
from overflight.formats.output_files import create_temporary_directory, replace_atomically
from overflight.formats.table import TableFormat
from overflight.schema.batch import Array, ListColumn, RecordBatch
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.timestamps import UTC_OFFSET, format_utc_offset
from overflight.schema.validation import InputError

_SCALAR_TYPES = frozenset({pl.String, pl.Float64, pl.Int64, pl.Boolean})
_MAX_EXCEL_ROWS, _MAX_EXCEL_COLUMNS, _MAX_EXCEL_CHARACTERS = 1_048_575, 16_384, 32_767
_SUFFIXES: dict[str, TableFormat] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".xlsx": "xlsx",
}


def build_frame(rows: RecordBatch, schema: Schema) -> pl.DataFrame:
    """Return a column for each field in `rows`. Times are ISO 8601 text with their offsets."""
    return pl.DataFrame([_build_series(f, rows) for f in schema.fields if f.name in rows])


def _build_series(field: FieldSpec, rows: RecordBatch) -> pl.Series:
    name, column = field.name, rows[field.name]
    match field.field_type:
        case FieldType.NUMBER:
            return pl.Series(name, column, pl.Float64, nan_to_null=True)
        case FieldType.INTEGER | FieldType.FLAG:
            dtype = pl.Int64 if field.field_type is FieldType.INTEGER else pl.Boolean
            return pl.Series(name, column, nan_to_null=True).cast(dtype, strict=False)
        case FieldType.TIME:
            offsets = rows[UTC_OFFSET] if UTC_OFFSET in rows else np.full(len(rows), np.nan)
            return _format_iso_times(column, offsets).alias(name)
        case FieldType.SHARES:
            probabilities = pl.DataFrame(
                column, list(field.choices), orient="row", nan_to_null=True
            )
            return probabilities.to_struct(name)
        case FieldType.LIST:
            lists = rows.get_list_column(name)
            return build_list_series(name, lists, build_frame(lists.items, field.item_schema))
        case FieldType.OBJECT:
            return pl.Series(name, list(map(format_json, column)), pl.String)
        case _:
            return pl.Series(name, column.tolist(), pl.String)


def _format_iso_times(seconds: Array, offsets: Array) -> pl.Series:
    clock = pl.Series(np.round((seconds + np.nan_to_num(offsets)) * 1e6).astype("datetime64[us]"))
    distinct, inverse = np.unique(offsets, return_inverse=True)
    suffixes = pl.Series(list(map(format_utc_offset, distinct.tolist())), dtype=pl.String)
    return clock.dt.to_string("%Y-%m-%dT%H:%M:%S%.f") + suffixes[inverse]


def build_list_series(name: str, lists: ListColumn, items: pl.DataFrame) -> pl.Series:
    """Return a list of structs for each row. `items` has a row for each of `lists.items`."""
    row_items = pl.lit(items.to_struct().implode()).list.gather(pl.int_ranges("start", "end"))
    ranges = pl.DataFrame(
        {"present": lists.present, "start": lists.bounds[:-1], "end": lists.bounds[1:]}
    )
    return ranges.select(pl.when("present").then(row_items).alias(name)).to_series()


def infer_output_format(path: Path) -> TableFormat:
    """Return the format that the suffix of `path` names, or raise InputError."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _SUFFIXES:
        template, suffixes = (
            "cannot infer the format of {path}: end it with {suffixes}",
            ", ".join(_SUFFIXES),
        )
        raise InputError("unknown_output_format", template, path=str(path), suffixes=suffixes)
    return _SUFFIXES[suffix]


def write_table(frame: pl.DataFrame, table_format: TableFormat) -> bytes:
    """Return `frame` as the content of a file."""
    file = io.BytesIO()
    _write_frames([frame], table_format, file)
    return file.getvalue()


def save_table(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """Write chunks of one schema as one file, atomically."""
    save_files({path: frames})


def save_files(contents: Mapping[Path, bytes | pl.DataFrame | Iterable[pl.DataFrame]]) -> None:
    """Write each path's bytes or table. If one write fails, raise WriteError and change no path."""
    with ExitStack() as replacements:
        for path, content in contents.items():
            temporary_path = replacements.enter_context(replace_atomically(path))
            if isinstance(content, bytes):
                temporary_path.write_bytes(content)
                continue
            frames = [content] if isinstance(content, pl.DataFrame) else content
            is_gzip = path.suffix.lower() == ".gz"
            with (
                temporary_path.open("wb") as file,
                gzip.GzipFile(None, "wb", 4, file, 0) if is_gzip else nullcontext(file) as stream,
                _preserve_os_error(cast("IO[bytes]", stream)) as sink,
            ):
                _write_frames(frames, infer_output_format(path), sink)


class _ErrorRecordingStream(io.RawIOBase):
    """Forwards writes to `file`, and keeps the OSError of a write that fails."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.error: OSError | None = None

    def write(self, content: Any) -> int:
        try:
            return self._file.write(content)
        except OSError as error:
            self.error = error
            raise


@contextmanager
def _preserve_os_error(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """Polars replaces a failed write's OSError with exceptions of its own, which have no errno."""
    stream = _ErrorRecordingStream(file)
    try:
        yield cast("IO[bytes]", stream)
    finally:
        if stream.error:
            raise stream.error


def _write_frames(
    frames: Iterable[pl.DataFrame], table_format: TableFormat, file: IO[bytes]
) -> None:
    match table_format:
        case "csv" | "tsv":
            separator = "," if table_format == "csv" else "\t"
            for index, frame in enumerate(frames):
                escaped = escape_formulas(_flatten_frame(frame))
                escaped.write_csv(file, include_header=index == 0, separator=separator)
        case "jsonl":
            for frame in frames:
                file.write(_encode_binary_columns(frame).write_ndjson().encode())
        case "parquet":
            _write_parquet(iter(frames), file)
        case "xlsx":
            file.write(_build_workbook(map(_flatten_frame, frames)))


def _write_parquet(frames: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    """Polars cannot append to Parquet, so chunks are spooled to disk and then streamed."""
    first, second = next(frames, pl.DataFrame()), next(frames, None)
    if second is None:
        first.write_parquet(file, compression="snappy", statistics=False)  # the fastest settings
        return
    with create_temporary_directory() as directory:
        parts = []
        for index, frame in enumerate(chain([first, second], frames)):
            part = directory / str(index)
            with part.open("wb") as part_file, _preserve_os_error(part_file) as sink:
                frame.write_parquet(sink, compression="lz4")
            parts.append(pl.scan_parquet(part, glob=False))
        pl.concat(parts, how="vertical_relaxed", parallel=False).sink_parquet(file)


def _flatten_frame(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with one scalar in each cell, for formats that have no nested types."""
    if _SCALAR_TYPES.issuperset(map(type, frame.dtypes)):
        return frame
    columns: dict[str, pl.Series] = {}
    for column in _encode_binary_columns(frame):
        for part in _flatten_column(column):
            name = part.name
            while name in columns or (name != column.name and name in frame.columns):
                name += "_"
            columns[name] = part
    return pl.DataFrame([part.alias(name) for name, part in columns.items()])


def _flatten_column(column: pl.Series) -> list[pl.Series]:
    name, dtype = column.name, column.dtype
    if dtype == pl.Struct:
        parts = [part.alias(f"{name}_{part.name}") for part in column.struct.unnest()]
        return [leaf for part in parts for leaf in _flatten_column(part)]
    if dtype == pl.List(pl.String):
        return [column.list.join("; ").replace("", None)]
    if dtype.is_nested() or dtype == pl.Duration:
        return [cast_to_text(column)]
    return [column.cast(pl.String) if dtype in (pl.Categorical, pl.Enum) else column]


def _encode_binary_columns(frame: pl.DataFrame) -> pl.DataFrame:
    encoded = [
        _encode_binary(pl.nth(i), t) for i, t in enumerate(frame.dtypes) if _has_binary_or_map(t)
    ]
    return frame.with_columns(encoded) if encoded else frame


def _has_binary_or_map(dtype: Any) -> bool:
    return re.search(r"Binary|Map", str(dtype)) is not None


def _encode_binary(cells: pl.Expr, dtype: Any) -> pl.Expr:
    """Return bytes as hexadecimal text and maps as lists of pairs, at any depth."""
    if not _has_binary_or_map(dtype):
        return cells
    if isinstance(dtype, pl.Map):
        pair = pl.Struct({"key": dtype.key, "value": dtype.value})
        return _encode_binary(cells.map.entries(), pl.List(pair))
    if isinstance(dtype, pl.Struct):
        return cells.struct.with_fields(
            _encode_binary(pl.field(f.name), f.dtype) for f in dtype.fields
        )
    if isinstance(dtype, pl.List | pl.Array):
        return cells.cast(pl.List(dtype.inner)).list.eval(_encode_binary(pl.element(), dtype.inner))
    return cells.bin.encode("hex") if dtype == pl.Binary else cells


def _build_workbook(frames: Iterable[pl.DataFrame]) -> bytes:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    file = io.BytesIO()
    settings = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    with create_temporary_directory() as directory:
        try:
            with Workbook(file, settings | {"tmpdir": directory}) as book:
                _write_sheet(book.add_worksheet(), frames)
        except FileCreateError as error:
            clear_frames(error.args[0].__traceback__)  # closes its ZipFile while `file` is open
            raise error.args[0] from None  # the OSError that XlsxWriter wrapped
    return file.getvalue()


def _write_sheet(sheet: Any, frames: Iterable[pl.DataFrame]) -> None:
    # Without this handler, XlsxWriter would still write "{=...}" as a formula.
    sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
    sheet.freeze_panes(1, 0)
    line = 0
    for frame in frames:
        if line + frame.height > _MAX_EXCEL_ROWS or frame.width > _MAX_EXCEL_COLUMNS:
            template = "the table is too large for an Excel sheet: write CSV or Parquet"
            raise InputError("too_large_for_excel", template)
        if line == 0:
            sheet.write_row(0, 0, frame.columns)
        for cells in _convert_for_excel(frame).iter_rows():
            if sheet.write_row(line := line + 1, 0, cells):
                raise InputError(
                    "too_large_for_excel",
                    "line {line} has more than the {limit:,} characters that fit in an Excel cell: "
                    "write CSV or Parquet",
                    line=line + 1,
                    limit=_MAX_EXCEL_CHARACTERS,
                )


def _convert_for_excel(frame: pl.DataFrame) -> pl.DataFrame:
    """Excel has no zones and no infinity."""
    floats = pl.selectors.float()
    return frame.with_columns(
        pl.selectors.temporal().dt.to_string(), pl.when(floats.is_finite()).then(floats)
    )
