"""Totals of fuel and CO2 for a flight list with missing measurements.

A model's errors do not cancel in a sum, because flights of one type, route, month, tail or day
share a part of them. Those parts are random effects. They are fitted to the list's measured
flights, which corrects the estimates, and their posterior variance enters the interval.
A row with a `count` of n is treated as n rows, which share all of those effects.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from overflight.errors import Message
from overflight.estimators.conformal import NORMAL_90
from overflight.estimators.inference.random_effects import Term
from overflight.schema.batch import Array, RecordBatch, build_object_array
from overflight.schema.timestamps import compute_local_seconds
from overflight.schema.validation import InputError
from overflight.tasks.base import Operation, OperationContext, OperationResult
from overflight.tasks.fuel.model import FuelModel
from overflight.tasks.fuel.operations.flight_estimates import (
    COUNTED_FLIGHTS,
    FlightEstimates,
    estimate_flights,
    group_rows,
)
from overflight.tasks.fuel.schema import CO2_PER_KG

# Each effect's standard deviation, as a fraction of one flight's: round figures.
PERSISTENT_SDS = {"all": 0.4, "aircraft_type": 0.4, "airline": 0.4, "route": 0.4, "tail": 0.2}
TRANSIENT_SDS = {"month": 0.2, "day": 0.12}
TRAINED_SD_FACTOR = 0.5  # training removes the rest of the persistent effects
REPORTED_GROUPINGS = ("all", "route", "aircraft_type", "month")
RATIO_LIMITS = (0.4, 2.0)  # measured over expected fuel is clipped to these
COUNT_DECIMALS = 4

Grouping = tuple[list[str], Array]  # labels, and each row's index into them


def compute_totals(context: OperationContext[FuelModel]) -> OperationResult:
    """Return the tables `totals`, `estimates` and `outliers`."""
    import polars as pl

    model, table = context.load_model(), context.tables["flights"]
    if not len(table.rows):
        raise InputError("no_rows", "flights has no rows")
    estimates = estimate_flights(model, table, COUNTED_FLIGHTS.schema)
    groupings = _build_groupings(estimates)
    imputed = _ImputedFlights(estimates, groupings, model.is_trained)
    totals = pl.concat(
        pl.DataFrame({"by": name} | _sum_by_group(estimates, imputed, groupings[name]))
        for name in REPORTED_GROUPINGS
    )
    flight_counts = pl.col("^.*flights$").round(COUNT_DECIMALS)
    if not (estimates.counts % 1).any():
        flight_counts = flight_counts.cast(pl.Int64)
    totals = totals.with_columns(flight_counts, pl.col("^.*_kg$").round(1))
    half_width = NORMAL_90 * estimates.sd[imputed.indices]
    imputed_columns = {
        "row": imputed.indices,
        "place": estimates.describe_locations(imputed.indices),
        "fuel_kg": imputed.fuel_kg.round(1),
        "lower_kg": (imputed.fuel_kg * np.exp(-half_width)).round(1),
        "upper_kg": (imputed.fuel_kg * np.exp(half_width)).round(1),
        "count": estimates.counts[imputed.indices],
    }
    warnings = estimates.warnings
    if missing_count := totals["missing_flights"][0]:
        template = "the totals lack {count} flights with no fuel and no estimate"
        warnings = [Message("incomplete_totals", template, count=missing_count), *warnings]
    body = {
        "totals": totals,
        "estimates": pl.DataFrame(imputed_columns),
        "outliers": estimates.tabulate_outliers(),
    }
    return OperationResult(body, warnings)


class _ImputedFlights:
    """The flights with no measurement, corrected by the effects that the measured ones show."""

    def __init__(
        self, estimates: FlightEstimates, groupings: Mapping[str, Grouping], is_trained: bool
    ) -> None:
        from overflight.estimators.random_effects import RandomEffectsRegressor

        factor = TRAINED_SD_FACTOR if is_trained else 1.0
        sds = {name: factor * sd for name, sd in PERSISTENT_SDS.items()} | TRANSIENT_SDS
        terms = [Term((column,), penalty=sd**-2) for column, sd in enumerate(sds.values())]
        codes = np.column_stack([groupings[name][1] for name in sds]).astype(float)
        measured = np.flatnonzero(estimates.is_measured & estimates.is_predicted)
        # Ratios, not logarithms: a sum needs the mean, which lies above the median.
        ratios = estimates.measured_kg[measured] / estimates.expected_kg[measured]
        scores = np.append((ratios.clip(*RATIO_LIMITS) - 1) / estimates.sd[measured], 0.0)
        # The last row has codes above all others. With it the fit needs no measured flight, and
        # the regressor tells apart all the groups that have none.
        X = np.vstack([codes[measured], codes.max(axis=0) + 1])
        weights = np.append(estimates.counts[measured], 1.0)
        self._regressor = RandomEffectsRegressor(terms, fit_intercept=False, tol=1e-9)
        residuals = scores - self._regressor.fit(X, scores, weights).predict(X)
        # The interval says little of rare large errors, which count in a sum: measure them.
        self._noise_variance = max(1.0, float(weights @ residuals**2 / max(weights.sum() - 1, 1)))

        self.indices = np.flatnonzero(~estimates.is_measured & estimates.is_predicted)
        self._codes, counts = codes[self.indices], estimates.counts[self.indices]
        expected_kg, sd = estimates.expected_kg[self.indices], estimates.sd[self.indices]
        self._shared_sd_kg = counts * expected_kg * sd
        # The remaining errors are independent. A fraction of a flight has that fraction of one.
        self._independent_variance = self._shared_sd_kg**2 / np.maximum(counts, 1)
        correction = 1 + sd * self._regressor.parameters_.predict(self._codes)
        self.fuel_kg = expected_kg * correction.clip(*RATIO_LIMITS)

    def compute_sum_sd_kg(self, grouping: Grouping) -> Array:
        """Return the standard deviation of each group's imputed fuel, (groups,)."""
        group_count, group_ids = len(grouping[0]), grouping[1][self.indices]
        variance = np.bincount(group_ids, self._independent_variance, group_count)
        shared_variance = self._regressor.compute_sum_variances(
            self._codes, self._shared_sd_kg, group_ids, group_count
        )
        return np.sqrt(self._noise_variance * (variance + shared_variance))


def _build_groupings(estimates: FlightEstimates) -> dict[str, Grouping]:
    rows = estimates.table.rows
    columns = {name: rows[name] for name in ("aircraft_type", "airline", "tail")}
    columns |= {"all": build_object_array(["all"] * len(rows)), "route": estimates.route}
    columns |= {"month": _format_dates(rows, "M"), "day": _format_dates(rows, "D")}
    return {name: group_rows(column) for name, column in columns.items()}


def _format_dates(rows: RecordBatch, unit: str) -> Array:
    """Return each row's local date to the numpy `unit`, or None."""
    times = np.nan_to_num(compute_local_seconds(rows)).astype("datetime64[s]")
    dates, indices = np.unique(times.astype(f"datetime64[{unit}]"), return_inverse=True)
    texts = dates.astype(str).astype(object)[indices]
    return np.where(rows.is_present("time"), texts, np.array(None))


def _sum_by_group(
    estimates: FlightEstimates, imputed: _ImputedFlights, grouping: Grouping
) -> dict[str, Any]:
    (labels, group_ids), is_measured = grouping, estimates.is_measured

    def sum_rows(selection: Array, per_flight: Array | float = 1.0) -> Array:
        values = estimates.counts[selection] * per_flight
        # With no rows, `bincount` returns integers.
        return np.bincount(group_ids[selection], values, len(labels)).astype(float)

    measured_kg = sum_rows(is_measured, estimates.measured_kg[is_measured])
    estimated_kg = sum_rows(imputed.indices, imputed.fuel_kg)
    relative_sd = imputed.compute_sum_sd_kg(grouping) / np.maximum(estimated_kg, 1e-9)
    interval_factor = np.exp(NORMAL_90 * relative_sd)
    fuel = {
        "measured_kg": measured_kg,
        "estimated_kg": estimated_kg,
        "fuel_kg": measured_kg + estimated_kg,
        "lower_kg": measured_kg + estimated_kg / interval_factor,
        "upper_kg": measured_kg + estimated_kg * interval_factor,
    }
    return {
        "group": labels,
        "flights": np.bincount(group_ids, estimates.counts),
        "measured_flights": sum_rows(is_measured),
        "estimated_flights": sum_rows(imputed.indices),
        "missing_flights": sum_rows(~is_measured & ~estimates.is_predicted),
        **fuel,
        **{f"co2_{name.removeprefix('fuel_')}": CO2_PER_KG * kg for name, kg in fuel.items()},
    }


def _build_example() -> dict[str, Any]:
    flight = {"aircraft_type": "A320", "origin": "AMS", "destination": "MAD"}
    flights = [
        flight | {"time": "2025-03-30T08:00:00Z", "fuel_kg": 5480},
        flight | {"time": "2025-03-31T08:00:00Z"},
        flight | {"time": "2025-04-01T08:00:00Z", "fuel_kg": 5610},
    ]
    return {"flights": flights}


TOTALS = Operation(
    "fuel-totals",
    "/v1/fuel/totals",
    "Fill the gaps in a flight list, and total its fuel and CO2 by route, type and month.",
    compute_totals,
    inputs=(COUNTED_FLIGHTS,),
    build_example=_build_example,
)
