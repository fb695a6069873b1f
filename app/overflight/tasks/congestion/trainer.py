"""Training: standardise the indicators, cluster them into levels, and fit the method to those."""

from collections.abc import Sequence

import numpy as np

from overflight.schema.batch import RecordBatch
from overflight.schema.validation import InputError
from overflight.tasks.base import Fold, TrainingContext
from overflight.tasks.congestion.config import CONFIG
from overflight.tasks.congestion.features import (
    CapacityTable,
    estimate_capacities,
    stack_indicators,
)
from overflight.tasks.congestion.methods import METHODS, LevelClassifier
from overflight.tasks.congestion.parameters import CongestionParameters, IndicatorStatistics


def select_hyperparameters(
    rows: RecordBatch, folds: Sequence[Fold], context: TrainingContext
) -> type[LevelClassifier]:
    """Return the requested method. Levels have no ground truth, so nothing is tuned on `folds`."""
    return METHODS[context.options["method"]]


def fit_parameters(
    rows: RecordBatch, method: type[LevelClassifier], context: TrainingContext
) -> CongestionParameters:
    """Return the fitted parameters. Raise InputError if `rows` are too few or too uniform."""
    from overflight.estimators.fuzzy_cmeans import FuzzyCMeans, compute_elbow_curve

    if len(rows) < CONFIG.min_training_rows:
        raise InputError(
            "too_few_training_rows",
            "congestion needs at least {minimum} rows to fit; got {row_count}",
            minimum=CONFIG.min_training_rows,
            row_count=len(rows),
        )
    capacities = estimate_capacities(rows)
    indicators = stack_indicators(CapacityTable(capacities).fill_saturation(rows))
    statistics = IndicatorStatistics(
        mean=indicators.mean(axis=0),
        scale=np.maximum(indicators.std(axis=0), CONFIG.min_scale),
        minimum=indicators.min(axis=0),
        maximum=indicators.max(axis=0),
    )
    features = statistics.standardize(indicators)
    clustering = FuzzyCMeans(CONFIG.level_count, random_state=context.seed).fit(features)
    if len(np.unique(clustering.labels_)) < CONFIG.level_count:
        raise InputError(
            "uniform_traffic",
            "the traffic varies too little to separate {level_count} levels: "
            "train on a period with both quiet and busy intervals",
            level_count=CONFIG.level_count,
        )
    classifier = method.fit(features, clustering.parameters_, context.seed)
    row_counts = np.bincount(classifier.clusters.predict(features), minlength=CONFIG.level_count)
    return CongestionParameters(
        capacities=capacities,
        statistics=statistics,
        reference_clusters=clustering.parameters_,
        classifier=classifier,
        level_fractions=row_counts / len(rows),
        elbow_errors=tuple(compute_elbow_curve(features, seed=context.seed)),
    )
