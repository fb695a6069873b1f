"""A typed counterpart of `RecordBatch`, for intermediate tables whose columns are fixed."""

from typing import Self

import numpy as np

from overflight.schema.batch import Array


class Columnar:
    """The base of dataclasses whose fields are all arrays with the same first dimension."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, selection: Array | slice) -> Self:
        """Return the rows that a mask, indices or a slice select."""
        return type(self)(**{name: column[selection] for name, column in vars(self).items()})

    def concat(self, other: Self) -> Self:
        """Return these rows followed by those of `other`."""
        columns = vars(self).items()
        return type(self)(**{n: np.concatenate([c, getattr(other, n)]) for n, c in columns})
