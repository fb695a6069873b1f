"""The combined level of many flight paths on the ground, with a trained model's corrections.

A monitor's difference from Doc 29 is partly due to the aircraft and partly to its site, and the two
cannot be separated. So it applies in full at the monitor, and decays to zero within `RADIUS_M`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from overflight.aviation.acoustics.fields import REQUEST
from overflight.aviation.acoustics.flight_path import FlightPath, subdivide_steps
from overflight.aviation.acoustics.segment_method import (
    PathNoise,
    convert_energy_to_db,
    get_energy_combiner,
)
from overflight.errors import Option
from overflight.parallel import map_parallel
from overflight.schema.batch import Array, RecordBatch, build_category_index, encode_categories
from overflight.schema.timestamps import UTC_OFFSET
from overflight.schema.validation import TooLargeError
from overflight.tasks.base import Model, ProgressReporter
from overflight.tasks.noise.operations.columnar import Columnar
from overflight.tasks.noise.operations.contours.legs import Leg
from overflight.tasks.noise.operations.contours.quadtree import Samples, Window, sample_levels
from overflight.tasks.noise.operations.local_time import compute_utc_offsets_s
from overflight.tasks.noise.operations.movements.airport_visits import REGION_M
from overflight.tasks.noise.operations.movements.passes import Passes, find_passes
from overflight.tasks.noise.operations.movements.preparation import Positions
from overflight.tasks.scoring import score_as_requests

RADIUS_M = 3000
_MAX_PASS_DISTANCE_M = 3000
_MIN_FLIGHTS = 5
_SOURCE_HEIGHT_M = 300  # a correction is sampled as finely as a source at this height

MAX_WORK = 20_000_000_000  # cells squared, times segments
_MIN_COUNTED_CELLS = 70  # refinement has a cost however low `cells` is
_DEFAULT_WINDOW = Window(50_000, REGION_M)
_MIN_SOURCE_SPACING_M = 40


@dataclass(frozen=True)
class Corrections(Columnar):
    """The monitors that have a correction. By default there are none."""

    monitor: Array = field(default_factory=lambda: np.zeros(0, object))
    points_m: Array = field(default_factory=lambda: np.zeros((0, 2)))  # east and north
    correction_db: Array = field(default_factory=lambda: np.zeros(0))
    flight_count: Array = field(default_factory=lambda: np.zeros(0, int))

    @property
    def sources_m(self) -> Array:
        """The points (monitors, 3) under which the field peaks."""
        return np.column_stack([self.points_m, np.full(len(self), _SOURCE_HEIGHT_M)])

    def interpolate_db(self, east_m: Array, north_m: Array) -> Array:
        """Return the correction at points (n,). Nearby monitors are averaged, never added."""
        total_db, weights = np.zeros((2, len(east_m)))
        for (east, north), correction_db in zip(self.points_m, self.correction_db, strict=True):
            distance = np.hypot(east_m - east, north_m - north) / RADIUS_M
            weight = np.maximum(1 - distance**2, 0) ** 4
            total_db += weight * correction_db
            weights += weight
        return total_db / np.maximum(weights, 1)

    def build_frame(self) -> pl.DataFrame:
        """Return the response table `corrections`."""
        names = pl.Series(self.monitor.tolist(), dtype=pl.String)
        columns = {"correction_db": self.correction_db.round(2), "flights": self.flight_count}
        return pl.DataFrame({"monitor": names, **columns})


def estimate_corrections(
    model: Model,
    metric: str,
    monitors: RecordBatch,
    monitors_m: tuple[Array, Array],
    positions: Positions,
    legs: Sequence[Leg],
    zone: ZoneInfo | None,
) -> Corrections:
    """Return the ratio of the model's energy to Doc 29's, at `monitors_m` (east, north).

    It uses only monitors that the model was trained on, and predictions that have no warning.
    """
    passes = find_passes(positions, monitors, _MAX_PASS_DISTANCE_M)
    usable = np.isin(passes.monitor, model.describe()["monitors"]) & ~passes.is_truncated
    passes = passes.take(usable & np.isin(passes.flight, [leg.flight for leg in legs]))
    level_db = _predict_reliable_db(model, metric, passes, zone)
    passes, level_db = passes.take(~np.isnan(level_db)), level_db[~np.isnan(level_db)]
    monitor = encode_categories(passes.monitor, build_category_index(monitors["monitor"]))
    predicted = np.bincount(monitor, 10 ** (level_db / 10), len(monitors))

    by_flight = {flight: np.zeros(len(monitors)) for flight in passes.flight.tolist()}
    for leg in legs:
        if (energy := by_flight.get(leg.flight)) is not None:
            leg_energy = PathNoise(leg.path, metric).compute_energy(*monitors_m)
            get_energy_combiner(metric)(energy, leg_energy, out=energy)
    physics, counts = np.zeros(len(monitors)), np.zeros(len(monitors), dtype=int)
    for index, flight in set(zip(monitor.tolist(), passes.flight.tolist(), strict=True)):
        physics[index] += by_flight[flight][index]
        counts[index] += 1
    kept = counts >= _MIN_FLIGHTS
    correction_db = 10 * np.log10(predicted[kept] / physics[kept])
    points_m = np.column_stack(monitors_m)[kept]
    return Corrections(monitors["monitor"][kept], points_m, correction_db, counts[kept])


def _predict_reliable_db(model: Model, metric: str, passes: Passes, zone: ZoneInfo | None) -> Array:
    """Return the predicted levels, with NaN where the model rejects a pass or warns about it."""
    metrics, offsets_s = (
        np.full(len(passes), metric, object),
        compute_utc_offsets_s(passes.time, zone),
    )
    requests = RecordBatch(vars(passes) | {"metric": metrics, UTC_OFFSET: offsets_s})
    scored = score_as_requests(model, REQUEST, requests)
    level_db, indices = scored.get_numeric_column("level_db"), np.flatnonzero(scored.scored_mask)
    for mask in scored.prediction.warnings.values():
        level_db[indices[mask]] = np.nan
    return level_db


@dataclass(frozen=True)
class NoiseField:
    paths: Sequence[FlightPath]
    weights: Array  # (paths,): factors on their energies
    metric: str  # of the single events
    corrections: Corrections

    def compute_level_db(self, east_m: Array, north_m: Array, indices: Iterable[int]) -> Array:
        """Return the level at points (n,) from the paths at `indices`."""

        def compute_energy(index: int) -> Array:
            noise = PathNoise(self.paths[index], self.metric)
            return self.weights[index] * noise.compute_energy(east_m, north_m)

        total = np.zeros(len(east_m))
        for energy in map_parallel(compute_energy, indices):
            get_energy_combiner(self.metric)(total, energy, out=total)
        return convert_energy_to_db(total) + self.corrections.interpolate_db(east_m, north_m)

    def sample_levels(
        self,
        cells: int,
        width_m: float | None,
        levels_db: Sequence[float],
        progress: ProgressReporter,
    ) -> Samples:
        """Sample a square of `width_m` about the centre, or else the whole lowest contour."""
        segment_count = sum(len(path.power) - 1 for path in self.paths)
        if segment_count * max(cells, _MIN_COUNTED_CELLS) ** 2 > MAX_WORK:
            raise TooLargeError(
                "too_many_segments",
                "grid points times path segments may be {limit:,}; got {cells} x {cells} points and"
                " {segments:,} segments. Lower {option}, or send fewer flights",
                limit=MAX_WORK,
                cells=cells,
                segments=segment_count,
                option=Option("cells"),
            )
        indices, pass_numbers = np.flatnonzero(self.weights).tolist(), count(1)

        def compute_level_db(east_m: Array, north_m: Array) -> Array:
            label = f"Contours, pass {next(pass_numbers)}"
            return self.compute_level_db(east_m, north_m, progress(indices, label))

        sources_m = [self.corrections.sources_m, *(_list_sources_m(self.paths[i]) for i in indices)]
        window = Window(width_m / 2, width_m / 2) if width_m else _DEFAULT_WINDOW
        return sample_levels(compute_level_db, np.concatenate(sources_m), levels_db, window, cells)


def _list_sources_m(path: FlightPath) -> Array:
    """Return points (n, 3) along `path`, spaced at about half their height."""
    height_m = path.points_m[:, 2]
    spacing_m = (np.minimum(height_m[:-1], height_m[1:]) / 2).clip(_MIN_SOURCE_SPACING_M)
    length_m = np.linalg.norm(np.diff(path.points_m, axis=0), axis=1)
    return subdivide_steps(path.points_m, length_m, spacing_m)
