"""Real tracks as Doc 29 flight paths, over flat ground at the elevation of an airport."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from overflight.aviation.acoustics.anp import get_aircraft, load_fleet
from overflight.aviation.acoustics.flight_path import FlightPath, build_flight_path, subdivide_steps
from overflight.aviation.acoustics.segment_method import MAX_RANGE_M
from overflight.aviation.geodesy import LocalProjection
from overflight.errors import Joined, Message, Option
from overflight.schema.batch import Array
from overflight.schema.validation import InputError
from overflight.tasks.noise.operations.movements.airport_visits import (
    REGION_M,
    Visits,
    interpolate_running_median,
)
from overflight.tasks.noise.operations.movements.preparation import Movements, Positions

LIGHT_TYPE = "C172"
# A flight is a light aircraft if at most this fraction of its positions are faster than this.
_LIGHT_SPEED_MPS, _MAX_FAST_FRACTION = 65, 0.1
_ROLL_SPEED_MPS, _ROLL_HEIGHT_M = 40, 30  # slower and lower than this is the ground roll
# Power and ground attenuation are not linear in height, so a long step needs intermediate nodes.
_MAX_STEP_M = 250
_ELEVATION, _DEFAULT_TYPE = Option("elevation_m"), Option("default_type")
_SUBSTITUTES = (
    "{count} flights have no type that Doc 29 knows, and use a substitute: {types}. Give a table of"
    " types, or another {option}."
)


@dataclass(frozen=True)
class Leg:
    """One flight's continuous climb or descent."""

    flight: int
    time: float  # at its lowest, where it is loudest
    path: FlightPath
    altitude_correction_m: float  # at its lowest; NaN if it is unknown


@dataclass(frozen=True)
class Traffic:
    legs: list[Leg]
    elevation_m: float  # of the ground at the centre
    warnings: list[Message]


def build_traffic(
    movements: Movements, projection: LocalProjection, default_type: str, elevation_m: float | None
) -> Traffic:
    """Return the legs, with heights above `elevation_m` or, if None, above each one's airport."""
    positions, ground = movements.positions, None
    if elevation_m is None:
        ground = _Ground(movements.visits, projection)
        elevation_m = ground.get_elevation_m(0, 0)
    get_aircraft(default_type, _DEFAULT_TYPE)  # validates it, even if no flight needs it
    fast_counts = np.bincount(positions.flight, positions.speed_mps > _LIGHT_SPEED_MPS)
    is_light = fast_counts <= _MAX_FAST_FRACTION * np.bincount(positions.flight)
    points_m = np.column_stack(projection.project(positions.latitude, positions.longitude))

    legs, substitutes = [], {}
    for rows in _split_legs(positions, points_m):
        track, track_m = positions.take(rows), points_m[rows]
        flight, name = int(track.flight[0]), track.aircraft_type[0]
        lowest, ground_m = track.altitude_m.argmin(), elevation_m
        if ground:
            ground_m = ground.get_elevation_m(track_m[lowest, 0], track_m[lowest, 1], flight)
        height_m = np.maximum(track.altitude_m - ground_m, 0)
        is_airborne = (track.speed_mps > _ROLL_SPEED_MPS) | (height_m > _ROLL_HEIGHT_M)
        if is_airborne.sum() < 2:
            continue
        if name not in load_fleet():
            reported, name = name or "no type", LIGHT_TYPE if is_light[flight] else default_type
            substitutes[flight] = f"{reported} as {name}"
        states = np.column_stack([track_m, height_m, track.speed_mps, track.time])[is_airborne]
        states = subdivide_steps(states, np.hypot(*np.diff(states[:, :2], axis=0).T), _MAX_STEP_M)
        operation = "departure" if track.is_departing[0] else "arrival"
        path = build_flight_path(load_fleet()[name], operation, states[:, :3], *states[:, 3:].T)
        time = track.time[height_m.argmin()]
        legs.append(Leg(flight, time, path, track.altitude_correction_m[lowest]))
    if not legs:
        template = (
            "no flight has a path within {km:g} km of the centre: that needs two consecutive"
            " positions in the air, with no data gap between them"
        )
        raise InputError("no_flight_paths", template, km=REGION_M / 1000)
    types = Joined([f"{n} of {pair}" for pair, n in Counter(substitutes.values()).most_common(8)])
    warning = Message(
        "substitute_types", _SUBSTITUTES, count=len(substitutes), types=types, option=_DEFAULT_TYPE
    )
    return Traffic(legs, elevation_m, [warning] if substitutes else [])


def _split_legs(positions: Positions, points_m: Array) -> Iterator[slice]:
    """Yield runs of steps in the region with one operation. A run ends where the next begins."""
    is_near = abs(points_m).max(axis=1) < REGION_M + MAX_RANGE_M
    steps = np.flatnonzero(positions.is_joined & (is_near | np.roll(is_near, -1)))
    breaks = (np.diff(steps) > 1) | np.diff(positions.is_departing[steps])
    for run in np.split(steps, np.flatnonzero(breaks) + 1) if len(steps) else ():
        yield slice(run[0], run[-1] + 2)


class _Ground:
    """Each airport's elevation, from the database or else from the altitudes on its runways."""

    def __init__(self, visits: Visits, projection: LocalProjection) -> None:
        """Raise InputError if the elevation of the main airport nearest the centre is unknown."""
        if not len(visits):
            template = (
                "no flight starts or ends at a known airport, so the ground's height above sea"
                " level is unknown: give {option}"
            )
            raise InputError("no_airport", template, option=_ELEVATION)
        elevation_m = visits.elevation_m.copy()
        for icao in set(visits.icao[np.isnan(elevation_m) & visits.by_ground]):
            mask = visits.icao == icao
            contacts = visits.take(mask & visits.by_ground)
            elevation_m[mask] = interpolate_running_median(
                visits.time[mask], contacts.time, contacts.altitude_m
            )
        visits = replace(visits, elevation_m=elevation_m)
        airports = visits.select_main_airports()
        central = np.hypot(*projection.project(airports.latitude, airports.longitude)).argmin()
        if np.isnan(airports.elevation_m[central]):
            template = "{icao}'s elevation is unknown, with no runway contact: give {option}"
            raise InputError(
                "unknown_elevation", template, icao=airports.icao[central], option=_ELEVATION
            )
        # The main airports are appended as visits of flight -1, which apply to every flight.
        visits = visits.concat(replace(airports, flight=np.full(len(airports), -1)))
        self._visits = visits.take(~np.isnan(visits.elevation_m))
        self._east_m, self._north_m = projection.project(
            self._visits.latitude, self._visits.longitude
        )

    def get_elevation_m(self, east_m: float, north_m: float, flight: int = -1) -> float:
        """Return the elevation of the nearest airport that is a main one or that `flight` uses."""
        mask = (self._visits.flight == flight) | (self._visits.flight == -1)
        nearest = np.hypot(self._east_m[mask] - east_m, self._north_m[mask] - north_m).argmin()
        return float(self._visits.elevation_m[mask][nearest])
