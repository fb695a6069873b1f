"""Rebuild the package's table of flight envelopes from the physics, OpenAP and two files in DATA.

Maximum masses are the larger of OpenAP's and those in the FAA's aircraft characteristics database.
"""

from pathlib import Path

import numpy as np
import polars as pl
from openap import prop

from benchmarks.harness import build_parser
from overflight.aviation.performance.aircraft_types import SCALED_TYPES, SUBSTITUTE_TYPES
from overflight.aviation.performance.envelopes import TABLE_PATH
from overflight.schema.batch import build_object_array
from overflight.schema.units import JET_FUEL_KG_PER_LITRE, POUND_KG
from overflight.tasks.fuel.features import FlightEncoder, Flights, fit_encoder
from overflight.tasks.fuel.schema import REQUEST

CAPACITY_IN_KG = {"C550", "CRJ9", "E145", "E170", "GLF6"}  # OpenAP gives the others in litres
# OpenAP describes a B763 with small tanks. This is the largest usable fuel in the 767 family,
# 24,140 US gallons, from https://knaviation.net/boeing-767-specs/.
EXTENDED_RANGE_LITRES = {"B763": 91_380}
BUSINESS_JET_CEILING_M = 15_550  # FL510, for the types whose substitute is the C550
# Where US carriers report over this many times the physics, the median of their reports is used.
MAX_REPORTED_RATIO = 1.3
MIN_REPORT_COUNT = 8


def encode_flights(encoder: FlightEncoder, aircraft_type: str, distances_km: np.ndarray) -> Flights:
    types = build_object_array([aircraft_type] * len(distances_km))
    return encoder.encode_flights(
        REQUEST.build_batch({"aircraft_type": types, "distance_km": distances_km})
    )


def read_limits(aircraft_type: str, faa: pl.DataFrame) -> tuple[dict[str, float], float]:
    """Return the limits of a type, and its size relative to the type whose physics it uses."""
    resized_from, empty_kg = SCALED_TYPES.get(aircraft_type, (None, None))
    source_type = resized_from or SUBSTITUTE_TYPES.get(aircraft_type, aircraft_type)
    source = prop.aircraft(source_type)
    published = faa.filter(ICAO_Code=aircraft_type).select("MTOW_lb", "MALW_lb").max()
    takeoff_kg, landing_kg = (POUND_KG * (mass_lb or 0) for mass_lb in published.row(0))
    size = takeoff_kg / source["mtow"] if aircraft_type in SUBSTITUTE_TYPES and takeoff_kg else 1.0
    scale = empty_kg / source["oew"] if empty_kg else size
    takeoff_kg = max(takeoff_kg, scale * source["mtow"])
    capacity = EXTENDED_RANGE_LITRES.get(source_type, source["mfc"])
    capacity_kg = capacity * (1 if source_type in CAPACITY_IN_KG else JET_FUEL_KG_PER_LITRE)
    is_business_jet = SUBSTITUTE_TYPES.get(aircraft_type) == "C550"
    limits = {
        "empty_kg": scale * source["oew"],
        "max_takeoff_kg": takeoff_kg,
        "max_landing_kg": max(landing_kg, scale * source["mlw"]),
        "max_fuel_kg": max(scale, 1) * capacity_kg,  # a shortened variant keeps the wing's tanks
        "max_seats": max(scale, 1) * source["pax"]["max"],
        "ceiling_m": BUSINESS_JET_CEILING_M if is_business_jet else source["ceiling"],
    }
    return limits, size


def compute_reported_ratio(
    encoder: FlightEncoder, aircraft_type: str, reports: pl.DataFrame
) -> float:
    reports = reports.filter(aircraft_type=aircraft_type)
    if len(reports) < MIN_REPORT_COUNT:
        return 1.0
    flights = encode_flights(encoder, aircraft_type, reports["distance_km"].to_numpy())
    ratio = float(np.median(reports["fuel_kg"].to_numpy() / flights.physics.planned_kg))
    return ratio if ratio > MAX_REPORTED_RATIO else 1.0


def fit_curves(flights: Flights, fuel_factor: float) -> dict[str, float]:
    """Fit fuel and flight time to the distance, by least squares of the relative error."""
    thousand_km, fuel_kg = (
        flights.routes.distance_km / 1000,
        fuel_factor * flights.physics.planned_kg,
    )
    fuel = np.polynomial.polynomial.polyfit(thousand_km, fuel_kg, 2, w=1 / fuel_kg)
    minutes = flights.physics.typical_min
    time = np.polynomial.polynomial.polyfit(thousand_km, minutes, 1, w=1 / minutes)
    return {
        "base_kg": fuel[0],
        "kg_per_1000_km": fuel[1],
        "kg_per_1000_km_squared": max(fuel[2], 0),
        "base_min": time[0],
        "min_per_1000_km": time[1],
    }


def main() -> None:
    data_directory = build_parser(__doc__).parse_args().data
    faa = pl.read_csv(data_directory / "aircraft/faa_characteristics.csv", infer_schema_length=None)
    reports = pl.read_csv(data_directory / "fuel/bts_type_quarters.csv.gz").filter(
        pl.col("year") < 2020, pl.col("distance_km") > 0, pl.col("fuel_kg") > 0
    )
    encoder = fit_encoder(REQUEST.build_batch({}))
    envelopes = []
    for aircraft_type in sorted(encoder.types):
        limits, size = read_limits(aircraft_type, faa)
        flights = encode_flights(encoder, aircraft_type, np.geomspace(100, 17_000, 60))
        flights = flights.take(size * flights.physics.planned_kg < limits["max_fuel_kg"])
        reported_ratio = compute_reported_ratio(encoder, aircraft_type, reports)
        figures = limits | fit_curves(flights, size * reported_ratio)
        envelopes.append(
            {"aircraft_type": aircraft_type} | {name: round(v) for name, v in figures.items()}
        )
    pl.DataFrame(envelopes).write_csv(Path(str(TABLE_PATH)))


if __name__ == "__main__":
    main()
