"""The peers of the serving benchmark: MLServer, and a FastAPI route that does nothing.

MLServer pins older libraries, so it runs from an environment of its own, with the same
scikit-learn: pip install mlserver mlserver-sklearn 'uvloop==0.21.*'. It is sent numbers that are
already encoded, it checks nothing and it stores nothing.
"""

import json
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import joblib
import numpy as np
from fastapi import FastAPI

from benchmarks.load import Workload
from tests.support.programs import find_free_port

# Each model's inputs. "networks" is paper 000's ten networks alone, and the others are the nearest
# that scikit-learn has to each task's default model.
WIDTHS = {"networks": 6, "noise": 12, "fuel": 8, "congestion": 4, "forecast": 18, "rules": 6}

empty_app = FastAPI()


@empty_app.post("/empty")
async def return_nothing() -> None:
    return None


def generate_inputs(model: str, rows: int, seed: int = 0) -> Any:
    values = np.random.default_rng(seed).uniform(0, 8, (rows, WIDTHS[model]))
    return values.round(0 if model == "rules" else 3)


def build_workloads(port: int, model: str, rows: int, count: int) -> list[Workload]:
    """`count` different requests, to the model with its adaptive batching off and on."""
    bodies = [_build_body(generate_inputs(model, rows, seed)) for seed in range(count)]
    return [
        Workload(port, f"/v2/models/{model}{suffix}/infer", bodies) for suffix in ("", "-batched")
    ]


def _build_body(x: Any) -> bytes:
    tensor = {"name": "x", "shape": x.shape, "datatype": "FP64", "data": x.ravel().tolist()}
    return json.dumps({"inputs": [tensor]}).encode()


def _fit_model(name: str) -> Any:
    from sklearn import ensemble, linear_model, naive_bayes, neural_network, svm

    x = generate_inputs(name, 2000)
    y = np.sin(x).sum(axis=1) + np.random.default_rng(1).normal(0, 0.3, len(x))
    network = neural_network.MLPRegressor(hidden_layer_sizes=10, activation="tanh", max_iter=5)
    networks = ensemble.BaggingRegressor(network, 10, random_state=0)
    trees = ensemble.HistGradientBoostingRegressor(early_stopping=False)
    levels = np.digitize(x.sum(axis=1), np.quantile(x.sum(axis=1), [0.25, 0.5, 0.75]))
    match name:
        case "networks":
            return networks.fit(x, y)
        case "noise":
            return ensemble.VotingRegressor([("networks", networks), ("trees", trees)]).fit(x, y)
        case "fuel" | "forecast":
            return svm.SVR().fit(x[:500], y[:500])
        case "congestion":
            bagged = [("trees", ensemble.BaggingClassifier(n_estimators=9, random_state=0))]
            stack = ensemble.StackingClassifier(bagged, linear_model.LogisticRegression())
            return stack.fit(x, levels)
        case _:
            return naive_bayes.CategoricalNB().fit(x, levels)


@contextmanager
def run_mlserver(program: Path, directory: Path) -> Iterator[int]:
    """Each model is served as NAME and, with adaptive batching, as NAME-batched."""
    port = find_free_port()
    settings = {
        "host": "127.0.0.1",
        "http_port": port,
        "grpc_port": find_free_port(),
        "debug": False,
    }
    settings |= {"parallel_workers": 0, "metrics_endpoint": None}
    (directory / "settings.json").write_text(json.dumps(settings))
    batching = {"max_batch_size": 32, "max_batch_time": 0.002}
    for name in WIDTHS:
        with warnings.catch_warnings(action="ignore"):  # speed is all that these are fitted for
            joblib.dump(_fit_model(name), file := directory / f"{name}.joblib")
        for served, extra_settings in ((name, {}), (f"{name}-batched", batching)):
            model = {
                "name": served,
                "implementation": "mlserver_sklearn.SKLearnModel",
                **extra_settings,
            }
            (directory / served).mkdir()
            text = json.dumps(model | {"parameters": {"uri": str(file)}})
            (directory / served / "model-settings.json").write_text(text)
    ready = [f"/v2/models/{name}{suffix}/ready" for name in WIDTHS for suffix in ("", "-batched")]
    with _run_process([program, "start", directory], port, ready, directory):
        yield port


@contextmanager
def run_empty_route() -> Iterator[int]:
    port, app = find_free_port(), f"{__name__}:empty_app"
    command = [sys.executable, "-m", "uvicorn", app, f"--port={port}", "--no-access-log"]
    with _run_process(command, port, ["/openapi.json"], Path.cwd()):
        yield port


@contextmanager
def _run_process(
    command: list[Any], port: int, ready: list[str], directory: Path
) -> Iterator[None]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=directory, **quiet) as process:
        try:
            _wait_until_ready(port, ready)
            yield
        finally:
            process.kill()


def _wait_until_ready(port: int, paths: list[str]) -> None:
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
        for _ in range(600):
            with suppress(httpx.TransportError):
                if all(client.get(path).is_success for path in paths):
                    return
            time.sleep(0.1)
    raise RuntimeError(f"no server is ready on port {port}")
