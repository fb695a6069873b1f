import itertools
import json

import numpy as np
import pytest

from overflight.formats.table import Table
from overflight.schema.validation import InputError, count_by_reason
from overflight.tasks.rules import TASK
from overflight.tasks.rules.components import network_fitting
from overflight.tasks.rules.config import BAND_SCALE, RulesConfig
from overflight.tasks.rules.features import RULE_ATTRIBUTES, get_attribute_values, get_rule_value
from overflight.tasks.scoring import score_as_requests
from overflight.tasks.training import train_task

pytestmark = pytest.mark.filterwarnings("error")
FLIGHT = {"aircraft_type": "B738", "operation": "arrival", "monitor": "NMT1"}


def compute_mean_level_db(response):
    return np.array(list(response["probabilities"].values())) @ BAND_SCALE.centers


def test_network_log_loss_is_within_3_percent_of_boosting(training_result):
    loss = {
        name: scores["log_loss"]
        for name, scores in training_result.validation.evaluation.scores.items()
    }
    assert loss["model"] < 1.03 * loss["gradient_boosting"] < loss["band_shares"]


def test_response_has_the_metric_match_count_and_matching_rules(
    training_result, model, predict_all, run_operation
):
    (response,) = predict_all(model, FLIGHT)
    is_match = np.all(
        [training_result.rows[name] == value for name, value in FLIGHT.items()], axis=0
    )
    rules = run_operation(model, "rules", limit=10_000).body["items"]
    assert (response["metric"], response["events"], response["warnings"]) == (
        "epnl",
        is_match.sum(),
        [],
    )
    assert response["band"] == max(response["probabilities"], key=response["probabilities"].get)
    assert response["rules"] == [r for r in rules if r["when"].items() <= FLIGHT.items()] != []


def test_each_set_of_matching_rules_is_encoded_once(training_result):
    rows = training_result.rows.take(slice(1000))
    options = {"metric": "epnl", "min_support": 0.005, "significance": 1}
    model = TASK.load_model(train_task(TASK, Table(rows), options).parameters)
    rules = list(map(vars, model.get_metric_model(None).rules))
    assert len(rules) > 100
    for subset in rows, rows.take(slice(3)):
        matches = score_as_requests(model, TASK.request, subset).prediction.columns["rules"]
        assert len(set(matches.texts)) == len(matches.texts) == len(set(matches.codes.tolist()))
        values = {name: get_attribute_values(subset, name) for name in RULE_ATTRIBUTES}
        for row, code in enumerate(matches.codes):
            items = {(name, get_rule_value(name, values[name][row])) for name in RULE_ATTRIBUTES}
            assert json.loads(matches.texts[code]) == [
                r for r in rules if r["when"].items() <= items
            ]


def test_rule_scores_equal_the_training_frequencies(training_result, model, predict_all):
    rows = training_result.rows
    (response,) = predict_all(model, {"operation": "departure", "distance_m": 2600})
    (rule,) = response["rules"][:1]
    matches = (rows["distance_m"] > 2000) & (rows["distance_m"] <= 3000)
    in_band = rows["epnl_db"] <= 75
    assert (rule["when"], rule["band"]) == ({"distance": "middle"}, "A")
    assert rule["support"] == pytest.approx((matches & in_band).mean())
    assert rule["lift"] == pytest.approx(in_band[matches].mean() / in_band.mean())


def test_response_is_independent_of_other_requests(model, confounded, predict_all):
    variants = [
        {},
        {"airline": "SMA"},
        {"aircraft_type": "A388"},
        {"distance_m": 900, "monitor": "?"},
    ]
    metrics = [{"metric": "epnl"}, {"monitor": "?"}, {"metric": "sel", "aircraft_type": "QQ1"}]
    for fitted, requests in (
        (model, [*variants, *(FLIGHT | m for m in variants)]),
        (confounded, metrics),
    ):
        assert predict_all(fitted, *requests) == [
            predict_all(fitted, request)[0] for request in requests
        ]


def test_informative_airline_is_evidence(model, predict_all):
    loud, typical = predict_all(model, FLIGHT | {"airline": "SMA"}, FLIGHT | {"airline": "SMB"})
    assert compute_mean_level_db(loud) > compute_mean_level_db(typical) + 2


def test_level_never_rises_with_distance(model, predict_all):
    types, monitors = ["A320", "B744", "A388"], model.describe()["monitors"]
    for flight in itertools.product(types, ["arrival", "departure"], monitors):
        request = dict(zip(FLIGHT, flight, strict=True))
        responses = predict_all(
            model, *(request | {"distance_m": float(m)} for m in np.geomspace(1, 5e4, 60))
        )
        levels_db = np.array([compute_mean_level_db(response) for response in responses])
        assert (levels_db - np.minimum.accumulate(levels_db)).max() <= 0.5
        assert responses[-1]["band"] == "A"
        assert "substituted_value" in responses[-1]["warning_codes"]


def generate_events(low_m, high_m, mean_db):
    rng = np.random.default_rng(0)
    return [
        {"distance_m": float(distance_m), "sel_db": rng.normal(mean_db(distance_m), 1)}
        for distance_m in rng.uniform(low_m, high_m, 100)
    ]


def test_constant_levels_override_doc_29_at_unseen_distances(train_rules, predict_all):
    model = TASK.load_model(
        train_rules(generate_events(500, 4000, lambda distance_m: 82.5)).parameters
    )
    for response in predict_all(model, {"distance_m": 100}, {"distance_m": 10_000}):
        assert response["probabilities"]["C"] > 0.7


def test_doc_29_slope_is_extrapolated_to_unseen_distances(train_rules, predict_all):
    events = generate_events(350, 1000, lambda distance_m: 85 - 21 * np.log10(distance_m / 600))
    near, far = predict_all(
        TASK.load_model(train_rules(events).parameters), {"distance_m": 100}, {"distance_m": 5000}
    )
    assert (near["band"], far["band"]) == ("F", "A")


def test_events_censored_in_band_a_do_not_override_doc_29(train_rules, predict_all):
    model = TASK.load_model(
        train_rules(generate_events(2000, 6000, lambda distance_m: 70)).parameters
    )
    (near,) = predict_all(model, {"distance_m": 100})
    assert near["probabilities"]["A"] < 0.1


def test_unseen_type_follows_doc_29_and_unknown_type_is_rejected(model, predict_all):
    types = ["B742", None, "BCS1", "B73X8"]
    jumbo, typical, small, unknown = predict_all(
        model, *(FLIGHT | {"aircraft_type": t} for t in types)
    )
    assert (
        compute_mean_level_db(jumbo) - 2
        > compute_mean_level_db(typical)
        > compute_mean_level_db(small)
    )
    assert jumbo["events"] == 0
    assert jumbo["warning_codes"][0] == "unseen_aircraft_type"
    assert "close matches" in unknown["error"]
    assert "B738" in unknown["error"]


@pytest.mark.parametrize(
    "unusable", [{"monitor": "Elsewhere"}, {"wind_speed_mps": 60}, {"wind_direction_deg": 90}]
)
def test_unusable_evidence_is_ignored_with_a_warning(model, predict_all, unusable):
    plain, response = predict_all(
        model, {"operation": "arrival"}, {"operation": "arrival"} | unusable
    )
    assert response["probabilities"] == plain["probabilities"]
    assert response["warning_codes"][0] in ("unused_value", "missing_wind_speed")


def test_each_metric_has_a_separate_network(confounded, predict_all):
    request = {"aircraft_type": "QQ1", "monitor": "<b>&Close"}
    typical, epnl, lamax = predict_all(
        confounded, *(request | {"metric": m} for m in (None, "epnl", "lamax"))
    )
    assert (typical["metric"], typical["band"], epnl["metric"], epnl["band"]) == (
        "sel",
        "D",
        "epnl",
        "E",
    )
    assert typical["events"] > 2 * epnl["events"]
    assert "must be epnl or sel" in lamax["error"]


def test_quiet_and_short_events_are_rejected_by_reason(train_rules):
    events = [{"operation": "arrival", "sel_db": 80, "duration_s": 30}] * 30
    training_result = train_rules(
        [*events, events[0] | {"sel_db": 65}, events[0] | {"duration_s": 10}]
    )
    assert count_by_reason(training_result.excluded) == {
        "sel_db is 65 dB or less, which is below band A": 1,
        "duration_s is 10 s or less": 1,
    }
    assert training_result.validation.evaluation.scores["model"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("events", "message"),
    [([{"monitor": "A", "sel_db": 80}] * 9, "need 20 events"), ([{"sel_db": 80}] * 50, "one of")],
)
def test_untrainable_events_are_rejected(train_rules, events, message):
    with pytest.raises(InputError, match=message):
        train_rules(events)


def test_fifty_events_beat_the_base_rates():
    rows = TASK.generate_training_rows(1)
    model = TASK.load_model(train_task(TASK, Table(rows.take(slice(50)))).parameters)
    scores = TASK.evaluate_model(model, rows.take(slice(50, None)), None).scores
    assert scores["model"]["log_loss"] < 0.7 * scores["band_shares"]["log_loss"]


def test_pooling_keeps_the_informative_type(train_rules, predict_all, monkeypatch):
    monkeypatch.setattr(network_fitting, "CONFIG", RulesConfig(max_table_rows=200))
    rng = np.random.default_rng(0)
    events = [
        {"aircraft_type": f"T{t}", "monitor": f"M{m}", "sel_db": rng.normal(78 + 15 * (t == 7), 2)}
        for t, m in rng.integers(40, size=(1500, 2))
    ]
    model = TASK.load_model(train_rules(events).parameters)
    assert model.get_metric_model(None).counts[..., 0].size <= 200
    responses = predict_all(model, *({"aircraft_type": f"T{t}"} for t in range(40)))
    assert [response["band"] for response in responses] == [*"B" * 7, "E", *"B" * 32]


def test_warning_order_is_independent_of_other_metrics_in_the_batch(confounded, predict_all):
    incomplete = {"monitor": "Elsewhere", "wind_direction_deg": 90}
    for metric, other in ("sel", "epnl"), ("epnl", "sel"):
        (expected,) = predict_all(confounded, incomplete | {"metric": metric})
        assert len(expected["warnings"]) == 2
        assert (
            predict_all(confounded, incomplete | {"metric": metric}, {"metric": other})[0]
            == expected
        )
