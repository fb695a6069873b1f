"""A noise survey: events assigned to monitors and local days, with the data that is missing."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from overflight.aviation.airports import load_airports, load_former_codes
from overflight.errors import Joined, Message, Option
from overflight.formats.table import Table
from overflight.formats.text_columns import fold_name
from overflight.schema.batch import (
    Array,
    Mask,
    RecordBatch,
    build_category_index,
    build_object_array,
    encode_categories,
)
from overflight.schema.timestamps import HOUR_S
from overflight.schema.validation import InputError
from overflight.tasks.base import OperationContext
from overflight.tasks.noise.operations.exposure.cleaning import clean_events, describe_event_errors
from overflight.tasks.noise.operations.exposure.levels import EventLevels, complete_levels
from overflight.tasks.noise.operations.exposure.outages import Intervals, Outage, find_outages
from overflight.tasks.noise.operations.local_time import LocalDays, select_local_zone

MAX_MONITOR_DAYS = 2_000_000
_NO_LEVELS = Message(
    "no_levels",
    "no event has a level, measured or predicted. Name the measured levels with {option} (or"
    " epnl_db, lamax_db), or give aircraft_type, operation, distance_m and height_m to predict"
    " them.",
    option=Option("column", "sel_db=HEADER"),
)


@dataclass(frozen=True)
class Survey:
    monitors: list[str]
    days: LocalDays
    events: RecordBatch  # in time order
    monitor: Array  # (events,): indices in `monitors`
    by_monitor: list[Array]  # each monitor's indices in `events`
    day: Array  # (events,): indices in `days.dates`
    has_invalid_count: Mask  # (events,)
    levels: EventLevels
    downtime: list[Intervals]  # for each monitor
    outages: list[Outage]
    unassigned: Array  # (monitors, days): events without a time or a monitor that may belong here
    excluded_values: pl.DataFrame
    warnings: list[Message]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.monitors), len(self.days.dates)

    def sum_values(self, values: Array, indices: Array | slice = slice(None)) -> Array:
        """Return the sums (monitors, days) of `values`, which belong to the events at `indices`."""
        cells = self.monitor[indices] * len(self.days.dates) + self.day[indices]
        return np.bincount(cells, values, math.prod(self.shape)).reshape(self.shape)

    def count_movements(self, mask: Mask | bool = True) -> Array:
        """Return the number of movements (monitors, days) of the events in `mask`."""
        return self.cast_counts(self.sum_values(self.events["count"] * mask))

    def cast_counts(self, counts: Array) -> Array:
        """Return `counts` as integers, unless some event's count is a fraction."""
        return counts if self.has_fractions else counts.astype(int)

    @cached_property
    def has_fractions(self) -> bool:
        return bool((self.events["count"] % 1).any() or (self.unassigned % 1).any())

    @cached_property
    def downtime_h(self) -> Array:
        edges_s = self.days.compute_edges_s()
        return np.array([down.compute_overlap_s(edges_s)[:, 0] for down in self.downtime]) / HOUR_S

    @cached_property
    def outage_h(self) -> Array:
        hours = np.zeros(self.shape)
        for outage in self.outages:
            hours[outage.monitor, outage.day] += (outage.end_s - outage.start_s) / HOUR_S
        return hours

    @cached_property
    def is_uninterrupted(self) -> Mask:
        """The monitor-days with no downtime or outage, on which any monitor has an event."""
        has_traffic = (self.count_movements() > 0).any(axis=0)
        return has_traffic & (self.downtime_h == 0) & (self.outage_h == 0)

    def find_complete_days(self, metric: int) -> Mask:
        """Mark the uninterrupted days whose events all have `metric` and a valid count."""
        unknown = self.count_movements(~self.levels.is_known[:, metric] | self.has_invalid_count)
        has_events = self.count_movements() > 0
        return self.is_uninterrupted & has_events & (unknown == 0) & (self.unassigned == 0)


def build_survey(context: OperationContext[Any]) -> Survey:
    """Return the survey of the tables `events` and `downtime`."""
    table = context.tables["events"]
    cleaned = clean_events(table)
    events, unassigned = cleaned.events, cleaned.unassigned
    codes = build_category_index(sorted(set(events["monitor"].tolist())))
    times_s = np.append(events["time"], unassigned["time"][unassigned.is_present("time")])
    days = LocalDays.from_times(times_s, _resolve_local_zone(context))
    if len(codes) * len(days.dates) > MAX_MONITOR_DAYS:
        raise InputError(
            "too_many_monitor_days",
            "events has {monitors} monitors over {days} days, which makes more than {limit} rows."
            " Is monitor read from the right column?",
            monitors=len(codes),
            days=len(days.dates),
            limit=MAX_MONITOR_DAYS,
        )
    monitor = encode_categories(events["monitor"], codes)
    by_monitor = np.split(np.argsort(monitor, kind="stable"), np.bincount(monitor).cumsum()[:-1])
    levels = complete_levels(events, monitor, by_monitor, context.load_model)
    if not levels.is_known.any():
        notes = [Message("note", "{note}.", note=note) for note in table.notes]
        causes = [*describe_event_errors(table.row_errors), *levels.model_warnings, *notes]
        raise InputError.from_messages([_NO_LEVELS, *causes], " ")
    downtime, warnings = _group_downtime(context.tables.get("downtime"), codes)
    warnings += cleaned.warnings
    single_times_s = (events["time"][i[events["count"][i] == 1]] for i in by_monitor)
    if repeat_count := sum(np.count_nonzero(np.diff(s) == 0) for s in single_times_s):
        template = "{count} events repeat another's monitor and time. All are counted."
        warnings.append(Message("simultaneous_events", template, count=repeat_count))
    min_outage_s = context.options["silence_h"] * HOUR_S
    return Survey(
        monitors=list(codes),
        days=days,
        events=events,
        monitor=monitor,
        by_monitor=by_monitor,
        day=days.locate_days(events["time"]),
        has_invalid_count=cleaned.has_invalid_count,
        levels=levels,
        downtime=downtime,
        outages=list(find_outages(days, events, by_monitor, downtime, min_outage_s)),
        unassigned=_count_unassigned(unassigned, codes, days),
        excluded_values=cleaned.excluded_values,
        warnings=[*warnings, *levels.model_warnings, *levels.imputation_warnings],
    )


def _resolve_local_zone(context: OperationContext[Any]) -> ZoneInfo:
    airport_zone = None
    if (code := context.options["airport"]) is not None:
        airports, former = load_airports(), load_former_codes()
        matches = (airports["icao"] == code) | (airports["iata"] == code)
        if not matches.any():
            matches = np.isin(airports["icao"], former["icao"][former["code"] == code])
        if not matches.any():
            template = "{option} must be a known ICAO or IATA code; got {name!r}"
            raise InputError("unknown_airport", template, option=Option("airport"), name=code)
        airport_zone = airports["timezone"][matches.argmax()]
    zone = select_local_zone(context, airport_zone)
    assert zone is not None  # the operations declare `needs_zone`
    return zone


def _count_unassigned(rows: RecordBatch, codes: dict[str, int], days: LocalDays) -> Array:
    """An event with no monitor counts on its day at each, and one with no time on every day."""
    counts, weights = np.zeros((len(codes), len(days.dates))), rows["count"]
    has_time, monitor = rows.is_present("time"), encode_categories(rows["monitor"], codes)
    counts += np.bincount(
        days.locate_days(rows["time"][has_time]), weights[has_time], len(days.dates)
    )
    counts += np.bincount(monitor[monitor >= 0], weights[monitor >= 0], len(codes))[:, None]
    return np.asarray(counts + weights[~has_time & ~rows.is_present("monitor")].sum())


def _group_downtime(
    table: Table | None, codes: dict[str, int]
) -> tuple[list[Intervals], list[Message]]:
    """Return each monitor's downtime, and a warning if `table` names other monitors."""
    if table is None:
        return [Intervals(np.empty(0), np.empty(0))] * len(codes), []
    rows = table.rows
    if (is_reversed := rows["end"] <= rows["start"]).any():
        location = table.describe_location(int(is_reversed.argmax()))
        template = "downtime, {location}: end must follow start"
        raise InputError("reversed_downtime", template, location=location)
    folded_codes = {fold_name(name): code for name, code in codes.items()}
    monitor = encode_categories(build_object_array(map(fold_name, rows["monitor"])), folded_codes)
    groups = (rows.take(monitor == code) for code in codes.values())
    downtime = [Intervals.from_overlapping(group["start"], group["end"]) for group in groups]
    if unknown := sorted(set(rows["monitor"][monitor < 0]))[:10]:
        template = "downtime names monitors that have no events: {names}."
        return downtime, [Message("unknown_downtime_monitors", template, names=Joined(unknown))]
    return downtime, []
