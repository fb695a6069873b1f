import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from overflight.estimators.efade import EfadeSearchCV, minimize
from overflight.estimators.rvm import RelevanceVectorRegressor

BOUND = np.full(10, 5.12)


def compute_rastrigin(point):
    return np.sum(point**2 + 10 * (1 - np.cos(2 * np.pi * point)))


def test_rastrigins_minimum_is_found_in_ten_dimensions():
    point, value = minimize(
        compute_rastrigin, -BOUND, BOUND, population_size=50, generation_count=600
    )
    assert value < 1e-8
    assert point == pytest.approx(0, abs=1e-4)


def test_no_point_outside_the_bounds_is_evaluated():
    points = []

    def compute_corner_distance(point):
        points.append(point.copy())
        return np.sum((point - 9) ** 2)

    point, _ = minimize(compute_corner_distance, -BOUND[:2], BOUND[:2], 10, 60)
    assert np.abs(points).max() <= 5.12
    assert point == pytest.approx(5.12, abs=0.3)


def test_the_seed_determines_the_result():
    first, again, other = (
        minimize(compute_rastrigin, -BOUND, BOUND, 8, 5, seed)[1] for seed in (1, 1, 2)
    )
    assert first == again != other


def test_an_objective_that_is_zero_everywhere_raises_no_floating_point_error():
    with np.errstate(all="raise"):
        assert minimize(lambda point: 0.0, -BOUND, BOUND, 6, 5)[1] == 0


@pytest.mark.parametrize("value", [-1.0, np.nan, np.inf])
def test_an_invalid_objective_is_rejected(value):
    with pytest.raises(ValueError, match="finite and not negative"):
        minimize(lambda point: value, -BOUND, BOUND, 6, 5)


def test_the_search_widens_the_kernel_along_an_irrelevant_feature():
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (90, 2))
    y = np.abs(X[:, 0]) + rng.normal(0, 0.02, 90)
    search = EfadeSearchCV(RelevanceVectorRegressor(), population_size=8, generation_count=5)
    relevant, irrelevant = search.fit(X, y).best_params_["widths"]
    assert irrelevant > 4 * relevant
    assert search.score(X, y) > 0.95


def test_the_search_passes_check_estimator():
    rvm = RelevanceVectorRegressor()
    check_estimator(EfadeSearchCV(rvm, cv=2, population_size=4, generation_count=1), on_skip=None)
