"""The aircraft of the ANP database, by ICAO type. `anp_tables/README.md` gives the sources."""

import csv
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from overflight.errors import Option
from overflight.schema.batch import Array
from overflight.schema.validation import InputError, suggest_names

TABLES = files("overflight.aviation.acoustics") / "anp_tables"
OPERATIONS = ("arrival", "departure")
METRICS = ("epnl", "sel", "lamax")
LOOSE_SIMILARITIES = ("class", "helicopter")


class NpdTable(NamedTuple):
    """A noise-power-distance table, as `doc29.interpolate_npd_db` takes it."""

    powers: Array  # (p,), ascending
    levels_db: Array  # (p, 10)


@dataclass(frozen=True)
class Aircraft:
    """The ANP aircraft for an ICAO type. Powers are in the unit of its NPD tables."""

    anp_id: str
    similarity: str  # to the type: listed (by EASA), same, family, class or helicopter
    offset_db: Mapping[str, float]  # to add, by operation
    npd: Mapping[tuple[str, str], NpdTable]  # by (metric, operation)
    mounting: str  # one of `doc29.MOUNTINGS`
    takeoff_power: float
    climb_power: float
    landing_weight: float  # the maximum, per engine, in the unit of power


@cache
def load_fleet() -> dict[str, Aircraft]:
    """Return the ANP aircraft of every known ICAO type, sorted by type."""
    curves = _load_npd_tables()
    airframes = {row["anp_id"]: row for row in _read_table("aircraft")}
    types = sorted(
        _read_table("substitutions") + _read_table("stand_ins"), key=lambda row: row["icao_type"]
    )
    return {
        row["icao_type"]: _build_aircraft(row, airframes[row["anp_id"]], curves) for row in types
    }


def get_aircraft(name: str, option: Option) -> Aircraft:
    """Return the aircraft of the ICAO type `name`. If there is none, the error names `option`."""
    if name not in load_fleet():
        template, hint = (
            "{option}: Doc 29 has no data for {name!r}{hint}",
            suggest_names(name, load_fleet()),
        )
        raise InputError("unknown_aircraft_type", template, option=option, name=name, hint=hint)
    return load_fleet()[name]


def _build_aircraft(
    icao: Mapping[str, str],
    airframe: Mapping[str, str],
    curves: Mapping[str, Mapping[tuple[str, str], NpdTable]],
) -> Aircraft:
    npd = curves[airframe["npd_id"]]
    per_lb = 1.0 if airframe["power_unit"] == "lb" else 100 / float(airframe["static_lb"])

    def get_rated_power(name: str) -> float:
        # Few propeller aircraft have a rated thrust in the database: the others use full power.
        max_power = float(npd["sel", "departure"].powers[-1])
        return float(airframe[name]) * per_lb if airframe[name] else max_power

    return Aircraft(
        anp_id=icao["anp_id"],
        similarity=icao.get("similarity", "listed"),
        offset_db={name: float(icao[f"{name}_db"]) for name in ("arrival", "departure")},
        npd=npd,
        mounting=airframe["mounting"],
        takeoff_power=get_rated_power("takeoff_lb"),
        climb_power=get_rated_power("climb_lb"),
        landing_weight=float(airframe["landing_weight_lb"]) / int(airframe["engines"]) * per_lb,
    )


def _load_npd_tables() -> dict[str, dict[tuple[str, str], NpdTable]]:
    rows_by_table = defaultdict(list)
    for row in _read_table("npd"):
        npd_id, metric, operation, *values = row.values()
        rows_by_table[npd_id, metric, operation].append(values)
    curves: dict[str, dict[tuple[str, str], NpdTable]] = defaultdict(dict)
    for (npd_id, metric, operation), rows in rows_by_table.items():
        table = np.array(rows, dtype=float)
        curves[npd_id][metric, operation] = NpdTable(table[:, 0], table[:, 1:])
    return curves


def _read_table(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((TABLES / f"{name}.csv").read_text("utf-8").splitlines()))
