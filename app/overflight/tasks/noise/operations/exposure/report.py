"""`exposure`: each monitor's daily and whole-period levels, against limits."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from overflight.aviation.acoustics.anp import METRICS
from overflight.aviation.acoustics.indicators import build_indicators
from overflight.errors import Message
from overflight.schema.batch import Array, Mask
from overflight.tasks.base import Operation, OperationContext, OperationResult
from overflight.tasks.noise.operations.exposure import schema
from overflight.tasks.noise.operations.exposure.energy import (
    Scenario,
    compute_daily_energy,
    compute_daily_mean,
    count_events_above,
)
from overflight.tasks.noise.operations.exposure.survey import Survey, build_survey

_INCOMPLETE = (
    "{count} of {total} monitor-days are not complete. Their levels may be too low, and are never"
    " reported as within a limit."
)


def report_exposure(context: OperationContext[Any]) -> OperationResult:
    """Return the tables `rows` (monitor-days), `period` (monitors), `silences` and `faults`."""
    indicators, survey = build_indicators(context.options), build_survey(context)
    scenario, (monitor_count, day_count) = Scenario.from_survey(survey), survey.shape
    dates = [str(day) for day in survey.days.dates]
    daily = {
        "monitor": np.repeat(survey.monitors, day_count),
        "date": np.tile(dates, monitor_count),
    }
    period = {
        "monitor": np.array(survey.monitors),
        "first_date": np.full(monitor_count, dates[0]),
        "last_date": np.full(monitor_count, dates[-1]),
    }
    daily_verdicts, period_verdicts = {}, {}
    # A monitor-day is complete if it has a level, and is complete for each level that it has.
    has_level, has_incomplete_level = np.zeros((2, *survey.shape), dtype=bool)
    for name, indicator in indicators.items():
        energy = compute_daily_energy(indicator, survey, scenario)
        complete = survey.find_complete_days(METRICS.index(indicator.metric))
        has_level |= ~np.isnan(energy.estimate)
        has_incomplete_level |= ~np.isnan(energy.estimate) & ~complete
        limit_db = context.options[f"{name}_limit_db"]
        days_above = energy.find_days_above(limit_db)
        daily[f"{name}_db"] = energy.compute_daily_db()
        period[f"{name}_db"] = energy.compute_period_db(survey.is_uninterrupted)
        daily_verdicts[f"{name}_verdict"] = _select_verdicts(days_above, complete)
        period_verdicts[f"{name}_verdict"] = _select_verdicts(
            energy.find_monitors_above(limit_db), complete.all(axis=1)
        )
        period_verdicts[f"{name}_days_above"] = days_above.sum(axis=1)

    complete, counts = has_level & ~has_incomplete_level, _count_events(survey)
    events_above = count_events_above(survey, scenario, context.options["above_db"])
    daily |= {"events_above": events_above, "complete": complete} | daily_verdicts | counts
    period["events_above_a_day"] = compute_daily_mean(events_above, survey.is_uninterrupted)
    period |= {"days": np.full(monitor_count, day_count), "complete_days": complete.sum(axis=1)}
    # An unassigned event counts on every day that it may belong to, so those counts do not add up.
    totals = {name: c.sum(axis=1) for name, c in counts.items() if name != "events_unplaced"}
    rows = build_frame(daily)
    body = {
        "rows": rows if survey.has_fractions else rows.cast({"events_above": pl.Int64}),
        "period": build_frame(period | period_verdicts | totals),
        "silences": _list_outages(survey),
        "faults": survey.excluded_values,
    }
    warnings = list(survey.warnings)
    if count := np.count_nonzero(~complete):
        warnings.append(Message("incomplete_days", _INCOMPLETE, count=count, total=complete.size))
    return OperationResult(body, warnings)


def build_frame(columns: Mapping[str, Array]) -> pl.DataFrame:
    """Return columns of (monitors,) or (monitors, days) as a table, rounded, with nulls for NaN."""
    table = pl.DataFrame({name: column.ravel() for name, column in columns.items()})
    return table.with_columns(pl.col(pl.Float64).fill_nan(None).round(2))


def _select_verdicts(is_above: Mask, is_complete: Mask | np.bool_) -> Array:
    """Missing data can only add noise, so it can disprove compliance but not an exceedance."""
    return np.where(is_above, "above", np.where(is_complete, "within", "unknown"))


def _count_events(survey: Survey) -> dict[str, Array]:
    measured, known = survey.levels.is_measured, survey.levels.is_known
    any_measured, any_known = np.asarray(measured.any(axis=1)), np.asarray(known.any(axis=1))
    columns = {
        "events": survey.count_movements(),
        "events_measured": survey.count_movements(any_measured),
        "events_predicted": survey.count_movements(any_known & ~any_measured),
        "events_unknown": survey.count_movements(~any_known),
        "events_unplaced": survey.cast_counts(survey.unassigned),
        "downtime_h": survey.downtime_h,
        "silence_h": survey.outage_h,
    }
    for metric, name in enumerate(METRICS):
        columns[f"{name}_measured"] = survey.count_movements(measured[:, metric])
        columns[f"{name}_predicted"] = survey.count_movements((known & ~measured)[:, metric])
    return columns


def _list_outages(survey: Survey) -> pl.DataFrame:
    rows = [
        (
            survey.monitors[outage.monitor],
            datetime.fromtimestamp(outage.start_s, survey.days.zone).isoformat(),
            datetime.fromtimestamp(outage.end_s, survey.days.zone).isoformat(),
            round(outage.other_count),
            round(outage.expected_count),
        )
        for outage in survey.outages
    ]
    types = {"monitor": str, "start": str, "end": str, "heard_elsewhere": int, "expected": int}
    return pl.DataFrame(rows, types, orient="row")


EXPOSURE: Operation[Any] = Operation(
    "exposure",
    "/v1/noise/exposure",
    "Sum noise events into WECPNL, Lden, Ldn and Lnight for each monitor and local day.",
    report_exposure,
    inputs=(schema.EVENTS, schema.DOWNTIME),
    options=(*schema.LIMIT_OPTIONS, *schema.SURVEY_OPTIONS),
    needs_zone=True,
    build_example=schema.build_example,
)
