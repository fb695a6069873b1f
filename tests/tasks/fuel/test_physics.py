import numpy as np
import pytest
from openap import FuelFlow, prop

from overflight.aviation.performance.aircraft_types import SUBSTITUTE_TYPES
from overflight.aviation.performance.envelopes import compute_typical_fuel_kg, get_envelopes
from overflight.formats.json_codec import read_records
from overflight.schema.batch import build_object_array
from overflight.schema.validation import MAX_SUGGESTED_NAMES
from overflight.tasks.fuel import TASK

FLIGHT = {"aircraft_type": "A320", "distance_km": 1500}


def test_every_openap_type_has_a_prediction_with_no_substitute(default_model, predict_one):
    for name in prop.available_aircraft():
        response = predict_one(default_model, aircraft_type=name, distance_km=1000)
        assert 0.025 < response["fuel_kg"] / prop.aircraft(name)["mtow"] < 0.12, name
        assert response["lower_kg"] < response["fuel_kg"] < response["upper_kg"]
        assert response["warnings"] == response["similar"] == []


@pytest.mark.parametrize(
    ("name", "mass_kg"), [("A320", 65_000), ("A321", 78_000), ("B738", 66_000), ("A333", 190_000)]
)
def test_an_hour_more_of_cruise_burns_what_openaps_own_fuel_flow_says(
    default_model, predict_one, name, mass_kg
):
    flight = {"aircraft_type": name, "takeoff_mass_kg": 1.07 * mass_kg}
    near, far = (
        predict_one(default_model, **flight, distance_km=km)["fuel_kg"] for km in (1000, 1800)
    )
    hourly_kg = 3600 * FuelFlow(name).enroute(mass=mass_kg, tas=450, alt=35_000)
    assert far - near == pytest.approx(hourly_kg, rel=0.12)


def test_the_envelopes_follow_the_physics(default_model):
    types = build_object_array(
        sorted(set(default_model.encoder.types) - {*SUBSTITUTE_TYPES, "E135", "E145"})
    )
    for distance_km in (200.0, 800.0, 2000.0):
        columns = {"aircraft_type": types, "distance_km": np.full(len(types), distance_km)}
        physics_kg = default_model.predict(TASK.request.build_batch(columns)).columns["fuel_kg"]
        typical_kg = compute_typical_fuel_kg(get_envelopes(types), columns["distance_km"])
        assert typical_kg == pytest.approx(physics_kg, rel=0.15)


def test_a_take_off_mass_and_the_payload_that_it_implies_agree(default_model, predict_one):
    by_payload = predict_one(default_model, **FLIGHT, payload_kg=15_000)["fuel_kg"]
    takeoff_kg = 42_600 + 15_000 + 4700 + by_payload - 230  # empty, unburnt, and less the taxi
    by_mass = predict_one(default_model, **FLIGHT, takeoff_mass_kg=float(takeoff_kg))["fuel_kg"]
    assert by_mass == pytest.approx(by_payload, rel=0.002)


@pytest.mark.parametrize(
    "extra_fields",
    [
        {"headwind_mps": 30},
        {"cruise_altitude_m": 6000},
        {"flight_time_min": 150},
        {"passengers": 186},
    ],
)
def test_adverse_conditions_raise_the_fuel(default_model, predict_one, extra_fields):
    assert (
        1.03
        < predict_one(default_model, **FLIGHT, **extra_fields)["fuel_kg"]
        / predict_one(default_model, **FLIGHT)["fuel_kg"]
        < 1.4
    )


def test_either_code_names_an_airport_and_gives_the_great_circle(default_model, predict_one):
    flight = {"aircraft_type": "B789", "headwind_mps": 0}
    iata = predict_one(default_model, **flight, origin="lhr", destination="JFK")["fuel_kg"]
    assert (
        iata == predict_one(default_model, **flight, origin="EGLL", destination="KJFK")["fuel_kg"]
    )
    assert iata == pytest.approx(
        predict_one(default_model, **flight, distance_km=5540)["fuel_kg"], rel=0.002
    )


def test_with_no_wind_given_the_westerlies_count(default_model, predict_one):
    west = predict_one(default_model, aircraft_type="B789", origin="LHR", destination="JFK")[
        "fuel_kg"
    ]
    east = predict_one(default_model, aircraft_type="B789", origin="JFK", destination="LHR")[
        "fuel_kg"
    ]
    assert 1.05 < west / east < 1.25


def test_a_substitute_type_gets_a_warning_and_widens_the_interval(default_model, predict_one):
    native, substituted = (
        predict_one(default_model, aircraft_type=t, distance_km=5000) for t in ("A333", "A330")
    )
    assert substituted["warnings"] == ["substitute_type"]
    assert substituted["upper_kg"] > native["upper_kg"]


@pytest.mark.parametrize(
    ("unusual", "code"),
    [
        ({"distance_km": 15_000}, "required_mass_above_limit"),
        ({"takeoff_mass_kg": 30_000}, "takeoff_mass_too_low"),
        ({"flight_time_min": 5}, "flight_time_mismatch"),
        ({"origin": "AMS", "destination": "LHR"}, "distance_mismatch"),
    ],
)
def test_an_implausible_flight_gets_a_warning(default_model, predict_one, unusual, code):
    assert code in predict_one(default_model, **FLIGHT | unusual)["warnings"]


@pytest.mark.parametrize(
    ("invalid", "field", "expected_text"),
    [
        ({"aircraft_type": "A32O"}, "aircraft_type", "A320"),
        ({"origin": "EGLQ", "destination": "AMS", "distance_km": None}, "origin", "close matches"),
        ({"origin": "AMS", "destination": "EHAM", "distance_km": None}, "distance_km", "the same"),
    ],
)
def test_an_unknown_name_is_rejected_by_field(
    default_model, predict_one, invalid, field, expected_text
):
    (error,) = predict_one(default_model, **FLIGHT | invalid)
    assert error.field == field
    assert expected_text in str(error.reason)


def test_every_unknown_airport_is_rejected_but_only_the_first_get_close_matches(default_model):
    codes = [f"EG{letter}{digit}" for letter in "BCHLNPTUVWX" for digit in range(10)]
    flights = [{"aircraft_type": "A320", "origin": code, "destination": "AMS"} for code in codes]
    rows, _ = read_records(flights, TASK.request)
    errors = default_model.validate_requests(rows)
    assert [error.value for error in errors] == codes
    assert sum("close matches" in str(error.reason) for error in errors) == MAX_SUGGESTED_NAMES


# Seymour, Held, Georges and Boulouchos (2020), to which no type's factor was fitted.
@pytest.mark.parametrize(
    ("name", "distance_km", "published_kg"),
    [
        ("CRJ9", 800, 2280),
        ("E145", 800, 1610),
        ("E75L", 800, 2210),
        ("A333", 7000, 49170),
        ("A359", 7000, 49120),
        ("A388", 7000, 101080),
        ("B772", 7000, 53890),
        ("B77L", 5000, 36760),
    ],
)
def test_regional_jets_and_wide_bodies_burn_what_is_published(
    default_model, predict_one, name, distance_km, published_kg
):
    response = predict_one(default_model, aircraft_type=name, distance_km=distance_km)
    assert response["fuel_kg"] == pytest.approx(published_kg, rel=0.09)


@pytest.mark.parametrize(
    ("newer", "older"), [("E290", "E190"), ("E295", "E195"), ("A21N", "A321"), ("A339", "A333")]
)
def test_a_type_with_new_engines_burns_less_than_its_predecessor(
    default_model, predict_one, newer, older
):
    new_kg, old_kg = (
        predict_one(default_model, **FLIGHT | {"aircraft_type": t})["fuel_kg"]
        for t in (newer, older)
    )
    assert 0.7 < new_kg / old_kg < 0.97
