"""Compares a newly trained model with the active one, and with the baselines."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from overflight.errors import ArtifactError, Message, NotFoundError
from overflight.formats.writers import build_frame
from overflight.schema.batch import Array, Mask, RecordBatch
from overflight.schema.fields import FieldSpec, Schema
from overflight.schema.timestamps import UTC_OFFSET, compute_local_seconds
from overflight.schema.validation import InputError
from overflight.storage.model_registry import ModelRegistry
from overflight.tasks.base import Model, Task, TrainingResult

MIN_COMPARED_ROWS = 30
MIN_ROW_RATIO = 0.5  # of the active model's rows; a smaller model needs a fair comparison
MIN_TARGET_FRACTION = 0.05  # of a model's rows, for a measurement to be one of its main targets
# The suffixes of the score names that rank models. A task is ranked by the first that it reports.
RANKING_METRICS = ("rmse_db", "mape_percent", "log_loss", "rmse_levels")
TIE_RATIO = 1.001


class Comparison(NamedTuple):
    """Two models' mean losses on the rows that both scored."""

    candidate_loss: float
    active_loss: float
    rows: RecordBatch
    scored_count: int  # fewer than `rows` where a forecast averages readings into intervals


def find_promotion_blocker(registry: ModelRegistry, candidate: TrainingResult) -> Message | None:
    """Return why `candidate` must not replace the active model, or None if it may.

    A measured model is kept if `candidate` is not measured, has a higher mean loss on rows that
    neither was trained on, or has far fewer rows and too few for such a comparison.
    """
    try:
        version = registry.get_active_version()
        if version is None or registry.read_card(version).basis != "measured":
            return None
        active_model = registry.load_version(version).model
        active_rows = registry.load_training_rows(version)
    except (ArtifactError, NotFoundError):
        return None  # any model is better than one that does not load
    if candidate.basis != "measured":
        template = "it is {basis}, and the active model {version} is trained on measurements"
        return Message("not_measured", template, basis=candidate.basis, version=version)
    task, comparison = registry.task, None
    if validation := candidate.validation:
        # The final model was fitted to every row, so the validation model is compared.
        test_rows = validation.test_rows
        unseen_rows = test_rows.take(~find_duplicate_rows(task, test_rows, active_rows))
        candidate_model = task.load_model(validation.parameters)
        comparison = compare_models(task, candidate_model, active_model, unseen_rows)
    if comparison and comparison.candidate_loss > comparison.active_loss:
        return Message(
            "worse_than_active",
            "it is worse than the active model {version} on {row_count} rows that neither was "
            "trained on (mean loss {loss:.4g} against {active_loss:.4g})",
            version=version,
            row_count=len(comparison.rows),
            loss=comparison.candidate_loss,
            active_loss=comparison.active_loss,
        )
    counts = _count_rows(task, candidate.rows, active_rows, comparison)
    for label, count, active_count, compared_count in counts:
        if count < MIN_ROW_RATIO * active_count and compared_count < MIN_COMPARED_ROWS:
            return Message(
                "too_few_rows_to_compare",
                "it has {count} {label} against {active_count} for the active model {version}, "
                "and a fair comparison needs {min_count} that neither was trained on; there are "
                "{compared_count}",
                count=count,
                label=label,
                active_count=active_count,
                version=version,
                min_count=MIN_COMPARED_ROWS,
                compared_count=compared_count,
            )
    return None


def _count_rows(
    task: Task[Any], rows: RecordBatch, active_rows: RecordBatch, comparison: Comparison | None
) -> Iterator[tuple[str, int, int, int]]:
    """Yield a label and the candidate's, the active model's and the comparison's row counts.

    First of all rows, then of each of the active model's main targets: a comparison on LAmax says
    nothing about SEL.
    """
    compared_count = comparison.scored_count if comparison else 0
    yield "rows", len(rows), len(active_rows), compared_count
    for field in task.outcome.fields if task.outcome else ():
        count, active_count = (
            int(batch.is_present(field.name).sum()) if field.name in batch else 0
            for batch in (rows, active_rows)
        )
        if active_count >= MIN_TARGET_FRACTION * len(active_rows):
            target_count = int(comparison.rows.is_present(field.name).sum()) if comparison else 0
            yield f"rows with {field.name}", count, active_count, min(compared_count, target_count)


def compare_models(
    task: Task[Any], candidate_model: Model, active_model: Model, rows: RecordBatch
) -> Comparison | None:
    """Return both models' mean losses on `rows`, or None if they cannot be compared."""
    if not len(rows):
        return None
    try:
        candidate, active = (
            task.evaluate_model(model, rows, None) for model in (candidate_model, active_model)
        )
    except InputError:  # one of them can score no row
        return None
    if candidate.losses is None or active.losses is None or candidate.target != active.target:
        return None
    is_scored = ~np.isnan(candidate.losses) & ~np.isnan(active.losses)
    if not is_scored.any():
        return None
    return Comparison(
        float(candidate.losses[is_scored].mean()),
        float(active.losses[is_scored].mean()),
        rows.take(is_scored),
        min(int(is_scored.sum()), candidate.row_count, active.row_count),
    )


def find_better_baselines(scores: Mapping[str, Mapping[str, float | None]]) -> list[Message]:
    """Return a warning for each of the ranking metrics in `scores` on which a baseline wins.

    A name may end in a variant after a comma, as in "model, no flight time". The model is compared
    only with the baselines of the same variant.
    """
    warnings = []
    for model_name in (name for name in scores if name.partition(",")[0] == "model"):
        variant, model_scores = model_name.partition(",")[2], scores[model_name]
        suffixes = [s for s in RANKING_METRICS if any(m.endswith(s) for m in model_scores)]
        for metric, error in model_scores.items():
            if error is None or not metric.endswith(tuple(suffixes[:1])):
                continue
            better_baselines = [
                (value, name)
                for name, values in scores.items()
                if name.partition(",")[2] == variant
                and (value := values.get(metric)) is not None
                and value * TIE_RATIO < error
            ]
            if better_baselines:
                baseline_error, baseline = min(better_baselines)
                warnings.append(
                    Message(
                        "worse_than_baseline",
                        "the model loses to {baseline!r}: test {metric} {error:.4g} against "
                        "{baseline_error:.4g}",
                        baseline=baseline,
                        metric=metric,
                        error=error,
                        baseline_error=baseline_error,
                    )
                )
    return warnings


def find_duplicate_rows(task: Task[Any], rows: RecordBatch, other_rows: RecordBatch) -> Mask:
    """Return which of `rows` are also in `other_rows`, by the fields that both have values for."""
    batches = [rows, other_rows]
    fields = [
        field
        for field in task.training.fields
        if all(field.name in batch and batch.is_present(field.name).any() for batch in batches)
    ]
    if not fields:
        return np.zeros(len(rows), dtype=bool)
    if any(UTC_OFFSET in batch and not batch.is_present(UTC_OFFSET).any() for batch in batches):
        # Times with no zone can only be matched as local times.
        rows, other_rows = (batch.replace(time=compute_local_seconds(batch)) for batch in batches)
    return np.isin(hash_rows(rows, fields), hash_rows(other_rows, fields))


def hash_rows(rows: RecordBatch, fields: Sequence[FieldSpec]) -> Array:
    """Return a 64-bit hash of each row's `fields`. Times are hashed as UTC instants."""
    utc_rows = rows.replace(**{UTC_OFFSET: np.zeros(len(rows))})
    return build_frame(utc_rows, Schema(tuple(fields))).hash_rows().to_numpy()
