"""Each aircraft type's limits and typical fuel, for the plausibility checks that have no model.

`python -m benchmarks.fuel_envelopes` builds envelopes.csv from the physics, OpenAP's aircraft data,
the FAA's aircraft characteristics database and the US Bureau of Transportation Statistics' Form 41.
"""

import csv
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from overflight.aviation.performance.routes import load_world_airports
from overflight.estimators.preprocessing import fill_nan
from overflight.schema.batch import Array, RecordBatch, build_category_index, encode_categories

TABLE_PATH = files("overflight.aviation.performance") / "envelopes.csv"
# A jet cruises at least this high, in metres for each km of the flight, up to MIN_CRUISE_M.
MIN_CRUISE_M_PER_KM, MIN_CRUISE_M = 5.0, 4500.0
CEILING_MARGIN_M = 700.0


class Envelopes(NamedTuple):
    """The columns of envelopes.csv. Typical fuel and time are polynomials in the distance."""

    empty_kg: Array
    max_takeoff_kg: Array
    max_landing_kg: Array
    max_fuel_kg: Array
    max_seats: Array
    ceiling_m: Array
    base_kg: Array
    kg_per_1000_km: Array
    kg_per_1000_km_squared: Array
    base_min: Array
    min_per_1000_km: Array


def get_envelopes(aircraft_types: Array) -> Envelopes:
    """Return the envelope of each of `aircraft_types`, with NaN for a type that has none."""
    type_index, table = _load_table()
    return Envelopes(*table.take(encode_categories(aircraft_types, type_index), axis=1))


def compute_route_km(rows: RecordBatch) -> Array:
    """Return the distance between the airports: NaN if one is unknown, or they are the same."""
    if not rows.is_present("origin").any():
        return np.full(len(rows), np.nan)
    airports = load_world_airports()
    route_km = airports.compute_route_km(*airports.find_indices(rows))
    return np.where(route_km > 0, route_km, np.nan)


def compute_typical_fuel_kg(envelopes: Envelopes, distance_km: Array) -> Array:
    """Return the gate-to-gate fuel at a typical load."""
    thousand_km = distance_km / 1000
    slope_kg = envelopes.kg_per_1000_km + envelopes.kg_per_1000_km_squared * thousand_km
    return envelopes.base_kg + slope_kg * thousand_km


def compute_typical_minutes(envelopes: Envelopes, distance_km: Array) -> Array:
    """Return the time in the air, with no wind and no delay."""
    return envelopes.base_min + envelopes.min_per_1000_km * distance_km / 1000


def compute_timed_distance_km(envelopes: Envelopes, flight_time_min: Array) -> Array:
    """Return the distance that a typical flight covers in `flight_time_min`."""
    cruise_min = np.maximum(flight_time_min - envelopes.base_min, 0)
    return 1000 * cruise_min / envelopes.min_per_1000_km


def compute_min_cruise_altitude_m(distance_km: Array) -> Array:
    return np.minimum(MIN_CRUISE_M_PER_KM * distance_km, MIN_CRUISE_M)


def compute_max_payload_kg(envelopes: Envelopes) -> Array:
    """Return the maximum landing mass less the empty mass, and more for wide-body freighters."""
    freighter_factor = np.where(envelopes.max_takeoff_kg > 130_000, 1.35, 1.0)
    return freighter_factor * (envelopes.max_landing_kg - envelopes.empty_kg)


def select_distance_km(rows: RecordBatch) -> Array:
    """Return the distance between the airports, or else distance_km, whose unit may be wrong."""
    return fill_nan(compute_route_km(rows), rows["distance_km"])


@cache
def _load_table() -> tuple[dict[str, int], Array]:
    """Return each type's index, and the table (fields, types + 1). Index -1 is all NaN."""
    records = list(csv.DictReader(TABLE_PATH.read_text("utf-8").splitlines()))
    table = [[*(record[name] for record in records), "nan"] for name in Envelopes._fields]
    type_index = build_category_index(record["aircraft_type"] for record in records)
    return type_index, np.array(table, dtype=float)
