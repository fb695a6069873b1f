"""Training rows to a training set: thinned, corrected for level shifts, weighted and augmented."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from overflight.aviation.acoustics.fields import LEVELS
from overflight.estimators.inference.random_effects import Term
from overflight.estimators.preprocessing import compute_recency_weights, subsample_by_group
from overflight.schema.batch import (
    Array,
    Mask,
    RecordBatch,
    build_category_index,
    encode_categories,
)
from overflight.schema.timestamps import DAY_S
from overflight.tasks.noise.config import CONFIG
from overflight.tasks.noise.features import (
    EventEncoder,
    Features,
    expand_measurements,
    fit_encoder,
)
from overflight.tasks.splitting import sort_by_time

# The optional fields that are masked together, besides the geometry and the monitor.
MASKED_FIELDS = (
    ("wind_speed_mps", "wind_direction_deg"),
    *((name,) for name in ("route", "airline", "time", "speed_mps", "temperature_c", "rain")),
    ("runway",),
    ("mtow_kg",),
)
MASKING_RATES = (0.15, 0.5, 1.0)  # a request lacks a few optional fields, or half, or all

# What else may change from one day to the next, and is not a shift. The columns are: operation,
# metric, type, monitor, runway, temperature band, day.
SHIFT_TERMS = [
    Term(factors, penalty=penalty)
    for factors, penalty in {
        (0, 1): 5.0, (0, 2): 1.0, (0, 3): 1.0, (0, 3, 4): 5.0, (5,): 5.0, (6,): 5.0
    }.items()
]  # fmt: skip
TEMPERATURE_BANDS_C = np.arange(-20, 41, 4)
MIN_STEP_DB, MIN_STEP_SDS = 2.0, 4.0  # the second is in standard deviations of a daily mean
MIN_STEP_DAYS, MIN_STEP_EVENTS = 2, 30  # on each side of a step


class TrainingSet(NamedTuple):
    """Masked copies of some events, then every event in time order. Arrays are (events,)."""

    encoder: EventEncoder
    requests: RecordBatch
    features: Features
    level_db: Array
    weights: Array
    row_indices: Array  # in the rows that were passed to `build_training_set`
    is_original: Mask
    is_primary: Mask  # one original event of each row: that of the most measured metric


def build_training_set(rows: RecordBatch, rng: np.random.Generator) -> TrainingSet:
    """Return the training set of `rows`, which may be in any order."""
    row_indices = sort_by_time(rows)
    if len(rows) > CONFIG.max_rows:
        row_indices = row_indices[_select_latest_rows(rows.take(row_indices))]
    rows = rows.take(row_indices)
    measurements = requests, level_db, event_rows = expand_measurements(rows)
    encoder, count = fit_encoder(rows, measurements), len(requests)
    copy_count = min(count, max(int(CONFIG.masked_fraction * count), CONFIG.min_masked_events))
    copied = np.sort(rng.choice(count, copy_count, replace=False))
    age_days = (np.fmax.reduce(requests["time"]) - requests["time"]) / DAY_S
    weights = compute_recency_weights(age_days, CONFIG.half_life_days, CONFIG.min_recency_weight)
    requests = RecordBatch.concat([_mask_fields(requests.take(copied), rng), requests])
    features, sources = encoder.compute_features(requests), np.append(copied, np.arange(count))

    metric = features.events.metric[copy_count:]
    order = np.lexsort((-np.bincount(metric)[metric], event_rows))
    is_primary = np.zeros(len(requests), dtype=bool)
    is_primary[copy_count + order[np.diff(event_rows, prepend=-1) > 0]] = True
    level_db = level_db[sources]
    shift_db = _find_level_shifts(features, level_db, is_primary, rows)
    is_original = np.arange(len(requests)) >= copy_count
    return TrainingSet(
        encoder=encoder,
        requests=requests,
        features=features,
        level_db=level_db + shift_db[event_rows[sources]],
        weights=weights[sources] * np.where(is_original, 1.0, CONFIG.masked_weight),
        row_indices=row_indices[event_rows[sources]],
        is_original=is_original,
        is_primary=is_primary,
    )


def _select_latest_rows(rows: RecordBatch) -> Array:
    """Return `CONFIG.max_rows` indices of time-ordered `rows`. Large groups lose their oldest."""
    groups = np.zeros(len(rows), dtype=np.intp)
    for name in ("aircraft_type", "monitor", "operation"):
        codes = build_category_index(dict.fromkeys(rows[name].tolist()))
        groups = groups * len(codes) + encode_categories(rows[name], codes)
    for level in LEVELS:
        groups = groups * 2 + rows.is_present(level.name)
    return subsample_by_group(groups, -np.arange(len(rows)), CONFIG.max_rows)


def _mask_fields(requests: RecordBatch, rng: np.random.Generator) -> RecordBatch:
    """Return `requests` with random optional fields missing. Each keeps its geometry or monitor."""
    rates = rng.choice(MASKING_RATES, len(requests))
    masks = {names: rng.random(len(rates)) < rates for names in MASKED_FIELDS}
    is_masked, keeps_geometry = rng.random(len(rates)) < rates, rng.random(len(rates)) < 0.5
    has_geometry = requests.is_present("distance_m") & requests.is_present("height_m")
    masks["distance_m", "height_m"] = is_masked & ~keeps_geometry & requests.is_present("monitor")
    masks["monitor",] = is_masked & keeps_geometry & has_geometry
    columns = {name: column.copy() for name, column in requests.columns.items()}
    for names, mask in masks.items():
        for name in names:
            columns[name][mask] = None  # NaN in a numeric column
    return RecordBatch(columns)


def _find_level_shifts(
    features: Features, level_db: Array, is_primary: Mask, rows: RecordBatch
) -> Array:
    """Return what to add to each row's levels to undo lasting steps, as after a recalibration.

    A model is for the days to come, so the levels before a step are moved by it. One step is sought
    for the whole airport, and then one for each monitor.
    """
    from overflight.estimators.random_effects import RandomEffectsRegressor

    shift_db, is_timed = np.zeros(len(rows)), rows.is_present("time")
    if np.count_nonzero(is_timed) < 2 * MIN_STEP_EVENTS:
        return shift_db
    time, timed_events = rows["time"][is_timed], np.flatnonzero(is_primary)[is_timed]
    names = ("operation", "metric", "aircraft_type", "monitor", "runway")
    band = TEMPERATURE_BANDS_C.searchsorted(rows["temperature_c"][is_timed])
    day = np.unique(time // DAY_S, return_inverse=True)[1]
    X = np.column_stack([*(features.get_column(name)[timed_events] for name in names), band, day])
    target = (level_db - features.physics_db)[timed_events]
    sample = slice(None, None, 1 + len(X) // CONFIG.max_effect_events)
    regressor = RandomEffectsRegressor(SHIFT_TERMS, huber_sds=CONFIG.clip_sds, max_iter=3)
    effects = regressor.fit(X[sample], target[sample]).parameters_.predict_terms(X)
    residuals = target - effects.prediction + effects.contributions[-1]  # keep the day's effect
    monitor = features.events.monitor[is_primary]
    monitor_masks = (monitor == code for code in range(monitor.max() + 1))
    for mask in chain([np.ones(len(rows), dtype=bool)], monitor_masks):
        series_db = (residuals + shift_db[is_timed])[mask[is_timed]]
        start_s, step_db = _find_step(time[mask[is_timed]], series_db)
        shift_db[mask & ~(rows["time"] >= start_s)] += step_db
    return shift_db


def _find_step(time: Array, level_db: Array) -> tuple[float, float]:
    """Return the time and size of a step in time-ordered levels: 0 unless it is clear and lasts."""
    if (count := len(time)) < 2 * MIN_STEP_EVENTS:
        return 0.0, 0.0
    # Clip at 2.5 times the 90th percentile, which a step in a tenth of the levels does not exceed.
    level_db = level_db - np.median(level_db)
    limit_db = 2.5 * np.quantile(np.abs(level_db), 0.9)
    level_db = level_db.clip(-limit_db, limit_db)
    # The cut with the least squared error is that of the greatest scaled cumulative sum.
    cuts = np.arange(MIN_STEP_EVENTS, count - MIN_STEP_EVENTS + 1)
    sums = np.cumsum(level_db - level_db.mean())[cuts - 1]
    cut = cuts[np.argmax(sums**2 / (cuts * (count - cuts)))]
    before, after = map(_compute_daily_means, np.split(time, [cut]), np.split(level_db, [cut]))
    if min(len(before), len(after)) < MIN_STEP_DAYS:
        return 0.0, 0.0
    step_db = after.mean() - before.mean()
    squares = len(before) * before.var() + len(after) * after.var()
    daily_sd_db = np.sqrt(squares / (len(before) + len(after) - 2))
    # Weather moves a day's levels together. A change of runway moves the mean too, but by less than
    # the events' standard deviation.
    is_clear = abs(step_db) >= max(MIN_STEP_DB, MIN_STEP_SDS * daily_sd_db, level_db[:cut].std())
    is_lasting = abs(after[-1] - after.mean()) < abs(after[-1] - before.mean())
    return time[cut], step_db * (is_clear and is_lasting)


def _compute_daily_means(time: Array, level_db: Array) -> Array:
    """Return the means of as many equal runs as there are whole days with enough events."""
    day_count = min(np.ptp(time) // DAY_S, len(np.unique(time // DAY_S)))
    run_count = max(int(min(day_count, 2 * len(time) // MIN_STEP_EVENTS)), 1)
    return np.array([run.mean() for run in np.array_split(level_db, run_count)])
