import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.utils.estimator_checks import check_estimator

from overflight.estimators.cluster_svr import ClusteredSVR


@pytest.fixture(scope="module")
def blobs():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 3)) + rng.choice([-3, 0, 3], size=(900, 1))
    return x, np.sin(x).sum(axis=1) + rng.normal(0, 0.1, len(x))


@pytest.mark.parametrize("cluster_count", [1, 3])
def test_predictions_equal_kmeans_and_svr(blobs, cluster_count):
    x, y = blobs
    model = ClusteredSVR(cluster_count, [(2.0, 0.3)], epsilon=0.1).fit(x[:300], y[:300])
    labels = KMeans(cluster_count, n_init=10, random_state=0).fit(x[:300]).predict(x)
    expected = np.empty(len(x))
    for label in range(cluster_count):
        in_cluster = labels == label
        svr = SVR(C=2.0, gamma=0.3, epsilon=0.1).fit(
            x[:300][in_cluster[:300]], y[:300][in_cluster[:300]]
        )
        expected[in_cluster] = svr.predict(x[in_cluster])
    np.testing.assert_allclose(model.predict(x), expected, atol=5e-5)


def test_large_feature_offset_loses_no_precision(blobs):
    x, y = blobs[0] + 1000, blobs[1]
    model = ClusteredSVR(1, [(2.0, 0.3)], epsilon=0.1).fit(x[:300], y[:300])
    expected = SVR(C=2.0, gamma=0.3, epsilon=0.1).fit(x[:300], y[:300]).predict(x)
    np.testing.assert_allclose(model.predict(x), expected, atol=5e-5)


@pytest.mark.parametrize("cluster_count", [1, 2])
def test_pruning_halves_the_vectors_within_the_tolerance(blobs, cluster_count):
    x, y = blobs
    unpruned = ClusteredSVR(cluster_count, [(2.0, 0.1)], epsilon=0.01).fit(x[:800], y[:800])
    pruned = ClusteredSVR(cluster_count, [(2.0, 0.1)], 0.01, prune_tolerance=0.01).fit(
        x[:800], y[:800]
    )
    changes = pruned.predict(x) - unpruned.predict(x)
    assert np.sqrt(np.mean(changes[:800] ** 2)) <= 0.01
    assert np.sqrt(np.mean(changes[800:] ** 2)) <= 0.02
    for before, after in zip(unpruned.parameters_.svrs, pruned.parameters_.svrs, strict=True):
        assert len(after.support_vectors) < len(before.support_vectors) / 2


def test_svr_that_needs_its_vectors_is_not_pruned(blobs):
    x, y = blobs
    unpruned = ClusteredSVR(1, [(2.0, 30.0)], epsilon=0.01).fit(x, y)
    pruned = ClusteredSVR(1, [(2.0, 30.0)], 0.01, prune_tolerance=0.01).fit(x, y)
    np.testing.assert_array_equal(
        pruned.parameters_.svrs[0].weights, unpruned.parameters_.svrs[0].weights
    )


def test_cross_validation_selects_the_best_setting(blobs):
    x, y = blobs
    model = ClusteredSVR(2, [(1e-4, 0.3), (4.0, 0.3), (4.0, 1e3)], 0.1).fit(x[:200], y[:200])
    assert {(svr.penalty, svr.gamma) for svr in model.parameters_.svrs} == {(4.0, 0.3)}


def test_ties_go_to_the_smallest_penalty(blobs):
    x, _ = blobs
    model = ClusteredSVR(1, [(8.0, 1.0), (0.5, 1.0), (2.0, 1.0)], 0.1).fit(x[:50], np.full(50, 7.0))
    assert model.parameters_.svrs[0].penalty == 0.5
    np.testing.assert_allclose(model.predict(x[:3]), 7)


@pytest.mark.filterwarnings("error")
def test_cluster_count_is_limited_to_the_distinct_rows():
    x = np.repeat([[0.0], [1.0]], 5, axis=0)
    model = ClusteredSVR(5, [(1.0, 1.0)], 0.1).fit(x, 10 * x[:, 0])
    np.testing.assert_allclose(model.predict(np.array([[0.1], [0.8]])), [0, 10])


@pytest.mark.parametrize("cluster_count", [1, 3])
def test_prediction_is_independent_of_the_batch(cluster_count):
    x = np.random.default_rng(0).normal(size=(500, 24))
    model = ClusteredSVR(cluster_count, [(2.0, 0.05)]).fit(x[:300], x[:300, 0])
    for size in (1, 7, 101):
        chunks = [model.predict(x[start : start + size]) for start in range(0, len(x), size)]
        np.testing.assert_array_equal(np.concatenate(chunks), model.predict(x))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_passes_check_estimator():
    check_estimator(ClusteredSVR())


def test_works_in_a_pipeline_and_a_grid_search(blobs):
    x, y = blobs
    pipeline = make_pipeline(StandardScaler(), ClusteredSVR(svr_settings=[(4.0, 2.0)]))
    search = GridSearchCV(pipeline, {"clusteredsvr__n_clusters": [1, 2]}, cv=2).fit(
        x[:300], y[:300]
    )
    assert search.score(x[300:], y[300:]) > 0.8
