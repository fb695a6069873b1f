"""Cleaned tracks, completed with an aircraft type, a true altitude, a speed and an operation."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from overflight.aviation.acoustics.flight_path import compute_pressure_altitude_m
from overflight.aviation.geodesy import LocalProjection, compute_distance_m
from overflight.aviation.tracks.cleaning import clean_tracks
from overflight.aviation.tracks.continuity import find_joined_steps
from overflight.aviation.tracks.fields import normalize_address
from overflight.errors import Message, Option
from overflight.formats.table import Table
from overflight.schema.batch import Array, Mask, RecordBatch, build_object_array, is_present
from overflight.schema.validation import InputError, suggest_names
from overflight.tasks.base import OperationContext
from overflight.tasks.noise.operations.columnar import Columnar
from overflight.tasks.noise.operations.movements.airport_visits import (
    REGION_M,
    Visits,
    estimate_altimeter_error_m,
    find_visits,
)

_MIN_PROMINENCE_M = 200  # a smaller change of altitude does not turn a climb into a descent
_SPEED_WINDOW_S = 10  # each way: times are rounded to the second, so one step's speed is noisy
_COPIED_COLUMNS = "flight", "time", "latitude", "longitude", "icao24", "callsign", "by_ground"


@dataclass(frozen=True)
class Positions(Columnar):
    """Airborne positions, sorted by flight and time."""

    flight: Array
    time: Array
    latitude: Array
    longitude: Array
    icao24: Array
    callsign: Array
    by_ground: Mask  # the aircraft was on the ground within seconds
    aircraft_type: Array
    altitude_m: Array  # corrected
    altitude_correction_m: Array  # included in `altitude_m`; NaN where it is unknown
    speed_mps: Array
    is_departing: Mask
    is_joined: Mask  # the path to the next position is known


@dataclass(frozen=True)
class Movements:
    positions: Positions
    visits: Visits
    cleaning_summary: dict[str, Any]  # response fields

    def select_flight(self, name: str) -> "Movements":
        """Return the movements of the flights with the callsign or address `name`."""
        positions = self.positions
        matches = (positions.callsign == name) | (positions.icao24 == name.lower())
        if not matches.any():
            hint = suggest_names(name, filter(None, set(positions.callsign)))
            template = "{option}: the tracks have no callsign or icao24 {name!r}{hint}"
            raise InputError(
                "unknown_flight", template, option=Option("flight"), name=name, hint=hint
            )
        flights = positions.flight[matches]
        visits = self.visits.take(np.isin(self.visits.flight, flights))
        return replace(
            self, positions=positions.take(np.isin(positions.flight, flights)), visits=visits
        )

    def find_centre(self) -> LocalProjection:
        """Return the projection about the busiest airport, or else about the positions."""
        if not len(self.visits):
            return LocalProjection.from_points(self.positions.latitude, self.positions.longitude)
        airports, counts = self.visits.count_by_airport()
        index = counts.argmax()
        return LocalProjection(float(airports.latitude[index]), float(airports.longitude[index]))

    def select_region(self, centre: LocalProjection) -> "Movements":
        """Return the movements with only the visits within `REGION_M` of `centre`."""
        visits = self.visits
        distance_m = compute_distance_m(
            centre.latitude, centre.longitude, visits.latitude, visits.longitude
        )
        return replace(self, visits=visits.take(distance_m < REGION_M))


def prepare_movements(context: OperationContext[Any]) -> Movements:
    """Return the movements in `tracks`. The option elevation_m fills unknown airport elevations."""
    tracks = clean_tracks(context.tables["tracks"])
    rows = tracks.require_positions()
    visits = find_visits(rows)
    if (elevation_m := context.options.get("elevation_m")) is not None:
        visits = replace(visits, elevation_m=np.nan_to_num(visits.elevation_m, nan=elevation_m))
    if qnh_hpa := context.options["qnh_hpa"]:
        error_m = np.full(len(rows), compute_pressure_altitude_m(qnh_hpa))
    else:
        error_m = estimate_altimeter_error_m(rows, visits)
    is_joined = find_joined_steps(rows)
    positions = Positions(
        **{name: rows[name] for name in _COPIED_COLUMNS},
        aircraft_type=_resolve_types(rows, context.tables.get("types")),
        altitude_m=rows["altitude_m"] - np.nan_to_num(error_m),
        altitude_correction_m=-error_m,
        speed_mps=_fill_speeds_mps(rows, is_joined),
        is_departing=_find_climbs(rows),
        is_joined=np.append(is_joined, False),
    )
    summary = {
        "positions": tracks.received_row_count,
        "dropped": tracks.dropped,
        "dropped_share": round(tracks.dropped_share, 4),
    }
    visits = replace(visits, altitude_m=positions.altitude_m[visits.position])
    return Movements(positions, visits, summary)


def summarize_altitude_correction(corrections_m: Array) -> dict[str, int]:
    """Return the response field for the median of the known `corrections_m`."""
    known_m = corrections_m[is_present(corrections_m)]
    return {"altitude_correction_m": round(float(np.median(known_m))) if len(known_m) else 0}


def build_altitude_warning(location: Message | str = "") -> Message:
    """Return the warning that altitudes are uncorrected, everywhere or at `location`."""
    template = (
        "No flight is seen on a runway{location}, so altitudes are used as reported. Pressure"
        " altitudes are 8 m out for each hPa from 1013: give {option}."
    )
    return Message("uncorrected_altitudes", template, location=location, option=Option("qnh_hpa"))


def _resolve_types(positions: RecordBatch, table: Table | None) -> Array:
    """Return the type in the tracks, or else that in `table` for the address, or the callsign."""
    if table is None:
        return positions["aircraft_type"]
    types, valid_rows = positions["aircraft_type"].copy(), table.get_valid_rows()
    for key in ("icao24", "callsign"):
        rows = valid_rows.take(valid_rows.is_present(key) & valid_rows.is_present("aircraft_type"))
        by_key = dict(zip(map(_normalize_key, rows[key]), rows["aircraft_type"], strict=True))
        missing = ~is_present(types)
        names = positions[key][missing].tolist()
        by_name = {name: by_key.get(_normalize_key(name or "")) for name in set(names)}
        types[missing] = build_object_array(map(by_name.get, names))
    return types


def _normalize_key(name: str) -> str:
    """A spreadsheet drops the leading zeros of an address such as 006011."""
    return normalize_address(name).lstrip("0") or name


def _find_climbs(positions: RecordBatch) -> Mask:
    """Mark the positions in a climb. Level flight belongs to the climb or descent around it."""
    from scipy.signal import find_peaks

    is_climbing = np.zeros(len(positions), dtype=bool)
    starts = np.flatnonzero(np.diff(positions["flight"], prepend=-1))
    for start, end in pairwise([*starts, len(positions)]):
        altitude_m = positions["altitude_m"][start:end]
        peaks = (find_peaks(sign * altitude_m, prominence=_MIN_PROMINENCE_M)[0] for sign in (1, -1))
        for first, last in pairwise(np.sort(np.concatenate([[0, end - start - 1], *peaks]))):
            gain_m = altitude_m[last] - altitude_m[first]
            is_climbing[start + first : start + last + 1] = gain_m > _MIN_PROMINENCE_M / 4
    return is_climbing


def _fill_speeds_mps(positions: RecordBatch, is_joined: Mask) -> Array:
    """Return the reported speed, or else the mean speed in a window around each position."""
    latitude, longitude = positions["latitude"], positions["longitude"]
    step_m = compute_distance_m(latitude[:-1], longitude[:-1], latitude[1:], longitude[1:])
    step_s = np.diff(positions["time"])
    # On this time axis, steps that are not joined are longer than the window.
    axis_s = np.r_[0, np.cumsum(np.where(is_joined, step_s, 2 * _SPEED_WINDOW_S))]

    def sum_window(steps: Array) -> Array:
        total = np.r_[0, np.cumsum(steps * is_joined)]
        before, after = (np.interp(axis_s + s * _SPEED_WINDOW_S, axis_s, total) for s in (-1, 1))
        return after - before

    derived_mps = sum_window(step_m) / np.maximum(sum_window(step_s), 1e-3)
    return np.where(positions["speed_mps"] > 0, positions["speed_mps"], derived_mps)
