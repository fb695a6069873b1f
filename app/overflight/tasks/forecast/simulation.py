"""Simulated logs of monitors near an airport."""

import numpy as np

from overflight.schema.batch import Array, RecordBatch, build_object_array
from overflight.schema.timestamps import DAY_S, HOUR_S, UTC_OFFSET

START_S = 1_740_960_000  # Monday 3 March 2025
STEP_S = 600
# Background by day, and a flight's SEL when the wind is from the west and from the east, in dB.
MONITORS = {"NMT1": (52.0, 91.0, 86.0), "NMT2": (47.0, 80.0, 86.0), "NMT3": (57.0, 82.0, 78.0)}
FLIGHTS_BY_HOUR = (
    *(1, 0, 0, 0, 1, 5, 24, 36, 34, 26, 22, 24),
    *(28, 26, 22, 24, 30, 36, 34, 28, 22, 16, 8, 2),
)


def generate_training_rows(seed: int, days: int = 10) -> RecordBatch:
    """Return ten-minute levels from a flight timetable, runway changes, weather and outages."""
    rng = np.random.default_rng(seed)
    elapsed_s = np.arange(0, days * DAY_S, STEP_S)
    hours, weekend = elapsed_s % DAY_S / HOUR_S, elapsed_s // DAY_S % 7 >= 5
    hourly = np.interp(hours, np.arange(24) + 0.5, FLIGHTS_BY_HOUR, period=24)
    flights = rng.poisson(hourly * np.where(weekend, 0.8, 1) * STEP_S / HOUR_S)
    westerly = _generate_drift(rng, len(hours), 60) > -0.4
    weather_db = 1.5 * _generate_drift(rng, len(hours), 30)
    logs = []
    for name, (day_db, west_db, east_db) in MONITORS.items():
        night_db = 9 * np.cos(np.pi * (hours - 3) / 24) ** 4 + 1.5 * weekend
        background_db = day_db - night_db + weather_db + rng.normal(0, 0.7, len(hours))
        sel_db = np.where(westerly, west_db, east_db) + rng.normal(0, 1.2, len(hours))
        energy = 10 ** (background_db / 10) + flights * 10 ** (sel_db / 10) / STEP_S
        log = {
            "monitor": build_object_array([name] * len(hours)),
            "time": (START_S + elapsed_s).astype(float),
            UTC_OFFSET: np.zeros(len(hours)),
            "level_db": (10 * np.log10(energy)).round(1),
        }
        outage = rng.integers(len(hours) // 2) + np.arange(rng.integers(3, 12))
        logs.append(RecordBatch(log).take(np.delete(np.arange(len(hours)), outage)))
    return RecordBatch.concat(logs)


def _generate_drift(rng: np.random.Generator, count: int, time_constant: int) -> Array:
    """Return noise (count,) of unit variance that decorrelates over `time_constant` steps."""
    kernel = np.exp(-np.arange(5 * time_constant) / time_constant)
    noise = rng.normal(size=count + len(kernel) - 1)
    return np.convolve(noise, kernel / np.linalg.norm(kernel), mode="valid")
