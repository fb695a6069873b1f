import numpy as np
import pytest
from sklearn.ensemble import BaggingClassifier, StackingClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from overflight.estimators.stacking import StackedBaggingClassifier


def generate_bands(row_count, seed, noise=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3))
    return X, np.digitize(X.sum(axis=1) + rng.normal(0, noise, row_count), [-1, 0, 1])


def test_accuracy_equals_scikit_learns_stack_and_exceeds_one_tree():
    train, (X, y) = generate_bands(600, 0, noise=0.3), generate_bands(3000, 1)
    members = [(str(i), BaggingClassifier(n_estimators=1, random_state=i)) for i in range(9)]
    expected = StackingClassifier(members).fit(*train).score(X, y)
    tree_accuracy = DecisionTreeClassifier(random_state=0).fit(*train).score(X, y)

    probabilities = StackedBaggingClassifier(random_state=0).fit(*train).predict_proba(X)

    accuracy = np.mean(probabilities.argmax(axis=1) == y)
    assert accuracy == pytest.approx(expected, abs=0.03)
    assert accuracy > tree_accuracy
    assert probabilities.sum(axis=1) == pytest.approx(1)


def test_random_labels_get_low_confidence():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    model = StackedBaggingClassifier(random_state=0).fit(X, rng.integers(2, size=500))
    assert model.predict_proba(X).max(axis=1).mean() < 0.7


@pytest.mark.parametrize("present", [(0, 3), (0, 1, 3)])
def test_a_class_that_no_row_has_gets_no_probability(present):
    y = np.repeat(present, 20)
    X = y[:, None] + np.random.default_rng(0).normal(0, 0.05, (len(y), 2))
    model = StackedBaggingClassifier(classes=range(4), random_state=0).fit(X, y)
    probabilities = model.predict_proba(X)
    assert (probabilities.argmax(axis=1) == y).all()
    assert not probabilities[:, 2].any()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_passes_scikit_learns_estimator_checks():
    check_estimator(StackedBaggingClassifier(3, cv=2))


def test_works_in_a_pipeline_with_grid_search():
    pipeline = Pipeline(
        [("scale", StandardScaler()), ("model", StackedBaggingClassifier(random_state=0))]
    )
    search = GridSearchCV(pipeline, {"model__n_estimators": [1, 3]}, cv=2, error_score="raise")
    assert search.fit(*generate_bands(300, 0)).best_score_ > 0.6
