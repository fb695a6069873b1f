"""The airports at which flights start or end, and what their runways show of altimeter errors.

Aircraft report pressure altitude, which is 8 m too low for each hPa above 1013.25. That is
often 100 m or more, and as much as the whole height over a monitor near the runway.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from overflight.aviation.airports import load_airports
from overflight.aviation.geodesy import compute_cartesian_m, compute_distance_m
from overflight.schema.batch import Array, Mask, RecordBatch
from overflight.tasks.noise.operations.columnar import Columnar

REGION_M = 100_000  # airports that are further apart have other weather and other ground
_MAX_DISTANCE_M, _MAX_HEIGHT_M = 7000, 600  # of a flight's end from an airport that it visits
_MIN_MAIN_FRACTION = (
    0.02  # of visits, for a main airport: a track may end near an airstrip by chance
)
_MAX_TERRAIN_STEP_M = 1000  # between an airport of unknown elevation and its neighbours
_NEIGHBOUR_COUNT = 5
_MIN_DEPTH_M = 15  # a reported altitude this far below a runway counts as a runway contact
_MEDIAN_WINDOW = 9  # runway contacts


@dataclass(frozen=True)
class Airports(Columnar):
    icao: Array
    latitude: Array
    longitude: Array
    elevation_m: Array  # NaN where it is unknown
    timezone: Array


@dataclass(frozen=True)
class Visits(Airports):
    """The first or last position of a flight, with the airport that it is at."""

    position: Array  # index in the cleaned positions
    flight: Array
    time: Array
    altitude_m: Array
    by_ground: Mask

    def count_by_airport(self) -> tuple["Visits", Array]:
        """Return the first visit to each airport, and the number of visits to it."""
        _, first, counts = np.unique(self.icao, return_index=True, return_counts=True)
        return self.take(first), counts

    def select_main_airports(self) -> "Visits":
        """Return the first visit to each airport that has a significant fraction of the visits."""
        airports, counts = self.count_by_airport()
        return airports.take(counts >= min(_MIN_MAIN_FRACTION * len(self), counts.max(initial=0)))

    def find_regional_airports(self, latitude: Array, longitude: Array) -> tuple["Visits", Array]:
        """Return the airports, and the index of each point's nearest; -1 beyond `REGION_M`."""
        airports, _ = self.count_by_airport()
        distance_m, nearest = _build_index(airports).query(compute_cartesian_m(latitude, longitude))
        return airports, np.where(distance_m < REGION_M, nearest, -1)


def find_visits(positions: RecordBatch) -> Visits:
    """Return the ends of flights that are low and near an airport."""
    first = np.flatnonzero(np.diff(positions["flight"], prepend=-1))
    indices = np.union1d(first, np.r_[first[1:], len(positions)] - 1)
    ends = positions.take(indices)
    airports, distance_m = find_nearest_airports(ends["latitude"], ends["longitude"])
    columns = {name: ends[name] for name in ("flight", "time", "altitude_m", "by_ground")}
    visits = Visits(**vars(airports), position=indices, **columns)
    is_low = abs(visits.altitude_m - visits.elevation_m) < _MAX_HEIGHT_M
    unknown = np.isnan(visits.elevation_m)
    max_altitude_m = _bound_elevation_m(airports.take(unknown)) + _MAX_HEIGHT_M
    is_low[unknown] = visits.by_ground[unknown] | (visits.altitude_m[unknown] < max_altitude_m)
    return visits.take((distance_m < _MAX_DISTANCE_M) & is_low)


def find_nearest_airports(latitude: Array, longitude: Array) -> tuple[Airports, Array]:
    """Return the airport nearest to each point, and its distance in metres."""
    airports, index = _load_indexed_airports()
    distance_m, nearest = index.query(compute_cartesian_m(latitude, longitude))
    return airports.take(nearest), distance_m


def estimate_altimeter_error_m(positions: RecordBatch, visits: Visits) -> Array:
    """Return each position's reported minus true altitude, or NaN where no runway shows it.

    A position takes the error in the region of the nearest airport that has a runway contact.
    A track that merely ends above an airport is no evidence: reception may have ended first.
    """
    is_contact = visits.by_ground | (visits.altitude_m - visits.elevation_m < -_MIN_DEPTH_M)
    contacts = visits.take(is_contact & ~np.isnan(visits.elevation_m))
    airports, nearest = contacts.find_regional_airports(
        positions["latitude"], positions["longitude"]
    )
    order = np.argsort(nearest, kind="stable")
    groups = np.split(order, nearest[order].searchsorted(np.arange(len(airports))))[1:]

    error_m = np.full(len(positions), np.nan)
    for latitude, longitude, rows in zip(
        airports.latitude, airports.longitude, groups, strict=True
    ):
        distance_m = compute_distance_m(latitude, longitude, contacts.latitude, contacts.longitude)
        regional = contacts.take(distance_m < REGION_M)
        error_m[rows] = interpolate_running_median(
            positions["time"][rows], regional.time, regional.altitude_m - regional.elevation_m
        )
    return error_m


def interpolate_running_median(times: Array, contact_times: Array, values: Array) -> Array:
    """Return the median of the `values` of the runway contacts around each of the `times`."""
    order, count = np.argsort(contact_times), min(_MEDIAN_WINDOW, len(values))
    median_times, medians = (
        np.median(np.lib.stride_tricks.sliding_window_view(column[order], count), axis=1)
        for column in (contact_times, values)
    )
    return np.interp(times, median_times, medians)


def _bound_elevation_m(airports: Airports) -> Array:
    """Return an upper bound on the elevation of `airports`, from that of their neighbours."""
    all_airports, index = _load_indexed_airports()
    points_m = compute_cartesian_m(airports.latitude, airports.longitude)
    _, neighbours = index.query(points_m, _NEIGHBOUR_COUNT + 1)
    return np.nan_to_num(all_airports.elevation_m[neighbours]).max(axis=1) + _MAX_TERRAIN_STEP_M


@cache
def _load_indexed_airports() -> tuple[Airports, Any]:
    airports = Airports(**{name: load_airports()[name] for name in Airports.__annotations__})
    return airports, _build_index(airports)


def _build_index(airports: Airports) -> Any:
    from scipy.spatial import KDTree

    return KDTree(compute_cartesian_m(airports.latitude, airports.longitude))
