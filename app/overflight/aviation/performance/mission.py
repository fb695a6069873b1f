"""One flight from gate to gate, flown with OpenAP's aircraft and engine data.

Sun, Hoekstra and Ellerbroek, "OpenAP: An Open-Source Aircraft Performance Model for Air
Transportation Studies and Simulations" (2020). Thrust balances drag and the gain in energy; the
cruise follows Breguet's range equation. `fuel_tables` turns these missions into tables.
"""

from dataclasses import dataclass, replace

import numpy as np

from overflight.schema.batch import Array

GRAVITY_MPS2 = 9.80665

# The landing and take-off cycle of ICAO Annex 16, volume II.
TAKEOFF_MIN = 0.7
APPROACH_MIN = 4.0

# Round figures for jet transports, not fitted.
TAXI_MIN = 18.0  # at idle, out and in
SKIN_FRICTION = 0.0034  # zero-lift drag for each m² of wetted area, on a wing of 124 m²
RAM_KG_PER_NS = 12.3e-6  # the rise in specific fuel consumption from Mach 0 to Mach 1
OSWALD_FACTOR = 0.8
BEST_LIFT_COEFFICIENT = 0.52  # a heavy aircraft cruises low enough to stay under it
CYCLE_TOP_M = 600.0  # the cycle above covers the flight below this height
CYCLE_KM = 22.0
MIN_CRUISE_FRACTION = 0.15  # of the distance; a short flight levels off early to keep it
DESCENT_GRADIENT = 0.05
IDLE_FLOW_FRACTION = 0.8  # fuel flow in an idle descent, of that at idle on the ground

HEIGHTS_M = np.arange(CYCLE_TOP_M, 13_001.0, 200.0)


@dataclass(frozen=True)
class Aircraft:
    empty_kg: float
    max_landing_kg: float
    max_takeoff_kg: float
    seats: float
    wing_m2: float
    span_m: float
    fuselage_m2: float
    mach: float
    ceiling_m: float
    # All engines together, static, at sea level.
    thrust_n: float
    takeoff_kg_per_s: float
    approach_kg_per_s: float
    idle_kg_per_s: float

    @property
    def taxi_kg(self) -> float:
        return 60 * TAXI_MIN * self.idle_kg_per_s

    def scale_to_mass(self, empty_kg: float) -> "Aircraft":
        """Return an aircraft of the same proportions and wing loading."""
        scale = empty_kg / self.empty_kg
        scaled = Aircraft(**{name: scale * value for name, value in vars(self).items()})
        span_m = self.span_m * scale**0.5
        return replace(scaled, span_m=span_m, mach=self.mach, ceiling_m=self.ceiling_m)


def load_openap_aircraft() -> dict[str, Aircraft]:
    """Return every aircraft that OpenAP describes, with its default engine, by ICAO type."""
    from openap import prop

    fleet = {}
    for name in prop.available_aircraft():
        airframe = prop.aircraft(name)
        engine, engines = prop.engine(airframe["engine"]["default"]), airframe["engine"]["number"]
        body = airframe["fuselage"]
        fleet[name.upper()] = Aircraft(
            empty_kg=airframe["oew"],
            max_landing_kg=airframe["mlw"],
            max_takeoff_kg=airframe["mtow"],
            seats=airframe["pax"]["high"],
            wing_m2=airframe["wing"]["area"],
            span_m=airframe["wing"]["span"],
            fuselage_m2=np.pi * body["length"] * (body["height"] + body["width"]) / 2,
            mach=airframe["cruise"]["mach"],
            ceiling_m=airframe["ceiling"],
            thrust_n=engines * engine["max_thrust"],
            takeoff_kg_per_s=engines * engine["ff_to"],
            approach_kg_per_s=engines * engine["ff_app"],
            idle_kg_per_s=engines * engine["ff_idl"],
        )
    return fleet


def simulate_missions(
    aircraft: Aircraft, air_km: Array, landing_kg: float, caps_m: Array
) -> tuple[Array, Array]:
    """Return the airborne fuel in kg and the minutes, both (altitude caps, distances).

    The aircraft cruises as high as the cap, the distance, its mass and its ceiling allow.
    """
    profile = _FlightProfile(aircraft)
    climb_s = np.gradient(HEIGHTS_M) / np.interp(HEIGHTS_M, [3000, 12_000], [13.0, 4.5])
    descent_s = np.gradient(HEIGHTS_M) / (DESCENT_GRADIENT * profile.speed_mps)
    climb_and_descent_m = _accumulate_steps(profile.speed_mps * (climb_s + descent_s))
    en_route_m = 1000 * np.maximum(air_km - CYCLE_KM, 0.0)
    highest_m = np.interp((1 - MIN_CRUISE_FRACTION) * en_route_m, climb_and_descent_m, HEIGHTS_M)
    highest_m = np.minimum(np.minimum(highest_m, aircraft.ceiling_m - 600), caps_m[:, None])

    # Masses are computed backwards from the landing.
    approach_kg = 60 * APPROACH_MIN * aircraft.approach_kg_per_s
    compute_flow = profile.compute_flow_kg_per_s
    descent_kg = _accumulate_steps(compute_flow(landing_kg, -descent_s) * descent_s)
    cruise_kg = climb_kg = np.zeros_like(highest_m)
    for _ in range(4):
        mean_kg = landing_kg + approach_kg + cruise_kg / 2
        height_m = np.minimum(highest_m, profile.compute_best_height_m(mean_kg))
        cruise_m = en_route_m - np.interp(height_m, HEIGHTS_M, climb_and_descent_m)
        cruise_s = cruise_m / np.interp(height_m, HEIGHTS_M, profile.speed_mps)
        cruise_flows = compute_flow(mean_kg[..., None], np.inf)
        burnt_per_s = _interpolate_profiles(height_m, cruise_flows) / mean_kg
        end_kg = landing_kg + approach_kg + np.interp(height_m, HEIGHTS_M, descent_kg)
        cruise_kg = end_kg * np.expm1(np.minimum(burnt_per_s * cruise_s, 2.0))
        climbing_kg = (end_kg + cruise_kg + climb_kg / 2)[..., None]
        climb_steps_kg = compute_flow(climbing_kg, climb_s) * climb_s
        climb_kg = _interpolate_profiles(height_m, _accumulate_steps(climb_steps_kg))
    takeoff_kg = 60 * TAKEOFF_MIN * aircraft.takeoff_kg_per_s
    seconds = cruise_s + np.interp(height_m, HEIGHTS_M, _accumulate_steps(climb_s + descent_s))
    fuel_kg = end_kg + cruise_kg + climb_kg + takeoff_kg - landing_kg
    return fuel_kg, seconds / 60 + TAKEOFF_MIN + APPROACH_MIN


class _FlightProfile:
    """An aircraft at its typical speed at each of `HEIGHTS_M`, in the standard atmosphere."""

    def __init__(self, aircraft: Aircraft) -> None:
        from openap import aero

        self.aircraft = aircraft
        _, density, kelvin = aero.atmos(HEIGHTS_M)
        sound_mps = aero.vsound(HEIGHTS_M)
        calibrated_kt = np.interp(HEIGHTS_M, [CYCLE_TOP_M, 1500, 3000, 3600], [180, 250, 250, 290])
        fastest_mps = aircraft.mach * sound_mps
        self.speed_mps = np.minimum(aero.cas2tas(calibrated_kt * aero.kts, HEIGHTS_M), fastest_mps)
        self.lift_n = density * self.speed_mps**2 / 2 * aircraft.wing_m2  # at a coefficient of 1
        self.fastest_lift_n = density * fastest_mps**2 / 2 * aircraft.wing_m2
        static = aircraft.takeoff_kg_per_s / aircraft.thrust_n
        ram = RAM_KG_PER_NS * self.speed_mps / sound_mps
        self.kg_per_ns = (static + ram) * np.sqrt(kelvin / aero.T0)

    def compute_best_height_m(self, mass_kg: Array) -> Array:
        needed_n = mass_kg * GRAVITY_MPS2 / BEST_LIFT_COEFFICIENT
        return np.interp(-needed_n, -self.fastest_lift_n, HEIGHTS_M)

    def compute_flow_kg_per_s(self, mass_kg: Array | float, step_s: Array | float) -> Array:
        """Return the fuel flow for climbing each height step in `step_s`; negative descends."""
        energy_j_per_kg = np.gradient(GRAVITY_MPS2 * HEIGHTS_M + self.speed_mps**2 / 2)
        climb_thrust_n = mass_kg * energy_j_per_kg / (step_s * self.speed_mps)
        flow = (self._compute_drag_n(mass_kg) + climb_thrust_n) * self.kg_per_ns
        return np.maximum(flow, IDLE_FLOW_FRACTION * self.aircraft.idle_kg_per_s)

    def _compute_drag_n(self, mass_kg: Array | float) -> Array:
        """Use a polar derived from the geometry: OpenAP has no polar for many types."""
        aircraft = self.aircraft
        wetted_m2 = 2.6 * aircraft.wing_m2 + 0.9 * aircraft.fuselage_m2  # with tail and nacelles
        # Friction falls with the Reynolds number, by the one-seventh power law.
        friction = SKIN_FRICTION * (aircraft.wing_m2 / 124) ** (-1 / 14)
        induced = aircraft.wing_m2 / (np.pi * OSWALD_FACTOR * aircraft.span_m**2)
        lift = mass_kg * GRAVITY_MPS2 / self.lift_n
        return self.lift_n * (friction * wetted_m2 / aircraft.wing_m2 + induced * lift**2)


def _accumulate_steps(steps: Array) -> Array:
    """Return the sum of the steps below each height, along the last axis."""
    return np.cumsum(steps, axis=-1) - steps


def _interpolate_profiles(height_m: Array, profiles: Array) -> Array:
    """Return each of `profiles` (..., heights) at the corresponding `height_m`."""
    position = np.interp(height_m, HEIGHTS_M, np.arange(len(HEIGHTS_M)))[..., None]
    below = np.minimum(position.astype(np.intp), len(HEIGHTS_M) - 2)
    low, high = (np.take_along_axis(profiles, below + step, axis=-1) for step in (0, 1))
    return (low + (position - below) * (high - low))[..., 0]
