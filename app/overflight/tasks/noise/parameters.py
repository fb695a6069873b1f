"""Everything that a noise artifact holds.

A category's code is its index in `EncoderParameters.names`, or -1 if it is missing or unknown. So a
table with an axis of "monitors + 1" keeps the unknown monitor last. A site is a monitor and an
operation.
"""

from dataclasses import dataclass
from typing import Literal

from overflight.aviation.acoustics.single_event import SingleEventTables
from overflight.estimators.arrays import Array
from overflight.estimators.inference.error_scale import ErrorScaleParameters
from overflight.estimators.inference.observational import ObservationalParameters
from overflight.estimators.inference.random_effects import RandomEffectsParameters
from overflight.estimators.inference.tree_ensemble import TreeEnsemble
from overflight.estimators.preprocessing import Standardizer


@dataclass(frozen=True)
class EncoderParameters:
    """What converts requests to features, including Doc 29's levels."""

    names: dict[str, list[str]]  # by categorical field
    tables: SingleEventTables
    # (monitors + 1, operations, runways + 1, 3): see `site_geometry`
    site_geometry: Array
    source_metrics: Array  # (metrics,): the metric itself if it was measured, else the nearest
    log_mtow_by_type: Array  # (types,): the mean of ln(mtow_kg), or NaN
    log_distance_range: tuple[float, float] | None  # log10 of metres; None if not measured
    utc_offset_s: float
    duration_days: float  # of the training rows


@dataclass(frozen=True)
class TrainingCoverage:
    """What the training rows covered, and so how novel a request is."""

    type_counts: Array  # rows, (types, operations)
    runway_counts: Array  # rows, (monitors + 1, operations, runways + 1); the last is the total
    metric_counts: Array  # events, (monitors + 1, operations, metrics)
    geometry_range: Array | None  # (2, 2, 1): the bounds of log distance and log height
    condition_range: Array  # (2, conditions, 1): the bounds of `uncertainty.CONDITIONS`


@dataclass(frozen=True)
class BlendParameters:
    """The default method: random effects, and the candidates that are blended with them."""

    effects: RandomEffectsParameters
    effect_groups: Array  # (effect columns, terms): the terms that each such feature sums
    standardizer: Standardizer  # of the surfaces' and networks' features
    members: ObservationalParameters
    residual_trees: TreeEnsemble
    level_trees: TreeEnsemble
    group_mean: RandomEffectsParameters
    outlier_rows: Array  # indices of the down-weighted training rows, largest residual first
    kind: Literal["blend"] = "blend"


@dataclass(frozen=True)
class TypeModel:
    """The paper's model of one aircraft type and metric."""

    group: int  # see `components.per_type_ensemble`
    standardizer: Standardizer
    feature_means: Array  # replace missing values
    members: ObservationalParameters


@dataclass(frozen=True)
class PerTypeParameters:
    models: tuple[TypeModel, ...]
    kind: Literal["per_type"] = "per_type"


@dataclass(frozen=True)
class LearnedParameters:
    coverage: TrainingCoverage
    correction: BlendParameters | PerTypeParameters
    blend_weights: Array  # (metrics, the method's candidates)
    missing_field_variances: Array  # dB², one for each of `uncertainty.WIDENING_FIELDS`
    error_scale: ErrorScaleParameters | None = None  # None until the intervals are calibrated


@dataclass(frozen=True)
class NoiseParameters:
    method: str  # a key of `METHODS`, or "physics" if `learned` is None
    encoder: EncoderParameters
    learned: LearnedParameters | None = None
