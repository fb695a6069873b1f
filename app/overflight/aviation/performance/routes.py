"""Airports by IATA or ICAO code, and the distance, direction and wind between two of them."""

from collections.abc import Iterable
from functools import cache
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np

from overflight.aviation.airports import load_airports, load_former_codes
from overflight.aviation.geodesy import compute_distance_m, compute_turn_deg
from overflight.errors import Message
from overflight.estimators.preprocessing import fill_nan
from overflight.schema.batch import Array, RecordBatch, build_object_array, encode_categories
from overflight.schema.validation import RowError, find_unknown_names

# The mean westerly wind over a year and a whole flight, climb and descent included: round figures.
LATITUDES_DEG = np.array([0.0, 10, 20, 30, 45, 60, 90])
WESTERLY_MPS = np.array([-2.0, 0, 11, 19, 19, 10, 2])
AIRPORT_FIELDS = ("origin", "destination")
MAX_CODE_LENGTH = 4
POSITION_COLUMNS = ("latitude", "longitude", "elevation_m")
UNKNOWN_AIRPORT = Message("unknown_airport", "is not a known IATA or ICAO airport code")


class Routes(NamedTuple):
    """One value per flight. It is NaN, or -1 for an index, where an airport is unknown."""

    origin: Array  # indices of an `AirportIndex`
    destination: Array
    distance_km: Array  # as given, or else `route_km`
    route_km: Array  # the great circle between the airports
    east: Array  # the components of a unit vector along the route
    north: Array
    elevation_gain_m: Array
    typical_headwind_mps: Array


class AirportIndex:
    """The world's airports. An airport has one index, whichever of its codes is used."""

    def __init__(self, extra_codes: Iterable[str] = ()) -> None:
        """Those `extra_codes` that no database has become airports with no position."""
        indices, codes, positions = _load_world_table()
        self.unknown_codes = sorted({code for code in extra_codes if code not in indices})
        extra_indices = {code: len(codes) + i for i, code in enumerate(self.unknown_codes)}
        self.indices = indices | extra_indices if extra_indices else indices
        # The last entries are for index -1.
        self.codes = np.append(codes, build_object_array([*self.unknown_codes, None]))
        padding = np.full((len(POSITION_COLUMNS), len(extra_indices) + 1), np.nan)
        self._latitude, self._longitude, self._elevation_m = np.hstack([positions, padding])

    def find_indices(self, rows: RecordBatch) -> tuple[Array, Array]:
        """Return the indices of each flight's origin and destination, or -1."""
        origin = encode_categories(rows["origin"], self.indices)
        return origin, encode_categories(rows["destination"], self.indices)

    def find_unknown_airports(self, rows: RecordBatch, field: str) -> list[RowError]:
        """Return an error for each unknown code in `field` of a row that has no distance_km."""
        lacks_distance = np.isnan(rows["distance_km"])
        return find_unknown_names(
            rows, field, self.indices, UNKNOWN_AIRPORT, lacks_distance, self._list_close_codes
        )

    def compute_route_km(self, origin: Array, destination: Array) -> Array:
        """Return the great-circle distance between the airports with these indices."""
        start = self._latitude[origin], self._longitude[origin]
        end = self._latitude[destination], self._longitude[destination]
        return compute_distance_m(*start, *end) / 1000

    def compute_routes(self, rows: RecordBatch) -> Routes:
        """Return the routes of `rows`, which have origin, destination and distance_km."""
        origin, destination = self.find_indices(rows)
        route_km = self.compute_route_km(origin, destination)
        start_deg, end_deg = self._latitude[origin], self._latitude[destination]
        middle_deg, north = (start_deg + end_deg) / 2, end_deg - start_deg
        east = compute_turn_deg(self._longitude[origin], self._longitude[destination])
        east *= np.cos(np.radians(middle_deg))
        length = np.maximum(np.sqrt(east * east + north * north), 1e-9)
        east /= length
        return Routes(
            origin=origin,
            destination=destination,
            distance_km=fill_nan(rows["distance_km"], route_km),
            route_km=route_km,
            east=east,
            north=north / length,
            elevation_gain_m=self._elevation_m[destination] - self._elevation_m[origin],
            typical_headwind_mps=-east * np.interp(abs(middle_deg), LATITUDES_DEG, WESTERLY_MPS),
        )

    def _list_close_codes(self, code: str) -> list[str]:
        """Return the known codes that differ from `code` in one letter."""
        offsets = range(min(len(code), MAX_CODE_LENGTH))
        edits = (code[:i] + letter + code[i + 1 :] for i in offsets for letter in ascii_uppercase)
        return [edit for edit in edits if edit in self.indices]


@cache
def load_world_airports() -> AirportIndex:
    """Return the airports for checks that have no model."""
    return AirportIndex()


@cache
def _load_world_table() -> tuple[dict[str, int], Array, Array]:
    """Return the index of every code, each airport's preferred code, and positions (3, airports).

    A present code is preferred to a former one, and IATA to ICAO.
    """
    airports, former = load_airports(), load_former_codes()
    icao_codes, iata_codes = airports["icao"].tolist(), airports["iata"].tolist()
    indices = {code: index for index, code in enumerate(icao_codes)}
    indices |= {code: index for index, code in enumerate(iata_codes) if code}
    codes = [iata or icao for iata, icao in zip(iata_codes, icao_codes, strict=True)]
    former_positions = np.column_stack([former[name] for name in POSITION_COLUMNS]).tolist()
    aliases: dict[str, int] = {}
    closed_indices: dict[tuple[float, float], int] = {}  # by latitude and longitude
    closed_positions = []
    for code, icao, position in zip(former["code"], former["icao"], former_positions, strict=True):
        if code in indices:
            continue
        if icao in indices:
            aliases[code] = indices[icao]
            continue
        index = aliases[code] = closed_indices.setdefault((position[0], position[1]), len(codes))
        if index == len(codes):
            codes.append(code)
            closed_positions.append(position)
        elif len(code) <= len(codes[index]):
            codes[index] = code
    open_positions = np.column_stack([airports[name] for name in POSITION_COLUMNS])
    positions = np.vstack([open_positions, *closed_positions]).T
    # Single precision resolves a metre.
    return aliases | indices, build_object_array(codes), positions.astype(np.float32, order="C")
