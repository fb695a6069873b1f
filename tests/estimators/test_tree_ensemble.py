import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from overflight.estimators.tree_export import export_boosting, export_decision_trees


def generate_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack(
        [rng.normal(size=(row_count, 3)), rng.integers(0, 4, row_count), np.ones(row_count)]
    )
    y = x[:, 0] + np.sin(3 * x[:, 1]) * x[:, 3] + rng.normal(0, 0.3, row_count)
    is_missing = rng.random(row_count) < 0.2
    x[is_missing, 2] = np.nan
    return x, y + 2 * is_missing


X, Y = generate_rows(1500, 0)
QUERIES = generate_rows(9000, 1)[0]
QUERIES[::7, 0] = np.nan  # missing in a feature that was complete in training


@pytest.mark.parametrize(
    "settings",
    [
        {"max_leaf_nodes": 8},
        {"max_leaf_nodes": 16, "monotonic_cst": [1, 0, 0, 0, 0]},
        {"max_leaf_nodes": 32, "loss": "absolute_error"},
        {"max_leaf_nodes": 100, "min_samples_leaf": 2},
        {"min_samples_leaf": 1000},
    ],
)
def test_boosting_equals_scikit_learn(settings):
    model = HistGradientBoostingRegressor(max_iter=15, **settings).fit(X, Y)
    queries = np.vstack([QUERIES, np.full(5, np.inf), np.full(5, -np.inf)])
    trees, expected = export_boosting(model), model.predict(queries)
    np.testing.assert_allclose(
        trees.predict_per_tree(queries).sum(axis=1) + trees.baseline, expected
    )
    np.testing.assert_allclose(trees.predict(queries), expected, atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_a_sum_agrees_on_thresholds_that_crowd_together_and_on_either_side_of_them():
    skewed = np.exp(8 * X[:, :2]) * [1, -1e-9] + [0, 1000]
    model = HistGradientBoostingRegressor(max_iter=40).fit(skewed, Y)
    trees = export_boosting(model)
    thresholds = np.concatenate([edges[:-1] for edges in trees.bin_edges])
    near = np.concatenate(
        [np.nextafter(thresholds, -np.inf), thresholds, np.nextafter(thresholds, np.inf), [1e308]]
    )
    queries = np.column_stack([near, near])
    np.testing.assert_allclose(trees.predict(queries), model.predict(queries), atol=1e-6)


def test_regression_trees_agree_even_on_their_thresholds():
    models = [DecisionTreeRegressor(max_depth=d, random_state=0).fit(X, Y) for d in (2, None)]
    thresholds = models[1].tree_.threshold[np.isfinite(models[1].tree_.threshold)]
    near_thresholds = [
        np.tile(thresholds[:, None] * (1 + offset), 5) for offset in (-4e-8, 0, 1e-9, 4e-8)
    ]
    queries = np.vstack([QUERIES, *near_thresholds])
    expected = np.column_stack([model.predict(queries) for model in models])
    np.testing.assert_array_equal(export_decision_trees(models).predict_per_tree(queries), expected)


@pytest.mark.parametrize("leaves", [12, 70])
def test_classifiers_have_a_column_for_a_class_that_they_never_saw(leaves):
    model = DecisionTreeClassifier(max_leaf_nodes=leaves).fit(X, np.where(Y > 0, 2, 0))
    probabilities = export_decision_trees([model], 3).predict_per_tree(QUERIES)[:, 0]
    np.testing.assert_allclose(probabilities[:, [0, 2]], model.predict_proba(QUERIES))
    assert not probabilities[:, 1].any()


def test_a_row_is_predicted_as_in_a_batch():
    trees = export_boosting(HistGradientBoostingRegressor(max_iter=20).fit(X, Y))
    alone = [trees.predict(row[None])[0] for row in QUERIES[:20]]
    assert alone == trees.predict(QUERIES)[:20].tolist()


def test_categorical_splits_are_rejected():
    model = HistGradientBoostingRegressor(max_iter=1, categorical_features=[3]).fit(X, Y)
    with pytest.raises(ValueError, match="categorical"):
        export_boosting(model)
