"""The default model's fuel for every aircraft type, against three independent models.

They are plain OpenAP, Poll and Schumann's model (in pycontrails) and the regressions of Seymour,
Held, Georges and Boulouchos (in jetfuelburn). The first two fly OpenAP's profile at our masses and
get our allowances for taxiing and detours.
"""

import numpy as np
from jetfuelburn import ureg
from jetfuelburn.reducedorder import seymour_etal
from openap import aero
from pycontrails.models.ps_model import PSFlight

from benchmarks.fuel_openap import build_profile, compute_airborne_kg
from benchmarks.harness import print_table
from overflight.aviation.performance import fuel_tables
from overflight.aviation.performance.aircraft_types import SCALED_TYPES
from overflight.formats.json_codec import read_records
from overflight.tasks.fuel import TASK
from overflight.tasks.training import train_default_model

WIDE_BODY_KG = 75_000  # empty
SHORT_HAUL_KM, LONG_HAUL_KM = 1200.0, 5000.0
POLL_SCHUMANN = PSFlight()


def compute_poll_schumann_kg(
    name: str, source_type: str, distance_km: float, landing_kg: float
) -> float:
    height_m, speed_mps, _, seconds = build_profile(source_type, distance_km)
    times = np.datetime64("2020-01-01", "ms") + (1000 * seconds.cumsum()).astype("timedelta64[ms]")
    burnt_kg = np.zeros(len(seconds))
    for _ in range(5):
        performance = POLL_SCHUMANN.calculate_aircraft_performance(
            aircraft_type=name,
            altitude_ft=height_m / aero.ft,
            air_temperature=aero.temperature(height_m),
            time=times,
            true_airspeed=np.maximum(speed_mps, 70.0),
            aircraft_mass=landing_kg + burnt_kg[::-1].cumsum()[::-1],
            **dict.fromkeys(("engine_efficiency", "fuel_flow", "thrust")),
            q_fuel=43.13e6,
            correct_fuel_flow=True,
            engine_deterioration_factor=0.025,
        )
        burnt_kg = np.nan_to_num(performance.fuel_burn)
    return float(burnt_kg.sum())


def main() -> None:
    model = TASK.load_model(train_default_model(TASK).parameters)
    tables, table_rows = model.parameters.encoder.tables, []
    for name, empty_kg, taxi_kg in zip(tables.types, tables.empty_kg, tables.taxi_kg, strict=True):
        km = LONG_HAUL_KM if empty_kg > WIDE_BODY_KG else SHORT_HAUL_KM
        rows, _ = read_records([{"aircraft_type": name, "distance_km": km}], TASK.request)
        flight = model.encoder.encode_flights(rows).physics
        fuel_kg, landing_kg = flight.fuel_kg[0], empty_kg * (1 + flight.load)
        flown_km, peer_kg = (
            fuel_tables.DETOUR_FACTOR * km + fuel_tables.DETOUR_KM,
            np.full(3, np.nan),
        )
        source_type = SCALED_TYPES[name][0] if name in SCALED_TYPES else name
        if name == source_type:
            peer_kg[0] = taxi_kg + compute_airborne_kg(name, flown_km, landing_kg)[0]
        if name in POLL_SCHUMANN.aircraft_engine_params:
            peer_kg[1] = taxi_kg + compute_poll_schumann_kg(
                name, source_type, flown_km, landing_kg[0]
            )
        if name in seymour_etal.list_aircraft():
            peer_kg[2] = seymour_etal.calculate(name, km * ureg.km).m_as("kg")
        table_rows.append([name, round(km), round(fuel_kg), *(fuel_kg / peer_kg).round(2).tolist()])
    peers = ("OpenAP", "Poll and Schumann", "Seymour et al.")
    print_table(
        "The default model's fuel, and its ratio to others'",
        ("type", "km", "kg", *peers),
        table_rows,
    )

    ratios_by_distance = {
        km: np.array([row[3:] for row in table_rows if row[1] == km])
        for km in (SHORT_HAUL_KM, LONG_HAUL_KM)
    }
    summary = [
        [km, peer, *np.nanquantile(ratios, [0, 0.1, 0.5, 0.9, 1]).tolist()]
        for km, table in ratios_by_distance.items()
        for peer, ratios in zip(peers, table.T, strict=True)
    ]
    print_table(
        "Over the types", ("km", "", "minimum", "10 %", "median", "90 %", "maximum"), summary
    )


if __name__ == "__main__":
    main()
