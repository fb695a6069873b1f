"""The congestion model's part of the training report."""

from dataclasses import replace
from typing import Any

import numpy as np

from overflight.reporting import charts, score_tables
from overflight.reporting.groups import Bar, build_group_charts, group_by_name
from overflight.reporting.importance import build_importance_section
from overflight.reporting.residuals import MAX_ROWS
from overflight.reporting.score_tables import MODEL, ScoreFormat, Scores
from overflight.reporting.sections import (
    Chart,
    Headline,
    ReportTable,
    Section,
    format_label,
    format_percent,
)
from overflight.schema.batch import Array, Mask, RecordBatch
from overflight.tasks.base import Task, TrainingResult
from overflight.tasks.congestion.evaluation import AGREEMENT, assign_reference_levels
from overflight.tasks.congestion.model import CongestionModel
from overflight.tasks.congestion.schema import INDICATORS, LABELS, REQUEST
from overflight.tasks.scoring import score_as_requests

SCORE_FORMATS = {
    AGREEMENT: ScoreFormat("Agreement with the clustering (accuracy)", "%", 1, best=max),
    "mae_levels": ScoreFormat("Mean error, in levels", decimals=3),
    "rmse_levels": ScoreFormat("RMSE, in levels", decimals=3),
    "max_error_levels": ScoreFormat("Largest error, in levels", decimals=0),
}
LEVEL_NAMES = [f"{level} {format_label(label)}" for level, label in enumerate(LABELS, 1)]
COLOURS = (charts.SKY, charts.GREEN, charts.ORANGE, charts.PURPLE)
SYMBOLS = ("triangle-up", "circle", "diamond", "square")
DECIMALS = {"proximity": 5}
AXIS_TITLES = {
    "flow": "Flow, aircraft in 15 min",
    "density": "Density, aircraft per 100 km",
    "saturation": "Saturation, flow over capacity",
    "proximity": "Proximity",
}


def build_report_sections(task: Task[CongestionModel], result: TrainingResult) -> list[Section]:
    """Return the sections on the stored model's levels, on agreement and on importance."""
    assert result.validation is not None
    model = task.load_model(result.validation.parameters)
    rows = _sample_rows(result.validation.test_rows, MAX_ROWS)
    _, reference = assign_reference_levels(model, rows)
    rows = model.capacities.fill_saturation(rows).replace(reference=reference)
    inputs = {name.capitalize(): (name,) for name in INDICATORS}

    def compute_losses(batch: RecordBatch) -> Array:
        return 100 * np.sign(abs(_predict_levels(model, batch) - batch["reference"]))

    return [
        _build_level_section(task.load_model(result.parameters), result.rows),
        _build_agreement_section(result.validation.evaluation.scores, model, rows),
        *build_importance_section(rows, inputs, compute_losses, "disagreement, percentage points"),
    ]


def _sample_rows(rows: RecordBatch, max_row_count: int) -> RecordBatch:
    return rows.take(charts.sample_indices(len(rows), max_row_count))


def _predict_levels(model: CongestionModel, rows: RecordBatch) -> Array:
    """Return levels from 0 to 3, or NaN for a rejected row."""
    return score_as_requests(model, REQUEST, rows).get_numeric_column("level") - 1


def _build_level_section(model: CongestionModel, rows: RecordBatch) -> Section:
    metadata = model.describe()
    rows = model.capacities.fill_saturation(_sample_rows(rows, charts.MAX_POINTS))
    rows = rows.replace(level=_predict_levels(model, rows))
    centres = [level["centre"] for level in metadata["levels"]]
    percentages = [format_percent(level["share"]) for level in metadata["levels"]]
    table_rows = [
        (name, percentage, *(f"{centre[key]:.{DECIMALS.get(key, 2)}f}" for key in INDICATORS))
        for name, percentage, centre in zip(LEVEL_NAMES, percentages, centres, strict=True)
    ]
    headers = ("Level", "Share of intervals", *(name.capitalize() for name in INDICATORS))
    parts: list[ReportTable | Chart] = [
        ReportTable("Each level's typical traffic", headers, table_rows),
        _build_cluster_chart(rows, centres, "flow", "density"),
        _build_cluster_chart(rows, centres, "saturation", "proximity"),
        _build_elbow_chart(metadata["elbow"]),
    ]
    text = (
        "The stored model sorts intervals into four clusters, from the quietest to the busiest. "
        "Levels are relative to this traffic: “severe” is the busiest kind of interval here, "
        "which need not be an overload."
    )
    headline = Headline(percentages[-1], "of intervals are at the top level")
    return Section("The four levels", text, parts, [headline])


def _build_cluster_chart(rows: RecordBatch, centres: list[Any], x: str, y: str) -> Chart:
    groups = (rows.take(rows["level"] == level) for level in range(len(LABELS)))
    traces = [
        charts.build_scatter(name, group[x], group[y], colour, symbol=symbol, size=6, opacity=0.75)
        for name, group, colour, symbol in zip(LEVEL_NAMES, groups, COLOURS, SYMBOLS, strict=True)
    ]
    xs, ys = ([centre[name] for centre in centres] for name in (x, y))
    markers = charts.build_scatter("Centre", xs, ys, charts.BLACK, symbol="x", size=10, opacity=1)
    return charts.build_chart(
        f"Levels by {x} and {y}",
        [*traces, markers | {"showlegend": False}],
        charts.build_axis(AXIS_TITLES[x]),
        charts.build_axis(AXIS_TITLES[y]),
        f"{len(rows):,} intervals are drawn. A cross marks each level's centre.",
    )


def _build_elbow_chart(elbow: dict[str, Any]) -> Chart:
    counts, errors, used = elbow["clusters"], elbow["mean_squared_error"], len(LABELS)
    ring = {"symbol": "circle-open", "size": 16, "opacity": 1, "line": {"width": 2}}
    chart = charts.build_chart(
        "The elbow: how many clusters the traffic has",
        [
            charts.build_line(
                "Spread within clusters", counts, errors, charts.BLUE, "lines+markers"
            ),
            charts.build_scatter("Used", [used], [errors[used - 1]], charts.VERMILION, **ring),
        ],
        charts.build_axis("Clusters", dtick=1),
        charts.build_axis("Mean squared distance", rangemode="tozero"),
        f"The curve bends most at {elbow['bend']} clusters. The model always uses {used}.",
    )
    return replace(chart, wide=True)


def _build_agreement_section(scores: Scores, model: CongestionModel, rows: RecordBatch) -> Section:
    levels = _predict_levels(model, rows)
    agrees, is_scored = levels == rows["reference"], ~np.isnan(levels)

    def build_bar(mask: Mask) -> Bar:
        return Bar(100 * agrees[mask].mean(), format_percent(agrees[mask].mean()))

    segments = group_by_name("segment", rows["segment"])
    reference, predicted = rows["reference"][is_scored], levels[is_scored].astype(int)
    parts: list[ReportTable | Chart] = [
        score_tables.build_score_table("On the later intervals", scores, SCORE_FORMATS),
        charts.build_confusion_chart(
            "Level errors", LEVEL_NAMES, reference, predicted, "The clustering's level"
        ),
        *build_group_charts([segments], build_bar, "Agreement, %", 100 * agrees.mean()),
    ]
    text = (
        "Congestion levels are not measured, so there is no truth to test against. These scores "
        "show only how well each method imitates the paper's clustering on later intervals. The "
        "default method is that clustering, except where more traffic would get a lower level, "
        "so it agrees almost by construction."
    )
    if len(rows) == MAX_ROWS:
        text += f" The charts use a random sample of {MAX_ROWS:,} intervals."
    agreement = SCORE_FORMATS[AGREEMENT].show(scores[MODEL][AGREEMENT])
    headline = Headline(agreement, "agreement with the clustering, not with a measurement")
    return Section("Agreement with the clustering", text, parts, [headline])
