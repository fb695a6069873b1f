"""The paper's methods as published: a model of the level for each aircraft type and metric.

They use the paper's six features and nothing of Doc 29. A type with too few events has no model.
"""

import numpy as np

from overflight.aviation.acoustics.fields import METRICS
from overflight.errors import Message
from overflight.estimators.preprocessing import MAX_STANDARD_SCORE, Standardizer, fill_nan
from overflight.schema.batch import Array, Mask
from overflight.tasks.noise.cleaning import TrainingSet
from overflight.tasks.noise.components.blend import Candidates
from overflight.tasks.noise.features import PAPER_COLUMNS, Features
from overflight.tasks.noise.parameters import PerTypeParameters, TrainingCoverage, TypeModel
from overflight.tasks.noise.uncertainty import compute_physics_variance

MIN_EVENTS = 30
MAX_EVENTS = 2000  # of each type, the latest: ten hidden units learn no more from more
MIN_FEATURE_RANGE = 0.01
UNMODELLED_TYPE = Message(
    "unmodelled_type", "aircraft_type has too few events for this method: the level is Doc 29's"
)


def fit_type_models(
    training_set: TrainingSet, rng: np.random.Generator, **ensemble_options: int
) -> PerTypeParameters:
    """Return a model for each common type, with these `ObservationalEnsembleRegressor` options."""
    from overflight.estimators.bounded_network import BoundedNetworkRegressor
    from overflight.estimators.observational import ObservationalEnsembleRegressor
    from overflight.estimators.space_fitting import SpaceFittingRegressor

    ensemble = ObservationalEnsembleRegressor(
        SpaceFittingRegressor(feature_range=(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)),
        BoundedNetworkRegressor(alpha=1.0, max_iter=30),
        random_state=int(rng.integers(2**31)),
    ).set_params(**ensemble_options)
    all_X, groups = _get_paper_features(training_set.features)
    groups[~training_set.is_original] = -1
    models = []
    for group, count in zip(*np.unique(groups[groups >= 0], return_counts=True), strict=True):
        if count < MIN_EVENTS:
            continue
        indices = np.flatnonzero(groups == group)[-MAX_EVENTS:]
        X = all_X[indices]
        low, high = np.fmin.reduce(X), np.fmax.reduce(X)
        # The geometry and the operation are always present. Each range is scaled to the scores'.
        columns = np.flatnonzero((high > low) | (np.arange(len(low)) < 3))
        scales = np.maximum(high - low, MIN_FEATURE_RANGE) / (2 * MAX_STANDARD_SCORE)
        standardizer = Standardizer(columns, ((low + high) / 2)[columns], scales[columns])
        means = np.nansum(X, axis=0) / np.maximum(np.sum(~np.isnan(X), axis=0), 1)
        ensemble.fit(standardizer.transform(fill_nan(X, means)), training_set.level_db[indices])
        models.append(TypeModel(int(group), standardizer, means, ensemble.parameters_))
    return PerTypeParameters(tuple(models))


def predict_type_models(
    parameters: PerTypeParameters, coverage: TrainingCoverage, features: Features, is_needed: Mask
) -> Candidates:
    """Return the corrections to Doc 29, with no candidates. An unmodelled type's is 0."""
    (X, groups), events = _get_paper_features(features), features.events
    level_db, is_unmodelled = features.physics_db.copy(), np.ones(len(X), dtype=bool)
    requested_groups = set(groups.tolist())
    for model in parameters.models:
        if model.group in requested_groups:
            mask = groups == model.group
            scores = model.standardizer.transform(fill_nan(X[mask], model.feature_means))
            level_db[mask], is_unmodelled[mask] = model.members.predict(scores), False
    variance = is_unmodelled * compute_physics_variance(events.approach.distance_m, events.metric)
    warnings = {UNMODELLED_TYPE: is_unmodelled}
    return Candidates(level_db - features.physics_db, np.empty((len(X), 0)), variance, warnings)


def _get_paper_features(features: Features) -> tuple[Array, Array]:
    """Return the features, (events, 6), and the code of each event's type and metric."""
    X = np.column_stack([features.log_geometry.T, features.X[:, 2 : len(PAPER_COLUMNS)]])
    return X, features.events.approach.aircraft_type * len(METRICS) + features.events.metric
