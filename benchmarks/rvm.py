"""The RVM against Tipping's sinc figures and against fastrvm; EFADE on Rastrigin's function."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from fastrvm import RVR

from benchmarks.harness import print_table
from overflight.estimators.efade import minimize
from overflight.estimators.rvm import RelevanceVectorRegressor
from overflight.schema.batch import Array

SINC_WIDTH = 3.0
Fitted = tuple[Callable[[Array], Array], int]


def fit_overflight(inputs: Array, target: Array, width: float) -> Fitted:
    regressor = RelevanceVectorRegressor(width).fit(inputs, target)
    return regressor.predict, len(regressor.parameters_.vectors)


def fit_fastrvm(inputs: Array, target: Array, width: float) -> Fitted:
    peer = RVR(gamma=width**-2, fit_intercept=True).fit(inputs, target)
    return peer.predict, len(peer.relevance_)


def compute_sinc(inputs: Array) -> Array:
    return np.sinc(inputs[:, 0] / np.pi)


def compute_friedman(inputs: Array) -> Array:
    a, b, c, d, e = inputs.T
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def compute_rastrigin(point: Array) -> float:
    return float(np.sum(point**2 + 10 * (1 - np.cos(2 * np.pi * point))))


def compare_with_peer(
    truth: Callable[[Array], Array],
    inputs: Array,
    test_inputs: Array,
    noise_sd: float,
    width: float,
    repeats: int,
) -> list[object]:
    """Return the mean RMS error, vectors and CPU ms of ours and of fastrvm, then the speed-up."""
    rng, results = np.random.default_rng(0), np.empty((repeats, 2, 3))
    for repeat in results:
        target = truth(inputs) + rng.normal(0, noise_sd, len(inputs))
        for result, fit in zip(repeat, (fit_overflight, fit_fastrvm), strict=True):
            start = time.process_time()
            predict, vectors = fit(inputs, target, width)
            elapsed_ms = 1000 * (time.process_time() - start)
            result[:] = (
                np.sqrt(np.mean((predict(test_inputs) - truth(test_inputs)) ** 2)),
                vectors,
                elapsed_ms,
            )
    overflight, peer = results.mean(axis=0).tolist()
    return [
        truth.__name__.removeprefix("compute_"),
        len(inputs),
        *overflight,
        *peer,
        peer[-1] / overflight[-1],
    ]


def main() -> None:
    rng = np.random.default_rng(1)
    line = partial(np.linspace, [-10.0], [10.0])
    fit_overflight(line(10), compute_sinc(line(10)), SINC_WIDTH)  # so that no import is timed
    table = [compare_with_peer(compute_sinc, line(100), line(1000), 0.1, SINC_WIDTH, 100)]
    for rows, repeats in ((200, 40), (480, 15), (2000, 3)):
        inputs, test_inputs = rng.random((rows, 5)), rng.random((1000, 5))
        table.append(compare_with_peer(compute_friedman, inputs, test_inputs, 1.0, 1.0, repeats))
    metrics = ("RMS error", "vectors", "CPU ms")
    headers = (
        "function",
        "rows",
        *metrics,
        *(f"fastrvm's {name}" for name in metrics),
        "times as fast",
    )
    print_table("Simulated data. Tipping's sinc figures: 0.0326 with 6.7 vectors", headers, table)

    bound = np.full(10, 5.12)
    minima = [
        (seed, minimize(compute_rastrigin, -bound, bound, 50, 600, seed)[1]) for seed in range(5)
    ]
    print_table("EFADE on Rastrigin's function in 10 dimensions", ("seed", "minimum"), minima)


if __name__ == "__main__":
    main()
