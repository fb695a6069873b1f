"""The steps of training: select hyperparameters on the folds, fit, and calibrate the intervals."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from overflight.estimators.inference.error_scale import ErrorScaleParameters
from overflight.estimators.preprocessing import compute_recency_weights, subsample_by_group
from overflight.schema.batch import Array, RecordBatch
from overflight.schema.validation import InputError, compute_valid_mask
from overflight.tasks.base import Fold, HeldOut, TrainingContext
from overflight.tasks.fuel.components.similar_flights import build_archive
from overflight.tasks.fuel.features import (
    FlightEncoder,
    Flights,
    clear_fields,
    combine_codes,
    fit_encoder,
)
from overflight.tasks.fuel.methods import METHODS, PHYSICS_METHOD
from overflight.tasks.fuel.parameters import FuelParameters, Hyperparameters, Submodel
from overflight.tasks.fuel.schema import TRAINING
from overflight.tasks.fuel.uncertainty import (
    ERROR_SCALE_TERMS,
    build_error_scale_matrix,
    compute_training_coverage,
)
from overflight.tasks.splitting import sort_by_time

MIN_ROWS = 10  # also of flights with flight_time_min, for the timed submodel
MAX_ROWS, MAX_FOLD_ROWS = 200_000, 50_000  # more are subsampled, the busiest routes first
MAX_HELD_OUT_ROWS = 8000  # per fold
MAX_SLOW_HELD_OUT_ROWS = 60  # per fold, for a method that fits a model per request
HALF_LIFE_DAYS, MIN_RECENCY_WEIGHT = 30.0, 0.08
MASKED_COPY_WEIGHT = 0.3
UNTIMED_WEIGHT = 0.1  # of a flight with no flight_time_min, in the timed submodel
PRIOR_SD = 0.07  # of log fuel, assumed with few held-out rows
# All folds give the relative widths. The latest give their level, if they have enough rows.
CALIBRATION_FOLD_COUNT, MIN_CALIBRATION_ROWS = 2, 1000
MIN_UNTIMED_WIDENING = 1.02  # of the mean interval, against that with the flight time


@dataclass(frozen=True)
class Selection:
    """The result of the folds."""

    hyperparameters: Mapping[bool, Hyperparameters]  # by whether the submodel is the timed one
    folds: Sequence[HeldOut[FuelParameters]] = ()  # for calibration


def build_physics_parameters(context: TrainingContext) -> FuelParameters:
    """Return the default model, which is the physics alone."""
    return _build_shared_parameters(PHYSICS_METHOD, TRAINING.build_batch({}))[0]


def select_hyperparameters(
    rows: RecordBatch, folds: Sequence[Fold], context: TrainingContext
) -> Selection:
    """Fit every fold, and return the hyperparameters that best predict the validation rows.

    The kernel is tuned within the first fold's train rows, which precede all validation rows.
    """
    if len(rows) < MIN_ROWS:
        raise InputError(
            "too_few_rows",
            "a fuel model needs at least {minimum} training flights; got {count}",
            minimum=MIN_ROWS,
            count=len(rows),
        )
    selected: dict[bool, Hyperparameters] = {}
    held_out, rng = [], np.random.default_rng(context.seed)
    for fold in context.progress(folds, "Validating fuel"):
        parameters = fit_parameters(fold.train, Selection(selected), context, MAX_FOLD_ROWS)
        held_out.append(HeldOut(parameters, fold.validation))
        for is_timed, submodel in _get_submodels(parameters).items():
            selected[is_timed] = submodel.regressor.hyperparameters
    for is_timed, hyperparameters in selected.items():
        fits = []
        for submodel, encoder, originals in _iterate_held_out(held_out, is_timed):
            flights = encoder.encode_flights(encoder.append_masked_copies(originals, rng))
            # Of the copies, only those that lost their airports are needed, for their own weights.
            is_needed = (np.arange(len(flights)) < len(originals)) | (
                ~flights.has_route & flights.has_route.any()
            )
            fits.append((submodel.regressor, flights.take(is_needed)))
        method = METHODS[context.options["method"]]
        selected[is_timed] = method.select_on_folds(hyperparameters, fits)
    return Selection(selected, held_out)


def fit_parameters(
    rows: RecordBatch, selection: Selection, context: TrainingContext, max_rows: int | None = None
) -> FuelParameters:
    """Return the uncalibrated model of `rows`."""
    method_name, rng = context.options["method"], np.random.default_rng(context.seed)
    rows = rows.take(sort_by_time(rows))
    parameters, encoder, flights = _build_shared_parameters(method_name, rows)
    groups = combine_codes(flights.type_code, flights.route_code)
    sample = subsample_by_group(groups, rng.random(len(rows)), max_rows or MAX_ROWS)
    weights = compute_recency_weights(flights.age_days[sample], HALF_LIFE_DAYS, MIN_RECENCY_WEIGHT)
    rows = encoder.append_masked_copies(rows.take(sample).replace(weight=weights), rng)
    is_copy = np.arange(len(rows)) >= len(sample)
    weights = rows["weight"] * np.where(is_copy, MASKED_COPY_WEIGHT, 1.0)

    def fit_submodel(is_timed: bool, rows: RecordBatch, weights: Array) -> Submodel:
        hyperparameters = selection.hyperparameters.get(is_timed, Hyperparameters())
        flights, method = encoder.encode_flights(rows), METHODS[method_name]
        return Submodel(method.fit(flights, weights, is_copy, hyperparameters, context.seed))

    untimed, timed = fit_submodel(False, clear_fields(rows, "flight_time_min"), weights), None
    has_time = rows.is_present("flight_time_min")
    if np.count_nonzero(has_time & ~is_copy) >= MIN_ROWS:
        timed = fit_submodel(True, rows, weights * np.where(has_time, 1.0, UNTIMED_WEIGHT))
    return replace(parameters, untimed=untimed, timed=timed)


def calibrate_intervals(
    parameters: FuelParameters, selection: Selection, test: HeldOut[FuelParameters] | None
) -> FuelParameters:
    """Return `parameters` with intervals from the errors of other fits on their held-out rows."""
    held_out = [*selection.folds, *([test] if test else [])]
    encoder, calibrated = FlightEncoder(parameters.encoder), {}
    for is_timed, submodel in _get_submodels(parameters).items():
        error_scale = _fit_error_scale(parameters.method, submodel, encoder, held_out, is_timed)
        calibrated[is_timed] = replace(submodel, error_scale=error_scale)
    untimed, timed = calibrated[False], calibrated.get(True)
    if timed and timed.error_scale and (scale := untimed.error_scale):
        # With few rows, chance could make the submodel with less information look more precise.
        timed_width = timed.error_scale.multiplier * timed.error_scale.sd
        multiplier = max(scale.multiplier, MIN_UNTIMED_WIDENING * timed_width / scale.sd)
        untimed = replace(untimed, error_scale=replace(scale, multiplier=multiplier))
    return replace(parameters, untimed=untimed, timed=timed)


def _build_shared_parameters(
    method_name: str, rows: RecordBatch
) -> tuple[FuelParameters, FlightEncoder, Flights]:
    """Return a model with no submodels, its encoder, and `rows` encoded."""
    encoder = fit_encoder(rows)
    flights = encoder.encode_flights(rows)
    coverage = compute_training_coverage(flights, len(encoder.types))
    parameters = FuelParameters(method_name, encoder.parameters, coverage, build_archive(flights))
    return parameters, encoder, flights


def _get_submodels(parameters: FuelParameters) -> dict[bool, Submodel]:
    submodels = {False: parameters.untimed, True: parameters.timed}
    return {is_timed: submodel for is_timed, submodel in submodels.items() if submodel}


def _iterate_held_out(
    held_out: Sequence[HeldOut[FuelParameters]], is_timed: bool
) -> Iterator[tuple[Submodel, FlightEncoder, RecordBatch]]:
    """Yield each fit's submodel, its encoder, and the held-out rows that it can predict."""
    for fold in held_out:
        encoder = FlightEncoder(fold.parameters.encoder)
        rows = fold.rows if is_timed else clear_fields(fold.rows, "flight_time_min")
        is_usable = compute_valid_mask(len(rows), encoder.validate_rows(rows))
        indices = np.flatnonzero(is_usable & (rows.is_present("flight_time_min") == is_timed))
        is_slow = METHODS[fold.parameters.method].fits_per_request
        step = len(indices) // (MAX_SLOW_HELD_OUT_ROWS if is_slow else MAX_HELD_OUT_ROWS) + 1
        if len(indices) and (submodel := fold.parameters.get_submodel(is_timed)):
            yield submodel, encoder, rows.take(indices[::step])


def _fit_error_scale(
    method_name: str,
    submodel: Submodel,
    encoder: FlightEncoder,
    held_out: Sequence[HeldOut[FuelParameters]],
    is_timed: bool,
) -> ErrorScaleParameters | None:
    """Return the interval model of `submodel`, or None if no held-out row can be predicted."""
    from overflight.estimators.error_scale import fit_error_scale

    rng, parts = np.random.default_rng(0), []
    for fold_id, (fit, fold_encoder, originals) in enumerate(_iterate_held_out(held_out, is_timed)):
        rows = fold_encoder.append_masked_copies(originals, rng)
        # The fold was fitted before the member weights were selected.
        regressor = replace(fit.regressor, hyperparameters=submodel.regressor.hyperparameters)
        estimate = METHODS[method_name].predict(regressor, fold_encoder.encode_flights(rows))
        # Codes differ between fits, so the interval model needs those of the final encoder.
        X = build_error_scale_matrix(encoder.encode_flights(rows))
        errors = np.log(rows["fuel_kg"]) - estimate.log_fuel
        is_original = np.arange(len(rows)) < len(originals)
        parts.append((X, errors, estimate.variance, np.full(len(rows), fold_id), is_original))
    if not parts:
        return None
    X, errors, variance, fold_ids, is_original = map(np.concatenate, zip(*parts, strict=True))
    # The errors of early folds, whose fits had fewer rows, overstate those of the final fit.
    is_recent = is_original & (fold_ids >= len(parts) - CALIBRATION_FOLD_COUNT)
    mask = is_recent if np.count_nonzero(is_recent) >= MIN_CALIBRATION_ROWS else is_original
    return fit_error_scale(ERROR_SCALE_TERMS, X, errors, variance, fold_ids, PRIOR_SD, mask)
