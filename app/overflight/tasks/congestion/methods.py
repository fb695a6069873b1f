"""The training methods. Each is a frozen dataclass, stored in the artifact and tagged by `method`.

`fit` takes the features, (rows, indicators), their fuzzy c-means clusters and a seed.
`predict_proba` takes features and returns the probabilities, (rows, levels).
Estimators are imported in `fit`, so that scoring does not import scikit-learn.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, Self, get_args

import numpy as np

from overflight.estimators.inference.fuzzy_cmeans import FuzzyClusters
from overflight.estimators.inference.stacking import StackedTrees, compute_softmax
from overflight.schema.batch import Array
from overflight.tasks.congestion.config import CONFIG


@dataclass(frozen=True)
class OrderedClassifier:
    """Gaussians of equal variance around centres that increase in every indicator.

    They select the same level as fuzzy memberships, which however tend to a quarter each far
    beyond the busiest centre. Here, increasing an indicator only moves probability upwards.
    """

    summary: ClassVar[str] = "fuzzy c-means in which more traffic never lowers a level"
    excludes_outliers: ClassVar[bool] = True
    clusters: FuzzyClusters
    variance: float
    method: Literal["ordered"] = "ordered"

    @classmethod
    def fit(cls, features: Array, clusters: FuzzyClusters, seed: int) -> Self:
        from overflight.estimators.fuzzy_cmeans import FuzzyCMeans

        estimator = FuzzyCMeans(CONFIG.level_count, ordered=True, init=clusters.centres)
        clusters = estimator.fit(features).parameters_
        squared_error = float(clusters.compute_squared_distances(features).min(axis=0).mean())
        return cls(clusters, max(squared_error / features.shape[1], CONFIG.min_variance))

    def predict_proba(self, features: Array) -> Array:
        slopes, intercepts = self._logit_coefficients
        logits = np.einsum("il,ri->lr", slopes, features, order="C")
        logits += intercepts
        return compute_softmax(logits)

    @cached_property
    def _logit_coefficients(self) -> tuple[Array, Array]:
        """-|x - centre|² / (2 variance), without the terms that are equal for all levels."""
        centres = self.clusters.centres
        slopes = np.ascontiguousarray((centres - centres[0]).T) / self.variance
        return slopes, -np.square(centres).sum(axis=1)[:, None] / (2 * self.variance)


@dataclass(frozen=True)
class MembershipClassifier:
    summary: ClassVar[str] = "the paper's clustering alone"
    excludes_outliers: ClassVar[bool] = False
    clusters: FuzzyClusters
    method: Literal["fcm"] = "fcm"

    @classmethod
    def fit(cls, features: Array, clusters: FuzzyClusters, seed: int) -> Self:
        return cls(clusters)

    def predict_proba(self, features: Array) -> Array:
        return self.clusters.predict_proba(features)


@dataclass(frozen=True)
class StackedTreeClassifier:
    summary: ClassVar[str] = "the paper's bagged trees with stacking"
    excludes_outliers: ClassVar[bool] = False
    clusters: FuzzyClusters
    stack: StackedTrees
    method: Literal["stacking"] = "stacking"

    @classmethod
    def fit(cls, features: Array, clusters: FuzzyClusters, seed: int) -> Self:
        from overflight.estimators.stacking import StackedBaggingClassifier

        sample = sample_classifier_rows(features, seed)
        estimator = StackedBaggingClassifier(classes=range(CONFIG.level_count), random_state=seed)
        return cls(clusters, estimator.fit(sample, clusters.predict(sample)).parameters_)

    def predict_proba(self, features: Array) -> Array:
        return self.stack.predict_proba(features)


LevelClassifier = OrderedClassifier | MembershipClassifier | StackedTreeClassifier
METHODS: dict[str, type[LevelClassifier]] = {cls.method: cls for cls in get_args(LevelClassifier)}
DEFAULT_METHOD = OrderedClassifier.method


def sample_classifier_rows(features: Array, seed: int) -> Array:
    """Return at most `max_classifier_rows` rows of `features`, in random order."""
    order = np.random.default_rng(seed).permutation(len(features))
    return features[order[: CONFIG.max_classifier_rows]]
