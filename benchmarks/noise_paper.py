"""Xu, Su and Yang's comparison, on SEL at Schiphol: a model for each of the four commonest types.

Each is trained on the earlier 70 % of events and scored on the rest. The paper's two baselines are
reconstructed from its description, with the same surfaces and networks.
"""

from itertools import cycle
from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from benchmarks.harness import build_parser, print_table, train_on_rows
from benchmarks.noise import clear_fields, compute_errors, load_split
from overflight.estimators.bounded_network import BoundedNetworkRegressor
from overflight.estimators.space_fitting import SpaceFittingRegressor
from overflight.schema.batch import Array, RecordBatch
from overflight.tasks.noise import TASK
from overflight.tasks.noise.evaluation import compute_error_scores
from overflight.tasks.noise.methods import DEFAULT_METHOD, METHODS

TYPES = ("B738", "E190", "E75L", "A320")
MEMBER_COUNT, BATCH_COUNT = 20, 4
FEATURE_RANGE = (-4, 4)


def predict_bagging_plus_plus(X: Array, y: Array, test_X: Array) -> Array:
    """Each batch of events adds members of alternating kinds, fitted to that batch alone."""
    rng, predictions = np.random.default_rng(0), []
    surface = SpaceFittingRegressor(feature_range=FEATURE_RANGE)
    triples = cycle(surface.rank_triples(X, y, np.ones(len(y)))[:9])
    for batch in np.array_split(np.arange(len(y)), BATCH_COUNT):
        for _ in range(MEMBER_COUNT // BATCH_COUNT):
            member = _build_member(len(predictions) % 2 == 0, next(triples), len(predictions))
            sample = rng.choice(batch, len(batch))
            predictions.append(member.fit(X[sample], y[sample]).predict(test_X))
    return np.mean(predictions, axis=0)


def predict_hedes(X: Array, y: Array, test_X: Array) -> Array:
    """Members of random kinds on random triples of features, weighted by 1 / out-of-bag MSE."""
    rng, predictions, weights = np.random.default_rng(0), [], []
    for seed in range(MEMBER_COUNT):
        columns = rng.choice(X.shape[1], 3, replace=False)
        member = _build_member(rng.random() < 0.5, (0, 1, 2), seed)
        sample = rng.integers(len(y), size=len(y))
        out_of_bag = np.setdiff1d(np.arange(len(y)), sample)
        member.fit(X[sample][:, columns], y[sample])
        errors = member.predict(X[out_of_bag][:, columns]) - y[out_of_bag]
        weights.append(1 / np.mean(errors**2))
        predictions.append(member.predict(test_X[:, columns]))
    return np.average(predictions, axis=0, weights=weights)


def _build_member(is_surface: bool, triple: tuple[int, ...], seed: int) -> Any:
    if is_surface:
        return SpaceFittingRegressor(triple, feature_range=FEATURE_RANGE)
    return BoundedNetworkRegressor(alpha=1.0, max_iter=30, random_state=seed)


def _build_features(rows: RecordBatch) -> Array:
    """Return the paper's features that Schiphol's file has."""
    geometry = np.log10([rows["distance_m"], rows["height_m"] + 100])
    return np.column_stack([*geometry, rows["operation"] == "arrival", rows["wind_speed_mps"]])


def main() -> None:
    split = load_split(build_parser(__doc__).parse_args().data, "Schiphol")
    all_train_rows, test_rows = (clear_fields(rows, ("lamax_db",)) for rows in split)
    train_rows, test_rows = (
        rows.take(np.isin(rows["aircraft_type"], TYPES)) for rows in (all_train_rows, test_rows)
    )
    error_db = {}
    for method in METHODS:
        rows = all_train_rows if method == DEFAULT_METHOD else train_rows
        model = train_on_rows(TASK, rows, method=method)
        error_db[method] = compute_errors(model, test_rows, "sel")["error_db"]
    masks = [test_rows["aircraft_type"] == name for name in TYPES]
    for name, predict in {"Bagging++": predict_bagging_plus_plus, "HEDES": predict_hedes}.items():
        error_db[name] = -test_rows["sel_db"]
        for aircraft_type, mask in zip(TYPES, masks, strict=True):
            rows = train_rows.take(train_rows["aircraft_type"] == aircraft_type)
            scaler = make_pipeline(SimpleImputer(), MinMaxScaler(FEATURE_RANGE, clip=True))
            X = scaler.fit_transform(_build_features(rows))
            test_X = scaler.transform(_build_features(test_rows.take(mask)))
            error_db[name][mask] += predict(X, rows["sel_db"], test_X)

    print_table(
        f"RMSE in dB by type, then all {len(test_rows)} events",
        ("", *TYPES, *compute_error_scores(test_rows["sel_db"])),
        [
            (
                name,
                *(compute_error_scores(errors[mask])["rmse_db"] for mask in masks),
                *compute_error_scores(errors).values(),
            )
            for name, errors in error_db.items()
        ],
    )


if __name__ == "__main__":
    main()
