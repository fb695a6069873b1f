"""The commands and routes that take tracks and route segments."""

from functools import partial

from overflight.tasks.base import Operation
from overflight.tasks.congestion.model import CongestionModel
from overflight.tasks.congestion.operations import alerts, flights, levels, look_ahead, tables

_build_operation = partial(
    Operation[CongestionModel], inputs=tables.INPUTS, build_example=tables.build_example
)

OPERATIONS = (
    _build_operation(
        "indicators",
        "/v1/congestion/indicators",
        "Measure each segment's traffic in every 15 minutes of some tracks.",
        levels.run_indicators,
        options=alerts.OPTIONS,
    ),
    _build_operation(
        "levels",
        "/v1/congestion/tracks",
        "Measure each segment's traffic, and give it a congestion level.",
        levels.run_levels,
        options=alerts.OPTIONS,
    ),
    _build_operation(
        "alerts",
        "/v1/congestion/alerts",
        "List peak and sustained alerts against the segments' declared capacities.",
        alerts.run_alerts,
        options=alerts.OPTIONS,
    ),
    _build_operation(
        "flights",
        "/v1/congestion/flights",
        "List the flights counted in a segment's flow, entries and peak occupancy.",
        flights.run_flights,
        options=flights.OPTIONS,
    ),
    _build_operation(
        "look-ahead",
        "/v1/congestion/look-ahead",
        "Forecast each segment's flow and level in the next interval, from the airborne aircraft.",
        look_ahead.run_look_ahead,
        options=look_ahead.OPTIONS,
    ),
)
