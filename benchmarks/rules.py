"""The belief network against gradient boosting, and its ranking of types against Doc 29's.

Models are trained on the earlier 80 % of each file and scored on the rest. Rankings use it all.
"""

from collections import Counter

import numpy as np
from scipy.stats import spearmanr

from benchmarks.harness import build_parser, load_training_table, print_table
from overflight.aviation.acoustics.fields import OPERATIONS
from overflight.formats.json_codec import validate_options
from overflight.schema.batch import RecordBatch
from overflight.tasks.base import Fold, OperationContext, TrainingContext
from overflight.tasks.rules import TASK
from overflight.tasks.rules.components.physics_prior import (
    REFERENCE_DISTANCE_M,
    compute_doc29_levels_db,
)
from overflight.tasks.rules.config import MIN_LEVEL_DB
from overflight.tasks.rules.evaluation import compute_scores, predict_boosting
from overflight.tasks.rules.features import encode_bands
from overflight.tasks.rules.model import RulesModel
from overflight.tasks.rules.operations.ranking import RANKING
from overflight.tasks.splitting import split_by_time

PAPERS_COLUMNS = (
    *("aircraft_type", "operation", "monitor", "distance_m"),
    *("wind_speed_mps", "wind_direction_deg", "temperature_c"),
)
PAPERS_TYPES = ("A319", "A320", "A321", "B733")


def fit_model(rows: RecordBatch, metric: str) -> RulesModel:
    context, trainer = (
        TrainingContext(validate_options({"metric": metric}, TASK.options)),
        TASK.trainer,
    )
    folds = [Fold(*map(rows.take, split)) for split in trainer.split_folds(rows)]
    hyperparameters = trainer.select_hyperparameters(rows, folds, context)
    return TASK.load_model(trainer.fit_parameters(rows, hyperparameters, context))


def select_columns(rows: RecordBatch, *names: str) -> RecordBatch:
    return TASK.training.build_batch({name: rows[name] for name in names})


def compute_log_loss(model: RulesModel, rows: RecordBatch) -> float:
    return TASK.evaluate_model(model, rows, None).scores["model"]["log_loss"]


def split_events(rows: RecordBatch, metric: str) -> tuple[RecordBatch, RecordBatch]:
    train, test = map(rows.take, split_by_time(rows))
    level = f"{metric}_db"
    return train.take(train[level] > MIN_LEVEL_DB), test.take(test[level] > MIN_LEVEL_DB)


def compare_accuracy(name: str, rows: RecordBatch, metric: str) -> list[list[object]]:
    (train, test), level = split_events(rows, metric), f"{metric}_db"
    model = fit_model(train, metric)
    evaluation = TASK.evaluate_model(model, test, train)
    test = test.take(np.isfinite(evaluation.losses))
    result, baseline, shares = (
        evaluation.scores[k] for k in ("model", "gradient_boosting", "band_shares")
    )
    network_subset = TASK.evaluate_model(
        model, select_columns(test, level, *PAPERS_COLUMNS), None
    ).scores["model"]
    boosted = predict_boosting(train, level, test, PAPERS_COLUMNS)
    boosting_subset = compute_scores(boosted, encode_bands(test[level]))

    def build_row(
        inputs: str, network: dict[str, float], boosting: dict[str, float]
    ) -> list[object]:
        losses = network["log_loss"], boosting["log_loss"]
        return [
            *(f"{name}, {metric}", inputs, evaluation.row_count),
            *(*losses, f"{losses[0] / losses[1] - 1:+.1%}", shares["log_loss"]),
            *(network["accuracy"], boosting["accuracy"]),
        ]

    return [
        build_row("all", result, baseline),
        build_row("paper's", network_subset, boosting_subset),
    ]


def measure_robustness(rows: RecordBatch) -> list[list[object]]:
    """With outliers, with very few events, and with types that the model has not seen."""
    train, test = split_events(rows, "sel")
    rng = np.random.default_rng(0)
    is_outlier = rng.random(len(train)) < 0.02
    contaminated = train.replace(
        sel_db=np.where(is_outlier, rng.uniform(66, 130, len(is_outlier)), train["sel_db"])
    )
    fifty = train.take(np.linspace(0, len(train) - 1, 50).astype(int))
    lines: list[list[object]] = [
        [name, compute_log_loss(fit_model(train_rows, "sel"), test)]
        for name, train_rows in (
            ("as they are", train),
            ("2 % outliers", contaminated),
            ("50 events", fifty),
        )
    ]
    # Every other type, in order of traffic, is kept from the model.
    hidden = [name for name, _ in Counter(train["aircraft_type"]).most_common()[1::2]]
    model = fit_model(train.take(~np.isin(train["aircraft_type"], hidden)), "sel")
    unseen = select_columns(
        test.take(np.isin(test["aircraft_type"], hidden)), "sel_db", *PAPERS_COLUMNS
    )
    unseen = unseen.take(np.isfinite(TASK.evaluate_model(model, unseen, None).losses))
    untyped = unseen.replace(aircraft_type=np.full(len(unseen), None))
    return [
        *lines,
        ["unseen types, moved by Doc 29", compute_log_loss(model, unseen)],
        ["unseen types, ignored", compute_log_loss(model, untyped)],
    ]


def compare_rankings(files: dict[str, tuple[RecordBatch, int]]) -> None:
    doc29_db = compute_doc29_levels_db("sel", [REFERENCE_DISTANCE_M])
    agreement, papers = [], []
    for name, (rows, min_events) in files.items():
        model = fit_model(rows, "sel")
        for code, operation in enumerate(OPERATIONS):
            options = validate_options(
                {"operation": operation, "min_events": min_events}, RANKING.options
            )
            body = RANKING.run(OperationContext({}, options, lambda model=model: model)).body
            types = [t for t in body["items"].to_dicts() if t["aircraft_type"] in doc29_db]
            standard = [float(doc29_db[item["aircraft_type"]][code, 0]) for item in types]
            correlations = [
                float(spearmanr([item[column] for item in types], standard).statistic)
                for column in ("loud_probability", "observed_loud_share")
            ]
            agreement.append([name, operation, len(types), *correlations])
            papers += [
                [name, operation, t["aircraft_type"], body["loud"], t["loud_probability"], db]
                for t, db in zip(types, standard, strict=True)
                if t["aircraft_type"] in PAPERS_TYPES
            ]
    headers = ["events", "operation", "types", "network", "each type's own loud share"]
    print_table("Spearman's correlation with Doc 29's SEL", headers, agreement)
    headers = ["events", "operation", "type", "loud", "probability", "Doc 29 SEL, dB"]
    print_table("The paper's four types, quietest first", headers, papers)


def main() -> None:
    directory = build_parser(__doc__).parse_args().data / "noise"
    bogota = load_training_table(TASK, directory / "bogota.csv.gz").get_valid_rows()
    schiphol = load_training_table(TASK, directory / "schiphol.csv").get_valid_rows()
    cases = ("Bogotá", bogota, "sel"), ("Bogotá", bogota, "epnl"), ("Schiphol", schiphol, "sel")
    headers = ["events", "inputs", "scored", "network", "boosting", "difference", "band shares"]
    headers += ["network's accuracy", "boosting's accuracy"]
    print_table("Log loss", headers, [line for case in cases for line in compare_accuracy(*case)])
    print_table(
        "Bogotá's SEL: robustness", ["training events", "log loss"], measure_robustness(bogota)
    )
    compare_rankings({"Bogotá": (bogota, 100), "Schiphol": (schiphol, 10)})


if __name__ == "__main__":
    main()
