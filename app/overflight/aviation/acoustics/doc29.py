"""The terms of a single event's level in ECAC Doc 29, as pure functions on arrays.

    level = NPD + impedance + duration + installation - lateral

ECAC, "Report on Standard Method of Computing Noise Contours around Civil Airports", volume 2.
A noise-power-distance (NPD) table holds for a straight, infinite path overhead at 160 kt.
LAmax has no duration term. Arguments broadcast against each other.
"""

import numpy as np

from overflight.schema.batch import Array
from overflight.schema.units import FOOT_M, KNOT_MPS

NPD_DISTANCES_M = FOOT_M * np.array([200, 400, 630, 1000, 2000, 4000, 6300, 10000, 16000, 25000])
MIN_DISTANCE_M = 30.0
REFERENCE_SPEED_MPS = 160 * KNOT_MPS
SEA_LEVEL_PRESSURE_KPA = 101.325
# The coefficients (a, b, c) of the installation effect, by engine mounting.
MOUNTINGS = {
    "wing": (0.0039, 0.062, 0.8786),
    "fuselage": (0.1225, 0.329, 1.0),
    "propeller": (1.0, 0.0, 1.0),
}


def locate_intervals(knots: Array, values: Array) -> tuple[Array, Array]:
    """Return each value's interval among up to 256 ascending `knots`, and its fraction of it.

    Outside the knots it is the nearest interval, with a fraction below 0 or above 1.
    """
    # With so few knots, counting them is quicker than a search.
    is_beyond = np.less.outer(knots[1:-1], values).view(np.uint8)
    lower = np.add.reduce(is_beyond, dtype=np.uint8).astype(np.intp)
    start = knots[lower]
    return lower, (values - start) / (knots[lower + 1] - start)


def interpolate_npd_db(powers: Array, levels_db: Array, power: Array, distance_m: Array) -> Array:
    """Return the level from one NPD table: `powers` (p,), ascending, and `levels_db` (p, 10).

    It is linear in power and in log10(distance), and is extrapolated outside the table.
    """
    row, power_fraction = locate_intervals(powers, power)
    column, distance_fraction = locate_intervals(
        np.log10(NPD_DISTANCES_M), np.log10(np.maximum(distance_m, MIN_DISTANCE_M))
    )
    lower_db, upper_db = (
        levels_db[i, column] * (1 - distance_fraction)
        + levels_db[i, column + 1] * distance_fraction
        for i in (row, row + 1)
    )
    return lower_db + power_fraction * (upper_db - lower_db)


def compute_duration_correction_db(speed_mps: Array) -> Array:
    """Return the correction of an exposure level for a ground speed other than 160 kt."""
    return 10 * np.log10(REFERENCE_SPEED_MPS / speed_mps)


def compute_lateral_attenuation_db(lateral_m: Array, elevation_deg: Array) -> Array:
    """Return the ground attenuation at a low elevation angle. It is to be subtracted."""
    angle = np.maximum(elevation_deg, 0.0)
    by_angle = 1.137 - 0.0229 * angle + 9.72 * np.exp(-0.142 * angle)
    return compute_lateral_distance_factor(lateral_m) * np.where(angle > 50, 0.0, by_angle)


def compute_lateral_distance_factor(lateral_m: Array) -> Array:
    """Return the fraction of the long-range lateral attenuation that applies: 1 from 914 m."""
    return np.minimum(1.089 * (1 - np.exp(-0.00274 * lateral_m)), 1.0)


def compute_installation_effect_db(depression_deg: Array, coefficients: Array) -> Array:
    """Return the airframe's shielding and reflection, for `coefficients` (3, ...) of a mounting."""
    a, b, c = coefficients
    sin2 = np.sin(np.radians(np.maximum(depression_deg, 0.0))) ** 2
    cos2 = 1 - sin2
    sin2_doubled = 4 * sin2 * cos2
    return 10 * (b * np.log10(a * cos2 + sin2) - np.log10(1 + (c - 1) * sin2_doubled))


def compute_impedance_adjustment_db(
    temperature_c: Array, pressure_kpa: Array | float = SEA_LEVEL_PRESSURE_KPA
) -> Array:
    """Return the adjustment for the air's acoustic impedance, relative to the NPD atmosphere."""
    impedance_ratio = 416.86 / 409.81 * pressure_kpa / SEA_LEVEL_PRESSURE_KPA
    return 5 * np.log10(impedance_ratio**2 * 288.15 / (temperature_c + 273.15))
