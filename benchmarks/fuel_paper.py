"""Chen and Wang's comparisons on Brazilian flights: ways to tune an RVM, and JITL's neighbours.

As in the paper, one aircraft type's 800 flights train and its next 200 test.
"""

import numpy as np
from scipy.optimize import differential_evolution

from benchmarks.fuel import clear_flight_time
from benchmarks.harness import build_parser, load_training_table, print_table, train_on_rows
from overflight.estimators import efade
from overflight.estimators.jitl import JustInTimeRegressor
from overflight.estimators.preprocessing import fit_standardizer
from overflight.estimators.rvm import RelevanceVectorRegressor
from overflight.schema.batch import Array, RecordBatch
from overflight.tasks.fuel import TASK
from overflight.tasks.fuel.components.residual_rvm import DEFAULT_WIDTH
from overflight.tasks.fuel.components.standalone_rvm import build_inputs, tune_kernel_widths
from overflight.tasks.fuel.evaluation import compute_metrics
from overflight.tasks.fuel.features import fit_encoder
from overflight.tasks.splitting import sort_by_time

TRAIN_ROWS, TEST_ROWS = 800, 200
SEEDS = range(3)
LEARNING_GENERATIONS = 3
METRICS = ("rmse_kg", "r2", "mape_percent")


def minimize_de(
    objective: efade.Objective, low: Array, high: Array, size: int, generations: int, seed: int
) -> tuple[Array, float]:
    """DE/rand/1 with F = 0.5 and CR = 0.9."""
    population = np.random.default_rng(seed).uniform(low, high, (size, len(low)))
    settings = {"mutation": 0.5, "recombination": 0.9, "tol": 0, "polish": False, "rng": seed}
    bounds = np.column_stack([low, high])
    result = differential_evolution(
        objective, bounds, strategy="rand1bin", maxiter=generations, init=population, **settings
    )
    return result.x, result.fun


def minimize_sade(
    objective: efade.Objective, low: Array, high: Array, size: int, generations: int, seed: int
) -> tuple[Array, float]:
    """Qin, Huang and Suganthan's differential evolution with strategy adaptation (2009)."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(low, high, (size, len(low)))
    values = np.array([objective(point) for point in points])
    probabilities, median_rates, history = np.ones(4), np.full(4, 0.5), []
    for _ in range(generations):
        strategies = rng.choice(4, size, p=probabilities / probabilities.sum())
        rates = rng.normal(median_rates[strategies], 0.1).clip(0, 1)
        f, k = rng.normal(0.5, 0.3, (size, 1)), rng.random((size, 1))
        a, b, c, d, e = points[np.argsort(rng.random((size, size)) + np.eye(size)).T[:5]]
        rand_1, rand_2 = a + f * (b - c), a + f * (b - c + d - e)
        to_best = points + f * (points[values.argmin()] - points + a - b + c - d)
        to_rand = points + k * (a - points) + f * (b - c)
        mutants = np.array([rand_1, to_best, rand_2, to_rand])[strategies, np.arange(size)]
        trials = efade.apply_crossover(points, mutants, np.where(strategies == 3, 1.0, rates), rng)
        trials = efade.resample_out_of_bounds(trials, low, high, rng)
        trial_values = np.array([objective(point) for point in trials])
        is_accepted = trial_values <= values
        points[is_accepted], values[is_accepted] = trials[is_accepted], trial_values[is_accepted]
        history.append([strategies, rates, is_accepted])
        if len(history) >= LEARNING_GENERATIONS:
            used, used_rates, successes = np.hstack(history[-LEARNING_GENERATIONS:])
            for strategy in range(4):
                successful_rates = used_rates[(used == strategy) & (successes == 1)]
                probabilities[strategy] = (
                    len(successful_rates) / max((used == strategy).sum(), 1) + 0.01
                )
                if len(successful_rates):
                    median_rates[strategy] = np.median(successful_rates)
    return points[values.argmin()], float(values.min())


def compare_methods(rows: RecordBatch) -> None:
    train, test = rows.take(slice(TRAIN_ROWS)), rows.take(slice(TRAIN_ROWS, None))
    X = build_inputs(fit_encoder(train).encode_flights(rows))
    X = fit_standardizer(X[:TRAIN_ROWS], list(range(X.shape[1]))).transform(X)
    inputs, queries, mean = X[:TRAIN_ROWS], X[TRAIN_ROWS:], np.log(train["fuel_kg"]).mean()
    target = np.log(train["fuel_kg"]) - mean

    def score_predictions(predictions: Array) -> list[float]:
        metrics = compute_metrics(np.exp(mean + predictions), test["fuel_kg"])
        return [metrics[name] for name in METRICS]

    def score_rvm(widths: Array) -> list[float]:
        regressor = RelevanceVectorRegressor(widths).fit(inputs, target)
        return score_predictions(regressor.predict(queries))

    optimizers = {"DE-RVM": minimize_de, "SaDE-RVM": minimize_sade, "EFADE-RVM": efade.minimize}
    widths = {"RVM": [np.full(X.shape[1], DEFAULT_WIDTH)]} | {
        name: [tune_kernel_widths(inputs, target, seed, optimizer) for seed in SEEDS]
        for name, optimizer in optimizers.items()
    }
    table = [[name, *np.mean(list(map(score_rvm, widths[name])), axis=0)] for name in widths]
    default_kg = train_on_rows(TASK, train).predict(test).columns["fuel_kg"]
    table.append(["Overflight's default", *score_predictions(np.log(default_kg) - mean)])
    print_table(f"Tuning, the mean of {len(SEEDS)} seeds", ("", *METRICS), table)

    steps, table = np.diff(X, axis=0)[TRAIN_ROWS - 1 :], []
    for percent in range(10, 101, 10):
        count = TRAIN_ROWS * percent // 100
        regressor = JustInTimeRegressor(widths["EFADE-RVM"][0], neighbour_count=count)
        regressor.fit(inputs, target)
        predictions = regressor.predict(queries), regressor.predict(queries, steps)
        table.append([f"{percent} %", *(score_predictions(p)[0] for p in predictions)])
    print_table("JITL's RMSE, kg", ("neighbours", "by distance", "by distance and angle"), table)


def main() -> None:
    path = build_parser(__doc__).parse_args().data / "fuel" / "brazil.csv"
    rows = load_training_table(TASK, path).rows
    rows = clear_flight_time(rows.take(sort_by_time(rows)))
    compare_methods(
        rows.take(rows["aircraft_type"] == "A320").take(slice(-TRAIN_ROWS - TEST_ROWS, None))
    )


if __name__ == "__main__":
    main()
