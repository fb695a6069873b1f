"""Li, Guo and Luo's comparisons: trees and k-NN, stacking and voting, members, a BP network.

Each classifier learns the clustering's levels on the first 80 % of the rows by time and is scored
on the rest. Figures are means over seeds.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

from benchmarks.congestion import build_training_rows, load_swiss_tracks
from benchmarks.harness import build_parser, print_table, train_on_rows
from overflight.estimators.stacking import StackedBaggingClassifier
from overflight.schema.batch import Array, RecordBatch
from overflight.tasks.congestion import TASK
from overflight.tasks.congestion.evaluation import assign_reference_levels, compute_scores
from overflight.tasks.congestion.operations.indicators.measurement import measure_traffic
from overflight.tasks.congestion.schema import LABELS
from overflight.tasks.scoring import score_as_requests

SEEDS = range(5)

# (training points, their levels, new points, seed) -> the new points' levels
Classifier = Callable[[Array, Array, Array, int], Array]


def predict_with_stacked_trees(
    tree_count: int, train: Array, levels: Array, test: Array, seed: int
) -> Array:
    model = StackedBaggingClassifier(tree_count, classes=range(len(LABELS)), random_state=seed)
    return model.fit(train, levels).predict(test)


def wrap_estimator(build_estimator: Callable[[int], ClassifierMixin]) -> Classifier:
    return lambda train, levels, test, seed: build_estimator(seed).fit(train, levels).predict(test)


def build_bagged_members(member: ClassifierMixin, seed: int) -> list[tuple[str, BaggingClassifier]]:
    return [(str(i), BaggingClassifier(member, 1, random_state=9 * seed + i)) for i in range(9)]


CLASSIFIERS: dict[str, Classifier] = {
    **{f"{n} trees, stacking": partial(predict_with_stacked_trees, n) for n in (1, 3, 5, 7, 9, 15)},
    "9 trees, voting": wrap_estimator(
        lambda s: VotingClassifier(build_bagged_members(DecisionTreeClassifier(), s))
    ),
    "9 k-NN, stacking": wrap_estimator(
        lambda s: StackingClassifier(build_bagged_members(KNeighborsClassifier(), s))
    ),
    "9 k-NN, voting": wrap_estimator(
        lambda s: VotingClassifier(build_bagged_members(KNeighborsClassifier(), s))
    ),
    "BP network, 4-10-4": wrap_estimator(
        lambda s: MLPClassifier((10,), "logistic", solver="lbfgs", max_iter=2000, random_state=s)
    ),
    "logistic regression": wrap_estimator(lambda _: LogisticRegression(max_iter=1000)),
}


def compare_classifiers(title: str, rows: RecordBatch) -> None:
    train_rows, test_rows = map(rows.take, TASK.split(rows))
    model = train_on_rows(TASK, train_rows)
    (train, levels), (test, reference) = (
        assign_reference_levels(model, train_rows),
        assign_reference_levels(model, test_rows),
    )
    table_rows = []
    for name, classify in CLASSIFIERS.items():
        runs = [compute_scores(classify(train, levels, test, seed), reference) for seed in SEEDS]
        table_rows.append([name, *np.mean([list(run.values()) for run in runs], axis=0)])
    default_scores = compute_scores(
        score_as_requests(model, TASK.request, test_rows).get_numeric_column("level") - 1, reference
    )
    table_rows.append(["nearest ordered centre (the default)", *default_scores.values()])
    print_table(
        f"{title}: {len(train_rows)} rows, then {len(test_rows)}",
        ["classifier", *default_scores],
        table_rows,
    )


def main() -> None:
    compare_classifiers(
        "Swiss tracks",
        build_training_rows(
            measure_traffic(*load_swiss_tracks(build_parser(__doc__).parse_args().data))
        ),
    )
    compare_classifiers("Simulated traffic", TASK.generate_training_rows(0))


if __name__ == "__main__":
    main()
