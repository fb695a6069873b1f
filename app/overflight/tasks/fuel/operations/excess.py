"""The flights, and the tails, that burn more fuel than expected."""

from statistics import NormalDist
from typing import Any

import numpy as np

from overflight.errors import Joined
from overflight.schema.batch import Array, Mask
from overflight.schema.fields import FieldSpec, FieldType
from overflight.schema.timestamps import find_modal_offset
from overflight.schema.validation import InputError
from overflight.tasks.base import Operation, OperationContext, OperationResult
from overflight.tasks.fuel.features import format_optional_times
from overflight.tasks.fuel.model import FuelModel
from overflight.tasks.fuel.operations.flight_estimates import (
    FLIGHTS,
    FlightEstimates,
    estimate_flights,
    group_rows,
)

CONFIDENCE = FieldSpec(
    "confidence",
    FieldType.NUMBER,
    "The confidence required that an excess is not due to chance.",
    minimum=0.8,
    maximum=0.9999,
    default=0.99,
)
MIN_EXCESS = FieldSpec(
    "least_excess_percent",
    FieldType.NUMBER,
    "A smaller excess is not flagged, however significant it is.",
    minimum=0,
    maximum=100,
    default=2.0,
)
# A model that knew the tail, or its age, would predict the excess that is to be detected.
HIDDEN_FIELDS = ("tail", "aircraft_age_years")
# An outlier up to this many times the expected fuel may be real: a diversion, or long holding.
MAX_REAL_RATIO = 3.0
MIN_TAIL_FLIGHTS = 5
MIN_PEER_COUNT = 3  # tails in a fleet, for their median to be its reference
HUBER_SDS, HUBER_ITERATIONS = 3.0, 5
# The error that more flights cannot average out, as a fraction of one flight's standard deviation:
# that of a tail's routes and days and, if it has no peers, of the model for its type.
FLEET_REFERENCE_SD, MODEL_REFERENCE_SD = 0.1, 0.4


def find_excess(context: OperationContext[FuelModel]) -> OperationResult:
    """Return the tables `flights`, `tails` and `outliers`, and the count `flights_judged`."""
    import polars as pl

    table = context.tables["flights"]
    estimates = estimate_flights(context.load_model(), table, FLIGHTS.schema, HIDDEN_FIELDS)
    ratios = table.rows["fuel_kg"] / estimates.expected_kg
    may_be_real = (ratios > 1) & (ratios <= MAX_REAL_RATIO)
    tested = np.flatnonzero((estimates.is_measured & estimates.is_predicted) | may_be_real)
    if not len(tested):
        raise InputError(
            "no_measured_fuel",
            "no flight has both a measured fuel_kg and an estimate{reasons}",
            reasons=Joined(["", *estimates.warnings], "; "),
        )
    z_score = NormalDist().inv_cdf(context.options[CONFIDENCE.name])
    min_excess = np.log1p(context.options[MIN_EXCESS.name] / 100)
    excess, sd = np.full(len(ratios), np.nan), estimates.sd
    excess[tested] = np.log(ratios[tested])
    flagged = tested[excess[tested] > np.maximum(z_score * sd[tested], min_excess)]
    flagged = flagged[np.argsort(-excess[flagged] / sd[flagged], kind="stable")]
    with_tail = tested[(table.rows.is_present("tail") & estimates.is_measured)[tested]]
    flights = pl.DataFrame(_tabulate_flights(estimates, flagged))
    tails = pl.DataFrame(_tabulate_tails(estimates, with_tail, excess, z_score, min_excess))
    tails = tails.sort("flagged", "lower_percent", "tail", descending=True)
    conversions = pl.col(pl.Float64).round(1), pl.col(pl.Null).cast(pl.String)
    body = {
        "flights": flights.with_columns(*conversions),
        "tails": tails.with_columns(*conversions),
        "outliers": estimates.tabulate_outliers(),
        "flights_judged": len(tested),
    }
    return OperationResult(body, estimates.warnings)


def _tabulate_flights(estimates: FlightEstimates, indices: Array) -> dict[str, Any]:
    rows = estimates.table.rows.take(indices)
    measured_kg, expected_kg = rows["fuel_kg"], estimates.expected_kg[indices]
    return {
        "row": indices,
        "place": estimates.describe_locations(indices),
        "time": format_optional_times(rows["time"], find_modal_offset(estimates.table.rows)),
        **{name: rows[name].tolist() for name in ("tail", "aircraft_type")},
        "route": estimates.route[indices].tolist(),
        "fuel_kg": measured_kg,
        "expected_kg": expected_kg,
        "excess_kg": measured_kg - expected_kg,
        "excess_percent": 100 * (measured_kg / expected_kg - 1),
    }


def _tabulate_tails(
    estimates: FlightEstimates, indices: Array, excess: Array, z_score: float, min_excess: float
) -> dict[str, Any]:
    """Compare each tail with the median of its airline's tails of that type, or else the model."""
    rows, sd = estimates.table.rows.take(indices), estimates.sd[indices]
    _, tail_ids = group_rows(rows["tail"], rows["aircraft_type"], rows["airline"])
    _, first_indices, counts = np.unique(tail_ids, return_index=True, return_counts=True)
    tails, has_enough_flights = rows.take(first_indices), counts >= MIN_TAIL_FLIGHTS
    _, fleet_ids = group_rows(tails["aircraft_type"], tails["airline"])
    means, precisions = _compute_huber_means(excess[indices], sd, tail_ids)
    references, peer_counts = _compute_fleet_medians(means, fleet_ids, has_enough_flights)
    means, has_peers = means - references, peer_counts > 0
    # Variances relative to that of a mean of independent flights. A median's is pi / 2 of a mean's.
    persistent = np.where(has_peers, FLEET_REFERENCE_SD, MODEL_REFERENCE_SD) ** 2 * counts
    reference_variance = has_peers * np.pi / 2 / np.maximum(peer_counts, 1)
    lower = means - z_score * np.sqrt((1 + reference_variance + persistent) / precisions)
    return {
        **{name: tails[name].tolist() for name in ("tail", "aircraft_type", "airline")},
        "flagged": (lower > 0) & (means > min_excess) & has_enough_flights,
        "flights": counts,
        "against": np.where(has_peers, "fleet", "model"),
        "excess_percent": 100 * np.expm1(means),
        "lower_percent": 100 * np.expm1(lower),
        "excess_kg": -np.expm1(-means) * np.bincount(tail_ids, estimates.measured_kg[indices]),
    }


def _compute_huber_means(values: Array, sd: Array, group_ids: Array) -> tuple[Array, Array]:
    """Return each group's precision-weighted Huber mean, and the sum of its precisions."""
    precisions = np.bincount(group_ids, sd**-2.0)
    means = np.zeros(len(precisions))
    for _ in range(HUBER_ITERATIONS):
        scores = np.clip((values - means[group_ids]) / sd, -HUBER_SDS, HUBER_SDS)
        means += np.bincount(group_ids, scores / sd) / precisions
    return means, precisions


def _compute_fleet_medians(means: Array, fleet_ids: Array, is_peer: Mask) -> tuple[Array, Array]:
    """Return for each tail its fleet's median and the number of peers in it; zeros if too few."""
    medians, peer_counts = np.zeros((2, len(means)))
    for fleet_id in np.unique(fleet_ids):
        in_fleet = fleet_ids == fleet_id
        if len(peer_means := means[in_fleet & is_peer]) >= MIN_PEER_COUNT:
            medians[in_fleet], peer_counts[in_fleet] = np.median(peer_means), len(peer_means)
    return medians, peer_counts


def _build_example() -> dict[str, Any]:
    flight = {"aircraft_type": "A320", "origin": "AMS", "destination": "MAD", "tail": "SIM001"}
    return {"flights": [flight | {"fuel_kg": fuel_kg} for fuel_kg in (5480, 5610, 7900)]}


EXCESS = Operation(
    "fuel-excess",
    "/v1/fuel/excess",
    "Flag the flights, and the tails, that burn more fuel than they should.",
    find_excess,
    inputs=(FLIGHTS,),
    options=(CONFIDENCE, MIN_EXCESS),
    build_example=_build_example,
)
