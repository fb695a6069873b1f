"""Aircraft types ranked by their probability of a loud event under the same conditions.

A type's observed fraction of loud events depends mostly on the monitors that it passes. So each
type is averaged over the conditions of all traffic, which is Pearl's adjustment for confounders.
"""

import numpy as np

from overflight.errors import Joined, Message, Option
from overflight.estimators.belief_network.structure import compute_marginal
from overflight.schema.batch import Array
from overflight.schema.fields import FieldSpec, FieldType
from overflight.schema.validation import InputError
from overflight.tasks.base import Operation, OperationContext, OperationResult
from overflight.tasks.rules.config import BAND_FLOORS, BAND_SCALE, BANDS
from overflight.tasks.rules.features import FLIGHT_ATTRIBUTES
from overflight.tasks.rules.model import MetricModel, RulesModel
from overflight.tasks.rules.schema import CONDITIONS, METRIC, build_band_option

LOUD_FRACTION = 0.25
MIN_OVERLAP = 0.5
_NO_TYPE_EFFECT = Message("no_type_effect", "the events show no difference between the types")


def rank_types(context: OperationContext[RulesModel]) -> OperationResult:
    """Return the types with enough events, by increasing adjusted probability of a loud event."""
    import polars as pl

    options = context.options
    model = context.load_model().get_metric_model(options["metric"])
    if "aircraft_type" not in model.features:
        template = "types cannot be ranked: the training events have no aircraft_type"
        raise InputError("no_aircraft_types", template)
    probabilities, counts, overlap = _adjust_for_conditions(model, model.select_states(options))
    loud_band = options["loud_band"] or _select_loud_band(counts.sum(axis=0))
    loud_bands, totals = slice(BANDS.index(loud_band), None), counts.sum(axis=1)
    columns = {
        "aircraft_type": model.states["aircraft_type"],
        "loud_probability": probabilities[:, loud_bands].sum(axis=1).clip(max=1),
        "expected_level_db": probabilities @ BAND_SCALE.centers,
        "observed_loud_share": counts[:, loud_bands].sum(axis=1) / totals.clip(min=1),
        "events": totals,
        "overlap": overlap,
    }
    ranking = (
        pl.DataFrame(columns)
        .drop_nulls("aircraft_type")
        .filter(pl.col("events") >= options["min_events"])
        .sort("loud_probability", "expected_level_db", "aircraft_type")
    )
    warnings = []
    if count := len(model.seen_values["aircraft_type"]) - len(ranking):
        template = "{count} types are excluded for having too few events: see {option}"
        warnings.append(Message("rare_types", template, count=count, option=Option("min_events")))
    if types := ranking.filter(pl.col("overlap") < MIN_OVERLAP)["aircraft_type"].to_list():
        template = "never measured in most of these conditions: {types}"
        warnings.append(Message("low_overlap", template, types=Joined(types)))
    if model.features.index("aircraft_type") not in model.network.nodes[-1].parents:
        warnings.append(_NO_TYPE_EFFECT)
    body = {
        "items": ranking.with_columns(pl.col(pl.Float64).round(4)).with_row_index("rank", 1),
        "metric": model.metric,
        "loud_band": loud_band,
        "loud": BAND_FLOORS[loud_band],
    }
    return OperationResult(body, warnings)


def _adjust_for_conditions(
    model: MetricModel, slices: tuple[slice, ...]
) -> tuple[Array, Array, Array]:
    """Return the adjusted probabilities and event counts (types, bands), and the overlap (types,).

    The overlap is the fraction of the traffic at whose operation and monitor the type was measured.
    """
    counts = model.counts[slices]
    if not counts.any():
        template = "no training event matches these conditions: remove some of them"
        raise InputError("no_matching_events", template)
    type_axis, _ = axes = model.features.index("aircraft_type"), len(model.features)
    table = np.broadcast_to(model.network.nodes[-1].table, model.counts.shape)[slices]
    traffic = counts.sum(axes, keepdims=True) / counts.sum()
    flight_axes = [axis for axis, name in enumerate(model.features) if name in FLIGHT_ATTRIBUTES]
    is_measured = compute_marginal(counts, flight_axes) > 0
    return (
        compute_marginal(table * traffic, axes).reshape(-1, len(BANDS)),
        compute_marginal(counts, axes).reshape(-1, len(BANDS)),
        compute_marginal(traffic * is_measured, [type_axis]).ravel(),
    )


def _select_loud_band(band_counts: Array) -> str:
    """Return the band at and above which the fraction of events is nearest `LOUD_FRACTION`."""
    fractions = band_counts[::-1].cumsum()[::-1] / band_counts.sum()
    return BANDS[1 + int(np.abs(fractions[1:] - LOUD_FRACTION).argmin())]


RANKING = Operation(
    "ranking",
    "/v1/rules/ranking",
    "Rank aircraft types by the probability of a loud event in equal conditions, quietest first.",
    rank_types,
    options=(
        *(field for field in CONDITIONS if field.name != "aircraft_type"),
        build_band_option(
            "loud_band",
            "The lowest loud band. By default, about a quarter of the events are loud.",
            choices=BANDS[1:],
        ),
        FieldSpec(
            "min_events",
            FieldType.INTEGER,
            "Exclude types with fewer events.",
            minimum=1,
            default=10,
        ),
        METRIC,
    ),
)
