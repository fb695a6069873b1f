"""A simulated season of two small airlines, with every column filled in."""

import numpy as np

from overflight.schema.batch import RecordBatch, build_object_array
from overflight.schema.timestamps import DAY_S, UTC_OFFSET
from overflight.tasks.fuel.features import fit_encoder
from overflight.tasks.fuel.schema import TRAINING

FIRST_DAY_S = 1_740_787_200  # 1 March 2025
DAY_COUNT = 120
HUBS = {"NTH": "AMS", "STH": "MAD"}  # the airlines are fictional
OUTSTATIONS = ("LHR", "CDG", "MUC", "FCO", "LIS", "CPH", "ATH", "DUB")
# Each type's seats, and the tails that each airline has of it
FLEET = {"A320": (174, 6), "A20N": (180, 3), "A321": (215, 3), "B738": (186, 5), "E190": (100, 3)}


def generate_training_rows(seed: int, row_count: int = 3000) -> RecordBatch:
    """Return flights whose fuel is the physics, with effects of airline, tail, age and hour."""
    rng = np.random.default_rng(seed)
    tails = [
        (airline, name)
        for airline in HUBS
        for name, (_, size) in FLEET.items()
        for _ in range(size)
    ]
    tail = rng.integers(len(tails), size=row_count)
    airline, aircraft_type = np.array(tails, dtype=object)[tail].T
    hub = build_object_array(HUBS[name] for name in airline)
    station = rng.integers(len(OUTSTATIONS), size=row_count)
    outstation, outbound = build_object_array(OUTSTATIONS)[station], rng.random(row_count) < 0.5
    day, hour = (
        rng.integers(DAY_COUNT, size=row_count),
        rng.integers(5 * 12, 22 * 12, row_count) / 12,
    )
    seats = np.array([FLEET[name][0] for name in aircraft_type])
    passengers = np.round(seats * rng.beta(9, 2, row_count))
    rows = TRAINING.build_batch(
        {
            "aircraft_type": aircraft_type,
            "origin": np.where(outbound, hub, outstation),
            "destination": np.where(outbound, outstation, hub),
            "payload_kg": np.round(97 * passengers + rng.gamma(2, 2 * seats)),
            "passengers": passengers,
            "cruise_altitude_m": np.round(304.8 * rng.integers(31, 40, row_count)),
            "airline": airline,
            "tail": build_object_array(f"SIM{number:03}" for number in tail),
            "aircraft_age_years": rng.integers(1, 20, len(tails))[tail].astype(float),
            "time": np.round(FIRST_DAY_S + DAY_S * (day + hour / 24)),
            UTC_OFFSET: np.zeros(row_count),
        }
    )
    encoder = fit_encoder(rows)
    routes = encoder.airports.compute_routes(rows)
    westerly_mps = rng.normal(0, 9, DAY_COUNT)[day]
    wind_mps = (
        routes.typical_headwind_mps - westerly_mps * routes.east + rng.normal(0, 4, row_count)
    )
    rows = rows.replace(distance_km=routes.distance_km.round(), headwind_mps=wind_mps.round(1))
    planned = encoder.encode_flights(rows).physics
    congestion = np.exp(-((hour - 8) ** 2) / 4) + np.exp(-((hour - 18) ** 2) / 4)
    holding_min = rng.gamma(1.5, 1 + 2.5 * congestion * ~outbound) - 3
    rows = rows.replace(
        flight_time_min=np.round(planned.typical_min + holding_min, 1),
        takeoff_mass_kg=np.round(planned.takeoff_kg + rng.gamma(2, 2 * seats), -1),
    )
    flights, parameters = encoder.encode_flights(rows), encoder.parameters
    extra_taxi_kg = parameters.tables.taxi_kg[parameters.airframes[flights.type_code]]
    extra_taxi_kg *= rng.gamma(9, 1 / 9, row_count) - 1
    offsets = 0.03 * (airline == "STH") + rng.normal(0, 0.015, len(OUTSTATIONS))[station]
    wear = 0.002 * rows["aircraft_age_years"] + rng.normal(0, 0.012, len(tails))[tail]
    log_factor = offsets + wear + rng.normal(0, 0.015, row_count)
    fuel_kg = (flights.physics.timed_kg + extra_taxi_kg) * np.exp(log_factor)
    return rows.replace(fuel_kg=fuel_kg.round()).take(np.argsort(rows["time"], kind="stable"))
