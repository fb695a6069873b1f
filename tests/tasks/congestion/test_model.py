import json

import numpy as np
import pytest
from skfuzzy.cluster import cmeans, cmeans_predict

from overflight.formats.json_codec import read_records
from overflight.formats.table import Table
from overflight.schema.batch import build_object_array
from overflight.schema.validation import InputError
from overflight.storage.artifacts import decode_parameters, encode_parameters
from overflight.tasks.base import TrainingContext
from overflight.tasks.congestion import TASK
from overflight.tasks.congestion.methods import METHODS
from overflight.tasks.congestion.schema import INDICATORS, LABELS
from overflight.tasks.congestion.trainer import fit_parameters
from overflight.tasks.scoring import score_as_requests, score_batch
from overflight.tasks.training import train_task


@pytest.fixture(scope="module")
def sample():
    return TASK.generate_training_rows(0)


@pytest.fixture(scope="module")
def model(sample):
    return fit_model(sample)


def fit_model(rows, method="ordered"):
    return TASK.load_model(fit_parameters(rows, METHODS[method], TrainingContext({})))


def build_rows(values):
    return TASK.training.build_batch(dict(zip(INDICATORS, values.T, strict=True)))


def predict_columns(model, rows):
    return score_as_requests(model, TASK.request, rows).prediction.columns


def predict_one(model, **request):
    return score_batch(model, *read_records([request], TASK.request))


def clear_capacities(rows):
    return rows.replace(**dict.fromkeys(["saturation", "capacity"], np.full(len(rows), np.nan)))


def generate_unordered_traffic(seed):
    """Return clusters that are ordered differently in each indicator."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0, 1, (4, 4)) * [20, 8, 1.5, 0.2]
    return build_rows(centres[rng.integers(4, size=200)] * rng.lognormal(0, 0.2, (200, 4)))


def measure_level_drops(model, seed):
    """Return how often more traffic lowers a level, and the largest drop of P(level >= k)."""
    rng = np.random.default_rng(seed)
    maxima = np.array([TASK.request.by_name[name].maximum for name in INDICATORS])

    def sample_indicators():
        return maxima * 10 ** rng.uniform(-7, 0, (20_000, 4)) * (rng.random((20_000, 4)) < 0.7)

    lower = sample_indicators()
    higher = np.minimum(lower + sample_indicators(), maxima)
    before, after = (predict_columns(model, build_rows(values)) for values in (lower, higher))
    drop = np.cumsum(after["probabilities"] - before["probabilities"], axis=1)
    return np.sum(after["level"] < before["level"]), drop.max()


@pytest.mark.parametrize("seed", range(8))
def test_more_traffic_never_lowers_a_level_whatever_the_training_traffic(seed):
    count, drop = measure_level_drops(fit_model(generate_unordered_traffic(seed)), seed)
    assert count == 0
    assert drop < 1e-6


def test_the_papers_clustering_alone_does_lower_levels():
    assert measure_level_drops(fit_model(generate_unordered_traffic(0), "fcm"), 0)[0] > 0


def test_an_indicator_that_never_varied_changes_no_level(sample):
    model = fit_model(sample.replace(proximity=np.zeros(len(sample))))
    crowded = sample.replace(proximity=np.full(len(sample), 1000.0))
    assert (
        predict_columns(model, crowded)["level"] == predict_columns(model, sample)["level"]
    ).all()


def test_levels_rise_with_flow_when_saturation_is_omitted(model):
    rows = clear_capacities(build_rows(np.linspace(0, 60, 500)[:, None] * [1, 0, 0, 0]))
    levels = predict_columns(
        model, rows.replace(segment=build_object_array(["ALDER-BIRCH"] * 500))
    )["level"]
    assert (np.diff(levels) >= 0).all()
    assert set(levels) == {1, 2, 3, 4}


def test_an_empty_segment_is_very_smooth_and_an_overloaded_one_is_severe(model):
    columns = predict_columns(model, build_rows(np.array([[0, 0, 0, 0], [100, 50, 10, 1.0]])))
    assert columns["label"].tolist() == [LABELS[0], LABELS[-1]]
    assert columns["probabilities"][1, 3] > 0.99


@pytest.mark.parametrize(
    ("method", "min_agreement"), [("ordered", 0.9834), ("fcm", 0.9834), ("stacking", 0.94)]
)
def test_held_out_levels_agree_with_scikit_fuzzy(sample, method, min_agreement):
    train_rows, test_rows = map(sample.take, TASK.split(sample))
    train, test = (np.array([rows[n] for n in INDICATORS]) for rows in (train_rows, test_rows))
    mean, scale = train.mean(axis=1, keepdims=True), train.std(axis=1, keepdims=True)
    centres = cmeans((train - mean) / scale, 4, 2, 1e-6, 1000, seed=0)[0]
    sorted_centres = centres[np.argsort(centres.sum(axis=1))]
    expected = (
        cmeans_predict((test - mean) / scale, sorted_centres, 2, 1e-6, 10)[0].argmax(axis=0) + 1
    )
    model = fit_model(train_rows, method)

    agreement = np.mean(predict_columns(model, test_rows)["level"] == expected)

    assert agreement >= min_agreement
    reported = TASK.evaluate_model(model, test_rows, None).scores["model"][
        "agreement_with_clustering_pct"
    ]
    assert reported == pytest.approx(100 * agreement, abs=0.3)


@pytest.mark.parametrize("method", METHODS)
def test_fifty_rows_train_and_predictions_are_independent_of_the_batch(sample, method):
    result = train_task(TASK, Table(sample.take(slice(0, 1500, 30))), {"method": method})
    model = TASK.load_model(decode_parameters(TASK, encode_parameters(result.parameters)))
    assert type(model.parameters.classifier) is METHODS[method]
    batch_columns = predict_columns(model, sample)
    single_probabilities = [
        predict_columns(model, sample.take(slice(i, i + 1)))["probabilities"][0] for i in range(50)
    ]
    assert batch_columns["probabilities"][:50] == pytest.approx(
        np.array(single_probabilities), abs=1e-12
    )
    assert np.corrcoef(batch_columns["level"], sample["flow"])[0, 1] > 0.8
    json.dumps([model.describe(), result.validation.evaluation.scores], allow_nan=False)


def test_describe_lists_the_elbow_curve_and_levels_in_order_of_load(model):
    metadata = model.describe()
    assert metadata["elbow"]["clusters"] == list(range(1, 10))
    assert metadata["elbow"]["mean_squared_error"][0] == pytest.approx(4)
    flows = [level["centre"]["flow"] for level in metadata["levels"]]
    assert flows == sorted(flows)


def test_a_declared_capacity_replaces_saturation_without_a_warning(sample):
    model = fit_model(sample.replace(capacity=np.full(len(sample), np.nan)))
    request = {"flow": 4, "density": 1.5, "proximity": 0.01}
    explicit = predict_one(model, **request, saturation=0.5).prediction
    derived = predict_one(model, **request, segment="ALDER-BIRCH").prediction
    assert derived.columns["probabilities"] == pytest.approx(explicit.columns["probabilities"])
    assert not any(derived.warnings.values())


def test_an_undeclared_capacity_is_the_95th_percentile_flow_with_a_warning(sample):
    flow = np.where(sample["segment"] == "LARCH-ROWAN", 0, sample["flow"])
    model = fit_model(clear_capacities(sample).replace(flow=flow))
    capacities = {entry["segment"]: entry["capacity"] for entry in model.describe()["capacities"]}
    busy = np.percentile(flow[sample["segment"] == "BIRCH-CEDAR"], 95)
    assert (capacities["BIRCH-CEDAR"], capacities["LARCH-ROWAN"]) == (
        pytest.approx(busy, abs=0.01),
        1,
    )
    warnings = predict_one(
        model, flow=1, density=1, proximity=0, segment="BIRCH-CEDAR"
    ).prediction.warnings
    assert [warning.code for warning, mask in warnings.items() if mask[0]] == ["estimated_capacity"]


def test_an_assumed_capacity_is_not_learnt_as_a_declared_one(sample):
    model = fit_model(sample.replace(capacity_basis=build_object_array(["assumed"] * len(sample))))
    assert {entry["basis"] for entry in model.describe()["capacities"]} == {"estimated"}


def test_a_file_with_no_segments_gives_one_capacity_for_requests_with_none(sample):
    model = fit_model(
        clear_capacities(sample).replace(segment=build_object_array([None] * len(sample)))
    )
    assert predict_one(model, flow=1, density=1, proximity=0).scored_mask.all()


@pytest.mark.parametrize(
    ("fields", "code", "named"),
    [
        ({}, "missing_saturation", "saturation"),
        ({"segment": "ALDER-BIRK"}, "unknown_segment", "ALDER-BIRCH"),
    ],
)
def test_no_saturation_and_no_capacity_is_rejected(model, fields, code, named):
    (error,) = predict_one(model, flow=1, density=1, proximity=0, **fields).row_errors
    assert error.reason.code == code
    assert named in str(error)


def test_in_a_batch_only_the_rows_with_neither_saturation_nor_capacity_are_rejected(model):
    variants = [{}, {"segment": "X", "saturation": 1}, {"segment": "X"}, {"segment": "ALDER-BIRCH"}]
    requests = [{"flow": 1, "density": 1, "proximity": 0} | fields for fields in variants]
    scored = score_batch(model, *read_records(requests, TASK.request))
    assert [(f.row, f.field) for f in scored.row_errors] == [(0, "saturation"), (2, "segment")]
    assert scored.scored_mask.tolist() == [False, True, False, True]


def test_traffic_beyond_the_training_rows_is_named_in_a_warning(model):
    warnings = predict_one(model, **TASK.example | {"density": 99}).prediction.warnings
    assert [(w.code, w.parameters["field"]) for w, mask in warnings.items() if mask[0]] == [
        ("outside_training_range", "density")
    ]


def test_outliers_are_excluded_and_do_not_change_the_levels(sample, model):
    is_outlier = np.arange(len(sample)) % 50 == 0
    result = train_task(TASK, Table(sample.replace(flow=np.where(is_outlier, 999, sample["flow"]))))
    assert [error.row for error in result.excluded] == np.flatnonzero(is_outlier).tolist()
    levels = predict_columns(TASK.load_model(result.parameters), sample)["level"]
    assert np.mean(levels == predict_columns(model, sample)["level"]) > 0.97


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (np.arange(40.0).reshape(10, 4), "too_few_training_rows"),
        (np.zeros((100, 4)), "uniform_traffic"),
        (np.tile(np.eye(4)[:3], (30, 1)), "uniform_traffic"),
    ],
)
def test_too_little_traffic_is_rejected(values, code):
    with pytest.raises(InputError) as raised:
        fit_model(build_rows(values))
    assert raised.value.message.code == code
