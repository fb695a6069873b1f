"""A source's bytes: decompression, transcoding and size limits."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from overflight.errors import Option
from overflight.formats.table import InputFile, ReadOptions
from overflight.schema.validation import InputError, TooLargeError

MAX_COLUMNS = 4096
# A cell takes memory even when it is empty, so a limit on bytes has to bound cells too.
_BYTES_PER_CELL = 8
_MIN_CELL_LIMIT = 1_000_000


@dataclass(frozen=True)
class TextBlock:
    """Whole lines of a file, as UTF-8. By default, the whole file."""

    data: bytes
    lines_before: int = 0
    is_last: bool = True

    @cached_property
    def line_count(self) -> int:
        codes = np.frombuffer(self.data, np.uint8)  # numpy counts several times as fast as bytes do
        is_line_end = codes == ord("\n")
        if b"\r" in self.data:
            is_line_end[:-1] |= (codes[:-1] == ord("\r")) & ~is_line_end[1:]
        return int(np.count_nonzero(is_line_end[:-1])) + 1


@contextmanager
def open_content(source: InputFile) -> Iterator[io.BufferedIOBase]:
    """Yield a stream of `source`, decompressed if it starts with gzip's magic number."""
    content = source.content
    try:
        raw = io.BytesIO(content) if isinstance(content, bytes) else io.FileIO(content)
        with io.BufferedReader(raw) as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise build_corrupt_file_error("gzip file", error) from None
    except OSError as error:
        template = "cannot be read: {cause}"
        raise InputError("unreadable_file", template, cause=error.strerror) from None


def read_content(source: InputFile, options: ReadOptions) -> bytes:
    """Return the decompressed content. Decompression stops at `options.max_bytes`."""
    with open_content(source) as file:
        data = file.read(-1 if options.max_bytes is None else options.max_bytes + 1)
    check_byte_count(len(data), options)
    return data


def transcode_to_utf8(data: bytes, encoding: str, lines_before: int = 0) -> bytes:
    """Return `data` as UTF-8 with no byte-order mark."""
    if encoding == "utf-8" and data.isascii():
        return data  # decoding would triple the peak memory
    try:
        return data.decode(encoding).removeprefix("\ufeff").encode()
    except UnicodeDecodeError as error:
        raise InputError(
            "wrong_encoding",
            "line {line} is not {encoding} text. Name the file's encoding, such as "
            "{cp1252} for Windows' CSV or {utf16} for Excel's Unicode text",
            line=lines_before + data.count(b"\n", 0, error.start) + 1,
            encoding=encoding.upper(),
            cp1252=Option("encoding", "cp1252"),
            utf16=Option("encoding", "utf-16"),
        ) from None
    except (LookupError, ValueError):
        template, option = (
            "{option} {name!r} is not a text encoding; try cp1252",
            Option("encoding"),
        )
        raise InputError("unknown_encoding", template, option=option, name=encoding) from None


def build_corrupt_file_error(kind: str, cause: BaseException | str) -> InputError:
    """Return the error for a file of this `kind` that a parser has rejected."""
    template, summary = "the {kind} is corrupt or truncated ({cause})", str(cause).split("\n")[0]
    return InputError("corrupt_file", template, kind=kind, cause=summary[:200])


def check_byte_count(count: int, options: ReadOptions) -> None:
    """Raise TooLargeError if `count` exceeds `options.max_bytes`."""
    _check_limit(count, options.max_bytes, "bytes, decompressed")


def check_cell_count(count: int, options: ReadOptions) -> None:
    """Raise TooLargeError if `count` exceeds the cell limit that `options.max_bytes` implies."""
    if options.max_bytes is not None:
        _check_limit(count, max(options.max_bytes // _BYTES_PER_CELL, _MIN_CELL_LIMIT), "cells")


def check_shape(row_count: int, column_count: int, options: ReadOptions) -> None:
    """Raise TooLargeError if a table has too many rows, columns or cells."""
    _check_limit(row_count, options.max_rows, "rows")
    _check_limit(column_count, MAX_COLUMNS, "columns")
    check_cell_count(row_count * column_count, options)


def _check_limit(count: int, limit: int | None, unit: str) -> None:
    if limit is not None and count > limit:
        template = "holds more than the limit of {limit:,} {unit}"
        raise TooLargeError("table_too_large", template, limit=limit, unit=unit)
