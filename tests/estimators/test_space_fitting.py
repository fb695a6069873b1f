import numpy as np
import pytest
from sklearn.linear_model import Ridge

from overflight.estimators.inference.space_fitting import average_surfaces
from overflight.estimators.space_fitting import SpaceFittingRegressor

X = np.random.default_rng(0).uniform(0, 10, (600, 5))
LEVELS = 90 - 2 * X[:, 1] + X[:, 3] - 0.1 * X[:, 3] * X[:, 4]


def test_surface_is_a_ridge_quadratic_of_the_direction():
    triple = X[:, [1, 3, 4]]
    points = np.column_stack([triple, np.full(len(X), np.linalg.norm(triple, axis=1).mean())])
    unit = points / np.linalg.norm(points, axis=1, keepdims=True)
    design = np.column_stack([unit, np.einsum("ri,rj->rij", unit, unit).reshape(-1, 16)])
    oracle = Ridge(alpha=0.5, fit_intercept=False).fit(design, LEVELS - LEVELS.mean())
    expected = pytest.approx(oracle.predict(design) + LEVELS.mean())
    assert SpaceFittingRegressor((1, 3, 4), alpha=0.5).fit(X, LEVELS).predict(X) == expected
    rescaled = SpaceFittingRegressor((1, 3, 4), alpha=0.5, feature_range=(-1, 1))
    assert rescaled.fit(X / 5 - 1, LEVELS).predict(X / 5 - 1) == expected


def test_points_in_one_direction_differ_by_their_magnitude():
    near, far = SpaceFittingRegressor().fit(X, LEVELS).predict([[2.0] * 5, [8.0] * 5])
    assert near - far == pytest.approx(12, abs=2)


def test_informative_triple_ranks_first():
    triples = SpaceFittingRegressor().rank_triples(X, LEVELS, np.ones(len(X)))
    assert (triples[0], len(triples)) == ((1, 3, 4), 10)


def test_averaged_surfaces_predict_the_mean():
    models = [SpaceFittingRegressor(triple).fit(X, LEVELS) for triple in [(0, 2, 3), (1, 3, 4)]]
    expected = np.mean([model.predict(X) for model in models], axis=0)
    assert average_surfaces([m.parameters_ for m in models]).predict(X) == pytest.approx(expected)


def test_slope_limit_holds_on_data_that_violate_it():
    model = SpaceFittingRegressor((0, 1, 3), max_slopes=[0.5]).fit(X, LEVELS + 3 * X[:, 0])
    slopes = (model.predict(X + 1e-3 * np.eye(5)[0]) - model.predict(X)) / 1e-3
    assert 0.4 < slopes.max() <= 0.5
