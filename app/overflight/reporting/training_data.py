"""The report's section on the training data: its split, its columns and the excluded rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from overflight.reporting import charts
from overflight.reporting.sections import Chart, Headline, ReportTable, Section, format_percent
from overflight.schema.batch import Array, RecordBatch, is_present
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.timestamps import DAY_S, HOUR_S, compute_local_seconds, find_modal_offset

MAX_REASON_COUNT = 20
_BIN_WIDTHS_S = np.array([HOUR_S, 6 * HOUR_S, *(DAY_S * np.array([1, 7, 30, 365, 3650]))])
_MAX_BIN_COUNT = 150


def build_data_section(
    schema: Schema,
    rows: RecordBatch,
    train_rows: RecordBatch,
    test_rows: RecordBatch,
    excluded_counts: Mapping[str, int],
) -> Section:
    """Return the section on `rows`. `excluded_counts` has the excluded rows' count by reason."""
    excluded_count = sum(excluded_counts.values())
    text = (
        f"Of {len(rows) + excluded_count:,} rows, {len(rows):,} could be used. For this report, a "
        f"model was fitted to the earlier {len(train_rows):,} and tested on the later "
        f"{len(test_rows):,}, which it had not seen. The stored model was then fitted to both."
    )
    parts: list[ReportTable | Chart] = []
    if excluded_counts:
        parts.append(_build_exclusion_table(excluded_counts))
    if "time" in rows and rows.is_present("time").any():
        offset_s = find_modal_offset(rows)
        parts.append(_build_timeline(train_rows, test_rows, offset_s))
        rows = rows.replace(time=compute_local_seconds(rows, offset_s))
    else:
        text += " The rows have no times, so their order in the file stands for time."
    headline = Headline(f"{len(rows):,}", f"rows used, and {excluded_count:,} excluded")
    return Section("The data", text, [*parts, _build_column_table(schema, rows)], [headline])


def _build_exclusion_table(counts: Mapping[str, int]) -> ReportTable:
    table_rows = [(reason, f"{count:,}") for reason, count in counts.items()][:MAX_REASON_COUNT]
    if other_counts := list(counts.values())[MAX_REASON_COUNT:]:
        table_rows.append((f"{len(other_counts):,} other reasons", f"{sum(other_counts):,}"))
    return ReportTable("Excluded rows", ("Reason", "Rows"), table_rows)


def _build_timeline(train_rows: RecordBatch, test_rows: RecordBatch, offset_s: float) -> Chart:
    train_s, test_s = (compute_local_seconds(rows, offset_s) for rows in (train_rows, test_rows))
    times_s = np.append(train_s, test_s)
    first_s, last_s = np.nanmin(times_s), np.nanmax(times_s)
    width_s = _BIN_WIDTHS_S[_BIN_WIDTHS_S.searchsorted((last_s - first_s) / _MAX_BIN_COUNT)]
    edges_s = np.arange(first_s // width_s, last_s // width_s + 2) * width_s
    centres = charts.format_axis_times(edges_s[:-1] + width_s / 2)
    traces = [
        charts.build_bars(name, centres, np.histogram(times[is_present(times)], edges_s)[0], colour)
        for name, times, colour in (
            ("Train rows", train_s, charts.GREY),
            ("Test rows", test_s, charts.BLUE),
        )
    ]
    axes = charts.build_time_axis(), charts.build_axis("Rows")
    chart = charts.build_chart("Rows over time", traces, *axes)
    return replace(chart, layout=chart.layout | {"barmode": "stack"}, wide=True, height_px=220)


def _build_column_table(schema: Schema, rows: RecordBatch) -> ReportTable:
    table_rows, absent_names = [], []
    for field in schema.fields:
        if len(values := rows[field.name][rows.is_present(field.name)]):
            fraction = format_percent(len(values) / len(rows))
            table_rows.append((field.name, fraction, _describe_values(field, values)))
        else:
            absent_names.append(field.name)
    note = f"Not in the data: {', '.join(absent_names)}." if absent_names else ""
    return ReportTable("The columns", ("Column", "Filled in", "Values"), table_rows, note)


def _describe_values(field: FieldSpec, values: Array) -> str:
    if values.dtype == object:
        return f"{len(set(values.tolist())):,} distinct"
    bounds = np.array([values.min(), values.max()])
    if field.field_type is FieldType.TIME:
        return " to ".join(time[:10] for time in charts.format_axis_times(bounds))
    lower, upper = (f"{bound:,.0f}" if abs(bound) >= 1000 else f"{bound:.4g}" for bound in bounds)
    return f"{lower} to {upper} {field.unit}".strip()
