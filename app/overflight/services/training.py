"""The life cycle of a model: train, store, activate, load, refit and evaluate it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import polars as pl

from overflight.errors import ArtifactError, Message, NotFoundError, Option, OverflightError
from overflight.formats.loader import load_table
from overflight.formats.table import InputFile, ReadOptions, Table
from overflight.formats.writers import write_table
from overflight.reporting.renderer import REPORT
from overflight.schema.batch import RecordBatch
from overflight.schema.validation import InputError, RowError, compute_valid_mask
from overflight.services.promotion import find_duplicate_rows, find_promotion_blocker
from overflight.services.provenance import (
    OUTCOMES_SOURCE,
    PROVENANCE_FILE,
    encode_provenance,
    split_training_rows,
)
from overflight.services.scored_files import reject_predictions_as_targets
from overflight.storage.artifacts import ModelCard
from overflight.storage.model_registry import LoadedModel, ModelRegistry
from overflight.tasks.base import (
    Evaluation,
    Model,
    OperationResult,
    ProgressReporter,
    Task,
    TrainingResult,
    skip_progress,
)
from overflight.tasks.training import build_training_schema, train_default_model, train_task
from overflight.tasks.training_report import render_training_report

EXCLUDED_ROWS_FILE = "set-aside.csv"
_ACTIVATION_DISABLED = Message(
    "activation_disabled", "{option} was given", option=Option("no_activate")
)

_logger = logging.getLogger("overflight")
# A refit is deterministic and slow, so a process does not repeat one that has failed.
_refit_failures: dict[tuple[ModelRegistry, str], Message | str] = {}


class TrainedVersion(NamedTuple):
    """A version that has just been trained and stored."""

    card: ModelCard
    table: Table  # every input row; `result.excluded` refers to it
    result: TrainingResult
    blocker: Message | None  # why it was not activated; None if it is now active


class EvaluationResult(NamedTuple):
    card: ModelCard
    evaluation: Evaluation
    trained_on_count: int  # how many of the evaluated rows are among the model's training rows


def load_training_table(task: Task[Any], files: Sequence[InputFile], options: ReadOptions) -> Table:
    """Return the measurements in `files`. Raise InputError if they are a model's predictions."""
    table = load_table(files, build_training_schema(task), options)
    reject_predictions_as_targets(task.response, table, options.columns)
    return table


def train_model(
    registry: ModelRegistry,
    table: Table,
    options: Mapping[str, Any] | None = None,
    *,
    by: str,
    sources: Sequence[str] = (),
    seed: int = 0,
    timezone: str | None = None,
    activate: bool | None = None,
    progress: ProgressReporter = skip_progress,
) -> TrainedVersion:
    """Train on `table` and store the model. `by` is for the activation log.

    If `activate` is None, the model is activated unless `find_promotion_blocker` objects.
    """
    result = train_task(registry.task, table, options, seed, progress, timezone)
    blocker = _ACTIVATION_DISABLED if activate is False else None
    if activate is None:
        with suppress(ArtifactError, NotFoundError):  # a model that does not load is replaced
            if registry.get_active_version():
                ensure_default_model(registry, progress)  # an obsolete one cannot be compared
        blocker = find_promotion_blocker(registry, result)
    card = store_model(registry, result, sources, table=table)
    if blocker is None:
        registry.activate_version(card.version, by)
    return TrainedVersion(card, table, result, blocker)


def store_model(
    registry: ModelRegistry,
    result: TrainingResult,
    sources: Sequence[str] = (),
    *,
    table: Table | None = None,
    file_row_count: int | None = None,
    refitted_from: str | None = None,
) -> ModelCard:
    """Store `result` with its report, without activating it, and return its card.

    `table` is the training input, whose excluded rows are listed in `EXCLUDED_ROWS_FILE`. If it
    includes outcomes, they follow its first `file_row_count` rows.
    """
    attachments = {REPORT: render_training_report(registry.task, result, sources)}
    if table is not None and result.excluded:
        attachments[EXCLUDED_ROWS_FILE] = _encode_excluded_rows(table, result.excluded)
    if table is not None and file_row_count is not None:
        is_used = compute_valid_mask(len(table.rows), result.excluded)
        attachments[PROVENANCE_FILE] = encode_provenance(int(is_used[:file_row_count].sum()))
    return registry.add_version(result, sources, attachments, refitted_from)


def _encode_excluded_rows(table: Table, row_errors: Sequence[RowError]) -> bytes:
    row_errors = sorted(row_errors, key=lambda error: error.row)
    locations = [table.describe_location(error.row) for error in row_errors]
    frame = pl.DataFrame({"place": locations, "reason": list(map(str, row_errors))})
    return write_table(frame, "csv")


def load_model(
    registry: ModelRegistry, version: str | None = None, progress: ProgressReporter = skip_progress
) -> LoadedModel:
    """Return `version`, by default the active one. For an obsolete one, return its successor."""
    return registry.get_cached_model(version) or registry.load_version(
        resolve_version(registry, version, progress)
        if version
        else ensure_default_model(registry, progress)
    )


def ensure_default_model(
    registry: ModelRegistry, progress: ProgressReporter = skip_progress
) -> str:
    """Return the active version, after making sure that there is one that this release can load.

    A task with no active version gets its default model. An obsolete version is refitted, and its
    successor is activated.
    """
    version = registry.get_active_version()
    if version and resolve_version(registry, version, progress) == version:
        return version
    with registry.hold_lock():
        if (active_version := registry.get_active_version()) is None:
            version = store_model(registry, train_default_model(registry.task, progress)).version
            registry.activate_version(version, by="starter")
        elif (version := resolve_version(registry, active_version, progress)) != active_version:
            registry.activate_version(version, by="upgrade")
        return version


def activate_version(
    registry: ModelRegistry, version: str, by: str, progress: ProgressReporter = skip_progress
) -> str:
    """Activate `version`, which may be "latest", or its successor. Return the active version."""
    with registry.hold_lock():
        if version == "latest":
            version = registry.find_latest_version() or version
        version = resolve_version(registry, version, progress)
        registry.activate_version(version, by)
        return version


def roll_back_version(
    registry: ModelRegistry, by: str, progress: ProgressReporter = skip_progress
) -> str:
    """Activate and return the version that the active one replaced. Each call goes one further."""
    with registry.hold_lock():
        version = resolve_version(registry, registry.find_previous_version(), progress)
        registry.activate_version(version, by, is_rollback=True)
        return version


def resolve_version(
    registry: ModelRegistry, version: str, progress: ProgressReporter = skip_progress
) -> str:
    """Return `version`, or its successor if it is obsolete. The first call refits the successor."""
    if cached := registry.get_cached_model(version):
        return cached.card.version
    if successor := registry.find_successor(version):
        return successor
    card = registry.read_card(version)
    if not registry.requires_refit(card):
        return version
    try:
        with registry.hold_lock():
            # Another process may have refitted it while this one waited for the lock.
            return registry.find_successor(version) or _refit_version(registry, card, progress)
    except OSError as error:
        raise ArtifactError(
            "refit_not_writable",
            "{task} model {version} is from an older release and must be refitted once, which "
            "needs a writable models directory: {error}",
            task=card.task,
            version=version,
            error=str(error),
        ) from None


def _refit_version(registry: ModelRegistry, card: ModelCard, progress: ProgressReporter) -> str:
    """Train the obsolete version again from its rows and options, and return its successor."""
    task, failure_key = registry.task, (registry, card.version)
    if failure_key not in _refit_failures:
        file_rows, outcome_rows = split_training_rows(registry, card)
        table = Table(RecordBatch.concat([file_rows, outcome_rows]))
        _logger.warning("Refitting %s model %s from an older release.", task.name, card.version)
        try:
            if card.basis == "physics":
                result = train_default_model(task, progress)
            else:
                options = get_training_options(task, card)
                result = train_task(task, table, options, card.seed, progress, card.timezone)
        except OverflightError as error:
            _refit_failures[failure_key] = error.message
        except Exception as error:  # whatever the cause, the other tasks must stay available
            _logger.exception("The refit failed.")
            _refit_failures[failure_key] = repr(error)
        else:
            return store_model(
                registry,
                replace(result, basis=card.basis),
                card.sources,
                table=table,
                file_row_count=len(file_rows) if OUTCOMES_SOURCE in card.sources else None,
                refitted_from=card.version,
            ).version
    raise ArtifactError(
        "refit_failed",
        "{task} model {version} is from an older release, and refitting it failed: {error}. "
        "Activate another version or train a new one",
        task=task.name,
        version=card.version,
        error=_refit_failures[failure_key],
    )


def get_training_options(task: Task[Any], card: ModelCard) -> dict[str, Any]:
    """Return the version's options that the task still has. A newer option is None."""
    return {field.name: card.options.get(field.name) for field in task.options}


def evaluate_model(
    registry: ModelRegistry,
    table: Table,
    version: str | None = None,
    progress: ProgressReporter = skip_progress,
) -> EvaluationResult:
    """Score `version`, by default the active one, and the baselines on `table`."""
    task, rows = registry.task, table.get_valid_rows()
    if not len(rows):
        raise InputError("no_evaluation_rows", "the table has no rows to evaluate")
    model, card = load_model(registry, version, progress)
    train_rows = build_training_schema(task).build_batch(
        registry.load_training_rows(card.version).columns
    )
    evaluation = task.evaluate_model(model, rows, train_rows if len(train_rows) else None)
    if not evaluation.row_count:
        template = "{task} model {version} can score none of the rows"
        raise InputError("no_scored_rows", template, task=task.name, version=card.version)
    trained_on_count = int(find_duplicate_rows(task, rows, train_rows).sum())
    return EvaluationResult(card, evaluation, trained_on_count)


def split_row_errors(task: Task[Any], table: Table) -> tuple[list[RowError], list[RowError]]:
    """Return the errors of a training table's invalid rows, and its implausible measurements."""
    targets = task.training.by_name.keys() - task.request.by_name.keys()
    out_of_range = (
        e for e in table.row_errors if e.field in targets and isinstance(e.value, float)
    )
    outliers = {(error.row, error.field): error for error in (*table.outliers, *out_of_range)}
    outlier_rows = {row for row, _ in outliers}
    invalid = [error for error in table.row_errors if error.row not in outlier_rows]
    return invalid, [outliers[key] for key in sorted(outliers)]


class LazyModelLoader:
    """Loads a model on first use, for an operation that may not need one."""

    def __init__(self, load: Callable[[], LoadedModel]) -> None:
        self._load = cache(load)
        self.card: ModelCard | None = None  # None until the model is loaded

    def __call__(self) -> Model:
        model, self.card = self._load()
        return model

    def describe_provenance(self, task: str, result: OperationResult) -> dict[str, Any]:
        """Return the `model` and `basis` of `result`. With no model, the basis is `measured`."""
        version, basis = (self.card.version, self.card.basis) if self.card else (None, "measured")
        return {
            "model": {"task": task, "version": version},
            "basis": result.body.get("basis", basis),
        }
