"""Numbers with intervals against measurements: what noise, fuel and forecasts have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from overflight.reporting import charts
from overflight.reporting.groups import Bar, Grouping, build_group_charts, describe_untested_groups
from overflight.reporting.importance import Inputs, build_importance_section
from overflight.reporting.sections import Chart, Headline, Section, format_percent
from overflight.schema.batch import Array, Mask, RecordBatch

MAX_ROWS = 10_000  # that are scored again for the charts
NOMINAL_COVERAGE = 0.9  # the fraction of measurements that intervals should hold
COVERAGE_TOLERANCE = 0.03  # further from that, they are called too wide or too narrow
MIN_GROUP_COVERAGE = 0.8  # for one group
_BIN_COUNT = 41


@dataclass(frozen=True)
class Quantity:
    name: str
    unit: str
    relative: bool = False  # errors are percentages of the measurement, and axes logarithmic

    @property
    def error_unit(self) -> str:
        return "%" if self.relative else self.unit

    @property
    def error_name(self) -> str:
        return f"{'MAPE' if self.relative else 'RMSE'}, {self.error_unit}"

    def compute_mean_error(self, errors: Array) -> float:
        return float(np.mean(abs(errors)) if self.relative else np.sqrt(np.mean(errors**2)))

    def build_axis(self, prefix: str) -> charts.PlotlyObject:
        title = f"{prefix} {self.name}, {self.unit}"
        return charts.build_log_axis(title) if self.relative else charts.build_axis(title)


@dataclass(frozen=True)
class Estimates:
    """Arrays of one length, with NaN where the model gave no prediction."""

    quantity: Quantity
    measured: Array
    predicted: Array
    lower: Array
    upper: Array

    @cached_property
    def errors(self) -> Array:
        errors = self.predicted - self.measured
        return 100 * errors / self.measured if self.quantity.relative else errors

    @cached_property
    def covered(self) -> Mask:
        return (self.lower <= self.measured) & (self.measured <= self.upper)

    def take(self, selection: Array) -> "Estimates":
        columns = (self.measured, self.predicted, self.lower, self.upper)
        return Estimates(self.quantity, *(column[selection] for column in columns))


def build_regression_sections(
    test_rows: RecordBatch,
    estimate: Callable[[RecordBatch], Estimates],
    groupings: Callable[[RecordBatch], Sequence[Grouping]],
    inputs: Inputs,
    max_row_count: int = MAX_ROWS,
) -> list[Section]:
    """Return the residual and importance sections of a model with one numeric output."""
    rows = test_rows.take(charts.sample_indices(len(test_rows), max_row_count))
    estimates = estimate(rows)
    if not (is_scored := np.isfinite(estimates.errors)).any():
        return []
    scope = f"a random {len(rows):,} of the " if len(rows) < len(test_rows) else "the "
    scope += f"{len(test_rows):,} test rows whose {estimates.quantity.name} was measured"
    if not is_scored.all():
        scope += f", less {np.sum(~is_scored):,} that the model could not predict"
    rows, estimates, quantity = rows.take(is_scored), estimates.take(is_scored), estimates.quantity
    return [
        *build_residual_sections(estimates, groupings(rows), scope),
        *build_importance_section(
            rows,
            inputs,
            lambda r: estimate(r).errors,
            quantity.error_name,
            quantity.compute_mean_error,
        ),
    ]


def build_residual_sections(
    estimates: Estimates, groups: Sequence[Grouping], scope: str
) -> list[Section]:
    """Return the sections on errors and coverage. `scope` describes the scored rows."""
    text = f"This section and the next two are based on {scope}."
    return [
        Section(
            "Predicted against measured",
            text,
            [_build_scatter_chart(estimates), _build_histogram(estimates)],
        ),
        _build_error_section(estimates, groups),
        _build_coverage_section(estimates, groups),
    ]


def build_coverage_headline(coverage: float) -> Headline:
    return Headline(format_percent(coverage), "of measurements inside the 90 % interval")


def _build_scatter_chart(estimates: Estimates) -> Chart:
    shown = estimates.take(charts.sample_indices(len(estimates.measured), charts.MAX_POINTS))
    ends = np.quantile([shown.measured, shown.predicted], (0, 1))
    traces = [
        charts.build_scatter(
            name, shown.measured[selection], shown.predicted[selection], colour, symbol=symbol
        )
        for name, selection, colour, symbol in (
            ("Inside its interval", shown.covered, charts.BLUE, "circle"),
            ("Outside", ~shown.covered, charts.VERMILION, "diamond"),
        )
    ]
    return charts.build_chart(
        "Each prediction",
        [*traces, charts.build_reference_line(ends, ends)],
        estimates.quantity.build_axis("Measured"),
        estimates.quantity.build_axis("Predicted"),
        f"{len(shown.measured):,} are drawn. A point on the dashed line is exact.",
    )


def _build_histogram(estimates: Estimates) -> Chart:
    errors, unit = estimates.errors, estimates.quantity.error_unit
    limit = max(float(np.quantile(abs(errors), 0.995, method="higher")), 0.1)
    counts, edges = np.histogram(errors, _BIN_COUNT, (-limit, limit))
    note = (
        f"Half are within {np.median(abs(errors)):.1f} {unit}, and the largest is "
        f"{abs(errors).max():.1f} {unit}."
    )
    if omitted_count := len(errors) - counts.sum():
        note += f" Off the chart: {omitted_count:,}."
    chart = charts.build_chart(
        "How large the errors are",
        [charts.build_bars("", (edges[:-1] + edges[1:]) / 2, counts, charts.BLUE)],
        charts.build_axis(f"Predicted minus measured, {unit}"),
        charts.build_axis("Predictions"),
        note,
    )
    return replace(chart, layout=chart.layout | {"bargap": 0.08})


def _build_error_section(estimates: Estimates, groups: Sequence[Grouping]) -> Section:
    quantity, errors = estimates.quantity, estimates.errors

    def build_bar(rows: Mask) -> Bar:
        error = quantity.compute_mean_error(errors[rows])
        return Bar(error, f"{error:.1f}, bias {errors[rows].mean():+z.1f}")

    overall = quantity.compute_mean_error(errors)
    text = (
        f"The dashed line is the error of all groups together, {overall:.2f} "
        f"{quantity.error_unit}. A positive bias means that the model predicts too much. "
        f"Each group's size is in brackets: a small group's figures are uncertain."
    ) + describe_untested_groups(groups)
    parts = build_group_charts(groups, build_bar, quantity.error_name, overall)
    return Section("Errors by group", text, parts)


def _build_coverage_section(estimates: Estimates, groups: Sequence[Grouping]) -> Section:
    def build_bar(rows: Mask) -> Bar:
        coverage = float(estimates.covered[rows].mean())
        colour = charts.VERMILION if coverage < MIN_GROUP_COVERAGE else charts.BLUE
        return Bar(100 * coverage, f"{100 * coverage:.0f} %", colour)

    widths = estimates.upper - estimates.lower
    width = np.median(100 * widths / estimates.predicted if estimates.quantity.relative else widths)
    text = (
        "Each interval should contain the measurement 9 times in 10. It did so "
        f"for {format_percent(float(estimates.covered.mean()))}, and was usually {width:.1f} "
        f"{estimates.quantity.error_unit} wide. "
        f"Groups under {100 * MIN_GROUP_COVERAGE:.0f} % are in orange."
    )
    if abs(excess := estimates.covered.mean() - NOMINAL_COVERAGE) > COVERAGE_TOLERANCE:
        text += f" On these rows, the intervals were too {'wide' if excess > 0 else 'narrow'}."
    parts = build_group_charts(
        groups, build_bar, "Inside the 90 % interval, %", 100 * NOMINAL_COVERAGE
    )
    return Section("Do the intervals hold?", text, parts)
