import numpy as np
import pytest

from overflight.formats.json_codec import read_records
from overflight.tasks.rules import TASK
from overflight.tasks.rules.config import BANDS
from overflight.tasks.rules.features import encode_bands, get_attribute_values, get_rule_value


def get_value(name, **request):
    return get_attribute_values(read_records([request], TASK.request)[0], name)[0]


@pytest.mark.parametrize(
    ("speed", "direction", "wind"),
    [
        (0.2, 90, "calm"),
        (0.3, 360, "N1"),
        (3.3, 337.5, "N2"),
        (3.4, 22.5, "NE3"),
        (3.4, 337.4, "NW3"),
        (40, 225, "SW12"),
        (6, None, "force 4"),
        (None, 90, None),
    ],
)
def test_wind_is_a_direction_and_a_beaufort_force(speed, direction, wind):
    assert get_value("wind", wind_speed_mps=speed, wind_direction_deg=direction) == wind


def test_bins_include_their_upper_edges():
    temperatures = [get_value("temperature", temperature_c=c) for c in (0, 0.1, 15, 28, 28.1, None)]
    assert temperatures == ["below", "low", "low", "mild", "high", None]
    steps = [get_value("distance", distance_m=m) for m in (1, 1000, 1001, 2000, 3000, 3001, 50_000)]
    distances = ["very_near", "very_near", "near", "near", "middle", "far", "far"]
    assert [get_rule_value("distance", step) for step in steps] == distances
    assert [BANDS[c] for c in encode_bands(np.array([65.1, 75, 75.1, 95, 95.1]))] == list("AABEF")
