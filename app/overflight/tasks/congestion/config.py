"""The hyperparameters and thresholds of the congestion model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CongestionConfig:
    level_count: int = 4
    min_training_rows: int = 16
    max_classifier_rows: int = 50_000  # enough to learn the three boundaries between levels
    min_scale: float = 1e-4  # so that standardising does not amplify a near-constant indicator
    min_variance: float = 0.01  # of a standardised indicator within a level
    capacity_percentile: float = 95  # of the flow, for a segment with no declared capacity
    # A value is an outlier above `outlier_factor` times this percentile of the positive values.
    busy_percentile: float = 90
    outlier_factor: int = 10
    # Lower bounds of that percentile for flow, density, saturation and proximity, so that one
    # trunk route among quiet segments is not an outlier.
    min_busy_values: tuple[float, ...] = (3, 1.5, 0.5, 0.1)


CONFIG = CongestionConfig()
