"""A simulated month of events at a fictitious airport, with every column filled in."""

import numpy as np

from overflight.aviation.acoustics import doc29
from overflight.aviation.acoustics.anp import load_fleet
from overflight.aviation.acoustics.fields import LEVELS, METRICS, OPERATIONS, TRAINING
from overflight.schema.batch import Array, RecordBatch, build_object_array
from overflight.schema.timestamps import DAY_S, UTC_OFFSET

START_S = 1_740_787_200  # 1 March 2025, UTC
DAY_COUNT = 28
FLEET_WEIGHTS = {"B738": 26, "A320": 22, "A20N": 12, "A321": 9, "E190": 10, "B38M": 7}
FLEET_WEIGHTS |= {"B77W": 4, "A333": 4, "B789": 3, "DH8D": 2, "B744": 1}
MTOWS_KG = {"B738": 79_000, "A320": 77_000, "A20N": 79_000, "A321": 89_000, "E190": 50_300}
MTOWS_KG |= {"B38M": 82_200, "B77W": 351_500, "A333": 233_000, "B789": 254_000}
MTOWS_KG |= {"DH8D": 29_300, "B744": 396_900}
ROUTES = ("ARR09", "ARR27", "DEP09", "DEP27")
AIRLINES = ("SMA", "SMB", "SMC", "SMD")
RUNWAYS = ("09", "27")
# Each monitor's distance along the flight path from the runway, and to its side.
MONITORS_M = {
    "NMT1": (2500, 100),
    "NMT2": (4000, -600),
    "NMT3": (6000, 250),
    "NMT4": (8000, 1300),
    "NMT5": (5000, -2200),
    "NMT6": (11000, 0),
}


def generate_training_rows(seed: int, count: int = 4000) -> RecordBatch:
    """Return `count` events: Doc 29, plus effects of sites, airlines and weather, and noise."""
    rng = np.random.default_rng(seed)
    time = np.sort(
        rng.integers(DAY_COUNT, size=count) * DAY_S + rng.normal(14, 4.5, count) % 24 * 3600
    ).round()
    day = (time // DAY_S).astype(int)
    wind_mps = np.abs(rng.gamma(4, 1, DAY_COUNT + 1)[day] + rng.normal(0, 1, count))
    wind_deg = (rng.normal(240, 80, DAY_COUNT + 1)[day] + rng.normal(0, 20, count)) % 360
    temperature_c = rng.normal(12, 6, DAY_COUNT + 1)[day] - 4 * np.cos(
        2 * np.pi * (time / DAY_S - 0.1)
    )
    rain = rng.random(count) < rng.beta(0.4, 2, DAY_COUNT + 1)[day]

    weights = np.array(list(FLEET_WEIGHTS.values()))
    types = rng.choice(list(FLEET_WEIGHTS), count, p=weights / weights.sum())
    is_departure = rng.integers(2, size=count)
    airline = rng.integers(len(AIRLINES), size=count)
    runway = (wind_deg > 180).astype(int)
    monitor = rng.integers(len(MONITORS_M), size=count)
    along_m, lateral_m = np.array(list(MONITORS_M.values()))[monitor].T
    along_m = along_m + 800 * runway
    lateral_m = lateral_m + rng.normal(0, 1, count) * along_m * np.where(is_departure, 0.05, 0.005)
    gradient = np.where(
        is_departure, rng.normal(0.11, 0.015, count), rng.normal(0.052, 0.002, count)
    )
    height_m = along_m * gradient
    distance_m = np.hypot(lateral_m, height_m)
    speed_mps = np.where(is_departure, 82, 70) + along_m / 600 + rng.normal(0, 4, count)

    downwind_mps = wind_mps * np.cos(np.radians(wind_deg)) * -np.sign(lateral_m)
    unmodelled_db = (
        rng.normal(0, 1.2, (len(MONITORS_M), 2))[monitor, is_departure]
        + rng.normal(0, 0.8, len(AIRLINES))[airline] * is_departure
        + 0.25 * downwind_mps * np.minimum(np.abs(lateral_m) / 1000, 1.5)
        - 0.05 * (temperature_c - 12)
        + 0.8 * rain
        + rng.normal(0, 1, count) * (1.0 + distance_m / 3000)
    )
    columns = {
        "aircraft_type": build_object_array(types.tolist()),
        "operation": build_object_array(OPERATIONS)[is_departure],
        "distance_m": distance_m.round(),
        "height_m": height_m.round(),
        "monitor": build_object_array(MONITORS_M)[monitor],
        "speed_mps": speed_mps.round(1),
        "wind_speed_mps": wind_mps.round(1),
        "wind_direction_deg": wind_deg.round(),
        "temperature_c": temperature_c.round(1),
        "rain": rain.astype(float),
        "runway": build_object_array(RUNWAYS)[runway],
        "airline": build_object_array(AIRLINES)[airline],
        "time": START_S + time,
        "route": build_object_array(ROUTES)[is_departure * len(RUNWAYS) + runway],
        "mtow_kg": np.array([MTOWS_KG[name] for name in types.tolist()], dtype=float),
        UTC_OFFSET: np.zeros(count),
    }
    elevation_deg = np.degrees(np.arctan2(height_m, np.abs(lateral_m)))
    path_db = unmodelled_db - doc29.compute_lateral_attenuation_db(np.abs(lateral_m), elevation_deg)
    throttle = rng.uniform(0.3, 0.7, count)
    for metric, level in zip(METRICS, LEVELS, strict=True):
        level_db = (
            _compute_npd_levels_db(metric, types, is_departure, throttle, distance_m) + path_db
        )
        if metric != "lamax":
            level_db += doc29.compute_duration_correction_db(speed_mps)
        columns[level.name] = (level_db + rng.normal(0, 0.5, count)).round(1)
    return TRAINING.build_batch(columns)


def _compute_npd_levels_db(
    metric: str, types: Array, is_departure: Array, throttle: Array, distance_m: Array
) -> Array:
    level_db = np.empty(len(types))
    for name in FLEET_WEIGHTS:
        aircraft = load_fleet()[name]
        for code, operation in enumerate(OPERATIONS):
            selected = (types == name) & (is_departure == code)
            npd = aircraft.npd[metric, operation]
            power = npd.powers[0] + throttle[selected] * np.ptp(npd.powers)
            level_db[selected] = doc29.interpolate_npd_db(*npd, power, distance_m[selected])
            level_db[selected] += aircraft.offset_db[operation]
    return level_db
