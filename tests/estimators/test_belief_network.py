import numpy as np
import pytest
from scipy.stats import logistic
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from overflight.estimators.belief_network.fitting import BeliefNetworkClassifier
from overflight.estimators.belief_network.inference import VariableElimination
from overflight.estimators.belief_network.structure import OrdinalScale, shift_probabilities

SCALE = OrdinalScale(np.array([-3.0, -1, 1, 3]), np.array([-2.0, 0, 2]))


def generate_rows(row_count, compute_mean):
    """Return three features with 3, 4 and 2 states, and y. The second depends on the first."""
    rng = np.random.default_rng(0)
    a, c = rng.integers(3, size=row_count), rng.integers(2, size=row_count)
    b = np.where(rng.random(row_count) < 0.5, a, rng.integers(4, size=row_count))
    return np.column_stack([a, b, c]), SCALE.edges.searchsorted(rng.normal(compute_mean(a, b, c)))


def fit_network(x, y, **options):
    return BeliefNetworkClassifier(SCALE, (3, 4, 2), **options).fit(x, y).parameters_


def infer_target(network, evidence):
    return VariableElimination(network).infer_target(np.array(evidence).T)


def test_only_dependent_features_have_an_edge():
    network = fit_network(*generate_rows(5000, lambda a, b, c: a), target_parents=[0])
    assert [node.parents for node in network.nodes] == [[], [0], [], [0]]


def test_posterior_equals_large_counts_under_any_evidence():
    rows = generate_rows(200_000, lambda a, b, c: 3 * ((a + b + c) % 2) - 1.5 + (a == 0))
    network = fit_network(*rows)
    probabilities, match_counts = infer_target(network, [[0, 1, 1], [-1, 2, -1], [-1, -1, -1]])
    counts = np.zeros((3, 4, 2, 4))
    np.add.at(counts, (*rows[0].T, rows[1]), 1)
    expected = np.array([counts[0, 1, 1], counts[:, 2].sum((0, 1)), counts.sum((0, 1, 2))])
    assert match_counts.tolist() == expected.sum(axis=1).tolist()
    np.testing.assert_allclose(probabilities, expected / match_counts[:, None], atol=0.01)


def test_unseen_combination_is_estimated_from_fewer_parents():
    x, y = generate_rows(20_000, lambda a, b, c: a + b - 2.5)
    is_hidden = (x[:, 0] == 2) & (x[:, 1] == 3)
    expected = np.bincount(y[is_hidden], minlength=4) / is_hidden.sum()
    network = fit_network(x[~is_hidden], y[~is_hidden])
    (probabilities,), (match_count,) = infer_target(network, [[2, 3, 0]])
    assert match_count == 0
    assert probabilities == pytest.approx(expected, abs=0.12)


def test_unseen_state_follows_its_prior_effect():
    x, y = generate_rows(5000, lambda a, b, c: 0 * a)
    is_seen = x[:, 1] != 3
    network = fit_network(x[is_seen], y[is_seen], prior_effects={1: np.array([0, 0, 0, 2.0])})
    probabilities, _ = infer_target(network, [[0, 0, 0], [0, 3, 0]])
    assert probabilities @ SCALE.centers == pytest.approx([0, 2], abs=0.5)


def test_target_never_rises_along_a_decreasing_feature():
    rows = generate_rows(5000, lambda a, b, c: np.array([2, -1, 1, -2])[b])
    evidence = [[1, b, 0] for b in range(4)]
    unconstrained, _ = infer_target(fit_network(*rows), evidence)
    constrained, _ = infer_target(fit_network(*rows, decreasing=(1, 4)), evidence)
    assert np.diff(unconstrained @ SCALE.centers).max() > 1
    assert np.diff(constrained.cumsum(axis=1), axis=0).min() > -1e-6
    assert constrained[0] == pytest.approx(unconstrained[0], abs=0.01)


def test_child_is_as_informative_as_a_feature():
    rows = generate_rows(100_000, lambda a, b, c: a - 2 * c)
    evidence = [[0, 1, 1], [2, -1, 0], [-1, -1, 1], [1, 1, -1], [2, -1, 0]]
    actual, _ = infer_target(fit_network(*rows, child_parents=[[0, 1]]), evidence)
    np.testing.assert_allclose(actual, infer_target(fit_network(*rows), evidence)[0], atol=0.02)


def test_posterior_is_independent_of_the_batch():
    network = fit_network(*generate_rows(5000, lambda a, b, c: a - 2 * c), child_parents=[[0, 1]])
    evidence = np.indices((4, 5, 3)).reshape(3, -1).T - 1
    singles = [infer_target(network, [row]) for row in evidence]
    # Most rows have the child but neither of its parents.
    indices = np.append(np.arange(len(evidence)), np.tile([1, 2], 5000))
    probabilities, match_counts = infer_target(network, evidence[indices])
    assert (probabilities == np.concatenate([s.probabilities for s in singles])[indices]).all()
    assert (match_counts == np.concatenate([s.match_counts for s in singles])[indices]).all()


def test_shift_of_a_logistic_target_is_exact():
    shifts = np.array([-7, -0.5, 0, 3.0])
    edges = np.array([-np.inf, *SCALE.edges, np.inf])
    probabilities = np.tile(np.diff(logistic.cdf(edges)), (4, 1))
    expected = np.diff(logistic.cdf(edges, shifts[:, None]))
    np.testing.assert_allclose(
        shift_probabilities(probabilities, SCALE.edges, shifts), expected, atol=1e-3
    )


def test_any_number_of_rows_may_have_no_evidence():
    network = fit_network(*generate_rows(500, lambda a, b, c: a))
    probabilities, match_counts = infer_target(network, np.full((70_000, 3), -1))
    assert (probabilities == infer_target(network, [[-1, -1, -1]])[0]).all()
    assert (match_counts == 500).all()


def test_works_in_a_pipeline_and_a_grid_search():
    grid = {"beliefnetworkclassifier__target_parents": [[0], [0, 2]]}
    search = GridSearchCV(make_pipeline(BeliefNetworkClassifier(SCALE)), grid, cv=2)
    search.fit(*generate_rows(1000, lambda a, b, c: a - 2 * c))
    assert list(search.best_params_.values()) == [[0, 2]]
