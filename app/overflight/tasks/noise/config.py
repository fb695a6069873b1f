"""The noise model's hyperparameters. They are the same for every file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NoiseConfig:
    min_rows: int = 12
    # Each stage's row limit bounds time and memory. An "event" is one measured level.
    max_rows: int = 300_000
    max_validation_rows: int = 8000  # of each fold
    max_effect_events: int = 50_000
    max_level_tree_events: int = 100_000
    max_member_events: int = 30_000

    # Weights halve with age, down to a floor that retains rare types and other seasons.
    half_life_days: float = 30.0
    min_recency_weight: float = 0.2
    # Copies of events with optional fields masked teach the model what a missing value means.
    masked_fraction: float = 0.15
    min_masked_events: int = 500
    masked_weight: float = 0.3

    # Thresholds in robust standard deviations.
    huber_sds: float = 2.0
    leverage_sds: float = 2.0  # of a distance from its site's typical one
    clip_sds: float = 3.0
    outlier_sds: float = 6.0

    # The paper's members of the default ensemble.
    surface_count: int = 9
    network_count: int = 10
    round_count: int = 1
    surface_alpha: float = 0.03
    network_alpha: float = 3.0
    network_iterations: int = 30

    # With this many events of a site or a type, the trees and the group mean have half weight.
    half_support_events: float = 2.0
    min_blend_weight: float = 0.02  # a candidate below this is not evaluated at all
    prior_sd_db: float = 2.5  # of the errors, before any has been observed


CONFIG = NoiseConfig()
