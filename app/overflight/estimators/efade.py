"""Enhanced fitness-adaptive differential evolution.

Mohamed and Suganthan, "Real-Parameter Unconstrained Optimization Based on Enhanced
Fitness-Adaptive Differential Evolution Algorithm with Novel Mutation" (2018).
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted, validate_data

from overflight.estimators.arrays import Array
from overflight.parallel import map_parallel

Objective = Callable[[Array], float]
Optimizer = Callable[[Objective, Array, Array, int, int, int], tuple[Array, float]]

CROSSOVER_RANGES = np.array([[0.05, 0.15], [0.9, 1.0]])
RANDOM_STEP = 0.7  # F of DE/rand/1
PAIRS = ([0, 0, 1], [1, 2, 2])  # of best, middle and worst: each pair's better, and its worse


class EfadeSearchCV(MetaEstimatorMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Tunes a regressor's parameter that has one positive value per feature, on a log scale.

    The loss is the mean absolute validation error. A generation is evaluated by `map_parallel`.

    Args:
        estimator: The regressor.
        parameter: The name of its parameter, such as an RVM's kernel widths.
        bounds: The lowest and highest value. For standardised features, a kernel width of 40 in
            effect removes the feature.
        cv: As in `GridSearchCV`.
        population_size: The number of members.
        generation_count: The number of generations.
        refit: Whether to fit `best_estimator_` to all rows, which `predict` needs.
        optimizer: A function with the signature of `minimize`, to use instead of it.
        random_state: The optimiser's seed.

    Attributes:
        best_params_: The tuned parameter by name, (features,).
        best_score_: Minus its loss.
    """

    def __init__(
        self,
        estimator: Any,
        parameter: str = "widths",
        *,
        bounds: tuple[float, float] = (0.5, 40.0),
        cv: Any = 3,
        population_size: int = 10,
        generation_count: int = 10,
        refit: bool = True,
        optimizer: Optimizer | None = None,
        random_state: int = 0,
    ) -> None:
        self.estimator = estimator
        self.parameter = parameter
        self.bounds = bounds
        self.cv = cv
        self.population_size = population_size
        self.generation_count = generation_count
        self.refit = refit
        self.optimizer = optimizer
        self.random_state = random_state

    def fit(self, X: Array, y: Array, **fit_params: Array) -> Self:
        """Search on X (rows, features) and y (rows,). A `sample_weight` also weights the loss."""
        X, y = validate_data(self, X, y, dtype=float, y_numeric=True)
        splits = list(check_cv(self.cv).split(X, y))
        objective = partial(_compute_loss, self.estimator, self.parameter, X, y, fit_params, splits)
        low, high = (np.full(X.shape[1], np.log(bound)) for bound in self.bounds)
        point, loss = (self.optimizer or minimize)(
            objective, low, high, self.population_size, self.generation_count, self.random_state
        )
        self.best_params_, self.best_score_ = {self.parameter: np.exp(point)}, -loss
        if self.refit:
            estimator = clone(self.estimator).set_params(**self.best_params_)
            self.best_estimator_ = estimator.fit(X, y, **fit_params)
        return self

    def predict(self, X: Array) -> Array:
        """Return the predictions of `best_estimator_`, (rows,)."""
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_.predict(validate_data(self, X, dtype=float, reset=False))


def _compute_loss(
    estimator: Any,
    parameter: str,
    X: Array,
    y: Array,
    fit_params: dict[str, Array],
    splits: Sequence[tuple[Array, Array]],
    log_values: Array,
) -> float:
    estimator = clone(estimator).set_params(**{parameter: np.exp(log_values)})
    weights, losses = fit_params.get("sample_weight", np.ones(len(y))), []
    for train, validation in splits:
        estimator.fit(X[train], y[train], **{k: values[train] for k, values in fit_params.items()})
        errors = np.abs(estimator.predict(X[validation]) - y[validation])
        losses.append(np.average(errors, weights=weights[validation]))
    return float(np.mean(losses))


def minimize(
    objective: Objective,
    low: Array,
    high: Array,
    population_size: int,
    generation_count: int,
    seed: int = 0,
) -> tuple[Array, float]:
    """Return the best point between `low` and `high` (dimensions,), and its value.

    The objective's values must be finite and not negative: the steps depend on their ratios.
    """
    if population_size < 4:
        raise ValueError(f"population_size must be at least 4; got {population_size}")
    rng = np.random.default_rng(seed)
    points = rng.uniform(low, high, (population_size, len(low)))
    values = _evaluate_points(objective, points)
    low_rate_probability = 0.5  # of drawing a crossover rate from the low range
    for generation in range(1, generation_count + 1):
        # Three other members per member: the identity puts a member itself last.
        peer_indices = np.argsort(rng.random((population_size,) * 2) + np.eye(population_size))[
            :, :3
        ]
        first, second, third = points[peer_indices.T]
        is_exploring = rng.random((population_size, 1)) < (1 - generation / generation_count) ** 2
        mutants = np.where(
            is_exploring,
            first + RANDOM_STEP * (second - third),
            _mutate_triangular(points, values, peer_indices, rng),
        )
        ranges = (rng.random(population_size) >= low_rate_probability).astype(np.intp)
        trials = apply_crossover(points, mutants, rng.uniform(*CROSSOVER_RANGES[ranges].T), rng)
        trials = resample_out_of_bounds(trials, low, high, rng)
        trial_values = _evaluate_points(objective, trials)
        is_accepted = trial_values <= values
        points[is_accepted], values[is_accepted] = trials[is_accepted], trial_values[is_accepted]
        trial_counts = np.maximum(np.bincount(ranges, minlength=2), 1)
        success = np.bincount(ranges[is_accepted], minlength=2) / trial_counts + 0.01
        low_rate_probability += (success[0] / success.sum() - low_rate_probability) / generation
    return points[values.argmin()], float(values.min())


def apply_crossover(points: Array, mutants: Array, rates: Array, rng: np.random.Generator) -> Array:
    """Return binomial crossovers, (members, dimensions), with at least one mutant coordinate."""
    is_mutated = rng.random(points.shape) <= rates[:, None]
    is_mutated[np.arange(len(points)), rng.integers(points.shape[1], size=len(points))] = True
    return np.where(is_mutated, mutants, points)


def resample_out_of_bounds(
    points: Array, low: Array, high: Array, rng: np.random.Generator
) -> Array:
    return np.where((points < low) | (points > high), rng.uniform(low, high, points.shape), points)


def _mutate_triangular(
    points: Array, values: Array, peer_indices: Array, rng: np.random.Generator
) -> Array:
    """Return each member's mutant: a weighted centre of three others, moved towards the better."""
    ranked = np.take_along_axis(peer_indices, np.argsort(values[peer_indices]), axis=1)
    corners, fitness = points[ranked], values[ranked]
    best, worst = fitness[:, :1], values.max()
    weights = 1 - (fitness - best) / np.where(best < worst, worst - best, 1.0)
    is_worst = (fitness[:, 2] == worst) & (best[:, 0] < worst)
    weights[:, 2] = np.where(is_worst, rng.random(len(points)) * weights[:, 1], weights[:, 2])
    centres = np.einsum("mc,mcd->md", weights / weights.sum(axis=1, keepdims=True), corners)
    better, worse = (fitness[:, side] for side in PAIRS)
    ratios = np.divide(better, worse, out=np.ones_like(better), where=worse > 0)
    steps = rng.random(ratios.shape) * np.minimum(ratios + 1e-4, 1.0)
    return centres + np.einsum("mp,mpd->md", steps, corners[:, PAIRS[0]] - corners[:, PAIRS[1]])


def _evaluate_points(objective: Objective, points: Array) -> Array:
    values = np.fromiter(map_parallel(objective, points), dtype=float)
    if len(invalid := values[~(np.isfinite(values) & (values >= 0))]):
        raise ValueError(f"the objective must be finite and not negative; got {invalid[0]}")
    return values
