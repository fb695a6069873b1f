"""Prediction of a congestion level from the four indicators."""

from typing import Any

import numpy as np

from overflight.errors import Message
from overflight.schema.batch import RecordBatch
from overflight.schema.validation import RowError, build_row_errors, find_unknown_names
from overflight.tasks.base import Prediction
from overflight.tasks.congestion.features import CapacityTable, stack_indicators
from overflight.tasks.congestion.parameters import CongestionParameters
from overflight.tasks.congestion.schema import INDICATORS, LABELS
from overflight.tasks.congestion.uncertainty import ESTIMATED_CAPACITY, TrainingRange

_LABELS = np.array(LABELS, dtype=object)
_UNKNOWN_SEGMENT = Message(
    "unknown_segment",
    "has no capacity in this model: give saturation or capacity, or a segment that it knows",
)
_MISSING_SATURATION = Message(
    "missing_saturation", "is missing: give it, or a segment that the model knows"
)


class CongestionModel:
    def __init__(self, parameters: CongestionParameters) -> None:
        self.parameters = parameters
        self.capacities = CapacityTable(parameters.capacities)
        self._training_range = TrainingRange(parameters.statistics)

    def validate_requests(self, rows: RecordBatch) -> list[RowError]:
        """Return an error for each row with no saturation, no capacity and no known segment."""
        needs_capacity = np.isnan(rows["saturation"]) & np.isnan(rows["capacity"])
        segments = self.capacities.segments
        if segments.issuperset(rows["segment"][needs_capacity].tolist()):
            return []
        names = {name for name in segments if name is not None}
        errors = find_unknown_names(rows, "segment", names, _UNKNOWN_SEGMENT, needs_capacity)
        if None not in segments:
            is_unnamed = needs_capacity & ~rows.is_present("segment")
            errors += build_row_errors(is_unnamed, rows, "saturation", _MISSING_SATURATION)
        return sorted(errors, key=lambda error: error.row)

    def predict(self, rows: RecordBatch) -> Prediction:
        """Return each row's `level` (1 to 4), `label` and `probabilities`, (rows, levels)."""
        warnings = {}
        is_derived = np.isnan(rows["saturation"])
        if np.count_nonzero(is_derived):
            capacity, codes = self.capacities.resolve_capacities(rows)
            saturation = np.where(is_derived, rows["flow"] / capacity, rows["saturation"])
            rows = rows.replace(saturation=saturation)
            uses_table = is_derived & np.isnan(rows["capacity"])
            warnings[ESTIMATED_CAPACITY] = uses_table & self.capacities.is_estimated[codes]
        indicators = stack_indicators(rows)
        warnings |= self._training_range.find_warnings(indicators)

        features = self.parameters.statistics.standardize(indicators)
        probabilities = np.ascontiguousarray(self.parameters.classifier.predict_proba(features))
        index = probabilities.argmax(axis=1)
        columns = {"level": index + 1, "label": _LABELS[index], "probabilities": probabilities}
        return Prediction(columns, warnings)

    def describe(self) -> dict[str, Any]:
        """Return the method, the levels' centres, the elbow curve and the capacities."""
        parameters, statistics = self.parameters, self.parameters.statistics
        centres = parameters.classifier.clusters.centres * statistics.scale + statistics.mean
        errors = parameters.elbow_errors
        depths_below_chord = np.linspace(errors[0], errors[-1], len(errors)) - errors
        return {
            "method": parameters.classifier.method,
            "levels": [
                {
                    "level": index + 1,
                    "label": LABELS[index],
                    "share": round(float(parameters.level_fractions[index]), 4),
                    "centre": dict(zip(INDICATORS, centre, strict=True)),
                }
                for index, centre in enumerate(centres.clip(0).round(6).tolist())
            ],
            "elbow": {
                "clusters": list(range(1, len(errors) + 1)),
                "mean_squared_error": [round(error, 4) for error in errors],
                "bend": int(depths_below_chord.argmax()) + 1,
            },
            "capacities": [
                vars(entry) | {"capacity": round(entry.capacity, 2)}
                for entry in parameters.capacities
            ],
            "agreement": "measures how well a classifier imitates the clustering, and no more",
        }
