"""Each event's EPNL, SEL and LAmax: measured, or else predicted, converted or imputed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from overflight.aviation.acoustics.fields import METRICS, REQUEST
from overflight.aviation.acoustics.plausibility import stack_levels
from overflight.errors import Message
from overflight.schema.batch import Array, Mask, RecordBatch, build_object_array
from overflight.schema.validation import count_by_reason
from overflight.tasks.base import Model
from overflight.tasks.noise.operations.exposure.cleaning import format_count
from overflight.tasks.scoring import score_as_requests

EPNL, SEL, LAMAX = map(METRICS.index, ("epnl", "sel", "lamax"))
_SOURCE_METRICS = (SEL, EPNL, LAMAX)  # the best predictor of the other metrics comes first
_MIN_PAIRS = 10  # events with two levels, for the median difference between those
_MAX_REASONS = 3  # that are listed for the rows that the model rejects

_REJECTED = "The model has no prediction for {count} rows: {reason}."
_PREDICTED = "For {count} predicted events: {warning}."
_IMPUTED = (
    "{count} events have no {metric}_db, measured or predicted. Each is given its monitor's energy"
    " mean, and its day is not complete."
)
_MISSING = (
    "{count} events are at monitors with no {metric}_db, measured or predicted. The figures that"
    " need it are empty there."
)


@dataclass(frozen=True)
class EventLevels:
    """Arrays of (events, metrics)."""

    levels_db: Array  # NaN only where the monitor has no such level at all
    is_measured: Mask
    is_known: Mask  # measured, predicted or converted; the others are the monitor's energy mean
    model_warnings: list[Message]
    imputation_warnings: list[Message]


def complete_levels(
    events: RecordBatch, monitor: Array, by_monitor: list[Array], load_model: Callable[[], Model]
) -> EventLevels:
    """Return every level. `monitor` (events,) indexes `by_monitor`, which has event indices."""
    measured_db = stack_levels(events)
    is_measured = ~np.isnan(measured_db)
    has_inputs = events.is_present("aircraft_type") & events.is_present("operation")
    predicted_db = np.full(measured_db.shape, np.nan)
    warnings: list[Message] = []
    if (selected := has_inputs & ~is_measured.all(axis=1)).any():
        predicted_db[selected], warnings = predict_levels(load_model(), events.take(selected))

    # An event that was measured 3 dB over its predicted SEL is over its predicted EPNL too.
    offset_db = np.zeros(len(events))
    for source in reversed(_SOURCE_METRICS):
        residual_db = measured_db[:, source] - predicted_db[:, source]
        offset_db = np.where(np.isnan(residual_db), offset_db, residual_db)
    levels_db = np.where(is_measured, measured_db, predicted_db + offset_db[:, None])
    levels_db = _convert_metrics(levels_db, events["count"], monitor, by_monitor)
    is_known = ~np.isnan(levels_db)
    means_db = _compute_energy_means(levels_db, events["count"], by_monitor)
    levels_db = np.where(is_known, levels_db, means_db[monitor])
    imputation_warnings = list(_describe_imputation(events, levels_db, is_known))
    return EventLevels(levels_db, is_measured, is_known, warnings, imputation_warnings)


def predict_levels(model: Model, events: RecordBatch) -> tuple[Array, list[Message]]:
    """Return levels (events, metrics), NaN where the model rejects an event, and its warnings."""
    levels_db = np.full((len(events), len(METRICS)), np.nan)
    warnings: dict[Message | str, Message] = {}  # by cause, so once for all the metrics
    indices = np.arange(len(events))
    for metric, name in enumerate(METRICS):
        requests = events.replace(metric=build_object_array([name] * len(events)))
        scored = score_as_requests(model, REQUEST, requests)
        levels_db[indices, metric] = scored.get_numeric_column("level_db")
        rejections = list(count_by_reason(scored.row_errors).items())
        if others := rejections[_MAX_REASONS:]:
            rejections[_MAX_REASONS:] = [("other reasons", sum(count for _, count in others))]
        for reason, count in rejections:
            warnings[reason] = Message("unpredicted_events", _REJECTED, count=count, reason=reason)
        for warning, mask in scored.prediction.warnings.items():
            if mask.any():
                total = format_count(events, np.flatnonzero(scored.scored_mask)[mask])
                warnings[warning] = Message(
                    "model_warning", _PREDICTED, count=total, warning=warning
                )
        # No rejection depends on the metric, and each costs more than a prediction.
        if scored.row_errors:
            indices, events = indices[scored.scored_mask], events.take(scored.scored_mask)
    return levels_db, list(warnings.values())


def _convert_metrics(
    levels_db: Array, counts: Array, monitor: Array, by_monitor: list[Array]
) -> Array:
    """Fill a level from another of the same event, by their median difference at its monitor."""
    filled_db = levels_db.copy()
    for metric in range(len(METRICS)):
        for source in _SOURCE_METRICS:
            selected = np.isnan(filled_db[:, metric]) & ~np.isnan(levels_db[:, source])
            difference_db = levels_db[:, metric] - levels_db[:, source]
            pair_counts = counts * ~np.isnan(difference_db)
            if not selected.any() or pair_counts.sum() < _MIN_PAIRS:
                continue
            medians_db = np.full(len(by_monitor), _compute_median(difference_db, pair_counts))
            for code in np.flatnonzero(np.bincount(monitor, pair_counts) >= _MIN_PAIRS):
                indices = by_monitor[code]
                medians_db[code] = _compute_median(difference_db[indices], pair_counts[indices])
            filled_db[selected, metric] = (
                levels_db[selected, source] + medians_db[monitor[selected]]
            )
    return filled_db


def _compute_median(values: Array, counts: Array) -> float:
    """Return the median of `values`, each repeated by its count."""
    used = counts > 0
    return float(np.quantile(values[used], 0.5, weights=counts[used], method="inverted_cdf"))


def _compute_energy_means(levels_db: Array, counts: Array, by_monitor: list[Array]) -> Array:
    """Return the energy mean of each monitor's known levels, (monitors, metrics)."""
    energy = np.array([counts[i] @ np.nan_to_num(10 ** (levels_db[i] / 10)) for i in by_monitor])
    totals = np.array([counts[i] @ ~np.isnan(levels_db[i]) for i in by_monitor])
    return 10 * np.log10(energy / np.where(totals > 0, totals, np.nan))


def _describe_imputation(
    events: RecordBatch, levels_db: Array, is_known: Mask
) -> Iterator[Message]:
    for metric, name in enumerate(METRICS):
        missing = np.isnan(levels_db[:, metric])
        if (imputed := ~is_known[:, metric] & ~missing).any():
            yield Message(
                "imputed_levels", _IMPUTED, count=format_count(events, imputed), metric=name
            )
        if missing.any():
            yield Message(
                "missing_levels", _MISSING, count=format_count(events, missing), metric=name
            )
