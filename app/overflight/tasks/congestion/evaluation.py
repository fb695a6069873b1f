"""Agreement with the paper's clustering. Levels are not measured, so there is no ground truth."""

import numpy as np

from overflight.estimators.inference.fuzzy_cmeans import FuzzyClusters
from overflight.schema.batch import Array, RecordBatch
from overflight.tasks.base import Evaluation
from overflight.tasks.congestion.features import stack_indicators
from overflight.tasks.congestion.methods import StackedTreeClassifier, sample_classifier_rows
from overflight.tasks.congestion.model import CongestionModel
from overflight.tasks.congestion.schema import REQUEST
from overflight.tasks.scoring import score_as_requests

AGREEMENT = "agreement_with_clustering_pct"


def evaluate_model(
    model: CongestionModel, rows: RecordBatch, train_rows: RecordBatch | None
) -> Evaluation:
    """Return the scores on `rows` of `model`, and of baselines fitted to `train_rows` if given."""
    result = score_as_requests(model, REQUEST, model.capacities.fill_saturation(rows))
    if not result.scored_mask.any():
        return Evaluation(0, {})
    features, reference = assign_reference_levels(model, rows.take(result.scored_mask))
    predictions = {"model": result.prediction.columns["level"] - 1}
    if train_rows is not None and len(train_rows):
        train_features, _ = assign_reference_levels(model, train_rows)
        clusters = model.parameters.reference_clusters
        predictions |= _predict_baselines(clusters, train_features, features)
    scores = {name: compute_scores(levels, reference) for name, levels in predictions.items()}
    return Evaluation(len(reference), scores)


def assign_reference_levels(model: CongestionModel, rows: RecordBatch) -> tuple[Array, Array]:
    """Return the features of training `rows`, and their levels (0 to 3) in the clustering."""
    indicators = stack_indicators(model.capacities.fill_saturation(rows))
    features = model.parameters.statistics.standardize(indicators)
    return features, model.parameters.reference_clusters.predict(features)


def compute_scores(levels: Array, reference: Array) -> dict[str, float]:
    """Return the four scores that the paper reports."""
    errors = np.abs(levels - reference)
    return {
        AGREEMENT: float(100 * np.mean(errors == 0)),
        "mae_levels": float(errors.mean()),
        "max_error_levels": float(errors.max()),
        "rmse_levels": float(np.sqrt(np.mean(errors**2))),
    }


def _predict_baselines(clusters: FuzzyClusters, train: Array, test: Array) -> dict[str, Array]:
    from sklearn.ensemble import HistGradientBoostingClassifier

    mode = np.bincount(clusters.predict(train)).argmax()
    predictions = {"commonest level": np.full(len(test), mode)}
    sample = sample_classifier_rows(train, seed=0)
    if len(np.unique(levels := clusters.predict(sample))) > 1:
        stack = StackedTreeClassifier.fit(train, clusters, seed=0)
        predictions["stacked trees"] = stack.predict_proba(test).argmax(axis=1)
        boosting = HistGradientBoostingClassifier(max_iter=50, early_stopping=False)
        predictions["gradient boosting"] = boosting.fit(sample, levels).predict(test)
    return predictions
