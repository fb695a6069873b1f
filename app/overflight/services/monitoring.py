"""A model's accuracy in service, the drift of its inputs, and the signal to retrain it."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from overflight.formats.json_codec import read_records
from overflight.schema.batch import Array, RecordBatch, encode_categories
from overflight.schema.fields import NUMERIC_TYPES, FieldType, Schema
from overflight.schema.validation import compute_valid_mask
from overflight.services.training import load_model
from overflight.storage.history import HistoryFilter, HistoryRepository
from overflight.storage.model_registry import ModelRegistry
from overflight.storage.outcomes import OutcomeRepository
from overflight.storage.record_contents import sample_requests

WINDOW_SIZE = 2000  # the latest outcomes, and requests, that the signal uses
MIN_SAMPLE_SIZE = 100
MIN_COVERAGE = 0.82  # what remains of 90 % once normal errors have grown by a quarter
MAX_SIGN_BIAS = 0.38  # what a bias of half a standard deviation gives
MAX_EXPLAINED_FRACTION = 0.2  # the same bias's fraction of the squared error
MAX_UNSEEN_FRACTION = 0.25
MIN_DRIFT_VALUES = 30
EXAMPLE_PREFIX = "example-"  # of the request id of an example, which is excluded from the drift
_MAX_SAMPLED_BYTES = 4 << 20  # the sample is decoded in the process that serves requests
_BIN_COUNT = 10
_RIDGE_PENALTY = 10  # a category's offset is shrunk as if it also had this many errors of zero
_CLIP_MEDIANS = 4.5  # median absolute errors, which is three standard deviations
_BACKFITTING_ITERATIONS = 3


class Accuracy(BaseModel):
    outcomes: int
    outliers: int = Field(description="How many are excluded from error, bias and margin.")
    error: float | None = Field(description="Mean absolute error.")
    bias: float | None = Field(description="Mean of predicted minus measured.")
    coverage: float | None = Field(description="The fraction inside the 90 % interval.")
    margin: float | None = Field(description="The interval's mean half-width.")
    lean: float | None = Field(description="Sign bias: the fraction too high minus that too low.")


class DailyAccuracy(Accuracy):
    version: str
    day: date = Field(description="Of the predictions, in UTC.")


@dataclass(frozen=True)
class Drift:
    shift: float  # the total variation distance between the binned requests and training rows
    unseen: float  # the fraction with a category or a number outside the training rows


class ModelHealth(BaseModel):
    task: str
    version: str
    retrain: bool
    reasons: list[str]
    unit: str | None = Field(description="Of error, bias and margin.")
    accuracy: Accuracy = Field(description="On the latest outcomes.")
    learnable: float | None = Field(
        description="The fraction of their squared error that the categorical inputs explain."
    )
    inputs: dict[str, Drift] = Field(description="The latest requests against the training rows.")


class _DriftSnapshot(NamedTuple):
    computed_at_s: float
    request_count: int
    inputs: dict[str, Drift]


class ModelMonitor:
    def __init__(self, history: HistoryRepository) -> None:
        self._history = history
        self._outcomes = OutcomeRepository(history.database)
        self._snapshots: dict[str, _DriftSnapshot] = {}  # by version

    def compute_health(
        self, registry: ModelRegistry, version: str | None = None, max_age_s: float = 0
    ) -> ModelHealth:
        """Return the health of `version`, by default the active one.

        The drift, which is the slow part, may be `max_age_s` old. An obsolete version is reported
        from its own records, not its successor's.
        """
        task = registry.task
        version = (registry.read_card(version) if version else load_model(registry).card).version
        snapshot = self._snapshots.get(version)
        if snapshot is None or time.monotonic() - snapshot.computed_at_s >= max_age_s:
            snapshot = self._snapshots[version] = self._compute_drift(registry, version)
        metrics, errors = self._outcomes.load_latest_errors(task.name, version, WINDOW_SIZE)
        accuracy, explained_fraction = Accuracy(**metrics), None
        if len(errors) >= MIN_SAMPLE_SIZE:
            explained_fraction = round(compute_explained_error_fraction(errors), 3)
        reasons = _list_accuracy_reasons(accuracy, explained_fraction) + [
            f"{drift.unseen:.0%} of the latest requests' {name} are outside the training rows"
            for name, drift in snapshot.inputs.items()
            if drift.unseen > MAX_UNSEEN_FRACTION and snapshot.request_count >= MIN_SAMPLE_SIZE
        ]
        return ModelHealth(
            task=task.name,
            version=version,
            retrain=bool(reasons),
            reasons=reasons,
            unit=task.outcome.unit if task.outcome else None,
            accuracy=accuracy,
            learnable=explained_fraction,
            inputs=snapshot.inputs,
        )

    def compute_daily_accuracy(self, task: str) -> list[DailyAccuracy]:
        """Return every version's accuracy on each day, oldest first."""
        return [DailyAccuracy(**metrics) for metrics in self._outcomes.load_daily_metrics(task)]

    def _compute_drift(self, registry: ModelRegistry, version: str) -> _DriftSnapshot:
        requests: list[Any] = []
        start_s, size = time.monotonic(), 0
        for record in self._history.list_newest(HistoryFilter(version=version), WINDOW_SIZE):
            if record.request_id.startswith(EXAMPLE_PREFIX) or not record.addressable_rows:
                continue
            if not record.request:
                record = self._history.load_record(record.id)
            requests += sample_requests(record, WINDOW_SIZE)
            size += record.uncompressed_bytes
            if len(requests) >= WINDOW_SIZE or size > _MAX_SAMPLED_BYTES:
                break
        if not requests:
            return _DriftSnapshot(start_s, 0, {})
        rows, row_errors = read_records(requests, registry.task.request)
        rows = rows.take(compute_valid_mask(len(rows), row_errors))
        return _DriftSnapshot(
            start_s, len(rows), _load_profile(registry, version).compute_drift(rows)
        )


def _list_accuracy_reasons(accuracy: Accuracy, explained_fraction: float | None) -> list[str]:
    """No rule uses a plain mean, so one mistyped outcome raises no signal."""
    count, coverage, sign_bias = accuracy.outcomes, accuracy.coverage, accuracy.lean
    if count < MIN_SAMPLE_SIZE:
        return []
    standard_error = 1 / sqrt(count)  # of the sign bias; that of the coverage is under a third
    reasons = []
    if coverage is not None and coverage < MIN_COVERAGE - standard_error / 2:
        reasons.append(f"the 90 % interval held only {coverage:.0%} of the latest {count} outcomes")
    if sign_bias is not None and abs(sign_bias) > MAX_SIGN_BIAS + 2 * standard_error:
        side, fraction = "high" if sign_bias > 0 else "low", (1 + abs(sign_bias)) / 2
        reasons.append(f"{fraction:.0%} of the latest {count} predictions were too {side}")
    elif explained_fraction and explained_fraction > MAX_EXPLAINED_FRACTION + 2 * standard_error:
        reasons.append(
            f"{explained_fraction:.0%} of the squared error of the latest {count} predictions is a "
            "steady offset for their type, location or other categories"
        )
    return reasons


def compute_explained_error_fraction(rows: Sequence[tuple[float, Mapping[str, str]]]) -> float:
    """Return the fraction of the later half's squared error that the earlier half's offsets remove.

    `rows` are in time order: an error, and its request's categories, such as the aircraft type.
    Two fleets that drift in opposite directions leave no overall bias, but they show here.

    The offsets are fitted by backfitting. `RandomEffectsRegressor` would make a metrics scrape
    import scikit-learn and SciPy, which adds half to the memory of every server worker.
    """
    errors, categories = zip(*rows, strict=True)
    residuals = np.array(errors)
    if limit := _CLIP_MEDIANS * np.median(np.abs(residuals)):
        residuals = residuals.clip(-limit, limit)
    half = len(residuals) // 2
    squared_error = np.sum(residuals[half:] ** 2)
    factors = [
        np.unique([row.get(name) or "" for row in categories], return_inverse=True)[1]
        for name in sorted(set().union(*categories))
    ]
    effects = [np.zeros(codes.max() + 1) for codes in factors]
    for _ in range(_BACKFITTING_ITERATIONS):
        for codes, offsets in zip(factors, effects, strict=True):
            residuals += offsets[codes]
            counts = np.bincount(codes[:half], minlength=len(offsets))
            sums = np.bincount(codes[:half], residuals[:half], len(offsets))
            offsets[:] = sums / (counts + _RIDGE_PENALTY)
            residuals -= offsets[codes]
    if not squared_error:
        return 0.0
    return max(float(1 - np.sum(residuals[half:] ** 2) / squared_error), 0.0)


class InputProfile:
    """The distribution of each scalar input in the training rows, in about ten bins."""

    def __init__(self, request: Schema, rows: RecordBatch) -> None:
        self._edges: dict[str, Array] = {}
        self._codes: dict[str, dict[str, int]] = {}
        self._histograms: dict[str, Array] = {}
        for field in request.fields:
            name = field.name
            if field.field_type in (FieldType.TIME, FieldType.LIST) or name not in rows:
                continue
            if len(values := rows[name][rows.is_present(name)]) < MIN_DRIFT_VALUES:
                continue
            if field.field_type in NUMERIC_TYPES:
                self._edges[name] = np.quantile(values, np.linspace(0, 1, _BIN_COUNT + 1))
            else:  # the most frequent categories have a bin each, and the rest share one
                ranked = enumerate(Counter(values.tolist()).most_common())
                self._codes[name] = {value: min(i, _BIN_COUNT - 1) for i, (value, _) in ranked}
            self._histograms[name] = self._compute_histogram(name, values)

    def compute_drift(self, requests: RecordBatch) -> dict[str, Drift]:
        """Return the drift of each input that has enough values in `requests`."""
        drifts = {}
        for name, expected in self._histograms.items():
            if len(values := requests[name][requests.is_present(name)]) >= MIN_DRIFT_VALUES:
                histogram = self._compute_histogram(name, values)
                shift = float(np.abs(histogram - expected).sum() / 2)
                drifts[name] = Drift(round(shift, 3), round(float(histogram[0]), 3))
        return drifts

    def _compute_histogram(self, name: str, values: Array) -> Array:
        """Return the fraction of `values` in each bin. The first bin holds the unseen ones."""
        if name in self._codes:
            bins = encode_categories(values, self._codes[name])
        else:
            edges = self._edges[name]
            # A value so frequent that several edges equal it gets the middle one of their bins.
            inner = edges[1:-1]
            bins = (inner.searchsorted(values) + inner.searchsorted(values, "right")) // 2
            bins[(values < edges[0]) | (values > edges[-1])] = -1
        return np.bincount(bins + 1, minlength=_BIN_COUNT + 1) / len(values)


@lru_cache(16)
def _load_profile(registry: ModelRegistry, version: str) -> InputProfile:
    return InputProfile(registry.task.request, registry.load_training_rows(version))
