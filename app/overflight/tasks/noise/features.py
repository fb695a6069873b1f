"""Requests to typed events and a feature matrix, the same in training and prediction.

Training rows first become requests too: one for each measured level.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from overflight.aviation.acoustics.anp import LOOSE_SIMILARITIES, load_fleet
from overflight.aviation.acoustics.doc29 import MIN_DISTANCE_M
from overflight.aviation.acoustics.fields import LEVELS, METRICS, OPERATIONS, REQUEST
from overflight.aviation.acoustics.single_event import SingleEvents, build_tables, compute_levels
from overflight.estimators.preprocessing import fill_nan
from overflight.schema.batch import (
    Array,
    Mask,
    RecordBatch,
    build_category_index,
    build_object_array,
    encode_categories,
)
from overflight.schema.timestamps import DAY_S, compute_local_seconds, find_modal_offset
from overflight.tasks.noise.parameters import EncoderParameters
from overflight.tasks.noise.site_geometry import fit_site_geometry

MAX_NAME_COUNTS = {"monitor": None, "runway": 64, "airline": 500, "route": 500}
MIN_GEOMETRY_ROWS = 10
RANGE_QUANTILES = (0.002, 0.998)  # a few wrong distances must not extend the training range
HEIGHT_OFFSET_M = 100.0  # added under the logarithm, or the lowest heights would dominate its range
# In fewer than `MIN_CYCLE_DAYS`, the hour cannot be told from the weather. The trees alone may use
# the time of day once most of a day has been seen.
MIN_CYCLE_DAYS, MIN_CLOCK_DAYS = 3, 0.75
# The metrics whose correction each of `METRICS` takes, in order of preference.
SOURCE_METRICS = (("epnl", "sel", "lamax"), ("sel", "epnl", "lamax"), ("lamax", "sel", "epnl"))

# The columns of the feature matrix. Stored models refer to them by index. Obliquity is
# log10(distance / (height + HEIGHT_OFFSET_M)), and "relative" means less the site's typical value.
PAPER_COLUMNS = ("log_distance", "obliquity", "operation", "wind_speed_mps", "rain", "speed_mps")
NUMERIC_COLUMNS = (
    *PAPER_COLUMNS,
    *("temperature_c", "wind_east", "wind_north", "time_sin", "time_cos", "source_db", "metric"),
    *("log_mtow", "log_mtow_ratio", "site_log_distance", "site_sine", "has_distance"),
)
REQUEST_COLUMNS = (
    *NUMERIC_COLUMNS,
    *("relative_log_distance", "relative_obliquity", "clock_s", "hour", "substitute_type"),
    *("aircraft_type", *MAX_NAME_COUNTS),
)
# The default method fills these in from its random effects.
EFFECT_COLUMNS = ("type_effect", "site_effect", "route_effect", "operator_effect", "time_effect")
COLUMNS = (*REQUEST_COLUMNS, *EFFECT_COLUMNS)
COLUMN_INDEX = build_category_index(COLUMNS)


class Measurements(NamedTuple):
    """One request for each measured level, in the order of the rows."""

    requests: RecordBatch
    level_db: Array
    row_indices: Array


class Events(NamedTuple):
    """Encoded requests, in which typical values replace missing geometry. Arrays are (events,)."""

    approach: SingleEvents
    monitor: Array
    runway: Array
    requested_metric: Array
    metric: Array  # the measured metric whose correction applies
    has_distance: Mask
    site_geometry: Array  # (3, events): see `fit_site_geometry`


class Features(NamedTuple):
    events: Events
    X: Array  # (events, COLUMNS), with NaN or code -1 for a missing value
    log_geometry: Array  # (2, events): log10 of the distance and the offset height, not clipped
    excess_decades: Array  # beyond the training range of distances; negative if nearer
    physics_db: Array  # Doc 29 in `events.metric`
    requested_physics_db: Array

    def get_column(self, name: str) -> Array:
        return self.X[:, COLUMN_INDEX[name]]


class EventEncoder:
    def __init__(self, parameters: EncoderParameters) -> None:
        self.parameters = parameters
        names = {**parameters.names, "operation": OPERATIONS, "metric": METRICS}
        self.codes = {field: build_category_index(values) for field, values in names.items()}
        fleet, types = load_fleet(), parameters.names["aircraft_type"]
        self.is_substitute = np.array(
            [name not in fleet or fleet[name].similarity in LOOSE_SIMILARITIES for name in types]
        )
        # A type with a loose substitute's curves differs more from them, so it gets an effect with
        # a separate variance. All other types share one level of that effect.
        self._substitute_codes = np.where(self.is_substitute, np.arange(len(types)), len(types))

    def encode_field(self, requests: RecordBatch, field: str) -> Array:
        """Return the codes of a categorical field, (requests,)."""
        return encode_categories(requests[field], self.codes[field])

    def encode_approach(self, requests: RecordBatch) -> SingleEvents:
        """Return what Doc 29 needs, with NaN for missing geometry."""
        codes = (self.encode_field(requests, field) for field in SingleEvents._fields[:2])
        return SingleEvents(*codes, *(requests[field] for field in SingleEvents._fields[2:]))

    def encode_events(self, requests: RecordBatch) -> Events:
        """Return the events of `requests`, each with a distance and a height."""
        approach = self.encode_approach(requests)
        monitor, runway, metric = (
            self.encode_field(requests, field) for field in ("monitor", "runway", "metric")
        )
        site_geometry = self.parameters.site_geometry[monitor, approach.operation, runway].T
        distance_m, height_m = approach.distance_m, approach.height_m
        has_distance = ~np.isnan(distance_m)
        if np.count_nonzero(np.isnan(distance_m + height_m)):
            typical_m = 10 ** site_geometry[0]
            distance_m = fill_nan(distance_m, np.fmax(typical_m, height_m))
            height_m = fill_nan(height_m, typical_m * site_geometry[1])
        approach = approach._replace(
            distance_m=distance_m, height_m=np.minimum(height_m, distance_m)
        )
        source_metric = self.parameters.source_metrics[metric]
        return Events(approach, monitor, runway, metric, source_metric, has_distance, site_geometry)

    def compute_features(self, requests: RecordBatch) -> Features:
        """Return the features of `requests`. The columns after `REQUEST_COLUMNS` are 0."""
        parameters, events = self.parameters, self.encode_events(requests)
        approach, (site_log_distance, site_sine, _) = events.approach, events.site_geometry
        metrics = np.array([events.metric, events.requested_metric])
        physics_db, requested_db = compute_levels(parameters.tables, approach, metrics).total_db
        # Doc 29 is constant within `MIN_DISTANCE_M`, so nothing that is learnt may vary there.
        geometry_m = np.maximum([approach.distance_m, approach.height_m], MIN_DISTANCE_M)
        geometry_m[1] += HEIGHT_OFFSET_M
        log_geometry = np.log10(geometry_m)
        if parameters.log_distance_range is None:  # inferred geometry teaches nothing
            log_distance = obliquity = np.full(len(requests), np.nan)
            excess_decades = np.zeros(len(requests))
        else:
            low, high = parameters.log_distance_range
            log_distance = np.minimum(np.maximum(log_geometry[0], low), high)
            obliquity = log_geometry[0] - log_geometry[1]
            excess_decades = log_geometry[0] - log_distance
        site_log_height = np.log10(10**site_log_distance * site_sine + HEIGHT_OFFSET_M)
        clock_s, cycle_s = self._compute_times_of_day(requests)
        angles = np.radians([requests["wind_direction_deg"], 360 / DAY_S * cycle_s], dtype="f")
        (east, time_sin), (north, time_cos) = np.sin(angles), np.cos(angles)
        log_mtow = np.log(requests["mtow_kg"])
        columns = requests.columns | {
            "log_distance": log_distance,
            "obliquity": obliquity,
            "operation": approach.operation,
            "wind_east": requests["wind_speed_mps"] * east,
            "wind_north": requests["wind_speed_mps"] * north,
            "time_sin": time_sin,
            "time_cos": time_cos,
            "source_db": parameters.tables.source_db[approach.aircraft_type, approach.operation],
            "metric": events.metric,
            "log_mtow": log_mtow,
            "log_mtow_ratio": log_mtow - parameters.log_mtow_by_type[approach.aircraft_type],
            "site_log_distance": site_log_distance,
            "site_sine": site_sine,
            "has_distance": events.has_distance,
            "relative_log_distance": log_distance - site_log_distance,
            "relative_obliquity": obliquity - site_log_distance + site_log_height,
            "clock_s": clock_s,
            "hour": np.fmax(np.floor(cycle_s / 3600), -1),
            "substitute_type": self._substitute_codes[approach.aircraft_type],
            "aircraft_type": approach.aircraft_type,
            "monitor": events.monitor,
            "runway": events.runway,
            "airline": self.encode_field(requests, "airline"),
            "route": self.encode_field(requests, "route"),
        }
        X = np.zeros((len(COLUMNS), len(requests))).T  # contiguous columns
        np.concatenate(
            [columns[name] for name in REQUEST_COLUMNS], out=X.T[: len(REQUEST_COLUMNS)].reshape(-1)
        )
        return Features(events, X, log_geometry, excess_decades, physics_db, requested_db)

    def _compute_times_of_day(self, requests: RecordBatch) -> tuple[Array, Array]:
        """Return the local seconds since midnight twice: for the trees, and for the others."""
        missing, duration_days = np.full(len(requests), np.nan), self.parameters.duration_days
        if duration_days < MIN_CLOCK_DAYS:
            return missing, missing
        clock_s = compute_local_seconds(requests, self.parameters.utc_offset_s)
        clock_s -= np.floor(clock_s / DAY_S) * DAY_S  # several times faster than %
        return clock_s, clock_s if duration_days >= MIN_CYCLE_DAYS else missing


def expand_measurements(rows: RecordBatch) -> Measurements:
    """Return one request for each level that was measured in the training `rows`."""
    levels_db = np.column_stack([rows[level.name] for level in LEVELS])
    row_indices, metric = np.nonzero(~np.isnan(levels_db))
    requests = REQUEST.build_batch(rows.columns, len(rows)).take(row_indices)
    requests = requests.replace(metric=build_object_array(METRICS)[metric])
    return Measurements(requests, levels_db[row_indices, metric], row_indices)


def fit_encoder(rows: RecordBatch, measurements: Measurements) -> EventEncoder:
    """Return the encoder for the training `rows`. With no rows it knows only Doc 29's types."""
    requests = measurements.requests
    types = sorted({*load_fleet(), *rows["aircraft_type"]})
    names = {
        field: [name for name, _ in Counter(filter(None, rows[field].tolist())).most_common(limit)]
        for field, limit in MAX_NAME_COUNTS.items()
    }
    measured = set(requests["metric"].tolist()) or set(METRICS)
    sources = [next(filter(measured.__contains__, choices)) for choices in SOURCE_METRICS]
    times = rows["time"][rows.is_present("time")]
    weighed = rows.take(rows.is_present("mtow_kg"))
    type_codes = encode_categories(weighed["aircraft_type"], build_category_index(types))
    mtow_sums = np.bincount(type_codes, np.log(weighed["mtow_kg"]), len(types))
    mtow_counts = np.bincount(type_codes, minlength=len(types))
    distances_m = np.maximum(rows["distance_m"][rows.is_present("distance_m")], MIN_DISTANCE_M)
    log_distance_range = None
    if len(distances_m) >= MIN_GEOMETRY_ROWS:
        low, high = np.quantile(np.log10(distances_m), RANGE_QUANTILES).tolist()
        log_distance_range = low, high
    parameters = EncoderParameters(
        names=names | {"aircraft_type": types},
        tables=build_tables(types),
        site_geometry=np.empty(0),  # fitted below, from the codes
        source_metrics=np.array([METRICS.index(metric) for metric in sources]),
        log_mtow_by_type=mtow_sums / np.where(mtow_counts, mtow_counts, np.nan),
        log_distance_range=log_distance_range,
        utc_offset_s=find_modal_offset(rows),
        duration_days=float(np.ptp(times) / DAY_S) if len(times) else 0.0,
    )
    encoder = EventEncoder(parameters)
    approach = encoder.encode_approach(requests)
    monitor, runway, metric = (
        encoder.encode_field(requests, field) for field in ("monitor", "runway", "metric")
    )
    shape = len(names["monitor"]) + 1, len(OPERATIONS), len(names["runway"]) + 1
    cells = monitor, approach.operation, runway
    site_geometry = fit_site_geometry(
        parameters.tables, approach, metric, measurements.level_db, cells, shape
    )
    return EventEncoder(replace(parameters, site_geometry=site_geometry))
