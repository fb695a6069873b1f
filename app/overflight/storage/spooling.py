"""A batch's stored request or response, decompressed to a file and read by row ranges.

Both encodings of `payloads` are indexed in one pass, so memory use is a few bytes for each row.
"""

import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from tempfile import TemporaryFile
from typing import IO, Any

import msgspec
import numpy as np
import zstandard

from overflight.formats.json_codec import parse_json
from overflight.formats.output_files import create_temporary_directory
from overflight.schema.batch import (
    Array,
    DictionaryColumn,
    ListColumn,
    RecordBatch,
    build_object_array,
)
from overflight.storage.payloads import (
    COLUMNAR_PREFIX,
    ColumnarPayload,
    decode_dtype,
    is_compressed,
)

_BLOCK_BYTES = 1 << 20
_LIST_ITEM_BYTES = 64  # the typical size of a list item as JSON

_IS_JSON_DELIMITER = np.isin(np.arange(256), list(b'"[]{},'))
_JSON_DEPTH_CHANGE = np.isin(np.arange(256), list(b"[{")) * 1 - np.isin(np.arange(256), list(b"]}"))

# MessagePack's type bytes. The size of a number's payload, or of any other value's length field:
_NUMBER_SIZES = dict(zip(range(0xCA, 0xD4), (4, 8, 1, 2, 4, 8, 1, 2, 4, 8), strict=True))
_STRING_LENGTH_SIZES = {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xD9: 1, 0xDA: 2, 0xDB: 4}
_ARRAY_LENGTH_SIZES = {0xDC: 2, 0xDD: 4}
_MAP_LENGTH_SIZES = {0xDE: 2, 0xDF: 4}

RangeReader = Callable[[int, int], Any]  # (start, stop) -> those rows of a column


class SpooledJson:
    """A JSON object whose last top-level array holds the rows."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.row_offsets = _find_row_delimiters(file)

    def read_envelope(self) -> Mapping[str, Any]:
        """Return the members that precede the rows."""
        return parse_json(_read_range(self._file, 0, self.row_offsets[0]) + b"[]}")

    def read_rows(self, start: int, stop: int) -> bytes:
        rows = _read_range(self._file, self.row_offsets[start] + 1, self.row_offsets[stop])
        return b'{"rows":[%b]}' % rows


class SpooledColumns:
    """The MessagePack that `encode_payload` writes for `ColumnarPayload`."""

    def __init__(self, file: IO[bytes], row_count: int) -> None:
        self._file = file
        # The cumulative size of the rows' lists, which are the only cells of unbounded size.
        self.row_offsets = np.zeros(row_count + 1, np.int64)
        self._read_header()
        self._envelope = self._read_value()
        self._read_rows = self._index_rows(is_nested=False)

    def read_envelope(self) -> Mapping[str, Any]:
        return self._envelope

    def read_rows(self, start: int, stop: int) -> ColumnarPayload:
        return ColumnarPayload({}, self._read_rows(start, stop))

    def _index_rows(self, is_nested: bool) -> RangeReader:
        column_count = self._read_header()[0] // 2
        readers = {self._read_value(): self._index_column(is_nested) for _ in range(column_count)}
        return lambda start, stop: RecordBatch(
            {name: read(start, stop) for name, read in readers.items()}
        )

    def _index_column(self, is_nested: bool = True) -> RangeReader:
        self._read_header()
        match self._read_value():
            case "lists":
                return self._index_lists(is_nested)
            case "shared":
                return self._index_dictionary(DictionaryColumn)
            case "texts":
                return self._index_dictionary(lambda texts, codes: build_object_array(texts)[codes])
            case _:
                return self._index_array()

    def _index_array(self) -> RangeReader:
        dtype = decode_dtype(self._read_value())
        size = self._read_header()[1]
        offset, item_size = self._file.seek(size, os.SEEK_CUR) - size, dtype.itemsize
        return lambda start, stop: np.frombuffer(
            _read_range(self._file, offset + start * item_size, offset + stop * item_size), dtype
        )

    def _index_lists(self, is_nested: bool) -> RangeReader:
        read_items = self._index_rows(is_nested=True)
        read_bounds, read_present = self._index_column(), self._index_column()
        if not is_nested:
            position = self._file.tell()
            self.row_offsets += read_bounds(0, len(self.row_offsets)) * _LIST_ITEM_BYTES
            self._file.seek(position)

        def read_lists(start: int, stop: int) -> ListColumn:
            bounds = read_bounds(start, stop + 1)
            items = read_items(int(bounds[0]), int(bounds[-1]))
            return ListColumn(items, bounds - bounds[0], read_present(start, stop))

        return read_lists

    def _index_dictionary(self, build_column: Callable[[list[Any], Array], Any]) -> RangeReader:
        value_count = self._read_header()[0]
        offsets = array("q", [self._file.tell()])
        offsets.extend(self._skip_value() for _ in range(value_count))
        read_codes = self._index_column()

        def read_column(start: int, stop: int) -> Any:
            used_codes, codes = np.unique(read_codes(start, stop), return_inverse=True)
            texts = [
                msgspec.msgpack.decode(_read_range(self._file, offsets[code], offsets[code + 1]))
                for code in used_codes.tolist()
            ]
            return build_column(texts, codes)

        return read_column

    def _read_value(self) -> Any:
        start = self._file.tell()
        return msgspec.msgpack.decode(_read_range(self._file, start, self._skip_value()))

    def _skip_value(self) -> int:
        """Move past the next value, and return the new position."""
        child_count, payload_size = self._read_header()
        for _ in range(child_count):
            self._skip_value()
        return self._file.seek(payload_size, os.SEEK_CUR)

    def _read_header(self) -> tuple[int, int]:
        """Return the next value's number of child values and its payload size in bytes."""
        type_byte = self._file.read(1)[0]
        if 0x80 <= type_byte < 0x90:
            return 2 * (type_byte & 0x0F), 0
        if 0x90 <= type_byte < 0xA0:
            return type_byte & 0x0F, 0
        if 0xA0 <= type_byte < 0xC0:
            return 0, type_byte & 0x1F
        if size := _STRING_LENGTH_SIZES.get(type_byte):
            return 0, int.from_bytes(self._file.read(size))
        if size := _ARRAY_LENGTH_SIZES.get(type_byte):
            return int.from_bytes(self._file.read(size)), 0
        if size := _MAP_LENGTH_SIZES.get(type_byte):
            return 2 * int.from_bytes(self._file.read(size)), 0
        return 0, _NUMBER_SIZES.get(type_byte, 0)


@contextmanager
def spool_payload(
    blocks: Iterable[bytes], row_count: int
) -> Iterator[SpooledJson | SpooledColumns]:
    """Open a stored payload of `row_count` rows, given as consecutive `blocks`."""
    with create_temporary_directory() as directory, TemporaryFile(dir=directory) as file:
        _decompress_blocks(iter(blocks), file)
        if _read_range(file, 0, len(COLUMNAR_PREFIX)) == COLUMNAR_PREFIX:
            yield SpooledColumns(file, row_count)
        else:
            yield SpooledJson(file)


def _decompress_blocks(blocks: Iterator[bytes], file: IO[bytes]) -> None:
    first_block = next(blocks)
    if not is_compressed(first_block):
        file.writelines(chain([first_block], blocks))
        return
    with zstandard.ZstdDecompressor().stream_writer(file, closefd=False) as writer:
        for block in chain([first_block], blocks):
            writer.write(block)


def _read_range(file: IO[bytes], start: int, stop: int) -> bytes:
    file.seek(start)
    return file.read(stop - start)


def _find_row_delimiters(file: IO[bytes]) -> Array:
    """Return the offsets of the brackets and commas of the object's last top-level array.

    The text is known to parse, but it may hold NaN, which a validating scanner would reject.
    """
    offsets, characters = [], []
    offset = depth = quote_count = 0
    file.seek(0)
    while block := file.read(_BLOCK_BYTES):
        while block.endswith(b"\\"):  # keep an escape sequence within one block
            block += file.read(1)
        codes = np.frombuffer(block.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
        indices = np.flatnonzero(_IS_JSON_DELIMITER[codes])
        is_quote = codes[indices] == ord('"')
        indices = indices[~is_quote & ((quote_count + is_quote.cumsum()) % 2 == 0)]
        delimiters = codes[indices]
        changes = _JSON_DEPTH_CHANGE[delimiters]
        is_row_delimiter = depth + changes.cumsum() + (changes < 0) == 2
        offsets.append(offset + indices[is_row_delimiter])
        characters.append(delimiters[is_row_delimiter])
        offset += len(block)
        depth += int(changes.sum())
        quote_count += int(is_quote.sum())
    first_index = np.flatnonzero(np.concatenate(characters) == ord("["))[-1]
    return np.concatenate(offsets)[first_index:]
