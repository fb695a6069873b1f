import subprocess
import sys

import numpy as np
import pytest

from overflight.estimators.blending import fit_blend_weights
from overflight.estimators.boosted_trees import BoostedTreesRegressor
from overflight.estimators.bounded_network import BoundedNetworkRegressor
from overflight.estimators.conformal import PRIOR_MULTIPLIER, compute_pooled_multiplier
from overflight.estimators.error_scale import fit_error_scale
from overflight.estimators.inference.perfect_hash import PerfectHash
from overflight.estimators.inference.random_effects import Term
from overflight.estimators.random_effects import RandomEffectsRegressor
from overflight.estimators.robust import OUTLIER_WEIGHT, winsorize_residuals


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_random_effects_equal_the_dense_posterior(rng):
    X, y = rng.integers(4, size=(60, 2)).astype(float), rng.normal(size=60)
    terms = [Term((0,), penalty=2.0), Term((1,), penalty=2.0)]
    model = RandomEffectsRegressor(terms, tol=1e-10).fit(X, y)
    design = np.hstack([*np.eye(4)[X.T.astype(int)], np.ones((60, 1))])
    covariance = np.linalg.inv(design.T @ design + np.diag([2.0] * 8 + [0.0]))
    assert model.predict(X) == pytest.approx(design @ covariance @ design.T @ y)
    variances = model.compute_sum_variances(X, np.ones(60), np.zeros(60, dtype=int), 1)
    assert variances == pytest.approx([design.sum(0) @ covariance @ design.sum(0)])


def test_unseen_level_has_no_effect_and_a_larger_variance(rng):
    codes = rng.integers(5, size=500)
    model = RandomEffectsRegressor([Term((0,))]).fit(codes[:, None], codes + rng.normal(size=500))
    effects = model.parameters_.predict_terms(np.array([[0.0], [99.0], [-1.0]]))
    assert effects.contributions[0, 1:].tolist() == [0, 0]
    assert effects.variance[1] > 10 * effects.variance[0]


def test_variances_are_estimated_and_an_uninformative_factor_is_shrunk(rng):
    X = np.column_stack([rng.integers(200, size=4000), rng.integers(800, size=4000)])
    y = rng.normal(0, 2, 200)[X[:, 0]] + rng.normal(size=4000)
    parameters = RandomEffectsRegressor([Term((0,)), Term((1,))]).fit(X, y).parameters_
    assert parameters.noise_variance == pytest.approx(1, rel=0.1)
    assert parameters.variances[-2] == pytest.approx(4, rel=0.25)
    assert parameters.predict_terms(X).contributions[1].std() < 0.1  # plain means: 0.45


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("row_count", [1, 5])
def test_constant_target_and_a_missing_factor_are_fitted(row_count):
    X = np.tile([0.0, -1.0], (row_count, 1))
    model = RandomEffectsRegressor([Term((0,)), Term((1,))]).fit(X, np.full(row_count, 7.0))
    assert model.predict(X) == pytest.approx(7)
    assert np.isfinite(model.parameters_.variances).all()


def test_slopes_stay_within_their_bounds(rng):
    X = np.column_stack([rng.integers(2, size=400), rng.normal(size=400)])
    y = np.where(X[:, 0], 5.0, -2.0) * X[:, 1] + rng.normal(0, 0.1, 400)
    model = RandomEffectsRegressor([Term((0,), slope=1, upper=1.0)]).fit(X, y)
    assert model.parameters_.coefficients[:2] == pytest.approx([-2.0, 1.0], abs=0.1)
    assert model.parameters_.coefficients.max() <= 1.0


def test_perfect_hash_finds_consecutive_keys_and_rejects_zero():
    for count in range(1, 200):
        keys = np.arange(1, count + 1)
        assert (PerfectHash(keys).find_indices(keys, np.array(-1)) == keys - 1).all()
    with pytest.raises(ValueError, match="must not contain 0"):
        PerfectHash(np.arange(10))


@pytest.mark.parametrize(
    ("regressor", "max_slope"),
    [(BoostedTreesRegressor(monotonic_cst=[-1, 0]), 0.0), (BoundedNetworkRegressor([0.5]), 0.5)],
)
def test_slope_limit_holds_on_data_that_violate_it(rng, regressor, max_slope):
    X = rng.normal(size=(500, 2))
    regressor.fit(X, 3 * np.sin(2 * X[:, 0]) + X[:, 1] ** 2)
    rise = regressor.predict(X + np.array([0.3, 0])) - regressor.predict(X)
    assert rise.max() <= 0.3 * max_slope + 1e-4


def test_blend_weights_select_the_informative_candidate(rng):
    deviations = rng.normal(size=(3000, 2))
    residuals = 2 * deviations[:, 0] + rng.normal(0, 0.1, 3000)
    weights = fit_blend_weights(deviations, residuals, np.arange(3000) % 3, np.array([0.3, 0.3]))
    assert weights == pytest.approx([1, 0], abs=0.02)
    assert weights.sum() <= 1


def test_multiplier_ignores_one_corrupt_fold(rng):
    fold_ids = np.arange(3000) % 3
    scores = rng.normal(size=3000) * np.where(fold_ids == 1, 4, 1)
    assert compute_pooled_multiplier(scores, fold_ids) == pytest.approx(1.645, abs=0.12)
    assert compute_pooled_multiplier(scores[:0], fold_ids[:0]) == PRIOR_MULTIPLIER


def test_intervals_cover_each_group(rng):
    X, zeros = rng.integers(2, size=(6000, 1)).astype(float), np.zeros(6000)
    errors = rng.normal(size=6000) * (1 + X[:, 0])
    scale = fit_error_scale([Term((0,))], X, errors, zeros, np.arange(6000) % 3, 1.0, zeros == 0)
    is_covered = np.abs(errors) <= scale.predict_half_width(X, zeros)
    for code in (0, 1):
        assert is_covered[X[:, 0] == code].mean() == pytest.approx(0.9, abs=0.02)


def test_winsorization_marks_only_the_outlier(rng):
    clipped, weights = winsorize_residuals(np.append(rng.normal(size=500), 40.0))
    assert np.flatnonzero(weights == OUTLIER_WEIGHT).tolist() == [500]
    assert clipped[-1] < 4


def test_inference_imports_neither_scikit_learn_nor_scipy():
    modules = ("random_effects", "tree_ensemble", "error_scale", "observational")
    imports = ", ".join(f"overflight.estimators.inference.{name}" for name in modules)
    program = f"import sys, {imports}; assert not {{'sklearn', 'scipy'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
