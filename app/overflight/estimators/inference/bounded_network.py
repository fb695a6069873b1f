"""The fitted parameters of a tanh network with bounded slopes, and their scoring."""

from dataclasses import dataclass

import numpy as np

from overflight.estimators.arrays import Array


@dataclass(frozen=True)
class NetworkParameters:
    """One tanh layer plus a linear term. The mean of several networks is one wider network."""

    hidden_weights: Array  # (features, units)
    hidden_biases: Array  # (units,)
    output_weights: Array  # (units,)
    linear_weights: Array  # (features,)
    intercept: float

    def predict(self, X: Array) -> Array:
        """Return the predictions, (rows,), for finite X (rows, features)."""
        hidden = np.tanh((X @ self.hidden_weights + self.hidden_biases).astype(np.float32))
        return np.vecdot(hidden, self.output_weights) + X @ self.linear_weights + self.intercept
