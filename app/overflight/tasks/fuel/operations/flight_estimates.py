"""An analyst's flight list, with the model's estimate of each flight."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from overflight.aviation.performance.routes import AIRPORT_FIELDS
from overflight.errors import Joined, Message
from overflight.estimators.conformal import NORMAL_90
from overflight.formats.table import Table
from overflight.schema.batch import (
    Array,
    Mask,
    RecordBatch,
    build_category_index,
    build_object_array,
    encode_categories,
)
from overflight.schema.fields import Schema
from overflight.schema.validation import InputError, RowError, compute_valid_mask, count_by_reason
from overflight.tasks.base import COUNT, OperationInput
from overflight.tasks.fuel.features import clear_fields
from overflight.tasks.fuel.model import FuelModel
from overflight.tasks.fuel.plausibility import find_fuel_outliers
from overflight.tasks.fuel.schema import DISTANCE, FLIGHT_TIME, FUEL, REQUEST, TRAINING
from overflight.tasks.scoring import ScoringResult, score_batch

if TYPE_CHECKING:
    import polars as pl

UNKNOWN = "unknown"
# Where fuel_kg is this many times off for one flight, but not for `count` flights, it is a total.
MAX_TOTAL_RATIO = 1.5
MAX_LISTED_LOCATIONS = 5

_COUNT = replace(
    COUNT,
    header_pattern=(
        rf"{COUNT.header_pattern}|(?<![a-z])(?:legs|rotations|trips|vols|vuelos|voos|flüge)(?![a-z])"
        r"|^(?:n|qty|quantity|freq|daily|weekly|monthly|annual|per.?(?:day|week|month|year))$"
    ),
)

FLIGHTS = OperationInput(
    "flights",
    "A list of flights, with fuel_kg where it was measured.",
    replace(
        TRAINING,
        # With no upper limit, a column of totals is read and recognised. Outliers are excluded.
        fields=(
            *REQUEST.fields,
            replace(FUEL, required=False, maximum=None, typical_range=(150, 1e12)),
        ),
        find_outliers=find_fuel_outliers,
        decisive_groups=((FUEL.name,),),
    ),
    tolerant=True,
)
COUNTED_FLIGHTS = replace(
    FLIGHTS,
    description="A list of flights, with the fuel_kg of one flight where it was measured.",
    schema=replace(
        FLIGHTS.schema,
        fields=(*FLIGHTS.schema.fields, _COUNT),
        decisive_groups=((FUEL.name,), (COUNT.name,)),
    ),
)


@dataclass(frozen=True)
class FlightEstimates:
    """One value per row of `table`. Fuel is always that of one flight."""

    table: Table
    counts: Array  # the number of flights in the row
    measured_kg: Array  # NaN where the fuel is missing, invalid or implausible
    expected_kg: Array  # NaN where the model has no prediction
    sd: Array  # of log fuel, from the model's interval
    route: Array  # such as GRU-REC, whichever codes the list uses
    excluded: Sequence[RowError]  # each invalid or implausible fuel_kg, in row order
    warnings: list[Message]

    @property
    def is_measured(self) -> Mask:
        return ~np.isnan(self.measured_kg)

    @property
    def is_predicted(self) -> Mask:
        return ~np.isnan(self.expected_kg)

    def describe_locations(self, indices: Array) -> "pl.Series":
        """Return where the rows `indices` are in the input."""
        import polars as pl

        return pl.Series(list(map(self.table.describe_location, indices.tolist())), dtype=pl.String)

    def tabulate_outliers(self) -> "pl.DataFrame":
        """Return a row for each excluded fuel_kg, with the model's estimate and the reason."""
        import polars as pl

        indices = np.array([error.row for error in self.excluded], dtype=np.int64)
        columns = {
            "row": indices,
            "place": self.describe_locations(indices),
            "fuel_kg": self.table.rows["fuel_kg"][indices],
            "expected_kg": self.expected_kg[indices].round(1),
            "reason": pl.Series([str(error) for error in self.excluded], dtype=pl.String),
        }
        return pl.DataFrame(columns, nan_to_null=True)


def estimate_flights(
    model: FuelModel, table: Table, schema: Schema, hidden_fields: Sequence[str] = ()
) -> FlightEstimates:
    """Return the estimates of `table`, which has `schema`, without using `hidden_fields`."""
    rows, errors = table.rows, table.row_errors
    # An unknown JSON key may be a misspelt fuel_kg or count, and would change the result silently.
    if unknown_keys := [e for e in errors if e.field and e.field not in schema.by_name]:
        raise InputError.from_row_errors(unknown_keys)
    request_errors = [error for error in errors if error.field != FUEL.name]
    result = score_batch(model, clear_fields(rows, *hidden_fields), request_errors)
    expected_kg = result.get_numeric_column("fuel_kg")
    has_count = compute_valid_mask(len(rows), (e for e in errors if e.field == COUNT.name))
    counts = np.where(has_count, rows.columns.get(COUNT.name, 1.0), 1.0)
    _require_fuel_per_flight(table, counts, expected_kg)
    excluded = _find_excluded_fuel(table, expected_kg)
    is_usable = compute_valid_mask(len(rows), excluded) & has_count
    return FlightEstimates(
        table,
        counts,
        measured_kg=np.where(is_usable, rows["fuel_kg"], np.nan),
        expected_kg=expected_kg,
        sd=np.log(result.get_numeric_column("upper_kg") / expected_kg) / NORMAL_90,
        route=_format_routes(model, rows),
        excluded=excluded,
        warnings=_build_warnings(table, result, excluded, counts),
    )


def group_rows(*columns: Array) -> tuple[list[str], Array]:
    """Return the sorted labels of the groups of these text columns, and each row's group."""
    cells = zip(*(column.tolist() for column in columns), strict=True)
    labels = [" ".join(name or UNKNOWN for name in cell) for cell in cells]
    codes = build_category_index(sorted(set(labels)))
    return list(codes), encode_categories(build_object_array(labels), codes)


def _build_warnings(
    table: Table, result: ScoringResult, excluded: Sequence[RowError], counts: Array
) -> list[Message]:
    scope = {"total": len(counts), "noun": "flights" if (counts == 1).all() else "rows"}
    warning_counts = {key: int(mask.sum()) for key, mask in result.prediction.warnings.items()}
    summaries: list[tuple[str, str, Mapping[Any, int]]] = [
        ("fuel_excluded", "count as not measured", count_by_reason(excluded)),
        ("flights_not_estimated", "cannot be estimated", count_by_reason(result.row_errors)),
        ("flights_with_warning", "have a warning", warning_counts),
    ]
    template = "{count} of {total} {noun} {status}: {reason}"
    warnings = [
        Message(code, template, count=count, status=status, reason=reason, **scope)
        for code, status, reason_counts in summaries
        for reason, count in reason_counts.items()
        if count
    ]
    examples = [
        Joined([table.describe_location(error.row), error.build_message()], ": ")
        for error in excluded[:MAX_LISTED_LOCATIONS]
    ]
    if examples:
        template = "the table outliers lists each excluded fuel_kg. {examples}"
        warnings.append(Message("outliers_listed", template, examples=Joined(examples, ". ")))
    return warnings


def _find_excluded_fuel(table: Table, expected_kg: Array) -> list[RowError]:
    """Return the reader's errors in fuel_kg, and the outliers that the reader cannot find.

    It skips rows with an error in another field, and has no model for a type with no envelope.
    """
    rows = table.rows
    for field in (DISTANCE, FLIGHT_TIME):
        values = rows[field.name]
        rows = rows.replace(**{field.name: np.where(field.find_invalid(values), np.nan, values)})
    errors = [*find_fuel_outliers(rows, expected_kg), *table.row_errors]
    by_row = {error.row: error for error in errors if error.field == FUEL.name}
    return [by_row[row] for row in sorted(by_row)]


def _require_fuel_per_flight(table: Table, counts: Array, expected_kg: Array) -> None:
    """Raise InputError if fuel_kg is the total of a row's flights in most rows that can show it."""
    with np.errstate(divide="ignore", invalid="ignore"):
        log_ratios, log_counts = np.log(table.rows["fuel_kg"] / expected_kg), np.log(counts)
        total_misfits = abs(log_ratios - log_counts)
    limit = np.log(MAX_TOTAL_RATIO)
    is_informative = np.isfinite(total_misfits) & (abs(log_counts) > limit)
    is_total = is_informative & (total_misfits < np.minimum(abs(log_ratios), limit))
    if 2 * is_total.sum() > is_informative.sum():
        row = int(is_total.argmax())
        raise InputError(
            "fuel_is_total",
            "fuel_kg must be the fuel of one flight, but it is the total of the row's flights: "
            "{location} has {fuel_kg:.10g} kg with count {count:.10g}, and one such flight burns "
            "about {expected_kg:.0f} kg. Divide fuel_kg by count",
            location=table.describe_location(row),
            fuel_kg=float(table.rows["fuel_kg"][row]),
            count=float(counts[row]),
            expected_kg=float(expected_kg[row]),
        )


def _format_routes(model: FuelModel, rows: RecordBatch) -> Array:
    airports = model.encoder.airports
    origins, destinations = (
        np.where(indices >= 0, airports.codes[indices], rows[field])
        for field, indices in zip(AIRPORT_FIELDS, airports.find_indices(rows), strict=True)
    )
    pairs = zip(origins, destinations, strict=True)
    return build_object_array(f"{start}-{end}" if start and end else None for start, end in pairs)
