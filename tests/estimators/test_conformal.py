import numpy as np
import pytest
from mapie.regression import SplitConformalRegressor
from sklearn.linear_model import LinearRegression

from overflight.estimators.conformal import compute_conformal_quantile


@pytest.mark.parametrize("row_count", [19, 20, 57, 99, 500])
@pytest.mark.parametrize("coverage", [0.8, 0.9])
def test_quantile_equals_mapies(row_count, coverage):
    rng = np.random.default_rng(row_count)
    x = rng.normal(size=(row_count + 50, 2))
    y = x.sum(axis=1) + rng.standard_t(3, len(x))
    model = LinearRegression().fit(x[:50], y[:50])
    oracle = SplitConformalRegressor(model, confidence_level=coverage).conformalize(x[50:], y[50:])
    centre, bounds = oracle.predict_interval(x[:1])
    actual = compute_conformal_quantile(y[50:] - model.predict(x[50:]), coverage=coverage)
    assert actual == pytest.approx(bounds[0, 1, 0] - centre[0])


def test_scaling_by_scale_covers_narrow_and_wide_rows_alike():
    scale = np.tile([1.0, 5.0], 4000)
    held_out, test = np.random.default_rng(0).normal(0, scale, (2, 8000))
    covered = np.abs(test) <= compute_conformal_quantile(held_out / scale) * scale
    assert covered.reshape(-1, 2).mean(axis=0) == pytest.approx([0.9, 0.9], abs=0.02)


@pytest.mark.parametrize("row_count", [2, 4, 8])
def test_too_few_rows_give_a_finite_width_that_nearly_covers(row_count):
    draws = np.random.default_rng(row_count).normal(size=(2000, row_count + 1))
    widths = np.array([compute_conformal_quantile(draw[1:]) for draw in draws])
    assert np.isfinite(widths).all()
    assert 0.8 < np.mean(np.abs(draws[:, 0]) <= widths) < 0.93


def test_rows_with_no_residual_are_ignored():
    assert compute_conformal_quantile(np.append(np.arange(1.0, 20), np.nan)) == 18
    with pytest.raises(ValueError, match="at least 1"):
        compute_conformal_quantile(np.array([np.nan]))
