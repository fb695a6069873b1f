"""The fitted parameters of space-fitting surfaces, and their scoring."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from overflight.estimators.arrays import Array


@dataclass(frozen=True)
class SurfaceParameters:
    """The sum of several surfaces over the first `feature_count` features.

    With z = (features, 1), a surface is z'Qz / z'Nz + z'Lz / sqrt(z'Nz). So one matrix product
    with the pairwise products of z evaluates all surfaces.
    """

    feature_count: int
    forms: Array  # (3, surfaces, (feature_count + 1) ** 2): N, L and Q, flattened
    intercept: float

    def predict(self, X: Array) -> Array:
        """Return the predictions, (rows,), for finite X (rows, `feature_count` or more)."""
        z = np.ones((self.feature_count + 1, len(X)))  # numpy is fastest with the long axis last
        z[:-1] = X.T[: self.feature_count]
        squared_norm, linear, quadratic = self.forms @ (z[:, None] * z).reshape(-1, len(X))
        surfaces = (quadratic + linear * np.sqrt(squared_norm)) / squared_norm
        return np.add.reduce(surfaces) + self.intercept


def average_surfaces(surfaces: Sequence[SurfaceParameters]) -> SurfaceParameters:
    """Return parameters that predict the mean of `surfaces`, which span the same features."""
    forms = np.concatenate([surface.forms for surface in surfaces], axis=1)
    forms[1:] /= len(surfaces)
    intercept = float(np.mean([surface.intercept for surface in surfaces]))
    return SurfaceParameters(surfaces[0].feature_count, forms, intercept)
