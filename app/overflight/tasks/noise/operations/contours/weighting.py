"""The metrics of a contour map, and the weight of each flight's energy in them.

Local times are seconds on the local clock, on which every day has 24 h.
"""

from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from overflight.aviation.acoustics.indicators import WECPNL_DIVISOR, Indicator, build_indicators
from overflight.errors import Message, Option
from overflight.schema.batch import Array
from overflight.schema.timestamps import DAY_S, HOUR_S, format_times
from overflight.schema.validation import InputError
from overflight.tasks.base import OperationContext
from overflight.tasks.noise.operations.local_time import compute_utc_offsets_s

_MIN_DAY_H = 23  # when daylight saving time starts
MAX_CURFEW_H = 9
_OVERRUN_S = HOUR_S  # tracks may run this far past whole days without starting another
_MIN_GAP_S = HOUR_S
# An interval with no position was not recorded if the other days have this many flights in it.
_MIN_GAP_FLIGHTS, _MIN_TAIL_FLIGHTS = 20, 5

_HOURS = Option("hours")
_SHORT_SPAN = (
    "{label} is for whole days, and the tracks span {span_h:.1f} h. Use {laeq}, or give {day} if"
    " these are all of a day's flights"
)
_PARTIAL_DAY = (
    "{label} is for whole days, so {option} must count 24 for each day or night that the tracks"
    " represent; got {hours:g}"
)
_DATA_GAPS = (
    "{count} data gaps, {hours:.1f} h in all, are excluded from the mean: they have no position,"
    " though those hours are busy on other days. The longest is from {start} to {end}, local time."
    " If no aircraft flew then, give {option}."
)


@dataclass(frozen=True)
class ContourMetric:
    label: str
    event_metric: str
    lowest_db: int  # of the default contours
    is_daily: bool = False


CONTOUR_METRICS = {
    "laeq": ContourMetric("LAeq", "sel", 45),
    "lden": ContourMetric("Lden", "sel", 50, is_daily=True),
    "ldn": ContourMetric("Ldn", "sel", 50, is_daily=True),
    "lnight": ContourMetric("Lnight", "sel", 40, is_daily=True),
    "wecpnl": ContourMetric("WECPNL", "epnl", 65, is_daily=True),
    "sel": ContourMetric("SEL", "sel", 70),
    "epnl": ContourMetric("EPNL", "epnl", 70),
    "lamax": ContourMetric("LAmax", "lamax", 60),
}


@dataclass(frozen=True)
class Weighting:
    weights: Array  # (flights,): the metric is the weighted sum, or maximum, of their energies
    hours: float  # that the tracks represent
    warnings: list[Message]


@dataclass(frozen=True)
class _Coverage:
    hours: float  # that were recorded
    day_counts: Array  # for each flight: on how many days its time of day was recorded
    gaps_s: Array  # (n, 2): the start and end of each data gap


def compute_weighting(
    context: OperationContext[Any], position_s: Array, flight_s: Array, zone: ZoneInfo | None
) -> Weighting:
    """Return the weights of flights at times `flight_s`, in tracks with times `position_s`."""
    name, hours = context.options["metric"], context.options["hours"]
    metric, span_h = CONTOUR_METRICS[name], float(np.ptp(position_s)) / HOUR_S
    if not metric.is_daily and name != "laeq":
        return Weighting(np.ones(len(flight_s)), hours or span_h, [])
    position_s = np.unique(position_s)
    local_s = flight_s + compute_utc_offsets_s(flight_s, zone)
    coverage = _measure_coverage(position_s + compute_utc_offsets_s(position_s, zone), local_s)
    gap_h = np.diff(coverage.gaps_s).ravel() / HOUR_S
    warnings = []
    if len(gap_h) and not hours:
        start, end = format_times(coverage.gaps_s[gap_h.argmax()].round(), np.nan)
        gaps = {"count": len(gap_h), "hours": float(gap_h.sum()), "start": start, "end": end}
        warnings.append(Message("data_gaps", _DATA_GAPS, **gaps, option=_HOURS))
    if not metric.is_daily:
        hours = hours or span_h - float(gap_h.sum())
        return Weighting(np.full(len(flight_s), 1 / (HOUR_S * hours)), hours, warnings)

    if not hours and span_h < 24 - MAX_CURFEW_H:
        remedies = {"laeq": Option("metric", "laeq"), "day": Option("hours", "24")}
        raise InputError("short_span", _SHORT_SPAN, label=metric.label, span_h=span_h, **remedies)
    if hours and hours < _MIN_DAY_H:
        raise InputError(
            "partial_day", _PARTIAL_DAY, label=metric.label, option=_HOURS, hours=hours
        )
    if zone is None:
        template = "{name} needs {zone} or {local}: the airport's, such as Europe/Paris"
        options = {"zone": Option("timezone"), "local": Option("local_timezone")}
        raise InputError("missing_timezone", template, name=name, **options)
    per_day = np.full(len(flight_s), 24 / hours) if hours else 1 / coverage.day_counts
    weights = _compute_daily_weights(build_indicators(context.options)[name], local_s, per_day)
    return Weighting(weights, hours or coverage.hours, warnings)


def _compute_daily_weights(indicator: Indicator, local_s: Array, per_day: Array) -> Array:
    """Return the weights of flights at `local_s`. Each occurs `per_day` times in the mean day."""
    starts_h, by_period = np.array(indicator.starts_h), np.array(indicator.weights, dtype=float)
    local_h = local_s % DAY_S / HOUR_S
    weights = by_period[starts_h.searchsorted(local_h, "right") - 1]  # before the first is night
    if indicator.name == "wecpnl":
        # It weights the number of flights, and takes one energy mean for the whole day.
        return per_day * np.average(weights, weights=per_day) / WECPNL_DIVISOR
    counted_h = np.diff(starts_h, append=starts_h[0] + 24) @ (by_period > 0)
    return per_day * weights / max(HOUR_S * counted_h, 1)


def _measure_coverage(position_s: Array, flight_s: Array) -> _Coverage:
    """Return the recorded time, from the local times of all positions and the time of each flight.

    The span is padded to whole days if the padding could be a curfew.
    """
    position_s = np.unique(position_s)
    start_s, end_s = position_s[0], position_s[-1]
    day_count = max(int(np.ceil((end_s - start_s - _OVERRUN_S) / DAY_S)), 1)

    def count_occurrences(interval_s: Array) -> Array:
        """Count how often each flight's time of day occurs inside `interval_s`."""
        first, last = (interval_s[:, None] - flight_s) / DAY_S
        return np.maximum(np.ceil(last) - np.floor(first) - 1, 0)

    def estimate_flight_count(interval_s: Array) -> float:
        occurrences = count_occurrences(interval_s)
        return float((occurrences / np.maximum(day_count - occurrences, 1)).sum())

    before_gap = np.flatnonzero(np.diff(position_s) > _MIN_GAP_S)
    candidates_s = np.column_stack([position_s[before_gap], position_s[before_gap + 1]])
    is_gap = [day_count > 1 and estimate_flight_count(s) >= _MIN_GAP_FLIGHTS for s in candidates_s]
    gaps_s = candidates_s[np.array(is_gap, dtype=bool)]

    tail_s = np.array([end_s, start_s + day_count * DAY_S])
    is_tail_missing = day_count > 1 and (
        tail_s[1] - end_s > MAX_CURFEW_H * HOUR_S
        or estimate_flight_count(tail_s) >= _MIN_TAIL_FLIGHTS
    )
    missing_s = np.vstack([gaps_s, tail_s]) if is_tail_missing else gaps_s
    day_counts = day_count - sum(map(count_occurrences, missing_s), np.zeros(len(flight_s)))
    hours = (day_count * DAY_S - float(np.diff(missing_s).sum())) / HOUR_S
    return _Coverage(hours, day_counts.clip(1), gaps_s)
