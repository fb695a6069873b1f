"""Robust scale, Huber weights and winsorisation.

Huber, "Robust Estimation of a Location Parameter" (1964).
"""

import numpy as np

from overflight.estimators.arrays import Array

SD_PER_MAD = 1.4826
MIN_SD = 1e-9
HUBER_SDS = 1.345
CLIP_SDS = 3.0
OUTLIER_SDS = 5.0
OUTLIER_WEIGHT = 0.02


def estimate_robust_sd(residuals: Array) -> float:
    """Return the standard deviation implied by the median size of zero-centred `residuals`."""
    return max(SD_PER_MAD * float(np.median(np.abs(residuals))), MIN_SD)


def compute_huber_weights(residuals: Array, threshold_sds: float = HUBER_SDS) -> Array:
    """Return weights in (0, 1], shape (rows,), with which least squares minimises Huber's loss."""
    threshold = threshold_sds * estimate_robust_sd(residuals)
    return threshold / np.maximum(np.abs(residuals), threshold)


def winsorize_residuals(
    residuals: Array,
    clip_sds: float = CLIP_SDS,
    outlier_sds: float = OUTLIER_SDS,
    scale: Array | float = 1.0,
) -> tuple[Array, Array]:
    """Clip zero-centred `residuals` to `clip_sds` robust standard deviations.

    `scale` is each row's relative standard deviation. Returns the clipped residuals and sample
    weights, both (rows,): `OUTLIER_WEIGHT` beyond `outlier_sds`, else 1.
    """
    sd = scale * estimate_robust_sd(residuals / scale)
    weights = np.where(np.abs(residuals) > outlier_sds * sd, OUTLIER_WEIGHT, 1.0)
    return np.clip(residuals, -clip_sds * sd, clip_sds * sd), weights
