import numpy as np
import pytest
from scipy.optimize import minimize
from skfuzzy.cluster import cmeans
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from overflight.estimators.fuzzy_cmeans import FuzzyCMeans, compute_elbow_curve
from overflight.estimators.inference.fuzzy_cmeans import FuzzyClusters

CORNERS = np.array([[0, 0, 0], [4, 0, 1], [1, 6, 0], [5, 5, 5]])


def generate_blobs(row_count):
    rng = np.random.default_rng(0)
    return CORNERS[rng.integers(4, size=row_count)] + rng.normal(0, 0.8, (row_count, 3))


def compute_objective(X, centres):
    clusters = FuzzyClusters(centres)
    return np.sum(clusters.predict_proba(X).T ** 2 * clusters.compute_squared_distances(X))


@pytest.mark.parametrize("row_count", [60, 25_000])
def test_centres_and_memberships_equal_scikit_fuzzy(row_count):
    X = generate_blobs(row_count)
    centres, memberships, *_ = cmeans(X.T, 4, 2, error=1e-7, maxiter=1000, seed=0)
    order = np.argsort(centres.sum(axis=1))

    model = FuzzyCMeans(random_state=0).fit(X)

    assert model.cluster_centers_ == pytest.approx(centres[order], abs=1e-4)
    assert np.abs(model.predict_proba(X) - memberships[order].T).max() < 1e-4
    assert (model.predict(X) == memberships[order].argmax(axis=0)).mean() > 0.999


def test_a_row_equal_to_a_centre_has_membership_one():
    X = np.repeat(CORNERS * 1000.0, 5, axis=0)
    memberships = FuzzyCMeans(random_state=0).fit(X).predict_proba(X[::5])
    assert memberships == pytest.approx(np.eye(4), abs=1e-6)


def test_ordered_centres_are_the_constrained_minimum():
    X = generate_blobs(200)
    assert (np.diff(FuzzyCMeans(random_state=0).fit(X).cluster_centers_, axis=0) < 0).any()

    model = FuzzyCMeans(ordered=True, random_state=0).fit(X)

    assert (np.diff(model.cluster_centers_, axis=0) >= 0).all()
    optimum = minimize(
        lambda flat: compute_objective(X, flat.reshape(4, 3)),
        model.cluster_centers_.ravel(),
        constraints={"type": "ineq", "fun": lambda flat: flat[3:] - flat[:-3]},
    )
    assert -model.score(X) == pytest.approx(optimum.fun, rel=1e-5)


def test_init_of_the_wrong_shape_is_rejected():
    with pytest.raises(ValueError, match=r"init must have shape .* got \(3, 3\)"):
        FuzzyCMeans(init=CORNERS[:3]).fit(generate_blobs(60))


def test_the_elbow_curve_starts_at_the_variance_and_bends_at_the_cluster_count():
    X = np.repeat(np.eye(4) * 10, 50, axis=0) + np.random.default_rng(0).normal(size=(200, 4))
    errors = compute_elbow_curve(X)
    assert errors[0] == pytest.approx(X.var(axis=0).sum())
    assert np.argmax(np.linspace(errors[0], errors[-1], 9) - errors) + 1 == 4


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_passes_scikit_learns_estimator_checks():
    check_estimator(FuzzyCMeans(n_init=2))


def test_works_in_a_pipeline_with_grid_search():
    pipeline = Pipeline([("scale", StandardScaler()), ("model", FuzzyCMeans(random_state=0))])
    search = GridSearchCV(pipeline, {"model__n_clusters": [2, 4]}, cv=2, error_score="raise")
    assert search.fit(generate_blobs(100)).best_params_ == {"model__n_clusters": 4}
