"""The labels and groupings of noise events, which the noise and rules reports share."""

from overflight.reporting.groups import Grouping, group_by_band, group_by_name
from overflight.schema.batch import RecordBatch

METRIC_NAMES = {"epnl": "EPNL", "sel": "SEL", "lamax": "LAmax"}
INPUTS = {
    "Aircraft type": ("aircraft_type",),
    "Arrival or departure": ("operation",),
    "Distance and height": ("distance_m", "height_m"),
    "Monitor": ("monitor",),
    "Speed": ("speed_mps",),
    "Wind": ("wind_speed_mps", "wind_direction_deg"),
    "Temperature": ("temperature_c",),
    "Rain": ("rain",),
    "Runway": ("runway",),
    "Airline": ("airline",),
    "Time": ("time",),
}
MAX_MONITOR_COUNT = 30


def build_groupings(rows: RecordBatch) -> list[Grouping]:
    """Return the groupings of the events `rows` that the charts show."""
    return [
        group_by_name("aircraft type", rows["aircraft_type"]),
        group_by_name("monitor", rows["monitor"], MAX_MONITOR_COUNT),
        group_by_name("operation", rows["operation"]),
        group_by_band("distance", rows["distance_m"], (500, 1000, 2000, 3000), "m"),
    ]
