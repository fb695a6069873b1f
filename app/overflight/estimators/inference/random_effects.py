"""The terms and fitted parameters of a random-effects model, and their scoring."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from overflight.estimators.arrays import Array
from overflight.estimators.inference.perfect_hash import PerfectHash


@dataclass(frozen=True)
class Term:
    """One coefficient for each combination of the codes in the columns `factors`.

    The coefficient is an offset or, with `slope`, multiplies that column. It is constrained to
    [`lower`, `upper`], which must include 0; None is unbounded. `penalty` fixes the ridge penalty,
    in rows of weight 1; None estimates it.
    """

    factors: tuple[int, ...] = ()
    slope: int | None = None
    lower: float | None = None
    upper: float | None = None
    penalty: float | None = None


def build_term(
    column_names: Sequence[str],
    *factors: str,
    slope: str | None = None,
    lower: float | None = None,
    upper: float | None = None,
    penalty: float | None = None,
) -> Term:
    """Return the `Term` whose `factors` and `slope` are given by name."""
    slope_index = None if slope is None else column_names.index(slope)
    return Term(tuple(map(column_names.index, factors)), slope_index, lower, upper, penalty)


@dataclass(frozen=True)
class TermEncoder:
    """Converts rows of X to one key and one multiplier per term.

    Codes are integers from -1, which is a level like any other. A slope's column is clipped to its
    training range and centred; NaN counts as the centre.
    """

    factor_columns: Array  # (factors,)
    unseen_codes: Array  # (factors, 1): one more than the largest training code
    strides: Array  # (terms, factors)
    key_offsets: Array  # (terms, 1)
    slope_terms: Array  # (slopes,)
    slope_columns: Array  # (slopes,)
    slope_ranges: Array  # (3, slopes, 1): minimum, maximum, centre

    def compute_keys(self, X: Array) -> Array:
        """Return int64 keys, (terms, rows)."""
        codes = np.minimum(X.T.take(self.factor_columns, axis=0), self.unseen_codes)
        return (self.strides.dot(np.fmax(codes, -1.0)) + self.key_offsets).astype(np.int64)

    def compute_covariates(self, X: Array) -> Array:
        """Return the multipliers of the `slope_terms`, (slopes, rows)."""
        minimum, maximum, centre = self.slope_ranges
        values = np.minimum(np.maximum(X.T.take(self.slope_columns, axis=0), minimum), maximum)
        values -= centre
        values[np.isnan(values)] = 0.0
        return values


class TermEffects(NamedTuple):
    prediction: Array  # (rows,): the intercept plus all contributions
    contributions: Array  # (terms, rows)
    variance: Array  # (rows,): the sum of the contributions' conditional posterior variances


@dataclass(frozen=True)
class RandomEffectsParameters:
    """`coefficients` and `variances` have an entry per key, then one per term for unseen keys."""

    encoder: TermEncoder
    keys: Array
    coefficients: Array
    variances: Array
    intercept: float
    noise_variance: float
    penalties: Array  # (terms,)

    def predict(self, X: Array) -> Array:
        """Return the posterior mean, (rows,), for X of shape (rows, columns)."""
        return self.predict_terms(X).prediction

    def predict_terms(self, X: Array) -> TermEffects:
        """Return the prediction with its terms. An unseen level has effect 0 and prior variance."""
        indices = self.find_indices(X)
        contributions, variances = self.coefficients.take(indices), self.variances.take(indices)
        if len(slope_terms := self.encoder.slope_terms):
            covariates = self.encoder.compute_covariates(X)
            contributions[slope_terms] *= covariates
            variances[slope_terms] *= covariates * covariates
        prediction = np.add.reduce(contributions) + self.intercept
        return TermEffects(prediction, contributions, np.add.reduce(variances))

    def find_indices(self, X: Array) -> Array:
        """Return indices into `coefficients`, (terms, rows)."""
        return self._hash.find_indices(self.encoder.compute_keys(X), self._unseen_indices)

    @cached_property
    def _hash(self) -> PerfectHash:
        return PerfectHash(self.keys)

    @cached_property
    def _unseen_indices(self) -> Array:
        return np.arange(len(self.keys), len(self.coefficients))[:, None]
