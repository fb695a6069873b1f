"""Rows that are well formed, but cannot be used."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from overflight.aviation.performance.routes import AIRPORT_FIELDS, AirportIndex, load_world_airports
from overflight.errors import Message
from overflight.formats.plausibility import find_outliers
from overflight.schema.batch import RecordBatch
from overflight.schema.validation import RowError, build_row_errors, compute_valid_mask
from overflight.tasks.fuel.schema import DISTANCE, TRAINING

DISTANCE_REQUIRED = Message(
    "distance_required", "is required where the airports are the same, or one has no known position"
)


def find_invalid_training_rows(rows: RecordBatch, options: Mapping[str, Any]) -> list[RowError]:
    """Return an error for each row with no distance, and for outliers among stored outcomes.

    A row with distance_km may name any airfield, which the model then learns as a category.
    """
    errors = find_missing_distances(load_world_airports(), rows)
    return errors + find_outliers(TRAINING, rows, errors)


def find_missing_distances(airports: AirportIndex, rows: RecordBatch) -> list[RowError]:
    """Return an error for each row that has no distance_km, and airports that do not give one."""
    if not np.count_nonzero(is_missing := np.isnan(rows["distance_km"])):
        return []
    errors = [e for field in AIRPORT_FIELDS for e in airports.find_unknown_airports(rows, field)]
    has_route_km = airports.compute_route_km(*airports.find_indices(rows)) >= DISTANCE.minimum
    is_missing &= ~has_route_km & compute_valid_mask(len(rows), errors)
    return errors + build_row_errors(is_missing, rows, "distance_km", DISTANCE_REQUIRED)
