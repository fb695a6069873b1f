"""When a monitor was not measuring: its declared downtime, and suspected outages.

A silence is an interval in which a monitor has no event. It is a suspected outage if many events
were expected in it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from overflight.schema.batch import (
    Array,
    Mask,
    RecordBatch,
    build_category_index,
    encode_categories,
)
from overflight.schema.timestamps import HOUR_S
from overflight.tasks.noise.operations.local_time import LocalDays, locate_times

# The expected events that make a silence an outage: chance alone gives that with p < 0.01.
_MIN_EXPECTED = 5.0
_MIN_EXPECTED_PER_DAY = 2.0  # for the outage to count against a day
_BUSY_HOURS = (np.arange(24) >= 7) & (np.arange(24) < 22)
_MARGIN_S = 1800  # ignored at both ends of a silence: a curfew does not start on the minute
_PRIOR_EVENTS, _PRIOR_HOURS = 5.0, 1.0  # the weight of the overall ratio in each hour's
# The other monitors show that a flow has stopped only if they typically record this fraction as
# many of its events as the silent monitor, and this fraction of their typical traffic meanwhile.
_MIN_OBSERVED_FRACTION, _MIN_TRAFFIC_FRACTION = 0.2, 0.25


@dataclass(frozen=True)
class Intervals:
    """Disjoint time intervals, in order."""

    starts_s: Array
    ends_s: Array

    @classmethod
    def from_overlapping(cls, starts_s: Array, ends_s: Array) -> "Intervals":
        """Return the union of intervals that may overlap."""
        order = np.argsort(starts_s)
        starts_s, max_ends_s = starts_s[order], np.maximum.accumulate(ends_s[order])
        is_first = starts_s > np.append(-np.inf, max_ends_s[:-1])
        return cls(starts_s[is_first], max_ends_s[np.roll(is_first, -1)])

    def contains(self, times_s: Array) -> Mask:
        started, ended = (s.searchsorted(times_s, "right") for s in (self.starts_s, self.ends_s))
        return started > ended

    def compute_overlap_s(self, edges_s: Array) -> Array:
        """Return the time covered between each edge and the next, along the last axis."""
        started = self.starts_s.searchsorted(edges_s)
        started_s = np.append(0, np.cumsum(self.ends_s - self.starts_s))[started]
        remaining_s = (np.append(-np.inf, self.ends_s)[started] - edges_s).clip(0)
        return np.diff(started_s - remaining_s)


@dataclass(frozen=True)
class Outage:
    """The part of a suspected outage that falls on one day."""

    monitor: int
    day: int
    start_s: float
    end_s: float
    other_count: float  # of the movements at other monitors meanwhile
    expected_count: float


def find_outages(
    days: LocalDays,
    events: RecordBatch,
    by_monitor: list[Array],
    downtime: list[Intervals],
    min_duration_s: float,
) -> Iterator[Outage]:
    """Yield the suspected outages. `by_monitor` has each monitor's indices in the sorted `events`.

    A monitor's simultaneous events, such as a row with a count, are one observation of its rate:
    their common time is a nominal one.
    """
    times_s, cumulative_counts = events["time"], np.append(0, events["count"].cumsum())
    by_monitor = [i[np.diff(times_s[i], prepend=-np.inf) > 0] for i in by_monitor]
    observed = np.sort(np.concatenate(by_monitor))
    flows = _encode_flows(events)
    rates = _EventRates(days, times_s[observed], flows[observed])
    flow_count = flows[observed].max() + 1
    for monitor, (indices, intervals) in enumerate(zip(by_monitor, downtime, strict=True)):
        by_hour = np.bincount(locate_times(rates.edges_s, times_s[indices])[1], minlength=24)
        by_flow = np.bincount(flows[indices], minlength=flow_count)
        instants_s = np.append(times_s[indices], rates.span_s)
        for start_s, end_s in _find_silences(instants_s, intervals, min_duration_s):
            margin_s = min(_MARGIN_S, (end_s - start_s) / 8)
            by_day = rates.estimate_counts(by_hour, by_flow, start_s + margin_s, end_s - margin_s)
            # A rate that is estimated from few events is uncertain, and is weaker evidence.
            if len(indices) * np.log1p(sum(by_day.values()) / len(indices)) < _MIN_EXPECTED:
                continue
            for day, expected_count in by_day.items():
                if expected_count >= _MIN_EXPECTED_PER_DAY:
                    since_s, until_s = np.clip(
                        [start_s, end_s], *rates.edges_s[day, [0, -1]]
                    ).tolist()
                    other_count = cumulative_counts[times_s.searchsorted(until_s)]
                    other_count -= cumulative_counts[times_s.searchsorted(since_s, "right")]
                    yield Outage(monitor, day, since_s, until_s, float(other_count), expected_count)


def _encode_flows(events: RecordBatch) -> Array:
    """Return a code for each event's flow: its combination of runway and operation."""
    runway, operation = (
        encode_categories(events[name], build_category_index(set(events[name].tolist())))
        for name in ("runway", "operation")
    )
    return np.unique(runway * (operation.max() + 1) + operation, return_inverse=True)[1]


def _find_silences(instants_s: Array, downtime: Intervals, min_s: float) -> list[list[float]]:
    """Return the start and end of each interval of `min_s` or more with no instant or downtime."""
    covered = Intervals.from_overlapping(
        np.append(instants_s, downtime.starts_s), np.append(instants_s, downtime.ends_s)
    )
    starts_s, ends_s = covered.ends_s[:-1], covered.starts_s[1:]
    return np.column_stack([starts_s, ends_s])[ends_s - starts_s >= min_s].tolist()


class _EventRates:
    """The events of all monitors, by local hour and by flow."""

    def __init__(self, days: LocalDays, times_s: Array, flows: Array) -> None:
        self.edges_s = days.compute_edges_s(range(1, 24))
        self.span_s = self.edges_s[0, 0], self.edges_s[-1, -1]
        self._times_s, self._flows = times_s, flows
        self._total_by_hour = np.bincount(locate_times(self.edges_s, times_s)[1], minlength=24)
        self._total_by_flow = np.bincount(flows)
        self._hours = np.diff(self.edges_s).sum(axis=0) / HOUR_S

    def estimate_counts(
        self, by_hour: Array, by_flow: Array, start_s: float, end_s: float
    ) -> dict[int, float]:
        """Return the expected events on each day of a silence of a monitor with these counts.

        The estimate is hourly, so that a curfew is no outage. It is the larger of the monitor's
        typical ratio to the other monitors' events and its own typical rate. It is reduced if the
        traffic is on runways that this monitor seldom records.
        """
        first = self.edges_s[:, -1].searchsorted(start_s, "right")
        last = self.edges_s[:, 0].searchsorted(end_s)
        inside_s = self.edges_s[first:last].clip(start_s, end_s)
        others, hours = np.diff(self._times_s.searchsorted(inside_s)), np.diff(inside_s) / HOUR_S
        others_outside = self._total_by_hour - by_hour - others.sum(axis=0)
        hours_outside = self._hours - hours.sum(axis=0)
        ratio = _shrink_ratios(by_hour, others_outside, _PRIOR_EVENTS)
        rate = _shrink_ratios(by_hour, hours_outside, _PRIOR_HOURS, _BUSY_HOURS)
        expected = np.maximum(others @ ratio, hours @ rate)
        if expected.sum() >= _MIN_EXPECTED:  # the factors can only lower it
            typical_counts = hours @ (others_outside / (hours_outside + _PRIOR_HOURS))
            expected *= self._compute_flow_factors(by_flow, inside_s[:, [0, -1]], typical_counts)
        return dict(enumerate(expected.tolist(), int(first)))

    def _compute_flow_factors(self, by_flow: Array, spans_s: Array, typical_counts: Array) -> Array:
        """Return the fraction of a monitor's typical events that the flows in each span give it.

        `spans_s` (spans, 2) are the parts of one silence, and `typical_counts` (spans,) the numbers
        of events that the other monitors typically record in them.
        """
        flow_count, bounds = len(self._total_by_flow), self._times_s.searchsorted(spans_s)
        counts = [
            np.bincount(self._flows[start:end], minlength=flow_count) for start, end in bounds
        ]
        observed = np.array(counts).reshape(-1, flow_count)
        others_by_flow = self._total_by_flow - by_flow - observed.sum(axis=0)
        observable = by_flow * (others_by_flow >= _MIN_OBSERVED_FRACTION * by_flow)
        if not observable.any():
            return np.ones(len(spans_s))
        overall_ratio = observable.sum() / others_by_flow.sum()
        relevance = (observable / overall_ratio + _PRIOR_EVENTS) / (others_by_flow + _PRIOR_EVENTS)
        totals = observed.sum(axis=1)
        prior_counts = np.maximum(_MIN_TRAFFIC_FRACTION * typical_counts - totals, 1)
        factors = np.minimum((observed @ relevance + prior_counts) / (totals + prior_counts), 1)
        return np.asarray(1 - (1 - factors) * observable.sum() / by_flow.sum())


def _shrink_ratios(counts: Array, base: Array, prior: float, profile: Array | float = 1) -> Array:
    """Return the hourly `counts` / `base`, shrunk towards the overall ratio times `profile`."""
    overall = counts.sum() / (base.sum() + prior)
    return (counts + prior * overall * profile) / (base + prior)
