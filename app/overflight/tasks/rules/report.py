"""The rules model's part of the training report."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from overflight.formats.json_codec import parse_json
from overflight.reporting import charts, score_tables
from overflight.reporting.groups import (
    MIN_GROUP_ROWS,
    Bar,
    build_group_charts,
    describe_untested_groups,
)
from overflight.reporting.importance import build_importance_section
from overflight.reporting.noise_events import INPUTS, METRIC_NAMES, build_groupings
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
from overflight.tasks.rules.config import BANDS, BANDS_DESCRIPTION, MIN_LEVEL_DB
from overflight.tasks.rules.evaluation import score_metric
from overflight.tasks.rules.features import encode_bands
from overflight.tasks.rules.model import RulesModel
from overflight.tasks.rules.parameters import AssociationRule
from overflight.tasks.rules.schema import LEVEL_COLUMNS
from overflight.tasks.scoring import ScoringResult

SCORE_FORMATS = {
    "log_loss": ScoreFormat("Log loss of the probabilities", decimals=3),
    "accuracy": score_tables.build_fraction_format("The most probable band was right"),
    "within_one_band": score_tables.build_fraction_format("It was at most one band off"),
}
RULES_PER_BAND = 3
CALIBRATION_BINS = 10


def build_report_sections(task: Task[RulesModel], result: TrainingResult) -> list[Section]:
    assert result.validation is not None
    model, test_rows = task.load_model(result.validation.parameters), result.validation.test_rows
    evaluation = result.validation.evaluation
    metric = next(name for name, column in LEVEL_COLUMNS.items() if column == evaluation.target)
    indices = np.flatnonzero(test_rows[evaluation.target] > MIN_LEVEL_DB)
    rows = test_rows.take(indices[charts.sample_indices(len(indices), MAX_ROWS)])
    rows = rows.replace(band=encode_bands(rows[evaluation.target]))
    accuracy = _build_accuracy_section(evaluation.scores, METRIC_NAMES[metric])
    scored = score_metric(metric, model, rows)
    if not len(rows := rows.take(scored.scored_mask)):
        return [accuracy]

    def compute_losses(subset: RecordBatch) -> Array:
        losses = task.evaluate_model(model, subset, None).losses
        assert losses is not None
        return losses

    return [
        accuracy,
        _build_rules_section(model.get_metric_model(metric).rules, scored, rows["band"]),
        _build_calibration_section(rows, scored.prediction.columns["probabilities"]),
        *build_importance_section(rows, INPUTS, compute_losses, "log loss"),
    ]


def _build_accuracy_section(scores: Scores, metric: str) -> Section:
    text = (
        "The model and its baselines gave each test event a probability for each band. The lower "
        "the log loss, the better those were. Band shares are the same for every event. Gradient "
        "boosting is a general-purpose classifier, given the same columns.\n"
        f"In {metric}, {BANDS_DESCRIPTION}."
    )
    exact = Headline(
        format_percent(scores[MODEL]["accuracy"]), f"of events put in the right {metric} band"
    )
    near = Headline(format_percent(scores[MODEL]["within_one_band"]), "at most one band off")
    headlines = [exact, near, *score_tables.compare_with_baselines(scores, "log_loss", "log loss")]
    table = score_tables.build_score_table("On the test events", scores, SCORE_FORMATS)
    return Section("How accurate it is", text, [table], headlines)


def _build_rules_section(
    rules: Sequence[AssociationRule], scored: ScoringResult, bands: Array
) -> Section:
    outcomes = defaultdict(list)
    matches = scored.prediction.columns["rules"]
    rule_sets = list(map(parse_json, matches.texts))
    for code, band in zip(matches.codes.tolist(), bands.tolist(), strict=True):
        for rule in rule_sets[code]:
            outcomes[(*rule["when"].items(), rule["band"])].append(rule["band"] == BANDS[band])
    ranked = sorted(rules, key=lambda rule: (-rule.confidence, -rule.support))
    table_rows = [
        _format_rule(rule, outcomes[(*rule.when.items(), band)])
        for band in reversed(BANDS)
        for rule in [rule for rule in ranked if rule.band == band][:RULES_PER_BAND]
    ]
    text = (
        f"Rules found in the training events: {len(rules):,}. The most confident per band are "
        "shown, loudest first, with how often each held for test events. “overflight rules” lists "
        "the stored model's, which come from all the events."
    )
    table = ReportTable(
        "What makes events loud, or quiet",
        ("When", "Band", "Support", "Lift", "Confidence", "Held later"),
        table_rows,
        "Support: the fraction of events that match the rule and are in its band. Confidence: the "
        "fraction of its matches in its band. Lift: the confidence over the band's base rate.",
    )
    return Section("The top rules", text, [table] if table_rows else [])


def _format_rule(rule: AssociationRule, outcomes: Sequence[bool]) -> tuple[str, ...]:
    when = " · ".join(f"{format_label(name)}: {value}" for name, value in rule.when.items())
    test_confidence = (
        f"{sum(outcomes):,} of {len(outcomes):,} ({100 * np.mean(outcomes):.0f} %)"
        if outcomes
        else "no such event"
    )
    scores = (format_percent(rule.support), f"{rule.lift:.1f}", format_percent(rule.confidence))
    return when, rule.band, *scores, test_confidence


def _build_calibration_section(rows: RecordBatch, probabilities: Array) -> Section:
    bands, predicted = rows["band"], probabilities.argmax(axis=1)
    is_correct, groups = predicted == bands, build_groupings(rows)

    def build_bar(mask: Mask) -> Bar:
        return Bar(100 * is_correct[mask].mean(), f"{100 * is_correct[mask].mean():.0f} %")

    section_charts = [
        _build_calibration_chart(
            probabilities.ravel(), (bands[:, None] == np.arange(len(BANDS))).ravel()
        ),
        charts.build_confusion_chart(
            "Predicted against measured", BANDS, bands, predicted, "Measured band"
        ),
        *build_group_charts(groups, build_bar, "In the right band, %", 100 * is_correct.mean()),
    ]
    text = (
        f"These charts use {len(rows):,} test events. Each group's size is in brackets, and "
        f"the dashed line across the bars is all groups together.{describe_untested_groups(groups)}"
    )
    return Section("Do the probabilities hold?", text, section_charts)


def _build_calibration_chart(probabilities: Array, is_true_band: Mask) -> Chart:
    bins = np.minimum(probabilities * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    counts = np.bincount(bins)
    is_large = counts >= MIN_GROUP_ROWS
    predicted, observed = (
        100 * np.bincount(bins, w)[is_large] / counts[is_large]
        for w in (probabilities, is_true_band)
    )
    curve = charts.build_line("", predicted, observed, charts.BLUE, "lines+markers")
    return charts.build_chart(
        "Calibration",
        [
            charts.build_reference_line([0, 100], [0, 100]),
            curve | {"hovertext": [f"{count:,} probabilities" for count in counts[is_large]]},
        ],
        charts.build_axis("Probability given to a band, %"),
        charts.build_axis("How often it was that band, %"),
        "On the dashed line, a band that is given 70 % comes true 7 times in 10.",
    )
