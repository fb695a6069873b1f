"""The typical geometry at each monitor, which replaces a missing distance or height.

A monitor with no measured geometry gets the distance at which Doc 29 gives its mean level. So the
physics ranks the types and converts between metrics even for a file of levels alone.
"""

import numpy as np

from overflight.aviation.acoustics.fields import OPERATIONS
from overflight.aviation.acoustics.single_event import (
    SingleEvents,
    SingleEventTables,
    compute_levels,
)
from overflight.schema.batch import Array

DEFAULT_DISTANCE_M = 1000.0
DEFAULT_ELEVATION_SINE = 0.5  # 30°, where neither the ground nor the airframe has much effect
INFERRED_RANGE_M = (60.0, 15_000.0)
TYPICAL_LOSS_DB = 20.0  # per decade of distance
PRIOR_VARIANCE = 0.3**2  # of an unknown log10 distance; it counts as one event
NEWTON_ITERATIONS = 5


def fit_site_geometry(
    tables: SingleEventTables,
    events: SingleEvents,
    metric: Array,
    level_db: Array,
    cells: tuple[Array, Array, Array],
    shape: tuple[int, int, int],
) -> Array:
    """Return the mean log10 distance, the mean sine of elevation and the variance of the first.

    `cells` are the codes of each event's monitor, operation and runway. The result is (*shape, 3).
    """
    monitor, log_distance = cells[0], np.log10(events.distance_m)
    is_inferred = ~np.isin(monitor, monitor[~np.isnan(log_distance)])
    unlocated = SingleEvents(*(column[is_inferred] for column in events))
    log_distance[is_inferred] = _infer_log_distance(
        tables, unlocated, metric[is_inferred], level_db[is_inferred], monitor[is_inferred]
    )
    mean, variance = _compute_moments(log_distance, cells, shape, np.log10(DEFAULT_DISTANCE_M))
    sine = np.minimum(events.height_m / events.distance_m, 1.0)
    mean_sine, _ = _compute_moments(sine, cells, shape, DEFAULT_ELEVATION_SINE)
    return np.stack([mean, mean_sine, variance], axis=-1)


def _infer_log_distance(
    tables: SingleEventTables, events: SingleEvents, metric: Array, level_db: Array, monitor: Array
) -> Array:
    _, site = np.unique(monitor * len(OPERATIONS) + events.operation, return_inverse=True)
    distance_m = np.full(len(site), DEFAULT_DISTANCE_M)
    for _ in range(NEWTON_ITERATIONS):
        events = events._replace(
            distance_m=distance_m, height_m=DEFAULT_ELEVATION_SINE * distance_m
        )
        excess_db = compute_levels(tables, events, metric).total_db - level_db
        step = np.bincount(site, excess_db) / np.bincount(site) / TYPICAL_LOSS_DB
        distance_m = np.clip(distance_m * 10 ** step[site], *INFERRED_RANGE_M)
    return np.log10(distance_m)


def _compute_moments(
    values: Array, cells: tuple[Array, Array, Array], shape: tuple[int, int, int], default: float
) -> tuple[Array, Array]:
    """Return each cell's mean and variance. An empty cell takes its site's, or its monitor's."""
    is_known = ~np.isnan(values) & (cells[0] >= 0)
    by_runway = np.zeros((3, *shape))
    for power, table in enumerate(by_runway):
        np.add.at(table, tuple(codes[is_known] for codes in cells), values[is_known] ** power)
    by_runway[..., -1:] = by_site = by_runway.sum(axis=3, keepdims=True)
    mean, variance = np.full(shape, default), np.full(shape, PRIOR_VARIANCE)
    for count, total, squares in (by_site.sum(axis=2, keepdims=True), by_site, by_runway):
        cell_mean = total / np.maximum(count, 1)
        mean = np.where(count > 0, cell_mean, mean)
        variance = (squares - cell_mean * total + variance) / (count + 1)
    return mean, variance
