"""The regressors of the noise and fuel models follow scikit-learn's interface."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import check_estimator

from overflight.estimators.boosted_trees import BoostedTreesRegressor
from overflight.estimators.bounded_network import BoundedNetworkRegressor
from overflight.estimators.observational import ObservationalEnsembleRegressor
from overflight.estimators.random_effects import RandomEffectsRegressor
from overflight.estimators.space_fitting import SpaceFittingRegressor

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "scales and samples ignore the weights"
}


@pytest.mark.parametrize(
    "regressor",
    [
        RandomEffectsRegressor(),
        BoostedTreesRegressor(max_iter=15, min_samples_leaf=5, max_features=1.0),
        BoundedNetworkRegressor(max_iter=10),
        SpaceFittingRegressor(),
        ObservationalEnsembleRegressor(surface_count=0, network_count=2, round_count=1),
    ],
    ids=lambda regressor: type(regressor).__name__,
)
def test_regressor_passes_the_estimator_checks(regressor):
    check_estimator(regressor, expected_failed_checks=EXPECTED_FAILURES, on_skip=None)


def test_ensemble_works_in_a_pipeline_and_a_grid_search():
    X = np.random.default_rng(0).normal(size=(200, 4))
    ensemble = ObservationalEnsembleRegressor(surface_count=1, network_count=2)
    grid = {"observationalensembleregressor__round_count": [0, 1]}
    search = GridSearchCV(make_pipeline(MinMaxScaler((0, 10)), ensemble), grid, cv=2)
    assert search.fit(X, X[:, 0] - X[:, 2]).best_score_ > 0.9
