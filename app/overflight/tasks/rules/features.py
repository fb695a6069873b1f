"""An event's categorical attributes and noise band, and their integer codes."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from overflight.schema.batch import (
    Array,
    RecordBatch,
    build_category_index,
    build_object_array,
    encode_categories,
)
from overflight.schema.timestamps import HOUR_S, compute_local_seconds
from overflight.tasks.rules.config import BAND_SCALE

# The paper's attributes, which are the network's features. Each may depend on those before it.
RULE_ATTRIBUTES = ("operation", "monitor", "distance", "aircraft_type", "wind", "temperature")
# No rule has these, but they can be children of the band in the network.
CHILD_ATTRIBUTES = ("hour", "airline", "runway", "rain")
FLIGHT_ATTRIBUTES = ("operation", "monitor", "aircraft_type")

DISTANCES, DISTANCE_EDGES_M = ("very_near", "near", "middle", "far"), (1000, 2000, 3000)
TEMPERATURES, TEMPERATURE_EDGES_C = ("below", "low", "mild", "high"), (0, 15, 28)
HOURS = tuple(f"{hour:02}" for hour in range(24))

# The network's distance steps are nested in the rules' distance bins.
STEP_EDGES_M = (160, 250, 350, 500, 700, 1000, 1400, 2000, 2500, 3000, 4000, 6000)
DISTANCE_STEPS = (*(f"up to {edge_m} m" for edge_m in STEP_EDGES_M), f"over {STEP_EDGES_M[-1]} m")
_DISTANCE_BY_STEP = {
    step: DISTANCES[bisect_left(DISTANCE_EDGES_M, edge_m)]
    for step, edge_m in zip(DISTANCE_STEPS, (*STEP_EDGES_M, np.inf), strict=True)
}

# The lower bounds of Beaufort forces 1 to 12. NaN sorts after infinity, into the last bin.
_BEAUFORT_MPS = np.array([0.3, 1.6, 3.4, 5.5, 8, 10.8, 13.9, 17.2, 20.8, 24.5, 28.5, 32.7, np.inf])
_DIRECTIONS = ("N", "NE", "E", "SE", "S", "SW", "W", "NW", "N", "force ")  # the last is missing
_WINDS = (  # (forces, directions), flattened
    *["calm"] * len(_DIRECTIONS),
    *(f"{direction}{force}" for force in range(1, 13) for direction in _DIRECTIONS),
    *[None] * len(_DIRECTIONS),
)


class Binning(NamedTuple):
    """An attribute that is computed from numbers. The others are text columns."""

    column: str  # the attribute is missing if this is
    values: tuple[str | None, ...]  # None is missing
    encode_rows: Callable[[RecordBatch], Array]  # returns indices into `values`


def _build_binning(column: str, upper_edges: Sequence[float], values: Sequence[str]) -> Binning:
    edges = np.array([*upper_edges, np.inf])  # inclusive; NaN sorts last
    return Binning(column, (*values, None), lambda rows: edges.searchsorted(rows[column]))


def _encode_winds(rows: RecordBatch) -> Array:
    forces = _BEAUFORT_MPS.searchsorted(rows["wind_speed_mps"], side="right")
    directions = np.fmin((rows["wind_direction_deg"] + 22.5) / 45, len(_DIRECTIONS) - 1)
    return forces * len(_DIRECTIONS) + directions.astype(np.intp)


BINNINGS = {
    "distance": _build_binning("distance_m", STEP_EDGES_M, DISTANCE_STEPS),
    "wind": Binning("wind_speed_mps", _WINDS, _encode_winds),
    "temperature": _build_binning("temperature_c", TEMPERATURE_EDGES_C, TEMPERATURES),
    "hour": Binning("hour", (*HOURS, None), lambda rows: np.fmin(rows["hour"], 24).astype(np.intp)),
    "rain": _build_binning("rain", (0,), ("dry", "raining")),
}


class AttributeEncoder:
    """Codes one attribute of requests once, so that every later step is an array look-up.

    The codes are its bins, or else the `known_values`. If there are none, every value is unknown.
    """

    def __init__(self, name: str, known_values: Collection[str | None]) -> None:
        self._column = BINNINGS[name].column if name in BINNINGS else name
        self._binning = BINNINGS.get(name) if known_values else None
        self._values = self._binning.values if self._binning else tuple({None, *known_values})
        self._category_index = build_category_index(self._values)

    def encode_rows(self, rows: RecordBatch) -> Array:
        """Return the codes (rows,), with -1 for an unknown value."""
        if self._binning:
            return self._binning.encode_rows(rows)
        if len(self._values) == 1:
            return -rows.is_present(self._column).astype(np.intp)
        return encode_categories(rows[self._column], self._category_index)

    def build_lookup(self, get_entry: Callable[[Any], Any], default: Any) -> Array:
        """Return `get_entry(value)` indexed by code, including None, with `default` at code -1."""
        return np.array([*map(get_entry, self._values), default])


def encode_bands(levels_db: Array) -> Array:
    """Return each level's index into `BANDS`. A band includes its upper edge."""
    return BAND_SCALE.edges.searchsorted(levels_db)


def add_local_hour(rows: RecordBatch, utc_offset_s: float) -> RecordBatch:
    """Return `rows` with the column `hour`, from 0 to 23."""
    hours = np.floor(compute_local_seconds(rows, utc_offset_s) / HOUR_S)
    return rows.replace(hour=hours - 24 * np.floor(hours / 24))  # `%` is much slower on floats


def get_attribute_values(rows: RecordBatch, name: str) -> Array:
    """Return the values (rows,) of the attribute `name`, with None where it is missing."""
    if binning := BINNINGS.get(name):
        return build_object_array(binning.values)[binning.encode_rows(rows)]
    return rows[name]


def get_rule_value(name: str, value: str | None) -> str | None:
    """Return the rules' value for one of the network's. They differ only for the distance."""
    return _DISTANCE_BY_STEP[value] if value and name == "distance" else value


def find_substitutes(name: str, seen_values: Collection[str]) -> dict[str, str]:
    """Return the most similar seen value for each unseen bin of the attribute `name`."""
    values = [value for value in BINNINGS[name].values if value] if name in BINNINGS else []
    if name == "wind":
        forces = {
            wind: f"force {wind.lstrip('NESW')}" for wind in values if wind not in seen_values
        }
        return {wind: force for wind, force in forces.items() if force in seen_values}
    seen_indices = [index for index, value in enumerate(values) if value in seen_values]
    return {
        value: values[min(seen_indices, key=lambda seen_index: abs(seen_index - index))]
        for index, value in enumerate(values)
        if seen_indices and value not in seen_values
    }
