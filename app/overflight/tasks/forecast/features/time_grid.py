"""The model's time axis: numbered intervals, and the slot of each in the local week.

Intervals are numbered in base time, which is UTC plus a fixed offset and therefore continuous.
Local time, which the traffic follows, is base time plus the daylight saving shift.
"""

import math
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from overflight.schema.batch import Array, RecordBatch
from overflight.schema.timestamps import DAY_S, HOUR_S, UTC_OFFSET, find_modal_offset

DAYS_PER_WEEK = 7
EPOCH_WEEKDAY = 3  # 1970 began on a Thursday
_TRANSITION_YEARS = 30  # before and after the log


@dataclass(frozen=True)
class TimeGrid:
    step_s: int
    offset_s: float  # base time minus UTC; NaN if the log's timestamps were naive
    changes_s: Array  # the base times of the clock changes
    shifts_s: Array  # local minus base time, before the first change and after each
    is_zone_confirmed: bool  # the zone was an option, or the log contains a clock change

    @cached_property
    def steps_per_day(self) -> int:
        return DAY_S // self.step_s

    @cached_property
    def steps_per_week(self) -> int:
        return DAYS_PER_WEEK * self.steps_per_day

    def convert_to_base_time(self, times_s: Array, offsets_s: Array, bounds: Array) -> Array:
        """Return a time column in base time. A naive time (NaN in `offsets_s`) is local time.

        `bounds` (groups + 1,) delimits the logs or requests in the column.
        """
        is_naive = np.isnan(offsets_s)
        if math.isnan(self.offset_s):
            if is_naive.all():
                return times_s
            # The training log's zone is unknown, so the latest reading's offset replaces it.
            return times_s + np.where(is_naive, 0, _find_latest_offsets(times_s, offsets_s, bounds))
        base_s = times_s + self.offset_s
        if self.is_zone_confirmed:
            if is_naive.any():
                base_s[is_naive] = times_s[is_naive] - self.get_shifts_s(times_s[is_naive])
        elif (offsets_s != self.offset_s).any():
            # A winter log cannot confirm daylight saving time, but a reading's offset does.
            is_shifted = offsets_s == self.offset_s + self.get_shifts_s(base_s)
            base_s = times_s + np.where(is_shifted, offsets_s, ~is_naive * self.offset_s)
        return base_s

    def get_shifts_s(self, base_s: Array) -> Array:
        """Return local time minus base time at the base times `base_s`."""
        return self.shifts_s[self.changes_s.searchsorted(base_s, side="right")]

    def convert_to_local(self, intervals: Array) -> Array:
        """Return `intervals` numbered in local time, from midnight of a Monday."""
        if self.is_zone_confirmed:
            intervals = intervals + self.get_shifts_s(intervals * self.step_s) // self.step_s
        return intervals + EPOCH_WEEKDAY * self.steps_per_day

    def compute_slots(self, intervals: Array) -> Array:
        """Return the index of each interval in the local week."""
        return self.convert_to_local(intervals) % self.steps_per_week

    def compute_slot_windows(self, origins: Array, first: int, last: int) -> Array:
        """Return the slots (times, origins) from `first` to `last` intervals after each origin."""
        steps = np.arange(first, last + 1)[:, None]
        # Wrapping is faster than the modulo, and is correct unless a window has a clock change.
        slots = np.arange(self.steps_per_week).take(
            self.compute_slots(origins) + steps, mode="wrap"
        )
        if self.is_zone_confirmed:
            ends_s = (origins + steps[[0, -1]]) * self.step_s
            changes_before, changes_after = self.changes_s.searchsorted(ends_s, side="right")
            if (has_change := changes_before != changes_after).any():
                slots[:, has_change] = self.compute_slots(origins[has_change] + steps)
        return slots

    def compute_hours(self, slots: Array) -> Array:
        """Return the local hour of the day, 0 to 23, of each slot."""
        return slots * self.step_s // HOUR_S % 24


def build_time_grid(rows: RecordBatch, step_s: int, local_zone: ZoneInfo | None = None) -> TimeGrid:
    """Return the grid of a log. Without `local_zone`, the zone is inferred from its UTC offsets."""
    offset_s = find_modal_offset(rows)
    aware_rows = rows.take(rows.is_present(UTC_OFFSET))
    times_s, row_offsets_s = aware_rows["time"], aware_rows[UTC_OFFSET]
    zone = local_zone or (_infer_zone(times_s, row_offsets_s) if row_offsets_s.any() else None)
    if zone is None:
        return TimeGrid(step_s, offset_s, np.empty(0), np.zeros(1, int), is_zone_confirmed=False)
    changes_s, offsets_s = _list_clock_changes(zone, np.median(times_s))
    matches_zone = row_offsets_s == offsets_s[changes_s.searchsorted(times_s, side="right")]
    is_confirmed = bool(local_zone or (row_offsets_s[matches_zone] != offset_s).any())
    shifts_s = (offsets_s - offset_s).astype(int)
    return TimeGrid(step_s, offset_s, changes_s + offset_s, shifts_s, is_confirmed)


def _infer_zone(times_s: Array, offsets_s: Array) -> ZoneInfo | None:
    """Return the IANA zone that best matches the offsets, at each change and between changes.

    The offsets alone do not give the dates of future clock changes. A timestamp in UTC can come
    from any zone, so it only breaks ties.
    """
    order = np.argsort(times_s)
    before_changes = np.flatnonzero(np.diff(offsets_s[order]))[:50]
    evenly_spaced = np.linspace(0, len(order) - 1, 100).astype(int)
    probes = order[np.unique(np.concatenate([before_changes, before_changes + 1, evenly_spaced]))]
    pairs = list(zip(times_s[probes].tolist(), offsets_s[probes].tolist(), strict=True))

    def count_matches(zone: ZoneInfo) -> tuple[int, int]:
        matches = [offset for time, offset in pairs if _get_offset_s(zone, time) == offset]
        return len(matches) - matches.count(0), len(matches)

    scores = {zone: count_matches(zone) for zone in map(ZoneInfo, sorted(available_timezones()))}
    best_score = max(scores.values())
    future_s = (np.median(times_s) + np.arange(0, 730, 5) * DAY_S).tolist()
    schedules = {
        zone: [_get_offset_s(zone, time) for time in future_s]
        for zone, score in scores.items()
        if score == best_score and score[0]
    }
    # Tied zones may diverge later: take the majority among those that keep changing their clocks.
    votes = [s for s in schedules.values() if len(set(s)) > 1] or list(schedules.values())
    return max(schedules, key=lambda zone: votes.count(schedules[zone]), default=None)


def _list_clock_changes(zone: ZoneInfo, center_s: float) -> tuple[Array, Array]:
    """Return the UTC times of the changes, and the offsets before the first and after each."""
    weeks_s = np.arange(-52 * _TRANSITION_YEARS, 52 * _TRANSITION_YEARS) * DAYS_PER_WEEK * DAY_S
    probes_s = (weeks_s + center_s // DAY_S * DAY_S).tolist()
    changes_s, offsets_s = [], [_get_offset_s(zone, probes_s[0])]
    for time_s in probes_s:
        if (offset_s := _get_offset_s(zone, time_s)) != offsets_s[-1]:
            while _get_offset_s(zone, time_s - HOUR_S / 2) == offset_s:
                time_s -= HOUR_S / 2
            changes_s.append(time_s)
            offsets_s.append(offset_s)
    return np.array(changes_s), np.array(offsets_s)


def _get_offset_s(zone: ZoneInfo, time_s: float) -> float:
    offset = datetime.fromtimestamp(time_s, zone).utcoffset()
    return offset.total_seconds() if offset else 0.0


def _find_latest_offsets(times_s: Array, offsets_s: Array, bounds: Array) -> Array:
    """Return, for each time, the offset of the latest aware time in its group."""
    if (offsets_s == offsets_s[0]).all():
        return offsets_s
    starts, lengths = bounds[:-1], np.diff(bounds)
    aware_s = np.where(np.isnan(offsets_s), np.nan, times_s)
    is_latest = aware_s == np.fmax.reduceat(aware_s, starts).repeat(lengths)
    return np.fmax.reduceat(np.where(is_latest, offsets_s, np.nan), starts).repeat(lengths)
