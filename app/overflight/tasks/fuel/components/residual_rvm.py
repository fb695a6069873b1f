"""The ensemble's just-in-time RVMs: tuning their kernel by EFADE, and fitting the local models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from overflight.estimators.inference.jitl import LocalRvmParameters
from overflight.schema.batch import Array, Mask
from overflight.tasks.fuel.parameters import Hyperparameters

if TYPE_CHECKING:
    from overflight.estimators.jitl import LocalRvmRegressor

DEFAULT_WIDTH = 3.0  # of an untuned kernel, in standard deviations
CANDIDATE_COUNT, TUNING_CANDIDATE_COUNT = 300, 75  # kernel centres from which an RVM selects
ANCHOR_COUNT = 96
NEIGHBOUR_FRACTIONS = (0.03, 0.1, 0.3, 0.6)
MIN_NEIGHBOUR_COUNT = 100
MIN_TUNING_ROWS, MAX_TUNING_ROWS = 200, 5000
POPULATION_SIZE, GENERATION_COUNT = 12, 12


def fit_residual_rvm(
    inputs: Array,
    input_names: Sequence[str],
    residuals: Array,
    weights: Array,
    is_copy: Mask,
    hyperparameters: Hyperparameters,
    seed: int,
) -> tuple[LocalRvmParameters, Hyperparameters]:
    """Return the local models of `residuals`, and `hyperparameters` with the kernel selected.

    `inputs` (rows, inputs) are standardised. The rows that are not copies are in time order.
    """
    from overflight.estimators.efade import EfadeSearchCV
    from overflight.estimators.jitl import LocalRvmRegressor
    from overflight.estimators.rvm import RelevanceVectorRegressor

    rng = np.random.default_rng(seed)
    centres = inputs[rng.permutation(len(inputs))[:CANDIDATE_COUNT]]
    # Most of the residual is noise, whose variance therefore need not be estimated.
    noise_variance = max(float(np.average(residuals**2, weights=weights)), 1e-8)

    def fit_local_models(
        rows: Array | slice, widths: Array, fraction: float
    ) -> "LocalRvmRegressor":
        regressor = LocalRvmRegressor(
            RelevanceVectorRegressor(widths, candidates=centres, noise_variance=noise_variance),
            neighbour_count=max(int(fraction * len(residuals[rows])), MIN_NEIGHBOUR_COUNT),
            anchors=centres[:ANCHOR_COUNT],
        )
        return regressor.fit(inputs[rows], residuals[rows], weights[rows])

    def compute_validation_error(fraction: float) -> float:
        predictions = fit_local_models(train, widths, fraction).predict(inputs[validation])
        return float(weights[validation] @ np.abs(predictions - residuals[validation]))

    widths = get_kernel_widths(hyperparameters, input_names)
    fraction = hyperparameters.neighbour_fraction or NEIGHBOUR_FRACTIONS[-1]
    originals = np.flatnonzero(~is_copy)
    if hyperparameters.kernel_widths is None and len(originals) >= MIN_TUNING_ROWS:
        parts = np.split(originals, [len(originals) * 3 // 4])
        train, validation = (rng.permutation(part)[:MAX_TUNING_ROWS] for part in parts)
        search = EfadeSearchCV(
            RelevanceVectorRegressor(
                candidates=centres[:TUNING_CANDIDATE_COUNT], noise_variance=noise_variance
            ),
            cv=[(train, validation)],
            population_size=POPULATION_SIZE,
            generation_count=GENERATION_COUNT,
            refit=False,
            random_state=seed,
        )
        widths = search.fit(inputs, residuals, sample_weight=weights).best_params_["widths"]
        fraction = min(NEIGHBOUR_FRACTIONS, key=compute_validation_error)
    hyperparameters = replace(
        set_kernel_widths(hyperparameters, input_names, widths), neighbour_fraction=fraction
    )
    widths = get_kernel_widths(hyperparameters, input_names)
    return fit_local_models(slice(None), widths, fraction).parameters_, hyperparameters


def get_kernel_widths(hyperparameters: Hyperparameters, input_names: Sequence[str]) -> Array:
    """Return a width per input. An input that was constant in the tuning rows has the default."""
    widths = hyperparameters.kernel_widths or {}
    return np.array([widths.get(name, DEFAULT_WIDTH) for name in input_names])


def set_kernel_widths(
    hyperparameters: Hyperparameters, input_names: Sequence[str], widths: Array
) -> Hyperparameters:
    """Return `hyperparameters` with `widths`, rounded for display."""
    named_widths = dict(zip(input_names, widths.round(3).tolist(), strict=True))
    return replace(hyperparameters, kernel_widths=named_widths)
