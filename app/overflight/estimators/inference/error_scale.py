"""The fitted model of a prediction's standard deviation."""

from dataclasses import dataclass

import numpy as np

from overflight.estimators.arrays import Array
from overflight.estimators.inference.random_effects import RandomEffectsParameters

MIN_RELATIVE_SD = 0.5


@dataclass(frozen=True)
class ErrorScaleParameters:
    """A row's variance is (`sd` times its relative size) squared, plus its model variance."""

    sd: float
    relative_size: RandomEffectsParameters
    multiplier: float  # the half-width of a 90 % interval in standard deviations

    def predict_sd(self, X: Array, model_variance: Array) -> Array:
        """Return the standard deviation of each row's error, (rows,)."""
        sd = self.sd * np.maximum(self.relative_size.predict(X), MIN_RELATIVE_SD)
        return np.sqrt(sd * sd + model_variance)

    def predict_half_width(self, X: Array, model_variance: Array) -> Array:
        """Return the half-width of each row's 90 % interval, (rows,)."""
        return self.multiplier * self.predict_sd(X, model_variance)
