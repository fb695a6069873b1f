"""The four indicators of Li, Guo and Luo, entries and peak occupancy, by segment and interval."""

from dataclasses import dataclass, replace

import numpy as np

from overflight.aviation.tracks.continuity import expand_ranges
from overflight.parallel import map_parallel
from overflight.schema.batch import Array, RecordBatch
from overflight.schema.validation import TooLargeError
from overflight.tasks.base import ProgressReporter, skip_progress
from overflight.tasks.congestion.operations.indicators.coverage import NEARBY_M, Coverage
from overflight.tasks.congestion.operations.indicators.geometry import (
    Corridor,
    TrackSections,
    build_corridors,
)
from overflight.tasks.congestion.operations.indicators.passages import (
    TICK_S,
    iterate_samples,
    merge_passages,
)

INTERVAL_S = 900  # intervals are aligned to UTC
HORIZONTAL_SEPARATION_M = 10_000
VERTICAL_SEPARATION_M = 300
MAX_CELLS = 5_000_000
STATUSES = COVERED, PARTIAL, UNKNOWN = ("covered", "partial", "unknown")

_TICKS_PER_INTERVAL = INTERVAL_S // TICK_S
_MARGIN_INTERVALS = 48  # that get rows at each end of a long gap
_DENSITY_LENGTH_M = 100_000
_MAX_LOST_FRACTION = 0.1  # of an interval
_COUNT_COLUMNS = ("flow", "entries", "peak_occupancy")
_MEAN_COLUMNS = ("density", "proximity")


@dataclass(frozen=True)
class Traffic:
    segments: RecordBatch
    interval_starts: Array
    cells: dict[str, Array]  # each (segments, intervals), with NaN where unknown
    passages: list[RecordBatch]  # by segment
    on_segment_count: int  # of the positions on at least one segment

    def to_rows(self) -> RecordBatch:
        """Return a row for each segment and interval."""
        keys = {
            "segment": np.repeat(self.segments["segment"], len(self.interval_starts)),
            "time": np.tile(self.interval_starts, len(self.segments)),
        }
        return RecordBatch(keys | {name: cells.ravel() for name, cells in self.cells.items()})


@dataclass(frozen=True)
class SegmentTraffic:
    columns: dict[str, Array]  # each (intervals,)
    passages: RecordBatch
    position_indices: Array  # of the positions on the segment


def measure_traffic(
    positions: RecordBatch, segments: RecordBatch, progress: ProgressReporter = skip_progress
) -> Traffic:
    """Return the traffic of cleaned `positions`. Segments are measured independently."""
    starts = _build_interval_starts(positions["time"])
    if len(starts) * len(segments) > MAX_CELLS:
        raise TooLargeError(
            "too_many_intervals",
            "{segment_count:,} segments over {interval_count:,} intervals are more than "
            "{maximum:,} rows: send fewer segments or a shorter period",
            segment_count=len(segments),
            interval_count=len(starts),
            maximum=MAX_CELLS,
        )
    sections = TrackSections(positions)
    coverage = Coverage(sections, starts, INTERVAL_S)

    def measure_corridor(corridor: Corridor) -> SegmentTraffic:
        nearby, entering = sections.find_near_corridor(corridor, NEARBY_M)
        result = measure_segment(sections, entering, corridor, starts)
        received, outage = coverage.compute_fractions(corridor, nearby, entering)
        return replace(result, columns=_apply_coverage(result.columns, received, outage))

    is_on_segment = np.zeros(len(positions), dtype=bool)
    columns, passages = [], []
    corridors = progress(build_corridors(segments), "Measuring segments")
    for result in map_parallel(measure_corridor, corridors):
        columns.append(result.columns)
        passages.append(result.passages)
        is_on_segment[result.position_indices] = True
    cells = {name: np.array([segment[name] for segment in columns]) for name in columns[0]}
    cells["capacity"] = np.repeat(segments["capacity"][:, None], len(starts), axis=1)
    cells["saturation"] = cells["flow"] / cells["capacity"]
    return Traffic(segments, starts, cells, passages, int(is_on_segment.sum()))


def measure_segment(
    sections: TrackSections, indices: Array, corridor: Corridor, starts: Array
) -> SegmentTraffic:
    """Return the traffic of the sections `indices` in `corridor`, regardless of coverage."""

    def sum_by_interval(times: Array, weights: Array | None = None) -> Array:
        return np.bincount(find_intervals(times, starts), weights, len(starts)).astype(float)

    occupancy, proximity = np.zeros((2, len(starts)))
    batches, position_indices = [], []
    for samples in iterate_samples(sections, indices, corridor):
        occupancy += sum_by_interval(samples.ticks["time"])
        proximity += sum_by_interval(*_compute_proximity_terms(samples.ticks))
        batches.append(samples.to_passages(sections.positions["flight"]))
        position_indices.append(samples.position_indices)
    passages = merge_passages(RecordBatch.concat(batches))
    columns = {
        "flow": sum_by_interval(passages["gate_time"][passages.is_present("gate_time")]),
        "density": occupancy / _TICKS_PER_INTERVAL / (corridor.length_m / _DENSITY_LENGTH_M),
        "proximity": proximity / _TICKS_PER_INTERVAL,
        "entries": sum_by_interval(passages["entry_time"]),
        "peak_occupancy": find_peak_occupancy(passages, starts)[0],
    }
    return SegmentTraffic(columns, passages, np.concatenate(position_indices))


def find_intervals(times: Array, starts: Array) -> Array:
    """Return the index in `starts` of the interval that contains each of `times`."""
    return np.searchsorted(starts, times, side="right") - 1


def find_peak_occupancy(passages: RecordBatch, starts: Array) -> tuple[Array, Array]:
    """Return each interval's maximum number of simultaneous aircraft, and its first time."""
    entries, exits = np.sort(passages["entry_time"]), np.sort(passages["exit_time"])
    instants = np.union1d(entries, starts)  # occupancy rises at no other time
    occupancy = np.searchsorted(entries, instants, side="right") - np.searchsorted(exits, instants)
    order = np.lexsort((-occupancy, find_intervals(instants, starts)))
    peaks = order[np.searchsorted(instants, starts)]
    return occupancy[peaks].astype(float), instants[peaks]


def _build_interval_starts(times: Array) -> Array:
    """Return the starts of the intervals that span `times`, except inside a gap of over a day.

    One position with a wrong year would otherwise add 35,000 rows for each segment.
    """
    occupied = np.unique(times // INTERVAL_S)
    gaps = np.flatnonzero(np.diff(occupied) > 2 * _MARGIN_INTERVALS)
    first = np.append(occupied[0], occupied[gaps + 1] - _MARGIN_INTERVALS)
    last = np.append(occupied[gaps] + _MARGIN_INTERVALS, occupied[-1])
    return expand_ranges(first, (last - first + 1).astype(int))[0] * INTERVAL_S


def _compute_proximity_terms(ticks: RecordBatch) -> tuple[Array, Array]:
    """Return times, and each aircraft's term of (sum over pairs of exp(-d)) / aircraft count."""
    order = np.argsort(ticks["time"], kind="stable")
    time = ticks["time"][order]
    x, y = (ticks[name][order] / HORIZONTAL_SEPARATION_M for name in ("along_m", "across_m"))
    z = ticks["altitude_m"][order] / VERTICAL_SEPARATION_M
    _, starts, counts = np.unique(time, return_index=True, return_counts=True)
    stops = np.repeat(starts + counts, counts)
    sums = np.zeros(len(time))
    # Each aircraft is paired with the next in its tick, then with the second next, and so on.
    i = np.arange(len(time))
    for offset in range(1, counts.max(initial=0)):
        i = i[i + offset < stops[i]]
        j = i + offset
        sums[i] += np.exp(-np.sqrt((x[i] - x[j]) ** 2 + (y[i] - y[j]) ** 2 + (z[i] - z[j]) ** 2))
    return time, sums / np.repeat(counts, counts)


def _apply_coverage(columns: dict[str, Array], received: Array, outage: Array) -> dict[str, Array]:
    """Return `columns` with a status. In an outage counts are lower bounds, or unknown if 0."""
    has_outage = outage > _MAX_LOST_FRACTION
    is_unknown = (has_outage | (received <= 0)) & (columns["flow"] == 0)
    status = np.full(len(received), COVERED, dtype=object)
    status[received < 1 - _MAX_LOST_FRACTION] = PARTIAL
    status[is_unknown] = UNKNOWN
    return (
        {name: np.where(is_unknown, np.nan, columns[name]) for name in _COUNT_COLUMNS}
        | {name: np.where(is_unknown | has_outage, np.nan, columns[name]) for name in _MEAN_COLUMNS}
        | {"coverage": received, "status": status}
    )
