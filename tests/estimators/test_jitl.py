import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from overflight.estimators.inference.jitl import find_similar_rows
from overflight.estimators.jitl import JustInTimeRegressor, LocalRvmRegressor
from overflight.estimators.rvm import RelevanceVectorRegressor

RNG = np.random.default_rng(0)
INPUTS, QUERIES = RNG.uniform(-3, 3, (400, 2)), RNG.uniform(-2.5, 2.5, (30, 2))
TARGET = np.abs(INPUTS[:, 0]) + RNG.normal(0, 0.02, len(INPUTS))
WIDTH = 4.0  # too wide for the kink


def compute_error(regressor):
    return np.abs(regressor.fit(INPUTS, TARGET).predict(QUERIES) - np.abs(QUERIES[:, 0])).mean()


def test_by_distance_the_most_similar_rows_are_the_nearest():
    nearest = NearestNeighbors().fit(INPUTS).kneighbors(QUERIES[:1], 20)[1][0]
    assert find_similar_rows(INPUTS, QUERIES[0], 20).tolist() == nearest.tolist()


def test_in_a_series_rows_with_an_opposite_step_are_excluded():
    series = np.array([[0.0], [1], [2], [3], [2.1], [1]])
    rising = find_similar_rows(series, np.array([2.1]), 6, step=np.array([1.0]))
    assert rising.tolist() == [2, 3, 1, 0]


def test_local_fits_beat_a_global_one_that_is_too_smooth():
    global_error = compute_error(RelevanceVectorRegressor(WIDTH))
    assert compute_error(JustInTimeRegressor(WIDTH, neighbour_count=30)) < global_error / 2


def test_precomputed_local_models_beat_the_global_one():
    rvm = RelevanceVectorRegressor(WIDTH)
    local = LocalRvmRegressor(rvm, neighbour_count=40, anchors=INPUTS[:100])
    assert compute_error(local) < 0.7 * compute_error(rvm)
    _, global_predictions = local.parameters_.predict_local_and_global(QUERIES)
    assert global_predictions == pytest.approx(rvm.predict(QUERIES))


@pytest.mark.parametrize("regressor", [JustInTimeRegressor(neighbour_count=2), LocalRvmRegressor()])
def test_it_passes_check_estimator(regressor):
    reason = "a weight divides the noise variance, whereas a repeated row is also a candidate"
    expected_failures = {"check_sample_weight_equivalence_on_dense_data": reason}
    check_estimator(regressor, expected_failed_checks=expected_failures, on_skip=None)


def test_grid_search_selects_the_neighbour_count_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), JustInTimeRegressor(1.0))
    search = GridSearchCV(pipeline, {"justintimeregressor__neighbour_count": [1, 25]}, cv=2)
    assert list(search.fit(INPUTS[:80], TARGET[:80]).best_params_.values()) == [25]
