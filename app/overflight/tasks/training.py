"""The training pipeline of every task. It makes the splits and calls the steps of a `Trainer`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from overflight.errors import Joined, Message
from overflight.formats.json_codec import validate_options
from overflight.formats.table import Table
from overflight.schema.batch import RecordBatch
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.timestamps import load_zone
from overflight.schema.validation import (
    InputError,
    RowError,
    compute_valid_mask,
    summarize_row_errors,
)
from overflight.tasks.base import (
    Basis,
    Fold,
    HeldOut,
    ProgressReporter,
    Task,
    TrainingContext,
    TrainingResult,
    ValidationResult,
    skip_progress,
)

SIMULATED = FieldSpec(
    "simulated", FieldType.FLAG, "Marks the rows of Overflight's own sample files."
)


def build_training_schema(task: Task[Any]) -> Schema:
    """Return the schema of a training file: the task's fields, and `SIMULATED`."""
    return replace(task.training, fields=(*task.training.fields, SIMULATED))


def generate_sample_rows(task: Task[Any], seed: int = 0) -> RecordBatch:
    """Return the task's simulated training rows, marked so that their model's basis says so."""
    rows = task.generate_training_rows(seed)
    columns = rows.columns | {SIMULATED.name: np.ones(len(rows))}
    return build_training_schema(task).build_batch(columns)


def train_task(
    task: Task[Any],
    table: Table,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: ProgressReporter = skip_progress,
    timezone: str | None = None,
) -> TrainingResult:
    """Return a model of all usable rows, with the test scores of a model of the earlier ones."""
    zone = load_zone(timezone) if timezone else None
    context = TrainingContext(validate_options(options or {}, task.options), seed, progress, zone)
    excluded = find_excluded_rows(task, table, context.options)
    rows = table.rows.take(compute_valid_mask(len(table.rows), excluded))
    try:
        validation, hyperparameters = _fit_and_score(task, rows, context)
    except InputError as error:
        error.message = _append_row_counts(error.message, len(rows), excluded)
        raise
    held_out = HeldOut(validation.parameters, validation.test_rows)
    parameters = task.trainer.fit_parameters(rows, hyperparameters, context)
    parameters = task.trainer.calibrate_intervals(parameters, hyperparameters, held_out)
    is_simulated = SIMULATED.name in rows and (rows[SIMULATED.name] == 1).any()
    basis: Basis = "simulated" if is_simulated else "measured"
    return TrainingResult(
        parameters, basis, context.options, seed, rows, excluded, validation, timezone
    )


def train_default_model(
    task: Task[Any], progress: ProgressReporter = skip_progress
) -> TrainingResult:
    """Return a model that needs no data: from physics if the task has any, else from its sample."""
    if task.build_physics_parameters is None:
        return train_task(task, Table(generate_sample_rows(task)), progress=progress)
    context = TrainingContext(validate_options({}, task.options), progress=progress)
    parameters = task.build_physics_parameters(context)
    no_rows = build_training_schema(task).build_batch({})
    return TrainingResult(parameters, "physics", context.options, context.seed, no_rows)


def find_excluded_rows(task: Task[Any], table: Table, options: Mapping[str, Any]) -> list[RowError]:
    """Return the row errors of `table`, and those that the task finds in its other rows."""
    indices = np.flatnonzero(compute_valid_mask(len(table.rows), table.row_errors))
    rows, options = table.rows.take(indices), validate_options(options, task.options)
    errors = task.find_invalid_training_rows(rows, options) if len(rows) else []
    return [*table.row_errors, *(error.with_row(int(indices[error.row])) for error in errors)]


def _fit_and_score(
    task: Task[Any], rows: RecordBatch, context: TrainingContext
) -> tuple[ValidationResult, Any]:
    """Fit the train rows and score the test rows. Return the result and the hyperparameters."""
    if not len(rows):
        raise InputError("no_training_rows", "there are no rows to train on")
    trainer = task.trainer
    train_rows, test_rows = map(rows.take, task.split(rows))
    folds = [Fold(*map(train_rows.take, split)) for split in trainer.split_folds(train_rows)]
    hyperparameters = trainer.select_hyperparameters(train_rows, folds, context)
    parameters = trainer.fit_parameters(train_rows, hyperparameters, context)
    parameters = trainer.calibrate_intervals(parameters, hyperparameters, None)
    evaluation = task.evaluate_model(task.load_model(parameters), test_rows, train_rows)
    return ValidationResult(parameters, train_rows, test_rows, evaluation), hyperparameters


def _append_row_counts(cause: Message, row_count: int, excluded: Sequence[RowError]) -> Message:
    exclusions = [
        Message("rows_excluded", "; excluded {count}: {reason}", count=count, reason=reason)
        for reason, count in summarize_row_errors(excluded).items()
    ]
    return Message(
        cause.code,
        "{cause} ({row_count} usable rows, the later of which are held out for scoring{excluded})",
        cause=cause,
        row_count=row_count,
        excluded=Joined(exclusions, ""),
    )
