"""The one prediction path: single requests, batches, files and validation all go through it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from overflight.errors import Message
from overflight.schema.batch import Array, Mask, RecordBatch
from overflight.schema.fields import Schema
from overflight.schema.validation import RowError, compute_valid_mask
from overflight.tasks.base import Model, Prediction


@dataclass(frozen=True)
class ScoringResult:
    scored_mask: Mask
    prediction: Prediction  # of the scored rows alone; it has no columns if there are none
    row_errors: Sequence[RowError]  # of the other rows

    def get_numeric_column(self, name: str) -> Array:
        """Return the response field `name` for every row, with NaN where a row was not scored."""
        scored_values = self.prediction.columns.get(name, np.empty(0))
        values = np.full((len(self.scored_mask), *scored_values.shape[1:]), np.nan)
        values[self.scored_mask] = scored_values
        return values


def score_batch(model: Model, rows: RecordBatch, row_errors: Sequence[RowError]) -> ScoringResult:
    """Return predictions for the rows that have no `row_errors` and that `model` accepts."""
    scored_mask = compute_valid_mask(len(rows), row_errors)
    if row_errors:
        rows = rows.take(scored_mask)
    if len(rows) and (rejections := model.validate_requests(rows)):
        indices = np.flatnonzero(scored_mask).tolist()
        row_errors = [*row_errors, *(error.with_row(indices[error.row]) for error in rejections)]
        rows = rows.take(compute_valid_mask(len(rows), rejections))
        scored_mask = compute_valid_mask(len(scored_mask), row_errors)
    prediction = model.predict(rows) if len(rows) else Prediction({})
    return ScoringResult(scored_mask, prediction, row_errors)


def score_as_requests(model: Model, request: Schema, rows: RecordBatch) -> ScoringResult:
    """Return the scores of `rows` of another schema, such as training rows, read as requests."""
    requests = request.build_batch(rows.columns, len(rows))
    return score_batch(model, requests, request.validate_batch(requests))


def predict_in_chunks(
    predict: Callable[[RecordBatch], Prediction], rows: RecordBatch, chunk_size: int
) -> Prediction:
    """Return `predict(rows)`, computed `chunk_size` rows at a time to stay in the CPU cache."""
    if len(rows) <= chunk_size:
        return predict(rows)
    chunks = []
    warnings: dict[Message, Mask] = defaultdict(lambda: np.zeros(len(rows), dtype=bool))
    for start in range(0, len(rows), chunk_size):
        indices = slice(start, start + chunk_size)
        prediction = predict(rows.take(indices))
        chunks.append(RecordBatch(dict(prediction.columns)))
        for warning, mask in prediction.warnings.items():
            warnings[warning][indices] = mask
    # Only single requests need private fields, and a micro-batch seldom exceeds one chunk.
    columns = RecordBatch.concat(chunks).columns
    return Prediction(columns, dict(warnings), lambda: predict(rows).private())
