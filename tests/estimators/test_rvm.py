import numpy as np
import pytest
from fastrvm import RVR
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from overflight.estimators.rvm import RelevanceVectorRegressor

LINE = np.linspace(-10, 10, 100)[:, None]
SINC = np.sinc(LINE[:, 0] / np.pi)


def fit_rvm(X, y, widths, sample_weight=None):
    return RelevanceVectorRegressor(widths).fit(X, y, sample_weight).parameters_


def generate_noisy_sinc(seed):
    return SINC + np.random.default_rng(seed).normal(0, 0.1, len(LINE))


def test_tippings_sinc_figures_are_reproduced():
    fits = [fit_rvm(LINE, generate_noisy_sinc(seed), 3.0) for seed in range(100)]
    errors = [np.sqrt(np.mean((rvm.predict(LINE) - SINC) ** 2)) for rvm in fits]
    assert np.mean(errors) == pytest.approx(0.0326, abs=0.002)
    assert np.mean([len(rvm.vectors) for rvm in fits]) == pytest.approx(6.7, abs=1.2)
    assert np.mean([rvm.noise_variance for rvm in fits]) == pytest.approx(0.01, rel=0.1)


def test_predictions_agree_with_fastrvm_and_are_as_accurate():
    targets = [generate_noisy_sinc(seed) for seed in range(30)]
    peer = np.array(
        [RVR(gamma=1 / 9, fit_intercept=True).fit(LINE, t).predict(LINE) for t in targets]
    )
    predictions = np.array([fit_rvm(LINE, target, 3.0).predict(LINE) for target in targets])
    assert np.abs(predictions - peer).mean() < 0.015
    assert np.abs(predictions - SINC).mean() < 1.05 * np.abs(peer - SINC).mean()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("width", [2.0, 4.0, 6.0])
def test_kernels_that_nearly_repeat_one_another_do_not_break_the_fit(width):
    inputs = np.random.default_rng(0).uniform(-3, 3, (150, 2))
    target = np.abs(inputs[:, 0]) + inputs[:, 1]
    assert np.std(fit_rvm(inputs, target, width).predict(inputs) - target) < 0.4


def test_the_weights_are_the_posterior_of_the_selected_bases():
    target, weights = generate_noisy_sinc(0), np.linspace(0.5, 2, len(LINE))
    rvm = fit_rvm(LINE, target, 3.0, sample_weight=weights)
    weighted = rvm.compute_basis(LINE).T * weights / rvm.noise_variance
    precision = np.diag(rvm.precisions) + weighted @ rvm.compute_basis(LINE)
    assert rvm.weights == pytest.approx(np.linalg.solve(precision, weighted @ target))


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_fit_does_not_depend_on_the_targets_scale(scale):
    plain, scaled = (fit_rvm(LINE, s * generate_noisy_sinc(1), 3.0) for s in (1, scale))
    assert scaled.predict(LINE) / scale == pytest.approx(plain.predict(LINE), abs=1e-6)


@pytest.mark.parametrize("level", [0.0, 7.0])
def test_a_constant_target_on_repeated_rows_is_learnt(level):
    inputs = np.repeat(LINE[::20], 4, axis=0)
    rvm = fit_rvm(inputs, np.full(len(inputs), level), 3.0)
    assert rvm.predict(LINE) == pytest.approx(level, abs=1e-3)


def test_a_target_without_noise_is_followed_closely():
    assert fit_rvm(LINE, SINC, 3.0).predict(LINE) == pytest.approx(SINC, abs=0.005)


def test_it_passes_check_estimator():
    reason = "a weight divides the noise variance, whereas a repeated row is also a candidate"
    expected_failures = {"check_sample_weight_equivalence_on_dense_data": reason}
    check_estimator(
        RelevanceVectorRegressor(), expected_failed_checks=expected_failures, on_skip=None
    )


def test_grid_search_selects_the_width_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), RelevanceVectorRegressor())
    grid = {"relevancevectorregressor__widths": [0.01, 0.5, 50]}
    search = GridSearchCV(pipeline, grid, cv=KFold(3, shuffle=True, random_state=0))
    assert list(search.fit(LINE, generate_noisy_sinc(0)).best_params_.values()) == [0.5]
