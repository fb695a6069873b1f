"""The airport database that every task uses: airportsdata, and the tables in airport_tables."""

import csv
from functools import cache
from importlib.resources import files

import numpy as np

from overflight.schema.batch import RecordBatch, build_object_array
from overflight.schema.units import FOOT_M

TABLE_DIRECTORY = files("overflight.aviation") / "airport_tables"


@cache
def load_airports() -> RecordBatch:
    """Return a row for each airport.

    The columns are `icao`, `iata` (None if there is none), `latitude`, `longitude`, `timezone` (an
    IANA name) and `elevation_m` (NaN where it is unknown).
    """
    import airportsdata

    airports = list(airportsdata.load("ICAO").values())
    fallback_m = load_fallback_elevations_m()
    # airportsdata writes 0 for an unknown elevation.
    elevations_m = [
        FOOT_M * airport["elevation"] or fallback_m.get(airport["icao"], np.nan)
        for airport in airports
    ]
    return RecordBatch(
        {
            "icao": build_object_array(airport["icao"] for airport in airports),
            "iata": build_object_array(airport["iata"] or None for airport in airports),
            "latitude": np.array([airport["lat"] for airport in airports]),
            "longitude": np.array([airport["lon"] for airport in airports]),
            "timezone": build_object_array(airport["tz"] for airport in airports),
            "elevation_m": np.array(elevations_m),
        }
    )


@cache
def load_fallback_elevations_m() -> dict[str, float]:
    """Return the elevations that airportsdata lacks, by ICAO code."""
    return {row["icao"]: float(row["elevation_m"]) for row in _read_table("elevations.csv")}


@cache
def load_former_codes() -> RecordBatch:
    """Return a row for each IATA or ICAO code that airportsdata may lack, most of them retired.

    The columns are `code`, `icao` (the present code of the airport at the same site, or None),
    `latitude`, `longitude` and `elevation_m` (NaN where it is unknown).
    """
    table = _read_table("former_codes.csv")
    return RecordBatch(
        {name: build_object_array(row[name] or None for row in table) for name in ("code", "icao")}
        | {
            name: np.array([float(row[name] or "nan") for row in table])
            for name in ("latitude", "longitude", "elevation_m")
        }
    )


def _read_table(file_name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((TABLE_DIRECTORY / file_name).read_text("utf-8").splitlines()))
