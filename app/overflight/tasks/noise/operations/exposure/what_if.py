"""`what-if`: how each monitor's exposure would change with other aircraft, or at other hours."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from overflight.aviation.acoustics.indicators import build_indicators
from overflight.errors import Message, Option
from overflight.schema.batch import Array, Mask, build_object_array
from overflight.schema.fields import FieldSpec, FieldType
from overflight.schema.validation import InputError, suggest_names
from overflight.tasks.base import Operation, OperationContext, OperationResult
from overflight.tasks.noise.operations.exposure import schema
from overflight.tasks.noise.operations.exposure.cleaning import format_count
from overflight.tasks.noise.operations.exposure.energy import (
    Scenario,
    compute_daily_energy,
    compute_daily_mean,
    count_events_above,
)
from overflight.tasks.noise.operations.exposure.levels import predict_levels
from overflight.tasks.noise.operations.exposure.report import build_frame
from overflight.tasks.noise.operations.exposure.survey import Survey, build_survey
from overflight.tasks.noise.operations.local_time import locate_times

_DAY, _EVENING = 1, 2  # among the parts of a calendar day, of which the first and last are night
_SWAP, _MOVE_NIGHT = Option("swap"), Option("move_night")


def compare_scenarios(context: OperationContext[Any]) -> OperationResult:
    """Return each monitor's indicators before and after the changes that the options name."""
    options, fraction = context.options, context.options["share"]
    if not (options["swap"] or options["move_night"]):
        template = "no change is given: add {swap}, such as B744=B789, or {move}, or both"
        raise InputError("no_change", template, swap=_SWAP, move=_MOVE_NIGHT)
    indicators, survey = build_indicators(options), build_survey(context)
    before = after = Scenario.from_survey(survey)
    warnings = list(survey.warnings)
    counts = {}
    if options["swap"]:
        selected, change_db, swap_warnings = _predict_swaps(context, survey)
        swapped = selected & ~np.isnan(change_db).all(axis=1)
        changed = replace(before, levels_db=before.levels_db + np.nan_to_num(change_db))
        after = _apply_change(before, changed, swapped, fraction)
        counts["events_swapped"] = fraction * survey.count_movements(swapped)
        counts["events_not_swapped"] = survey.count_movements(selected & ~swapped)
        warnings += swap_warnings
    if options["move_night"]:
        is_night, times_s = _compute_moves(
            survey, indicators["lden"].starts_h, options["move_night"]
        )
        changed = replace(after, time_s=times_s[after.event])
        after = _apply_change(after, changed, is_night[after.event], fraction)
        counts["events_moved"] = fraction * survey.count_movements(is_night)

    days = survey.is_uninterrupted
    rows: dict[str, Array] = {"monitor": np.array(survey.monitors)}
    for name, indicator in indicators.items():
        before_db, after_db = (
            compute_daily_energy(indicator, survey, scenario).compute_period_db(days)
            for scenario in (before, after)
        )
        rows |= {f"{name}_before_db": before_db, f"{name}_after_db": after_db}
        rows[f"{name}_change_db"] = after_db - before_db
    for label, scenario in (("before", before), ("after", after)):
        events_above = count_events_above(survey, scenario, options["above_db"])
        rows[f"events_above_a_day_{label}"] = compute_daily_mean(events_above, days)
    counts |= {
        "events": survey.count_movements(),
        "days": np.ones_like(days),
        "unbroken_days": days,
    }
    rows |= {name: count.sum(axis=1) for name, count in counts.items()}
    body = {"rows": build_frame(rows), "faults": survey.excluded_values}
    return OperationResult(body, list(dict.fromkeys(warnings)))


def _apply_change(original: Scenario, changed: Scenario, mask: Mask, fraction: float) -> Scenario:
    """Change `fraction` of the rows in `mask`. Each is split in two, so nothing is sampled."""
    remainder = replace(original, count=original.count * np.where(mask, 1 - fraction, 1))
    return remainder.concat(replace(changed, count=changed.count * fraction).take(mask))


def _predict_swaps(
    context: OperationContext[Any], survey: Survey
) -> tuple[Mask, Array, list[Message]]:
    """Return the events to swap, the predicted change (events, metrics), and warnings.

    The change is added to the event's level, which keeps the measured effect of its site and day.
    """
    types, all_warnings = survey.events["aircraft_type"], []
    selected = np.zeros(len(types), dtype=bool)
    change_db = np.full(survey.levels.levels_db.shape, np.nan)
    for old, new in _parse_swaps(context.options["swap"]).items():
        if not (mask := types == old).any():
            hint = suggest_names(old, set(types.tolist()) - {None})
            template = "{option}: no event has the aircraft_type {name}{hint}"
            raise InputError("unknown_swap_type", template, option=_SWAP, name=old, hint=hint)
        events = survey.events.take(mask)
        swapped = events.replace(aircraft_type=build_object_array([new] * len(events)))
        old_db, old_warnings = predict_levels(context.load_model(), events)
        new_db, new_warnings = predict_levels(context.load_model(), swapped)
        change_db[mask] = new_db - old_db
        warnings = [
            Message(warning.code, "{old} as {new}: {warning}", old=old, new=new, warning=warning)
            for warning in dict.fromkeys(old_warnings + new_warnings)
        ]
        unchanged = np.isnan(change_db[mask]).all(axis=1)
        if unchanged.all():
            template = "{option}: {old} and {new} cannot be compared."
            cause = Message("incomparable_types", template, option=_SWAP, old=old, new=new)
            raise InputError.from_messages([cause, *warnings], " ")
        if unchanged.any():
            count = format_count(events, unchanged)
            template = "{count} events of the {name} cannot be predicted, and are not swapped."
            warnings.append(Message("unswapped_events", template, count=count, name=old))
        selected |= mask
        all_warnings += warnings
    return selected, change_db, all_warnings


def _parse_swaps(text: str) -> dict[str, str]:
    pairs = [re.fullmatch(r"\s*([^=:\s]+)\s*[=:]\s*([^=:\s]+)\s*", p) for p in text.split(",")]
    swaps = {pair[1]: pair[2] for pair in pairs if pair}
    if len(swaps) < len(pairs):
        template = "{option} must be OLD=NEW, once for each old type; got {text!r}"
        raise InputError("invalid_swap", template, option=_SWAP, text=text)
    return swaps


def _compute_moves(survey: Survey, starts_h: list[float], period: str) -> tuple[Mask, Array]:
    """Return a mask of the night's events, and the middle of `period` on each event's day."""
    target = _DAY if period == "day" else _EVENING
    if starts_h[target - 1] == starts_h[target]:
        template = "{option} cannot be {period}: {periods} leaves no time for it"
        periods = Option("lden_periods")
        raise InputError(
            "empty_period", template, option=_MOVE_NIGHT, period=period, periods=periods
        )
    edges_s = survey.days.compute_edges_s(starts_h)
    day, part = locate_times(edges_s, survey.events["time"])
    return (part != _DAY) & (part != _EVENING), edges_s[day, target : target + 2].mean(axis=1)


WHAT_IF: Operation[Any] = Operation(
    "what-if",
    "/v1/noise/what-if",
    "Swap aircraft types, or move flights out of the night, and see the change at each monitor.",
    compare_scenarios,
    inputs=(schema.EVENTS, schema.DOWNTIME),
    options=(
        FieldSpec(
            "swap", FieldType.CODE, "Types to exchange, such as B744=B789 or B738=B38M,A320=A20N."
        ),
        FieldSpec(
            "move_night",
            FieldType.CHOICE,
            "The period that the night's flights move to.",
            choices=("day", "evening"),
        ),
        FieldSpec(
            "share",
            FieldType.NUMBER,
            "The fraction of those flights that is swapped or moved.",
            minimum=0,
            maximum=1,
            default=1.0,
        ),
        *schema.SURVEY_OPTIONS,
    ),
    needs_zone=True,
    build_example=lambda: {**schema.build_example(), "swap": "B744=B789", "move_night": "day"},
)
