"""The network's probabilities against measured bands: on test events, and as reported outcomes."""

import numpy as np

from overflight.aviation.acoustics.fields import LEVELS
from overflight.schema.batch import Array, RecordBatch, build_object_array
from overflight.tasks.base import Evaluation, Json, OutcomeSpec, PredictionError
from overflight.tasks.baselines import encode_ordinal
from overflight.tasks.rules.config import BANDS, MIN_LEVEL_DB
from overflight.tasks.rules.features import add_local_hour, encode_bands
from overflight.tasks.rules.model import RulesModel
from overflight.tasks.rules.schema import INPUTS, LEVEL_COLUMNS, REQUEST
from overflight.tasks.scoring import ScoringResult, score_as_requests
from overflight.tasks.splitting import sort_by_time

MAX_BOOSTING_ROWS = 100_000
BOOSTING_COLUMNS = tuple(
    "hour" if field.name == "time" else field.name
    for field in INPUTS
    if field.name not in ("route", "mtow_kg")  # accepted for the noise task's files, and not used
)


def evaluate_model(
    model: RulesModel, rows: RecordBatch, train_rows: RecordBatch | None
) -> Evaluation:
    """Score the default metric or, if no row has it, the first other metric that a row has."""
    for metric in dict.fromkeys((model.parameters.default_metric, *model.parameters.metrics)):
        if (evaluation := _evaluate_metric(metric, model, rows, train_rows)).row_count:
            break
    return evaluation


def _evaluate_metric(
    metric: str, model: RulesModel, rows: RecordBatch, train_rows: RecordBatch | None
) -> Evaluation:
    column, losses = LEVEL_COLUMNS[metric], np.full(len(rows), np.nan)
    indices = np.flatnonzero(rows[column] > MIN_LEVEL_DB)
    result = score_metric(metric, model, rows.take(indices))
    if not len(indices := indices[result.scored_mask]):
        return Evaluation(0, {}, losses)
    bands = encode_bands(rows[column][indices])
    band_counts = model.get_metric_model(metric).counts.reshape(-1, len(BANDS)).sum(axis=0) + 0.5
    probabilities = {
        "model": result.prediction.columns["probabilities"],
        "band_shares": np.tile(band_counts / band_counts.sum(), (len(indices), 1)),
    }
    if train_rows is not None:
        offset_s = model.parameters.utc_offset_s
        train = add_local_hour(train_rows.take(train_rows[column] > MIN_LEVEL_DB), offset_s)
        test = add_local_hour(rows.take(indices), offset_s)
        probabilities["gradient_boosting"] = predict_boosting(train, column, test)
    losses[indices] = _compute_log_losses(probabilities["model"], bands)
    scores = {name: compute_scores(values, bands) for name, values in probabilities.items()}
    return Evaluation(len(indices), scores, losses, column)


def score_metric(metric: str, model: RulesModel, rows: RecordBatch) -> ScoringResult:
    """Return the scores of the events `rows`, read as requests for `metric`."""
    requests = rows.replace(metric=build_object_array([metric]).repeat(len(rows)))
    return score_as_requests(model, REQUEST, requests)


def compute_scores(probabilities: Array, bands: Array) -> dict[str, float]:
    """Return the log loss and accuracies of `probabilities` (rows, 6), given `bands` (rows,)."""
    band_errors = np.abs(probabilities.argmax(axis=1) - bands)
    return {
        "log_loss": float(_compute_log_losses(probabilities, bands).mean()),
        "accuracy": float(np.mean(band_errors == 0)),
        "within_one_band": float(np.mean(band_errors <= 1)),
    }


def predict_boosting(
    train: RecordBatch,
    level_column: str,
    test: RecordBatch,
    columns: tuple[str, ...] = BOOSTING_COLUMNS,
) -> Array:
    """Return the probabilities (test rows, 6) of gradient boosting on the unbinned `columns`."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    train = train.take(sort_by_time(train)[-MAX_BOOSTING_ROWS:])
    values = [
        np.append(train[name], test[name]) for name in columns if train.is_present(name).any()
    ]
    x = np.column_stack([encode_ordinal(column, len(train)) for column in values])
    bands = encode_bands(train[level_column])
    # The stratified split for early stopping needs two events of each band.
    is_used = np.bincount(bands)[bands] >= 2
    probabilities = np.full((len(test), len(BANDS)), 0.5 / len(train))
    if len(set(bands[is_used])) == 1:
        probabilities[:, bands[is_used][0]] += 1
    else:
        classifier = HistGradientBoostingClassifier(
            categorical_features=[column.dtype == object for column in values],
            early_stopping=bool(is_used.sum() >= 100),
            random_state=0,
        ).fit(x[: len(train)][is_used], bands[is_used])
        probabilities[:, classifier.classes_] += classifier.predict_proba(x[len(train) :])
    return probabilities / probabilities.sum(axis=1, keepdims=True)


def _compute_log_losses(probabilities: Array, bands: Array) -> Array:
    return -np.log(np.maximum(probabilities[np.arange(len(bands)), bands], 1e-12))


def compute_outcome_error(request: Json, response: Json, measured: Json) -> PredictionError | None:
    """Return the predicted minus the measured band, or None if the metric has no measured event."""
    level_db = measured.get(LEVEL_COLUMNS[response["metric"]])
    if level_db is None or level_db <= MIN_LEVEL_DB:
        return None
    return PredictionError(float(BANDS.index(response["band"]) - encode_bands(np.array(level_db))))


OUTCOME = OutcomeSpec(LEVELS, "bands", compute_outcome_error)
