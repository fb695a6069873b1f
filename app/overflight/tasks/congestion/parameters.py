"""The contents of a congestion artifact."""

from dataclasses import dataclass

from overflight.estimators.inference.fuzzy_cmeans import FuzzyClusters
from overflight.schema.batch import Array
from overflight.tasks.congestion.methods import LevelClassifier


@dataclass(frozen=True)
class SegmentCapacity:
    segment: str | None  # None for the training rows without a segment
    capacity: float  # aircraft per 15 minutes
    basis: str  # declared or estimated


@dataclass(frozen=True)
class IndicatorStatistics:
    """Statistics of the training rows. Each array is (indicators,)."""

    mean: Array
    scale: Array
    minimum: Array
    maximum: Array

    def standardize(self, indicators: Array) -> Array:
        """Return the features for `indicators`. Both are (rows, indicators)."""
        return (indicators - self.mean) / self.scale


@dataclass(frozen=True)
class CongestionParameters:
    capacities: tuple[SegmentCapacity, ...]
    statistics: IndicatorStatistics
    reference_clusters: FuzzyClusters  # the paper's clustering, which agreement is measured against
    classifier: LevelClassifier
    level_fractions: Array  # of the training rows, (levels,)
    elbow_errors: tuple[float, ...]  # the mean squared error with 1, 2, 3... clusters
