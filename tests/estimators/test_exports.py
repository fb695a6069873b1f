"""The estimators that `overflight.estimators` exports."""

import pytest
from sklearn.base import BaseEstimator

from overflight import estimators


@pytest.mark.parametrize("name", estimators.__all__)
def test_each_export_is_a_scikit_learn_estimator(name):
    assert issubclass(getattr(estimators, name), BaseEstimator)
