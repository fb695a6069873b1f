"""The `indicators` and `levels` operations: one table, without and with the model's levels."""

from dataclasses import replace

import numpy as np

from overflight.errors import Message
from overflight.schema.batch import RecordBatch, build_object_array
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.validation import summarize_row_errors
from overflight.tasks.base import OperationResult
from overflight.tasks.congestion import schema
from overflight.tasks.congestion.model import CongestionModel
from overflight.tasks.congestion.operations import tables
from overflight.tasks.congestion.operations.alerts import add_alerts
from overflight.tasks.congestion.operations.indicators.measurement import measure_traffic
from overflight.tasks.congestion.uncertainty import ASSUMED_CAPACITY, ESTIMATED_CAPACITY
from overflight.tasks.scoring import score_as_requests

RESULT = Schema(
    (
        *(schema.SEGMENT, schema.TIME, replace(schema.FLOW, field_type=FieldType.INTEGER)),
        *(schema.DENSITY, schema.SATURATION, schema.PROXIMITY, schema.LEVEL, schema.LABEL),
        FieldSpec("entries", FieldType.INTEGER, "Aircraft that entered the segment"),
        FieldSpec("peak_occupancy", FieldType.INTEGER, "The most aircraft on the segment at once"),
        *(schema.CAPACITY, schema.CAPACITY_BASIS),
        FieldSpec("alert", FieldType.TEXT, "peak, sustained or none; empty if unknown"),
        FieldSpec("coverage", FieldType.NUMBER, "The fraction of the interval with reception"),
        FieldSpec("status", FieldType.TEXT, "covered, partial or unknown"),
    )
)
_ROW_WARNING = "{count} of {total} rows: {reason}"


def run_indicators(context: tables.Context) -> OperationResult:
    """Return the indicators of each segment and interval. This loads no model."""
    segments, tracks = tables.get_segments(context), tables.prepare_tracks(context)
    traffic = measure_traffic(tracks.positions, segments, context.progress)
    return tables.build_result(add_alerts(traffic, context.options), RESULT, tracks, traffic)


def run_levels(context: tables.Context) -> OperationResult:
    """Return the indicators and the congestion level of each segment and interval."""
    segments, tracks = tables.get_segments(context), tables.prepare_tracks(context)
    traffic = measure_traffic(tracks.positions, segments, context.progress)
    rows, warnings = add_levels(add_alerts(traffic, context.options), context.load_model())
    return tables.build_result(rows, RESULT, tracks, traffic, warnings)


def add_levels(rows: RecordBatch, model: CongestionModel) -> tuple[RecordBatch, list[Message]]:
    """Return `rows` with a capacity, and a level where the indicators are known; and warnings."""
    capacity, codes = model.capacities.resolve_capacities(rows)
    basis = np.where(rows.is_present("capacity"), schema.DECLARED, model.capacities.bases[codes])
    rows = rows.replace(saturation=rows["flow"] / capacity, capacity=capacity, capacity_basis=basis)
    # Rounded before scoring, so that `predict` on the written result gives the same levels.
    rows = tables.round_columns(rows, schema.REQUEST)
    is_known = rows.is_present("density")
    result = score_as_requests(model, schema.REQUEST, rows.take(is_known))
    level = np.full(len(rows), np.nan)
    level[is_known] = result.get_numeric_column("level")
    label = build_object_array([None, *schema.LABELS])[np.nan_to_num(level).astype(int)]

    masks = {
        ESTIMATED_CAPACITY: basis == schema.ESTIMATED,
        ASSUMED_CAPACITY: basis == schema.ASSUMED,
        **result.prediction.warnings,
    }
    counts = [(warning.code, warning, int(mask.sum())) for warning, mask in masks.items()]
    counts += [("rejected_rows", *item) for item in summarize_row_errors(result.row_errors).items()]
    warnings = [
        Message(code, _ROW_WARNING, count=count, total=len(rows), reason=reason)
        for code, reason, count in counts
        if count
    ]
    return rows.replace(level=level, label=label), warnings
