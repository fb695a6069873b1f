"""Fitting the default method: robust random effects, then the candidates of `blend`."""

from dataclasses import replace
from functools import partial

import numpy as np

from overflight.estimators.inference.observational import ObservationalParameters
from overflight.estimators.inference.random_effects import RandomEffectsParameters, Term, build_term
from overflight.estimators.preprocessing import (
    MAX_STANDARD_SCORE,
    Standardizer,
    fit_standardizer,
    subsample_rows,
)
from overflight.estimators.robust import (
    OUTLIER_WEIGHT,
    compute_huber_weights,
    estimate_robust_sd,
    winsorize_residuals,
)
from overflight.schema.batch import Array
from overflight.tasks.noise.cleaning import TrainingSet
from overflight.tasks.noise.components import blend
from overflight.tasks.noise.config import CONFIG
from overflight.tasks.noise.features import (
    COLUMN_INDEX,
    COLUMNS,
    EFFECT_COLUMNS,
    NUMERIC_COLUMNS,
    PAPER_COLUMNS,
)
from overflight.tasks.noise.parameters import BlendParameters

_term = partial(build_term, COLUMNS)
SITE = ("monitor", "operation")
GEOMETRY = ("log_distance", "obliquity")
# The terms that each of `EFFECT_COLUMNS` sums. None of them depends on the geometry.
GROUPED_TERMS = (
    (
        _term("aircraft_type"),
        _term("aircraft_type", "operation"),
        _term("substitute_type"),
        _term("operation", slope="log_mtow_ratio"),
    ),
    (_term("monitor"), _term(*SITE), _term(*SITE, "metric")),
    (_term(*SITE, "runway"), _term(*SITE, "runway", "route")),
    (
        _term(*SITE, "aircraft_type"),
        _term("aircraft_type", "operation", "metric"),
        _term("aircraft_type", "operation", "airline"),
        _term(*SITE, "airline"),
    ),
    (_term(*SITE, "hour"),),
)
TERMS = (
    *(term for group in GROUPED_TERMS for term in group),
    _term("operation", "metric"),
    _term(*SITE, "has_distance"),
    *(
        _term("operation", "metric", slope=name, upper=limit)
        for name, limit in zip(GEOMETRY, blend.OPERATION_SLOPES_DB, strict=True)
    ),
    *(
        _term(*SITE, "metric", slope=f"relative_{name}", upper=limit)
        for name, limit in zip(GEOMETRY, blend.SITE_SLOPES_DB, strict=True)
    ),
)
COARSE_TERMS = (
    _term("substitute_type", penalty=0.2),  # an unknown type may be far from its curves
    _term("aircraft_type", "operation", penalty=2.0),
    _term(*SITE, "metric", penalty=2.0),
    _term(*SITE, "runway", penalty=2.0),
    _term("operation", "metric", slope="log_distance", penalty=2.0),
)
SCATTER_TERMS = (
    _term(*SITE, "metric", "has_distance", penalty=20.0),
    _term("metric", slope="log_distance", penalty=2.0),  # residual variance grows with distance
)
MIN_RELATIVE_SCALE = 0.3  # of the mean: a linear fit of absolute residuals can be negative
GROUP_MEAN_TERMS = (
    _term("metric", *SITE, penalty=0.1),
    _term("metric", *SITE, "aircraft_type", penalty=1.0),
)
MEMBER_COLUMNS = [COLUMN_INDEX[name] for name in (*NUMERIC_COLUMNS, *EFFECT_COLUMNS)]
MONOTONIC_CONSTRAINTS = [-int(name.removeprefix("relative_") in GEOMETRY) for name in COLUMNS]


def fit_blend(training_set: TrainingSet, rng: np.random.Generator) -> BlendParameters:
    """Return the random effects and every candidate, fitted to `training_set`."""
    from overflight.estimators.boosted_trees import BoostedTreesRegressor
    from overflight.estimators.random_effects import RandomEffectsRegressor

    features = training_set.features
    effects, effect_groups, scale = _fit_effects(training_set, rng)
    base_db, _ = blend.apply_effects(effects, effect_groups, features)
    residuals = training_set.level_db - features.physics_db - base_db
    clipped, inlier_weights = winsorize_residuals(
        residuals, CONFIG.clip_sds, CONFIG.outlier_sds, scale
    )
    X, weights = features.X, training_set.weights * inlier_weights
    # The level is not clipped, so that these candidates do not inherit the effects' large errors.
    level_db = training_set.level_db + blend.METRIC_OFFSETS_DB[features.events.metric]
    trees = BoostedTreesRegressor(
        monotonic_cst=MONOTONIC_CONSTRAINTS, random_state=int(rng.integers(2**31))
    )
    sample, sample_weights = subsample_rows(weights, CONFIG.max_level_tree_events, rng)
    trees.set_params(max_leaf_nodes=32, max_features=1.0)
    level_trees = trees.fit(X[sample], level_db[sample], sample_weights).parameters_

    sample, weights = subsample_rows(weights, CONFIG.max_member_events, rng)
    X, level_db, clipped = X[sample], level_db[sample], clipped[sample]
    target = clipped + blend.RELEARNT_FRACTIONS[0] * (level_db - residuals[sample])
    trees.set_params(max_leaf_nodes=16, max_features=0.5)
    residual_trees = trees.fit(X, target, weights).parameters_
    standardizer = fit_standardizer(X, MEMBER_COLUMNS)
    outliers = np.flatnonzero((inlier_weights == OUTLIER_WEIGHT) & training_set.is_original)
    outlier_rows = training_set.row_indices[outliers[np.argsort(-np.abs(residuals[outliers]))]]
    return BlendParameters(
        effects=effects,
        effect_groups=effect_groups,
        standardizer=standardizer,
        members=_fit_members(standardizer, X, clipped, weights, rng),
        residual_trees=residual_trees,
        level_trees=level_trees,
        group_mean=RandomEffectsRegressor(GROUP_MEAN_TERMS).fit(X, level_db, weights).parameters_,
        outlier_rows=np.fromiter(dict.fromkeys(outlier_rows.tolist()), np.intp),
    )


def _fit_effects(
    training_set: TrainingSet, rng: np.random.Generator
) -> tuple[RandomEffectsParameters, Array, Array]:
    """Return the effects, their groups, and each event's relative standard deviation."""
    from overflight.estimators.random_effects import RandomEffectsRegressor

    X, target = training_set.features.X, training_set.level_db - training_set.features.physics_db
    sample, weights = subsample_rows(training_set.weights, CONFIG.max_effect_events, rng)
    sample_X, target = X[sample], target[sample]
    # A wrong distance would flatten the slopes, so its influence is bounded, after Mallows (1975).
    offsets = sample_X[:, COLUMN_INDEX["relative_log_distance"]]
    is_located = training_set.features.events.has_distance[sample] & ~np.isnan(offsets)
    leverage_weights = np.ones(len(sample))
    if is_located.any():
        leverage_weights[is_located] = (
            compute_huber_weights(offsets[is_located], CONFIG.leverage_sds) ** 2
        )
    # A coarse fit identifies the outliers, and the sites whose levels scatter most.
    coarse = RandomEffectsRegressor(COARSE_TERMS, huber_sds=1.0, max_iter=3)
    residuals = target - coarse.fit(sample_X, target, weights * leverage_weights).predict(sample_X)
    sizes = np.abs(winsorize_residuals(residuals)[0])
    scatter_terms = [term for term in SCATTER_TERMS if _has_values(term, sample_X)]
    scale = RandomEffectsRegressor(scatter_terms).fit(sample_X, sizes).predict(X) + 1e-6
    scale = np.maximum(scale, MIN_RELATIVE_SCALE * scale.mean())
    scale /= scale.mean()
    _, inlier_weights = winsorize_residuals(
        residuals, outlier_sds=CONFIG.outlier_sds, scale=scale[sample]
    )
    is_suspect = np.abs(residuals) > CONFIG.huber_sds * scale[sample] * estimate_robust_sd(
        residuals
    )
    precisions = inlier_weights * np.where(is_suspect, leverage_weights, 1.0) / scale[sample] ** 2
    terms = [term for term in TERMS if _has_values(term, sample_X)]
    regressor = RandomEffectsRegressor(terms, huber_sds=CONFIG.huber_sds, max_iter=4)
    effects = regressor.fit(sample_X, target, weights * precisions / precisions.mean()).parameters_

    # A level that only masked copies have stands for an unknown name: it keeps the prior variance.
    variances, key_count = effects.variances.copy(), len(effects.keys)
    indices = effects.find_indices(sample_X)
    variances[indices] = effects.variances[key_count:, None]
    original_indices = indices[:, training_set.is_original[sample]]
    variances[original_indices] = effects.variances[original_indices]
    groups = np.array([[term in group for term in terms] for group in GROUPED_TERMS], dtype=float)
    return replace(effects, variances=variances), groups, scale


def _has_values(term: Term, X: Array) -> bool:
    """Return whether X has the column that distinguishes `term`: its slope or its last factor."""
    if term.slope is None:
        return bool((X[:, term.factors[-1]] >= 0).any())
    return not np.isnan(X[:, term.slope]).all()


def _fit_members(
    standardizer: Standardizer, X: Array, target: Array, weights: Array, rng: np.random.Generator
) -> ObservationalParameters:
    """Return the paper's surfaces and networks. The surfaces need measured geometry."""
    from overflight.estimators.bounded_network import BoundedNetworkRegressor
    from overflight.estimators.observational import ObservationalEnsembleRegressor
    from overflight.estimators.space_fitting import SpaceFittingRegressor

    columns = standardizer.columns
    limits_db = np.take(blend.MEMBER_SLOPES_DB, columns[columns < len(GEOMETRY)])
    max_slopes = tuple(limits_db * standardizer.sds[: len(limits_db)])  # per standard score
    surface = SpaceFittingRegressor(
        feature_count=int(np.count_nonzero(columns < len(PAPER_COLUMNS))),
        feature_range=(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE),
        max_slopes=max_slopes,
        alpha=CONFIG.surface_alpha,
    )
    ensemble = ObservationalEnsembleRegressor(
        surface,
        BoundedNetworkRegressor(
            max_slopes, alpha=CONFIG.network_alpha, max_iter=CONFIG.network_iterations
        ),
        surface_count=CONFIG.surface_count if max_slopes else 0,
        network_count=CONFIG.network_count,
        round_count=CONFIG.round_count,
        random_state=int(rng.integers(2**31)),
    )
    if not len(columns):  # identical events
        return ObservationalParameters(None, None, 0.0)
    return ensemble.fit(standardizer.transform(X), target, weights).parameters_
