"""Columnar rows: the input and the output of every task."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, repeat
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Mask = NDArray[np.bool_]

_MAX_SHORT_COLUMN_LENGTH = 64


@dataclass(frozen=True, slots=True)
class RecordBatch:
    """Columns of equal length.

    Numbers, flags (0 or 1) and times (seconds since 1970) are float64, with NaN for no value.
    Text is an object array, with None for no value. A list field's column is a `ListColumn`.
    A batch that was read for a schema has a column for every field, even if the source had none.
    """

    columns: dict[str, Any]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def get_list_column(self, name: str) -> "ListColumn":
        return self.columns[name]

    def is_present(self, name: str) -> Mask:
        """Return a mask of the rows that have a value in the column `name`."""
        return is_present(self.columns[name])

    def take(self, selector: Array | slice) -> "RecordBatch":
        """Return the rows that a mask, an index array or a slice selects."""
        return RecordBatch({name: column[selector] for name, column in self.columns.items()})

    def replace(self, **columns: Any) -> "RecordBatch":
        """Return a batch with `columns` added or replaced."""
        return RecordBatch(self.columns | columns)

    def drop_column(self, name: str) -> "RecordBatch":
        return RecordBatch({key: column for key, column in self.columns.items() if key != name})

    @staticmethod
    def concat(parts: Sequence["RecordBatch"]) -> "RecordBatch":
        """Return the rows of `parts`, which must have the same columns, in order."""
        if len(parts) == 1:
            return parts[0]
        return RecordBatch(
            {name: _concat_columns([p.columns[name] for p in parts]) for name in parts[0].columns}
        )


@dataclass(frozen=True, slots=True)
class ListColumn:
    """A column with a list in each row. The items of all lists are in one batch, in order."""

    items: RecordBatch
    bounds: Array  # (rows + 1,): row i has items[bounds[i] : bounds[i + 1]]
    present: Mask  # a row with no list has no items

    @staticmethod
    def from_lengths(
        items: RecordBatch, lengths: Array, present: Mask | None = None
    ) -> "ListColumn":
        """Return lists of these `lengths`. By default, every row has a list."""
        bounds = np.zeros(len(lengths) + 1, np.intp)
        bounds[1:] = lengths.cumsum()
        return ListColumn(
            items, bounds, np.ones(len(lengths), bool) if present is None else present
        )

    @property
    def lengths(self) -> Array:
        return self.bounds[1:] - self.bounds[:-1]

    def __len__(self) -> int:
        return len(self.present)

    def __getitem__(self, selector: Array | slice) -> "ListColumn":
        starts = self.bounds[:-1][selector]
        lengths = self.bounds[1:][selector] - starts
        shifts = (starts - (lengths.cumsum() - lengths)).repeat(lengths)
        return ListColumn.from_lengths(
            self.items.take(np.arange(len(shifts)) + shifts), lengths, self.present[selector]
        )

    def tolist(self) -> list[RecordBatch]:
        """Return the items of each row."""
        return [self.items.take(slice(*ends)) for ends in pairwise(self.bounds.tolist())]


@dataclass(frozen=True, slots=True)
class DictionaryColumn:
    """A response column of JSON values, each encoded once for all the rows that have it."""

    texts: Sequence[bytes]
    codes: Array  # (rows,): indices into `texts`

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, selector: Array | slice) -> "DictionaryColumn":
        return DictionaryColumn(self.texts, self.codes[selector])


Column = Array | ListColumn | DictionaryColumn


def is_present(column: Array | ListColumn) -> Mask:
    """Return a mask of the cells that have a value."""
    if isinstance(column, ListColumn):
        return column.present
    if column.dtype == object:
        return np.not_equal(column, np.array(None))
    return ~np.isnan(column)


def build_object_array(values: Iterable[Any]) -> Array:
    """Return a 1-D object array. Unlike `np.array`, it keeps a list as one cell."""
    return np.fromiter(values, dtype=object)


def find_unique_values(numbers: Array) -> tuple[Array, Array]:
    """As `np.unique(numbers, return_inverse=True)`, but faster on short arrays."""
    unique = np.array(sorted(set(numbers.ravel().tolist())))
    return unique, unique.searchsorted(numbers)


def build_category_index(names: Iterable[Any]) -> dict[Any, int]:
    """Return the index of each name, for `encode_categories`."""
    return {name: code for code, name in enumerate(names)}


def encode_categories(column: Array, codes: Mapping[Any, int]) -> NDArray[np.intp]:
    """Return the code of each cell, or -1 if it is not in `codes`."""
    count = len(column)
    if not codes:
        return np.full(count, -1)
    if count <= max(len(codes), _MAX_SHORT_COLUMN_LENGTH):
        return np.fromiter(map(codes.get, column.tolist(), repeat(-1)), np.intp, count)
    # Twice as fast per cell, which repays the copy of `codes`.
    encoded = itemgetter(*column.tolist())(defaultdict(lambda: -1, codes))
    return np.frombuffer(bytearray(struct.Struct(f"{count}n").pack(*encoded)), np.intp)


def _concat_columns(parts: Sequence[Any]) -> Column:
    if isinstance(parts[0], ListColumn):
        return ListColumn.from_lengths(
            RecordBatch.concat([part.items for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            np.concatenate([part.present for part in parts]),
        )
    if isinstance(parts[0], DictionaryColumn):
        starts = accumulate((len(part.texts) for part in parts), initial=0)
        codes = [part.codes + start for part, start in zip(parts, starts, strict=False)]
        return DictionaryColumn(
            [text for part in parts for text in part.texts], np.concatenate(codes)
        )
    return np.concatenate(parts)
