"""Aircraft in a corridor: resampled at clock ticks, at the gate, and merged into passages."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from overflight.aviation.geodesy import (
    compute_bearing_deg,
    compute_destination,
    compute_distance_m,
    compute_turn_deg,
)
from overflight.aviation.tracks.continuity import expand_ranges, find_joined_steps
from overflight.aviation.tracks.outliers import JOIN_S
from overflight.schema.batch import Array, RecordBatch
from overflight.tasks.congestion.operations.indicators.geometry import (
    Corridor,
    TrackSections,
    build_corridors,
)

TICK_S = 10  # aircraft are compared at common instants, whatever their report times
MAX_ANGLE_DEG = 20
_WINDOW_POINTS = 100_000  # positions and ticks in memory at once
_MAX_GAP_S = 7200
_MIN_SPEED_MPS, _MAX_SPEED_MPS = 50, 450
_SAMPLING_TOLERANCE = 0.95

_Steps = tuple[RecordBatch, RecordBatch]  # each step's start and end


@dataclass(frozen=True)
class CorridorSamples:
    """`ticks` and `crossings` have time, along_m, across_m, altitude_m, position and forward."""

    ticks: RecordBatch
    crossings: RecordBatch
    position_indices: Array  # of the positions in the corridor

    def to_passages(self, flights: Array) -> RecordBatch:
        """Return the passages of these samples. `flights` holds each position's flight."""
        samples = RecordBatch.concat([self.ticks, self.crossings])
        is_crossing = np.arange(len(samples)) >= len(self.ticks)
        columns = {
            "flight": flights[samples["position"]],
            "forward": samples["forward"],
            "position": samples["position"],
            "entry_time": samples["time"],
            "gate_time": np.where(is_crossing, samples["time"], np.nan),
            "exit_time": samples["time"],
        }
        return merge_passages(RecordBatch(columns))


def iterate_samples(
    sections: TrackSections, indices: Array, corridor: Corridor
) -> Iterator[CorridorSamples]:
    """Yield the samples of the sections `indices`, in time windows that bound the memory used."""
    first, last, time = sections.first[indices], sections.last[indices], sections.positions["time"]
    start, end = time[first], time[last]
    order = np.argsort(start)
    windows = np.cumsum((last - first + (end - start) / TICK_S)[order]) // _WINDOW_POINTS
    boundaries = start[order[1:][np.diff(windows) > 0]]
    for since, until in pairwise([-np.inf, *boundaries, np.inf]):
        overlaps = (end >= since) & (start < until)
        samples = _sample_sections(sections, first[overlaps], last[overlaps], corridor)
        ticks, crossings = (
            rows.take((rows["time"] >= since) & (rows["time"] < until))
            for rows in (samples.ticks, samples.crossings)
        )
        yield CorridorSamples(ticks, crossings, samples.position_indices)


def merge_passages(passages: RecordBatch) -> RecordBatch:
    """Return `passages` merged by flight and direction, across absences of at most `JOIN_S`.

    A track that zigzags across the gate or the corridor's edge therefore counts once.
    """
    sort_keys = [passages[name] for name in ("entry_time", "forward", "flight")]
    passages = passages.take(np.lexsort(sort_keys))
    is_first = np.ones(len(passages), dtype=bool)
    is_first[1:] = (
        (np.diff(passages["flight"]) != 0)
        | np.diff(passages["forward"])
        | (passages["entry_time"][1:] - passages["exit_time"][:-1] > JOIN_S)
    )
    starts = np.flatnonzero(is_first)
    return passages.take(starts).replace(
        gate_time=np.fmin.reduceat(passages["gate_time"], starts),
        exit_time=np.maximum.reduceat(passages["exit_time"], starts),
    )


def _sample_sections(
    sections: TrackSections, first: Array, last: Array, corridor: Corridor
) -> CorridorSamples:
    positions = sections.positions
    indices, section_ids = expand_ranges(first, last - first + 1)
    time, altitude_m = positions["time"][indices], positions["altitude_m"][indices]
    along_m, across_m = corridor.centreline.project_points(sections.compute_points_m(indices))
    columns = {"time": time, "along_m": along_m, "across_m": across_m, "altitude_m": altitude_m}
    angle_deg = _compute_angles_deg(positions["track_deg"][indices], along_m, across_m, corridor)
    is_forward = angle_deg <= MAX_ANGLE_DEG
    is_backward = (angle_deg >= 180 - MAX_ANGLE_DEG) & (not corridor.one_way)
    steps = np.flatnonzero((is_forward | is_backward) & (np.diff(section_ids) == 0))

    def interpolate_steps(starts: Array, fractions: Array, **exact: Array) -> RecordBatch:
        """Return the points at `fractions` of the steps `starts` that are in the corridor."""
        rows = {
            name: column[starts] + fractions * (column[starts + 1] - column[starts])
            for name, column in columns.items()
        }
        rows |= exact | {"position": indices[starts], "forward": is_forward[starts]}
        is_inside = corridor.contains(rows["along_m"], rows["across_m"], rows["altitude_m"])
        return RecordBatch(rows).take(is_inside)

    next_tick = np.ceil(time / TICK_S).astype(np.int64)
    tick_ids, step_ids = expand_ranges(next_tick[steps], next_tick[steps + 1] - next_tick[steps])
    starts, tick_time = steps[step_ids], tick_ids * float(TICK_S)
    fractions = (tick_time - time[starts]) / (time[starts + 1] - time[starts])
    ticks = interpolate_steps(starts, fractions, time=tick_time)

    offset_m = along_m - corridor.length_m / 2
    starts = steps[(offset_m[steps] < 0) != (offset_m[steps + 1] < 0)]
    fractions = offset_m[starts] / (offset_m[starts] - offset_m[starts + 1])
    crossings = interpolate_steps(starts, fractions)

    ends = np.concatenate([steps, steps + 1])
    is_inside = corridor.contains(along_m, across_m, altitude_m)
    return CorridorSamples(ticks, crossings, indices[ends[is_inside[ends]]])


def _compute_angles_deg(
    track_deg: Array, along_m: Array, across_m: Array, corridor: Corridor
) -> Array:
    """Return the angle, 0 to 180, between the centreline and each step."""
    step_along_m, step_across_m = np.diff(along_m), np.diff(across_m)
    angle_deg = compute_turn_deg(corridor.interpolate_course_deg(along_m[:-1]), track_deg[:-1])
    derived = np.isnan(angle_deg) & ((step_along_m != 0) | (step_across_m != 0))
    angle_deg[derived] = np.degrees(np.arctan2(step_across_m[derived], step_along_m[derived]))
    return np.abs(angle_deg)


def count_missed_crossings(positions: RecordBatch, segments: RecordBatch) -> int:
    """Return how many gate crossings probably lie where the reported `positions` are not joined."""
    parts = _find_data_gaps(positions), *(_extrapolate_ends(positions, sign) for sign in (1, -1))
    starts, ends = (RecordBatch.concat(side) for side in zip(*parts, strict=True))
    if not (step_count := len(starts)):
        return 0
    flight = np.tile(np.arange(step_count), 2)
    steps = RecordBatch.concat([starts, ends]).replace(
        flight=flight,
        max_gap_s=np.full(len(flight), np.inf),
        track_deg=np.full(len(flight), np.nan),
    )
    sections = TrackSections(steps.take(np.lexsort((steps["time"], flight))))
    return sum(
        len(samples.crossings)
        for corridor in build_corridors(segments)
        for samples in iterate_samples(sections, sections.find_near_corridor(corridor)[1], corridor)
    )


def _find_data_gaps(positions: RecordBatch) -> _Steps:
    """Return the steps that are not joined, but that one aircraft could have flown straight."""
    steps = np.flatnonzero(~find_joined_steps(positions))
    start, end = positions.take(steps), positions.take(steps + 1)
    gap_s = end["time"] - start["time"]
    length_m = compute_distance_m(
        start["latitude"], start["longitude"], end["latitude"], end["longitude"]
    )
    is_gap = (length_m > _MIN_SPEED_MPS * gap_s) & (length_m < _MAX_SPEED_MPS * gap_s)
    is_gap &= (gap_s <= _MAX_GAP_S) & (start["icao24"] == end["icao24"])
    return start.take(is_gap), end.take(is_gap)


def _extrapolate_ends(positions: RecordBatch, sign: int) -> _Steps:
    """Return the half step after (`sign` 1) or before (-1) each flight sampled on a slow clock.

    On average such a flight was within the area for half a step beyond each end of its track.
    """
    is_new_flight = np.diff(positions["flight"], prepend=-1, append=-1) != 0
    is_first, is_last = is_new_flight[:-1], is_new_flight[1:]
    indices = np.flatnonzero(is_last & ~is_first if sign > 0 else is_first & ~is_last)
    step_s = sign * (positions["time"][indices] - positions["time"][indices - sign])
    is_clocked = (step_s > JOIN_S) & (
        step_s >= _SAMPLING_TOLERANCE * positions["max_gap_s"][indices]
    )
    outer, inner = positions.take(indices[is_clocked]), positions.take(indices[is_clocked] - sign)
    step = inner["latitude"], inner["longitude"], outer["latitude"], outer["longitude"]
    latitude, longitude = compute_destination(
        *step[:2], compute_bearing_deg(*step), 1.5 * compute_distance_m(*step)
    )
    time = outer["time"] + sign * step_s[is_clocked] / 2
    return outer, outer.replace(time=time, latitude=latitude, longitude=longitude)
