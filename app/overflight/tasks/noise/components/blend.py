"""The default method's candidates, and why their blend never rises with distance.

The correction to Doc 29 is random effects, plus a weighted sum of each candidate's deviation from
them. The weights are non-negative, sum to at most 1 and do not depend on the geometry. So the blend
falls with distance if every candidate does, and each is fitted under that constraint.

Moving away raises log10 distance by some d and the obliquity by 0 to d, and Doc 29 falls by at
least 12 d dB. The slope limits below sum to those 12 dB, and the trees may not rise at all. Outside
the training range `log_distance` is constant, which leaves room to fade the correction out. What
remains is Doc 29's installation effect: up to 0.4 dB more to the side of a wing than under it.
"""

from typing import NamedTuple

import numpy as np

from overflight.errors import Message
from overflight.estimators.inference.random_effects import RandomEffectsParameters
from overflight.schema.batch import Array, Mask
from overflight.tasks.noise.config import CONFIG
from overflight.tasks.noise.features import REQUEST_COLUMNS, Features
from overflight.tasks.noise.parameters import BlendParameters, TrainingCoverage
from overflight.tasks.noise.site_geometry import TYPICAL_LOSS_DB

# "trees" are fitted to the residual of the random effects, and "level_trees" to the level.
CANDIDATES = ("surfaces", "networks", "trees", "level_trees", "group_mean")
PRIOR_WEIGHTS = np.array([0.05, 0.15, 0.4, 0.35, 0.0])
# Trees and networks cannot learn from a few rows. These weights count half at `SMALL_ROW_COUNT`.
SMALL_SAMPLE_WEIGHTS, SMALL_ROW_COUNT = np.array([0.0, 0.0, 0.0, 0.0, 0.4]), 300

# The greatest slopes in dB per decade of (distance, obliquity).
OPERATION_SLOPES_DB, SITE_SLOPES_DB, MEMBER_SLOPES_DB = (3.0, 1.5), (3.0, 1.5), (2.0, 1.0)
# Per decade outside the range. A correction that flattens the curve may fade at any rate.
FADE_DB, FLATTENING_FADE_DB = 6.0, 24.0
# The fraction of the random effects' level that the last three candidates learn again. Trees that
# may not rise with distance could never flatten the curve if it were 0.
RELEARNT_FRACTIONS = np.array([0.5, 1.0, 1.0])
METRIC_OFFSETS_DB = np.array([0.0, 0.0, 10.0])  # align LAmax, so that the metrics can share splits


class Candidates(NamedTuple):
    """A method's corrections to Doc 29."""

    base_db: Array  # (events,)
    deviations_db: Array  # (events, candidates): from `base_db`
    variance: Array  # (events,): of `base_db`
    warnings: dict[Message, Mask]


def compute_prior_weights(row_count: int) -> Array:
    """Return the weights of `CANDIDATES` before any validation, for `row_count` training rows."""
    small_fraction = SMALL_ROW_COUNT / (SMALL_ROW_COUNT + row_count)
    return PRIOR_WEIGHTS + small_fraction * (SMALL_SAMPLE_WEIGHTS - PRIOR_WEIGHTS)


def predict_candidates(
    blend: BlendParameters, coverage: TrainingCoverage, features: Features, is_needed: Mask
) -> Candidates:
    """Return the corrections. A candidate's is undefined unless it `is_needed`, (candidates,)."""
    X, events = features.X, features.events
    base_db, variance = apply_effects(blend.effects, blend.effect_groups, features)
    deviations = np.zeros((len(CANDIDATES), len(X)))
    scores = blend.standardizer.transform(X) if is_needed[0] or is_needed[1] else X
    members = blend.members.surfaces, blend.members.networks
    models = *members, blend.residual_trees, blend.level_trees, blend.group_mean
    for index, model in enumerate(models):
        if model is not None and is_needed[index]:
            deviations[index] = model.predict(scores if index < len(members) else X)
    # The last three are flat outside the training range, so they get a typical slope there.
    level_db = features.physics_db + base_db + METRIC_OFFSETS_DB[events.metric]
    level_db += TYPICAL_LOSS_DB * features.excess_decades
    deviations[len(members) :] -= RELEARNT_FRACTIONS[:, None] * level_db
    # They also learn a monitor's background and trigger threshold, which hold for no other
    # location, type or metric. So their weight follows the number of such training events.
    aircraft_type, operation = events.approach[:2]
    count = np.minimum(
        coverage.metric_counts[events.monitor, operation, events.requested_metric],
        coverage.type_counts[aircraft_type, operation],
    )
    if coverage.geometry_range is None:
        count *= ~events.has_distance
    deviations[len(members) :] *= count / (count + CONFIG.half_support_events)
    return Candidates(base_db, deviations.T, variance, {})


def apply_effects(
    effects: RandomEffectsParameters, effect_groups: Array, features: Features
) -> tuple[Array, Array]:
    """Return the effects' correction and its variance, and fill `EFFECT_COLUMNS` in X."""
    base_db, contributions, variance = effects.predict_terms(features.X)
    features.X.T[len(REQUEST_COLUMNS) :] = effect_groups @ contributions
    return base_db, variance


def fade_correction(correction_db: Array, excess_decades: Array) -> Array:
    """Return `correction_db`, moved towards 0 for events outside the training range."""
    if not np.count_nonzero(excess_decades):
        return correction_db
    limits = -FADE_DB * excess_decades, FLATTENING_FADE_DB * excess_decades
    return correction_db - correction_db.clip(np.minimum(*limits), np.maximum(*limits))
