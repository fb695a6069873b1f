"""The inputs and options that the operations on tracks share, and simulated examples of them."""

from dataclasses import replace
from typing import Any

import numpy as np

from overflight.aviation.acoustics import fields as noise
from overflight.aviation.acoustics.simulation import FLEET_WEIGHTS, START_S
from overflight.aviation.geodesy import LocalProjection
from overflight.aviation.tracks.fields import POSITIONS, build_latitude_field, build_longitude_field
from overflight.aviation.tracks.loader import load_tracks
from overflight.errors import Message
from overflight.schema.batch import Array, Mask, RecordBatch, build_object_array
from overflight.schema.fields import (
    CrossFieldConstraint,
    FieldSpec,
    FieldType,
    RequiredGroups,
    Schema,
    UnitEvidence,
)
from overflight.schema.timestamps import HOUR_S, UTC_OFFSET, format_times
from overflight.schema.units import FOOT_M
from overflight.schema.validation import InputError
from overflight.tasks.base import OperationContext, OperationInput
from overflight.tasks.noise.operations.movements.airport_visits import find_nearest_airports

RUNWAY = LocalProjection(55.0, 3.0)  # of the simulations: a fictitious one in the North Sea
_HEADING = np.exp(1j * np.radians(15))  # points are complex numbers: east + j north
_STEP_S, _STEP_COUNT = 10, 30
_TURN_AFTER_M, _TURN_OVER_M = 2500, 6000
_DEPARTURE_TURNS_DEG = (70, 0, -85)  # to the left
_EXAMPLE_START_S = 1_750_000_000

_MAX_AIRPORT_DISTANCE_M = 15_000
_MIN_EXCESS_M = 60  # over the airport, up to which metres are always accepted
# Monitors may stand on hills, so metres are rejected only if feet fit this many times better.
_MIN_FIT_RATIO = 5

ELEVATION = FieldSpec(
    "elevation_m",
    FieldType.NUMBER,
    "Height of the microphone above sea level.",
    unit="m",
    minimum=-500,
    maximum=5000,
    required=True,
    aliases=("elevation", "elev", "altitude"),
)
QNH = FieldSpec(
    "qnh_hpa",
    FieldType.NUMBER,
    "Sea-level pressure, to correct the reported altitudes with; 1013.25 leaves them as they are."
    " By default the correction comes from the altitudes reported on runways.",
    minimum=900,
    maximum=1090,
)


def generate_tracks(seed: int = 0, flight_count: int = 48, hours: float = 3) -> RecordBatch:
    """Return a morning's straight-in landings from the west, and departures on three routes."""
    rng = np.random.default_rng(seed)
    weights = np.array(list(FLEET_WEIGHTS.values()))
    types = rng.choice(list(FLEET_WEIGHTS), flight_count, p=weights / weights.sum()).tolist()
    starts_s = START_S + 7 * HOUR_S + np.linspace(0, hours * HOUR_S, flight_count).round()
    parts = []
    for number, (aircraft_type, start_s) in enumerate(zip(types, starts_s, strict=True)):
        points_m, altitude_m = (_generate_departure if number % 2 else _generate_arrival)(rng)
        points_m = points_m * _HEADING
        latitude, longitude = RUNWAY.unproject(points_m.real, points_m.imag)
        names = {"icao24": f"f{number:05x}", "callsign": f"SIM{number + 1}"}
        names["aircraft_type"] = aircraft_type
        columns = {
            "time": start_s + _STEP_S * np.arange(_STEP_COUNT),
            UTC_OFFSET: np.zeros(_STEP_COUNT),
            "latitude": latitude.round(5),
            "longitude": longitude.round(5),
            "altitude_m": altitude_m.round(),
        }
        columns |= {
            field: build_object_array([name] * _STEP_COUNT) for field, name in names.items()
        }
        parts.append(POSITIONS.build_batch(columns))
    return RecordBatch.concat(parts)


def _generate_arrival(rng: np.random.Generator) -> tuple[Array, Array]:
    remaining_m = rng.normal(72, 3) * _STEP_S * np.arange(_STEP_COUNT)[::-1]
    return -300 - remaining_m * (1 + 1j * rng.normal(0, 0.004)), 15 + 0.052 * remaining_m


def _generate_departure(rng: np.random.Generator) -> tuple[Array, Array]:
    step_m = rng.normal(88, 4) * _STEP_S
    travelled_m = step_m * np.arange(_STEP_COUNT)
    turn = np.radians(rng.choice(_DEPARTURE_TURNS_DEG) + rng.normal(0, 5))
    heading = turn * np.clip((travelled_m - _TURN_AFTER_M) / _TURN_OVER_M, 0, 1)
    return step_m * np.cumsum(np.exp(1j * heading)) - 600, 15 + rng.normal(0.11, 0.01) * travelled_m


def build_example_tracks() -> list[dict[str, Any]]:
    """Return a landing from the west, and five minutes later a departure to the east."""
    seconds = np.arange(0, 121, 20)
    remaining_m, travelled_m = 70.0 * (120 - seconds), 85.0 * seconds
    return [
        *_build_flight("SIM1", "A320", seconds, -1000 - remaining_m, 15 + 0.052 * remaining_m),
        *_build_flight("SIM2", "B738", seconds + 300, 1000 + travelled_m, 15 + 0.12 * travelled_m),
    ]


def build_example_monitors() -> list[dict[str, Any]]:
    """Return a monitor under each flight of `build_example_tracks`."""
    points_m = {"West": (-4000, 200), "East": (5000, -400)}
    return [{"monitor": name, "elevation_m": 6} | _locate_point(*p) for name, p in points_m.items()]


def _build_flight(
    callsign: str, aircraft_type: str, seconds: Array, east_m: Array, altitude_m: Array
) -> list[dict[str, Any]]:
    names = {"icao24": f"00000{callsign[-1]}", "callsign": callsign, "aircraft_type": aircraft_type}
    times = format_times((_EXAMPLE_START_S + seconds).tolist())
    return [
        {"time": time, **names, **_locate_point(east, 0), "altitude_m": round(altitude)}
        for time, east, altitude in zip(times, east_m.tolist(), altitude_m.tolist(), strict=True)
    ]


def _locate_point(east_m: float, north_m: float) -> dict[str, float]:
    latitude, longitude = RUNWAY.unproject(east_m, north_m)
    return {"latitude": round(float(latitude), 5), "longitude": round(float(longitude), 5)}


def get_monitors(context: OperationContext[Any]) -> RecordBatch:
    """Return the rows of the table `monitors`. Raise InputError if it is empty."""
    if not len(monitors := context.tables[MONITORS.name].rows):
        raise InputError("no_monitors", "monitors has no rows")
    return monitors


def _find_repeated_names(monitors: RecordBatch) -> Mask:
    first: dict[str, int] = {}
    names = enumerate(monitors["monitor"])
    return np.array([first.setdefault(name, row) != row for row, name in names], dtype=bool)


def _compute_elevation_misfit(monitors: RecordBatch) -> float:
    """Compare the monitors' elevations, as metres and as feet, with their nearest airports'."""
    monitors = monitors.take(np.isfinite(monitors["latitude"] + monitors["longitude"]))
    airports, distance_m = find_nearest_airports(monitors["latitude"], monitors["longitude"])
    usable = (distance_m < _MAX_AIRPORT_DISTANCE_M) & ~np.isnan(airports.elevation_m)
    usable &= monitors.is_present("elevation_m")
    if not usable.any():
        return np.nan
    values, expected_m = monitors["elevation_m"][usable], airports.elevation_m[usable]
    feet_error_m = np.median(abs(FOOT_M * values - expected_m))
    return float(np.median(values - expected_m) / max(_MIN_EXCESS_M, _MIN_FIT_RATIO * feet_error_m))


_REPEATED = Message("duplicate_monitor", "is named twice")
_AIRPORT = Message("airport_elevation", "the elevation of the nearest airport")
TRACKS = OperationInput(
    "tracks",
    "ADS-B positions, in any known format.",
    POSITIONS,
    read=load_tracks,
    tolerant=True,
    chunked=True,
    generate_sample=generate_tracks,
)
MONITORS = OperationInput(
    "monitors",
    "Monitors or addresses: monitor, latitude, longitude, elevation_m.",
    Schema(
        (
            replace(
                noise.MONITOR, required=True, aliases=(*noise.MONITOR.aliases, "name", "address")
            ),
            build_latitude_field("latitude", "Latitude, north positive.", "lat"),
            build_longitude_field("longitude", "Longitude, east positive.", "lon", "lng", "long"),
            ELEVATION,
        ),
        constraints=(CrossFieldConstraint("monitor", _REPEATED, _find_repeated_names),),
        unit_evidence=(
            UnitEvidence(("elevation_m",), ("ft",), _compute_elevation_misfit, _AIRPORT),
        ),
    ),
)
TYPES = OperationInput(
    "types",
    "The aircraft_type of each icao24 or callsign, for tracks that give none.",
    Schema(
        (
            replace(POSITIONS.by_name["icao24"], required=False),
            POSITIONS.by_name["callsign"],
            noise.AIRCRAFT_TYPE,
        ),
        (RequiredGroups((("icao24",), ("callsign",))),),
    ),
    required=False,
    tolerant=True,
)
