"""The noise model's sections of the training report."""

from dataclasses import replace
from functools import partial

import numpy as np

from overflight.aviation.acoustics.fields import METRICS, OPERATIONS, REQUEST
from overflight.reporting import charts, score_tables
from overflight.reporting.noise_events import INPUTS, METRIC_NAMES, build_groupings
from overflight.reporting.residuals import (
    Estimates,
    Quantity,
    build_coverage_headline,
    build_regression_sections,
)
from overflight.reporting.score_tables import MODEL, ScoreFormat, Scores
from overflight.reporting.sections import Chart, Headline, ReportTable, Section, format_label
from overflight.schema.batch import Mask, RecordBatch, build_object_array
from overflight.schema.timestamps import compute_local_seconds
from overflight.tasks.base import Task, TrainingResult
from overflight.tasks.noise.evaluation import WITHIN_DB, ablate_candidates, score_metric
from overflight.tasks.noise.model import NoiseModel
from overflight.tasks.noise.parameters import NoiseParameters

SCORE_FORMATS = {
    "rmse_db": ScoreFormat("Typical error (RMSE)", "dB"),
    "bias_db": ScoreFormat(
        "Bias: predicted less measured", "dB", best=score_tables.find_nearest_zero
    ),
    **{
        f"within_{limit}_db": score_tables.build_fraction_format(f"Within {limit} dB")
        for limit in WITHIN_DB
    },
    "coverage": score_tables.COVERAGE,
}
INPUT_GROUPS = INPUTS | {"Route": ("route",), "Maximum take-off weight": ("mtow_kg",)}
MIN_METRIC_FRACTION = 0.02  # of the test events
SECOND_METRIC_RATIO = 1.25
MAX_LISTED_OUTLIERS = 200
OUTLIER_FIELDS = ("monitor", "aircraft_type", "operation", "distance_m", "height_m")
CHARTED_TYPES = ("B744", "B77W", "B738", "A20N", "E190")


def build_report_sections(task: Task[NoiseModel], result: TrainingResult) -> list[Section]:
    """Return the accuracy, residual, ensemble and outlier sections, or those of the physics."""
    if (validation := result.validation) is None:
        return [_build_physics_section(task.load_model(result.parameters))]
    scores = {metric: _select_scores(metric, validation.evaluation.scores) for metric in METRICS}
    test_rows, model = validation.test_rows, task.load_model(validation.parameters)
    masks = {m: test_rows.is_present(f"{m}_db") for m in METRICS if MODEL in scores[m]}
    metrics = _select_metrics(masks)
    sections = [_build_accuracy_section({metric: scores[metric] for metric in (*metrics, *masks)})]
    for metric in metrics:
        rows, estimate = test_rows.take(masks[metric]), partial(_estimate_levels, model, metric)
        suffix = f" ({METRIC_NAMES[metric]})" if len(metrics) > 1 else ""
        details = build_regression_sections(rows, estimate, build_groupings, INPUT_GROUPS)
        sections += [replace(section, title=section.title + suffix) for section in details]
    sections += _build_ensemble_sections(validation.parameters, test_rows, list(masks))
    return sections + _build_outlier_sections(result.parameters, result.rows)


def _select_metrics(masks: dict[str, Mask]) -> list[str]:
    """Return the first metric that is not rare and, as few monitors give EPNL, a commoner one."""
    fractions = {metric: float(mask.mean()) for metric, mask in masks.items()}
    first = max(fractions, key=lambda metric: min(fractions[metric], MIN_METRIC_FRACTION))
    commonest = max(fractions, key=fractions.__getitem__)
    is_commoner = fractions[commonest] > SECOND_METRIC_RATIO * fractions[first]
    return [first, commonest] if is_commoner else [first]


def _select_scores(metric: str, scores: Scores) -> Scores:
    prefix = f"{metric}_"
    selected = {
        name: {key.removeprefix(prefix): values[key] for key in values if key.startswith(prefix)}
        for name, values in scores.items()
    }
    return {name: values for name, values in selected.items() if values}


def _estimate_levels(model: NoiseModel, metric: str, rows: RecordBatch) -> Estimates:
    result = score_metric(model, rows, metric)
    levels_db = map(result.get_numeric_column, ("level_db", "lower_db", "upper_db"))
    return Estimates(Quantity(METRIC_NAMES[metric], "dB"), rows[f"{metric}_db"], *levels_db)


def _build_accuracy_section(scores_by_metric: dict[str, Scores]) -> Section:
    """The first metric is the one in the headlines and the charts."""
    metric, scores = next(iter(scores_by_metric.items()))
    name, rmse = METRIC_NAMES[metric], SCORE_FORMATS["rmse_db"]
    text = (
        "The model and the baselines predicted the same later events. The group mean is the "
        "earlier events' mean level for the same monitor, operation and type. Gradient boosting is "
        "a general-purpose estimator, given the same columns. "
    )
    if "Doc 29" in scores:
        text += "Doc 29 is the standard's noise curves at the closest approach, with no correction."
    else:
        text += "Doc 29 cannot be compared: it needs each event's distance and height."
    percentages = {
        score_tables.format_baseline_name(baseline): [
            100 * values[f"within_{limit}_db"] for limit in WITHIN_DB
        ]
        for baseline, values in scores.items()
    }
    parts: list[ReportTable | Chart] = [
        score_tables.build_score_chart(f"Error in {name}", scores, "rmse_db", rmse),
        charts.build_chart(
            f"Events whose {name} was within 1, 2, 3 and 4 dB",
            charts.build_lines([f"{n} dB" for n in WITHIN_DB], percentages, "lines+markers"),
            charts.build_axis(type="category"),
            charts.build_axis("Events, %", range=[0, 103]),
        ),
        *(
            score_tables.build_score_table(METRIC_NAMES[metric], values, SCORE_FORMATS)
            for metric, values in scores_by_metric.items()
        ),
    ]
    headlines = [
        Headline(rmse.show(scores[MODEL]["rmse_db"]), f"typical error (RMSE) in {name}"),
        *score_tables.compare_with_baselines(scores, "rmse_db"),
        build_coverage_headline(scores[MODEL]["coverage"]),
    ]
    return Section("How accurate it is", text, parts, headlines)


def _build_ensemble_sections(
    parameters: NoiseParameters, rows: RecordBatch, metrics: list[str]
) -> list[Section]:
    headers = ("Member", "Weight", "RMSE alone, dB", "RMSE without it, dB")
    tables = []
    for metric in metrics:
        cells = [
            [format_label(name).capitalize(), *(_format_cell(x, "z.2f") for x in values)]
            for name, values in ablate_candidates(parameters, rows, metric).items()
        ]
        if cells:
            tables.append(ReportTable(f"Members for {METRIC_NAMES[metric]}", headers, cells))
    text = (
        "Each member is Doc 29 with a correction. The weights come from rolling folds of the "
        "earlier events, and the errors are on the later events. Without a member, its weight goes "
        "to the random effects."
    )
    return [Section("What each member contributes", text, tables)] if tables else []


def _build_outlier_sections(parameters: NoiseParameters, rows: RecordBatch) -> list[Section]:
    correction = parameters.learned.correction if parameters.learned else None
    if not (correction and correction.kind == "blend" and len(correction.outlier_rows)):
        return []
    rows = rows.take(correction.outlier_rows[:MAX_LISTED_OUTLIERS])
    names = [
        n for n in (*OUTLIER_FIELDS, *(f"{m}_db" for m in METRICS)) if rows.is_present(n).any()
    ]
    times = compute_local_seconds(rows).astype("datetime64[s]").tolist()
    cells = [
        [str(time or ""), *(_format_cell(rows[name][index], "g") for name in names)]
        for index, time in enumerate(times)
    ]
    text = (
        f"{len(correction.outlier_rows):,} training events have a level far from that of similar "
        "events, and were given almost no weight. Typical causes are another source of noise, the "
        "wrong flight and a wrong altitude."
    )
    table = ReportTable(f"The {len(rows)} furthest", ["time", *names], cells)
    return [Section("Down-weighted events", text, [table])]


def _format_cell(value: str | float | None, number_format: str) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None or np.isnan(value) else format(value, number_format)


def _build_physics_section(model: NoiseModel) -> Section:
    text = (
        "Levels come from the noise-power-distance curves of ECAC Doc 29, with the figures of the "
        "Aircraft Noise and Performance database (EUROCONTROL and FAA). Thrust and speed are "
        "assumed from the height and the operation. The air's absorption was adjusted to "
        "measurements at Schiphol. A type with no curves of its own has a substitute type's.\n"
        "It knows nothing of your monitors, your ground or your airlines' procedures, and its "
        "intervals were not calibrated at your airport. To test it, run “overflight evaluate "
        "noise” on a file of measured events. To correct it, run “overflight train noise”."
    )
    headline = Headline(str(len(model.describe()["aircraft_types"])), "aircraft types known")
    parts = [_build_overhead_chart(model, operation) for operation in OPERATIONS]
    return Section("What it rests on", text, parts, [headline])


def _build_overhead_chart(model: NoiseModel, operation: str) -> Chart:
    heights_m = np.geomspace(100, 3000, 40)
    types = build_object_array(CHARTED_TYPES).repeat(len(heights_m))
    columns = {"aircraft_type": types, "operation": build_object_array([operation] * len(types))}
    columns |= dict.fromkeys(("distance_m", "height_m"), np.tile(heights_m, len(CHARTED_TYPES)))
    result = score_metric(model, REQUEST.build_batch(columns), "epnl")
    curves_db = result.get_numeric_column("level_db").reshape(len(CHARTED_TYPES), -1)
    return charts.build_chart(
        f"{operation.capitalize()}s directly overhead",
        charts.build_lines(heights_m, dict(zip(CHARTED_TYPES, curves_db, strict=True))),
        charts.build_log_axis("Height, m"),
        charts.build_axis("EPNL, dB"),
    )
