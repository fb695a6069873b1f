"""`footprint`: the area of each noise band under a standard arrival and departure.

This is table 6 of Xu, Yang and Xie (2016), which they computed with INM.
"""

from typing import Any

import numpy as np
import polars as pl

from overflight.aviation.acoustics import segment_method
from overflight.aviation.acoustics.anp import LOOSE_SIMILARITIES, get_aircraft
from overflight.aviation.acoustics.fields import METRIC, OPERATIONS
from overflight.aviation.acoustics.flight_path import FlightPath, build_standard_path
from overflight.errors import Message, Option
from overflight.schema.fields import FieldSpec, FieldType
from overflight.schema.validation import InputError
from overflight.tasks.base import Operation, OperationContext, OperationResult
from overflight.tasks.noise.operations.contours.bands import Band, trace_grid_bands

BANDS_DB = {"A": 65.0, "B": 75.0, "C": 80.0, "D": 85.0, "E": 90.0, "F": 95.0}
MAX_TYPES = 12
_TOPS_M = 7500, 15_000  # a path ends at the first of these heights at which its contour closes
_END_POINT_COUNT = 5  # of the grid: so near the path's end that they miss half of its energy
_TYPES = Option("aircraft_types")
_CLIPPED = (
    "The {name}'s {operation} is still over 65 dB where its path ends, at {top_m} m: band A is only"
    " the area up to there."
)
_SUBSTITUTE = "{name} has no data of its own: it is computed as the ANP database's {anp_id}."


def compute_footprint(path: FlightPath, metric: str) -> list[Band]:
    """Return the `BANDS_DB` of a path along the east axis, on a grid that is finest near it."""
    east_m = 1000 * np.sinh(np.linspace(-3, np.arcsinh(path.points_m[:, 0].max() / 1000), 260))
    east_m, north_m = east_m[:-_END_POINT_COUNT], 200 * np.sinh(np.linspace(0, 5, 70))
    energy = segment_method.PathNoise(path, metric).compute_grid_energy(east_m, north_m)
    level_db = segment_method.convert_energy_to_db(np.vstack([energy[:0:-1], energy]))
    return trace_grid_bands(east_m, np.r_[-north_m[:0:-1], north_m], level_db, [*BANDS_DB.values()])


def compare_footprints(context: OperationContext[Any]) -> OperationResult:
    """Return the table `areas`, with a row for each type, operation and band."""
    names = dict.fromkeys(context.options["aircraft_types"].replace(",", " ").split())
    if not 0 < len(names) <= MAX_TYPES:
        template = "{option} must name from 1 to {limit} types; got {count}"
        raise InputError(
            "invalid_type_count", template, option=_TYPES, limit=MAX_TYPES, count=len(names)
        )
    fleet = {name: get_aircraft(name, _TYPES) for name in names}
    metric, rows, warnings = context.options["metric"], [], []
    for name in context.progress(list(fleet), "Footprints"):
        for operation in OPERATIONS:
            for top_m in _TOPS_M:
                bands = compute_footprint(
                    build_standard_path(fleet[name], operation, top_m), metric
                )
                if not bands[0].clipped:
                    break
            else:
                warnings.append(
                    Message(
                        "clipped_footprint", _CLIPPED, name=name, operation=operation, top_m=top_m
                    )
                )
            rows += [
                {"aircraft_type": name, "operation": operation, "band": letter} | band.describe()
                for letter, band in zip(BANDS_DB, bands, strict=True)
            ]
    warnings += [
        Message("substitute_type", _SUBSTITUTE, name=name, anp_id=aircraft.anp_id)
        for name, aircraft in fleet.items()
        if aircraft.similarity in LOOSE_SIMILARITIES
    ]
    metadata = {"metric": metric, "basis": "physics", "left_out": segment_method.UNMODELLED_EFFECTS}
    return OperationResult({"areas": pl.DataFrame(rows)} | metadata, warnings)


FOOTPRINT: Operation[Any] = Operation(
    "footprint",
    "/v1/noise/footprint",
    "Compare aircraft types by the area of each noise band under a standard path.",
    compare_footprints,
    options=(
        FieldSpec(
            "aircraft_types",
            FieldType.CODE,
            "ICAO type designators, with commas between them.",
            default="A319,A320,A321,B733",
        ),
        METRIC,
    ),
    build_example=lambda: {"aircraft_types": "A319,A320"},
)
