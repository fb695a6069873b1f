"""Trains a model on the active model's training rows plus the posted outcomes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from overflight.errors import Joined, Message
from overflight.formats.json_codec import read_records
from overflight.formats.plausibility import find_outliers
from overflight.formats.table import Table
from overflight.schema.batch import Array, Mask, RecordBatch
from overflight.schema.validation import InputError, RowError, compute_valid_mask, count_by_reason
from overflight.services.promotion import compare_models, find_duplicate_rows, hash_rows
from overflight.services.provenance import OUTCOMES_SOURCE, split_training_rows
from overflight.services.training import (
    TrainedVersion,
    get_training_options,
    load_model,
    store_model,
)
from overflight.storage.artifacts import ModelCard
from overflight.storage.model_registry import LoadedModel, ModelRegistry
from overflight.storage.outcomes import OutcomeRepository, load_readings
from overflight.tasks.base import Json, ProgressReporter, Task, TrainingResult, skip_progress
from overflight.tasks.splitting import sort_by_time, split_by_time
from overflight.tasks.training import build_training_schema, find_excluded_rows, train_task

MIN_NEW_OUTCOMES = 50
TEST_FRACTION = 0.25  # of the new outcomes
# A model trained on retracted outcomes is replaced unless the loss would grow by this factor.
MAX_LOSS_RATIO = 1.25


@dataclass(frozen=True)
class OutcomeRows:
    """A task's stored outcomes, as training rows."""

    measurements: RecordBatch  # valid, plausible and distinct
    readings: RecordBatch  # those that the requests of a forecast held
    request_hashes: Array  # of these rows, and of excluded and retracted ones
    valid_row_hashes: Array  # of these rows, and of corrections that have been pruned
    table: Table  # every outcome, with the errors of the excluded ones


class _TrainingSet(NamedTuple):
    """The active model's rows with corrections applied, then the new outcomes and readings."""

    table: Table  # with the errors of the excluded rows
    file_row_count: int  # the first rows, which came from files
    corrected_row_count: int  # the rows that precede the new ones
    stale_row_count: int  # the active model's rows that were dropped
    new_outcome_indices: Array  # without the excluded ones


class _Candidate(NamedTuple):
    table: Table
    result: TrainingResult
    comparison: Message
    is_better: bool = True


def load_outcome_rows(task: Task[Any], repository: OutcomeRepository) -> OutcomeRows:
    """Return the outcomes of `task`, or raise InputError if it can have none."""
    if task.outcome is None:
        template = "{task} has no outcomes to retrain on: train it on newer files"
        raise InputError("task_has_no_outcomes", template, task=task.name)
    schema = build_training_schema(task)
    records = repository.load_training_rows(task.name)
    rows, row_errors = _parse_training_rows(task, records.values())
    row_errors += find_outliers(task.training, rows, row_errors)
    measurements = rows.take(compute_valid_mask(len(rows), row_errors))
    # The same flight may have been predicted twice.
    _, first_indices = np.unique(hash_rows(measurements, schema.fields), return_index=True)
    measurements = measurements.take(np.sort(first_indices))
    retracted, replacements = (
        _parse_training_rows(task, group)[0] for group in repository.load_retractions(task.name)
    )
    request_hashes = _hash_requests(task, RecordBatch.concat([rows, retracted]))
    readings = schema.build_batch({})
    if task.outcome.extract_readings:
        stored_readings, is_referenced = load_readings(repository.database)
        readings = schema.build_batch(stored_readings.columns)
        reading_hashes = _hash_requests(task, readings)
        # An outcome, or its retraction, overrides a reading at the same time.
        readings = readings.take(is_referenced & ~np.isin(reading_hashes, request_hashes))
        request_hashes = np.concatenate([request_hashes, reading_hashes])
    origins = [
        (f"record {record_id}", np.array([row for _, row in keys]))
        for record_id, keys in groupby(records, itemgetter(0))
    ]
    table = Table(rows, row_errors, origins=origins, row_numbered_sources=frozenset(dict(origins)))
    valid_rows = RecordBatch.concat([measurements, readings, replacements])
    valid_row_hashes = hash_rows(valid_rows, task.training.fields)
    return OutcomeRows(measurements, readings, request_hashes, valid_row_hashes, table)


def retrain_model(
    registry: ModelRegistry,
    outcomes: OutcomeRows,
    *,
    by: str,
    force: bool = False,
    progress: ProgressReporter = skip_progress,
) -> tuple[TrainedVersion, Message]:
    """Train with the new `outcomes` and without the retracted ones, and store the model.

    It is activated if it beats the active model on the latest outcomes, if it drops retracted ones,
    or with `force`. Returns it, and how it compares with the active model.
    """
    task, active = registry.task, load_model(registry, progress=progress)
    training_set = _build_training_set(registry, active.card, outcomes)
    candidate = _train_candidate(task, active, training_set, force, progress)
    previous_sources = active.card.sources if active.card.basis == "measured" else ()
    card = store_model(
        registry,
        candidate.result,
        list(dict.fromkeys([*previous_sources, OUTCOMES_SOURCE])),
        table=candidate.table,
        file_row_count=training_set.file_row_count,
    )
    blocker = None if force or candidate.is_better else candidate.comparison
    if blocker is None:
        registry.activate_version(card.version, by)
    return TrainedVersion(card, candidate.table, candidate.result, blocker), candidate.comparison


def _build_training_set(
    registry: ModelRegistry, card: ModelCard, outcomes: OutcomeRows
) -> _TrainingSet:
    task = registry.task
    if card.basis == "measured":
        file_rows, outcome_rows = split_training_rows(registry, card)
    else:  # simulated rows are not mixed with measurements
        file_rows = outcome_rows = build_training_schema(task).build_batch({})
    is_stale = _find_stale_rows(task, outcome_rows, outcomes)
    stale_hashes = _hash_requests(task, outcome_rows.take(is_stale))
    kept = RecordBatch.concat([file_rows, outcome_rows.take(~is_stale)])
    added = RecordBatch.concat([outcomes.measurements, outcomes.readings])
    is_unseen = ~find_duplicate_rows(task, added, kept)
    is_correction = np.isin(_hash_requests(task, added), stale_hashes)
    corrected = RecordBatch.concat([kept, added.take(is_unseen & is_correction)])
    is_new = is_unseen & ~is_correction
    table = _validate_rows(task, card, RecordBatch.concat([corrected, added.take(is_new)]))
    indices = len(corrected) + np.arange(is_new[: len(outcomes.measurements)].sum())
    indices = indices[compute_valid_mask(len(table.rows), table.row_errors)[indices]]
    return _TrainingSet(table, len(file_rows), len(corrected), len(stale_hashes), indices)


def _train_candidate(
    task: Task[Any],
    active: LoadedModel,
    training_set: _TrainingSet,
    force: bool,
    progress: ProgressReporter,
) -> _Candidate:
    table, _, corrected_count, stale_count, new_indices = training_set
    card, version = active.card, active.card.version
    removal = Message(
        "stale_rows_dropped",
        "it drops {row_count} corrected, deleted or implausible rows of model {version}",
        row_count=stale_count,
        version=version,
    )

    def train_on_table(table: Table, task: Task[Any] = task) -> TrainingResult:
        task = replace(task, find_invalid_training_rows=lambda rows, options: [])  # already done
        options = get_training_options(task, card)
        return train_task(task, table, options, card.seed, progress, card.timezone)

    if len(new_indices) < MIN_NEW_OUTCOMES:
        if stale_count:
            return _Candidate(table, train_on_table(table), removal)
        counts = count_by_reason(e for e in table.row_errors if e.row >= corrected_count)
        raise InputError(
            "too_few_outcomes",
            "retraining needs {min_count} outcomes that {task} model {version} was not trained on; "
            "there are {count}{excluded}",
            min_count=MIN_NEW_OUTCOMES,
            task=task.name,
            version=version,
            count=len(new_indices),
            excluded=Joined([f"; excluded {n}: {reason}" for reason, n in counts.items()], ""),
        )
    test_indices = new_indices[split_by_time(table.rows.take(new_indices), TEST_FRACTION)[1]]
    split = _split_valid_rows(table, test_indices, first_reading_index=new_indices[-1] + 1)
    result = train_on_table(table, replace(task, split=lambda rows: split))

    assert result.validation is not None
    model = task.load_model(result.validation.parameters)
    template = "it cannot be compared with model {version} on the latest outcomes"
    comparison, loss, active_loss = Message("not_comparable", template, version=version), 0.0, 0.0
    if losses := compare_models(task, model, active.model, result.validation.test_rows):
        loss, active_loss = losses.candidate_loss, losses.active_loss
        comparison = Message(
            "compared_on_outcomes",
            "on the latest {count} outcomes, which neither was trained on, its mean loss is "
            "{loss:.4g} against {active_loss:.4g} for model {version}",
            count=len(test_indices),
            loss=loss,
            active_loss=active_loss,
            version=version,
        )
    if not stale_count:
        return _Candidate(table, result, comparison, loss < active_loss)
    template = "{removal}; {comparison}"
    if loss > MAX_LOSS_RATIO * active_loss and not force:
        template = "{removal}, and excludes the new outcomes. With them, {comparison}"
        table = _validate_rows(task, card, table.rows.take(slice(corrected_count)))
        result = train_on_table(table)
    message = Message(removal.code, template, removal=removal, comparison=comparison)
    return _Candidate(table, result, message)


def _split_valid_rows(
    table: Table, test_indices: Array, first_reading_index: int
) -> tuple[Array, Array]:
    """Return train and test indices into the valid rows, in time order.

    The test rows are `test_indices`, and the new readings from the earliest of those on.
    """
    times, indices = table.rows["time"], np.arange(len(table.rows))
    is_test = (indices >= first_reading_index) & (times >= times[test_indices].min())
    is_test[test_indices] = True
    is_valid = compute_valid_mask(len(table.rows), table.row_errors)
    order = sort_by_time(table.rows.take(is_valid))
    is_test = is_test[is_valid][order]
    return order[~is_test], order[is_test]


def _parse_training_rows(
    task: Task[Any], records: Iterable[Json]
) -> tuple[RecordBatch, list[RowError]]:
    schema = build_training_schema(task)
    records = [{k: v for k, v in record.items() if k in schema.by_name} for record in records]
    return read_records(records, schema)


def _hash_requests(task: Task[Any], rows: RecordBatch) -> Array:
    """Return a hash of each row without its measurements."""
    measured = {field.name for field in task.outcome.fields} if task.outcome else set()
    return hash_rows(rows, [field for field in task.training.fields if field.name not in measured])


def _find_stale_rows(task: Task[Any], rows: RecordBatch, outcomes: OutcomeRows) -> Mask:
    """Return which of a model's `rows` have since been corrected, deleted or found implausible.

    A row whose request the database does not know stays: its outcome was pruned, or is elsewhere.
    """
    is_valid = np.isin(hash_rows(rows, task.training.fields), outcomes.valid_row_hashes)
    return np.isin(_hash_requests(task, rows), outcomes.request_hashes) & ~is_valid


def _validate_rows(task: Task[Any], card: ModelCard, rows: RecordBatch) -> Table:
    """Return `rows` with the errors of those that training excludes."""
    table = Table(rows, find_outliers(task.training, rows))
    return Table(rows, find_excluded_rows(task, table, get_training_options(task, card)))
