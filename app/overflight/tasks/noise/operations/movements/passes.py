"""Each flight's closest approach to each monitor."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from overflight.aviation.acoustics.fields import DISTANCE, OPERATIONS, SPEED
from overflight.aviation.geodesy import EARTH_RADIUS_M, compute_cartesian_m
from overflight.errors import Option
from overflight.parallel import map_parallel
from overflight.schema.batch import Array, Mask, RecordBatch, build_object_array
from overflight.schema.validation import TooLargeError
from overflight.tasks.base import ProgressReporter, skip_progress
from overflight.tasks.noise.operations.columnar import Columnar
from overflight.tasks.noise.operations.movements.preparation import Positions

MAX_PASSES = 2_000_000
MAX_WORK = 20_000_000_000  # monitors times steps of track
_COPIED_COLUMNS = "icao24", "callsign", "aircraft_type", "flight", "altitude_correction_m"


@dataclass(frozen=True)
class Passes(Columnar):
    """Closest approaches, in time order, under the names of the noise fields."""

    time: Array
    monitor: Array
    icao24: Array
    callsign: Array
    aircraft_type: Array
    operation: Array
    distance_m: Array
    height_m: Array
    speed_mps: Array
    flight: Array
    altitude_correction_m: Array  # NaN where it is unknown
    is_truncated: Mask  # the track starts or ends here in the air, so it may have come closer


class _Minima(NamedTuple):
    """Arrays of (passes,). The closest point is a `fraction` of the way from `row` to the next."""

    monitor: Array
    row: Array
    fraction: Array
    slant_m: Array


def find_passes(
    positions: Positions,
    monitors: RecordBatch,
    max_distance_m: float,
    progress: ProgressReporter = skip_progress,
) -> Passes:
    """Return a pass for each time that a flight comes within `max_distance_m` of a monitor."""
    is_low = positions.altitude_m < monitors["elevation_m"].max() + max_distance_m
    rows = np.flatnonzero(positions.is_joined & (is_low | np.roll(is_low, -1)))
    if len(rows) * len(monitors) > MAX_WORK:
        raise TooLargeError(
            "too_many_positions",
            "monitors times positions may be {limit:,}; got {monitors:,} monitors and"
            " {positions:,} positions. Send fewer of either at a time",
            limit=MAX_WORK,
            monitors=len(monitors),
            positions=len(rows),
        )
    search = _StepSearch(positions, rows, monitors, max_distance_m)
    parts, count = [], 0
    for part in map_parallel(
        search.find_minima, progress(range(len(monitors)), "Closest approaches")
    ):
        parts.append(part)
        if (count := count + len(part.row)) > MAX_PASSES:
            template = "there may be {limit:,} events: lower {option}, or send fewer monitors"
            option = Option("max_distance_m")
            raise TooLargeError("too_many_events", template, limit=MAX_PASSES, option=option)
    minima = _Minima(*map(np.concatenate, zip(*parts, strict=True)))
    passes = _build_passes(minima, positions, monitors)
    return passes.take(np.lexsort((minima.monitor, passes.time)))


class _StepSearch:
    """The straight steps from `rows` of `positions` to the next, in Earth-centred coordinates."""

    def __init__(
        self, positions: Positions, rows: Array, monitors: RecordBatch, max_distance_m: float
    ) -> None:
        self._rows, self._max_distance_m = rows, max_distance_m
        self._monitors_m = _compute_points_m(
            monitors["latitude"], monitors["longitude"], monitors["elevation_m"]
        )
        points_m = _compute_points_m(positions.latitude, positions.longitude, positions.altitude_m)
        self._start_m = points_m[rows]
        self._step_m = points_m[rows + 1] - self._start_m
        self._length_m2 = np.maximum(_compute_dot(self._step_m, self._step_m), 1e-6)
        # A step is in range only if |start - monitor|^2 < (max_distance + length)^2. With this
        # part of that precomputed, each monitor costs one product.
        radius_m = max_distance_m + np.sqrt(self._length_m2)
        self._bound_m2 = (_compute_dot(self._start_m, self._start_m) - radius_m**2) / 2

    def find_minima(self, monitor: int) -> _Minima:
        """Return the closest point of each run of consecutive steps in range of `monitor`."""
        point_m = self._monitors_m[monitor]
        nearby = np.flatnonzero(self._start_m @ point_m - self._bound_m2 > point_m @ point_m / 2)
        offset_m = point_m - self._start_m.take(nearby, axis=0)
        step_m, rows = self._step_m.take(nearby, axis=0), self._rows[nearby]
        fraction = (_compute_dot(offset_m, step_m) / self._length_m2[nearby]).clip(0, 1)
        offset_m -= fraction[:, None] * step_m
        slant_m = np.sqrt(_compute_dot(offset_m, offset_m))
        inside = np.flatnonzero(slant_m <= self._max_distance_m)
        starts_run = np.diff(rows[inside], prepend=-2) > 1
        best = inside[np.lexsort((slant_m[inside], np.cumsum(starts_run)))[starts_run]]
        return _Minima(np.full(len(best), monitor), rows[best], fraction[best], slant_m[best])


def _compute_dot(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->i", first, second)


def _compute_points_m(latitude: Array, longitude: Array, altitude_m: Array) -> Array:
    return compute_cartesian_m(latitude, longitude) * (1 + altitude_m / EARTH_RADIUS_M)[:, None]


def _build_passes(minima: _Minima, positions: Positions, monitors: RecordBatch) -> Passes:
    row, fraction, monitors = minima.row, minima.fraction, monitors.take(minima.monitor)

    def interpolate_column(column: Array) -> Array:
        return column[row] * (1 - fraction) + column[row + 1] * fraction

    starts_here = (fraction == 0) & ~positions.is_joined[row - 1] & ~positions.by_ground[row]
    ends_here = (fraction == 1) & ~positions.is_joined[row + 1] & ~positions.by_ground[row + 1]
    slant_m = np.maximum(minima.slant_m, DISTANCE.minimum or 0)
    return Passes(
        **{name: getattr(positions, name)[row] for name in _COPIED_COLUMNS},
        time=interpolate_column(positions.time),
        monitor=monitors["monitor"],
        operation=build_object_array(OPERATIONS)[positions.is_departing[row].astype(int)],
        distance_m=slant_m,
        # An aircraft that passes below a monitor on a hill is treated as on the horizon.
        height_m=(interpolate_column(positions.altitude_m) - monitors["elevation_m"]).clip(
            0, slant_m
        ),
        speed_mps=interpolate_column(positions.speed_mps).clip(0, SPEED.maximum),
        is_truncated=starts_here | ends_here,
    )
