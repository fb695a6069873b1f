"""Scores a table of any size to a file, one chunk at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from overflight.errors import OptionFormatter, format_plain_option
from overflight.formats.chunks import SpooledTable
from overflight.formats.writers import infer_output_format, save_table
from overflight.schema.validation import RowError
from overflight.services.scored_files import (
    build_response_frame,
    find_numeric_columns,
    join_input_columns,
)
from overflight.storage.model_registry import LoadedModel
from overflight.tasks.base import ProgressReporter, skip_progress
from overflight.tasks.registry import TASKS
from overflight.tasks.responses import build_responses, count_warnings
from overflight.tasks.scoring import score_batch


def predict_file(
    loaded: LoadedModel,
    table: SpooledTable,
    output_path: Path,
    format_option: OptionFormatter = format_plain_option,
    progress: ProgressReporter = skip_progress,
) -> tuple[list[RowError], Counter[str]]:
    """Write the rows of `table` with their predictions to `output_path`.

    Returns the errors of the unscored rows, in row order, and the row count of each warning.
    """
    model, card = loaded
    fields = TASKS[card.task].response
    casts = find_numeric_columns(table) if infer_output_format(output_path) == "xlsx" else []
    row_errors: list[RowError] = []
    warning_counts: Counter[str] = Counter()

    def score_chunks() -> Iterator[pl.DataFrame]:
        for chunk in progress(table.chunks, "Scoring"):
            chunk_table, first_row = table.read_chunk(chunk), chunk.rows.start
            scored = score_batch(model, chunk_table.rows, chunk_table.row_errors)
            row_errors.extend(error.with_row(first_row + error.row) for error in scored.row_errors)
            warning_counts.update(count_warnings(scored, format_option))
            responses = build_responses(fields, scored, format_option=format_option)
            frame = build_response_frame(fields, responses, card.basis, card.version)
            if casts and chunk_table.raw is not None:
                chunk_table = replace(chunk_table, raw=chunk_table.raw.with_columns(casts))
            yield join_input_columns(chunk_table, frame, first_row)

    save_table(score_chunks(), output_path)
    return sorted(row_errors, key=lambda error: error.row), warning_counts
