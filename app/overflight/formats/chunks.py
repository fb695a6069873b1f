"""Large files, read in chunks of bounded size, because cells take far more memory than rows.

A `SpooledTable` has the same rows as `loader.load_table` returns. Units, separators and date orders
are inferred from whole columns, so the columns that may hold a scalar field stay in memory. Lists
and the cells to be echoed are spooled to disk.
"""

import codecs
import io
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from overflight.formats import readers
from overflight.formats.column_matching import find_scalar_columns
from overflight.formats.content import (
    TextBlock,
    check_byte_count,
    check_shape,
    open_content,
    transcode_to_utf8,
)
from overflight.formats.delimited import detect_dialect, ends_in_quotes, read_delimited
from overflight.formats.list_columns import parse_lists
from overflight.formats.loader import load_with_reader
from overflight.formats.output_files import report_temporary_write_errors
from overflight.formats.raw_table import (
    ColumnTypes,
    RawTable,
    cast_frame,
    concat_raw_tables,
    find_common_types,
)
from overflight.formats.table import InputFile, ReadOptions, Table
from overflight.schema.fields import FieldSpec, Schema

BLOCK_BYTES = 16 * 2**20
_SAMPLE_STRIDE = 199  # prime, so that it is not in phase with interleaved aircraft
_HEAD_BYTES = 2**20
_SIZE_ESTIMATE_ROWS = 1000
_MIN_BYTES_PER_CELL = 8
_JSON_LINES = re.compile(rb"\s*\{[^\n]*\}[\s,]*\n\s*\{")
CHUNK_ROWS = 50_000
_get_row = attrgetter("row")


@dataclass(frozen=True)
class RawChunks:
    tables: Iterable[RawTable]  # at least one, with their lines numbered as in the file
    read_sample: Callable[[], RawTable] | None = None  # of all chunks, if there are several


def iterate_blocks(source: InputFile, options: ReadOptions) -> Iterator[bytes]:
    """Yield the decompressed content in blocks of whole lines. There is always at least one."""
    size = 0
    with open_content(source) as stream:
        while (block := stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES)) or not size:
            check_byte_count(size := size + max(len(block), 1), options)
            yield block


def read_raw_chunks(
    source: InputFile, blocks: Iterator[bytes], schema: Schema, options: ReadOptions
) -> RawChunks:
    """Return the table in `blocks`. A format that cannot be split, such as Excel, is one chunk."""
    first = next(blocks)
    blocks, is_large = chain([first], blocks), len(first) >= BLOCK_BYTES
    path = source.content if isinstance(source.content, Path) else None
    if first.startswith(readers.PARQUET_MAGIC) and options.max_bytes is None:
        if is_large and path and _is_seekable_parquet(path):
            return _split_parquet(pl.scan_parquet(path, glob=False), options)
        readers.check_parquet_footer(data := b"".join(blocks), options)
        return _split_parquet(pl.scan_parquet(io.BytesIO(data)), options)
    if not is_large or not _is_line_oriented(first):
        return RawChunks([readers.read_raw_table(b"".join(blocks), schema, options)])
    chunks = _read_text_chunks(blocks, schema, options)
    head = next(chunks)
    preamble = list(islice(io.BytesIO(first), int(head.lines[0]) - 1 if len(head.lines) else 1))
    # A pipe cannot be read twice, so only its first block is sampled.
    sampled = [first] if path and not path.is_file() else iterate_blocks(source, options)
    return RawChunks(
        chain([head], chunks), lambda: _read_sample(preamble, sampled, schema, options)
    )


def _is_seekable_parquet(path: Path) -> bool:
    """Return whether Polars can scan `path`, which must be neither gzipped nor a pipe."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(readers.PARQUET_MAGIC)) == readers.PARQUET_MAGIC


def _is_line_oriented(block: bytes) -> bool:
    """Return whether `block` can be parsed alone. Null bytes mean a binary format or UTF-16."""
    if b"\0" in block[:1000] or not block.endswith(b"\n"):
        return False
    head = block[:_HEAD_BYTES].removeprefix(codecs.BOM_UTF8)
    return bool(_JSON_LINES.match(head)) or not readers.JSON_START.match(head)


def _read_text_chunks(
    blocks: Iterator[bytes], schema: Schema, options: ReadOptions
) -> Iterator[RawTable]:
    """Yield a table per block, in the format and dialect of the first block."""
    head = transcode_to_utf8(first := next(blocks), options.encoding)
    readers.check_supported_format(head)
    dialect = None if readers.JSON_START.match(head) else detect_dialect(head, schema, options)
    blocks = chain([first], blocks)
    if dialect:
        blocks = _align_to_records(blocks, dialect.separator)
    for block in _build_text_blocks(blocks, options.encoding):
        with readers.translate_parser_errors():
            if dialect:
                raw = read_delimited(block, dialect, options)
            else:
                raw = readers.read_json_lines(block, options)
        yield raw


def _align_to_records(blocks: Iterator[bytes], separator: str) -> Iterator[bytes]:
    """Extend each block that ends inside a quoted cell with the rest of that record."""
    data = next(blocks)
    for next_block in blocks:
        remainder, parts = io.BytesIO(next_block), [data]
        is_open = ends_in_quotes(data, separator)
        while is_open and (line := remainder.readline()):
            parts.append(line)
            is_open = ends_in_quotes(line, separator, starts_in_quotes=True)
        yield b"".join(parts)
        data = remainder.read()
    yield data


def _build_text_blocks(blocks: Iterator[bytes], encoding: str) -> Iterator[TextBlock]:
    data, offset = next(blocks), 0
    for next_block in blocks:
        if (
            len(next_block) < BLOCK_BYTES // 4
        ):  # merged, so that the last block has the whole footer
            data += next_block
            continue
        block = TextBlock(transcode_to_utf8(data, encoding, offset), offset, is_last=False)
        yield block
        data, offset = next_block, offset + block.line_count
    yield TextBlock(transcode_to_utf8(data, encoding, offset), offset)


def _read_sample(
    preamble: list[bytes], blocks: Iterable[bytes], schema: Schema, options: ReadOptions
) -> RawTable:
    """Return evenly spaced lines and each block's last line, numbered as in the file."""
    sample, offset = dict(enumerate(preamble, 1)), 0
    for block in blocks:
        lines = io.BytesIO(block).readlines()
        start = 0 if offset else len(preamble)
        indices = [*range(start, len(lines), _SAMPLE_STRIDE), len(lines) - 1]
        # A line with an unbalanced quote would consume the lines after it.
        sample |= {offset + i + 1: lines[i] for i in indices if lines[i].count(b'"') % 2 == 0}
        offset += len(lines)
    raw = readers.read_raw_table(b"".join(sample.values()), schema, options)
    return replace(raw, lines=np.take(list(sample), raw.lines - 1, mode="clip"))


def _split_parquet(rows: pl.LazyFrame, options: ReadOptions) -> RawChunks:
    """The chunk length follows from the first rows' size, since compression can reach 100:1."""

    def collect_rows(query: pl.LazyFrame, start: int = 0, step: int = 1) -> RawTable:
        with readers.translate_parser_errors():
            readers.check_date_range(frame := query.collect(engine="streaming"))
        return replace(RawTable.from_frame(frame), lines=start + 1 + step * np.arange(frame.height))

    head = collect_rows(rows.head(_SIZE_ESTIMATE_ROWS))
    row_count = collect_rows(rows.select(pl.len())).frame.item()
    check_shape(row_count, head.frame.width, options)
    head_bytes = max(head.frame.estimated_size(), _MIN_BYTES_PER_CELL * head.frame.width, 1)
    length = max(int(BLOCK_BYTES * head.frame.height / head_bytes), 1)
    if row_count <= length:
        return RawChunks([head if row_count == head.frame.height else collect_rows(rows)])
    return RawChunks(
        (collect_rows(rows.slice(start, length), start) for start in range(0, row_count, length)),
        lambda: collect_rows(rows.gather_every(_SAMPLE_STRIDE), step=_SAMPLE_STRIDE),
    )


@dataclass(frozen=True)
class Chunk:
    rows: slice  # of the whole table
    path: Path | None = None  # of its raw cells; None if the table was grouped from a log


@dataclass(frozen=True)
class SpooledTable:
    summary: Table  # every row, without the raw cells and the list columns
    chunks: Sequence[Chunk]  # at least one
    schema: Schema
    options: ReadOptions
    types: ColumnTypes  # of the raw cells of every chunk

    def read_chunk(self, chunk: Chunk) -> Table:
        """Return a chunk's rows, errors and raw cells. Only `summary` has their line numbers."""
        table, start = self.summary, chunk.rows.start
        first = bisect_left(table.row_errors, start, key=_get_row)
        last = bisect_left(table.row_errors, chunk.rows.stop, key=_get_row)
        errors = [error.with_row(error.row - start) for error in table.row_errors[first:last]]
        table = replace(table, rows=table.rows.take(chunk.rows), row_errors=errors, origins=())
        if chunk.path is None:
            return replace(table, raw=None if table.raw is None else table.raw[chunk.rows])
        cells = pl.read_ipc(chunk.path.read_bytes())
        for field in self.schema.fields:
            if field.name not in table.rows:
                table = self._add_list_column(table, field, cells)
        return replace(table, raw=cast_frame(cells, self.types, len(table.rows)))

    def iterate_cells(self, column: str) -> Iterator[pl.Series]:
        """Yield one column of the raw cells, chunk by chunk."""
        for chunk in self.chunks:
            if chunk.path and column in pl.read_ipc_schema(chunk.path):
                yield pl.read_ipc(chunk.path.read_bytes(), columns=[column]).to_series()

    def _add_list_column(self, table: Table, field: FieldSpec, cells: pl.DataFrame) -> Table:
        headers = [mapping.header for mapping in table.mappings if mapping.field == field.name]
        # JSON may omit a key from a whole chunk.
        nulls = pl.Series([None] * len(table.rows), dtype=pl.String)
        column = next((column for column in cells if column.name in headers), nulls)
        lists, list_errors = parse_lists(column, field, self.options)
        malformed_rows = {error.row for error in table.row_errors if not error.field}
        errors = [*table.row_errors, *(e for e in list_errors if e.row not in malformed_rows)]
        rows = table.rows.replace(**{field.name: lists})
        return replace(table, rows=rows, row_errors=sorted(errors, key=_get_row))


@contextmanager
def load_spooled_table(
    sources: Sequence[InputFile], schema: Schema, options: ReadOptions
) -> Iterator[SpooledTable]:
    """Yield the table, and delete its files on exit. Any InputError is raised before the yield."""
    chunks: list[Chunk] = []
    chunk_types: list[ColumnTypes] = []
    columns: list[str] = []

    def spool_chunk(raw: RawTable) -> RawTable:
        chunk_types.append(raw.frame.schema)
        offset = chunks[-1].rows.stop if chunks else 0
        for rows in _split_rows(len(raw.lines)):
            path, content = Path(directory, str(len(chunks))), io.BytesIO()
            raw.frame[rows].write_ipc(content, compression="lz4")
            with report_temporary_write_errors():
                path.write_bytes(content.getbuffer())
            chunks.append(Chunk(slice(offset + rows.start, offset + rows.stop), path))
        return _keep_scalar_columns(raw, schema, options)

    def read_source(source: InputFile) -> RawTable:
        raw_chunks = read_raw_chunks(source, iterate_blocks(source, options), schema, options)
        raw = concat_raw_tables(list(map(spool_chunk, raw_chunks.tables)))
        columns.extend(raw.headers)
        return raw

    with TemporaryDirectory(prefix="overflight-") as directory:
        table = load_with_reader(sources, schema, replace(options, keep_raw=False), read_source)
        table = replace(table, row_errors=sorted(table.row_errors, key=_get_row))
        if table.grouped_field:
            chunks = list(map(Chunk, _split_rows(len(table.rows))))
        types = find_common_types(chunk_types)
        yield SpooledTable(table, chunks, schema, options, {name: types[name] for name in columns})


def _split_rows(row_count: int) -> list[slice]:
    starts = range(0, max(row_count, 1), CHUNK_ROWS)
    return [slice(start, min(start + CHUNK_ROWS, row_count)) for start in starts]


def _keep_scalar_columns(raw: RawTable, schema: Schema, options: ReadOptions) -> RawTable:
    """Return `raw` with nulls in the columns that cannot hold a scalar field."""
    kept = find_scalar_columns(raw, schema, options)
    frame = raw.frame.with_columns(pl.lit(None).alias(c) for c in raw.headers if c not in kept)
    masks = {column: mask for column, mask in raw.numeric_masks.items() if column in kept}
    return replace(raw, frame=frame, numeric_masks=masks, is_scalar_only=True)
