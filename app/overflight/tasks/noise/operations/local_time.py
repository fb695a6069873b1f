"""The local time zone of an operation, and local days as instants: one may last 23 or 25 hours."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from overflight.schema.batch import Array
from overflight.schema.timestamps import load_zone
from overflight.tasks.base import OperationContext

_MAX_GAP_DAYS = 92  # with no event anywhere; a longer gap separates two surveys
_QUARTER_S = 900  # in every zone, the date and the offset change on a quarter of an hour


def select_local_zone(context: OperationContext[Any], airport_zone: str | None) -> ZoneInfo | None:
    """Return the option local_timezone, or else `airport_zone`, or else the option timezone."""
    return context.local_zone or (load_zone(airport_zone) if airport_zone else context.zone)


def compute_utc_offsets_s(times_s: Array, zone: ZoneInfo | None) -> Array:
    """Return the offset of `zone` at each of `times_s`, or 0 if `zone` is None."""
    if zone is None:
        return np.zeros(len(times_s))
    quarters, indices = np.unique(times_s // _QUARTER_S, return_inverse=True)
    offsets = (datetime.fromtimestamp(n * _QUARTER_S, zone).utcoffset() for n in quarters)
    return np.array([offset.total_seconds() if offset else 0.0 for offset in offsets])[indices]


@dataclass(frozen=True)
class LocalDays:
    zone: ZoneInfo
    dates: list[date]

    @classmethod
    def from_times(cls, times_s: Array, zone: ZoneInfo) -> "LocalDays":
        """Return every date from the first of `times_s` to the last, except in long gaps."""
        quarters_s = np.unique(times_s // _QUARTER_S * _QUARTER_S).tolist()
        observed = sorted({datetime.fromtimestamp(time_s, zone).date() for time_s in quarters_s})
        dates = observed[:1]
        for day in observed[1:]:
            if (gap_days := (day - dates[-1]).days) <= _MAX_GAP_DAYS:
                dates += [day - timedelta(back) for back in range(gap_days - 1, 0, -1)]
            dates.append(day)
        return cls(zone, dates)

    def compute_edges_s(self, hours: Sequence[float] = ()) -> Array:
        """Return the instants (days, hours + 2) of midnight, `hours` and the next midnight."""
        offsets = [timedelta(hours=hour) for hour in (0, *hours, 24)]
        midnights = (datetime.combine(day, time(), self.zone) for day in self.dates)
        edges_s = np.array([[(start + o).timestamp() for o in offsets] for start in midnights])
        # A time that the clocks skip is resolved an hour late, and may pass the next edge.
        return np.minimum.accumulate(edges_s[:, ::-1], axis=1)[:, ::-1]

    def locate_days(self, times_s: Array) -> Array:
        """Return each time's index in `dates`."""
        return locate_times(self.compute_edges_s(), times_s)[0]


def locate_times(edges_s: Array, times_s: Array) -> tuple[Array, Array]:
    """Return the indices of each time's day, and of its part of that day, in `edges_s`."""
    index = edges_s[:, :-1].ravel().searchsorted(times_s, side="right") - 1
    return np.divmod(index, edges_s.shape[1] - 1)
