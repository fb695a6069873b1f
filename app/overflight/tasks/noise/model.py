"""The noise model: Doc 29, plus a correction if it was trained on measurements."""

from typing import Any, NamedTuple

import numpy as np

from overflight.aviation.acoustics.fields import METRICS
from overflight.aviation.acoustics.plausibility import find_request_warnings
from overflight.aviation.acoustics.single_event import compute_levels
from overflight.errors import Message
from overflight.estimators.conformal import NORMAL_90
from overflight.schema.batch import Array, Mask, RecordBatch
from overflight.schema.validation import RowError, find_unknown_names
from overflight.tasks.base import Prediction
from overflight.tasks.noise import uncertainty
from overflight.tasks.noise.components.blend import Candidates
from overflight.tasks.noise.config import CONFIG
from overflight.tasks.noise.features import EventEncoder, Features
from overflight.tasks.noise.methods import METHODS
from overflight.tasks.noise.parameters import LearnedParameters, NoiseParameters
from overflight.tasks.scoring import predict_in_chunks

CHUNK_ROWS = 8192  # enough to amortise each call to numpy, in a few megabytes
UNKNOWN_TYPE = Message(
    "unknown_aircraft_type", "is not an ICAO type that the measurements or Doc 29's tables know"
)
UNKNOWN_MONITOR = Message(
    "unknown_monitor", "is not known to this model, so distance_m and height_m are needed"
)


class Estimate(NamedTuple):
    level_db: Array
    half_width_db: Array  # of the 90 % interval
    warnings: dict[Message, Mask]


class LearnedCorrection:
    """The part of a model that is fitted to measurements."""

    def __init__(self, method: str, encoder: EventEncoder, learned: LearnedParameters) -> None:
        self.method, self.parameters, self._encoder = METHODS[method], learned, encoder
        self._assessor = uncertainty.NoveltyAssessor(encoder, learned)
        self._has_weight = learned.blend_weights[encoder.parameters.source_metrics].sum(axis=0) > 0

    def predict_candidates(
        self, requests: RecordBatch, *, skip_unweighted: bool = False
    ) -> tuple[Features, Candidates]:
        """Return the features, and the candidates with every variance and warning."""
        features, learned = self._encoder.compute_features(requests), self.parameters
        is_needed = self._has_weight if skip_unweighted else np.ones_like(self._has_weight)
        base_db, deviations_db, variance, warnings = self.method.predict_candidates(
            learned.correction, learned.coverage, features, is_needed
        )
        novelty_variance, novelty_warnings = self._assessor.assess_requests(requests, features)
        return features, Candidates(
            base_db, deviations_db, variance + novelty_variance, warnings | novelty_warnings
        )

    def blend_candidates(
        self, features: Features, candidates: Candidates, weights: Array | None = None
    ) -> Array:
        """Return the levels in dB for `weights` (metrics, candidates), or the fitted weights."""
        weights = self.parameters.blend_weights if weights is None else weights
        deviation_db = np.vecdot(candidates.deviations_db, weights[features.events.metric])
        return features.requested_physics_db + self.method.fade_correction(
            candidates.base_db + deviation_db, features.excess_decades
        )

    def estimate_levels(self, requests: RecordBatch) -> Estimate:
        """Return the levels with their intervals and warnings. It needs a calibrated model."""
        features, candidates = self.predict_candidates(requests, skip_unweighted=True)
        assert self.parameters.error_scale
        half_width = self.parameters.error_scale.predict_half_width(features.X, candidates.variance)
        return Estimate(
            self.blend_candidates(features, candidates), half_width, candidates.warnings
        )


class NoiseModel:
    def __init__(self, parameters: NoiseParameters) -> None:
        self.parameters, self.encoder = parameters, EventEncoder(parameters.encoder)
        types = parameters.encoder.names["aircraft_type"]
        self._type_variances = uncertainty.compute_type_variances(types)
        self.correction = None
        if parameters.learned:
            self.correction = LearnedCorrection(parameters.method, self.encoder, parameters.learned)

    def validate_requests(self, rows: RecordBatch) -> list[RowError]:
        """Return an error for each unknown type, and each unknown monitor with no geometry."""
        codes = self.encoder.codes
        errors = find_unknown_names(rows, "aircraft_type", codes["aircraft_type"], UNKNOWN_TYPE)
        if np.count_nonzero(unlocated := np.isnan(rows["distance_m"] + rows["height_m"])):
            monitors = codes["monitor"]
            errors += find_unknown_names(rows, "monitor", monitors, UNKNOWN_MONITOR, unlocated)
        return errors

    def predict(self, rows: RecordBatch) -> Prediction:
        """Return each request's metric, level and 90 % interval in dB."""
        return predict_in_chunks(self._predict_chunk, rows, CHUNK_ROWS)

    def describe(self) -> dict[str, Any]:
        """Return the method, the known names and, for the most measured metric, the weights."""
        names, facts = self.parameters.encoder.names, dict[str, Any](method=self.parameters.method)
        if self.correction:
            learned, candidates = self.correction.parameters, self.correction.method.candidates
            event_counts = learned.coverage.metric_counts.sum(axis=(0, 1))
            facts["measured_metrics"] = [METRICS[code] for code in np.flatnonzero(event_counts)]
            if learned.correction.kind == "blend":
                weights = learned.blend_weights[event_counts.argmax()].round(2).tolist()
                facts["rounds"] = CONFIG.round_count
                facts["shares"] = dict(zip(candidates, weights, strict=True))
                facts["down_weighted_events"] = len(learned.correction.outlier_rows)
        return facts | {
            "monitors": sorted(names["monitor"]),
            "runways": sorted(names["runway"]),
            "aircraft_types": names["aircraft_type"],
        }

    def _predict_chunk(self, rows: RecordBatch) -> Prediction:
        estimate = self.correction.estimate_levels if self.correction else self._estimate_physics
        level_db, half_width_db, warnings = estimate(rows)
        columns = {
            "metric": rows["metric"],
            "level_db": level_db,
            "lower_db": level_db - half_width_db,
            "upper_db": level_db + half_width_db,
        }
        return Prediction(columns, warnings | find_request_warnings(rows))

    def _estimate_physics(self, requests: RecordBatch) -> Estimate:
        events = self.encoder.encode_events(requests)
        approach, metric = events.approach, events.requested_metric
        variance = uncertainty.compute_physics_variance(approach.distance_m, metric)
        return Estimate(
            compute_levels(self.parameters.encoder.tables, approach, metric).total_db,
            np.sqrt(variance + self._type_variances[approach.aircraft_type]) * NORMAL_90,
            {uncertainty.SUBSTITUTE_TYPE: self.encoder.is_substitute[approach.aircraft_type]},
        )
