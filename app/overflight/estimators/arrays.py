"""The array type of every estimator."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]  # docstrings state the shapes
