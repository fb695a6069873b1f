"""The paper's six noise bands, and the hyperparameters and thresholds of the rules task."""

from dataclasses import dataclass

import numpy as np

from overflight.estimators.belief_network.structure import OrdinalScale

MIN_LEVEL_DB, MIN_DURATION_S = 65, 10  # an event exceeds both
BANDS = ("A", "B", "C", "D", "E", "F")
BAND_SCALE = OrdinalScale(
    centers=np.array([71, 77.5, 82.5, 87.5, 92.5, 98]), edges=np.array([75.0, 80, 85, 90, 95])
)
BAND_FLOORS = {
    band: f"over {floor_db:g} dB"
    for band, floor_db in zip(BANDS, (MIN_LEVEL_DB, *BAND_SCALE.edges), strict=True)
}
BAND_RANGES = BAND_FLOORS | {
    band: f"{BAND_FLOORS[band]}, up to {edge_db:g}"
    for band, edge_db in zip(BANDS[:-1], BAND_SCALE.edges, strict=True)
}
BANDS_DESCRIPTION = "; ".join(f"{band} is {text}" for band, text in BAND_RANGES.items())


@dataclass(frozen=True)
class RulesConfig:
    min_event_count: int = 20  # per metric
    min_edge_effect_db: float = 0.5  # for an edge to the band from an attribute that is in no rule
    max_table_rows: int = 600_000  # combinations of states, each with six probabilities
    max_child_states: int = 100
    # Added to the effects of flight attributes when pooling: users request a common type or monitor
    # even if its level is average.
    flight_effect_floor_db: float = 2.0
    min_validation_events: int = 100  # for selecting child nodes
    max_validation_events: int = 20_000
    min_log_loss_gain: float = 0.005  # of a child node
    min_match_count: int = 10  # a response with fewer matching training events has a warning


CONFIG = RulesConfig()
