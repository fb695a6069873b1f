"""Simulated training rows, for the sample file and the default model."""

import numpy as np

from overflight.aviation.tracks.simulation import MIDNIGHT, generate_segments, generate_tracks
from overflight.schema.batch import RecordBatch
from overflight.tasks.congestion.operations.indicators.measurement import COVERED, measure_traffic
from overflight.tasks.congestion.operations.tables import round_columns
from overflight.tasks.congestion.schema import DECLARED, TRAINING


def generate_training_rows(seed: int) -> RecordBatch:
    """Return the indicators of two simulated days, measured in the same way as real tracks."""
    positions = generate_tracks(seed, hours=48, step_s=60, start=MIDNIGHT)
    rows = measure_traffic(positions, generate_segments()).to_rows()
    rows = rows.take(rows["status"] == COVERED)
    rows = rows.replace(capacity_basis=np.full(len(rows), DECLARED, dtype=object))
    return TRAINING.build_batch(round_columns(rows, TRAINING).columns)
