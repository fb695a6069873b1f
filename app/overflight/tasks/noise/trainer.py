"""The training steps: blend weights from rolling-origin folds, the fit, and the intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from overflight.aviation.acoustics.fields import METRICS, TRAINING
from overflight.estimators.blending import fit_blend_weights
from overflight.estimators.robust import estimate_robust_sd
from overflight.schema.batch import Array, RecordBatch
from overflight.schema.validation import InputError, compute_valid_mask
from overflight.tasks.base import Fold, HeldOut, Trainer, TrainingContext
from overflight.tasks.noise.cleaning import TrainingSet, build_training_set
from overflight.tasks.noise.components.blend import Candidates
from overflight.tasks.noise.config import CONFIG
from overflight.tasks.noise.features import (
    EventEncoder,
    Features,
    Measurements,
    expand_measurements,
    fit_encoder,
)
from overflight.tasks.noise.methods import METHODS
from overflight.tasks.noise.model import LearnedCorrection, NoiseModel
from overflight.tasks.noise.parameters import LearnedParameters, NoiseParameters
from overflight.tasks.noise.uncertainty import (
    ERROR_SCALE_TERMS,
    WIDENING_FIELDS,
    compute_training_coverage,
)
from overflight.tasks.splitting import split_rolling_origin

# Calibration excludes a window whose errors are far above the median window's. The test rows make
# one window more than the folds do, so larger errors count only if they last throughout them.
TEST_WINDOW_COUNT = 4
MAX_MISSING_FIELD_EVENTS = 2000
MIN_MISSING_FIELD_FRACTION = 0.02  # of the residual variance: a missing field always widens


class HeldOutErrors(NamedTuple):
    """One window's errors. Each fit has its own codes, so the requests are kept as they were."""

    requests: RecordBatch
    error_db: Array
    model_variance: Array


@dataclass(frozen=True)
class Hyperparameters:
    blend_weights: Array  # (metrics, candidates)
    fold_errors: Sequence[HeldOutErrors]


class Validation(NamedTuple):
    """A fitted correction's candidates for measurements that it was not fitted to."""

    correction: LearnedCorrection
    measurements: Measurements
    features: Features
    candidates: Candidates

    def compute_errors(self, weights: Array | None = None) -> HeldOutErrors:
        """Return the errors with `weights` (metrics, candidates), by default the fitted ones."""
        level_db = self.correction.blend_candidates(self.features, self.candidates, weights)
        requests, measured_db, _ = self.measurements
        return HeldOutErrors(requests, level_db - measured_db, self.candidates.variance)


def build_physics_parameters(context: TrainingContext) -> NoiseParameters:
    """Return the default model: Doc 29 with no correction."""
    rows = TRAINING.build_batch({})
    return NoiseParameters("physics", fit_encoder(rows, expand_measurements(rows)).parameters)


def select_hyperparameters(
    rows: RecordBatch, folds: Sequence[Fold], context: TrainingContext
) -> Hyperparameters:
    """Return each metric's blend weights, and the out-of-fold errors with them."""
    if len(rows) < CONFIG.min_rows:
        template = "a noise model needs {minimum} events to learn from; got {count}"
        raise InputError("too_few_rows", template, minimum=CONFIG.min_rows, count=len(rows))
    prior = METHODS[context.options["method"]].compute_prior_weights(len(rows))
    weights, validations = np.tile(prior, (len(METRICS), 1)), []
    for fold in context.progress(folds, "Validating on rolling folds"):
        parameters = fit_parameters(fold.train, Hyperparameters(weights, ()), context)
        step = 1 + len(fold.validation) // CONFIG.max_validation_rows
        if validation := validate_model(parameters, fold.validation.take(slice(None, None, step))):
            validations.append(validation)
    if not validations:  # no fold knew a later monitor or type: assume one error of the prior size
        request = expand_measurements(rows).requests.take(slice(1))
        prior_error = HeldOutErrors(request, np.array([CONFIG.prior_sd_db]), np.zeros(1))
        return Hyperparameters(weights, [prior_error])
    if len(prior):
        weights = _fit_weights(validations, prior)
    return Hyperparameters(weights, [v.compute_errors(weights) for v in validations])


def fit_parameters(
    rows: RecordBatch, hyperparameters: Hyperparameters, context: TrainingContext
) -> NoiseParameters:
    """Return the model of `rows`, whose intervals are not yet calibrated."""
    method, rng = context.options["method"], np.random.default_rng(context.seed)
    training_set = build_training_set(rows, rng)
    learned = LearnedParameters(
        coverage=compute_training_coverage(training_set),
        correction=METHODS[method].fit_correction(training_set, rng),
        blend_weights=hyperparameters.blend_weights,
        missing_field_variances=np.zeros(len(WIDENING_FIELDS)),
    )
    correction = LearnedCorrection(method, training_set.encoder, learned)
    variances = _measure_missing_field_variances(correction, training_set)
    learned = replace(learned, missing_field_variances=variances)
    return NoiseParameters(method, training_set.encoder.parameters, learned)


def calibrate_intervals(
    parameters: NoiseParameters,
    hyperparameters: Hyperparameters,
    held_out: HeldOut[NoiseParameters] | None,
) -> NoiseParameters:
    """Return `parameters` with intervals from the out-of-fold errors and those of `held_out`."""
    from overflight.estimators.error_scale import fit_error_scale

    windows = list(hyperparameters.fold_errors)
    if held_out:
        step = 1 + len(held_out.rows) // (TEST_WINDOW_COUNT * CONFIG.max_validation_rows)
        for indices in np.array_split(np.arange(0, len(held_out.rows), step), TEST_WINDOW_COUNT):
            if validation := validate_model(held_out.parameters, held_out.rows.take(indices)):
                windows.append(validation.compute_errors())
    requests, errors, variances = zip(*windows, strict=True)
    X = EventEncoder(parameters.encoder).compute_features(RecordBatch.concat(requests)).X
    error_scale = fit_error_scale(
        ERROR_SCALE_TERMS,
        X,
        np.concatenate(errors),
        np.concatenate(variances),
        np.repeat(np.arange(len(windows)), list(map(len, errors))),
        CONFIG.prior_sd_db,
        np.ones(len(X), dtype=bool),
    )
    assert parameters.learned
    return replace(parameters, learned=replace(parameters.learned, error_scale=error_scale))


def validate_model(parameters: NoiseParameters, rows: RecordBatch) -> Validation | None:
    """Return a trained model's candidates for the `rows` that it accepts, or None if none."""
    model = NoiseModel(parameters)
    rows = rows.take(compute_valid_mask(len(rows), model.validate_requests(rows)))
    if not (model.correction and len(rows)):
        return None
    measurements = expand_measurements(rows)
    features, candidates = model.correction.predict_candidates(measurements.requests)
    return Validation(model.correction, measurements, features, candidates)


def _fit_weights(validations: Sequence[Validation], prior: Array) -> Array:
    """Return the blend weights, (metrics, candidates). An unmeasured metric keeps `prior`."""
    zero_weights = np.zeros((len(METRICS), len(prior)))
    residuals = -np.concatenate([v.compute_errors(zero_weights).error_db for v in validations])
    deviations = np.concatenate([v.candidates.deviations_db for v in validations])
    metric = np.concatenate([v.features.events.requested_metric for v in validations])
    fold_ids = np.repeat(np.arange(len(validations)), [len(v.features.X) for v in validations])
    masks = metric == np.arange(len(METRICS))[:, None]
    weights = np.array(
        [fit_blend_weights(deviations[m], residuals[m], fold_ids[m], prior) for m in masks]
    )
    return np.where(weights < CONFIG.min_blend_weight, 0.0, weights)


def _measure_missing_field_variances(
    correction: LearnedCorrection, training_set: TrainingSet
) -> Array:
    """Return the mean squared change of the level when each of `WIDENING_FIELDS` is cleared."""

    def predict_levels(requests: RecordBatch) -> Array:
        candidates = correction.predict_candidates(requests, skip_unweighted=True)
        return correction.blend_candidates(*candidates)

    variances = np.zeros(len(WIDENING_FIELDS))
    for index, name in enumerate(WIDENING_FIELDS):
        has_field = training_set.is_original & training_set.requests.is_present(name)
        if len(events := np.flatnonzero(has_field)[-MAX_MISSING_FIELD_EVENTS:]):
            requests = training_set.requests.take(events)
            level_db = predict_levels(requests)
            cleared_db = predict_levels(requests.replace(**{name: np.full(len(events), np.nan)}))
            residual_sd = estimate_robust_sd(level_db - training_set.level_db[events])
            minimum = MIN_MISSING_FIELD_FRACTION * residual_sd**2
            variances[index] = max(np.mean((cleared_db - level_db) ** 2), minimum)
    return variances


TRAINER = Trainer(select_hyperparameters, fit_parameters, calibrate_intervals, split_rolling_origin)
