"""Requests and training rows as features: category codes, routes and the physics' estimates."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from overflight.aviation.performance.aircraft_types import SUBSTITUTE_TYPES
from overflight.aviation.performance.fuel_tables import (
    FuelTables,
    PhysicsEstimate,
    build_fuel_tables,
)
from overflight.aviation.performance.routes import AIRPORT_FIELDS, AirportIndex, Routes
from overflight.errors import Message
from overflight.schema.batch import (
    Array,
    Mask,
    RecordBatch,
    build_category_index,
    build_object_array,
    encode_categories,
)
from overflight.schema.timestamps import (
    DAY_S,
    compute_local_seconds,
    find_modal_offset,
    format_times,
)
from overflight.schema.validation import RowError, find_unknown_names
from overflight.tasks.fuel.cleaning import find_missing_distances
from overflight.tasks.fuel.parameters import EncoderParameters
from overflight.tasks.fuel.schema import REQUEST

AIRFRAME_ROWS = 200  # the latest flights of a type that the physics lacks select its airframe
HOUR_EPSILON = 1e-6  # keeps a time on the hour from rounding down into the previous hour
UNKNOWN_TYPE = Message(
    "unknown_aircraft_type", "is known to neither the training data nor the physics"
)

MASS_FIELDS = ("takeoff_mass_kg", "payload_kg", "passengers")  # in order of precedence
# Groups of fields that a request may lack. Training clears them in copies of its rows.
OPTIONAL_FIELD_GROUPS = (
    AIRPORT_FIELDS, MASS_FIELDS[:1], MASS_FIELDS[:2], MASS_FIELDS, ("tail",), ("tail", "airline"),
    ("headwind_mps",), ("cruise_altitude_m",), ("aircraft_age_years",), ("time",),
)  # fmt: skip
MASKED_FRACTION, MIN_MASKED_ROWS = 0.25, 2000
MASKING_PROBABILITIES = (0.15, 0.5, 1.0)  # per group; a copy draws one of these


@dataclass(frozen=True)
class Flights:
    """One value per flight. A code is -1 for a missing or new name, and NaN is a missing number."""

    rows: RecordBatch
    routes: Routes
    physics: PhysicsEstimate
    log_km: Array
    type_code: Array
    origin_code: Array  # a new airport has the next free code, not -1
    destination_code: Array
    route_code: Array
    airline_code: Array  # the tail's airline, if the row has none
    tail_code: Array
    has_route: Mask  # both airports are known
    local_days: Array  # since 1970
    age_days: Array  # before the latest training flight; 0 for a later flight or a missing time

    def __len__(self) -> int:
        return len(self.type_code)

    def take(self, selection: Array | slice) -> "Flights":
        """Return the flights that a mask, indices or a slice selects."""
        return Flights(
            self.rows.take(selection),
            Routes(*(column[selection] for column in self.routes)),
            PhysicsEstimate(*(column[selection] for column in self.physics)),
            *(getattr(self, field.name)[selection] for field in fields(self)[3:]),
        )

    @cached_property
    def hour_code(self) -> Array:
        """The local hour of departure, or NaN."""
        return np.floor(24 * (self.local_days - np.floor(self.local_days)) + HOUR_EPSILON)

    @cached_property
    def missing_mass_count(self) -> Array:
        """How many of `MASS_FIELDS` precede the first that a flight has, from 0 to 3."""
        takeoff, payload, passengers = (np.isnan(self.rows[name]) for name in MASS_FIELDS)
        return takeoff * (1 + payload * (1 + passengers))


class Estimate(NamedTuple):
    """What a method predicts, in log kg, one value per flight."""

    log_fuel: Array
    global_log_fuel: Array  # with the global RVM instead of the local ones
    variance: Array  # due to categories with few or no training rows


class FlightEncoder:
    """Converts rows to `Flights`, in the same way for training and prediction."""

    def __init__(self, parameters: EncoderParameters) -> None:
        self.parameters = parameters
        self.airports = AirportIndex(parameters.airports)
        self.types = build_category_index(parameters.types)
        self._airlines = build_category_index(parameters.airlines)
        self._tails = build_category_index(parameters.tails)
        self._airport_codes = _build_airport_codes(self.airports, parameters.airports)
        # The sentinel keeps every search result in range.
        self._route_keys = np.append(parameters.route_keys, np.iinfo(np.int64).max)

    def validate_rows(self, rows: RecordBatch) -> list[RowError]:
        """Return an error for each row that cannot be encoded."""
        type_errors = find_unknown_names(rows, "aircraft_type", self.types, UNKNOWN_TYPE)
        return type_errors + find_missing_distances(self.airports, rows)

    def encode_flights(self, rows: RecordBatch) -> Flights:
        """Return the features of `rows`, which pass `validate_rows`."""
        parameters, routes = self.parameters, self.airports.compute_routes(rows)
        type_code = encode_categories(rows["aircraft_type"], self.types)
        tail_code = encode_categories(rows["tail"], self._tails)
        airline_code = np.where(
            rows.is_present("airline"),
            encode_categories(rows["airline"], self._airlines),
            parameters.tail_airlines[tail_code],
        )
        origin_code = self._airport_codes[routes.origin]
        destination_code = self._airport_codes[routes.destination]
        route_keys = combine_codes(origin_code, destination_code)
        route_indices = self._route_keys.searchsorted(route_keys)
        return Flights(
            rows=rows,
            routes=routes,
            physics=parameters.tables.estimate_fuel(parameters.airframes[type_code], rows, routes),
            log_km=np.log(routes.distance_km),
            type_code=type_code,
            origin_code=origin_code,
            destination_code=destination_code,
            route_code=np.where(self._route_keys[route_indices] == route_keys, route_indices, -1),
            airline_code=airline_code,
            tail_code=tail_code,
            has_route=np.minimum(origin_code, destination_code) >= 0,
            local_days=compute_local_seconds(rows, parameters.utc_offset_s) / DAY_S,
            age_days=np.fmax((parameters.latest_time_s - rows["time"]) / DAY_S, 0.0),
        )

    def fill_distances(self, rows: RecordBatch) -> RecordBatch:
        """Return `rows` with the distance between the airports where distance_km is missing."""
        return rows.replace(distance_km=self.airports.compute_routes(rows).distance_km)

    def append_masked_copies(self, rows: RecordBatch, rng: np.random.Generator) -> RecordBatch:
        """Return `rows`, followed by copies of some of them with optional fields cleared.

        From the copies a model learns what a missing field means, and how much error it adds.
        """
        count = min(len(rows), max(int(MASKED_FRACTION * len(rows)), MIN_MASKED_ROWS))
        copies = rows.take(np.sort(rng.choice(len(rows), count, replace=False)))
        copies = self.fill_distances(copies)
        probabilities = rng.choice(MASKING_PROBABILITIES, count)
        for names in OPTIONAL_FIELD_GROUPS:
            is_masked, cleared = rng.random(count) < probabilities, clear_fields(copies, *names)
            copies = copies.replace(
                **{name: np.where(is_masked, cleared[name], copies[name]) for name in names}
            )
        return RecordBatch.concat([rows, copies])


def fit_encoder(rows: RecordBatch) -> FlightEncoder:
    """Return the encoder for the names in `rows`, which are in time order and may be empty."""
    airport_codes = _list_names(rows["origin"]) + _list_names(rows["destination"])
    airport_index = AirportIndex(airport_codes)
    routes = airport_index.compute_routes(rows)
    airports = _list_names(airport_index.codes[np.union1d(routes.origin, routes.destination)])
    codes = _build_airport_codes(airport_index, airports)
    route_keys = combine_codes(codes[routes.origin], codes[routes.destination])

    tables = build_fuel_tables()
    airframes = build_category_index(tables.types)
    airframes |= {name: airframes[substitute] for name, substitute in SUBSTITUTE_TYPES.items()}
    for name in sorted(set(_list_names(rows["aircraft_type"])) - set(airframes)):
        type_rows = rows.take(np.flatnonzero(rows["aircraft_type"] == name)[-AIRFRAME_ROWS:])
        type_routes = airport_index.compute_routes(type_rows)
        airframes[name] = _select_airframe(tables, type_rows, type_routes)

    airlines, tails = _list_names(rows["airline"]), _list_names(rows["tail"])
    pairs = zip(rows["tail"].tolist(), rows["airline"].tolist(), strict=True)
    latest_airlines = {tail: airline for tail, airline in pairs if tail and airline}
    tail_airlines = build_object_array([*map(latest_airlines.get, tails), None])
    parameters = EncoderParameters(
        tables=tables,
        types=tuple(airframes),
        airframes=np.array(list(airframes.values())),
        airports=airports,
        route_keys=np.unique(route_keys[np.minimum(routes.origin, routes.destination) >= 0]),
        airlines=airlines,
        tails=tails,
        tail_airlines=encode_categories(tail_airlines, build_category_index(airlines)),
        utc_offset_s=find_modal_offset(rows),
        latest_time_s=float(np.fmax.reduce(rows["time"], initial=np.nan)),
    )
    return FlightEncoder(parameters)


def combine_codes(first: Array, second: Array) -> Array:
    """Return a distinct integer key for each pair of codes."""
    return (first << 32) + second


def clear_fields(rows: RecordBatch, *names: str) -> RecordBatch:
    """Return `rows` with no values in the optional fields `names`."""
    return rows.replace(
        **{name: REQUEST.by_name[name].build_empty_column(len(rows)) for name in names}
    )


def format_optional_times(times_s: Array, utc_offset_s: float) -> list[str | None]:
    """Return ISO 8601 times with this offset, and None for NaN."""
    texts, is_present = np.full(len(times_s), None), ~np.isnan(times_s)
    texts[is_present] = format_times(times_s[is_present].tolist(), utc_offset_s)
    return texts.tolist()


def _list_names(column: Array) -> tuple[str, ...]:
    return tuple(sorted(set(column.tolist()) - {None}))


def _build_airport_codes(index: AirportIndex, airports: tuple[str, ...]) -> Array:
    """Return a code for each airport of `index`. Unlike indices, they survive a database update."""
    codes = np.full(len(index.codes), len(airports))
    codes[[index.indices[name] for name in airports]] = np.arange(len(airports))
    codes[-1] = -1
    return codes


def _select_airframe(tables: FuelTables, rows: RecordBatch, routes: Routes) -> int:
    """Return the airframe that best explains the flights of a type that the physics lacks."""

    def compute_error(airframe: int) -> float:
        fuel_kg = tables.estimate_fuel(np.full(len(rows), airframe), rows, routes).fuel_kg
        return float(np.median(np.abs(np.log(fuel_kg / rows["fuel_kg"]))))

    return min(range(len(tables.types)), key=compute_error)
