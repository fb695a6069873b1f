"""A survey's events summed into each indicator's weighted energy, by monitor and day."""

import math
from dataclasses import dataclass

import numpy as np

from overflight.aviation.acoustics.anp import METRICS
from overflight.aviation.acoustics.indicators import WECPNL_DIVISOR, Indicator
from overflight.schema.batch import Array, Mask
from overflight.tasks.noise.operations.columnar import Columnar
from overflight.tasks.noise.operations.exposure.levels import EPNL, LAMAX
from overflight.tasks.noise.operations.exposure.survey import Survey
from overflight.tasks.noise.operations.local_time import locate_times

MIN_UPTIME = 0.25  # of a period, for the rest of it to be extrapolated


@dataclass(frozen=True)
class Scenario(Columnar):
    """Movements of a survey's events. `what-if` splits rows and changes their times and levels."""

    event: Array  # index in `Survey.events`
    count: Array
    time_s: Array
    levels_db: Array  # (rows, metrics)
    in_downtime: Mask  # at the event's recorded time

    @classmethod
    def from_survey(cls, survey: Survey) -> "Scenario":
        """Return the events as they were recorded."""
        counts, times_s = survey.events["count"], survey.events["time"]
        in_downtime = np.zeros(len(counts), dtype=bool)
        for indices, downtime in zip(survey.by_monitor, survey.downtime, strict=True):
            in_downtime[indices] = downtime.contains(times_s[indices])
        return cls(np.arange(len(counts)), counts, times_s, survey.levels.levels_db, in_downtime)


@dataclass(frozen=True)
class DailyEnergy:
    """Arrays of (monitors, days). A level is 10 log10(energy / duration_s)."""

    estimate: Array  # extrapolated over downtime; NaN where that, or the level, is unknown
    lower_bound: Array  # of the events with a known level alone
    duration_s: Array  # for WECPNL, its constant divisor

    def compute_daily_db(self) -> Array:
        return _convert_to_db(self.estimate / self.duration_s)

    def compute_period_db(self, is_uninterrupted: Mask) -> Array:
        """Return each monitor's energy mean over the days, (monitors,)."""
        selected = _select_period_days(self.estimate, is_uninterrupted)
        duration_s = self.duration_s.sum(axis=1, where=selected)
        mean = self.estimate.sum(axis=1, where=selected) / np.maximum(duration_s, 1)
        # An excluded day may be so loud that the whole period's lower bound exceeds that mean.
        bound = self.lower_bound.sum(axis=1) / self.duration_s.sum(axis=1)
        return _convert_to_db(np.where(selected.any(axis=1), np.fmax(mean, bound), 0))

    def find_days_above(self, limit_db: float) -> Mask:
        """Mark the monitor-days whose lower bound exceeds `limit_db`."""
        return self.lower_bound > 10 ** (limit_db / 10) * self.duration_s

    def find_monitors_above(self, limit_db: float) -> Mask:
        """Mark the monitors whose lower bound for the whole period exceeds `limit_db`."""
        return self.lower_bound.sum(axis=1) > 10 ** (limit_db / 10) * self.duration_s.sum(axis=1)


def compute_daily_energy(indicator: Indicator, survey: Survey, scenario: Scenario) -> DailyEnergy:
    """Return the energy of `scenario`, weighted by the periods of `indicator`."""
    sums, metric = _PeriodSums(indicator, survey, scenario), METRICS.index(indicator.metric)
    energies, weights = 10 ** (scenario.levels_db[:, metric] / 10), np.array(indicator.weights)
    is_known = survey.levels.is_known[scenario.event, metric]
    estimate, bound = (
        sums.extrapolate_sum(energies),
        sums.sum_values(np.where(is_known, energies, 0)),
    )
    if metric == EPNL:
        ones = np.ones(len(scenario))
        estimate = _weight_by_count(estimate, sums.extrapolate_sum(ones), weights)
        bound = _weight_by_count(bound, sums.sum_values(ones), weights)
        duration_s = np.array(WECPNL_DIVISOR)
    else:
        estimate, bound = estimate @ weights, bound @ weights
        duration_s = np.maximum(sums.duration_s @ (weights > 0), 1)
    estimate = np.where(_find_reportable_days(survey, metric), estimate, np.nan)
    return DailyEnergy(estimate, bound, np.full(survey.shape, duration_s))


def count_events_above(survey: Survey, scenario: Scenario, level_db: float) -> Array:
    """Return the movements (monitors, days) whose LAmax reaches `level_db`; NaN if unknown."""
    lamax_db = scenario.levels_db[:, LAMAX]
    counts = np.where(np.isnan(lamax_db), np.nan, scenario.count * (lamax_db >= level_db))
    totals = survey.sum_values(counts, scenario.event)
    return np.where(_find_reportable_days(survey, LAMAX), totals, np.nan)


def compute_daily_mean(counts: Array, is_uninterrupted: Mask) -> Array:
    """Return each monitor's mean of `counts` (monitors, days)."""
    selected = _select_period_days(counts, is_uninterrupted)
    day_counts = selected.sum(axis=1)
    return counts.sum(axis=1, where=selected) / np.where(day_counts > 0, day_counts, np.nan)


class _PeriodSums:
    """Sums a value of each row of a scenario into (monitors, days, an indicator's periods)."""

    def __init__(self, indicator: Indicator, survey: Survey, scenario: Scenario) -> None:
        count, edges_s = len(indicator.weights), survey.days.compute_edges_s(indicator.starts_h)
        # A calendar day has one part more than it has periods: it both starts and ends with night.
        self._part_to_period = np.eye(count)[[-1, *range(count)]]
        self._shape, self._scenario = (*survey.shape, count + 1), scenario
        day, part = locate_times(edges_s, scenario.time_s)
        self._cells = np.ravel_multi_index((survey.monitor[scenario.event], day, part), self._shape)

        self.duration_s = np.diff(edges_s) @ self._part_to_period  # (days, periods)
        downtime_s = np.array([downtime.compute_overlap_s(edges_s) for downtime in survey.downtime])
        uptime = 1 - downtime_s @ self._part_to_period / np.maximum(self.duration_s, 1)
        self._scale = 1 / np.where(uptime < MIN_UPTIME, np.nan, uptime)
        has_downtime_events = self.sum_values(scenario.in_downtime) > 0
        self._accepts_recorded_sum = has_downtime_events | (np.array(indicator.weights) == 0)

    def sum_values(self, values: Array) -> Array:
        sums = np.bincount(self._cells, self._scenario.count * values, math.prod(self._shape))
        return sums.reshape(self._shape) @ self._part_to_period

    def extrapolate_sum(self, values: Array) -> Array:
        """Downtime has the rate of the rest of its period, or its own events if that is more."""
        scaled = self.sum_values(values * ~self._scenario.in_downtime) * self._scale
        return np.where(
            self._accepts_recorded_sum, np.fmax(scaled, self.sum_values(values)), scaled
        )


def _find_reportable_days(survey: Survey, metric: int) -> Mask:
    """Mark the monitor-days with events, and those that were quiet at a monitor with `metric`."""
    has_metric = survey.count_movements(survey.levels.is_known[:, metric]).any(
        axis=1, keepdims=True
    )
    return np.asarray((survey.count_movements() > 0) | (survey.is_uninterrupted & has_metric))


def _weight_by_count(energy: Array, counts: Array, weights: Array) -> Array:
    """WECPNL weights the number of events, and takes one energy mean for the whole day."""
    return energy.sum(axis=2) / np.maximum(counts.sum(axis=2), 1e-9) * (counts @ weights)


def _select_period_days(values: Array, is_uninterrupted: Mask) -> Mask:
    """Mark the days to average: the uninterrupted ones or, with none, all that have a value."""
    has_value = ~np.isnan(values)
    has_none = ~(is_uninterrupted & has_value).any(axis=1, keepdims=True)
    return has_value & (is_uninterrupted | has_none)


def _convert_to_db(power: Array) -> Array:
    """Return NaN for zero power: a period with no events has no level."""
    return 10 * np.log10(np.where(power > 0, power, np.nan))
