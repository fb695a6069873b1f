"""Doc 29's effects of aircraft type and distance: the prior for states with few events or none."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from overflight.aviation.acoustics.anp import load_fleet
from overflight.aviation.acoustics.fields import METRICS, OPERATIONS
from overflight.aviation.acoustics.single_event import (
    GENERIC_TYPE,
    SingleEvents,
    SingleEventTables,
    build_tables,
    compute_levels,
)
from overflight.schema.batch import Array
from overflight.tasks.rules.features import DISTANCE_STEPS, STEP_EDGES_M
from overflight.tasks.rules.parameters import States

REFERENCE_DISTANCE_M = 600.0
ELEVATION_DEG = 45.0


@cache
def _load_tables() -> SingleEventTables:
    return build_tables(list(load_fleet()))


def compute_doc29_levels_db(metric: str, distances_m: Sequence[float]) -> dict[str, Array]:
    """Return the levels (operations, distances) of each aircraft type."""
    shape = len(load_fleet()), len(OPERATIONS), len(distances_m)
    types, operations, steps = np.indices(shape).reshape(3, -1)
    distance_m, missing = np.array(distances_m)[steps], np.full(len(steps), np.nan)
    height_m = distance_m * np.sin(np.radians(ELEVATION_DEG))
    events = SingleEvents(types, operations, distance_m, height_m, missing, missing)
    levels_db = compute_levels(_load_tables(), events, METRICS.index(metric)).total_db
    return dict(zip(load_fleet(), levels_db.reshape(shape), strict=True))


def compute_type_shifts_db(
    metric: str, type_counts: Mapping[str | None, int]
) -> dict[str, list[float]]:
    """Return each type's level minus that of the fleet `type_counts`: arrival, departure, mean."""
    levels_db = compute_doc29_levels_db(metric, [REFERENCE_DISTANCE_M])
    fleet = {name: count for name, count in type_counts.items() if name and name in levels_db}
    fleet = fleet or {GENERIC_TYPE: 1}
    mean_db = np.average([levels_db[name] for name in fleet], axis=0, weights=list(fleet.values()))
    shifts_db = {name: (level_db - mean_db).ravel() for name, level_db in levels_db.items()}
    return {name: [*db.tolist(), float(db.mean())] for name, db in shifts_db.items()}


def compute_prior_effects_db(
    metric: str, type_shifts_db: Mapping[str, list[float]], states: Mapping[str, States]
) -> dict[str, Array]:
    """Return the effects (states,) of `aircraft_type` and `distance`, if they are in `states`."""
    edges_m = np.array([STEP_EDGES_M[0] / 2, *STEP_EDGES_M, STEP_EDGES_M[-1] * 2])
    distances_m = [REFERENCE_DISTANCE_M, *np.sqrt(edges_m[:-1] * edges_m[1:])]
    levels_db = compute_doc29_levels_db(metric, distances_m)[GENERIC_TYPE].mean(axis=0)
    effects_db = {
        "aircraft_type": {name: shifts_db[-1] for name, shifts_db in type_shifts_db.items()},
        "distance": dict(zip(DISTANCE_STEPS, levels_db[1:] - levels_db[0], strict=True)),
    }
    return {
        name: np.array([by_state.get(state, 0.0) if state else 0.0 for state in states[name]])
        for name, by_state in effects_db.items()
        if name in states
    }
