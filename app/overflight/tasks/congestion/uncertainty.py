"""Warnings about predictions whose inputs are estimated, or outside the training range."""

import numpy as np

from overflight.errors import Message
from overflight.schema.batch import Array, Mask
from overflight.tasks.congestion.parameters import IndicatorStatistics
from overflight.tasks.congestion.schema import INDICATORS

ESTIMATED_CAPACITY = Message(
    "estimated_capacity",
    "saturation is based on an estimated capacity: the segment's 95th-percentile flow in training",
)
ASSUMED_CAPACITY = Message(
    "assumed_capacity",
    "saturation is based on an assumed capacity, the median of the model's segments: "
    "declare these segments' capacities, or train on their indicators",
)
_OUT_OF_RANGE = "{field} is outside the {minimum:.4g} to {maximum:.4g} seen in training"


class TrainingRange:
    def __init__(self, statistics: IndicatorStatistics) -> None:
        self._minimum, self._maximum = statistics.minimum, statistics.maximum
        bounds = zip(INDICATORS, self._minimum.tolist(), self._maximum.tolist(), strict=True)
        self._warnings = [
            Message("outside_training_range", _OUT_OF_RANGE, field=name, minimum=low, maximum=high)
            for name, low, high in bounds
        ]

    def find_warnings(self, indicators: Array) -> dict[Message, Mask]:
        """Return each indicator's warning and its rows, for `indicators`, (rows, indicators)."""
        is_outside = (indicators < self._minimum) | (indicators > self._maximum)
        if not np.count_nonzero(is_outside):
            return {}
        return dict(zip(self._warnings, is_outside.T, strict=True))
