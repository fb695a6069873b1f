import numpy as np
import pytest

from overflight.tasks.forecast.components.linear_forecaster import LinearForecaster, fit_moments


@pytest.mark.parametrize("present", [range(11), [0, 1, 2], [1, 9]])
def test_any_subset_of_summaries_matches_least_squares(present):
    rng, present = np.random.default_rng(0), list(present)
    x = rng.normal(size=(100_000, 11)) + rng.normal(size=(100_000, 1))
    y = x[:, :3] @ [0.6, 0.3, -0.2] + rng.normal(size=len(x))
    moments = fit_moments(x.T[:, :, None], y[:, None], np.array([1]))
    partial = np.full((11, 20, 1), np.nan)
    partial[present, :, 0] = x[:20, present].T
    model = LinearForecaster(np.tile(moments, (1, 24, 1, 1)), steps_per_day=24)

    forecast, error_scale = model.predict(partial, np.zeros(20, int), np.ones((20, 1), int))

    weights, (squares,), *_ = np.linalg.lstsq(x[:, present], y)
    np.testing.assert_allclose(forecast[:, 0], x[:20, present] @ weights, atol=0.02)
    np.testing.assert_allclose(error_scale, np.sqrt(squares / len(x)), rtol=0.01)
