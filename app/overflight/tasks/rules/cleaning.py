"""The paper's cleaning: an event exceeds 65 dB and lasts over 10 s."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from overflight.errors import Message
from overflight.schema.batch import RecordBatch
from overflight.schema.validation import RowError, build_row_errors
from overflight.tasks.rules.config import MIN_DURATION_S, MIN_LEVEL_DB
from overflight.tasks.rules.schema import DURATION, get_level_columns

_TOO_QUIET = Message(
    "level_too_low", "is {min_db} dB or less, which is below band A", min_db=MIN_LEVEL_DB
)
_TOO_SHORT = Message("duration_too_short", "is {min_s} s or less", min_s=MIN_DURATION_S)
_NOT_MEASURED = Message("level_not_measured", "was not measured")


def find_invalid_training_rows(rows: RecordBatch, options: Mapping[str, Any]) -> list[RowError]:
    """Return an error for each row that is too short, or too quiet in every requested metric."""
    columns = list(get_level_columns(options).values())
    is_quiet = ~np.any([rows[column] > MIN_LEVEL_DB for column in columns], axis=0)
    errors: list[RowError] = []
    for column in columns:  # the error names the first level that the row has
        errors += build_row_errors(is_quiet & rows.is_present(column), rows, column, _TOO_QUIET)
        is_quiet &= ~rows.is_present(column)
    errors += build_row_errors(is_quiet, rows, columns[0], _NOT_MEASURED)
    is_short = rows[DURATION.name] <= MIN_DURATION_S
    return errors + build_row_errors(is_short, rows, DURATION.name, _TOO_SHORT)
