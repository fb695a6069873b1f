"""The paper's methods, each on its own: a kernel regression on the flight's standardised inputs.

Chen and Wang fit one aircraft type. Here the type enters as its size, and fuel as its logarithm, so
that one model covers a fleet. These methods do not correct the physics, and are not monotone.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from overflight.estimators.inference.jitl import JustInTimeParameters
from overflight.estimators.inference.rvm import fit_rvm
from overflight.estimators.preprocessing import fill_nan, fit_standardizer
from overflight.schema.batch import Array
from overflight.tasks.fuel.components.residual_rvm import get_kernel_widths, set_kernel_widths
from overflight.tasks.fuel.features import Estimate, Flights
from overflight.tasks.fuel.parameters import Hyperparameters, StandaloneParameters

if TYPE_CHECKING:
    from overflight.estimators.efade import Optimizer

MAX_ROWS = 4000  # the latest
CANDIDATE_COUNT = 800
MAX_TUNING_ROWS, MAX_VALIDATION_ROWS = 600, 200
NEIGHBOUR_COUNTS = (60, 120, 240, 480)
INPUT_NAMES = (
    "distance", "aircraft size", "load", "flight time", "headwind", "cruise altitude",
    "aircraft age", "eastward", "northward",
)  # fmt: skip


def build_inputs(flights: Flights) -> Array:
    """Return (flights, INPUT_NAMES)."""
    rows, physics, routes = flights.rows, flights.physics, flights.routes
    columns = (
        flights.log_km, physics.log_size, physics.load, np.log(rows["flight_time_min"]),
        rows["headwind_mps"], rows["cruise_altitude_m"], rows["aircraft_age_years"], routes.east,
        routes.north,
    )  # fmt: skip
    return np.column_stack(columns)


def fit_standalone(
    flights: Flights,
    weights: Array,
    is_copy: Array,
    hyperparameters: Hyperparameters,
    seed: int,
    *,
    tunes_widths: bool = True,
    is_just_in_time: bool = False,
    is_ordered: bool = False,
) -> StandaloneParameters:
    """Return the fit to the latest `flights`. As in the paper, it uses no weights and no copies."""
    flights = flights.take(np.flatnonzero(~is_copy)[-MAX_ROWS:])
    X, log_fuel = build_inputs(flights), np.log(flights.rows["fuel_kg"])
    standardizer = fit_standardizer(X, list(range(len(INPUT_NAMES))))
    names = [INPUT_NAMES[index] for index in standardizer.columns]
    inputs, target = standardizer.transform(X), log_fuel - log_fuel.mean()
    if hyperparameters.kernel_widths is None:
        widths = get_kernel_widths(hyperparameters, names)
        if tunes_widths and names:
            widths = tune_kernel_widths(inputs, target, seed)
        hyperparameters = set_kernel_widths(hyperparameters, names, widths)
    widths, just_in_time = get_kernel_widths(hyperparameters, names), None
    if is_just_in_time:
        count = hyperparameters.neighbour_count
        count = count or _select_neighbour_count(inputs, target, widths, is_ordered)
        hyperparameters = replace(hyperparameters, neighbour_count=count)
        just_in_time = JustInTimeParameters(widths, inputs, target, count)
    candidates = np.random.default_rng(seed).permutation(inputs)[:CANDIDATE_COUNT]
    return StandaloneParameters(
        standardizer=standardizer,
        mean_log_fuel=float(log_fuel.mean()),
        rvm=fit_rvm(inputs, target, widths, candidates=candidates),
        just_in_time=just_in_time,
        times_s=fill_nan(flights.rows["time"], -np.inf) if is_ordered else None,
        hyperparameters=hyperparameters,
    )


def predict_standalone(parameters: StandaloneParameters, flights: Flights) -> Estimate:
    """Return the estimate of the just-in-time RVMs if there are any, or else the global RVM's."""
    queries = parameters.standardizer.transform(build_inputs(flights))
    log_fuel = global_log_fuel = parameters.mean_log_fuel + parameters.rvm.predict(queries)
    if just_in_time := parameters.just_in_time:
        steps = None
        if parameters.times_s is not None:
            # A query's predecessor is the last training flight before it, never another request.
            successors = parameters.times_s.searchsorted(fill_nan(flights.rows["time"], np.inf))
            steps = queries - just_in_time.inputs[np.maximum(successors - 1, 0)]
        log_fuel = parameters.mean_log_fuel + just_in_time.predict(queries, steps)
    return Estimate(log_fuel, global_log_fuel, np.zeros(len(flights)))


def tune_kernel_widths(
    inputs: Array, target: Array, seed: int, optimizer: "Optimizer | None" = None
) -> Array:
    """Return the widths, (inputs,), with which earlier rows best predict the latest rows."""
    from overflight.estimators.efade import EfadeSearchCV
    from overflight.estimators.rvm import RelevanceVectorRegressor

    train, validation = _split_latest_rows(len(inputs))
    train = train[-MAX_TUNING_ROWS:]
    search = EfadeSearchCV(
        RelevanceVectorRegressor(candidates=inputs[train[::3]]),
        cv=[(train, validation)],
        refit=False,
        optimizer=optimizer,
        random_state=seed,
    )
    return search.fit(inputs, target - target[train].mean()).best_params_["widths"]


def _split_latest_rows(row_count: int) -> list[Array]:
    validation_count = min(max(row_count // 4, 1), MAX_VALIDATION_ROWS)
    return np.split(np.arange(row_count), [row_count - validation_count])


def _select_neighbour_count(inputs: Array, target: Array, widths: Array, is_ordered: bool) -> int:
    train, validation = _split_latest_rows(len(inputs))
    validation = validation[::4]
    steps = inputs[validation] - inputs[validation - 1] if is_ordered else None

    def compute_error(count: int) -> float:
        just_in_time = JustInTimeParameters(widths, inputs[train], target[train], count)
        errors = just_in_time.predict(inputs[validation], steps) - target[validation]
        return float(np.abs(errors).mean())

    return min(NEIGHBOUR_COUNTS, key=compute_error)
