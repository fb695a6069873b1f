"""Receiver coverage: distinguishes an outage from an absence of traffic.

A reception gap is over two minutes without a track. It is an outage if too many aircraft were
received in equal periods before and after it to be chance, or if several interrupted tracks were
due at the gate during it.
"""

from typing import Self

import numpy as np

from overflight.aviation.tracks.outliers import JOIN_S
from overflight.schema.batch import Array
from overflight.tasks.congestion.operations.indicators.geometry import Corridor, TrackSections

NEARBY_M = 30_000
# Gaps are common around one segment, so a local outage needs more tracks as evidence.
_MIN_FEED_TRACKS, _MIN_LOCAL_TRACKS = 8, 12
_MAX_COMPARISON_S = 7200
_MIN_HORIZON_FLIGHTS, _HORIZON_MARGIN_M = 20, 1000
# One transponder dropout interrupts a track twice, and a long gap accumulates a few of them.
_MIN_INTERRUPTIONS, _MAX_S_PER_INTERRUPTION = 3, 1200
_GATE_RADIUS_M = 15_000
_MAX_EXTRAPOLATION_S = 600
_MIN_INTERRUPTION_ALTITUDE_M = 3000  # a track that ends lower is landing, or below the horizon

_Spans = tuple[Array, Array]  # the sorted start times and the sorted end times of tracks


class _Gaps:
    """Reception gaps: disjoint periods in time order."""

    def __init__(self, start: Array, end: Array) -> None:
        self.start, self.end = start, end
        self._cumulative_s = np.concatenate([[0], np.cumsum(end - start)])
        self._previous_ends = np.concatenate([[-np.inf], end])

    @classmethod
    def from_spans(cls, spans: _Spans, edges: Array) -> Self:
        """Return the gaps between `spans` in the intervals with `edges`, (2, intervals)."""
        starts, ends = spans
        # No track is active from the k-th end to the (k + 1)-th start, if that is later.
        start, end = np.concatenate([edges[0, :1], ends]), np.concatenate([starts, edges[1, -1:]])
        is_long = end - start > JOIN_S
        return cls(start[is_long], end[is_long])

    def filter_by_traffic(self, spans: _Spans, min_track_count: int) -> "_Gaps":
        """Return the gaps with enough tracks in an equal period on each side that has any."""
        starts, ends = spans
        window_s = np.minimum(self.end - self.start, _MAX_COMPARISON_S)
        ended_count = ends.searchsorted(self.start, side="right")
        count_before = ended_count - ends.searchsorted(self.start - window_s)
        count_after = starts.searchsorted(self.end + window_s, side="right") - ended_count
        is_outage = (count_before >= min_track_count) | (ended_count == 0)
        is_outage &= (count_after >= min_track_count) | (ended_count == len(starts))
        return _Gaps(self.start[is_outage], self.end[is_outage])

    def filter_by_interruptions(self, due_times: Array) -> "_Gaps":
        """Return the gaps that contain enough of the `due_times` of interrupted tracks."""
        due_times = np.sort(due_times)
        counts = due_times.searchsorted(self.end) - due_times.searchsorted(self.start)
        min_counts = (self.end - self.start) / _MAX_S_PER_INTERRUPTION
        is_outage = counts >= np.maximum(_MIN_INTERRUPTIONS, min_counts)
        return _Gaps(self.start[is_outage], self.end[is_outage])

    def compute_cumulative_s(self, times: Array) -> Array:
        """Return the total duration of the gaps before each of `times`."""
        counts = self.start.searchsorted(times)
        return self._cumulative_s[counts] - np.maximum(self._previous_ends[counts] - times, 0)

    def compute_durations_s(self, edges: Array) -> Array:
        """Return the duration of the gaps in each interval of `edges`, (2, intervals)."""
        at_start_s, at_end_s = self.compute_cumulative_s(edges)
        return at_end_s - at_start_s


class _Lines:
    """Straight lines from the positions `origins` through `targets`, forwards or back in time."""

    def __init__(self, sections: TrackSections, origins: Array, targets: Array) -> None:
        self.time = sections.positions["time"][origins]
        self.duration_s = sections.positions["time"][targets] - self.time
        self._origin_m = np.ascontiguousarray(sections.compute_points_m(origins).T)
        self._step_m = np.ascontiguousarray(sections.compute_points_m(targets).T) - self._origin_m
        squares = np.einsum("kn,kn->n", self._step_m, self._step_m)
        self._step_m2 = np.where(squares > 0, squares, np.nan)

    def find_closest_approaches(self, point_m: Array) -> tuple[Array, Array]:
        """Return the lines that pass near `point_m`, and where: 0 is origin and 1 is target."""
        offset_m = point_m[:, None] - self._origin_m
        fractions = np.einsum("kn,kn->n", offset_m, self._step_m) / self._step_m2
        distance_m2 = np.einsum("kn,kn->n", offset_m, offset_m) - fractions**2 * self._step_m2
        indices = np.flatnonzero(distance_m2 <= _GATE_RADIUS_M**2)
        return indices, fractions[indices]


class Coverage:
    """Reception in each interval: of the whole feed, and then around each segment."""

    def __init__(self, sections: TrackSections, starts: Array, interval_s: float) -> None:
        self._sections, self._interval_s = sections, interval_s
        edges, indices = np.array([starts, starts + interval_s]), np.arange(len(sections))
        spans = self._get_spans(indices)
        self._feed_gaps = _Gaps.from_spans(spans, edges)
        outages = self._feed_gaps.filter_by_traffic(spans, _MIN_FEED_TRACKS)
        self._gap_fractions = self._feed_gaps.compute_durations_s(edges) / interval_s
        self._outage_fractions = outages.compute_durations_s(edges) / interval_s
        self._edges = self._to_feed_time(edges)

        first, last = sections.find_runs(indices)
        inner = np.append(sections.last[first], sections.first[last])
        outer = np.append(sections.first[first], sections.last[last])
        is_high = sections.positions["altitude_m"][outer] >= _MIN_INTERRUPTION_ALTITUDE_M
        self._track_ends = _Lines(sections, inner[is_high], outer[is_high])

    def compute_fractions(
        self, corridor: Corridor, nearby: Array, entering: Array
    ) -> tuple[Array, Array]:
        """Return the fraction of each interval that was received, and the fraction in outage.

        `nearby` and `entering` are section indices. A local gap counts only if it is an outage.
        """
        if self._is_below_horizon(corridor, nearby):
            nearby = nearby[:0]
        # With no track ever nearby, the segment is out of range. With none entering, it is unused.
        outages = [self._find_local_outages(nearby), self._find_gate_outages(corridor.midpoint_m)]
        if len(entering):
            outages.append(self._find_local_outages(entering))
        lost_s = np.max([gaps.compute_durations_s(self._edges) for gaps in outages], axis=0)
        lost = lost_s / self._interval_s
        return (1 - self._gap_fractions - lost).round(3).clip(0), self._outage_fractions + lost

    def _is_below_horizon(self, corridor: Corridor, nearby: Array) -> bool:
        """Return whether many flights were received near `corridor`, all far above its ceiling."""
        if np.isinf(corridor.ceiling_m):
            return False
        sections = self._sections
        ends = np.append(sections.first[nearby], sections.last[nearby])
        min_altitude_m = sections.positions["altitude_m"][ends].min(initial=np.inf)
        return bool(min_altitude_m > corridor.ceiling_m + _HORIZON_MARGIN_M) and (
            len(np.unique(sections.positions["flight"][ends])) >= _MIN_HORIZON_FLIGHTS
        )

    def _find_local_outages(self, indices: Array) -> _Gaps:
        starts, ends = self._get_spans(indices)
        spans = self._to_feed_time(starts), self._to_feed_time(ends)
        return _Gaps.from_spans(spans, self._edges).filter_by_traffic(spans, _MIN_LOCAL_TRACKS)

    def _find_gate_outages(self, gate_m: Array) -> _Gaps:
        """Return the outages at the gate, which can occur while the segment's ends are received."""
        sections = self._sections
        nearby = sections.find_near_point(gate_m, _GATE_RADIUS_M)
        lines = _Lines(sections, sections.first[nearby], sections.last[nearby])
        indices, fractions = lines.find_closest_approaches(gate_m)
        times = lines.time[indices] + fractions * lines.duration_s[indices]
        times = self._to_feed_time(np.sort(times[(fractions >= 0) & (fractions <= 1)]))
        gaps = _Gaps.from_spans((times, times), self._edges)
        return gaps.filter_by_interruptions(self._to_feed_time(self._find_due_times(gate_m)))

    def _find_due_times(self, gate_m: Array) -> Array:
        """Return when tracks that end or start in line with the gate would have passed it."""
        indices, fractions = self._track_ends.find_closest_approaches(gate_m)
        duration_s = self._track_ends.duration_s[indices]
        end_times = self._track_ends.time[indices] + duration_s
        extrapolated_s = (fractions - 1) * duration_s
        is_due = (fractions > 1) & (abs(extrapolated_s) <= _MAX_EXTRAPOLATION_S)
        times = np.array([end_times, end_times + extrapolated_s])[:, is_due]
        # An interruption that a gap in the whole feed explains is no evidence of a local outage.
        at_end_s, when_due_s = self._feed_gaps.compute_cumulative_s(times)
        return times[1, at_end_s == when_due_s]

    def _get_spans(self, indices: Array) -> _Spans:
        sections, time = self._sections, self._sections.positions["time"]
        first, last = sections.find_runs(indices)
        return np.sort(time[sections.first[first]]), np.sort(time[sections.last[last]])

    def _to_feed_time(self, times: Array) -> Array:
        """Return `times` without the gaps of the whole feed, so that no gap is counted twice."""
        return times - self._feed_gaps.compute_cumulative_s(times)
