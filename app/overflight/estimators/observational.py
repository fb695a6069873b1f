"""Observational learning for an ensemble of surfaces and networks.

Xu, Su and Yang, "Airport noise prediction ensemble model based on space fitting and neural
network" (2016), which extends Jang and Cho, "Ensemble Learning Using Observational Learning
Theory" (1999). Each member is fitted to its own bootstrap sample. In each round it jitters its
sample's features, labels them with the other members' mean prediction, and is fitted again to its
sample and these virtual rows together. The paper's steps are reconstructed.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils.validation import (
    _check_sample_weight,
    check_is_fitted,
    has_fit_parameter,
    validate_data,
)

from overflight.estimators.arrays import Array
from overflight.estimators.bounded_network import BoundedNetworkRegressor, average_networks
from overflight.estimators.inference.observational import ObservationalParameters
from overflight.estimators.inference.space_fitting import average_surfaces
from overflight.estimators.space_fitting import SpaceFittingRegressor
from overflight.parallel import map_parallel

JITTER_FRACTION = 0.1  # the jitter's standard deviation, as a fraction of each feature's range


class ObservationalEnsembleRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """The mean of space-fitting surfaces and bagged networks, after observational learning.

    Args:
        surface: The template of the surfaces, each of which gets one of the best triples.
        network: The template of the networks, each of which gets its own seed.
        surface_count: The maximum number of surfaces.
        network_count: The number of networks.
        round_count: Rounds of observational learning. With 0 this is bagging.
        max_samples: The maximum size of a member's bootstrap sample.
        random_state: The seed of the samples, the jitter and the networks.

    Attributes:
        parameters_: `ObservationalParameters`, which predict on their own.
    """

    def __init__(
        self,
        surface: SpaceFittingRegressor | None = None,
        network: BoundedNetworkRegressor | None = None,
        *,
        surface_count: int = 9,
        network_count: int = 10,
        round_count: int = 3,
        max_samples: int = 2000,
        random_state: int = 0,
    ) -> None:
        self.surface = surface
        self.network = network
        self.surface_count = surface_count
        self.network_count = network_count
        self.round_count = round_count
        self.max_samples = max_samples
        self.random_state = random_state

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        """Fit X (rows, features) to y (rows,). The last rows rank the triples."""
        X, y = validate_data(self, X, y, dtype=float, y_numeric=True)
        weights = _check_sample_weight(sample_weight, X, dtype=float)
        surface = self.surface or SpaceFittingRegressor()
        network = self.network or BoundedNetworkRegressor()
        rng, last = np.random.default_rng(self.random_state), slice(-self.max_samples, None)
        triples = []
        if self.surface_count:
            triples = surface.rank_triples(X[last], y[last], weights[last])[: self.surface_count]
        seeds = rng.integers(2**31, size=self.network_count).tolist()
        members = [clone(surface).set_params(triple=triple) for triple in triples]
        members += [clone(network).set_params(random_state=seed) for seed in seeds]
        fits = fit_members(members, X, y, weights, self.round_count, self.max_samples, rng)
        self.parameters_ = ObservationalParameters(
            surfaces=average_surfaces(fits[: len(triples)]) if triples else None,
            networks=average_networks(fits[len(triples) :]) if seeds else None,
            surface_fraction=len(triples) / len(members),
        )
        return self

    def predict(self, X: Array) -> Array:
        """Return the members' mean prediction, (rows,)."""
        check_is_fitted(self)
        return self.parameters_.predict(validate_data(self, X, dtype=float, reset=False))


def fit_members(
    members: Sequence[Any],
    X: Array,
    y: Array,
    weights: Array,
    round_count: int,
    max_samples: int,
    rng: np.random.Generator,
) -> list[Any]:
    """Return the `parameters_` of each of `members` after `round_count` rounds.

    A member whose `fit` has the argument `initial` continues from its previous parameters. Features
    with only two values are categories, and are not jittered.
    """
    low, high = X.min(axis=0), X.max(axis=0)
    is_continuous = ((low < X) & (high > X)).any(axis=0)
    jitter_sds = JITTER_FRACTION * (high - low) * is_continuous
    samples = [rng.integers(len(y), size=min(max_samples, len(y))) for _ in members]

    def fit_member(index: int) -> Any:
        sample = samples[index]
        return clone(members[index]).fit(X[sample], y[sample], weights[sample]).parameters_

    def refit_member(previous: list[Any], job: tuple[int, Array]) -> Any:
        index, virtual_X = job
        member, sample = clone(members[index]), samples[index]
        others = [fit.predict(virtual_X) for other, fit in enumerate(previous) if other != index]
        options = {"initial": previous[index]} if has_fit_parameter(member, "initial") else {}
        return member.fit(
            np.concatenate([X[sample], virtual_X]),
            np.concatenate([y[sample], np.mean(others, axis=0)]),
            np.tile(weights[sample], 2),
            **options,
        ).parameters_

    fits = list(map_parallel(fit_member, range(len(members))))
    for _ in range(round_count if len(members) > 1 else 0):
        virtual = (np.clip(rng.normal(X[sample], jitter_sds), low, high) for sample in samples)
        fits = list(map_parallel(partial(refit_member, fits), enumerate(virtual)))
    return fits
