from typing import NamedTuple

import numpy as np
import pytest
from sklearn.base import BaseEstimator

from overflight.estimators.observational import fit_members

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.uniform(0, 10, 2000), RNG.integers(2, size=2000)])
Y = X[:, 0].copy()


class RecordedFit(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    initial: "RecordedFit | None"
    prediction: float

    def predict(self, X):
        return np.full(len(X), self.prediction)


class RecordingRegressor(BaseEstimator):
    """Keeps its training rows, and predicts `constant` or else their mean."""

    def __init__(self, constant=None):
        self.constant = constant

    def fit(self, X, y, sample_weight, initial=None):
        self.parameters_ = RecordedFit(X, y, initial, self.constant or y.mean())
        return self


def fit_recorders(constants, round_count, max_samples=2000):
    members, rng = [RecordingRegressor(c) for c in constants], np.random.default_rng(1)
    return fit_members(members, X, Y, np.ones(len(Y)), round_count, max_samples, rng)


def test_each_member_starts_on_its_own_bootstrap_sample():
    first, second = fit_recorders([1, 1], 0, max_samples=500)
    assert len(first.X) == 500
    assert set(first.X[:, 0]) <= set(X[:, 0])
    assert not np.array_equal(first.X, second.X)


def test_virtual_rows_are_labelled_by_the_other_members_only():
    fit, *_ = fit_recorders([100.0, 2.0, 4.0], 1)
    assert np.array_equal(fit.y[:2000], fit.initial.y)
    assert set(fit.y[2000:]) == {3.0}


def test_only_continuous_features_are_jittered_and_they_stay_in_range():
    real, virtual = np.split(fit_recorders([1, 1], 1)[0].X, 2)
    assert np.array_equal(real[:, 1], virtual[:, 1])
    assert np.std(virtual[:, 0] - real[:, 0]) == pytest.approx(1, abs=0.1)
    assert 0 <= virtual[:, 0].min() < virtual[:, 0].max() <= 10


def test_observation_reduces_the_spread_of_the_members():
    before, after = ([f.prediction for f in fit_recorders([None] * 8, n, 10)] for n in (0, 3))
    assert np.std(after) < 0.6 * np.std(before)
