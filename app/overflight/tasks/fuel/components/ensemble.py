"""The default method. It predicts log fuel relative to the aircraft's size, in three stages.

1. The physics.
2. Random effects on its residual: offsets by fleet, route, time of day and period, and slopes.
   The sum of these two stages is the base prediction.
3. A convex blend of the base prediction with four members, whose weights come from the folds:

   jitl_rvm        the base plus just-in-time RVMs, tuned by EFADE, of its residual
   residual_trees  the base plus boosted trees of its residual
   level_trees     boosted trees of the target itself
   group_mean      the target's mean by route and type

More distance or mass never lowers the fuel. Only `MONOTONE_COLUMNS` depend on either: their slopes
have lower bounds, the trees are constrained in them, and the RVMs and the weights do not use them.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from overflight.estimators.blending import fit_blend_weights
from overflight.estimators.inference.random_effects import RandomEffectsParameters, build_term
from overflight.estimators.preprocessing import fit_standardizer, subsample_rows
from overflight.estimators.robust import HUBER_SDS, winsorize_residuals
from overflight.schema.batch import Array, build_category_index
from overflight.tasks.fuel.components.residual_rvm import fit_residual_rvm
from overflight.tasks.fuel.features import Estimate, Flights, combine_codes
from overflight.tasks.fuel.parameters import EnsembleParameters, Hyperparameters

# The weights without validation rows. The base prediction has the remainder.
PRIOR_WEIGHTS = {"jitl_rvm": 0.4, "residual_trees": 0.2, "level_trees": 0.1, "group_mean": 0.0}
MIN_MEMBER_WEIGHT = 0.02  # a member with less gets 0, and is not evaluated
BLEND_HUBER_SDS = 1.0
MAX_MEMBER_ROWS = 10_000
CLIP_SDS, OUTLIER_SDS = 2.0, 6.0
TREE_COUNT = 60
SUPPORT_ROWS = 5.0  # with this many flights of a route and type, the level members count half
# A nominal flight time: a fixed part, and the distance between the airports at this speed.
NOMINAL_MIN, NOMINAL_KM_PER_MIN = 12, 13
MIN_DELAY, MAX_DELAY = -0.4, 0.6  # in log flight time
DAYS_BEFORE_1970 = 30_000  # keeps the codes of days positive


class _Columns(NamedTuple):
    """The columns of the feature matrix. In a categorical column, NaN is the same as code -1."""

    log_physics: Array
    log_planned: Array
    log_timed: Array
    log_typical: Array
    log_mass: Array
    delay: Array  # log flight time, minus the route's typical value
    hour_sine: Array
    hour_cosine: Array
    log_age: Array
    log_size: Array
    aircraft_age: Array
    log_route_km: Array
    east: Array
    headwind: Array
    cruise_altitude: Array
    type: Array
    airline: Array
    tail: Array
    route: Array
    origin: Array
    destination: Array
    hour: Array
    weekday: Array
    day: Array
    # Periods count back from the latest training flight, so the latest is a complete one.
    period_5d: Array
    period_14d: Array
    period_90d: Array
    missing_masses: Array
    missing_conditions: Array


# Stage 2 adds the sums of three groups of effects, and the base prediction.
COLUMNS = (*_Columns._fields, "fleet_effect", "route_effect", "clock_effect", "base")
INDEX = build_category_index(COLUMNS)
PHYSICS, BASE = INDEX["log_physics"], INDEX["base"]
EFFECT_SUMS = slice(INDEX["fleet_effect"], BASE)
MONOTONE_COLUMNS = ("log_physics", "log_planned", "log_timed", "log_typical", "log_mass", "base")
# The trees must not fit single past periods, in which no request falls, or single tails.
NON_TREE_COLUMNS = ("day", "period_5d", "period_14d", "period_90d", "tail")
RVM_INPUTS = {  # column -> its name in the model's description
    "delay": "delay",
    "hour_sine": "hour (sine)",
    "hour_cosine": "hour (cosine)",
    "log_age": "recency",
    "log_size": "aircraft size",
    "aircraft_age": "aircraft age",
    "log_route_km": "route length",
    "east": "eastward",
    "headwind": "headwind",
    "cruise_altitude": "cruise altitude",
    "fleet_effect": "fleet effect",
    "route_effect": "route effect",
}

_term = partial(build_term, COLUMNS)
FLEET = ("type", "airline")
FLEET_TERMS = (_term("type"), _term("airline"), _term(*FLEET), _term(*FLEET, "tail"))
ROUTE_TERMS = (
    _term("route"), _term("origin"), _term("destination"), _term("route", "type"),
    _term("route", "airline"), _term("route", "airline", "period_90d"),
)  # fmt: skip
CLOCK_TERMS = (
    _term("hour"), _term("origin", "hour"), _term("destination", "hour"),
    _term("route", "airline", "hour"), _term("route", "weekday"),
)  # fmt: skip
# Weather and congestion vary, and fleets and procedures drift. The effects of past periods keep
# that out of the other terms, and those of the latest periods apply to requests.
PERIOD_TERMS = (
    _term("period_90d"), _term("day"), _term(*FLEET, "period_90d"), _term("airline", "period_14d"),
    _term("tail", "period_90d"), _term("route", "period_14d"), _term("route", "period_5d"),
    _term("route", "day"),
)  # fmt: skip
SLOPE_TERMS = (
    # The physics has slope 1 in log_physics, so these two lower bounds must sum to at least -1.
    _term(slope="log_physics", lower=-0.8, penalty=0.1),
    _term(*FLEET, slope="log_physics", lower=-0.2),
    *(_term(slope=name, lower=0.0, penalty=0.1) for name in MONOTONE_COLUMNS[1:-1]),
    _term(*FLEET, slope="log_mass", lower=0.0),
    _term(slope="delay"), _term("route", slope="delay"), _term(*FLEET, slope="delay"),
)  # fmt: skip
TERMS = (
    *FLEET_TERMS, *ROUTE_TERMS, *CLOCK_TERMS, *PERIOD_TERMS, *SLOPE_TERMS,
    _term("missing_masses"), _term("missing_conditions"),
)  # fmt: skip
EFFECT_SUM_MATRIX = np.array(
    [[term in group for term in TERMS] for group in (FLEET_TERMS, ROUTE_TERMS, CLOCK_TERMS)], float
)
GROUP_MEAN_TERMS = (_term("route", penalty=0.1), _term("route", "type", penalty=1.0))


def fit_ensemble(
    flights: Flights, weights: Array, is_copy: Array, hyperparameters: Hyperparameters, seed: int
) -> EnsembleParameters:
    """Return the fit to `flights`: the original rows in time order, then their masked copies."""
    from overflight.estimators.boosted_trees import BoostedTreesRegressor
    from overflight.estimators.random_effects import RandomEffectsRegressor

    rng, time_ratios = np.random.default_rng(seed), _fit_time_ratios(flights.take(~is_copy))
    X = _build_matrix(flights, time_ratios)
    target = np.log(flights.rows["fuel_kg"]) - flights.physics.log_size
    regressor = RandomEffectsRegressor(TERMS, huber_sds=HUBER_SDS, max_iter=4, tol=3e-3)
    effects = regressor.fit(X, target - X[:, PHYSICS], weights).parameters_
    _apply_effects(effects, X)

    residuals, inlier_weights = winsorize_residuals(target - X[:, BASE], CLIP_SDS, OUTLIER_SDS)
    sample, weights = subsample_rows(weights * inlier_weights, MAX_MEMBER_ROWS, rng)
    X, residuals = X[sample], residuals[sample]
    level = X[:, BASE] + residuals
    X[:, [INDEX[name] for name in NON_TREE_COLUMNS]] = 0.0
    trees = BoostedTreesRegressor(
        monotonic_cst=[int(name in MONOTONE_COLUMNS) for name in COLUMNS],
        max_iter=TREE_COUNT,
        random_state=seed,
    )
    standardizer = fit_standardizer(X, [INDEX[name] for name in RVM_INPUTS])
    local_rvm = None
    if names := [RVM_INPUTS[COLUMNS[index]] for index in standardizer.columns]:
        inputs = standardizer.transform(X)
        local_rvm, hyperparameters = fit_residual_rvm(
            inputs, names, residuals, weights, is_copy[sample], hyperparameters, seed
        )
    keys, counts = np.unique(_compute_group_keys(flights), return_counts=True)
    return EnsembleParameters(
        typical_time_ratios=time_ratios,
        effects=effects,
        standardizer=standardizer,
        local_rvm=local_rvm,
        residual_trees=trees.fit(X, residuals, weights).parameters_,
        level_trees=trees.fit(X, level, weights).parameters_,
        group_mean=RandomEffectsRegressor(GROUP_MEAN_TERMS).fit(X, level, weights).parameters_,
        group_keys=np.append(keys, np.iinfo(np.int64).max),
        group_support=np.append(counts / (counts + SUPPORT_ROWS), 0.0),
        log_physics_range=(float(X[:, PHYSICS].min()), float(X[:, PHYSICS].max())),
        hyperparameters=hyperparameters,
    )


def predict_ensemble(parameters: EnsembleParameters, flights: Flights) -> Estimate:
    """Return the blend's estimate."""
    routed = parameters.hyperparameters.member_weights or PRIOR_WEIGHTS
    unrouted = parameters.hyperparameters.unrouted_member_weights or PRIOR_WEIGHTS
    weights = {name: np.where(flights.has_route, routed[name], unrouted[name]) for name in routed}
    members = [name for name in weights if np.count_nonzero(weights[name])]
    base, deviations = _predict_members(parameters, flights, members)
    log_fuel = base.log_fuel + sum(weights[name] * deviations[name] for name in members)
    global_shift = weights["jitl_rvm"] * (base.global_log_fuel - base.log_fuel)
    return Estimate(log_fuel, log_fuel + global_shift, base.variance)


def select_member_weights(
    hyperparameters: Hyperparameters, folds: Sequence[tuple[EnsembleParameters, Flights]]
) -> Hyperparameters:
    """Return `hyperparameters` with the weights that best predict each fold's held-out flights.

    Flights with no airports have separate weights: they have no route effects, which the level
    trees can partly replace from the distance.
    """
    parts = []
    for fold_id, (parameters, flights) in enumerate(folds):
        base, by_member = _predict_members(parameters, flights, list(PRIOR_WEIGHTS))
        deviations = np.column_stack([by_member[name] for name in PRIOR_WEIGHTS])
        residuals = np.log(flights.rows["fuel_kg"]) - base.log_fuel
        parts.append((deviations, residuals, np.full(len(flights), fold_id), flights.has_route))
    if not parts:
        return replace(hyperparameters, member_weights=PRIOR_WEIGHTS)
    deviations, residuals, fold_ids, has_route = map(np.concatenate, zip(*parts, strict=True))

    def fit_weights(mask: Array) -> dict[str, float]:
        prior = np.array(list(PRIOR_WEIGHTS.values()))
        weights = fit_blend_weights(
            deviations[mask], residuals[mask], fold_ids[mask], prior, BLEND_HUBER_SDS
        )
        weights[weights < MIN_MEMBER_WEIGHT] = 0.0
        return dict(zip(PRIOR_WEIGHTS, weights.tolist(), strict=True))

    unrouted = fit_weights(~has_route)
    routed = fit_weights(has_route) if has_route.any() else unrouted
    return replace(hyperparameters, member_weights=routed, unrouted_member_weights=unrouted)


def _predict_members(
    parameters: EnsembleParameters, flights: Flights, members: Sequence[str]
) -> tuple[Estimate, dict[str, Array]]:
    """Return the base prediction, and the deviation from it of each of `members`.

    The estimate's `global_log_fuel` is the base plus the global RVM minus the local one.
    """
    X = _build_matrix(flights, parameters.typical_time_ratios)
    variance = _apply_effects(parameters.effects, X)
    global_log_fuel = log_fuel = flights.physics.log_size + X[:, BASE]
    deviations = {}
    if "jitl_rvm" in members:
        local = overall = np.zeros(len(X))
        if parameters.local_rvm:
            inputs = parameters.standardizer.transform(X)
            local, overall = parameters.local_rvm.predict_local_and_global(inputs)
        deviations["jitl_rvm"], global_log_fuel = local, log_fuel + overall - local
    if "residual_trees" in members:
        deviations["residual_trees"] = parameters.residual_trees.predict(X)
    levels = {}
    if "level_trees" in members:
        levels["level_trees"] = parameters.level_trees.predict(X)
    if "group_mean" in members:
        levels["group_mean"] = parameters.group_mean.predict(X)
    if levels:
        # These members are flat outside the training range, so they get the physics' slope there.
        low, high = parameters.log_physics_range
        extrapolation = X[:, PHYSICS] - np.minimum(np.maximum(X[:, PHYSICS], low), high)
        # They have no weight for a route and type with no training flights.
        keys = _compute_group_keys(flights)
        indices = parameters.group_keys.searchsorted(keys)
        support = parameters.group_support[indices] * (parameters.group_keys[indices] == keys)
        for name, level in levels.items():
            deviations[name] = support * (level + extrapolation - X[:, BASE])
    return Estimate(log_fuel, global_log_fuel, variance), deviations


def _build_matrix(flights: Flights, typical_time_ratios: Array) -> Array:
    """Return (flights, COLUMNS). `_apply_effects` fills the columns of stage 2."""
    rows, physics, days = flights.rows, flights.physics, flights.local_days
    delay = _compute_time_ratios(flights) - typical_time_ratios.take(
        flights.route_code + 1, mode="clip"
    )
    day = np.floor(days)
    angle = (2 * np.pi * (days - day)).astype(np.float32)  # for faster sines
    columns = _Columns(
        log_physics=np.log(physics.fuel_kg) - physics.log_size,
        log_planned=np.log(physics.planned_kg) - physics.log_size,
        log_timed=np.log(physics.timed_kg) - physics.log_size,
        log_typical=np.log(physics.typical_kg) - physics.log_size,
        log_mass=np.log(physics.takeoff_kg / physics.empty_kg),
        delay=np.minimum(np.maximum(delay, MIN_DELAY), MAX_DELAY),
        hour_sine=np.sin(angle),
        hour_cosine=np.cos(angle),
        log_age=np.log1p(flights.age_days / 60),
        log_size=physics.log_size,
        aircraft_age=rows["aircraft_age_years"],
        log_route_km=np.log1p(flights.routes.route_km),
        east=flights.routes.east,
        headwind=rows["headwind_mps"],
        cruise_altitude=rows["cruise_altitude_m"],
        type=flights.type_code,
        airline=flights.airline_code,
        tail=flights.tail_code,
        route=flights.route_code,
        origin=np.where(flights.has_route, flights.origin_code, -1),
        destination=np.where(flights.has_route, flights.destination_code, -1),
        hour=flights.hour_code,
        weekday=day - 7 * np.floor(day / 7),
        day=day + DAYS_BEFORE_1970,
        period_5d=np.floor(flights.age_days / 5),
        period_14d=np.floor(flights.age_days / 14),
        period_90d=np.floor(flights.age_days / 90),
        missing_masses=flights.missing_mass_count,
        missing_conditions=np.isnan(rows["headwind_mps"]) + 2 * np.isnan(rows["cruise_altitude_m"]),
    )
    matrix = np.zeros((len(COLUMNS), len(flights)))
    matrix[: len(columns)] = columns
    return matrix.T


def _apply_effects(effects: RandomEffectsParameters, X: Array) -> Array:
    """Write the columns of stage 2 into X. Return the variance of the effects, (rows,)."""
    correction, contributions, variance = effects.predict_terms(X)
    X[:, EFFECT_SUMS] = (EFFECT_SUM_MATRIX @ contributions).T
    X[:, BASE] = X[:, PHYSICS] + correction
    return variance


def _compute_group_keys(flights: Flights) -> Array:
    return combine_codes(flights.type_code, flights.route_code)


def _compute_time_ratios(flights: Flights) -> Array:
    """Return the log of the flight time over a nominal one, which must not use distance_km."""
    nominal_min = NOMINAL_MIN + flights.routes.route_km / NOMINAL_KM_PER_MIN
    return np.log(flights.rows["flight_time_min"] / nominal_min)


def _fit_time_ratios(flights: Flights) -> Array:
    """Return the typical `_compute_time_ratios` of route -1, of each route and of any other."""
    from overflight.estimators.random_effects import RandomEffectsRegressor

    ratios, routes = _compute_time_ratios(flights), np.arange(-1, flights.route_code.max() + 2)
    if not (is_present := ~np.isnan(ratios)).any():
        return np.zeros(len(routes))
    terms = [build_term(["route"], "route", penalty=1.0)]
    regressor = RandomEffectsRegressor(terms, huber_sds=HUBER_SDS, max_iter=3)
    regressor.fit(flights.route_code[is_present, None], ratios[is_present])
    return regressor.predict(routes[:, None])
