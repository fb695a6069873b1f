"""A model against measured levels, beside Doc 29, the group mean and gradient boosting."""

from collections import defaultdict

import numpy as np

from overflight.aviation.acoustics.fields import INPUTS, LEVELS, METRICS, REQUEST
from overflight.aviation.acoustics.single_event import (
    STANDARD_ABSORPTION,
    build_tables,
    compute_levels,
)
from overflight.schema.batch import Array, RecordBatch, build_object_array
from overflight.tasks.base import Evaluation, Json, PredictionError, compute_interval_error
from overflight.tasks.baselines import predict_boosting, predict_group_means
from overflight.tasks.noise.model import NoiseModel
from overflight.tasks.noise.parameters import NoiseParameters
from overflight.tasks.noise.trainer import validate_model
from overflight.tasks.scoring import ScoringResult, score_as_requests

WITHIN_DB = (1, 2, 3, 4)
GROUP_FIELDS = ("monitor", "operation", "aircraft_type")


def evaluate_model(
    model: NoiseModel, rows: RecordBatch, train_rows: RecordBatch | None
) -> Evaluation:
    """Return scores whose names start with their metric. A row's loss is its mean squared error."""
    scores: dict[str, dict[str, float]] = defaultdict(dict, model={})
    squares, counts = np.zeros(len(rows)), np.zeros(len(rows))
    for metric, level in zip(METRICS, LEVELS, strict=True):
        indices = np.flatnonzero(rows.is_present(level.name))
        result = score_metric(model, rows.take(indices), metric)
        indices = indices[result.scored_mask]
        if not len(indices):
            continue
        test_rows, columns = rows.take(indices), result.prediction.columns
        measured_db, levels_db = test_rows[level.name], {"model": columns["level_db"]}
        if np.mean(test_rows.is_present("distance_m") & test_rows.is_present("height_m")) > 0.5:
            levels_db["Doc 29"] = _compute_doc29_levels(model, test_rows, metric)
        if train_rows is not None and train_rows.is_present(level.name).any():
            arguments = train_rows, train_rows[level.name], test_rows
            levels_db["group mean"] = predict_group_means(*arguments, GROUP_FIELDS)
            levels_db["gradient boosting"] = predict_boosting(*arguments, INPUTS)
        for name, level_db in levels_db.items():
            error_scores = compute_error_scores(level_db - measured_db)
            scores[name] |= {f"{metric}_{key}": value for key, value in error_scores.items()}
        is_covered = (columns["lower_db"] <= measured_db) & (measured_db <= columns["upper_db"])
        scores["model"][f"{metric}_coverage"] = float(is_covered.mean())
        squares[indices] += (columns["level_db"] - measured_db) ** 2
        counts[indices] += 1
    losses = np.divide(squares, counts, out=np.full(len(rows), np.nan), where=counts > 0)
    return Evaluation(int(np.count_nonzero(counts)), dict(scores), losses)


def compute_outcome_error(request: Json, response: Json, outcome: Json) -> PredictionError | None:
    """Return the error in dB, or None if `outcome` lacks the metric of `response`."""
    if (measured_db := outcome.get(f"{response['metric']}_db")) is None:
        return None
    return compute_interval_error(
        response["level_db"], response["lower_db"], response["upper_db"], measured_db
    )


def score_metric(model: NoiseModel, rows: RecordBatch, metric: str) -> ScoringResult:
    """Return the predictions for training `rows`, as requests for one metric."""
    return score_as_requests(model, REQUEST, _set_metric(rows, metric))


def compute_error_scores(error_db: Array) -> dict[str, float]:
    """Return the RMSE, the bias and the fraction of errors within each of `WITHIN_DB`."""
    return {
        "rmse_db": float(np.sqrt(np.mean(error_db**2))),
        "bias_db": float(np.mean(error_db)),
        **{f"within_{limit}_db": float(np.mean(np.abs(error_db) <= limit)) for limit in WITHIN_DB},
    }


def ablate_candidates(
    parameters: NoiseParameters, rows: RecordBatch, metric: str
) -> dict[str, tuple[float, float, float]]:
    """Return each candidate's weight, and the RMSE in dB with it alone and with its weight zeroed.

    The first entry is the random effects, which take the remaining weight and cannot be zeroed. The
    result is empty for a method with no candidates.
    """
    validation = validate_model(parameters, rows.take(rows.is_present(f"{metric}_db")))
    if not (validation and (candidates := validation.correction.method.candidates)):
        return {}
    code = METRICS.index(metric)
    weights = validation.correction.parameters.blend_weights[
        parameters.encoder.source_metrics[code]
    ]

    def compute_rmse(weights: Array) -> float:
        errors = validation.compute_errors(np.tile(weights, (len(METRICS), 1))).error_db
        errors = errors[validation.features.events.requested_metric == code]
        return compute_error_scores(errors)["rmse_db"]

    return {"random_effects": (1 - weights.sum(), compute_rmse(0 * weights), np.nan)} | {
        name: (weights @ unit, compute_rmse(unit), compute_rmse(weights * (1 - unit)))
        for name, unit in zip(candidates, np.eye(len(candidates)), strict=True)
    }


def _compute_doc29_levels(model: NoiseModel, rows: RecordBatch, metric: str) -> Array:
    """Return the standard's levels, with no fitted constant. Missing geometry is the typical."""
    tables = build_tables(model.parameters.encoder.names["aircraft_type"], STANDARD_ABSORPTION)
    events = model.encoder.encode_events(_set_metric(rows, metric))
    return compute_levels(tables, events.approach, events.requested_metric).total_db


def _set_metric(rows: RecordBatch, metric: str) -> RecordBatch:
    return rows.replace(metric=build_object_array([metric] * len(rows)))
