import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from overflight.aviation.acoustics import doc29, single_event
from overflight.aviation.acoustics.anp import load_fleet


@pytest.mark.parametrize(
    ("metric", "thrust_lb", "expected"), [("sel", 4258, 81.54), ("epnl", 4500, 83.10)]
)
def test_the_737_on_approach_at_1500_ft_has_its_known_level(metric, thrust_lb, expected):
    npd = load_fleet()["B738"].npd[metric, "arrival"]
    assert doc29.interpolate_npd_db(*npd, np.array(thrust_lb), np.array(457.2)) == pytest.approx(
        expected, abs=0.01
    )


def test_npd_levels_are_bilinear_and_extend_beyond_the_table():
    rng = np.random.default_rng(0)
    npd = load_fleet()["A320"].npd["lamax", "departure"]
    power, distance_m = rng.uniform(5000, 30_000, 300), 10 ** rng.uniform(0.5, 4.7, 300)
    axes = npd.powers, np.log10(doc29.NPD_DISTANCES_M)
    oracle = RegularGridInterpolator(axes, npd.levels_db, bounds_error=False, fill_value=None)
    expected = oracle((power, np.log10(np.maximum(distance_m, 30))))
    assert doc29.interpolate_npd_db(*npd, power, distance_m) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("lateral_m", "elevation_deg", "expected"),
    [(500, 30, 0.477), (2000, -5, 10.857), (2000, 60, 0), (0, 0, 0)],
)
def test_lateral_attenuation_has_its_known_values(lateral_m, elevation_deg, expected):
    assert doc29.compute_lateral_attenuation_db(lateral_m, elevation_deg) == pytest.approx(
        expected, abs=0.001
    )


@pytest.mark.parametrize(
    ("mounting", "expected"), [("wing", 0.044), ("fuselage", -1.534), ("propeller", 0)]
)
def test_the_installation_effect_has_its_known_values(mounting, expected):
    effect_db = doc29.compute_installation_effect_db(
        np.array([30, 90]), np.array(doc29.MOUNTINGS[mounting])
    )
    assert effect_db == pytest.approx([expected, 0], abs=0.001)


@pytest.mark.parametrize("aircraft_type", ["B738", "CRJ9", "DH8D"])
def test_the_tabulated_level_is_the_sum_of_the_terms(aircraft_type):
    aircraft, distance_m = load_fleet()[aircraft_type], np.geomspace(300, 900, 99)
    type_index, departure, height_m, speed_mps, temperature_c = np.tile(
        [0, 1, 300, 70, 30], (99, 1)
    ).T
    events = single_event.SingleEvents(
        type_index, departure, distance_m, height_m, speed_mps, temperature_c
    )
    elevation_deg = np.degrees(np.arcsin(300 / distance_m))
    power = single_event.compute_typical_powers(aircraft, "departure")[
        single_event.HEIGHTS_M == 300
    ]
    expected = (
        doc29.interpolate_npd_db(*aircraft.npd["sel", "departure"], power, distance_m)
        + aircraft.offset_db["departure"]
        + doc29.compute_duration_correction_db(70)
        + doc29.compute_impedance_adjustment_db(30)
        + doc29.compute_installation_effect_db(elevation_deg, doc29.MOUNTINGS[aircraft.mounting])
        - doc29.compute_lateral_attenuation_db(np.sqrt(distance_m**2 - 300**2), elevation_deg)
    )
    tables = single_event.build_tables([aircraft_type], single_event.STANDARD_ABSORPTION)
    levels = single_event.compute_levels(tables, events, single_event.SEL)
    assert levels.total_db == pytest.approx(expected, abs=0.02)


def test_half_the_speed_adds_3_db_and_standard_air_under_0_1_db():
    assert doc29.compute_duration_correction_db(np.array(41.156)) == pytest.approx(3.01, abs=0.001)
    assert doc29.compute_impedance_adjustment_db(np.array(15.0)) == pytest.approx(0.074, abs=0.001)
