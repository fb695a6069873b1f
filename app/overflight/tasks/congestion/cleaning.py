"""Exclusion of outliers from the training rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from overflight.errors import Message
from overflight.schema.batch import RecordBatch
from overflight.schema.validation import RowError, build_row_errors
from overflight.tasks.congestion.config import CONFIG
from overflight.tasks.congestion.methods import METHODS
from overflight.tasks.congestion.schema import INDICATORS

_OUTLIER = Message(
    "indicator_outlier", "is over {factor} times a busy interval's", factor=CONFIG.outlier_factor
)


def find_invalid_training_rows(rows: RecordBatch, options: Mapping[str, Any]) -> list[RowError]:
    """Return an error for each outlier. A few would form a cluster and compress the others."""
    if not METHODS[options["method"]].excludes_outliers:
        return []
    errors = []
    for name, min_busy_value in zip(INDICATORS, CONFIG.min_busy_values, strict=True):
        positive_values = np.append(rows[name][rows[name] > 0], min_busy_value)
        busy_value = np.percentile(positive_values, CONFIG.busy_percentile, method="lower")
        is_outlier = rows[name] > CONFIG.outlier_factor * max(busy_value, min_busy_value)
        errors += build_row_errors(is_outlier, rows, name, _OUTLIER)
    return errors
