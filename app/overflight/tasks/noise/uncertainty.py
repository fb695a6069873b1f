"""The variances and warnings that are known before the level is: a rare type, a missing field.

`ErrorScaleParameters` add the scatter of held-out errors to them, and give the 90 % interval.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from overflight.aviation.acoustics.anp import load_fleet
from overflight.aviation.acoustics.fields import METRICS, OPERATIONS
from overflight.errors import Message
from overflight.estimators.inference.random_effects import build_term
from overflight.schema.batch import Array, Mask, RecordBatch
from overflight.tasks.noise.cleaning import TrainingSet
from overflight.tasks.noise.features import COLUMNS, MAX_NAME_COUNTS, EventEncoder, Features
from overflight.tasks.noise.parameters import LearnedParameters, TrainingCoverage
from overflight.tasks.noise.site_geometry import TYPICAL_LOSS_DB

# The error of the physics alone, by distance. From 160 m to 4 km it follows the events that
# `ABSORPTION_SHARES` was fitted to. Outside, and for EPNL, it is a judgement.
PHYSICS_LOG_DISTANCES = np.log10([1, 100, 600, 2000, 4000, 50_000])
PHYSICS_SD_DB = np.array([6.0, 2.0, 2.0, 2.7, 3.6, 10.0])
PHYSICS_SD_BY_METRIC = np.array([1.25, 1.0, 1.35])
# How far a type may be from its substitute in the ANP database, until it has been measured.
SIMILARITY_SD_DB = {"listed": 1.0, "same": 1.0, "family": 1.5, "class": 3.0, "helicopter": 5.0}
UNKNOWN_TYPE_SD_DB = 8.0
UNSEEN_SITE_SD_DB = 1.5  # besides the variance between the measured sites
UNSEEN_RUNWAY_SD_DB = 9.0  # with no distance, the runway decides where the aircraft passes
MISSING_HEIGHT_SD_DB = 1.0
CARRIED_SD_DB = 2.0  # of one metric's correction applied to another

RARE_ROW_COUNT = 10
CONDITIONS = ("speed_mps", "wind_speed_mps", "temperature_c", "rain")
CONDITION_MARGIN = 0.25  # of the measured range: a little more wind than before is not novel
WARNING_DECADES = 0.02
PHYSICS_DECADES = 0.3  # this far outside the measured geometry, the physics' variance applies
# Numeric fields whose absence adds a measured variance. A missing name's is in the random effects.
WIDENING_FIELDS = (*CONDITIONS, "wind_direction_deg", "time", "mtow_kg")

_build_term = partial(build_term, COLUMNS)
ERROR_SCALE_TERMS = (
    _build_term("metric"),
    _build_term("aircraft_type"),
    _build_term("monitor"),
    _build_term("monitor", "operation", "metric"),
    _build_term("operation", slope="log_distance", penalty=5.0),
)

SUBSTITUTE_TYPE = Message(
    "substitute_type",
    "aircraft_type has no noise curves of its own: those of a similar aircraft are substituted",
)
UNMEASURED_TYPE = Message(
    "unmeasured_type", "aircraft_type was not measured in this operation: the level rests on Doc 29"
)
RARE_TYPE = Message(
    "rare_type",
    "aircraft_type was measured fewer than {count} times in this operation",
    count=RARE_ROW_COUNT,
)
RARE_SITE = Message(
    "rare_site",
    "monitor measured fewer than {count} events of this operation",
    count=RARE_ROW_COUNT,
)
UNMEASURED_METRIC = Message(
    "unmeasured_metric", "this metric was not measured: the correction is carried over from another"
)
UNMEASURED_SITE_METRIC = Message(
    "unmeasured_site_metric", "monitor did not measure this metric: its correction is carried over"
)
UNMEASURED_DISTANCE = Message(
    "unmeasured_distance", "no distance_m was measured: its effect rests on Doc 29"
)
NEW_NAMES = {
    name: Message("new_name", "{field} is new to the model, and is treated as missing", field=name)
    for name in MAX_NAME_COUNTS
}
EXTRAPOLATED_CONDITIONS = [
    Message("extrapolated_condition", "{field} is outside the measured range", field=name)
    for name in CONDITIONS
]
EXTRAPOLATED_GEOMETRY = [
    Message(
        "extrapolated_geometry",
        "{field} is outside the measured range: the level is extrapolated with Doc 29",
        field=name,
    )
    for name in ("distance_m", "height_m")
]


def compute_physics_variance(distance_m: Array, metric: Array) -> Array:
    """Return the variance of Doc 29's error in dB², (events,), besides that of the type."""
    sd_db = np.interp(np.log10(distance_m), PHYSICS_LOG_DISTANCES, PHYSICS_SD_DB)
    return (sd_db * PHYSICS_SD_BY_METRIC[metric]) ** 2


def compute_type_variances(types: Sequence[str]) -> Array:
    """Return the variance in dB² of each unmeasured type's difference from its noise curves."""
    fleet = load_fleet()
    return np.square(
        [SIMILARITY_SD_DB[fleet[t].similarity] if t in fleet else UNKNOWN_TYPE_SD_DB for t in types]
    )


def compute_training_coverage(training_set: TrainingSet) -> TrainingCoverage:
    """Return the counts and ranges of the original events in `training_set`."""
    encoder, features = training_set.encoder.parameters, training_set.features
    events, is_primary = features.events, training_set.is_primary
    site = events.monitor, events.approach.operation

    def count_events(shape: tuple[int, ...], mask: Mask, *codes: Array) -> Array:
        counts = np.zeros(shape)
        np.add.at(counts, tuple(column[mask] for column in codes), 1)
        return counts

    runway_counts = count_events(encoder.site_geometry.shape[:3], is_primary, *site, events.runway)
    runway_counts[..., -1] = runway_counts.sum(axis=-1)
    type_shape = len(encoder.names["aircraft_type"]), len(OPERATIONS)
    metric_shape = *runway_counts.shape[:2], len(METRICS)
    conditions = np.array([training_set.requests[name][is_primary] for name in CONDITIONS])
    low, high = np.fmin.reduce(conditions, axis=1), np.fmax.reduce(conditions, axis=1)
    margin = CONDITION_MARGIN * (high - low)
    geometry_range = None
    if encoder.log_distance_range is not None:
        log_geometry = features.log_geometry[:, is_primary & events.has_distance]
        geometry_range = np.quantile(log_geometry, [0, 1], axis=1)[..., None]
    return TrainingCoverage(
        type_counts=count_events(type_shape, is_primary, *events.approach[:2]),
        runway_counts=runway_counts,
        metric_counts=count_events(metric_shape, training_set.is_original, *site, events.metric),
        geometry_range=geometry_range,
        condition_range=np.array([low - margin, high + margin])[..., None],
    )


class NoveltyAssessor:
    """Compares requests with the training rows. It tabulates what depends only on the codes."""

    def __init__(self, encoder: EventEncoder, learned: LearnedParameters) -> None:
        names, coverage = encoder.parameters.names, learned.coverage
        self._coverage, self._missing_variances = coverage, learned.missing_field_variances
        self._named_fields = [field for field in NEW_NAMES if names[field]]
        type_counts = coverage.type_counts.sum(axis=1)
        self._type_variances = compute_type_variances(names["aircraft_type"]) / (1 + type_counts)
        self._is_substitute = encoder.is_substitute & (type_counts < RARE_ROW_COUNT)
        self._is_new_operation = np.where(coverage.type_counts.any(axis=0), 0.0, 1.0)
        site_counts = coverage.runway_counts[..., -1]
        is_known = np.arange(len(site_counts))[:, None] < len(names["monitor"])
        self._site_variances = is_known.any() * UNSEEN_SITE_SD_DB**2 / (1 + site_counts * is_known)
        self._is_rare_site = is_known & (site_counts < RARE_ROW_COUNT)
        is_measured = coverage.metric_counts.any(axis=1)
        self._is_unmeasured_at_site = is_known & ~is_measured & is_measured.any(axis=0)

    def assess_requests(
        self, requests: RecordBatch, features: Features
    ) -> tuple[Array, dict[Message, Mask]]:
        """Return the variance in dB², (requests,), and the requests that each warning is for."""
        events, coverage = features.events, self._coverage
        aircraft_type, operation = events.approach[:2]
        monitor, metric = events.monitor, events.requested_metric
        type_count = coverage.type_counts[aircraft_type, operation]
        is_unmeasured, is_carried = type_count == 0, events.metric != metric
        warnings = {
            SUBSTITUTE_TYPE: self._is_substitute[aircraft_type],
            UNMEASURED_TYPE: is_unmeasured,
            RARE_TYPE: (type_count < RARE_ROW_COUNT) ^ is_unmeasured,
            UNMEASURED_METRIC: is_carried,
        }
        for field in self._named_fields:
            if np.count_nonzero(is_unknown := features.get_column(field) < 0):
                warnings[NEW_NAMES[field]] = is_unknown & requests.is_present(field)
        warnings[RARE_SITE] = self._is_rare_site[monitor, operation]
        warnings[UNMEASURED_SITE_METRIC] = self._is_unmeasured_at_site[monitor, metric]

        values = np.array([requests[name] for name in WIDENING_FIELDS])
        variance = self._missing_variances @ np.isnan(values) + CARRIED_SD_DB**2 * is_carried
        variance += self._type_variances[aircraft_type] + self._site_variances[monitor, operation]
        if np.count_nonzero(np.isnan(requests["distance_m"] + requests["height_m"])):
            runway_count = coverage.runway_counts[monitor, operation, events.runway]
            variance += np.where(
                events.has_distance,
                MISSING_HEIGHT_SD_DB**2 * np.isnan(requests["height_m"]),
                TYPICAL_LOSS_DB**2 * events.site_geometry[2]
                + (UNSEEN_RUNWAY_SD_DB / (1 + runway_count)) ** 2,
            )

        # The fraction of the physics' own variance that applies, up to all of it.
        novelty = self._is_new_operation[operation]
        (low, high), conditions = coverage.condition_range, values[: len(CONDITIONS)]
        if np.count_nonzero(is_outside := (conditions < low) | (conditions > high)):
            warnings |= zip(EXTRAPOLATED_CONDITIONS, is_outside, strict=True)
            novelty += is_outside.mean(axis=0)
        if coverage.geometry_range is None:
            warnings[UNMEASURED_DISTANCE] = events.has_distance
            novelty += events.has_distance
        else:
            (low, high), log_geometry = coverage.geometry_range, features.log_geometry
            decades = np.maximum(np.maximum(low - log_geometry, log_geometry - high), 0.0)
            if np.count_nonzero(decades):
                warnings |= zip(EXTRAPOLATED_GEOMETRY, decades > WARNING_DECADES, strict=True)
                novelty += decades.sum(axis=0) / PHYSICS_DECADES
        if np.count_nonzero(novelty):
            physics_variance = compute_physics_variance(events.approach.distance_m, metric)
            variance += np.minimum(novelty, 1.0) * physics_variance
        return variance, warnings
