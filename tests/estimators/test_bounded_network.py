import numpy as np
import pytest

from overflight.estimators.bounded_network import BoundedNetworkRegressor, average_networks

X = np.random.default_rng(0).uniform(-2, 2, (300, 2))
Y = 80 + 5 * np.sin(1.5 * X[:, 0]) - X[:, 1]


def build_network(**options):
    return BoundedNetworkRegressor(**{"alpha": 0.01, "max_iter": 100} | options)


def compute_rmse(network):
    return np.sqrt(np.mean((network.predict(X) - Y) ** 2))


def test_fit_continues_from_initial_parameters_on_other_rows():
    initial, mask = build_network().fit(X, Y).parameters_, X[:, 0] > -1
    continued = build_network(max_iter=2).fit(X[mask], Y[mask], initial=initial)
    assert compute_rmse(continued) < 0.3 < compute_rmse(build_network(max_iter=2).fit(X, Y))


def test_rows_with_zero_weight_have_no_effect():
    is_corrupt = np.arange(300) % 3 == 0
    assert compute_rmse(build_network().fit(X, Y + 10 * is_corrupt, 1.0 - is_corrupt)) < 0.5


def test_constant_feature_has_no_effect():
    network = build_network(max_iter=5).fit(np.column_stack([X, np.full(300, 0.1)]), Y)
    expected, actual = network.predict([[1, 1, 0.1], [1, 1, 50]])
    assert actual == pytest.approx(expected)


def test_averaged_networks_predict_the_mean():
    networks = [build_network(max_iter=5, random_state=s).fit(X, Y + s) for s in range(3)]
    expected = np.mean([network.predict(X) for network in networks], axis=0)
    assert average_networks([n.parameters_ for n in networks]).predict(X) == pytest.approx(expected)
