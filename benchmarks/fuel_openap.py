"""Plain OpenAP: its own flight profiles, drag polars and fuel curves, at our landing masses."""

import warnings
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from openap import FlightGenerator, FuelFlow, aero

from overflight.aviation.performance.fuel_tables import UNBURNT_FRACTION
from overflight.schema.batch import Array, RecordBatch

STEP_S = 30
CRUISE_STEPS = 40


class Steps(NamedTuple):
    height_m: Array
    speed_mps: Array
    rise_mps: Array
    seconds: Array


class _Aircraft(NamedTuple):
    flow: Any
    # Tables of OpenAP's: h is the height, v the speed, vs the vertical speed and s the distance.
    climb: Any
    descent: Any


@cache
def _load_aircraft(name: str) -> _Aircraft:
    with warnings.catch_warnings(action="ignore"):  # that a substitute type is used
        flow, generator = FuelFlow(name, use_synonym=True), FlightGenerator(name, use_synonym=True)
    climb, descent = (
        phase.assign(step_m=np.gradient(phase["s"]))
        for phase in (generator.climb(dt=STEP_S), generator.descent(dt=STEP_S))
    )
    top_m = min(climb["h"].max(), descent["h"].iloc[0])
    return _Aircraft(flow, climb.iloc[: climb["h"].argmax() + 1], descent[descent["h"] < top_m])


def build_profile(name: str, distance_km: float) -> Steps:
    """Return the typical climb, cruise and descent. A short flight ends its climb early."""
    _, climb, descent = _load_aircraft(name)
    for count in range(len(climb), 0, -1):
        up, top = climb.iloc[:count], climb.iloc[count - 1]
        down = descent[descent["h"] <= top["h"]]
        if (cruise_m := 1000 * distance_km - up["step_m"].sum() - down["step_m"].sum()) > 0:
            break

    def join_phases(climbing: Array, cruising: float, descending: Array) -> Array:
        return np.concatenate([climbing, np.full(CRUISE_STEPS, cruising), descending])

    cruise_step_s = cruise_m / top["v"] / CRUISE_STEPS
    return Steps(
        join_phases(up["h"], top["h"], down["h"]),
        join_phases(up["v"], top["v"], down["v"]),
        join_phases(up["vs"], 0.0, down["vs"]),
        join_phases(np.full(len(up), STEP_S), cruise_step_s, np.full(len(down), STEP_S)),
    )


def compute_airborne_kg(name: str, distance_km: float, landing_kg: Array) -> Array:
    """Return the fuel for each of `landing_kg`."""
    flow = _load_aircraft(name).flow
    height_m, speed_mps, rise_mps, seconds = (
        np.tile(values, (len(landing_kg), 1)) for values in build_profile(name, distance_km)
    )
    path = np.maximum(speed_mps / aero.kts, 120), height_m / aero.ft, rise_mps / aero.fpm
    burnt_kg = np.zeros_like(seconds)
    for _ in range(5):
        mass_kg = landing_kg[:, None] + burnt_kg[:, ::-1].cumsum(axis=1)[:, ::-1]
        flows = flow.enroute(mass_kg.ravel(), *(values.ravel() for values in path))
        burnt_kg = seconds * flows.reshape(seconds.shape)
    return burnt_kg.sum(axis=1)


def compute_openap_kg(rows: RecordBatch, distance_km: Array) -> Array:
    """Return each flight's airborne fuel over `distance_km`, with its payload."""
    fuel_kg = np.empty(len(rows))
    for name, km in set(zip(rows["aircraft_type"], distance_km, strict=True)):
        in_group = (rows["aircraft_type"] == name) & (distance_km == km)
        loads_kg = np.linspace(0, rows["payload_kg"][in_group].max(), 3)
        landing_kg = (1 + UNBURNT_FRACTION) * _load_aircraft(name).flow.aircraft["oew"] + loads_kg
        fuel_kg[in_group] = np.interp(
            rows["payload_kg"][in_group], loads_kg, compute_airborne_kg(name, km, landing_kg)
        )
    return fuel_kg
